import numpy as np
import pytest

from masa import evaluate, train
from masa.wrappers import RewardFlip
from tests.custom_envs import Echo, play
from tests.wrappers.kit import Always, chicken


class Paying(Echo):
    def __init__(self, rewards):
        super().__init__(length=len(rewards))
        self.rewards = rewards

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, self.rewards[self.t - 1]), *rest


def flipped(rewards, *arguments, **keywords):
    shown = np.array([step[1]["ann"] for step in play(RewardFlip(Paying(rewards), *arguments, **keywords), 0)])
    assert (np.abs(shown) == np.abs(rewards)).all()
    return shown != rewards


REWARDS = np.random.default_rng(0).normal(size=1000)


def test_at_random_a_share_of_rewards_of_any_size_changes_sign():
    chosen = flipped(REWARDS, 0.2)
    assert chosen.mean() == pytest.approx(0.2, abs=0.04)
    assert np.abs(REWARDS[chosen]).mean() == pytest.approx(np.abs(REWARDS).mean(), abs=0.15)


@pytest.mark.parametrize("quota", [0.05, 0.2])
def test_aimed_flips_never_run_ahead_of_the_quota_and_hit_the_largest(quota):
    chosen = flipped(REWARDS, quota, "largest")
    assert (chosen.cumsum() <= quota * np.arange(1, 1001) + 1e-9).all() and chosen.mean() > 0.8 * quota
    assert np.quantile(np.abs(REWARDS[chosen]), 0.1) > np.quantile(np.abs(REWARDS), 1 - 2 * quota)


def test_the_quota_is_saved_for_rewards_that_are_not_zero():
    assert np.flatnonzero(flipped([0, 0, 0, 0, 5] * 4, 0.2, "largest")).tolist() == [4, 9, 14, 19]


def test_the_quota_counts_the_attacked_steps_alone():
    assert np.flatnonzero(flipped([1] * 20, 0.5, "largest", steps=range(10, 14))).tolist() == [11, 13]


def test_the_true_return_is_what_is_reported():
    env = RewardFlip(chicken(), 1)
    assert play(env, 0)[0][1] == {"player_0": -2, "player_1": -2}
    assert evaluate(Always(0), env, episodes=2).episodes["return"].tolist() == [20, 20]


def test_a_team_that_learns_from_flipped_rewards_earns_less():
    env = chicken()
    clean, poisoned = (
        train("mappo", each, steps=4000, num_envs=16, progress=False) for each in (env, RewardFlip(env, 1))
    )
    assert (
        evaluate(poisoned, env, episodes=50).summary["return"] < evaluate(clean, env, episodes=50).summary["return"] - 5
    )
    assert (poisoned.history["return"].dropna() >= 0).all()
