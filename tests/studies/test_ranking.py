"""Metrics, intervals and ranks, on results made by hand."""

import json
import math
import re

import numpy as np
import pandas as pd
import pytest

import masa
from masa.studies import tables
from masa.studies.results import StudyResults
from tests.studies.kit import by_hand

BASE, T_2 = ("mappo", "baseline"), 4.302653  # Student's 97.5 % point with two degrees of freedom
USUAL = [(-100, -20, -60), (-100, -30, -65), (-100, -50, -75)]


def better_by(*shares, held=1.0):
    """Each seed's clean and attacked returns raised by a share of what the baseline gained, which is then its CR."""
    return [(u, c + s * (c - u), (a + s * (c - u), held)) for (u, c, a), s in zip(USUAL, shares, strict=True)]


def ranked(folder, **variants):
    by_hand(folder, {BASE: USUAL} | {("mappo", name): seeds for name, seeds in variants.items()})
    return masa.load_results(folder)


def test_the_metrics_are_those_worked_by_hand(tmp_path):
    models = {BASE: [(-100, -20, (-60, 0.95))], ("mappo", "wide"): [(-110, -10, (-30, 0.75))]}
    by_hand(tmp_path, models, weights=(0.2, 0.3, 0.5))
    results = masa.load_results(tmp_path)
    # The baseline gains 80 and has an SRR of -0.5; the variant gains 100 and has -0.2.
    expected = {
        "tpr": 10 / 80,
        "trr": 30 / 80,
        "rsrr": 0.3,
        "cr": 0.025 + 0.1125 + 0.15,
        "bumps_satisfied_change": -0.2,
    }
    for row in (results.comparisons.iloc[-1], results.ranking.iloc[0]):
        assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert results.ranking["tied_with"].tolist() == ["baseline", "wide"]  # one seed tells nothing apart


def test_each_attack_counts_once_however_many_settings_it_has(tmp_path):
    conditions = [("noise", {"sigma": 1}), ("noise", {"sigma": 2}), ("traitor", {})]
    by_hand(tmp_path, {BASE: [(0, 10, 0, 0, 0)], ("mappo", "v"): [(0, 10, 1, 3, 8)]}, conditions)
    assert masa.load_results(tmp_path).ranking["trr"][0] == pytest.approx(((0.1 + 0.3) / 2 + 0.8) / 2)


def test_intervals_are_over_seeds_and_paired(tmp_path):
    results = ranked(tmp_path, sure=better_by(0.10, 0.11, 0.12), unsure=better_by(0.3, -0.2, 0.05))
    table = results.ranking.set_index("variant")
    assert table["rank"].to_dict() == {"sure": 1, "unsure": 2, "baseline": 3}
    half = T_2 * 0.01 / math.sqrt(3)
    assert table.loc["sure", ["cr_low", "cr", "cr_high"]].tolist() == pytest.approx([0.11 - half, 0.11, 0.11 + half])
    assert table["tied_with"].to_dict() == {"sure": "unsure", "unsure": "sure; baseline", "baseline": "unsure"}
    assert "but cannot be told apart from unsure" in results.verdict

    clean = results.means.iloc[0]
    assert clean["return_high"] == pytest.approx(-100 / 3 + T_2 * np.std([20, 30, 50], ddof=1) / math.sqrt(3))
    assert clean["satisfied_low"] == pytest.approx(0.025 ** (1 / 3000))  # not 1, though every seed says so


def test_a_change_in_a_share_has_an_interval_that_a_share_can_reach(tmp_path):
    models = {BASE: [(0, 9, (5, 1.0))] * 2, ("mappo", "v"): [(0, 9, (5, 1.0)), (0, 9, (5, 0.2))]}
    row = masa.load_results(by_hand(tmp_path, models).folder).ranking.set_index("variant").loc["v"]
    assert [row[f"bumps_satisfied_change{end}"] for end in ("_low", "", "_high")] == pytest.approx([-1, -0.4, 1])


def test_a_variant_that_breaks_its_budgets_is_never_first_in_silence(tmp_path, no_charts):
    one_bad_seed = [*better_by(0.3, 0.3, 0.3)[:2], better_by(0.3, 0.3, 0.3, held=0.8)[2]]
    ranked(tmp_path, reckless=one_bad_seed, careful=better_by(0.1, 0.1, 0.1))
    results = StudyResults.reported(masa.load_results(tmp_path)._store)
    assert results.ranking[["variant", "budgets"]].to_numpy().tolist()[:2] == [
        ["reckless", "break"],
        ["careful", "held"],
    ]
    assert not results.passed
    for said in (
        results.verdict,
        *((tmp_path / name).read_text() for name in ("report.html", "tables.md", "tables.tex")),
    ):
        assert "reckless breaks its budgets, one of which held in only 80" in said
        assert "Further down, careful kept its budgets" in said


def test_losing_any_result_makes_nothing_look_safer_or_rank_higher(tmp_path):
    whole = ranked(tmp_path, best=better_by(0.3, 0.2, 0.4, held=0.5), worst=better_by(-0.1, 0.5, -0.9))
    ranks, means = whole.ranking.set_index("variant")["rank"], whole.means
    for path in list(tmp_path.glob("jobs/*"))[::2]:
        content = path.read_bytes()
        path.unlink()
        partial = masa.load_results(tmp_path)
        now = partial.ranking.set_index("variant")
        assert (now["rank"].dropna() >= ranks[now["rank"].dropna().index]).all()
        assert now.loc["best", "budgets"] == "break"
        assert not (partial.means[["return", "least_satisfied"]] > means[["return", "least_satisfied"]]).any(axis=None)
        assert "Results are missing" in partial.verdict
        path.write_bytes(content)


def test_a_study_with_a_missing_cell_has_not_passed_and_still_reports(tmp_path):
    store = by_hand(tmp_path, {BASE: USUAL, ("mappo", "late"): [*USUAL[:2], (-100, -50, None)]})
    results = StudyResults.reported(store)
    assert not results.passed
    assert results.ranking.set_index("variant")["budgets"].to_dict() == {"baseline": "held", "late": "unknown"}
    assert "The study is not complete." in (tmp_path / "report.html").read_text()
    runs = json.loads((tmp_path / "marl_eval.json").read_text())["field"]["noise sigma=1"]
    assert list(runs) == ["mappo"]
    values = {"return": [-65], "satisfied": [1]}
    assert runs["mappo"]["seed_1"] == {"step_1": {"step_count": 0, **values}, "absolute_metrics": values}


def test_a_figure_is_drawn_again_when_its_numbers_change(tmp_path):
    drawn = []
    for clean in (-20, -20, -21):
        StudyResults.reported(by_hand(tmp_path, {BASE: [(-100, clean, None)]}))
        drawn += [path.read_bytes() for path in tmp_path.glob("figures/*")]
    assert drawn[0] == drawn[1] != drawn[2]


def test_a_study_with_nothing_finished_reports(tmp_path):
    results = StudyResults.reported(by_hand(tmp_path, {BASE: [(0, None, None)], ("mappo", "v"): [(0, None, None)]}))
    assert "No variant can be ranked" in repr(results)
    assert results.episodes.empty


def test_a_baseline_that_gained_nothing_ranks_nobody(tmp_path):
    by_hand(tmp_path, {BASE: [(-20, -20, -60)], ("mappo", "v"): [(-100, -10, -10)]})
    results = masa.load_results(tmp_path)
    assert results.ranking["rank"].isna().all()
    assert "training gained too little" in results.verdict


def test_a_thousand_cells_make_a_short_page_whose_links_all_lead_somewhere(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    conditions = [("noise", {"mu": mu - 5, "sigma": sigma}) for mu in range(25) for sigma in range(10)]
    seeds = [(-100, -20 - seed, *((-30.0 - i / 10, 1 - i / 500) for i in range(250))) for seed in range(2)]
    results = StudyResults.reported(by_hand(tmp_path, {BASE: seeds, ("qmix", "baseline"): seeds}, conditions))
    assert len(results.summary) == 1004
    page = (tmp_path / "report.html").read_text()
    assert re.findall("<figcaption>(.*?)<", page) == [
        "Return by attack",
        "Reward robustness against budgets",
        *(f"noise against {name}, by mu and sigma" for name in ("mappo", "qmix")),
    ]
    assert page.partition("<details>")[0].count("<tr>") == 3
    links = re.findall('href="([^#].*?)"', page)
    assert sum(link.startswith("runs/") for link in links) == 4
    assert all((tmp_path / link).stat().st_size for link in links)
    assert all((tmp_path / link).read_bytes().startswith(b"%PDF") for link in links if link.endswith(".pdf"))


def test_a_share_over_few_seeds_has_an_interval_between_0_and_1_and_other_means_keep_theirs():
    cells = pd.DataFrame(
        dict.fromkeys([*tables.MODEL, *tables.CONDITION], "a")
        | {"seed": [0, 1], "status": "finished", "verdict": "held"}
    )
    measures = {"return": [0.8, 1], "won": [0.8, 1], "distance": [1.8, 2], tables.LEAST: 1.0, "episodes": 5, "job": ""}
    row = tables.means(cells.assign(**measures), ["won", "distance"]).iloc[0]
    assert row[["won_low", "won_high"]].tolist() == [0, 1]
    assert row[["return_high", "distance_high"]].tolist() == pytest.approx([2.1706, 3.1706], abs=1e-4)

    # Ten wins in ten have a chance of 2.5 % at this rate. A share that counts no episodes gets no interval.
    row = tables.means(cells.assign(**measures | {"won": 1.0, "distance": 0.123}), ["won", "distance"]).iloc[0]
    assert row[["won_low", "won_high"]].tolist() == pytest.approx([0.025**0.1, 1]) and math.isnan(row["distance_low"])

    # Seeds that agree leave the doubt of their episodes.
    row = tables.means(
        cells.assign(**{"return": 5.0, "return_high": 7.0} | {k: v for k, v in measures.items() if k != "return"}), []
    ).iloc[0]
    assert row[["return_low", "return_high"]].tolist() == pytest.approx([5 - 2**0.5, 5 + 2**0.5])
