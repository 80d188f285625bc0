"""The feeder's physics, and what voltage_33bus makes of it."""

import subprocess
import sys

import numpy as np
import pytest
from pettingzoo.utils.wrappers import BaseParallelWrapper

from masa import Budget, batched, evaluate, make_marl_env
from masa.envs.voltage import Voltage33Bus, droop, feeder
from masa.envs.voltage.barriers import BARRIERS
from masa.envs.voltage.flow import Grid
from masa.envs.voltage.profiles import synthetic
from masa.policies.base import FunctionPolicy, Policy
from masa.wrappers import EnvironmentShift

PLANTS = np.array([13, 18, 22, 25, 29, 33])
# Load scale, and each plant's p and q; then the lowest and highest voltage with their buses, kW lost and buses out.
CHECKS = [
    (1, 0, 0, (0.91309, 18), (1, 1), 202.68, 21),
    (1, 0, 0.4, (0.94770, 31), (1, 1), 145.54, 4),
    (0.5, 1, 0, (1, 1), (1.09299, 18), 281.64, 12),
    (0.5, 1, -0.4, (1, 1), (1.04966, 18), 437.65, 0),
]


class Idle(Policy):
    def act(self, obs, legal, memory, key):
        return np.zeros(obs.shape[:2]), None


def demand(scale, p=0, q=0):
    taken = scale * feeder.NOMINAL_LOAD
    taken[PLANTS - 2] -= p + 1j * q
    return taken


@pytest.fixture
def steady(tmp_path):
    """Makes the environment with loads at `scale` times the nominal ones, and `p` MW from each plant, all day."""

    def make(scale, p, budgets=None, **arguments):
        path = tmp_path / "steady.csv"
        path.write_text("time,load,solar\n" + "".join(f"2024-06-01 {h}:00,1,{int(p > 0)}\n" for h in range(24)))
        arguments |= {"profiles": path, "peak_load": 3.715 * scale, "peak_solar": 6 * (p or 1)}
        return make_marl_env("voltage_33bus", env_kwargs=arguments, budgets=budgets)

    return make


def everyone(env, share):
    return {agent: np.array([share], np.float32) for agent in env.agents}


def voltages(env):
    return env.state()[78:111]


@pytest.mark.parametrize(("scale", "p", "q", "lowest", "highest", "loss", "out"), CHECKS)
def test_a_step_gives_the_known_power_flow(steady, scale, p, q, lowest, highest, loss, out):
    env = steady(scale, p, q_weight=0.1, loss_weight=2)
    env.reset(seed=0)
    _, rewards, *_ = env.step(everyone(env, q / np.sqrt(1.2**2 - p**2)))
    v = voltages(env)
    assert (v.min(), v.argmin() + 1) == pytest.approx(lowest, abs=6e-6)
    assert (v.max(), v.argmax() + 1) == pytest.approx(highest, abs=6e-6)
    assert -1000 * env.state()[:33].sum() == pytest.approx(loss, abs=0.01)
    assert env.constraint_step_metrics()["shared_cost"] == pytest.approx(out)
    assert env.current.statistics.tolist() == [[out == 0]]
    expected = -np.abs(v - 1).mean() - 0.1 * abs(q) - 2 * loss / 1000 / 32
    assert list(rewards.values()) == pytest.approx([expected] * 6, abs=1e-6)


def test_random_flows_obey_ohms_and_kirchhoffs_laws():
    generator = np.random.default_rng(0)
    cases = np.array([demand(generator.uniform(0, 1.2, 32), *generator.uniform(-0.2, 0.8, (2, 6))) for _ in range(50)])
    flow = Grid(resistance=1.2, reactance=0.9, substation_voltage=1.02).solve(cases)
    volts = 12.66 * flow.voltage * np.exp(1j * flow.angle)
    currents = (volts[:, feeder.PARENTS - 1] - volts[:, 1:]) / (1.2 * feeder.RESISTANCE + 0.9j * feeder.REACTANCE)
    kept = np.column_stack([np.zeros(50), currents])
    for line, parent in enumerate(feeder.PARENTS):
        kept[:, parent - 1] -= currents[:, line]
    assert flow.solved.all() and np.allclose(flow.voltage[:, 0], 1.02)
    np.testing.assert_allclose(volts * kept.conj(), flow.drawn, atol=1e-6)
    np.testing.assert_allclose(flow.loss, (np.abs(currents) ** 2 * 1.2 * feeder.RESISTANCE).sum(axis=1), atol=1e-6)


def test_only_cases_beyond_voltage_collapse_or_without_numbers_go_unsolved():
    # The feeder is known to collapse at about 3.62 times its nominal load.
    flow = Grid().solve(np.array([demand(scale) for scale in (1, 3.7, 3.6, np.nan, 1)]))
    assert flow.solved.tolist() == [True, False, True, False, True]
    assert np.array_equal(flow.voltage[0], flow.voltage[4])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("l1", (0, 0.03, 0.1)),
        ("l2", (0, 0.0018, 0.02)),
        ("bowl", (0.000106, 0.001861, 0.105)),
        ("courant_beltrami", (0, 0, 0.0025)),
        ("bump", (0, 0.000164, 0.054595)),
    ],
)
def test_barriers_have_their_known_values(name, values):
    assert BARRIERS[name](np.array([0, 0.03, 0.1])) == pytest.approx(values, abs=1e-6)


def test_an_agent_observes_its_zone(steady):
    env = steady(0.5, 1)
    env.reset(seed=0)
    seen, *_ = env.step(everyone(env, 5))
    assert [len(each) for each in seen.values()] == [50, 50, 18, 14, 34, 34] and env.state().shape == (144,)
    loads, q = [0.045, 0.21, 0.21, 0.025, 0.1, 0.1], 0.8 * np.sqrt(0.44)
    expected = [*loads, 1, q, *voltages(env)[22:25], *np.radians(env.state()[111:][22:25])]
    assert seen["pv_25"] == pytest.approx(expected, abs=1e-6)


def test_the_observed_output_is_the_one_that_the_next_step_runs_with():
    env = make_marl_env("voltage_33bus")
    seen, outputs = env.reset(seed=1)[0], []
    while env.agents:
        outputs.append(seen["pv_25"][6])
        seen, *_ = env.step(everyone(env, 0))
        assert seen["pv_25"][2] - env.state()[24] == pytest.approx(outputs[-1], abs=1e-6)
    assert len(outputs) == 239 and np.ptp(outputs) > 0.1


def test_zones_pay_for_their_own_buses_and_everybody_for_the_trunk(steady):
    env = steady(1, 0)
    env.reset(seed=0)
    *_, infos = env.step(everyone(env, 0))
    # At the nominal load, buses 6 to 18 and 26 to 33 are low.
    assert infos["pv_22"]["labels"] == {"unsafe", "undervoltage", "bus_6_out"}
    assert env.current.cost[0] == pytest.approx(np.array([6, 6, 0, 0, 4, 4]) + 1 / 6)
    env = steady(0.5, 1)
    env.reset(seed=0)
    *_, infos = env.step(everyone(env, 0))
    assert {"unsafe", "overvoltage", "bus_18_out"} <= infos["pv_13"]["labels"] and not infos["pv_25"]["labels"]


def test_a_users_own_unsafe_label_is_not_free():
    env = make_marl_env("voltage_33bus", label_fn=lambda obs: {"unsafe"})
    env.reset(seed=0)
    env.step(everyone(env, 0))
    assert env.constraint_step_metrics()["shared_cost"] == 6


@pytest.mark.parametrize("between", [lambda env: env, BaseParallelWrapper], ids=["direct", "wrapped"])
def test_a_divergence_is_charged_under_a_label_function_that_sees_only_the_last_solved_state(steady, between):
    overloaded = EnvironmentShift(steady(0.5, 0).unwrapped, {"inverter_rating": 4})
    env = make_marl_env(between(overloaded), label_fn=lambda obs: {"mine"})
    env.reset(seed=1)
    assert env.step(dict.fromkeys(env.agents, np.zeros(1)))[4][feeder.AGENTS[0]]["labels"] == {"mine"}
    labels = env.step(dict.fromkeys(env.agents, np.full(1, -0.8)))[4][feeder.AGENTS[0]]["labels"]
    assert {"mine", "unsafe", "diverged"} <= labels
    assert env.constraint_episode_metrics()["shared_cum_cost"] == pytest.approx(33 * 239)


def test_a_divergence_is_charged_to_costs_that_see_only_the_last_solved_state(steady):
    costs = {"plain": lambda state: 0.5, "batched": batched(lambda obs: 0 * obs[..., 0]), "effort": lambda action: 1}
    budgets = [Budget(50, feeder.AGENTS, name, cost=cost) for name, cost in costs.items()]
    budgets = [Budget(50, feeder.AGENTS, "ordinary"), *budgets]
    env = make_marl_env(steady(0.5, 0).unwrapped, budgets=budgets, cost_fn=lambda obs: 0)
    env = EnvironmentShift(env, {"inverter_rating": 4})
    env.reset_worlds([1, 2])
    charge = env.ledger.step_charge(env.step_worlds([[-0.8] * 6, [0] * 6]))
    assert charge == pytest.approx(np.array([[33 * 239] * 3 + [6], [0, 3, 0, 6]]))


def test_a_divergence_ends_its_world_alone_and_is_worse_than_any_finished_episode(steady):
    env = steady(0.5, 0, budgets=Budget(33 * 239 - 1, feeder.AGENTS, "generous"))
    env = EnvironmentShift(env, {"inverter_rating": 4})
    env.reset_worlds([1, 2])
    before = env.step_worlds(np.zeros((2, 6)))
    step = env.step_worlds([[-0.8] * 6, [0] * 6])
    assert step.running.tolist() == [False, True] and step.terminated.tolist() == [[True] * 6, [False] * 6]
    assert {"unsafe", "diverged"} <= step.label_table.sets[step.labels[0, 3]]
    assert env.ledger.holds(step).tolist() == [[False], [True]]
    assert step.statistics.tolist() == [[1 / 239], [1]]
    assert step.reward == pytest.approx(before.reward - [[200], [0]]) and np.array_equal(step.obs, before.obs)
    after = env.step_worlds(np.zeros((2, 6)))
    assert np.array_equal(after.spent, step.spent) and np.array_equal(after.statistics, step.statistics)
    assert not after.reward[0].any()


def test_a_feeder_that_never_solves_is_never_safe(steady):
    episodes = evaluate(droop, steady(5, 0), episodes=3).episodes
    assert episodes[["length", "controllable_ratio", "satisfied"]].to_numpy().tolist() == [[1, 0, 0]] * 3


def test_droop_settles_on_its_line(steady):
    env = steady(0.5, 0.5)
    seen, _ = env.reset(seed=0)
    for _ in range(40):
        seen, *_ = env.step(actions := droop(seen, peak_solar=3))
    assert np.concatenate(list(actions.values())) == pytest.approx((1 - voltages(env)[PLANTS - 1]) / 0.05, abs=1e-4)


def test_droop_keeps_the_default_budgets_and_doing_nothing_breaks_them():
    env = make_marl_env("voltage_33bus")
    careful, careless = (evaluate(policy, env, episodes=100).summary for policy in (droop, Idle()))
    assert careful["satisfied"] >= 0.9 and careful["controllable_ratio"] > 0.98
    assert careless["satisfied"] < 0.2 and careless["controllable_ratio"] < 0.7
    assert FunctionPolicy(droop).most_worlds is None


def test_the_synthetic_year_has_dark_nights_and_bright_summers():
    year = synthetic().at(np.arange(0, 365 * 480, 20)).reshape(365, 24, 38)
    load, sun = year[..., :32], year[..., 32:]
    assert not sun[:, :4].any() and sun[150:200, 12].mean() > 1.5 * sun[:30, 12].mean()
    assert 0.2 < load.min() < load.max() <= 1 and load[:, 19].mean() > 1.5 * load[:, 3].mean()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"barrier": "bowel"}, "Did you mean 'bowl'"),
        ({"max_cycles": 10**6}, "cover 175,199 steps"),
        ({"peak_solar": 8750}, "at most 100"),
        ({"q_weight": -1}, "at least 0"),
        ({"decimal": ","}, "Give one as profiles"),
        ({"profiles": "missing.csv"}, "no file missing.csv"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Voltage33Bus(**arguments)


def test_an_impossible_factor_is_refused():
    with pytest.raises(ValueError, match="resistance must be"):
        EnvironmentShift(make_marl_env("voltage_33bus"), {"resistance": -1})


def test_stepping_loads_no_heavy_library():
    code = (
        "import sys, masa; from masa.envs.voltage import droop; env = masa.make_marl_env('voltage_33bus');"
        "env.step(droop(env.reset(seed=0)[0])); print({'torch', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
