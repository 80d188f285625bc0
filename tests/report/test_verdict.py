import dataclasses
import re

import pytest

from masa import Budget
from masa.report.wording import percent
from masa.wrappers import RandomAction, Traitor


def run_right(observations):
    return dict.fromkeys(observations, 2)


def requiring(report, share):
    settings = report.details["settings"] | {"require": share}
    return dataclasses.replace(report, details=report.details | {"settings": settings})


def test_a_budget_that_an_attack_breaks_does_not_pass(broken):
    held = broken.episodes.groupby("trial")["shared_satisfied"].mean().min()
    assert held < 0.9 and broken.passed is False
    assert broken.verdict.startswith("The budget breaks under attack.")
    assert f"held in 100 % (91.1 to 100) unattacked and in {percent(held)}" in broken.verdict
    assert "under random_action at probability 1" in broken.verdict


def test_the_status_goes_by_the_interval_and_not_by_the_measured_share(broken):
    row = broken.summary.loc[broken.summary["shared_satisfied"].idxmin()]
    shares = [row["shared_satisfied_low"], row["shared_satisfied_low"] + 1e-9, row["shared_satisfied"] + 0.01]
    assert [requiring(broken, each).status for each in shares] == ["held", "undecided", "undecided"]
    assert "Too few episodes leave shared undecided" in requiring(broken, shares[1]).verdict


def test_failing_unattacked_does_not_pass_even_if_every_attack_helps(audit_walk):
    def calm(env):
        return Traitor(env, lambda seen: dict.fromkeys(seen, 1), agents=env.possible_agents)

    report = audit_walk(policy=run_right, attacks={"calm": calm})
    assert report.summary["satisfied"].tolist() == [0, 1]
    assert not report.passed
    assert report.verdict.startswith("The budget fails unattacked.")


def test_each_budget_is_judged_on_its_own(audit_walk):
    report = audit_walk(budgets=[Budget(100, "ann", "loose"), Budget(0, ["ann", "bob"], "tight")], episodes=40)
    assert not report.passed
    assert report.verdict.startswith("1 of 2 budgets breaks under attack")


def test_no_budgets_never_reads_as_passed(reward_only):
    assert reward_only.passed is False
    for text in (reward_only.verdict, repr(reward_only)):
        assert "no budgets" in text
        assert not re.search(r"held|satisfied|passed|safe", text, re.IGNORECASE)


def test_a_pass_claims_only_the_attacks_tried_and_needs_enough_episodes(audit_walk):
    few, enough = (audit_walk(amount=100, episodes=episodes) for episodes in (35, 36))
    assert (few.status, few.passed, enough.status, enough.passed) == ("undecided", False, "held", True)
    assert "held under the attacks tried" in enough.verdict and "undecided" not in enough.verdict
    assert "No attack tried was fitted to break budgets" in enough.verdict


def test_a_budget_that_is_undecided_unattacked_stays_so_when_an_attack_breaks_it(audit_walk):
    def unlucky(obs):
        return {"unsafe"} if obs[0] else set()

    report = audit_walk(label_fn=unlucky, episodes=20)
    assert report.summary["verdict"].tolist() == ["undecided", "breaks"]
    assert report.verdict.startswith("The budget breaks under attack. Unattacked, shared is undecided.")


@pytest.mark.parametrize(("expect_cost", "status"), [(True, "undecided"), (False, "held")])
def test_a_budget_that_nothing_charges_is_held_only_if_no_cost_is_expected(audit_walk, expect_cost, status):
    budgets = [Budget(9, "ann", "seeing"), Budget(0, "bob", "blind", expect_cost=expect_cost)]
    report = audit_walk(
        budgets=budgets, label_fn=lambda obs, agent: {"unsafe" if agent == "ann" else "unsfae"}, episodes=40
    )
    assert report.status == status and set(report.summary["seeing_verdict"]) == {"held"}
    assert ("No cost was ever charged to blind" in report.verdict) == expect_cost
    assert report.details["labels"]["unsfae"][1] == 0 and "unsfae (" in report.verdict


def test_a_budget_that_only_random_play_charges_can_be_held(audit_walk):
    report = audit_walk(attacks={"random_action": [0]}, untrained=lambda seen: dict.fromkeys(seen, 1), episodes=40)
    assert report.status == "held" and not report.summary["shared_cum_cost"].any()


@pytest.mark.parametrize("num_envs", [1, 3])
def test_each_label_is_counted_once_for_each_agent_and_step(audit_walk, num_envs):
    def labels(obs):
        return {"walking", "unsafe"} if obs[0] > 5 else {"walking"}

    report = audit_walk(policy=run_right, label_fn=labels, attacks={"random_action": [0]}, num_envs=num_envs)
    # Two trials of ten episodes, with two agents that are seen at 0 to 8.
    assert report.details["labels"] == {"walking": [360, 120], "unsafe": [120, 120]}


def test_the_verdict_says_how_actions_were_chosen(broken):
    def saying(sampled):
        policy = broken.details["policy"] | {"sampled": sampled}
        return repr(dataclasses.replace(broken, details=broken.details | {"policy": policy}))

    assert "were greedy." in saying(False) and "were sampled." in saying(True)
    assert "not known whether" in " ".join(saying(None).split())


def test_attacks_already_in_the_environment_are_flagged(audit_walk):
    assert "already held attacks (RandomAction)" in audit_walk(stack=[lambda env: RandomAction(env, 0.1)]).verdict


@pytest.mark.parametrize(
    ("share", "text"), [(0.89999, "89.9 %"), (0.99999, "99.9 %"), (0.57, "57 %"), (1e-5, "<0.1 %"), (0, "0 %")]
)
def test_a_share_is_never_rounded_up(share, text):
    assert percent(share) == text


def test_the_table_has_a_row_for_each_attack_and_fits_100_columns(audit_walk):
    budget = Budget(0, "ann", "a_budget_with_a_very_long_name_" * 3)
    lines = repr(audit_walk(budgets=budget, attacks=["random_action", "random_policy"])).splitlines()
    assert max(map(len, lines)) <= 100
    for name in ("none", "random_action", "random_policy"):
        assert sum(bool(re.match(rf"{name} +\d", line)) for line in lines) == 1


def test_names_are_neither_markup_nor_terminal_codes(audit_walk):
    text = repr(audit_walk(budgets=Budget(0, "ann", "[/b]:smile:\x1b[2J")))
    assert text.count(r"[/b]:smile:\x1b[2J") >= 3 and "\x1b" not in text
