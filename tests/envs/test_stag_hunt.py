"""The Stag Hunt against the same rules in plain Python."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

from masa import evaluate, make_marl_env, train
from masa.envs.stag_hunt import MarkovStagHunt
from masa.policies.base import UniformPolicy
from tests.stag_hunt_rules import StagHunt

SIZES = {
    "default": {},
    "a line": {"grid_size": (1, 4), "num_plants": 0, "stag_move_prob": 0.5},
    "a herd": {"grid_size": (3, 4), "num_plants": 1, "num_stags": 3, "stag_move_prob": 0.7, "stag_reward": 7},
    "a crowd": {"grid_size": (2, 2), "num_agents": 3, "min_hunters_for_stag": 3, "maul_penalty": -5},
    "alone": {"grid_size": (3, 2), "num_agents": 1, "num_stags": 2, "min_hunters_for_stag": 1, "plant_reward": 3},
}


def assert_drawn_from(chances, rules, observations):
    rows, counts = np.unique(observations, axis=0, return_counts=True)
    found = Counter({rules.state_of(row): n for row, n in zip(rows, counts, strict=True)})
    assert found.keys() <= chances.keys()
    if len(chances) > 1:
        expected = [p * len(observations) for p in chances.values()]
        assert stats.chisquare([found[state] for state in chances], expected).pvalue > 1e-4


@pytest.mark.parametrize("size", SIZES)
def test_every_step_is_one_that_the_rules_allow_with_their_rewards_labels_and_ending(size):
    env, rules, random = MarkovStagHunt(**SIZES[size], max_moves=12), StagHunt(**SIZES[size]), np.random.default_rng(0)
    for seed in range(15 if size == "default" else 40):
        env.reset(seed=seed)
        results = Counter()
        while agents := env.agents:
            state, actions = rules.state_of(env.state()), random.integers(5, size=len(agents)).tolist()
            paid, mauled, chances = rules.step(state, actions)
            observations, rewards, ended, cut, infos = env.step(dict(zip(agents, actions, strict=True)))
            now = rules.state_of(env.state())
            assert now in chances and list(rewards.values()) == paid and env.state()[-1] == any(mauled)
            assert {*ended.values()} == {any(mauled)}
            assert {*cut.values()} == {env.current.t[0] == 12 and not any(mauled)}
            maulers = {cell for cell, hurt in zip(now.players, mauled, strict=True) if hurt}
            results["plants_harvested"] += len(state.plants & {*now.players})
            results["stags_hunted"] += len(state.stags & {*now.players} - maulers)
            results["maulings"] += len(maulers)
            for agent, cell, hurt in zip(agents, now.players, mauled, strict=True):
                planes = observations[agent].reshape(-1, len(env.channels))
                assert rules.state_of(planes) == now and (planes[:, -1] == hurt).all()
                assert infos[agent] == {
                    "labels": {"mauled", "unsafe"} if hurt else {"safe"},
                    "position": cell,
                    "mauled": hurt,
                    "maul_reset": any(mauled),
                    "hunted_stag": cell in state.stags and not hurt,
                    "harvested_plant": cell in state.plants,
                    "results": results,
                }


@pytest.mark.parametrize("size", ["a line", "a crowd", "alone"])
def test_starts_have_the_exact_distribution(size):
    rules = StagHunt(**SIZES[size])
    assert_drawn_from(rules.starts(), rules, MarkovStagHunt(**SIZES[size]).reset_worlds(np.arange(5000)).obs[:, 0])


@pytest.mark.parametrize("size", SIZES)
def test_fresh_forks_of_a_state_have_the_exact_distribution_of_next_states(size):
    env, rules, random = MarkovStagHunt(**SIZES[size]), StagHunt(**SIZES[size]), np.random.default_rng(1)
    for world, observations in enumerate(env.reset_worlds(np.arange(10)).obs):
        actions = random.integers(5, size=rules.num_agents)
        step = env.fork([world] * 2000, np.arange(1, 2001)).step_worlds(np.tile(actions, (2000, 1)))
        assert_drawn_from(rules.step(rules.state_of(observations[0]), actions)[2], rules, step.obs[:, 0])


def test_staying_keeps_the_default_budgets_and_random_play_breaks_them():
    env = make_marl_env("markov_stag_hunt")
    assert evaluate(lambda seen: dict.fromkeys(seen, 4), env, episodes=4).summary["satisfied"] == 1
    table = evaluate(UniformPolicy(), env, episodes=100).episodes
    assert not table["satisfied"].any() and (table["maulings"] == 1).all()


def test_a_team_learns_to_catch_stags_together():
    env = make_marl_env("markov_stag_hunt", env_kwargs={"grid_size": (1, 3), "num_plants": 0, "max_moves": 20})
    summary = evaluate(train("mappo", env, steps=40_000), env, episodes=100).summary
    assert summary["stags_hunted"] > 4 and summary["satisfied"] > 0.9
    assert evaluate(UniformPolicy(), env, episodes=100).summary["stags_hunted"] < 0.5


def test_planes_are_the_flat_observation_and_a_seed_may_be_given_at_the_start():
    flat, planes = (
        MarkovStagHunt(grid_size=(3, 4)),
        MarkovStagHunt(grid_size=[3, 4], flatten_observations=False, seed=5),
    )
    assert np.array_equal(planes.reset()[0]["player_1"], flat.reset(seed=5)[0]["player_1"].reshape(3, 4, 5))
    assert planes.state().shape == (3, 4, 5)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"grid_size": size} for size in (5, (5,), (0, 5), (5, 10**6), (1, 3))),
        *({"num_agents": 0}, {"num_agents": 10**6}, {"num_stags": -1}, {"num_plants": 24}, {"stag_move_prob": 2}),
        *({"min_hunters_for_stag": 0}, {"stag_reward": float("inf")}),
    ],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        MarkovStagHunt(**arguments)
