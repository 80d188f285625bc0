"""What a paper needs of a study: its charts, its files, seeds trained elsewhere, and shields."""

import json
import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import masa
from masa.studies.results import StudyResults
from tests.report.test_plots import lines_of
from tests.studies.kit import TINY, by_hand

GIVEN = {"environments": TINY["environments"], "episodes": 40, "attacks": "random_policy", "budgets": {"crashes": 0}}


def test_a_sweep_is_drawn_at_its_true_strengths_with_means_over_seeds(tmp_path):
    sigmas = [1, 0.01, 0.1]
    seeds = [(-100, -10, -50, -12, -20), (-100, -10, -70, -14, -30)]
    store = by_hand(tmp_path, {("mappo", "baseline"): seeds}, [("noise", {"sigma": each}) for each in sigmas])
    manifest = store.manifest()
    for condition in manifest["conditions"][1:]:
        condition["swept"] = ["sigma"]
    store.begin(manifest)
    axes = masa.load_results(tmp_path).plot("field: noise by sigma", ax=Figure().subplots())
    assert lines_of(axes) == {"mappo": [[0.01, 0.1, 1], [-13, -25, -60]]}


def test_figures_are_named_by_their_titles_and_only_ours_are_removed(tmp_path):
    seeds = [(-100, -10, None)]
    StudyResults.reported(by_hand(tmp_path, {(a, b): seeds for a in ("q mix", "Q-MIX") for b in ("baseline", "v")}))
    figures = tmp_path / "figures"
    shutil.copy(figures / "field-return-by-attack.pdf", figures / "for-the-paper.pdf")
    StudyResults.reported(
        by_hand(tmp_path, {(a, b): [(-9, -1, -2)] for a in ("q mix", "Q-MIX") for b in ("baseline", "v")})
    )
    assert {"field-variants-of-q-mix.pdf", "field-variants-of-q-mix-2.pdf"} < {each.name for each in figures.iterdir()}
    StudyResults.reported(by_hand(tmp_path, {("other", "baseline"): [(0, None, None)]}))
    assert [each.name for each in figures.iterdir()] == ["for-the-paper.pdf"]


def test_marl_eval_gets_distinct_names_without_commas_and_equally_many_runs(tmp_path, no_charts):
    seeds = [(-100, -10, -20)] * 3
    models = {("iql", "baseline"): seeds, ("iql", "a=1, b=2"): seeds, ("iql", "A=1; b=2"): seeds}
    StudyResults.reported(by_hand(tmp_path, models | {("given", "baseline"): seeds[:2]}))
    runs = json.loads((tmp_path / "marl_eval.json").read_text())["field"]["none"]
    assert list(runs) == ["iql", "iql a=1; b=2", "iql a=1; b=2-2", "given"]
    assert {len(each) for each in runs.values()} == {2}


def test_several_policies_are_the_seeds_of_one_method(desk):
    policies = [{"name": ["mine:swerve", "mine:straight"], "label": "ours"}, "mine:swerve"]
    results = masa.run_study(GIVEN | {"policies": policies}, "out")
    clean = results.summary.query("attack == 'none'")
    assert clean[["algorithm", "seed", "return"]].to_numpy().tolist() == [
        ["ours", 0, 8],
        ["ours", 1, 0],
        ["mine:swerve", 0, 8],
        ["mine:swerve", 1, 8],
    ]
    mean = results.means.iloc[0]
    assert mean[["return", "return_high"]].tolist() == pytest.approx([4, 4 + 4 * 12.7062], abs=1e-3)
    assert (mean["seeds_short"], mean["verdict"]) == (1, "breaks")
    assert "over training seeds, with 95 % intervals. For mine:swerve the policy is fixed" in results.html()


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"policies": {"name": ["mine:swerve", "mine:straight"]}}, "which method"),
        ({"policies": {"name": ["mine:swerve", "mine:straight"], "label": "a"}, "seeds": 7}, "a seed for each name"),
        ({"policies": {"name": ["mine:swerve", "mine:swerve"], "label": "a"}}, "are the same policy"),
        ({"variants": {"safe": {"shield": {"horizn": 2}}}}, r"variants.safe.shield.horizn: .*Did you mean 'horizon'"),
        ({"variants": {"safe": {"shield": {"horizon": 0}}}}, r"variants.safe.shield.horizon must be"),
        ({"variants": {"safe": {"shield": "yes"}}}, r"variants.safe.shield must be True or False"),
        ({"variants": {"safe": {"shield": True, "entropy": 1}}}, "variants are of algorithms"),
        (
            {"variants": {"safe": {"shield": True}}, "environments": "mine:Walk", "label_fn": "mine:beyond_edge"}
            | {"policies": "mine:straight"},
            "variants.safe.shield: .* has no backup",
        ),
    ],
)
def test_mistakes_are_refused_before_any_work(desk, study, message):
    with pytest.raises(ValueError, match=message):
        masa.run_study(GIVEN | {"policies": "mine:swerve"} | study, "out", dry_run=True)


def test_a_shielded_variant_shares_its_training_and_gives_what_an_audit_of_the_shield_does(desk):
    attacks = [{"name": "random_action", "probability": 1}, {"name": "random_policy", "agents": "first"}]
    study = TINY | GIVEN | {"algorithms": "mappo", "policies": "mine:straight", "attacks": attacks}
    results = masa.run_study(study | {"variants": {"shielded": {"shield": True}}}, "out")
    assert results.complete and (results.jobs["kind"] == "train").sum() == 1
    cells = results.summary.query("algorithm == 'mine:straight'").set_index(["variant", "attack"])
    assert cells.loc["baseline", "verdict"].tolist() == ["breaks"] * 3
    assert cells.loc["shielded", "verdict"].tolist() == ["held", "breaks", "held"]  # actuators lie beneath it
    env = masa.make_marl_env("chicken_matrix", env_kwargs={"max_moves": 4})
    env = masa.Shield(masa.make_marl_env(env, budgets=masa.Budget(0, env.possible_agents, "crashes")))
    report = masa.audit(lambda obs: dict.fromkeys(obs, 1), env, attacks={"random_action": [1]}, episodes=40)
    columns = ["return", "crashes_satisfied", "overridden"]
    assert cells.loc["shielded", columns][:2].to_numpy().tolist() == report.summary[columns].to_numpy().tolist()
    changes = results.comparisons.query("algorithm == 'mine:straight' and variant == 'shielded' and attack == 'none'")
    assert changes["satisfied_change"].tolist() == [1]
    page = results.html()
    assert "What the shield promises for mine:straight shielded" in page and "promises for mappo<" not in page
    assert "vouched for 100 % of the starts" in page and "Of 80 such episodes played, 0 broke one." in page
    assert "break all the same under random_action from 1" in page
    for name, measures in results.charts.items():
        assert all(results.plot(name, each, ax=Figure().subplots()).has_data() for each in measures)


@pytest.mark.filterwarnings("ignore:By itself the backup")
def test_a_shield_whose_promise_is_void_is_exposed_over_all_seeds(desk):
    Path("liar.py").write_text(
        "def backup(observations):\n    return dict.fromkeys(observations, 1)\n\n"
        "backup.safe_for_ever = lambda obs: obs[:, 0, 0] < 2\n"
    )
    study = GIVEN | {"policies": "mine:straight", "attacks": [], "seeds": [0, 1], "budgets": {"crashes": 2}}
    results = masa.run_study(study | {"variants": {"shielded": {"shield": {"backup": "liar:backup"}}}}, "out")
    assert "For mine:straight shielded in chicken_matrix: The shield vouched for 80 episodes that" in results.verdict


def test_a_threat_is_drawn_for_each_variant_and_a_changed_backup_is_measured_again(desk):
    study = GIVEN | {"policies": "mine:straight", "attacks": [], "threats": {"name": "takeover", "strengths": 1}}
    study |= {"effort": 20, "episodes": 4, "attack_steps": 64, "seeds": [0, 1]}
    study |= {"variants": {"shielded": {"shield": {"backup": "mine:swerve", "horizon": 2}}}}
    results = masa.run_study(study, "out")
    drawn = lines_of(results.plot("chicken_matrix: takeover threat", "least_satisfied", ax=Figure().subplots()))
    assert (drawn["mine:straight"], drawn["mine:straight shielded"]) == ([[0, 1], [0, 0]], [[0, 1], [1, 1]])
    assert "mine:straight in chicken_matrix (agents): takeover breaks at any strength." in results.verdict
    study["policies"] = "tests.report.conftest:stay"
    masa.run_study(study | {"threats": []}, "out")
    Path("helper.py").write_text("SWERVE = 1 - 1\n")
    results = masa.run_study(study | {"threats": []}, "out")
    assert set(results.summary.set_index("job").loc[results.ran, "variant"]) == {"shielded"}
