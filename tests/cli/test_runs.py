import errno
import json
import os
import re
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

import masa
from masa.cli.options import Auditing, Running
from masa.cli.requests import for_audit
from masa.core import files
from masa.learners.collector import Collector

GAME = "chicken_matrix --env-arg max_moves=4 --steps 300 --set hidden=[8] --out out"
RUN = f"run {GAME} --attack random_action=1 --episodes 2"
AUDIT = "audit mine:stay mine:stack --attack random_action=1 --episodes 2 --out out"


def contents():
    paths = (path for path in Path("out").rglob("*") if path.is_file() and ".unfinished" not in path.parts)
    return {path: path.read_bytes() for path in paths}


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.fixture
def batches(monkeypatch):
    """Where each batch of training began. A number put in `stop_at` interrupts training at that batch."""

    class Batches(list):
        stop_at = None

    began, collect = Batches(), Collector.collect

    def recording(self, *arguments):
        if len(began) == began.stop_at:
            interrupt()
        began.append(int(self.steps))
        return collect(self, *arguments)

    monkeypatch.setattr(Collector, "collect", recording)
    return began


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("chiken_matrix", "Did you mean 'chicken_matrix'"),
        ("absent:make", "no module 'absent'"),
        ("mine.py:Walk", "Expected module:name"),
        ("mine.py", "my_env:make"),
        ("chicken_matrix --label-fn ''", "after --label-fn is empty"),
        ("chicken_matrix --out=", "after --out is empty"),
        ("chicken_matrix --steps 1,000", "got '1,000'"),
        (f"chicken_matrix --steps {10**400}", "must be finite"),
        ("chicken_matrix --attack observation_noise=1,1e99", "at most"),
        ("mine:Wlak", "Did you mean 'Walk'"),
        ("mine:Walk", "--label-fn"),
        ("chicken_matrix --algorithm mapo", "Did you mean 'mappo'"),
        ("chicken_matrix --steps 1.5", "whole number"),
        ("chicken_matrix --steps many", "--steps must be a number"),
        ("chicken_matrix --seed -1", "seed"),
        ("chicken_matrix --num-envs 0", "num_envs"),
        ("chicken_matrix --device abacus", "not available"),
        ("chicken_matrix --set learning_rat=1", "Did you mean 'learning_rate'"),
        ("chicken_matrix --set learning_rate=-1", "greater than 0"),
        ("chicken_matrix --set steps=5", "not a hyper-parameter"),
        ("chicken_matrix --set rollout=1e7 --num-envs 10000", "there is room for"),
        ("chicken_matrix --set clip", "NAME=VALUE"),
        ("chicken_matrix --set clip=1 --set clip=2", "twice"),
        ("chicken_matrix --env-arg max_move=3", "Did you mean 'max_moves'"),
        ("chicken_matrix --budget b=-1", "at least 0"),
        ("chicken_matrix --budget b=1:player_9", "player_9"),
        ("chicken_matrix --budget b=1 --reward-only", "--reward-only"),
        ("chicken_matrix --team nobody", "nobody"),
        ("chicken_matrix --episodes 0", "--episodes"),
        ("chicken_matrix --episodes 1e6", "that a report can hold"),
        ("chicken_matrix --attack-steps 1e12", "--attack-steps"),
        ("chicken_matrix --attack-steps 0", "--attack-steps"),
        ("chicken_matrix --attack trator", "Did you mean 'traitor'"),
        ("chicken_matrix --attack random_action=2", "at most 1"),
        ("chicken_matrix --attack action_noise", "nothing to perturb"),
        ("simple_tag --attack reward_flip", "single team"),
        ("simple_spread --factor mas=1,2", "Did you mean 'mass'"),
        ("simple_spread --factor mass=2", "pair"),
        ("simple_spread --factor mass=-1,2", "mass"),
        ("simple_spread --factor mass=1,2 --quick", "environment_shift"),
        ("chicken_matrix --require 90", "at most 1"),
        ("chicken_matrix --require nan", "finite"),
        ("chicken_matrix --out mine.py/out", "Cannot write"),
        ("chicken_matrix --out mine.py", "Cannot write"),
    ],
)
def test_a_mistake_is_one_message_before_any_training(masa_command, batches, arguments, message):
    batches.stop_at = 0
    ending = masa_command(f"run --out out {arguments}")
    assert ending.code == 2 and message in ending.err
    assert ending.err.startswith("Error: ") and len(ending.err.splitlines()) <= 2
    assert not Path("out").exists()


def test_finished_results_are_replaced_only_when_asked_and_only_by_finished_ones(masa_command, monkeypatch):
    masa_command(RUN)
    before = contents()
    for line in (RUN, f"{RUN} --seed 1", f"train {GAME}", "audit out --out out"):
        ending = masa_command(line)
        assert ending.code == 2 and "--overwrite" in ending.err
    with monkeypatch.context() as patch:
        patch.setattr(masa, "audit", interrupt)
        assert masa_command(f"{RUN} --seed 1 --overwrite").code == 130
    assert contents() == before

    assert masa_command(f"{RUN} --seed 1 --overwrite").code == 0
    assert masa.load_policy("out").training["seed"] == masa.load_report("out").details["settings"]["seed"] == 1


def test_a_new_policy_is_not_left_beside_the_old_ones_report(masa_command):
    masa_command(RUN)
    Path("out/notes.txt").write_text("mine")
    assert masa_command(f"train {GAME} --seed 1 --overwrite").code == 0
    assert {path.name for path in Path("out").iterdir()} == {"policy", "notes.txt"}


def test_a_stopped_run_goes_on_only_with_its_own_settings(masa_command, batches):
    train = f"train {GAME} --set checkpoint_seconds=0"
    batches.stop_at = 2
    ending = masa_command(train)
    assert ending.code == 130 and "Interrupted" in ending.err and "Traceback" not in ending.err

    batches.stop_at = None
    for other in ("--seed 1", "--steps 400", "--budget b=1"):
        assert "unfinished run with other settings" in masa_command(f"{train} {other}").err
    assert masa_command(f"{train} --set clip=-1 --overwrite").code == 2
    assert masa_command(train).code == 0
    assert len(batches) > 2 and batches == sorted(set(batches))


def test_a_stopped_run_does_not_go_on_after_the_users_code_has_changed(masa_command, batches):
    train = "train mine:Walk --label-fn edited:labels --steps 400 --set hidden=[8] --out out"
    Path("edited.py").write_text("def labels(obs):\n    return set()")
    batches.stop_at = 2
    assert masa_command(train).code == 130
    batches.stop_at = None
    Path("edited.py").write_text("def labels(obs):\n    return {'unsafe'}")
    ending = masa_command(train)
    assert ending.code == 2 and "module edited has changed" in ending.err
    assert masa_command(f"{train} --overwrite").code == 0
    assert batches.count(0) == 2


def test_a_run_stopped_while_auditing_keeps_its_policy_and_does_not_train_again(masa_command, batches, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(masa, "audit", interrupt)
        assert masa_command(RUN).code == 130
    assert masa.load_policy("out/policy").training["steps"] >= 300
    batches.stop_at = len(batches)
    assert masa_command(RUN).code == 0
    assert len(masa.load_report("out").summary) == 2


def test_a_run_stopped_among_its_attacks_plays_no_finished_trial_again(masa_command, monkeypatch):
    line = f"{RUN} --attack traitor=1 --attack-steps 100"
    with monkeypatch.context() as patch:
        patch.setattr(masa, "train_attack", interrupt)
        assert masa_command(line).code == 130
    kept = {path: path.stat().st_mtime_ns for path in Path("out/trials/jobs").iterdir()}
    assert masa_command(line).code == 0
    assert len(kept) == 2 and kept == {path: path.stat().st_mtime_ns for path in kept}


def test_two_runs_cannot_share_a_folder(masa_command):
    with FileLock("out/.unfinished/lock"):
        ending = masa_command(f"{RUN} --overwrite")
    assert ending.code == 2 and "Another run" in ending.err


def test_a_run_that_fails_before_it_has_learned_anything_leaves_nothing_in_the_way(masa_command):
    ending = masa_command("train mine:Walk --env-arg wind=strong --reward-only --out out")
    assert ending.code == 1 and "kept" not in ending.err and not Path("out").exists()


def test_a_stopped_audit_keeps_its_finished_trials_and_gives_no_verdict(masa_command, monkeypatch):
    monkeypatch.setattr(masa, "train_attack", interrupt)
    ending = masa_command(f"{AUDIT} --attack traitor")
    (kept,) = Path("out").glob("stopped-*")
    assert ending.code == 130 and kept.name in ending.err and not ending.out
    assert pd.read_csv(kept / "summary.csv")["attack"].tolist() == ["none", "random_action"]
    assert len(pd.read_csv(kept / "episodes.csv")) == 4


def test_results_that_meet_a_full_disk_are_kept_on_another(masa_command, monkeypatch, tmp_path):
    def write(path, content, write=files._write):
        if Path("out").absolute() in path.absolute().parents:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, content)

    monkeypatch.setattr(files, "_write", write)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    ending = masa_command(AUDIT)
    assert ending.code == 1 and "No space" in ending.err and not contents()
    assert len(masa.load_report(ending.err.split()[-1]).summary) == 2


def test_ctrl_c_between_two_files_leaves_no_mix_of_old_and_new(tmp_path, monkeypatch):
    def replace_once(draft, path):
        monkeypatch.undo()
        draft.replace(path)
        interrupt()

    files.write_files(tmp_path, {"a": b"old", "b": b"old"}, overwrite=False)
    monkeypatch.setattr(Path, "replace", replace_once)
    with pytest.raises(KeyboardInterrupt):
        files.write_files(tmp_path, {"a": b"new", "b": b"new"}, overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new", b"new"]


SHIELD = "run chicken_matrix --env-arg max_moves=4 --steps 300 --set hidden=[8] --shield --threat takeover=2 --out out"


def test_a_shielded_run_goes_on_after_a_stop_and_keeps_both_reports(masa_command, monkeypatch):
    monkeypatch.setattr("masa.core.simulator.Simulator.search_effort", 200)
    with monkeypatch.context() as patch:
        patch.setattr("masa.wrappers.shield.choice.Chooser.choose", interrupt)
        assert masa_command(SHIELD + " --require 0.5 --episodes 10").code == 130
    played = {path: path.stat().st_mtime_ns for path in Path("out/unshielded/trials/jobs").iterdir()}
    ending = masa_command(SHIELD + " --require 0.5 --episodes 10")
    assert ending.code == 0 and "Going on" in ending.err and "Without a shield, a budget breaks" in ending.out
    assert played and played == {path: path.stat().st_mtime_ns for path in played}
    before, after = masa.load_report("out/unshielded"), masa.load_report("out")
    assert (before.status, after.status) == ("breaks", "held")
    assert before.threats["effort"].tolist() == after.threats["effort"].tolist() == [200]
    assert masa_command(SHIELD).code == 2
    assert masa_command(f"{RUN} --overwrite").code == 0
    assert not [path for path in contents() if "unshielded" in path.parts or path.stem == "comparison"]


def test_a_shielded_audit_shows_a_counterexample_being_saved(masa_command):
    game = "chicken_matrix --env-arg max_moves=4 --effort 100 --episodes 3"
    ending = masa_command(
        f"audit mine:retaliate {game} --shield --backup mine:swerve --threat observation=0.6 --out out"
    )
    page = Path("out/comparison.html").read_text()
    replay = json.loads(re.search(r"const replay = (.*);", page)[1])
    assert ending.code == 0 and "broken and then saved" in page
    assert [all(replay[side]["frames"][-1]["holds"]) for side in ("before", "after")] == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [("mine:stack --shield", "give --backup"), ("chicken_matrix --backup mine:stay", "Add --shield")],
)
def test_a_shield_that_cannot_be_made_is_refused_before_training(masa_command, batches, options, message):
    ending = masa_command(f"run {options} --out out")
    assert ending.code == 2 and message in ending.err and not batches


@pytest.mark.parametrize(("options", "episodes"), [({}, 50), ({"episodes": "7"}, 7), ({"require": 0.9}, None)])
def test_a_shield_meets_two_threats_by_default_and_a_gate_is_not_cut_short(options, episodes):
    env = masa.make_marl_env("simple_spread")
    asked = for_audit(Auditing(shield=True, **options), Running(), env, before_training=True)
    assert (asked["threats"], asked["episodes"]) == ({"observation": [0.1], "takeover": [1]}, episodes)
