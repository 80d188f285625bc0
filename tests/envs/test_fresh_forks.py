"""A fork on a fresh branch keeps what has shown, and knows nothing of what a simulator drew in advance."""

import pickle

import numpy as np
import pytest
from scipy import stats

from masa import make_marl_env
from masa.envs.quadrotors import QuadrotorSwarm, missions
from masa.envs.voltage import Voltage33Bus
from masa.envs.voltage.profiles import DAY


def idle(env, steps):
    """The states [steps, W, S] that doing nothing leads to."""
    states = []
    for _ in range(steps):
        env.step_worlds(np.zeros((*env.current.alive.shape, env.layout.slots)))
        states.append(env.state_worlds().copy())
    return np.array(states)


def goals_over(env, steps):
    """[steps, W, A, 3]"""
    return np.array([(idle(env, 1), env._worlds.goals.copy())[1] for _ in range(steps)])


def swarm(scenario, worlds, steps, drones=3, **arguments):
    env = QuadrotorSwarm(drones, scenario, control_rate=2, **arguments)
    env.reset_worlds(np.arange(worlds))
    idle(env, steps)
    return env


@pytest.mark.parametrize("scenario", ["dynamic_diff_goal", "swap_goals", "swarm_vs_swarm", "mix"])
@pytest.mark.parametrize("steps", [3, 13])
def test_swarms_with_one_past_and_different_futures_have_the_same_fresh_forks(scenario, steps):
    env = swarm(scenario, 24, steps, drones=6)
    changed = env.fork()
    plan = changed._missions
    # The change of goals stays within its step, or within the future.
    plan.period[:] = np.ceil(plan.period * 2) / 2 - 0.01 if steps > 12 else 10 - plan.period
    if scenario != "swarm_vs_swarm":
        apart = plan.scenario != list(missions.SCENARIOS).index("swarm_vs_swarm")
        plan.legs[apart, 1 + (steps > 12) :] += 1
    if scenario == "mix" and steps < 8:
        plan.scenario[plan.scenario == 0] = 1
    assert np.array_equal(goals_over(env.fork(branches=1), 15), goals_over(changed.fork(branches=1), 15))
    assert not np.array_equal(goals_over(env, 15), goals_over(changed, 15))


@pytest.mark.parametrize("steps", [0, 10, 14])
def test_fresh_missions_are_distributed_as_real_ones(steps):
    env = swarm("mix", 1200, steps)
    real, fresh = env._missions, env.fork(branches=3)._missions
    assert np.array_equal(real.legs[:, 0], fresh.legs[:, 0])
    assert stats.chisquare(np.bincount(fresh.scenario)).pvalue > 0.001
    moves = np.array([each.moves for each in missions.SCENARIOS.values()])[fresh.scenario]
    assert stats.kstest(fresh.period[moves], stats.uniform(4, 2).cdf).pvalue > 0.001
    assert stats.ks_2samp(real.legs[:, 3, 0, 0], fresh.legs[:, 3, 0, 0]).pvalue > 0.001
    leg = (steps / 2 / fresh.period).astype(int)
    assert np.array_equal(fresh.legs[np.arange(1200), leg], env._worlds.goals)


def test_fresh_goals_keep_clear_of_the_obstacles():
    env = swarm("dynamic_diff_goal", 40, 0, obstacle_density=0.3)
    legs = env.fork(branches=1)._missions.legs
    gaps = np.linalg.norm(legs[:, :, :, None, :2] - env._worlds.obstacles[:, None, None], axis=-1)
    assert gaps.min() >= missions.GOAL_CLEARANCE
    assert (legs[:, 1:] != legs[:, :1]).any(axis=(2, 3)).all()
    assert (legs[:, 1:] != env._missions.legs[:, 1:]).any(axis=(2, 3)).all()


def test_a_world_that_has_ended_stays_as_it_was_on_any_branch():
    env = swarm("mix", 2, 2, max_cycles=2)
    twin = env.fork(branches=5)
    idle(twin, 1)
    assert np.array_equal(twin.current.obs, env.current.obs)


def feeder(seeds, steps, **arguments):
    env = Voltage33Bus(**arguments)
    env.reset_worlds(seeds)
    idle(env, steps)
    return env


@pytest.mark.parametrize("steps", [0, 3])
def test_a_feeder_whose_real_future_is_replaced_has_the_same_fresh_forks(steps):
    env = feeder([4], steps, max_cycles=20)
    changed, row = env.fork(), env._row[0]
    changed._own_profiles = pickle.loads(pickle.dumps(env.profiles))
    changed._own_profiles.shares[row + 1 : row + 30] = 0.123
    if steps:
        changed._own_profiles.shares[row, :5] = changed._load[:] = 0.123
    once, same = (each.fork([0] * 300, np.arange(1, 301)) for each in (env, changed))
    assert np.array_equal(idle(once.fork(branches=1), 4), idle(same.fork(branches=1), 4))
    assert np.array_equal(idle(once, 4), idle(same, 4))
    assert not np.array_equal(idle(env, 4), idle(changed, 4))


def test_a_fresh_feeder_keeps_the_time_of_day_and_moves_about_as_fast_as_a_real_one():
    env = feeder(np.arange(200), 2, noise=False)
    twin, now = env.fork(branches=1), env.state_worlds()
    assert (twin._row % DAY == env._row % DAY).all() and (twin._row != env._row).all()
    real, fresh = (np.abs(idle(each, 20) - now)[:, :, 1:33].mean(axis=(1, 2)) for each in (env, twin))
    np.testing.assert_allclose(fresh, real, rtol=0.2)


@pytest.mark.parametrize("days, redraws", [(3, False), (8, True)])
def test_a_file_needs_a_week_for_forks_to_have_other_days_to_follow(tmp_path, days, redraws):
    rows = [f"2024-06-{1 + h // 24:02} {h % 24:02}:00,{5 + h % 7},{h % 5}" for h in range(24 * days)]
    (tmp_path / "site.csv").write_text("\n".join(["time,load,solar", *rows]))
    env = make_marl_env("voltage_33bus", env_kwargs={"profiles": tmp_path / "site.csv", "max_cycles": 60})
    assert env.redraws == redraws and not env.deterministic
    env.reset_worlds(np.arange(100))
    twin = env.unwrapped
    for branch in range(1, 7):
        twin = twin.fork(branches=branch)
        assert ((twin._row != env.unwrapped._row) == redraws).all()
        idle(twin, 10), idle(env, 10)
    assert not twin.current.running.any()


def test_the_action_spaces_of_a_forked_battle_sample_its_own_legal_orders():
    env = make_marl_env("combat_3m")
    env.reset(seed=0)
    twin = env.fork()
    while twin.agents:
        twin.step_worlds(twin.current.legal[:, :, 1])  # the living stop, and so all are killed
    assert twin.action_space("ally_0").sample() == 0 != env.action_space("ally_0").sample()
