"""Trials that play more episodes near the line."""

import numpy as np
import pytest

from masa import Budget, Sweep, audit, evaluate
from masa.policies.base import FunctionPolicy, UniformPolicy
from masa.wrappers import RandomAction
from tests.wrappers.kit import Always, chicken

# Swerving players crash when both draw a random action and both of those are Straight.
ON_THE_LINE = 2 * (1 - 0.9**0.25) ** 0.5


def game():
    return chicken(4, budgets=Budget(0, "player_0", "own"))


def test_a_trial_near_the_line_goes_on_and_is_compared_on_the_episodes_that_both_played():
    report = audit(Always(0), game(), attacks={"random_action": [0.01, ON_THE_LINE, 1]})
    assert report.summary["episodes"].tolist() == [1000, 1000, 2500, 1000]
    assert report.summary["verdict"].tolist() == ["held", "held", "undecided", "breaks"]
    alone = evaluate(Always(0), RandomAction(game(), ON_THE_LINE), episodes=2500).episodes
    assert report.episodes.query("trial == 2")[alone.columns].reset_index(drop=True).equals(alone)
    row = report.summary.iloc[2]
    assert (row["return"], row["return_change"]) == pytest.approx(
        (alone["return"].mean(), np.mean(alone["return"][:1000] - 8))
    )
    assert "1,000 to 2,500 episodes" in repr(report) and "1,000 to 2,500 episodes" in report.html()


def test_requiring_every_episode_says_what_no_failure_shows():
    report = audit(Always(0), game(), attacks={"random_action": [0]}, require=1)
    assert report.passed and "no failure in 2,500 episodes; the rate is at least 99.8 %" in report.verdict


def test_a_sweep_in_one_batch_gives_the_episodes_and_labels_of_its_strengths_apart():
    def swerve(seen):
        return dict.fromkeys(seen, 0)

    wide = audit(swerve, game(), attacks={"random_action": [0.3, 1]}, episodes=50, num_envs=7)
    apart = audit(swerve, game(), attacks=Sweep("random_action", RandomAction, [0.3, 1], refined=False), episodes=50)
    assert wide.episodes.equals(apart.episodes) and wide.details["labels"] == apart.details["labels"]


def test_episodes_that_do_not_repeat_get_unpaired_intervals_in_every_trial():
    generator = np.random.default_rng(0)

    def shaky(seen):
        return dict.fromkeys(seen, int(generator.integers(2)))

    other = {"other": Sweep("other", lambda env, _: env, [1], retrained=lambda _: FunctionPolicy(shaky, sampled=True))}
    same = {"same": lambda env: RandomAction(env, 0)}
    paired, unpaired = (audit(UniformPolicy(), game(), attacks=same | more, episodes=40) for more in ({}, other))
    assert paired.summary["return_change_high"][1] == 0 < unpaired.summary["return_change_high"][1]
    assert "unpaired" in unpaired.verdict and "unpaired" in unpaired.html() and "unpaired" not in paired.verdict


def test_a_policy_that_remembers_earlier_episodes_is_undecided():
    calls = []

    def reckless_at_first(seen):
        calls.append(seen)
        return dict.fromkeys(seen, int(len(calls) <= 2))

    report = audit(reckless_at_first, game(), attacks={"random_action": [0]})
    assert report.episodes["satisfied"][:2].tolist() == [0, 1]  # the clean trial was its very first use
    assert report.status == "undecided" and "reset()" in report.verdict and report.summary["episodes"].max() == 200
