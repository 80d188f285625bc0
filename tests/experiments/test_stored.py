"""What the first release stored opens whole, and is judged by today's rule."""

import shutil
from pathlib import Path

import pandas as pd

import masa
from masa.studies.folder import StudyFolder
from masa.studies.results import StudyResults

STORED = Path(__file__).parents[1] / "stored"


def assert_holds_all_of(table, path):
    saved = pd.read_csv(path).select_dtypes("number").dropna(axis=1, how="all")
    pd.testing.assert_frame_equal(table[saved.columns], saved, check_dtype=False)


def test_a_report_of_format_1(tmp_path):
    report = masa.load_report(STORED / "report_v1")
    assert_holds_all_of(report.summary, STORED / "report_v1/summary.csv")
    assert_holds_all_of(report.episodes, STORED / "report_v1/episodes.csv")
    # Twenty episodes without a failure do not show 90 %.
    assert report.summary["verdict"].tolist() == ["undecided", "undecided", "breaks", "undecided", "undecided"]
    assert (report.status, report.passed) == ("breaks", False)
    assert report.breaking_points["status"].tolist() == ["breaks"] * 3 + ["undecided"] * 6
    assert len(report.replay["clean"]["frames"]) == 6
    report.save(tmp_path)
    assert repr(masa.load_report(tmp_path)) == repr(report)


def test_a_study_of_format_1(tmp_path):
    results = StudyResults.reported(StudyFolder(shutil.copytree(STORED / "study_v1", tmp_path / "study")))
    assert_holds_all_of(results.summary, STORED / "study_v1/summary.csv")
    assert results.complete and results.status == "breaks" and len(results.history) and len(results.episodes) == 60
    env = masa.make_marl_env("chicken_matrix", env_kwargs={"max_moves": 5})
    victim = masa.load_policy(results.runs["policy"][0])
    adversary = masa.load_policy(results.folder / "policies" / results.jobs.query("kind == 'fit'")["job"].item())
    again = masa.evaluate(victim, masa.wrappers.Traitor(env, adversary), episodes=20).summary["return"]
    assert again == results.summary["return"].iloc[-1]
