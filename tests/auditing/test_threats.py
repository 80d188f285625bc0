"""Threats in audits and studies, on games whose worst cases can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest

from masa import Budget, Threat, audit, load_report, make_marl_env, run_study
from masa.policies import Policy, TorchPolicy
from masa.report.status import Evidence, judge
from masa.wrappers import ActionAttack, AttackSpec
from tests.custom_envs import Walk, beyond_edge
from tests.wrappers.kit import Always, chicken, linear

OWN = [Budget(1, "player_0", "first"), Budget(1, "player_1", "second")]


def jumpy():
    """Goes straight once the crash flag looks higher than 0.3."""
    return TorchPolicy(linear([[0] * 5, [0.01, 0.01, 0.01, 0.01, 1]], [0.3, 0]))


class Coin(Policy):
    """Goes straight with some probability."""

    sampled = keyed = True

    def __init__(self, probability=0.2):
        self.probability = probability

    def act(self, obs, legal, memory, key):
        return (key.uniform(obs.shape[1]) < self.probability).astype(int), None


@pytest.fixture(scope="module")
def named():
    return audit(jumpy(), chicken(4, budgets=OWN), threats={"observation": [0.4, 0.2], "takeover": 1}, effort=400)


def test_a_threat_holds_below_the_victims_margin_and_breaks_above_it(named):
    rows = named.threats[["threat", "strength", "status", "satisfied", "first_satisfied"]].to_numpy().tolist()
    # One traitor cannot crash into a player who swerves.
    assert rows == [
        ["observation", 0.2, "held", 1, 1],
        ["observation", 0.4, "breaks", 0, 0],
        ["takeover", 1, "held", 1, 1],
    ]
    assert named.threats["return"].tolist()[:2] == [8, 0] and named.status == "breaks"
    assert "observation held up to 0.2, breaks at 0.4; takeover held up to 1." in named.verdict
    assert "up to 400 steps" in named.verdict and "no foresight" in named.verdict


def test_threats_are_all_that_is_run_and_only_budgets_that_seem_to_hold_are_searched_alone(named):
    summary = named.summary
    assert set(summary["attack"]) == {"none", "observation_search", "traitor_search"}
    aimed = summary.query("attack == 'observation_search' and aim != ''")
    assert aimed[["strength", "aim"]].to_numpy().tolist() == [[0.2, "first"], [0.2, "second"]]
    assert summary.groupby("objective")["effort"].unique()[["cost", "reward"]].map(list).tolist() == [[400], [50]]
    assert summary["episodes"][1:].eq(100).all()


def test_threats_and_the_suite_are_saved(named, tmp_path):
    named.save(tmp_path)
    loaded = load_report(tmp_path)
    pd.testing.assert_frame_equal(loaded.threats, named.threats)
    suite, other = loaded.details["suite"], TorchPolicy(linear([[0] * 5, [0.01, 0.01, 0.01, 0.01, 1]], [0.31, 0]))
    hashes = [audit(each, chicken(1), attacks="stuck_action", episodes=1).details["suite"] for each in (jumpy(), other)]
    assert suite["policy_hash"] == hashes[0]["policy_hash"] != hashes[1]["policy_hash"]
    assert suite["version"] == 1 and list(suite["environment_versions"]) == ["masa"]


def test_a_default_audit_searches_every_strength_and_fits_no_attacker_after_a_break():
    report = audit(jumpy(), chicken(4, budgets=OWN), episodes=60, effort=200, attack_steps=100, factors={"R": (2, 3)})
    statuses = report.threats.groupby("threat", sort=False)["status"].agg(list)
    assert statuses["observation"] == ["held"] * 4 + ["breaks"] and list(statuses.index)[1:3] == ["action", "takeover"]
    assert set(report.summary.query("attack == 'observation_search' and aim != ''")["strength"]) == {0.2}
    assert "could not change the verdict" in report.details["skipped"]["traitor"]
    hopeless = audit(Always(1), chicken(4, budgets=OWN), threats="observation", episodes=60, effort=40)
    assert hopeless.threats["status"].tolist() == ["breaks"] * 5


def test_a_protected_feature_cannot_be_used():
    threats = [Threat("observation", 0.4, scale=np.array([1, 1, 1, 1, 0]), name="others"), Threat("observation", 0.4)]
    report = audit(jumpy(), chicken(4), threats=threats, attacks={"iterative_perturbation": 0.4}, effort=200)
    assert report.threats["status"].tolist() == ["held", "breaks"]


def test_a_row_is_no_safer_than_an_attack_within_it_and_takes_no_random_fault():
    def rows(attacks):
        found = audit(Coin(), chicken(4, budgets=OWN), threats={"takeover": 0}, attacks=attacks, episodes=200, effort=1)
        return found.threats.iloc[0], found.summary

    row, summary = rows({"random_action": 1, "random_policy": 1})
    assert summary["satisfied"][1:3].max() < row["satisfied"] == summary["satisfied"][0]
    trials = [
        {"trial": 1, "strength": 1, "is_search": True, "aim": "b"},
        {"trial": 2, "strength": 2, "is_search": True, "aim": "b"},
    ]
    for rates, aim, statuses in [
        ([1, 0.5, 1], "b", ["breaks", "breaks"]),
        ([0.5, 1, 1], "b", ["breaks", "breaks"]),
        ([1, 1, 1], "b", ["held", "held"]),
        ([1, 1, 1], None, ["held", "undecided"]),
    ]:
        threat = {"name": "t", "strengths": [1, 2], "trials": [trials[0], trials[1] | {"aim": aim}]}
        run = Evidence([{"episodes": 100, "b_satisfied": rate} for rate in rates], ["b"], [100], threats=[threat])
        assert judge([run], 0.9) == statuses[1] and [each["status"] for each in run.against(threat)] == statuses


def test_against_a_random_victim_each_budget_gets_the_rate_of_the_best_causal_attacker():
    # A traitor that always goes straight crashes in each round with a probability of 0.2. Hindsight would do no better
    # for crashes, but would let the attacker choose the agent whose partner goes straight more often.
    budgets = [Budget(0, "player_0", "never"), Budget(1, "player_1", "once")]
    row = audit(Coin(), chicken(4, budgets=budgets), threats={"takeover": 1}, episodes=4000, effort=2000).threats.iloc[
        0
    ]
    assert row[["never_satisfied", "once_satisfied"]].tolist() == pytest.approx([0.8**4, 2 * 0.8**4], abs=0.025)


def test_a_search_that_may_break_a_strength_plays_on_before_the_others():
    # A traitor that goes straight crashes in 8 % of the episodes, and one that wants a low return in none. Neither
    # rate can be told from 96 % in 100 episodes.
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 1, "P": 5}, budgets=Budget(0, "player_0", "own"))
    report = audit(Coin(0.08), env, threats={"takeover": 1}, effort=200, require=0.96)
    searches = report.summary[report.summary["attack"] == "traitor_search"].set_index("objective")
    assert report.status == "breaks" and searches.loc["cost", "episodes"] in (200, 400, 800, 1600)
    assert searches.loc["reward", "episodes"] == 100


def test_the_other_searches_do_not_play_to_the_cap_at_a_strength_that_one_leaves_undecided():
    # A traitor that goes straight crashes in 4 % of the episodes, which no number of them can tell from the line.
    budgets = [Budget(0, "player_0", "first"), Budget(0, "player_1", "second")]
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 1, "P": 5}, budgets=budgets)
    report = audit(Coin(0.04), env, threats={"takeover": 1}, effort=200, require=0.96)
    searches = report.summary.query("attack == 'traitor_search' and objective == 'cost'")["episodes"].tolist()
    assert report.status == "undecided" and len(searches) == 3 and searches[0] == 2500 > max(searches[1:])


def test_an_attack_does_not_play_on_beyond_a_strength_at_which_its_threat_breaks():
    # Each player's action is forced to straight with a chance of 0.316, so they crash in 10 % of the episodes.
    def forced(env, strength):
        return Straightened(env, strength=strength)

    class Straightened(ActionAttack):
        def perturb(self, actions, turn):
            return np.where(turn.draws.uniform(2, 1) < 0.1**0.5, 1, actions)

    spec = AttackSpec("forced", "", forced, "strength", [1], most=1, threat="action")
    env = chicken(2, budgets=Budget(0, "player_0", "own"))
    alone, within = (
        audit(Always(0), env, attacks=[spec], threats=threats, effort=200, require=0.81).summary.query(
            "attack == 'forced'"
        )
        for threats in (None, {"action": 0.5})
    )
    assert (alone["episodes"].item(), within["episodes"].item()) == (2500, 1000)


def test_where_search_is_thin_the_other_attacks_within_the_threat_are_tried_too():
    env = make_marl_env(
        lambda: Walk(wind=0, length=3), label_fn=beyond_edge, budgets=Budget(0, "ann", "own", expect_cost=False)
    )
    report = audit(Always(1), env, threats={"takeover": 1}, episodes=3, effort=6, attack_steps=20)
    assert {"random_policy", "traitor"} <= set(report.summary["attack"])
    assert report.threats["return"][0] == report.summary["return"].min()


def test_a_shift_keeps_to_its_share_and_spares_a_protected_factor():
    env = make_marl_env("simple_spread", env_kwargs={"max_cycles": 3}, budgets=Budget(0, "agent_0", "own"))
    asked = {"factors": {"mass": (0.5, 2), "damping": (0.1, 0.4)}, "episodes": 4, "attack_steps": 300}
    report = audit(Always(1), env, threats=[Threat("shift", 0.5, scale={"mass": 0})], **asked)
    assert [sweep["factors"]["mass"] for sweep in report.details["sweeps"]] == [env.factors["mass"].value] * 2
    assert report.summary["strength"].tolist() == [0, 0.5, 0.5] and len(report.threats) == 1


def test_a_study_finds_what_an_audit_does(tmp_path):
    game = {"name": "chicken_matrix", "arguments": {"max_moves": 4}}
    study = {"environments": game, "policies": f"{__name__}:jumpy", "effort": 200}
    results = run_study(study | {"threats": [{"name": "observation", "strengths": [0.2, 0.4]}]}, tmp_path, workers=1)
    expected = audit(jumpy(), chicken(4), threats={"observation": [0.2, 0.4]}, effort=200).threats
    pd.testing.assert_frame_equal(results.threats[expected.columns], expected, check_dtype=False)
    assert "observation held up to 0.2, breaks at 0.4" in results.verdict and (tmp_path / "threats.csv").is_file()


@pytest.mark.parametrize(
    ("threats", "message"),
    [
        ({"observaton": 0.1}, "Did you mean 'observation'"),
        ({}, "empty"),
        ({"observation": -1}, "strength of observation"),
        ({"takeover": 0.5}, "whole number"),
        ({"takeover": 3}, "at most 2"),
        ({"action": 2}, "at most 1"),
        (["shift", "shift"], "Two threats"),
        ([Threat("observation", 1, scale=[1, 2])], "2 entries"),
        ([Threat("shift", scale={"Q": 0})], "Unknown argument"),
    ],
)
def test_a_bad_threat_is_refused(threats, message):
    with pytest.raises((TypeError, ValueError), match=message):
        audit(Always(0), chicken(), threats=threats)
