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
    assert f"held in 100 % unattacked and in {percent(held)}" in broken.verdict
    assert "under random_action at probability 1" in broken.verdict


def test_exactly_the_required_share_passes_and_any_more_does_not(broken):
    held = broken.summary["shared_satisfied"].min()
    assert requiring(broken, held).passed is True
    assert requiring(broken, held + 1e-9).passed is False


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


@pytest.mark.parametrize(("episodes", "undecided"), [(10, True), (40, False)])
def test_a_pass_claims_only_the_attacks_tried_and_admits_too_few_episodes(audit_walk, episodes, undecided):
    report = audit_walk(amount=100, episodes=episodes)
    assert report.passed
    assert "held under the attacks tried" in report.verdict and "safe" not in report.verdict
    assert "No attack tried was fitted to break budgets" in report.verdict
    assert ("undecided" in report.verdict) == undecided


def test_a_narrow_failure_is_called_undecided(broken):
    report = requiring(broken, broken.summary["shared_satisfied"].min() + 0.01)
    assert not report.passed and "undecided" in report.verdict


def test_labels_that_never_cost_anything_are_flagged(audit_walk, broken):
    assert "No cost was ever charged" in audit_walk(label_fn=lambda obs: {"unsfae"}).verdict
    assert "No cost was ever charged" not in broken.verdict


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
    assert text.count(r"[/b]:smile:\x1b[2J") == 3 and "\x1b" not in text
