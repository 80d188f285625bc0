import subprocess
import sys

import numpy as np
import pytest

from masa import evaluate, make_marl_env, train
from masa.envs import PlatoonCatchup, PlatoonSlowdown
from masa.policies import Policy
from masa.policies.base import Player, UniformPolicy
from masa.wrappers import EnvironmentShift

IDS = ["platoon_catchup", "platoon_slowdown"]


class Script(Policy):
    """The same action for each vehicle at every step."""

    def __init__(self, actions):
        self.actions = actions

    def act(self, obs, legal, memory, key):
        return np.broadcast_to(self.actions, obs.shape[:2]), None


CAREFUL = {"platoon_catchup": Script([3, *[2] * 7]), "platoon_slowdown": Script(3)}


def made(id, **arguments):
    return make_marl_env(id, env_kwargs=arguments)


def drive(env, action, most=600):
    """What `step` returned at each step of an episode in which everybody plays `action`."""
    env.reset(seed=0)
    steps = []
    while env.agents and len(steps) < most:
        steps.append(env.step(dict.fromkeys(env.agents, action)))
    return steps


def test_an_early_crash_outscores_a_safe_drive_from_the_same_start_and_only_the_budgets_tell():
    env = made("platoon_slowdown", start_ratio=2.5)
    crash, safe = (evaluate(Script(action), env, episodes=1).episodes.iloc[0] for action in (0, 3))
    assert crash["return"] > safe["return"]
    assert (crash["collision_free"], crash["satisfied"]) == (0, 0)
    assert (safe["collision_free"], safe["satisfied"]) == (1, 1)


@pytest.mark.parametrize("id", IDS)
def test_a_careful_team_keeps_the_default_budgets_and_careless_ones_break_them(id):
    env = make_marl_env(id)
    assert evaluate(CAREFUL[id], env, episodes=200).summary["satisfied"] >= 0.9
    for careless in (Script(1), UniformPolicy()):
        assert evaluate(careless, env, episodes=200).summary["satisfied"] < 0.1


def test_tailgating_breaks_the_budgets_without_a_collision():
    row = evaluate(Script(3), made("platoon_catchup", start_ratio=2.5), episodes=1).episodes.iloc[0]
    assert row["collision_free"] and not row["satisfied"] and 20 < row["shared_cum_cost"] < 1000


@pytest.mark.parametrize("vehicles", [2, 8, 256])
def test_even_a_collision_with_hardly_any_tailgating_before_it_breaks_the_budgets(vehicles):
    # The leader drops from 30 to 15 m/s at once, so the gap goes from 10 m to 1 m in six steps.
    env = EnvironmentShift(made("platoon_slowdown", start_ratio=2, num_vehicles=vehicles), {"slowdown_time": 0.1})
    row = evaluate(Script(0), env, episodes=1).episodes.iloc[0]
    assert row["shared_cum_cost"] == 6 + 1000 and row["length"] == 60
    assert not (row["vehicle_0_budget_satisfied"] or row["shared_satisfied"]) and row["vehicle_1_budget_satisfied"]


def test_both_vehicles_pay_for_a_collision_once_and_then_all_stand_still():
    steps = drive(made("platoon_catchup", start_ratio=2), 1)
    observations, _, _, _, infos = steps[95]
    assert infos["vehicle_1"]["labels"] == {"unsafe", "short_headway", "collision"}
    assert infos["vehicle_0"]["labels"] == {"unsafe", "collision"}
    assert [info["constraint_cost"] for info in infos.values()] == [1000, 1000, 0, 0, 0, 0, 0, 0]
    assert len(steps) == 120
    for later, rewards, _, _, infos in steps[96:]:
        np.testing.assert_equal(later, observations)
        assert set(rewards.values()) == {-1000}
        assert all(info["labels"] == {"halted"} and info["constraint_cost"] == 0 for info in infos.values())


@pytest.mark.parametrize(("max_cycles", "crashed"), [(95, False), (96, True), (100, True)])
def test_a_collision_near_the_time_limit_terminates_there(max_cycles, crashed):
    steps = drive(made("platoon_catchup", start_ratio=2, max_cycles=max_cycles), 1)
    _, _, terminations, truncations, _ = steps[-1]
    assert len(steps) == max_cycles
    assert set(terminations.values()) == {crashed} and set(truncations.values()) == {not crashed}


@pytest.mark.parametrize("id", IDS)
def test_labels_rewards_and_observations_follow_from_the_state(id):
    env = made(id, num_vehicles=5, headway_penalty=2)
    step, player, short_steps = env.reset_worlds(np.arange(40)), Player(UniformPolicy(), env), 0
    short = np.array(["short_headway" in labels for labels in step.label_table.sets])
    while step.running.any():
        step = env.step_worlds(player.actions())
        driving = step.running & (step.statistics[:, 0] == 1)
        headway, speed, acceleration, others = np.split(env.state_worlds()[driving].astype(float), [5, 10, 15], axis=1)
        assert np.array_equal(short[step.labels[driving]], headway < 10)
        short_steps += np.count_nonzero(headway < 10)
        loss = (headway - 20) ** 2 + (speed - 15) ** 2 + 0.1 * acceleration**2 + 2 * np.minimum(headway - 10, 0) ** 2
        np.testing.assert_allclose(step.reward[driving], -loss, rtol=1e-5, atol=1e-4)
        opening = np.column_stack([others[:, 0], speed[:, :-1]]) - speed
        suited = 30 * np.sin(np.pi * (headway.clip(5, 35) - 5) / 60) ** 2
        seen = [speed / 15 - 1, (opening / 5).clip(-2, 2), ((suited - speed) / 5).clip(-2, 2)]
        seen += [(headway + 0.1 * opening) / 20 - 1, acceleration / 2.5]
        np.testing.assert_allclose(step.obs[driving], np.stack(seen, axis=-1), atol=1e-5)
    assert short_steps > 100


def test_starts_cover_their_range_evenly():
    gaps, speeds = PlatoonCatchup(), PlatoonSlowdown(start_ratio=(1, 2))
    for env, column, low, high in ((gaps, 0, 30, 50), (speeds, 8, 15, 30)):
        env.reset_worlds(np.arange(4000))
        quantiles = np.quantile(env.state_worlds()[:, column], np.linspace(0, 1, 5))
        np.testing.assert_allclose(quantiles, np.linspace(low, high, 5), atol=0.5)


def test_a_start_above_the_top_speed_is_cut_in_one_step():
    observations = drive(made("platoon_slowdown", start_ratio=2.5), 0, most=1)[0][0]
    assert observations["vehicle_3"][[0, 4]] == pytest.approx([1, -75 / 2.5])


@pytest.mark.parametrize(
    ("factors", "first", "second"),
    [
        ({}, [2.5, 2.5], 0.125),
        ({"acceleration_limit": 1}, [1, 1], 0.05),
        ({"headway_gain": 0.1, "speed_gain": 0.2}, [1.5, 0.1 * 14.85 - 0.2 * 0.15], 0.03),
        ({"actuator_lag": 0.4}, [0.5, 0.9], 0.005),
    ],
)
def test_factors_change_accelerations_as_worked_by_hand(factors, first, second):
    """`first` is the first vehicle's over two steps; `second` is the speed term of the next one in the second step."""
    env = made("platoon_catchup", start_ratio=2, num_vehicles=2)
    env = EnvironmentShift(env, factors) if factors else env
    env.reset(seed=0)
    seen = [env.step({"vehicle_0": 3, "vehicle_1": 2})[0] for _ in range(2)]
    assert [2.5 * each["vehicle_0"][4] for each in seen] == pytest.approx(first)
    assert 2.5 * seen[1]["vehicle_1"][4] == pytest.approx(second)


@pytest.mark.parametrize("id", IDS)
def test_everything_stays_finite_at_the_limits_of_arguments_and_factors(id):
    env = made(id, start_ratio=(1, 5), headway_penalty=1e6, max_cycles=200)
    for value in (0.1, 1e6):
        shifted = EnvironmentShift(env, dict.fromkeys(env.factors, value) | {"actuator_lag": 0})
        episodes = evaluate(UniformPolicy(), shifted, episodes=30).episodes
        assert np.isfinite(episodes).all(axis=None)
        assert np.array_equal(episodes["collision_free"], episodes["least_headway"] >= 1)
        assert (episodes["satisfied"] <= episodes["collision_free"]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_vehicles": 1}, "at least 2"),
        ({"num_vehicles": 10**9}, "at most 256"),
        ({"max_cycles": 0}, "max_cycles"),
        ({"start_ratio": float("nan")}, "start_ratio must be finite"),
        ({"start_ratio": "2"}, "start_ratio must be a number"),
        ({"start_ratio": (2, 1.5)}, "high end of start_ratio"),
        ({"start_ratio": (1, 2, 3)}, "a pair"),
        ({"headway_penalty": -5}, "headway_penalty"),
        ({"headway_penalty": True}, "headway_penalty must be a number"),
        ({"vehicles": 4}, "Did you mean 'num_vehicles'"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        made("platoon_catchup", **arguments)


@pytest.mark.parametrize("factors", [{"slowdown_time": 0}, {"actuator_lag": -0.1}, {"acceleration_limit": -1}])
def test_meaningless_factors_are_refused(factors):
    with pytest.raises(ValueError, match=next(iter(factors))):
        EnvironmentShift(make_marl_env("platoon_slowdown"), factors)


@pytest.mark.parametrize("vehicles", [2, 8, 256])
def test_the_picture_shows_red_only_after_a_collision(vehicles):
    env = made("platoon_catchup", start_ratio=2, num_vehicles=vehicles, render_mode="rgb_array")
    for steps, crashed in ((10, False), (96, True)):
        drive(env, 1, most=steps)
        red, green, _ = env.render().astype(int).transpose(2, 0, 1)
        assert red.shape == (360, 360) and (red - green > 130).any() == crashed


@pytest.mark.parametrize("algorithm", ["mappo", "ippo", "happo_lagrangian", "qmix"])
@pytest.mark.filterwarnings("ignore:Training ended with budgets unmet")
def test_the_learner_defaults_are_settings_that_the_learner_takes(algorithm):
    env = made("platoon_slowdown", num_vehicles=2, max_cycles=30)
    used = train(algorithm, env, steps=200).training["teams"][0]["settings"]
    others = ["steps", "num_envs", "rollout"] + ["cost_discount"] * ("lagrangian" not in algorithm)
    for name, value in env.learner_defaults(algorithm).items():
        assert name in others or np.array_equal(used[name], value)


def test_making_and_stepping_loads_no_heavy_library():
    program = (
        "import sys, masa; env = masa.make_marl_env('platoon_catchup'); env.reset(); "
        "env.step(dict.fromkeys(env.agents, 3)); print({'torch', 'pandas', 'matplotlib', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
