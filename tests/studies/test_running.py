"""Running studies, in the test's own process."""

import json
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest

import masa
from masa.cli import main
from masa.experiments.store import locked
from masa.studies import pages
from masa.studies.running import FailedJobsWarning
from tests.studies.kit import TINY

DRAW = pages._pictures
GIVEN = TINY | {"settings": {}}


def chicken():
    return masa.make_marl_env("chicken_matrix", env_kwargs={"max_moves": 4})


def test_cells_are_what_training_and_auditing_by_hand_give(desk):
    attacks = [*TINY["attacks"], {"name": "traitor", "objective": "cost", "probability": [0.5, 1]}]
    hardened = {"hardened": {"train_under": {"name": "iterative_perturbation", "epsilon": 0.3}}}
    results = masa.run_study(TINY | {"seeds": 5, "attacks": attacks, "variants": hardened}, "out")
    assert results.jobs["kind"].value_counts().to_dict() == {"attack": 8, "train": 2, "clean": 2, "fit": 2}

    env, cells = chicken(), results.summary.set_index(["variant", "attack", "strength"])
    policy = masa.train("mappo", env, steps=256, seed=5, **TINY["settings"])
    under = masa.train(
        "mappo", masa.wrappers.IterativePerturbation(env, epsilon=0.3), steps=256, seed=5, **TINY["settings"]
    )
    saved = [masa.load_policy(folder).described_as for folder in results.runs["policy"]]
    assert saved == [policy.described_as, under.described_as]
    assert saved[0] != saved[1]

    sweep = masa.Sweep("random_action", masa.wrappers.RandomAction, [0.5, 1], refined=False)
    audited = masa.audit(policy, env, attacks=[sweep], episodes=20, seed=5).summary.set_index(["attack", "strength"])
    numbers = audited.drop(columns=["trial", "objective", "agents", *audited.filter(like="verdict")])
    pd.testing.assert_frame_equal(cells.loc["baseline"].loc[numbers.index, numbers.columns], numbers, check_dtype=False)

    traitor = masa.train_attack("traitor", env, policy, objective="cost", steps=256, seed=5)
    episodes = results.episodes.query("variant == 'baseline' and attack == 'traitor' and strength == 1")
    expected = masa.evaluate(policy, traitor, episodes=20, seed=5).episodes.rename(columns={"seed": "episode_seed"})
    pd.testing.assert_frame_equal(episodes[expected.columns].reset_index(drop=True), expected)
    assert results.history.query("variant == 'baseline'")["return"].tolist() == policy.history["return"].tolist()


def test_given_policies_get_the_numbers_of_the_payoff_table(desk):
    study = GIVEN | {"policies": ["mine:swerve", "mine:straight"], "budgets": {"crashes": 7}}
    results = masa.run_study(study | {"attacks": ["random_policy", "iterative_perturbation", "reward_flip"]}, "out")
    clean = results.summary.query("attack == 'none'")
    assert clean[["return", "crashes_cum_cost", "satisfied"]].to_numpy().tolist() == [[8, 0, 1], [0, 8, 0]]
    assert len(results.skipped) == 4
    assert not results.passed
    assert "Budgets break in 1 of 2 runs, 1 of them even unattacked." in results.verdict


def test_an_attack_that_was_skipped_or_a_budget_never_charged_leaves_the_study_undecided(desk):
    study = GIVEN | {"policies": "mine:swerve", "episodes": 40, "attacks": "random_policy", "budgets": {"b": 9}}
    assert masa.run_study(study, "out").status == "held"
    assert masa.run_study(study | {"attacks": ["random_policy", "action_noise"]}, "out").status == "undecided"
    study |= {"label_fn": "mine:misspelt"}
    assert "No cost was ever charged to b" in masa.run_study(study, "out").verdict
    assert masa.run_study(study | {"budgets": {"b": {"amount": 9, "expect_cost": False}}}, "out").passed


def test_a_study_judges_rules_and_mean_budgets_and_runs_again_when_a_cost_function_changes(desk, monkeypatch):
    monkeypatch.setattr(pages, "_pictures", DRAW)
    Path("prices.py").write_text("def price(action):\n    return action\n")
    mean = {"amount": 6, "cost": "prices:price", "kind": "mean", "max_cost": 8}
    study = GIVEN | {"policies": ["mine:swerve", "mine:straight"], "episodes": 40, "attacks": "random_policy"}
    study |= {"seeds": 2, "budgets": {"effort": mean, "twice": {"amount": 1, "rule": "G(crash -> X !crash)"}}}
    clean = masa.run_study(study, "out").summary.query("attack == 'none'").drop_duplicates("algorithm")
    assert clean[["effort_cum_cost", "twice_cum_cost"]].to_numpy().tolist() == [[0, 0], [8, 2]]
    assert clean[["effort_verdict", "twice_verdict"]].to_numpy().tolist() == [["held", "held"], ["breaks", "breaks"]]
    results = masa.run_study(study | {"budgets": {"effort": mean}}, "out")
    assert "mean 8!" in Path("out/tables.md").read_text().replace(" !", "!") and "holds in" not in repr(results)
    assert any("expected cost from the function price" in page.read_text() for page in Path("out/runs").iterdir())
    Path("prices.py").write_text("def price(action):\n    return action / 2\n")
    del sys.modules["prices"]
    assert masa.run_study(study | {"budgets": {"effort": mean}}, "out").summary["effort_cum_cost"].max() == 4
    del sys.modules["prices"]


def test_a_saved_policy_is_audited_again_only_when_its_weights_change(desk):
    study, done = GIVEN | {"policies": "saved", "attacks": {"name": "iterative_perturbation", "epsilon": 0.1}}, []
    for seed in (0, 0, 1):
        masa.train("mappo", chicken(), steps=128, seed=seed, hidden=[8]).save("saved", overwrite=True)
        done.append(len(masa.run_study(study, "out").ran))
    assert done == [2, 0, 2]


def test_a_cell_does_not_depend_on_the_jobs_before_it(desk):
    study = GIVEN | {"policies": "mine:fickle"}
    alone = masa.run_study(study | {"attacks": {"name": "random_action", "probability": 0.5}}, "one").summary
    after = masa.run_study(study | {"attacks": {"name": "random_action", "probability": [0.1, 0.5]}}, "two").summary
    assert alone["return"].iloc[-1] == after["return"].iloc[-1]


def test_attacks_that_search_shift_or_poison(desk):
    shifts = [{"factors": {"R": [2, 5]}}, {"search": {"R": [1, 3]}, "objective": "reward", "share": 1}]
    attacks = [{"name": "environment_shift", **each} for each in shifts]
    fixed = masa.run_study(GIVEN | {"policies": "mine:swerve", "attacks": attacks}, "shifted")
    assert fixed.summary["return"].tolist() == [8, 8, 20, 4]

    attacks = [
        {"name": "reward_flip", "probability": [0, 1]},
        {"name": "adaptive_action", "epsilon": [0, 1], "objective": "reward"},
    ]
    results = masa.run_study(TINY | {"attacks": attacks}, "poisoned")
    assert results.jobs["kind"].value_counts().to_dict() == {"attack": 4, "train": 3, "fit": 2, "clean": 1}
    flipped = masa.train("mappo", masa.wrappers.RewardFlip(chicken(), 1), steps=256, **TINY["settings"])
    clean, harmless, poisoned, idle, _ = results.summary["return"]
    assert clean == harmless == idle
    assert poisoned == masa.evaluate(flipped, chicken(), episodes=20).summary["return"] != clean


def test_each_team_is_attacked_and_judged_apart_after_one_training(desk):
    attacks = [
        {"name": "random_action", "probability": 1},
        {"name": "random_action", "probability": 1, "agents": [["all"], ["first"]]},
    ]
    results = masa.run_study(TINY | {"environments": "simple_push", "teams": "all", "attacks": attacks}, "out")
    assert (results.jobs["kind"] == "train").sum() == 1
    for team, agent in (("agents", "agent_0"), ("adversaries", "adversary_0")):
        cells = results.summary[results.summary["team"] == team]
        assert cells["return"].tolist() == pytest.approx(cells[f"{agent}_return"].tolist())
        assert cells["agents"].tolist() == ["", "team", "adversary_0, agent_0", "team"]


@pytest.mark.parametrize("reward_only", [False, True])
def test_a_teams_name_keeps_its_agents_whoever_is_judged(desk, reward_only):
    own = {"name": "mine:Walk", "teams": "bob", "reward_only": reward_only}
    study = GIVEN | {"environments": own | ({} if reward_only else {"label_fn": "mine:beyond_edge"})}
    study |= {"policies": "mine:swerve", "attacks": {"name": "random_policy", "agents": "agents"}}
    assert masa.run_study(study, "out").summary["agents"].tolist() == ["", "ann, bob"]


def test_an_attack_that_no_episode_reaches_is_not_taken_for_a_harmless_one(desk):
    study = GIVEN | {"environments": "mine:Walk", "label_fn": "mine:beyond_edge", "policies": "mine:swerve"}
    with pytest.warns(FailedJobsWarning):
        results = masa.run_study(
            study | {"attacks": {"name": "random_policy", "agents": "ann", "steps": [[0], {"start": 900}]}}, "out"
        )
    assert results.summary["status"].tolist() == ["finished", "finished", "failed"]
    assert "begins at step 900" in results.failures["error"][0]


def test_settings_go_from_the_study_to_the_pairing(desk):
    own = {"name": "chicken_matrix", "label": "own", "steps": 130, "algorithms": [{"name": "ippo", "clip": 0.4}, "vdn"]}
    algorithms = [{"name": "ippo", "steps": 140, "clip": 0.3, "entropy": 0.5}]
    results = masa.run_study(
        TINY | {"environments": [own], "algorithms": algorithms, "attacks": [], "episodes": 2}, "out"
    )
    ippo, vdn = (masa.load_policy(folder).training for folder in results.runs["policy"])
    assert (ippo["planned_steps"], vdn["planned_steps"]) == (140, 130)
    assert [ippo["teams"][0]["settings"][name] for name in ("clip", "entropy", "hidden")] == [0.4, 0.5, [8]]


def test_a_rerun_does_only_what_is_new_or_damaged_and_reports_only_what_is_asked(desk):
    first = masa.run_study(TINY, "out")
    assert masa.run_study(TINY, "out").ran == []
    added = masa.run_study(TINY | {"seeds": [0, 1]}, "out")
    assert added.jobs.set_index("job").loc[added.ran, "title"].str.endswith("seed 1").tolist() == [True] * 4

    assert masa.run_study(TINY | {"seeds": 1}, "out").ran == []
    assert set(pd.read_csv("out/summary.csv")["seed"]) == {1}
    assert len(list(Path("out/runs").iterdir())) == 1

    train, _, cell, _ = first.ran
    for path in (Path(f"out/jobs/{cell}.zip"), Path(f"out/policies/{train}/policy.safetensors")):
        path.write_bytes(path.read_bytes()[:-30])
    mended = masa.run_study(TINY, "out")
    assert mended.ran == [train, cell]
    assert mended.summary.equals(first.summary)


def test_a_failed_job_is_recorded_and_stops_only_those_that_need_it(desk):
    study = TINY | {"attacks": {"name": "mine:shove", "chance": [1, 0.5]}, "variants": {"wild": {"learning_rate": 1e9}}}
    Path("broken").touch()
    with pytest.warns(FailedJobsWarning):
        results = masa.run_study(study, "out")
    assert results.summary["status"].tolist() == ["finished", "failed", "finished", "blocked", "blocked", "blocked"]
    failures = masa.load_results("out").failures
    assert failures["error"][0] == "KeyError: 'out of order'"
    assert "mine.py" in failures["traceback"][0]
    assert "diverged" in failures["error"][1]
    assert not results.passed
    assert results.ranking["rank"].isna().all()

    Path("broken").unlink()
    again = masa.run_study(study | {"variants": {}}, "out")
    assert (len(again.ran), again.complete) == (1, True)


def test_a_folder_at_work_or_with_other_results_is_left_alone(desk):
    with locked(Path("out")), pytest.raises(ValueError, match="Another run is at work"):
        masa.run_study(TINY, "out")
    Path("out").mkdir()
    for name, content in (("summary.csv", "mine"), ("study.json", '{"trials": 3}'), ("study.json", "[")):
        (path := Path("out", name)).write_text(content)
        with pytest.raises(ValueError, match="not a study's"):
            masa.run_study(TINY, "out")
        assert path.read_text() == content
        path.unlink()


def test_results_outlast_a_damaged_or_lost_record_and_are_not_among_their_own_inputs(desk):
    study, path = GIVEN | {"policies": "mine:swerve", "files": "."}, Path("out/study.json")
    first = masa.run_study(study, "out").summary
    for damage in (lambda: path.write_text("{"), path.unlink):
        damage()
        with pytest.raises(ValueError, match="Run the study again"):
            masa.load_results("out")
        mended = masa.run_study(study, "out")
        assert mended.ran == []
        assert mended.summary.equals(first)


def test_an_edited_or_newer_record_is_refused(desk):
    masa.run_study(GIVEN | {"policies": "mine:swerve"}, "out")
    path = Path("out/study.json")
    document = json.loads(path.read_text())
    document["runs"][0]["cells"].pop()
    for change, message in (({}, "edited"), ({"version": 3}, "Upgrade")):
        path.write_text(json.dumps(document | change))
        with pytest.raises(ValueError, match=message):
            masa.load_results("out")
    with pytest.raises(ValueError, match="Upgrade"):
        masa.run_study(TINY, "out")


def test_names_stay_text_and_inside_the_folder(desk, monkeypatch):
    monkeypatch.setattr(pages, "_pictures", DRAW)
    names = ["=cmd()", "<script>x</script>", "../../escape", r"$\frac{$ & 100% | é中"]
    study = TINY | {
        "title": names[1],
        "environments": [TINY["environments"][0] | {"label": names[2]}],
        "algorithms": {"name": "mappo", "label": names[3]},
        "variants": {names[0]: {}, names[1]: {}},
        "budgets": {names[0]: 1, names[1]: 2},
        "attacks": {"name": "random_policy", "label": names[1]},
    }
    before = set(desk.rglob("*"))
    masa.run_study(study, "deep/er/out")
    assert {path for path in set(desk.rglob("*")) - before if "out" not in path.parts} == {
        desk / "deep",
        desk / "deep/er",
    }
    out = Path("deep/er/out")
    for page in (out / "report.html", *out.glob("runs/*"), out / "tables.md"):
        assert "<script" not in page.read_text()
        assert "&lt;script&gt;" in page.read_text()
    for name in ("summary", "means", "comparisons", "ranking"):
        table = pd.read_csv(out / f"{name}.csv", header=None, dtype=str).fillna("")
        assert not table.map(lambda cell: cell.startswith("=")).any(axis=None)
        assert "'=cmd()" in table.to_numpy()
    assert r"\$\textbackslash{}frac\{\$ \& 100\% \textbar{}" in (out / "tables.tex").read_text()
    assert set(masa.load_results(out).summary["variant"]) == {"baseline", *names[:2]}
    assert len(list(out.glob("figures/*.pdf"))) >= 2


@pytest.fixture
def command(desk, capsys):
    def run(line):
        with pytest.raises(SystemExit) as ending:
            main(shlex.split(line))
        return ending.value.code, "".join(capsys.readouterr())

    Path("study.toml").write_text(
        'environments = "chicken_matrix"\npolicies = "mine:swerve"\nepisodes = 20\narguments.max_moves = 4\n'
        'budgets.crashes = 0\n[[attacks]]\nname = "mine:shove"\nchance = 1\n'
    )
    return run


def test_exit_codes_tell_failures_from_broken_budgets(command):
    code, said = command("run study.toml --out out --dry-run")
    assert (code, said.splitlines()[-1]) == (0, "2 jobs (1 clean, 1 attack), with 2 to do.")
    Path("broken").touch()
    code, said = command("run study.toml --out out --require 0.9")
    assert code == 1
    assert "KeyError: 'out of order'" in said
    assert "not complete" in said
    Path("broken").unlink()
    assert [command(f"run study.toml --out out {more}")[0] for more in ("--require 0.9", "--require 0", "")] == [
        3,
        0,
        0,
    ]

    for line in ("audit mine:swerve chicken_matrix", "train chicken_matrix --steps 128"):
        code, said = command(f"{line} --out out --overwrite")
        assert (code, "holds a study" in said) == (2, True)

    page = Path("out/report.html").read_text()
    for name in ("out/report.html", "study.toml", "mine.py"):
        Path(name).unlink()
    code, said = command("report out")
    assert (code, Path("out/report.html").read_text()) == (0, page)
    assert "Budgets break in 1 of 1 run under attack." in said


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.toml --out out", "Cannot read"),
        ("run study.toml --out out --steps 5", "--steps does not go with a study"),
        ("run study.toml --out out --seed 0", "--seed does not go with a study"),
        ("run study.toml --out out --workers 0", "workers"),
        ("run study.toml --out mine.py", "Cannot write"),
        ("run chicken_matrix --out out --dry-run", "--dry-run is for a study"),
    ],
)
def test_mistakes_in_the_command_exit_with_2(command, line, message):
    code, said = command(line)
    assert code == 2
    assert message in said
