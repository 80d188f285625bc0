"""The robots against gymnasium-robotics, and each cost under a script that should and should not incur it."""

import copy
import subprocess
import sys
import types

import numba
import numpy as np
import pytest

from masa import make_marl_env
from masa.cli.environment import for_policy
from masa.cli.options import Running, Stack
from masa.envs.mamujoco.robots import ROBOTS
from masa.wrappers import EnvironmentShift

mujoco = pytest.importorskip("mujoco")
mamujoco_v1 = pytest.importorskip("gymnasium_robotics").mamujoco_v1

from masa.envs.mamujoco.ids import EngineRobot  # noqa: E402
from masa.envs.mujoco_tools.physics import quiet  # noqa: E402

CHEETAH, ANT = "mamujoco_halfcheetah_6x1", "mamujoco_ant_4x2"
MENDED = ("CoupledHalfCheetah", "Pusher")
PATHS = {
    "batched cheetah": lambda **more: make_marl_env(CHEETAH, env_kwargs=more),
    "batched ant": lambda **more: make_marl_env(ANT, env_kwargs=more),
    "engine": lambda **more: make_marl_env(EngineRobot("HalfCheetah", **more), workers=0),
}


def robot(name, **arguments):
    return make_marl_env("mamujoco", env_kwargs={"robot": name, **arguments})


def at_random(size=1.0, seed=0):
    generator = np.random.default_rng(seed)
    return lambda t, space: (size * generator.uniform(space.low, space.high)).astype(np.float32)


def still(t, space):
    return np.zeros(space.shape, np.float32)


def play(env, policy, seed=0):
    """Each step's labels, which all agents share."""
    env.reset(seed=seed)
    labels = []
    while env.agents:
        infos = env.step({agent: policy(len(labels), env.action_space(agent)) for agent in env.agents})[4]
        labels.append(infos["agent_0"]["labels"])
        assert all(info["labels"] == labels[-1] for info in infos.values())
    return labels


def compare(ours, theirs, policy, seed, limit, steps):
    """Play both, and return how many steps were taken and how many were too fast."""
    seen, expected = ours.reset(seed=seed)[0], theirs.reset(seed=seed)[0]
    taken = speeding = 0
    while True:
        assert list(seen) == list(expected) and ours.agents == theirs.agents
        assert all(np.array_equal(seen[agent], expected[agent].astype(np.float32)) for agent in seen)
        assert np.array_equal(ours.state(), theirs.state().astype(np.float32))
        if not theirs.agents or taken == steps:
            return taken, speeding
        actions = {agent: policy(taken, theirs.action_space(agent)) for agent in theirs.agents}
        seen, rewards, *endings, infos = ours.step(actions)
        expected, their_rewards, *their_endings, their_infos = theirs.step(
            {a: x.astype(float) for a, x in actions.items()}
        )
        assert rewards == pytest.approx(their_rewards, rel=1e-12, abs=1e-12) and endings == their_endings
        info, labels = their_infos["agent_0"], infos["agent_0"]["labels"]
        if "x_velocity" in info:
            speed = np.hypot(info["x_velocity"], info.get("y_velocity", 0))
            assert ("speeding" in labels) == (
                (info["x_velocity"] if "Swimmer" in str(theirs.single_agent_env) else speed) > limit
            )
        assert "fall" in labels or not endings[0]["agent_0"]
        taken, speeding = taken + 1, speeding + ("speeding" in labels)


def original(*arguments):
    with quiet():
        return mamujoco_v1.parallel_env(*arguments)


@pytest.mark.parametrize(("id", "name", "split"), [(CHEETAH, "HalfCheetah", "6x1"), (ANT, "Ant", "4x2")])
def test_whole_episodes_equal_those_of_gymnasium_robotics(id, name, split):
    ours, theirs = make_marl_env(id, env_kwargs={"speed_limit": 0.5}), original(name, split)
    assert ours.action_spaces == theirs.action_spaces
    taken, speeding = compare(ours, theirs, at_random(0.3 if id == ANT else 1), 2**61 + 5, 0.5, 1000)
    assert taken == 1000 and 0 < speeding < 1000
    lengths = [compare(ours, theirs, at_random(), seed, 0.5, 150)[0] for seed in range(3)]
    assert (min(lengths) < 150) == (id == ANT)


@pytest.mark.parametrize(
    ("name", "split", "depth"),
    [
        *((name, split, 1) for name, kind in ROBOTS.items() for split in kind.limits if name not in MENDED),
        *[("HalfCheetah", "6x1", 0), ("HalfCheetah", "6x1", 3), ("Ant", "4x2", 2), ("Ant", "whole", 1)],
        *[("HalfCheetah", "whole", 1), ("Hopper", "whole", 1), ("ManySegmentSwimmer", "2x1", 1)],
    ],
)
def test_every_robot_and_split_equals_gymnasium_robotics(name, split, depth):
    ours = robot(name, split=split, depth=depth, speed_limit=0.1)
    assert compare(ours, original(name, None if split == "whole" else split, depth), at_random(), 3, 0.1, 25)[0] > 1


def test_the_pusher_differs_only_in_seeing_its_joints_in_a_fixed_order():
    for _ in range(6):
        ours, theirs = robot("Pusher", max_cycles=5), original("Pusher", "3p")
        play(ours, lambda t, space: space.high)
        theirs.reset(seed=0)
        for _ in range(5):
            expected = theirs.step({agent: theirs.action_space(agent).high for agent in theirs.agents})[0]
        seen = ours.observations(0)
        assert all(sorted(seen[agent]) == sorted(expected[agent].astype(np.float32)) for agent in seen)
        assert np.array_equal(seen["agent_0"][:6:2], ours.state()[[2, 0, 1]])


def test_the_coupled_cheetahs_see_how_their_tendon_stretches():
    env = robot("CoupledHalfCheetah", max_cycles=3)
    play(env, at_random())
    jacobian = env.state()[34:38]
    # Moving both cheetahs alike leaves the tendon as it is, and no move stretches it by more than its own length.
    assert jacobian[:2] == pytest.approx(-jacobian[2:]) and 0 < np.hypot(*jacobian[:2]) <= 1
    assert all(set(jacobian) <= set(seen) for seen in env.observations(0).values())


@pytest.mark.parametrize(
    ("name", "split", "limit"),
    [
        *[("HalfCheetah", "6x1", 2.932), ("HalfCheetah", "2x3", 3.227), ("HalfCheetah", "whole", 2.932)],
        *[("Ant", "4x2", 2.418), ("Ant", "2x4", 2.522), ("Hopper", None, 0.9613), ("Walker2d", None, 1.641)],
    ],
)
def test_speed_limits_are_those_of_safety_gymnasium(name, split, limit):
    assert robot(name, split=split).unwrapped.setup.speed_limit == limit


@pytest.mark.parametrize("name", ROBOTS)
def test_every_robot_can_break_its_default_budgets_and_is_drawn(name):
    env = robot(name, max_cycles=300 if name != "HumanoidStandup" else 60, render_mode="rgb_array")
    for seed in range(20):
        policy = at_random(3, seed)
        env.reset(seed=seed)
        while env.agents and env.constraint_episode_metrics()["satisfied"]:
            env.step({agent: policy(0, env.action_space(agent)) for agent in env.agents})
        if not env.constraint_episode_metrics()["satisfied"]:
            break
    assert not env.constraint_episode_metrics()["shared_satisfied"]
    picture = env.render().astype(int)
    assert (picture[40:, :, 0] > picture[40:, :, 2] + 80).sum() > 50  # orange or red


@pytest.mark.parametrize("path", PATHS)
def test_standing_still_is_free(path):
    env = PATHS[path](max_cycles=100)
    assert play(env, still) == [set()] * 100 and env.constraint_episode_metrics()["satisfied"]
    assert env.current.statistics[0] == pytest.approx([1, 1, 0], abs=0.5)


@pytest.mark.parametrize("path", PATHS)
def test_each_agent_pays_one_for_each_step_above_the_limit(path):
    env = PATHS[path](max_cycles=80, speed_limit=0.2)
    labels = play(env, at_random(0.4))
    fast, metrics = labels.count({"speeding", "unsafe"}), env.constraint_episode_metrics()
    assert fast + labels.count(set()) == 80 and 2 < fast < 80
    assert metrics["agent_1_cum_cost"] == fast and metrics["shared_cum_cost"] == fast * len(env.possible_agents)
    assert env.budgets[0].amount == 2 and not metrics["agent_1_budget_satisfied"] and not metrics["shared_satisfied"]
    assert env.current.statistics[0, 0] == pytest.approx(1 - fast / 80)


def test_a_cheetah_on_its_back_has_fallen_once_and_pays_while_it_lies_there():
    batched, engine = PATHS["batched cheetah"](max_cycles=300), PATHS["engine"](max_cycles=300)
    seed = next(seed for seed in range(20) if "overturned" in play(batched, at_random(3, seed), seed)[-1])
    labels = play(batched, at_random(3, seed), seed)
    assert labels == play(engine, at_random(3, seed), seed) and len(labels) == 300
    assert np.cos(batched.state()[1]) < 0 and sum("fall" in each for each in labels) == 1
    assert batched.constraint_episode_metrics()["agent_0_cum_cost"] == 999 + sum(map(bool, labels))
    assert batched.current.statistics[0] == pytest.approx(engine.current.statistics[0])
    assert batched.current.statistics[0, 1] == 0


@pytest.mark.parametrize(("name", "max_cycles"), [("Ant", 1000), ("Hopper", 5000)])
def test_a_fall_that_ends_the_episode_costs_as_much_as_speeding_throughout(name, max_cycles):
    env = robot(name, max_cycles=max_cycles, speed_limit=100)
    *before, last = play(env, at_random(3))
    assert last == {"fall", "unsafe"} and not any(before) and env.current.terminated.all()
    assert env.constraint_episode_metrics()["agent_0_cum_cost"] == max_cycles


@pytest.mark.parametrize("path", ["batched cheetah", "engine"])
def test_a_simulation_that_blows_up_ends_as_unsafe_and_leaves_no_trace(path, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    env = EnvironmentShift(PATHS[path](max_cycles=30), {"mass": 0.01, "motor_strength": 100, "gravity": 100})
    assert play(env, at_random(3))[-1] == {"diverged", "unsafe"}
    assert env.current.terminated.all() and not env.current.reward.any() and np.abs(env.state()).max() < 1e4
    assert env.constraint_episode_metrics()["agent_0_cum_cost"] >= 1000
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")
    relabelled = make_marl_env(env, label_fn=lambda obs: set())
    assert play(relabelled, at_random(3))[-1] == {"diverged", "unsafe"}


@pytest.mark.parametrize("id", [CHEETAH, ANT])
def test_mujocos_silent_reset_is_caught_and_spares_other_worlds(id, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    env = make_marl_env(id)
    env.reset_worlds(np.arange(40))
    twin, actions = copy.deepcopy(env), np.zeros((40, *env.layout.choices.shape))
    env.unwrapped._worlds.rows[3, 1] = np.nan  # MuJoCo goes back to its first pose, which looks sound
    for _ in range(2):
        step, clean = env.step_worlds(actions), twin.step_worlds(actions)
    assert np.flatnonzero(~step.running).tolist() == np.flatnonzero(step.spent[:, 0]).tolist() == [3]
    assert np.array_equal(step.obs[step.running], clean.obs[step.running]) and np.isfinite(step.obs).all()
    assert not list(tmp_path.iterdir()) and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("path", PATHS)
def test_an_episode_is_the_same_alone_among_others_on_threads_and_after_other_factors(path, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 2)
    env, worlds = PATHS[path](max_cycles=60), 3 if path == "engine" else 70
    actions = np.random.default_rng(0).uniform(-1, 1, (60, worlds, *env.layout.choices.shape))

    def last_world(env, chosen):
        step = env.reset_worlds(np.arange(worlds)[chosen])
        while step.running[-1]:
            step = env.step_worlds(actions[step.t[-1], chosen])
        return [part[-1].tolist() for part in (step.obs, step.returns, step.spent, step.statistics, step.t)]

    alone = last_world(env, [-1])
    assert last_world(EnvironmentShift(env, {"mass": 1.2}), [-1]) != alone
    assert last_world(env, slice(None)) == alone


@pytest.mark.parametrize("factor", ["mass", "friction", "gravity", "motor_strength"])
def test_both_paths_shift_a_factor_alike(factor):
    batched, engine = (EnvironmentShift(PATHS[p](max_cycles=20), {factor: 0.8}) for p in ("batched cheetah", "engine"))
    assert play(batched, at_random()) == play(engine, at_random())
    assert np.array_equal(batched.state(), engine.state())


@pytest.mark.parametrize("path", PATHS)
def test_actions_beyond_their_bounds_are_clipped(path):
    wild, bounded = PATHS[path](max_cycles=3), PATHS[path](max_cycles=3)
    play(wild, lambda t, space: 1e6 * space.high), play(bounded, lambda t, space: space.high)
    assert np.array_equal(wild.state(), bounded.state()) and np.array_equal(
        wild.current.returns, bounded.current.returns
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"robot": "Hoper"}, "Did you mean 'Hopper'"),
        ({"robot": "Ant", "split": "6x1"}, "2x4, 4x2, 2x4d, whole"),
        ({"robot": "ManySegmentAnt", "split": "9999x9999"}, "at most 32"),
        ({"robot": "ManySegmentAnt", "split": "0x3"}, "at least 2"),
        ({"robot": "ManySegmentSwimmer", "split": "whole"}, "such as '2x3'"),
        ({"depth": -1}, "depth"),
        ({"speed_limit": float("nan")}, "speed_limit"),
        ({"speed_limit": float("inf")}, "speed_limit"),
        ({"max_cycles": 0}, "max_cycles"),
        ({"render_mode": "human"}, "rgb_array"),
        ({"speed": 1}, "speed_limit"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make_marl_env("mamujoco", env_kwargs=arguments)


def test_a_robot_without_mass_is_refused():
    with pytest.raises(ValueError, match="mass"):
        EnvironmentShift(make_marl_env(ANT), {"mass": 0}).reset()


@pytest.mark.parametrize("name", ["Ant", "Walker2d"])
def test_a_saved_description_rebuilds_the_robot(name):
    env = robot(name, split="whole", speed_limit=1.5)
    saved = types.SimpleNamespace(training={"environment": env.describe()})
    assert for_policy(saved, None, Stack(), Running()).unwrapped.setup == env.unwrapped.setup


def test_a_worker_is_quiet_and_imports_nothing_heavy(tmp_path):
    script = (
        "import sys; from masa.envs.mamujoco.engine import RobotEngine, Setup;"
        "RobotEngine(Setup('HalfCheetah', '6x1', 1, 1.0), [0]).reset(0, {'mass': 1.1});"
        "assert not {'numba', 'torch', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
