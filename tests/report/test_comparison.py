import copy
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from masa import Shield, audit, compare, intervals, make_marl_env
from masa.report.comparison import _differences
from masa.report.findings import Findings
from masa.wrappers import RandomAction


def retaliate(observations):
    return {agent: int(seen[4] > 0.5) for agent, seen in observations.items()}


def chicken(**arguments):
    return make_marl_env("chicken_matrix", env_kwargs={"max_moves": 10} | arguments)


def row(compared, case, measure):
    return compared.table.set_index(["case", "measure"]).loc[case, measure]


def with_episodes(report, **columns):
    """`report` with these values in the episodes of its last trial."""
    report = copy.deepcopy(report)
    for name, values in columns.items():
        report.episodes.loc[report.episodes["trial"] == report.episodes["trial"].max(), name] = values
    return report


def test_a_change_of_shares_at_the_ends_is_that_of_exact_bounds():
    ones, zeros, edge = np.ones(10), np.zeros(10), 1 - 0.0125**0.1
    assert intervals.rate_difference(ones, ones, True) == pytest.approx((0, -edge, edge))
    assert intervals.rate_difference(ones, zeros, True) == pytest.approx((1, 1 - 2 * edge, 1))
    assert intervals.rate_difference(zeros, ones, False) == pytest.approx((-1, -1, -1 + 2 * edge))
    half = np.arange(10) < 5
    assert intervals.rate_difference(half, half, True).high < intervals.rate_difference(half, half, False).high


@pytest.mark.parametrize("n", [2, 5, 40])
@pytest.mark.parametrize("paired", [True, False])
def test_intervals_for_a_change_of_shares_cover_it(n, paired):
    """Every outcome is weighed by its chance: the counts of gains and losses, or those of each side's successes."""
    counts, place = [c for c in itertools.product(range(n + 1), repeat=2) if not paired or sum(c) <= n], np.arange(n)
    _, low, high = np.transpose([intervals.rate_difference(place < a, place >= n - b, paired) for a, b in counts])
    (a, b), covered = np.transpose(counts), []
    for p, q in itertools.product([0, 0.005, 0.03, 0.1, 0.25, 0.5, 0.7, 0.9, 0.97, 1], repeat=2):
        if not paired or p + q <= 1:
            chance = stats.binom.pmf(a, n, p)
            chance *= stats.binom.pmf(b, n - a, min(q / (1 - p or 1), 1)) if paired else stats.binom.pmf(b, n, q)
            covered.append(chance[(low <= p - q + 1e-12) & (p - q - 1e-12 <= high)].sum())
    assert min(covered) >= 0.95


def test_changes_worked_by_hand(audit_walk):
    report, case = audit_walk(episodes=4), "random_action at probability 1"
    before = with_episodes(report, **{"return": [0, 10, 20, 30], "satisfied": [0, 0, 1, 1]})
    after = with_episodes(report, **{"return": [1, 12, 23, 34], "satisfied": [1, 1, 1, 0]})
    own, half = row(compare(before, after), case, "return"), 3.1824 * (5 / 3 / 4) ** 0.5
    found = own[["before", "after", "change", "change_low", "change_high"]].tolist()
    assert found == pytest.approx([15, 17.5, 2.5, 2.5 - half, 2.5 + half], abs=1e-3) and own["paired"]
    assert row(compare(before, after), case, "satisfied")[["before", "after", "change"]].tolist() == [0.5, 0.75, 0.25]
    welch = stats.ttest_ind([1, 12, 23, 34], [0, 10, 20, 30], equal_var=False).confidence_interval()
    unrepeatable = copy.deepcopy(after)
    unrepeatable.details["baseline"]["paired"] = False
    for other in (unrepeatable, with_episodes(after, seed=[7, 8, 9, 10])):
        own = row(compared := compare(before, other), case, "return")
        assert own[["change_low", "change_high"]].tolist() == pytest.approx(welch) and "unpaired" in str(compared)


def test_only_shared_episodes_and_trials_count_and_the_rest_is_listed(audit_walk, broken):
    compared = compare(broken, audit_walk(attacks={"random_action": [0.5, 1]}))
    assert set(compared.table["case"]) == {"no attack", "random_action at probability 1"}
    assert (compared.table["episodes"] == 10).all() and not compared.table["change"].any()
    assert compared.only_after == ["random_action at probability 0.5"] and len(compared.only_before) == 3
    assert "Tried only before" in str(compared) and "random_policy on bob" in compared.html()


def test_a_shield_is_shown_to_repair_a_threat_from_saved_reports(tmp_path):
    for name, env in (("before", chicken()), ("after", Shield(chicken()))):
        audit(retaliate, env, threats={"observation": 0.6}, effort=300, episodes=40).save(tmp_path / name)
    compared = compare(tmp_path / "before", str(tmp_path / "after"))
    own = row(compared, "observation at 0.6", "satisfied")
    assert own[["before", "after", "status_before", "status_after"]].tolist() == [0, 1, "breaks", "held"]
    assert "Without a shield, a budget breaks. With it, every budget holds" in str(compared)
    assert "less often than before under observation at 0.6" in str(compare(compared.after, compared.before))
    compared.save(tmp_path)
    assert pd.read_csv(tmp_path / "comparison.csv")["change"].tolist() == pytest.approx(compared.table["change"])
    with pytest.raises(FileExistsError):
        compared.save(tmp_path)


def test_other_tasks_are_refused_with_the_difference(audit_walk, broken, reward_only):
    short, long = (audit(retaliate, chicken(max_moves=n), attacks=["random_action"], episodes=1) for n in (2, 3))
    for before, after, message in [
        (short, long, "max_moves .* is 2 before, and 3 after"),
        (short, broken, "the environment is chicken_matrix"),
        (broken, audit_walk(amount=1), "the budget shared is .*0.* before, and .*1.* after"),
        (broken, audit_walk(stack=[lambda env: RandomAction(env, 0.5)]), "the stack is"),
        (broken, reward_only, "cannot be compared"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare(before, after)
    with pytest.raises(TypeError, match="not a DataFrame"):
        compare(broken, broken.summary)


def test_names_stay_text_and_budgets_are_not_needed(audit_walk, reward_only):
    report = audit_walk(agents=("<b>ann", "bob"), attacks=["random_policy"])
    assert "&lt;b&gt;ann" in (page := compare(report, report).html()) and "<b>ann" not in page
    assert "only returns" in str(compared := compare(reward_only, reward_only)) and "only returns" in compared.html()


@pytest.mark.parametrize("column", ["return", "satisfied"])
def test_the_interval_of_a_threat_allows_for_picking_the_worst_of_many_equal_trials(broken, column):
    """Nothing differs but the number of trials, so an interval that leaves out 0 is wrong."""
    random, found, wrong = np.random.default_rng(0), Findings(broken), 0
    within = [[{"trial": trial, "episodes": 200} for trial in range(count)] for count in (1, 40)]
    for _ in range(30):
        values = (random.random((41, 200)) < 0.5).astype(float)
        tables = [
            pd.DataFrame(dict.fromkeys(["return", "satisfied", "shared_satisfied"], v) | {"seed": 0}) for v in values
        ]
        rows = _differences([found] * 2, [found.clean] * 2, within, [tables[40:], tables])
        own = next(each for each in rows if each["measure"] == column)
        assert own["change_low"] <= own["change"] <= own["change_high"]
        wrong += not own["change_low"] <= 0 <= own["change_high"]
    assert wrong <= (2 if column == "return" else 0)


def test_shifts_over_other_ranges_are_not_compared():
    env, options = make_marl_env("simple_spread"), {"attacks": ["environment_shift"], "attack_steps": 50, "episodes": 2}
    name, factor = next(iter(env.factors.items()))
    usual, narrow = (
        audit(lambda obs: dict.fromkeys(obs, 0), env, factors=factors, **options)
        for factors in (None, {name: (factor.low, (factor.low + factor.high) / 2)})
    )
    with pytest.raises(ValueError, match=f"factors is as the environment declares before, and .*{name}.* after"):
        compare(usual, narrow)
    assert "ranges of factors" not in str(compare(narrow, narrow))
    del usual.details["settings"]["factors"]
    assert "does not say which ranges" in " ".join(str(compare(usual, narrow)).split())
