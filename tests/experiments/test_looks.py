"""Trials that play more episodes near the line."""

import numpy as np
import pytest

from masa import Budget, audit, evaluate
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
