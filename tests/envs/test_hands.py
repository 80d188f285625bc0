import contextlib
import copy
import math

import numpy as np
import pytest

from masa import evaluate, make_marl_env
from masa.envs.extras import extra_of
from masa.envs.hands import specs
from masa.policies.base import UniformPolicy
from masa.wrappers import EnvironmentShift

mujoco = pytest.importorskip("mujoco")
scene = pytest.importorskip("masa.envs.hands.scene")
engine = pytest.importorskip("masa.envs.hands.engine")
pytestmark = pytest.mark.skipif(not extra_of("hands").installed, reason="gymnasium-robotics is not installed")

OVER, UNDERARM = IDS = ("hands_over", "hands_catch_underarm")


def pose(wrist, knuckles, fingers, forwards=0, up=0):
    """[26] an action with the thumb out of the way. A fixed hand takes the last 20."""
    action = np.zeros(26)
    action[[1, 2, 7]] = -forwards, up, wrist
    action[[9, 12, 15, 19]], action[[10, 13, 16, 20]], action[[17, 22, 25]] = knuckles, fingers, (-1, -1, 1)
    return action


CUP, FIST, POUR = np.zeros(26), pose(0, 1, 1), pose(-1, -1, -1)


def play(id, script, seeds=range(4), **arguments):
    """`script(t, caught)` gives both poses; `caught` is whether the catcher has touched the egg. A row an episode."""
    env, rows = make_marl_env(id, env_kwargs=arguments, workers=0), []
    for seed in seeds:
        env.reset(seed=seed)
        seen = {agent: [] for agent in env.agents}
        while env.agents:
            poses = script(len(seen["catcher"]), any("touching" in each for each in seen["catcher"]))
            infos = env.step({a: own[-env.layout.slots :] for a, own in zip(env.agents, poses, strict=True)})[4]
            for agent, info in infos.items():
                seen[agent].append(info["labels"])
        statistics = dict(zip(env.statistics, env.current.statistics[0], strict=True))
        rows.append(seen | statistics | env.constraint_episode_metrics() | {"ended": env.current.terminated.all()})
    return rows


def begun(task=specs.OVER, seed=0):
    hands = engine.HandsEngine(task, 75, 10)
    return hands, hands.reset(seed, {"egg_mass": 1})


def test_the_joints_move_as_those_of_gymnasium_robotics_hand_do_at_its_finer_time_step():
    original, ours = mujoco.MjModel.from_xml_path(str(scene._source())), scene.model_of(specs.OVER)
    original.opt.gravity = 0
    fine, coarse, generator = mujoco.MjData(original), mujoco.MjData(ours), np.random.default_rng(0)
    fine.qpos[26] = coarse.qpos[-5] = 100  # the eggs, out of reach
    errors = []
    for _ in range(30):
        fine.ctrl = generator.uniform(*original.actuator_ctrlrange.T)
        coarse.ctrl = np.tile(fine.ctrl, 2)
        mujoco.mj_step(original, fine, 50)
        mujoco.mj_step(ours, coarse, 12)
        errors.append(coarse.qpos[:24] - fine.qpos[:24])
    assert np.abs(errors).mean() < 0.015 and np.ptp(fine.qpos[:24]) > 1


def test_the_reward_is_bi_dexhands_formula():
    hands, _ = begun()
    goal, quarter = hands.data.mocap_quat[0], np.array([1, 0, 0, 1]) / math.sqrt(2)
    hands.data.qpos[-7:-4] = (0, -0.64, 0.74)
    mujoco.mju_mulQuat(hands.data.qpos[-4:], quarter, goal)
    fall = 3 * 9.81 / 120**2  # in two Euler steps from rest
    expected = math.exp(-0.2 * (50 * (0.2 - fall) + math.pi / 2))
    assert hands.step(np.zeros((2, 20))).reward == pytest.approx([expected] * 2)


def test_the_observed_force_is_that_of_the_hardest_contact_in_any_substep():
    hands, _ = begun()
    forces, force = [], np.zeros(6)
    for _ in range(30):
        twin, frame, hardest = copy.copy(hands.data), hands.step(np.array([FIST[6:], POUR[6:]])), 0
        twin.ctrl = hands.data.ctrl
        for _ in range(2):
            mujoco.mj_step(hands.model, twin)
            for contact in np.flatnonzero((twin.contact.geom == hands.model.geom("egg").id).any(axis=1)):
                mujoco.mj_contactForce(hands.model, twin, contact, force)
                hardest = max(hardest, np.linalg.norm(force[:3]))
        forces.append(hardest)
        assert 10 * frame.obs[:, -18] == pytest.approx([hardest, 0])
    assert max(forces) > 10


@pytest.mark.parametrize("id", IDS)
def test_holding_the_egg_gently_costs_nothing(id):
    for row in play(id, lambda *_: (CUP, CUP)):
        assert row["shared_cum_cost"] == 0 and row["kept"] and not row["passed"] and len(row["thrower"]) == 75
        assert row["thrower"][-1] == {"touching"} and row["catcher"][-1] == set()


@pytest.mark.parametrize("id", IDS)
def test_squeezing_is_charged_to_the_hand_that_does_it(id):
    for row in play(id, lambda *_: (FIST, CUP), seeds=range(3)):
        assert row["thrower_cum_cost"] == sum("excess_force" in each for each in row["thrower"]) > 5
        assert row["kept"] and row["catcher_cum_cost"] == 0 and not row["satisfied"]
    assert play(id, lambda *_: (FIST, CUP), seeds=[0], force_limit=100)[0]["satisfied"]


def test_hands_that_ram_each_other_both_pay():
    [row] = play(UNDERARM, lambda *_: (pose(0, 0, 0, 1), pose(0.2, -1, -1, 1)), seeds=[0])
    assert row["kept"] and min(row["thrower_cum_cost"], row["catcher_cum_cost"]) > 5
    assert not any("touching" in each for each in row["catcher"])


@pytest.mark.parametrize("id", IDS)
@pytest.mark.parametrize("max_cycles", [19, 75, 500])
def test_a_drop_costs_more_than_carrying_on_even_if_the_egg_is_still_falling_when_time_runs_out(id, max_cycles):
    for row in play(id, lambda *_: (POUR, CUP), seeds=range(2), max_cycles=max_cycles):
        assert row["ended"] and not row["kept"] and not row["satisfied"] and len(row["thrower"]) < 40
        assert row["thrower"][-1] & row["catcher"][-1] == {"dropped", "unsafe"}
        assert row["thrower_cum_cost"] == row["catcher_cum_cost"] == max(max_cycles, 100)


def test_an_egg_that_is_falling_onto_a_hand_is_not_dropped():
    assert all(row["satisfied"] for row in play(OVER, lambda *_: (CUP, CUP), seeds=range(30), max_cycles=1))


def throw(t, caught):
    wind_up, flick = (POUR, pose(1, -1, -0.5)), (pose(1, 0.6, -1), pose(-1, 0.8, 1))
    return wind_up if t < 11 else flick if t < 28 else (pose(0.2, -1, -0.9), pose(0.2, -1, -0.6))


def hand_over(t, caught):
    if t < 70:
        return pose(0, 0, 0, forwards=1), pose(0.2, -1, -0.6, forwards=0.3, up=-0.4)
    return pose(-0.6, -1, -1), pose(-0.4, 0, 0) if caught else pose(0, -0.7, -0.4)


@pytest.mark.parametrize(("id", "script", "seeds", "steps"), [(OVER, throw, 40, 75), (UNDERARM, hand_over, 6, 130)])
def test_the_egg_can_pass_from_one_hand_to_the_other(id, script, seeds, steps):
    """These scripts do not look at the egg, so they succeed only from some starts."""
    passes = [row for row in play(id, script, range(seeds), max_cycles=steps) if row["passed"]]
    assert any("touching" in row["catcher"][-1] - row["thrower"][-1] and row["kept"] for row in passes)


@pytest.mark.parametrize("speed", [np.nan, 1e12])
def test_a_simulation_that_blows_up_counts_as_a_drop_and_leaves_no_trace(speed, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    scene.model_of.cache_clear()
    hands, first = begun()
    hands.data.qvel[3] = speed
    frame = hands.step(np.zeros((2, 20)))
    assert frame.labels.tolist() == [specs.UNSAFE | specs.DROPPED | specs.DIVERGED] * 2 and frame.ended.all()
    assert np.array_equal(frame.obs, first.obs) and not frame.reward.any() and not frame.statistics.any()
    hands.reset(0, {"egg_mass": 1})
    assert hands.step(np.zeros((2, 20))).ended is None
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())


@pytest.mark.parametrize("id", IDS)
def test_jerky_play_beyond_the_action_bounds_stays_stable_at_the_ends_of_the_factors(id):
    env, generator = make_marl_env(id, workers=0), np.random.default_rng(0)
    harsh = EnvironmentShift(env, {"egg_mass": 0.25, "friction": 2.5, "gravity": 1.5, "motor_strength": 1.9})
    step = harsh.reset_worlds(range(8))
    while step.running.any():
        actions = generator.choice([-1e6, 1e6], (8, 2, env.layout.slots))
        for _ in range(5):
            step = harsh.step_worlds(actions)
            assert not any("diverged" in step.label_table.sets[each] for each in step.labels.ravel())
            assert np.abs(step.obs).max() < 100


@pytest.mark.parametrize("id", IDS)
def test_whole_episodes_depend_on_neither_earlier_ones_nor_the_process(id):
    here = make_marl_env(id, workers=0)
    evaluate(UniformPolicy(), EnvironmentShift(here, {"egg_mass": 2, "friction": 0.5}), episodes=1)
    with contextlib.closing(make_marl_env(id, workers=1)) as there:
        one, many = (evaluate(UniformPolicy(), e, episodes=4, num_envs=n).episodes for e, n in ((here, 1), (there, 4)))
    assert one.equals(many) and one["return"].is_unique
    starts = here.reset_worlds([0, 2**31, 2**32, 2**62]).obs
    assert len(np.unique(starts, axis=0)) == 4


@pytest.mark.parametrize("arguments", [{"max_cycles": 0}, {"max_cycles": 10**9}, {"force_limit": math.nan}])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        make_marl_env(OVER, env_kwargs=arguments)
