import csv
import json
import math
import shutil

import pandas as pd
import pytest

from masa import Budget, load_report
from masa.report.storage import FILES, TABLES, csv_bytes
from masa.wrappers import RandomAction

AWKWARD = ["NA", "001", "=1+1", "-2", "@x", "+y", "'quoted", ' =a,"b"\r\nc', "naïve 名"]


@pytest.fixture(scope="module")
def saved(broken, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    broken.save(folder)
    return folder


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "copy")


def assert_same(loaded, report):
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(report, name), check_exact=True)
    assert json.dumps([loaded.details, loaded.replay]) == json.dumps([report.details, report.replay])
    assert (loaded.verdict, loaded.passed) == (report.verdict, report.passed)


def test_a_report_reads_back_whole(saved, broken):
    assert {path.name for path in saved.iterdir()} == set(FILES)
    assert_same(load_report(saved), broken)
    assert_same(load_report(saved / "report.html"), broken)


def test_empty_tables_and_missing_intervals_read_back(reward_only, tmp_path):
    reward_only.save(tmp_path)
    loaded = load_report(tmp_path)
    assert math.isnan(loaded.details["baseline"]["return_low"])
    assert_same(loaded, reward_only)
    json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)


def test_names_stay_text_and_never_become_formulas(audit_walk, tmp_path):
    attacks = {name: lambda env, name=name: RandomAction(env, 1, agents=[name]) for name in AWKWARD}
    budgets = [Budget(0, AWKWARD, name) for name in ("none", "007", "=SUM(A1)", "nan")]
    report = audit_walk(agents=AWKWARD, budgets=budgets, attacks=attacks, episodes=2)
    report.save(tmp_path)
    assert_same(load_report(tmp_path), report)
    for name in TABLES:
        with (tmp_path / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        texts = [index for index, column in enumerate(header) if column in ("attack", "agents", "budget")]
        cells = header + [row[index] for row in rows for index in texts]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


@pytest.mark.parametrize("columns", [slice(None), slice(1), slice(0)])
@pytest.mark.parametrize("rows", [slice(None), slice(0)])
def test_tables_are_written_as_pandas_writes_them(rows, columns):
    table = pd.DataFrame(
        {
            "floats": [0.0, -0.0, math.nan, 1e16, 1 / 3, -math.inf, 1e-5],
            "narrow": pd.Series([0.1, 1, 2, 3, math.nan, 5, 0.1], dtype="float32"),
            "seeds": [-1, 2**62, 0, 0, 1, 2, 3],
            "ranks": pd.Series([1, None, 2, 2, 3, 4, 5], dtype="Int64"),
            "flags": [True, False] * 3 + [True],
            'a, "name"': ["a,b", 'say "so"', "two\nlines", "a\rb", "", None, " naïve "],
            "mixed": ["a", -0.5, None, True, math.nan, 7, "a"],
        }
    ).iloc[rows, columns]
    table = table if len(table.columns) else pd.DataFrame()
    assert csv_bytes(table) == table.to_csv(index=False, lineterminator="\r\n").encode()


def test_nothing_is_overwritten_unasked(reward_only, tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite"):
        reward_only.save(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("summary.csv", "mine")]
    reward_only.save(tmp_path, overwrite=True)
    assert len(load_report(tmp_path).summary) == 2


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("summary.csv", lambda text: b"".join(text.splitlines(keepends=True)[:2]), "summary.csv is missing, damaged"),
        ("episodes.csv", None, "episodes.csv is missing"),
        ("report.json", None, "no report"),
        ("report.json", lambda text: text[:200], "damaged"),
        ("report.json", lambda text: text.replace(b'"require": 0.9', b'"require": 0.0'), "damaged or has been edited"),
        ("report.json", lambda text: text.replace(b'"version": 3', b'"version": 4'), "version 4.*Upgrade"),
        ("report.json", lambda text: b'{"format": "masa-report", "version": 1}', "damaged"),
    ],
)
def test_damaged_and_newer_files_are_refused(copy, name, damage, message):
    path = copy / name
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(ValueError, match=message):
        load_report(copy)


def test_other_line_endings_are_not_damage(copy, broken):
    for path in copy.glob("*.csv"):
        path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n"))
    assert_same(load_report(copy), broken)
