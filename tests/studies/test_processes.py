"""Real workers, a real cluster on loopback, and SIGKILL."""

import contextlib
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import masa
from masa.adapters.workers import Worker, WorkerError
from masa.cli import main
from masa.core.progress import progress_bar
from masa.experiments.backends import Local

ROOT = Path(__file__).parents[2]
STUDY = """
environments = "chicken_matrix"
arguments.max_moves = 4
seeds = [0, 1, 2]
steps = 1000
episodes = 20
settings = { hidden = 8, epochs = 1 }
attacks = { name = "mine:shove", chance = [0.25, 0.5, 1] }
"""


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def started(*arguments, cwd=None, **variables):
    env = os.environ | {"PYTHONPATH": str(ROOT), **variables}
    with subprocess.Popen([sys.executable, *arguments], cwd=cwd, env=env) as process:
        try:
            yield process
        finally:
            process.kill()


def outcome(folder):
    files = [Path(folder, "summary.csv"), *Path(folder).glob("policies/*/policy.safetensors")]
    return {path.relative_to(folder): path.read_bytes() for path in files}


@functools.cache
def _outcome_in_this_process():
    assert masa.run_study("study.toml", "undisturbed").complete
    return outcome("undisturbed")


@pytest.fixture
def undisturbed(desk):
    Path("study.toml").write_text(STUDY)
    return _outcome_in_this_process()


def test_a_worker_lasts_from_job_to_job_and_its_death_fails_only_its_own(tmp_path):
    with contextlib.closing(Local("", tmp_path, 1, 3)) as pool:
        first = pool.call("os:getpid")
        with pytest.raises(FileNotFoundError):
            pool.call("os:stat", "absent")
        assert [pool.call("os:getenv", name) for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")] == ["3", "1"]
        assert pool.call("os:getpid") == first
        for call, cause in ((("sys:exit", 0), "exit status 0"), (("signal:raise_signal", 9), "signal 9")):
            with pytest.raises(WorkerError, match=cause):
                pool.call(*call)
        second = psutil.Process(pool.call("os:getpid"))
    assert has_ended(second)


def test_a_killed_study_leaves_no_worker_and_ends_as_an_undisturbed_one(undisturbed):
    def finished():
        return {path: path.stat().st_mtime_ns for path in Path("out/jobs").glob("*.zip")}

    kept = {}
    for workers, stall in (("2", "0.25"), ("1", "1")):  # jobs of that strength never end, so the kill is in time
        Path(f"stall at {stall}").touch()
        with started("-m", "masa", "run", "study.toml", "--out", "out", "--workers", workers) as run:
            wait_for(lambda: len(finished()) > len(kept) or run.poll() is not None)
            children = psutil.Process(run.pid).children(recursive=True)
        assert len(children) == int(workers)
        wait_for(lambda: all(map(has_ended, children)))  # noqa: B023
        Path(f"stall at {stall}").unlink()
        assert kept.items() <= finished().items()
        kept.update(finished())
        assert not masa.load_results("out").complete
    assert len(masa.run_study("study.toml", "out").ran) == 15 - len(kept)
    assert outcome("out") == undisturbed


def test_a_cluster_with_no_shared_folder_gives_the_same_results_though_a_worker_is_killed(
    undisturbed, tmp_path_factory
):
    from distributed import LocalCluster

    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (fuse := elsewhere / "fuse").touch()
    here = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(
            LocalCluster(n_workers=0, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **here)
        )
        command = ["-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--host", "127.0.0.1", "--no-nanny"]
        command += ["--nthreads", "1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        variables = {"FUSE": str(fuse), "TMPDIR": str(elsewhere)}
        workers = [stack.enter_context(started(*command, cwd=elsewhere, **variables)) for _ in range(2)]
        wait_for(lambda: len(cluster.scheduler.workers) == 2)
        results = masa.run_study("study.toml", "out", scheduler=cluster.scheduler_address)
        (survivor,) = (each for each in workers if each.poll() is None)
        assert psutil.Process(survivor.pid).children() == []
    assert len(results.ran) == 15
    assert outcome("out") == undisturbed


def test_a_cluster_that_has_no_workers_is_not_waited_for_for_ever(desk):
    from distributed import LocalCluster

    Path("study.toml").write_text(STUDY)
    here = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=0, **here) as cluster, pytest.raises(RuntimeError, match=r"no worker for 0\.5 s"):
        masa.run_study("study.toml", "out", scheduler=cluster, wait=0.5)
    with pytest.raises(ValueError, match="needs a scheduler"):
        masa.run_study("study.toml", "out", wait=1)


def test_a_worker_that_crashes_says_where(tmp_path, capfd):
    with contextlib.closing(Local("", tmp_path, 1)) as pool, pytest.raises(WorkerError, match="Segmentation"):
        pool.call("signal:raise_signal", 11)
    assert "in _call" in capfd.readouterr().err


def test_one_switch_turns_off_the_bars_of_python_commands_and_workers(desk, monkeypatch, capfd):
    for value, bars in (("", 3), ("0", 0)):
        monkeypatch.setenv("MASA_PROGRESS", value)
        masa.train("mappo", masa.make_marl_env("chicken_matrix"), steps=64, hidden=[8], progress=True)
        shown = ["%|" in capfd.readouterr().err]
        with pytest.raises(SystemExit, match="0"):
            main(["train", "chicken_matrix", "--steps", "64", "--out", f"out{value}"])
        shown.append("%|" in capfd.readouterr().err)
        worker = Worker()
        worker.call(lambda: progress_bar(1, "Working", "", True).close())
        worker.end()
        assert sum([*shown, "%|" in capfd.readouterr().err]) == bars
