"""Windows and macOS, as far as Linux can stand in for them: `tests/systems` takes away what they lack."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import torch
from torch.overrides import TorchFunctionMode

import masa
from tests.studies.test_processes import has_ended, wait_for

ROOT = Path(__file__).parents[1]
MAIN_JOB = """
import os, masa, psutil
from masa.cli import main
from tests.engines import Drifting

def masa_runs(line):
    try:
        main(line.split())
    except SystemExit as ending:
        assert ending.code == 0, line

for unix_only in ("import fcntl", "import os; os.sysconf", "import os; os.fork", "import signal; signal.SIGKILL"):
    try:
        exec(unix_only, {"__name__": "masa.test"})
    except (AttributeError, ImportError):
        continue
    raise AssertionError(unix_only)

env = masa.make_marl_env("chicken_matrix", env_kwargs={"max_moves": 4})
masa.evaluate(masa.train("qmix", env, steps=256, hidden=[8]), env, episodes=2)
masa_runs("run chicken_matrix --env-arg max_moves=4 --steps 128 --attack random_action=1 --episodes 5 --out audit")
masa_runs("compare audit audit --out audit")
masa_runs("run study.toml --workers 1 --out study")
masa_runs("report audit")
engine = Drifting()
engine.reset(seed=0)
assert psutil.Process().children()
engine.close()
assert not psutil.Process().children()
"""
STUDY = """
environments = "chicken_matrix"
arguments.max_moves = 4
episodes = 5
policies = "audit"
attacks = { name = "random_action", probability = 1 }
"""
ORPHAN = """
import sys, time
from masa.adapters.workers import Worker

def start_an_engine():
    import os, subprocess, sys
    return os.getpid(), subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"]).pid

worker = Worker()
processes = worker.call(start_an_engine)
if sys.argv[1] == "busy":
    worker.send([(time.sleep, [600])])
print(*processes, flush=True)
time.sleep(600)
"""
SUMO_FILE = """
import subprocess, sys
from masa.envs.traffic.memory_file import MemoryFile

file = MemoryFile(b"roads")
assert sys.argv[1] == "linux" or not file.path.is_relative_to("/dev")
twice = f"a, b = (open({str(file.path)!r}).read() for _ in 'ab'); open({str(file.path)!r}, 'w').write(a + b)"
subprocess.run([sys.executable, "-S", "-c", twice], pass_fds=file.inherited, check=True)
assert file.read() == b"roadsroads"
"""


@pytest.fixture
def temporary():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is too long a path for a socket
        yield folder


def on(system, temporary):
    paths = os.pathsep.join(map(str, [ROOT / "tests/systems", ROOT]))
    return os.environ | {"PRETEND": system, "PYTHONPATH": paths, "TMPDIR": temporary}


def test_the_main_job_makes_no_unix_only_call(tmp_path, temporary):
    (tmp_path / "study.toml").write_text(STUDY)
    subprocess.run([sys.executable, "-c", MAIN_JOB], cwd=tmp_path, env=on("win32", temporary), check=True)
    tables = masa.load_report(tmp_path / "audit").summary, masa.load_results(tmp_path / "study").summary
    assert tables[0]["return"].tolist() == tables[1]["return"].tolist()


@pytest.mark.parametrize("system", ["win32", "darwin"])
@pytest.mark.parametrize("state", ["busy", "idle"])
def test_a_worker_and_what_it_started_end_with_a_killed_parent(system, state, temporary):
    command = [sys.executable, "-c", ORPHAN, state]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=on(system, temporary)) as parent:
        started = [psutil.Process(int(each)) for each in parent.stdout.readline().split()]
        parent.kill()
    assert len(started) == 2
    wait_for(lambda: all(map(has_ended, started)))


@pytest.mark.parametrize("system", ["linux", "darwin", "win32"])
def test_another_program_can_read_a_file_for_sumo_twice_and_none_is_left(system, temporary):
    subprocess.run([sys.executable, "-c", SUMO_FILE, system], env=on(system, temporary), check=True)
    assert not os.listdir(temporary)


def test_a_device_without_float64_is_refused_before_training():
    class LikeMps(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if (kwargs := kwargs or {}).get("device") == "cpu:0" and kwargs.get("dtype") == torch.float64:
                raise TypeError("the MPS framework doesn't support float64")
            return function(*args, **kwargs)

    with LikeMps(), pytest.raises(ValueError, match=r"not available here .*float64.*device='cpu'"):
        masa.train("qmix", masa.make_marl_env("chicken_matrix"), steps=64, device="cpu:0")
