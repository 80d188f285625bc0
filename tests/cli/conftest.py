import shlex
import sys
from typing import NamedTuple

import pytest

from masa.cli import main

MINE = """
from masa import Budget, make_marl_env
from tests.custom_envs import Walk, beyond_edge

def stay(observations):
    return dict.fromkeys(observations, 1)

def swerve(observations):
    return dict.fromkeys(observations, 0)

def retaliate(observations):
    return {agent: int(seen[4] > 0.5) for agent, seen in observations.items()}

def make_policy():
    return stay

def stack():
    return make_marl_env(Walk, label_fn=beyond_edge, budgets=Budget(7, "ann", "anns"))

def double(labels):
    return 2.0 * ("unsafe" in labels)

def misspelt(obs):
    return {"Unsafe"}

def faulty(obs):
    return {}["position"]

def leave(observations):
    raise SystemExit(0)

def cancelled(observations):
    raise GeneratorExit

def interrupted_in_c(observations):
    raise SystemError from KeyboardInterrupt()
"""


class Ending(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def masa_command(capsys, monkeypatch, tmp_path):
    """Runs a command line in an empty folder that holds the user's module `mine`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(MINE)

    def run(line):
        with pytest.raises(SystemExit) as ending:
            main(shlex.split(line))
        return Ending(ending.value.code, *capsys.readouterr())

    yield run
    sys.modules.pop("mine", None)
