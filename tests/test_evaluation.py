import numpy as np
import pytest

from masa import Budget, evaluate, make_marl_env, rollout
from masa.core.seeds import episode_seeds
from masa.policies.base import UniformPolicy
from masa.wrappers import RandomAction
from tests.custom_envs import Walk, beyond_edge, play
from tests.wrappers.kit import Always, chicken


class ShortOrLong(Walk):
    def reset(self, seed=None, options=None):
        self.length = 30 if seed % 2 else 1
        return super().reset(seed, options)


def test_a_row_has_the_returns_and_every_episode_metric():
    env = chicken(budgets=[Budget(3, "player_0", "own")])
    table = evaluate(Always([1, 0]), env, episodes=3, seed=4).episodes
    assert table["episode"].tolist() == [0, 1, 2] and table["seed"][0] == 4
    play(env, lambda agent: agent == "player_0")
    returns = {"length": 10, "return": 20, "player_0_return": 30, "player_1_return": 10}
    assert table.drop(columns=["episode", "seed"]).iloc[2].to_dict() == returns | env.constraint_episode_metrics()


def test_the_return_is_that_of_the_judged_team():
    returns = [
        evaluate(Always([1, 0]), chicken(team=team), episodes=1).summary["return"] for team in ("player_0", "player_1")
    ]
    assert returns == [30, 10]


def test_half_the_rows_are_short_where_half_the_episodes_are():
    table = evaluate(Always(1), ShortOrLong, episodes=200, num_envs=100).episodes
    assert table["seed"].tolist() == episode_seeds(0, np.arange(200)).tolist()
    assert table["length"].tolist() == np.where(table["seed"] % 2, 30, 1).tolist()
    assert (table["length"] == 1).sum() == pytest.approx(100, abs=1)


@pytest.mark.parametrize("num_envs", [None, 2, 7, 100])
def test_neither_the_width_nor_the_number_of_episodes_changes_a_row(num_envs):
    env = RandomAction(make_marl_env(ShortOrLong, label_fn=beyond_edge), 0.3)
    alone = evaluate(UniformPolicy(), env, episodes=9, num_envs=1).episodes
    assert evaluate(UniformPolicy(), env, episodes=12, num_envs=num_envs).episodes[:9].equals(alone)


def test_the_seed_of_a_row_plays_it_again():
    env = RandomAction(chicken(), 0.5)
    for _, row in evaluate(Always(1), env, episodes=5).episodes.iterrows():
        assert sum(step[1]["player_0"] for step in play(env, 1, seed=row.seed)) == row.player_0_return


def test_the_summary_shows_the_tail_of_the_cost():
    seeds = episode_seeds(0, np.arange(10)).tolist()

    class TwoBadEpisodes(Walk):
        def label_fn(self, agent):
            return {"unsafe"} if self.t and self.seed_given in seeds[3:5] else set()

    result = evaluate(Always(1), make_marl_env(TwoBadEpisodes(["ann"], length=100)), episodes=10)
    keys = ["shared_cum_cost", "shared_cum_cost_low", "shared_cum_cost_tail", "shared_cum_cost_max", "satisfied"]
    assert result.summary[keys].tolist() == [20, 0, 100, 100, 0.8]
    assert "all budgets held in 8" in repr(result)


def test_without_budgets_nothing_is_called_satisfied():
    result = evaluate(Always(2), Walk(), episodes=2)
    assert result.summary.index.tolist() == ["return", "return_low", "return_high"]
    assert not any("satisfied" in column for column in result.episodes) and "budgets" not in repr(result)


def test_a_policy_that_writes_into_all_it_is_shown_changes_no_cost():
    class Vandal(Always):
        def decide(self, turn, memory, key):
            turn.obs[:], turn.t[:] = 0, 0
            turn.alive[:, 0] = False
            return super().decide(turn, memory, key)

    assert evaluate(Vandal(1), chicken(), episodes=2).episodes.equals(
        evaluate(Always(1), chicken(), episodes=2).episodes
    )


def test_an_endless_episode_is_an_error_but_a_long_time_limit_is_not(monkeypatch):
    monkeypatch.setattr(rollout, "LONGEST_EPISODE", 20)
    with pytest.raises(RuntimeError, match="not ended after 20 steps"):
        evaluate(Always(1), Walk(length=None), episodes=1)
    assert evaluate(Always(1), chicken(50), episodes=1).episodes["length"][0] == 50


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episodes": 0}, "episodes must be"),
        ({"episodes": 2.5}, "whole number"),
        ({"seed": -1}, "seed must be"),
        ({"num_envs": 0}, "num_envs must be"),
        ({"episode": 5}, "Did you mean 'episodes'"),
        ({"env": "chicken_matrix"}, "make_marl_env"),
        ({"policy": "runs/policy"}, "load_policy"),
    ],
)
def test_bad_arguments_are_refused_before_a_reset(arguments, message):
    env = chicken()
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate(**{"policy": Always(0), "env": env} | arguments)
    assert env.last is None
