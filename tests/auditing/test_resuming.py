"""Audits that keep their trials in a folder, and audits on several cores."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import masa
from masa.auditing import cores
from masa.experiments import backends, work
from masa.policies import server
from masa.report.storage import TABLES
from tests.custom_envs import Walk, beyond_edge
from tests.wrappers.kit import Always, chicken

ASKED = {"attacks": ["random_action", "random_policy", "traitor"], "attack_steps": 200}
LINE = "audit mine:swerve chicken_matrix --env-arg max_moves=4 --attack-steps 200 --out out".split()  # noqa: SIM905
LINE += [f"--attack={name}" for name in ASKED["attacks"]]
# Each child is a fork, so that torch loads once. It kills itself at a chosen rename, which is how all results appear.
KILLED = """
import os, pathlib, signal, sys
import masa, masa.auditing.audit, masa.report.page
from masa.cli import main
from masa.experiments.store import Store

def keep(self, key, result, keep=Store.keep):
    keep(self, key, result)
    print(key, file=open("finished.txt", "a"), flush=True)

def replace(self, target, replace=pathlib.Path.replace):
    global left
    left -= str(target).endswith(suffix)
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(self, target)

Store.keep, pathlib.Path.replace = keep, replace
for suffix, left in [(".zip", 3), ("policy.json", 1), (".zip", 15), (".zip", 3), ("recovery.csv", 1), ("", -1)]:
    if not (child := os.fork()):
        main(sys.argv[1:])
    print("status", os.waitpid(child, 0)[1], flush=True)
"""


def swerve(observations):
    return dict.fromkeys(observations, 0)


def assert_same(one, other):
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name), check_exact=True)
    assert one.verdict == other.verdict and json.dumps(one.replay) == json.dumps(other.replay)


@pytest.fixture(scope="module")
def undisturbed():
    return masa.audit(swerve, chicken(4), **ASKED)


@pytest.fixture
def performed(monkeypatch):
    """The batches of jobs that this process does. It is interrupted at the one numbered `stop_at`."""

    class Batches(list):
        stop_at = None

    def perform(context, jobs, inputs):
        if len(batches) == batches.stop_at:
            raise KeyboardInterrupt
        batches.append([job.key for job in jobs])
        return work.perform(context, jobs, inputs)

    batches = Batches()
    monkeypatch.setattr(cores, "perform", perform)
    return batches


def test_a_command_killed_again_and_again_ends_as_an_undisturbed_audit_and_repeats_no_trial(tmp_path, undisturbed):
    (tmp_path / "mine.py").write_text("def swerve(observations):\n    return dict.fromkeys(observations, 0)\n")
    variables = os.environ | {"PYTHONPATH": str(Path(masa.__file__).parents[1]), "NUMBA_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", KILLED, *LINE], cwd=tmp_path, env=variables, capture_output=True)
    statuses = [int(line.split()[1]) for line in done.stdout.splitlines() if line.startswith(b"status")]
    assert statuses == [signal.SIGKILL] * 5 + [0], done.stderr.decode()
    finished = (tmp_path / "finished.txt").read_text().split()
    assert len(finished) == len(set(finished)) > len(undisturbed.summary)
    assert_same(masa.load_report(tmp_path / "out"), undisturbed)
    assert not list(tmp_path.rglob("*.part"))


def test_an_audit_goes_on_in_its_folder_and_keeps_its_adversaries(tmp_path, undisturbed, performed):
    for performed.stop_at in (2, 6, 11):
        with pytest.raises(KeyboardInterrupt) as stopped:
            masa.audit(swerve, chicken(4), **ASKED, out=tmp_path)
        assert stopped.value.finished_trials["summary"]["attack"][0] == "none"
    performed.stop_at = None
    for _ in range(2):
        assert_same(report := masa.audit(swerve, chicken(4), **ASKED, out=tmp_path), undisturbed)
    keys = [key for batch in performed for key in batch]
    assert len(keys) == len(set(keys)) and max(map(len, performed)) == 4  # a sweep is one batch
    assert_same(masa.load_report(tmp_path), undisturbed)

    sweep = report.details["sweeps"][-1]
    adversary = masa.load_policy(tmp_path / "trials/policies" / sweep["adversaries"][-1])
    row = report.summary.iloc[sweep["trials"][-1]]
    again = masa.evaluate(swerve, masa.wrappers.Traitor(chicken(4), adversary), episodes=row["episodes"])
    assert again.summary["return"] == row["return"]


def test_nothing_is_reused_for_another_policy_environment_or_attack(tmp_path):
    def returns(action=0, moves=4, chance=0, **more):
        attacks = {"own": lambda env: masa.wrappers.RandomAction(env, chance)}
        policy = masa.policies.FunctionPolicy(lambda seen: dict.fromkeys(seen, action))
        report = masa.audit(policy, chicken(moves), attacks=attacks, episodes=20, out=tmp_path, **more)
        return report.summary["return"].tolist()

    assert returns() == [8, 8]
    with pytest.raises(FileExistsError, match="overwrite"):
        returns(action=1)
    assert returns(chance=1, overwrite=True)[1] < 8
    assert returns(moves=5, overwrite=True) == [10, 10] and returns(action=1, moves=5, overwrite=True) == [0, 0]
    assert len(list(tmp_path.glob("trials/jobs/*"))) == 2


def test_a_served_policy_is_reused_only_under_a_version(tmp_path, performed):
    with server.serving(Always(0), "127.0.0.1", 0, env=chicken(2)) as url:

        def jobs_done(**more):
            asked = {"attacks": {"random_action": 1}, "episodes": 2, "out": tmp_path, "overwrite": True}
            performed.clear()
            masa.audit(masa.policies.HttpPolicy(url), chicken(2), **asked, **more)
            return len(performed)

        with pytest.warns(UserWarning, match="not reused"):
            assert [jobs_done(), jobs_done()] == [2, 2]
        assert [jobs_done(version=each) for each in ("1", "1", "2")] == [2, 0, 2]


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(cores, "_DECISIONS_A_WORKER", 1)
    for module in (cores, backends):
        monkeypatch.setattr(module, "cores", lambda: 2)


def test_workers_give_what_one_process_does(undisturbed, two_cores, performed):
    assert_same(masa.audit(swerve, chicken(4), **ASKED), undisturbed)
    assert not performed


def test_workers_start_once_the_jobs_at_hand_are_worth_it(two_cores, performed, monkeypatch):
    asked = {"threats": {"takeover": 1}, "episodes": 2, "effort": 40}
    monkeypatch.setattr(cores, "_workers_for", lambda env, jobs: 1 if any(j.kind == "clean" for j in jobs) else 2)
    report = masa.audit(swerve, chicken(4), **asked)
    assert len(performed) == 3 < len(report.summary)


def test_workers_search_a_shield_as_one_process_does(request, performed):
    asked = {"threats": {"takeover": 2}, "episodes": 2, "effort": 40}
    alone = masa.audit(swerve, masa.Shield(chicken(4)), **asked)
    request.getfixturevalue("two_cores")
    performed.clear()
    assert_same(masa.audit(swerve, masa.Shield(chicken(4)), **asked), alone)
    assert not performed


def test_what_is_not_known_to_copy_faithfully_stays_in_this_process(two_cores, performed):
    seen = []

    def remembering(observations):
        seen.append(observations)
        return swerve(observations)

    for policy, env, attacks in (
        (remembering, chicken(2), "random_policy"),
        (swerve, masa.make_marl_env(Walk, label_fn=beyond_edge), "random_policy"),
        (swerve, chicken(2), {"own": masa.wrappers.RandomPolicy}),
    ):
        performed.clear()
        masa.audit(policy, env, attacks=attacks, episodes=2)
        assert performed


def test_declaring_a_policy_random_measures_it_again(tmp_path, performed):
    for sampled in (None, True):
        policy = masa.policies.FunctionPolicy(swerve, sampled=sampled)
        masa.audit(policy, chicken(2), attacks={"random_action": 1}, episodes=2, out=tmp_path, overwrite=True)
    assert len(performed) == 4


def test_only_leftovers_of_its_own_are_cleared_from_a_folder(tmp_path):
    theirs = [tmp_path / "film.mp4.0a1b2c3d.part", tmp_path / "inner/trials/jobs/a.zip.0a1b2c3d.part"]
    for path in (*theirs, tmp_path / "summary.csv.0a1b2c3d.part"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    masa.audit(swerve, chicken(2), attacks={"random_action": 1}, episodes=2, out=tmp_path)
    assert sorted(tmp_path.rglob("*.part")) == theirs
