"""SuperSuit's and PettingZoo's wrappers, above and beneath ours."""

import copy

import numpy as np
import pytest
import supersuit
from pettingzoo.utils import aec_to_parallel, parallel_to_aec, wrappers

from masa import make_marl_env
from masa.adapters.foreign import as_batched
from masa.envs import ChickenMatrix
from masa.wrappers import ObservationNoise
from tests.custom_envs import Walk, at_random, beyond_edge, finish, play

STEP_FOR_STEP = {
    "supersuit frame_stack": lambda env: supersuit.frame_stack_v1(env, 3),
    "supersuit pad": lambda env: supersuit.pad_action_space_v0(supersuit.pad_observations_v0(env)),
    "supersuit dtype": lambda env: supersuit.dtype_v0(env, np.float64),
    "supersuit clip_reward": lambda env: supersuit.clip_reward_v0(env, -0.5, 0.5),
    "supersuit black_death": supersuit.black_death_v3,
    "pettingzoo frame_stack": lambda env: wrappers.FrameStackV3(env, 3),
    "pettingzoo pad": lambda env: wrappers.PadActionSpaceParallelV1(wrappers.PadObservationsParallelV1(env)),
    "pettingzoo dtype": lambda env: wrappers.DtypeObservationParallelV1(env, np.float64),
    "pettingzoo clip_reward": lambda env: wrappers.ClipRewardParallelV1(env, -0.5, 0.5),
    "pettingzoo black_death": wrappers.BlackDeathParallelV4,
    "to AEC and back": lambda env: aec_to_parallel(parallel_to_aec(env)),
}
SKIPPING = {
    "supersuit frame_skip": lambda env: supersuit.frame_skip_v0(env, 3),
    "pettingzoo frame_skip": lambda env: wrappers.FrameSkipParallelV1(env, (2, 3)),
}


def each_of(table):
    return pytest.mark.parametrize("wrap", table.values(), ids=table)


def chicken():
    return make_marl_env("chicken_matrix", env_kwargs={"max_moves": 7})


def mortal_walk(**more):
    return Walk(length=7, wind=2, leaves={"ann": 4}, **more)


@each_of(STEP_FOR_STEP | SKIPPING)
def test_results_reach_the_last_infos_through_a_wrapper_above(wrap):
    infos = play(wrap(chicken()), 1)[-1][4]
    for info in infos.values():
        assert {"shared_cum_cost": 14, "satisfied": 0}.items() <= info["constraint_episode_metrics"].items()
        assert info["constraint_cum_cost"] == 7


@each_of(STEP_FOR_STEP | SKIPPING)
def test_true_returns_and_costs_reach_the_arrays_through_a_wrapper_above(wrap):
    env = as_batched(lambda: wrap(chicken()))
    step, costs = env.reset_worlds([0, 1, 2]), 0
    while step.running.any():
        step = env.step_worlds([[1, 1], [1, 0], [0, 0]])
        costs += step.cost
    assert step.returns.tolist() == [[0, 0], [21, 7], [14, 14]]
    assert step.spent.tolist() == costs.tolist() == [[7, 7], [0, 0], [0, 0]]
    assert env.ledger.holds(step).all(axis=1).tolist() == [False, True, True]


@each_of(STEP_FOR_STEP | SKIPPING)
def test_an_attack_above_a_wrapper_above_agents_that_die_reports_the_truth(wrap):
    raw = mortal_walk()
    env = ObservationNoise(wrap(make_marl_env(raw, label_fn=beyond_edge)), 1.0)
    play(env, 2)
    metrics = env.constraint_episode_metrics()
    assert [metrics["ann_cum_cost"], metrics["bob_cum_cost"]] == [raw.violations["ann"], raw.violations["bob"]]
    assert raw.violations.total() > 0 and env.current.returns[0].tolist() == [raw.earned["ann"], raw.earned["bob"]]


@each_of(STEP_FOR_STEP)
def test_a_games_labels_and_budgets_survive_a_wrapper_beneath(wrap):
    env = make_marl_env(wrap(ChickenMatrix(max_moves=7)))
    infos = play(env, 1)[-1][4]
    assert env.budgets == chicken().budgets
    assert infos["player_0"]["constraint_episode_metrics"]["shared_cum_cost"] == 14


@each_of(STEP_FOR_STEP)
def test_the_dead_pay_nothing_under_a_wrapper_beneath(wrap):
    env = make_marl_env(wrap(mortal_walk(labelled=True)), cost_fn=lambda labels: "safe" not in labels)
    play(env, 1)
    assert env.current.spent[0].tolist() == [1 + 4, 1 + 7]


@each_of({name: wrap for name, wrap in STEP_FOR_STEP.items() if "black_death" in name})
def test_the_blank_observations_of_black_death_are_not_labelled(wrap):
    env = make_marl_env(wrap(mortal_walk()), label_fn=lambda obs: {"unsafe"} if obs[1] == 0 else set())
    play(env, 1)
    assert env.current.spent[0].tolist() == [1, 1]


@each_of(SKIPPING | {"multi_episode": lambda env: wrappers.MultiEpisodeParallelEnv(env, 2)})
@pytest.mark.parametrize("raw", [ChickenMatrix(), Walk(labelled=True)])
def test_wrappers_that_hide_steps_are_refused_beneath(wrap, raw):
    with pytest.raises(RuntimeError, match="Put it above make_marl_env"):
        make_marl_env(wrappers.BaseParallelWrapper(wrap(raw)))


def test_a_users_own_wrapper_that_hides_steps_of_a_game_is_caught():
    class Twice(wrappers.BaseParallelWrapper):
        def step(self, actions):
            self.env.step(dict.fromkeys(actions, 1))
            return self.env.step(actions)

    with pytest.raises(RuntimeError, match="Twice skips steps"):
        play(make_marl_env(Twice(ChickenMatrix())), 0)


def test_a_wrapper_above_that_joins_episodes_does_not_lose_the_earlier_costs_quietly():
    with pytest.raises(RuntimeError, match="resets the stack"):
        play(as_batched(wrappers.MultiEpisodeParallelEnv(chicken(), 2)), 1)


@each_of({name: wrap for name, wrap in STEP_FOR_STEP.items() if name.startswith("pettingzoo")})
def test_a_stack_with_a_wrapper_inside_is_copied_with_its_state(wrap):
    env = make_marl_env(wrap(mortal_walk(labelled=True)))
    env.reset(seed=0)
    env.step({"ann": 2, "bob": 2})
    twin = copy.deepcopy(env)
    assert finish(twin, at_random(3))[-1][4] == finish(env, at_random(3))[-1][4]
