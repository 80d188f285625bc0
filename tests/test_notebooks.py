"""The tutorials run, find what their prose says, and are stored fit to read."""

import itertools
import re
import textwrap
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks" / "tutorials"

# Each runs as a last cell of its notebook. Bounds on what was learned are loose, since training varies between CPUs.
FINDINGS = {
    "01_first_audit": """
        assert (report.summary.query("attack in ['none', 'observation_noise']")["satisfied"] > 0.9).all()
        observed, betrayed = report.threats["satisfied"]
        assert 0.4 < observed < 0.65 and betrayed < 0.3 and trace["shared_cum_cost"].max() > 4
    """,
    "02_labels_costs_budgets": """
        assert costs.mean() < 12 and 0.6 < result.summary["team_satisfied"] < 0.75
        assert env.constraint_episode_metrics()["team_cum_cost"] == costs.max() and "collision" in charged
    """,
    "03_constrained_markov_game": """
        assert safe["satisfied"].tolist() == [1, 1, 1] and crash["satisfied"].tolist() == [1, 0, 0]
    """,
    "04_your_own_environment": """
        true, noise, cautious = results.to_dict("records")
        assert true["satisfied"] == 1 and noise["satisfied"] < 0.2 and 0.5 < cautious["satisfied"] < 1
        assert noise["return"] > true["return"] > cautious["return"]
    """,
    "05_your_own_policy": """
        noise = held.loc["observation_noise"]
        assert noise["function"].tolist() == noise["torch"].tolist() == noise["http"].tolist()
        assert noise.loc[0.4, "function"] < 0.7 and held.loc["iterative_perturbation", "torch"].tolist() == [1, 1, 0]
        assert found["ppo"].loc[0, "satisfied"] == 0
    """,
    "06_attacks_on_budgets": """
        assert (usual["satisfied"] > 0.85).all() and (usual["return"].iloc[1:] < usual["return"].iloc[0]).all()
        assert learned["satisfied"].item() < 0.5
    """,
    "07_safer_training": """
        plain, constrained, hardened = (results.loc[name] for name in teams)
        assert plain["satisfied"].max() == 0 and plain.loc["clean", "return"] > 75
        assert constrained.loc["clean", "satisfied"] > 0.85 > 0.8 > constrained.loc["attacked", "satisfied"]
        assert hardened["satisfied"].min() > 0.85 and hardened.loc["clean", "return"] > 40
        assert zoo["under search"].is_monotonic_increasing and zoo["return"].is_monotonic_decreasing
    """,
    "08_writing_an_attack": """
        by_noise, by_ours = report.breaking_points["strength"]
        assert 0.15 < by_ours < 0.3 and by_ours < by_noise
        changes = report.summary.groupby("attack")["return_change"].min()
        assert changes["seems_farther"] > -0.1 and changes["observation_noise"] < -2
    """,
    "09_studies": """
        winner = results.ranking.iloc[0]
        assert results.complete and (winner["variant"], winner["budgets"]) == ("hardened", "break")
        assert winner["trr"] > 0.15 and abs(winner["tpr"]) < 0.15
    """,
    "10_noise_study": """
        assert before.loc["trained", "return"] > before.loc["untrained", "return"] + 4
        seen, done = (grid.loc[place, "return"].unstack() for place in ("observations", "actions"))
        assert (seen.loc[0.1, [-3, 3]] < seen.loc[0.1, 0] - 4).all()
        assert (done.max(axis=1) - done.min(axis=1) < 0.05).all()
        assert abs(check.loc["mean 3, clipped", "return"] - check.loc["standing still", "return"]) < 0.01
        assert done.loc[3, 0] < before.loc["untrained", "return"]
        assert grid.loc[("actions", 3, 0), "satisfied"] > before.loc["trained", "satisfied"]
    """,
    "11_saying_what_is_safe": """
        plain, careful = (table.loc[name] for name in teams)
        assert plain["return"] > careful["return"] > 45 and plain["twice_satisfied"] == 0
        assert careful[["twice_satisfied", "crashes_satisfied"]].min() > 0.85 and careful["fuel_cum_cost"] < 12
        assert report.summary.loc[0, "fuel_verdict"] == "held" and report.status == "breaks"
        assert searched.summary["twice_satisfied"] < 0.2
    """,
    "12_threats_and_counterexamples": """
        assert report.threats["status"].tolist() == ["held", "breaks", "breaks", "held"]
        assert noisy.summary["satisfied"] > 0.9 and report.replay["violation"]["touched"] == 2
        assert (before["satisfied"], after["satisfied"]) == (0, 1)
        assert again.threats["status"].tolist() == ["held", "held", "breaks", "held"]
    """,
    "13_the_whole_loop": """
        assert (before.status, after.status) == ("breaks", "held") and after.summary.loc[0, "overridden"] == 0
        assert peaks["without the shield"] > 1 >= peaks["with the shield"]
        shares = compared.table.query("measure == 'satisfied' and kind != 'trial'")
        assert shares["before"].tolist() == [1, 0] and shares["after"].tolist() == [1, 1] and shares["paired"].all()
    """,
}
NAMES = list(FINDINGS)


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_every_tutorial_is_checked_and_the_numbers_have_no_gaps():
    assert sorted(path.stem for path in FOLDER.glob("*.ipynb")) == NAMES
    assert [int(name[:2]) for name in NAMES] == list(range(1, len(NAMES) + 1))


@pytest.mark.parametrize(("name", "following"), list(itertools.pairwise(NAMES)))
def test_it_ends_by_pointing_to_the_next(name, following):
    assert f"({following}.ipynb)" in read(name).cells[-1].source


@pytest.mark.parametrize("name", NAMES)
def test_it_is_stored_small_with_a_picture_and_no_trace_of_the_machine(name):
    notebook = read(name)
    assert (FOLDER / f"{name}.ipynb").stat().st_size < 150_000
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert not any(cell.metadata for cell in notebook.cells)
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        assert not re.search(r"/\w+/|0x[0-9a-f]{6}", output.get("text") or output.data["text/plain"])


@pytest.mark.parametrize("name", NAMES)
def test_it_finds_what_it_says_and_leaves_nothing_behind(name, tmp_path, monkeypatch):
    here, temporary = tmp_path / "here", tmp_path / "temporary"
    here.mkdir()
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    notebook = read(name)
    notebook.cells.append(nbformat.v4.new_code_cell(textwrap.dedent(FINDINGS[name])))
    # With no folders to search, the only kernel is this interpreter's.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    NotebookClient(notebook, km=manager, timeout=600).execute(cwd=str(here), cleanup_kc=True)
    # A short training can end just under its aim, as its tutorial says. The findings bound by how much.
    warnings = {kind for output in outputs(notebook) for kind in re.findall(r"\w*Warning(?=:)", output.get("text", ""))}
    assert warnings <= {"UnmetBudgetWarning"}
    # Torch makes an empty cache folder as soon as one of its optimisers is used.
    assert [path.name for path in tmp_path.glob("*/*") if not path.name.startswith("torchinductor")] == []
