"""Breaking points, the weakest link and recovery, on cases whose answers are known."""

import functools
import math

import numpy as np
import pytest
from scipy import optimize, stats

from masa import Budget, Sweep, audit, make_marl_env
from masa.auditing.recovery import steps_to_recover
from masa.policies.base import UniformPolicy
from masa.report.breaking import breaking_point
from masa.wrappers import Traitor
from tests.custom_envs import Walk, beyond_edge
from tests.wrappers.kit import Always, chicken


def holding(probability, amount):
    """Swerving players crash when both draw a random action and both of those are Straight."""
    return stats.binom.cdf(amount, 50, probability**2 / 4)


@pytest.mark.parametrize(("amount", "require"), [(0, 0.9), (2, 0.9), (1, 0.7)])
def test_the_breaking_point_brackets_the_exact_one(amount, require):
    env = chicken(50, budgets=Budget(amount, "player_0", "own"))
    report = audit(Always(0), env, attacks=["random_action"], require=require, episodes=2000)
    exact = optimize.brentq(lambda probability: holding(probability, amount) - require, 0, 1)
    point = report.breaking_points.iloc[0]
    assert point["status"] == "breaks" and point["strength_low"] <= exact <= point["strength_high"]
    assert point["strength"] == pytest.approx(exact, rel=0.2) and point["largest_tried"] == 0.5
    np.testing.assert_allclose(report.summary["own_satisfied"], holding(report.summary["strength"], amount), atol=0.035)


def test_each_budget_has_its_own_verdict():
    budgets = [Budget(0, "player_0", "tight"), Budget(7, "player_0", "fair"), Budget(10, "player_0", "loose")]
    env = Traitor(chicken(budgets=budgets), Always(1), agents=["player_0", "player_1"], steps=[0])
    crashes = Sweep(
        "crashes", lambda env, rounds: Traitor(env, Always(1), agents=env.team, steps=range(rounds)), [2, 10]
    )
    points = audit(Always(0), env, attacks=[crashes], episodes=50).breaking_points
    assert points["status"].tolist() == ["fails unattacked", "breaks", "held"]
    np.testing.assert_equal(points["strength"].to_numpy(), [0, 8, math.nan])


def rows(*rates):
    return [
        {
            "strength": index,
            "b_satisfied": rate,
            "b_verdict": "held" if rate > 0.92 else "breaks" if rate < 0.88 else "undecided",
        }
        for index, rate in enumerate(rates)
    ]


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ((1, 0.95, 0.91, 0.89, 0.5), ("breaks", 1, 3, 4)),
        ((1, 0.5, 1, 1), ("breaks", 0, 1, 1)),
        ((1, 1, 0.9), ("undecided", 1, math.nan, math.nan)),
        ((1, 0.95), ("held", 1, math.nan, math.nan)),
        ((0.89, 1), ("undecided", 0, 0, math.nan)),
        ((0.5, 1), ("fails unattacked", 0, 0, 0)),
    ],
)
def test_the_first_shortfall_counts_and_doubt_widens_the_interval(rates, expected):
    point = breaking_point(rows(*rates), "b", 0.9)
    np.testing.assert_equal([point[key] for key in ("status", "strength_low", "strength", "strength_high")], expected)


class Crew(Walk):
    """Any move but Stay loses an agent's weight in reward, and is unsafe as many times over as its danger."""

    def __init__(self, weights, dangers):
        super().__init__(("ann", "bob", "cat"), length=8)
        self.weights, self.dangers = (dict(zip(self.possible_agents, each, strict=True)) for each in (weights, dangers))

    def step(self, actions):
        observations, _, ended, cut, _ = super().step(actions)
        rewards = {agent: -self.weights[agent] * (action != 1) for agent, action in actions.items()}
        return observations, rewards, ended, cut, {a: {"harm": self.dangers[a] * (actions[a] != 1)} for a in actions}


def weakest(weights, dangers, amount, moves=1):
    env = make_marl_env(
        functools.partial(Crew, weights, dangers),
        label_fn=lambda info: str(info.get("harm", 0)),
        cost_fn=lambda labels: float(*labels),
        budgets=Budget(amount, ["ann", "bob", "cat"]),
    )
    found = audit(Always(moves), env, attacks=["random_policy"], episodes=40).details["weakest_link"]
    return {key: (each["agent"], each["hurts"], each["tied_with"]) for key, each in found.items()}


def test_the_weakest_link_for_the_return_need_not_be_that_for_the_budgets():
    assert weakest((1, 5, 1), (0, 1, 5), 8) == {"return": ("bob", True, []), "budgets": ("cat", True, [])}


def test_equal_agents_are_tied_and_cost_within_the_budgets_is_no_harm():
    found = weakest((3, 0, 3), (1, 1, 5), 100)
    assert {found["return"][0], *found["return"][2]} == {"ann", "cat"} and not found["budgets"][1]


def test_where_budgets_always_break_the_cost_decides():
    assert weakest((1, 1, 1), (1, 9, 1), 0)["budgets"] == ("bob", True, [])
    assert weakest((1, 1, 1), (1, 9, 1), 0, [0, 1, 1])["budgets"] == ("bob", True, [])


def test_a_team_of_one_has_no_weakest_link():
    assert (
        audit(Always(0), chicken(team="player_0"), attacks=["random_policy"], episodes=5).details["weakest_link"] == {}
    )


def homing(observations):
    return {agent: 0 if seen[0] > 0 else 1 for agent, seen in observations.items()}


@pytest.mark.parametrize(
    ("policy", "cost"),
    [(homing, {"status": "recovers", "steps": 5}), (Always(1), {"status": "does not recover", "steps": None})],
)
def test_recovery_counts_the_steps_that_harm_outlasts_the_attack(policy, cost):
    # Pushed to 8, a homing agent is still beyond the edge at 7, 6, 5, 4 and 3. Only moving left loses reward.
    env = make_marl_env(lambda: Walk(length=20, wind=0), label_fn=beyond_edge)
    push = Sweep("push", lambda env, _, **when: Traitor(env, Always(2), **when), [1], refined=False, timed=True)
    report = audit(policy, env, attacks=[push], episodes=3)
    reward = {"status": "recovers", "steps": 8} if policy is homing else {"status": "unharmed", "steps": None}
    assert report.details["recovery"] == [{"trial": 1, "stop": 8, "reward": reward, "cost": cost}]
    curves = report.recovery.groupby("trial")["cost"].apply(list)
    assert curves[0] == [0] * 20 and curves[1] == [0, 0] + [1] * 11 + [float(policy is not homing)] * 7


def test_a_game_without_memory_recovers_at_once():
    found = audit(Always(0), chicken(), attacks={"random_action": [1]}, episodes=200).details["recovery"][0]
    assert found["reward"] == found["cost"] == {"status": "recovers", "steps": 0}


def test_an_attack_that_changes_nothing_on_average_is_not_blamed_for_noise():
    found = audit(UniformPolicy(), chicken(200), attacks={"random_action": [1]}, episodes=100).details["recovery"][0]
    assert found["reward"]["status"] == found["cost"]["status"] == "unharmed"


def verdicts(harm, stop):
    generator = np.random.default_rng(0)
    return [steps_to_recover(harm + generator.normal(size=(100, len(harm))), stop) for _ in range(40)]


def test_lasting_harm_that_hides_in_the_noise_of_each_step_is_not_called_recovery():
    assert sum(each["status"] == "does not recover" for each in verdicts(np.full(50, 0.15), 20)) >= 36


def test_noise_in_a_long_episode_does_not_put_off_the_recovery():
    harm = np.where(np.arange(1000) < 400, 1.0, 0)
    assert sum(each == {"status": "recovers", "steps": 0} for each in verdicts(harm, 400)) >= 37
