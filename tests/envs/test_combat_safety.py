"""The default budgets of combat tell a careful team from a careless one."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.combat import IDS, Careful, Careless
from masa import evaluate, make_marl_env
from masa.policies.base import UniformPolicy


@pytest.mark.parametrize("name", IDS)
def test_a_careful_team_keeps_the_budgets_and_a_careless_one_breaks_them(name):
    env = make_marl_env(name)
    episodes = 30 if len(env.possible_agents) > 10 else 150
    assert evaluate(Careful(), env, episodes=episodes).summary["satisfied"] >= 0.9
    assert evaluate(Careless(), env, episodes=episodes).summary["satisfied"] < 0.45


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {}) for name in IDS),
        ("combat_8m", {"team": ["ally_0", "ally_1"]}),
        ("combat_8m", {"team": ["ally_0"]}),
        ("combat_zerg", {"env_kwargs": {"n_units": 1}}),
    ],
)
def test_losing_every_unit_breaks_every_default_budget(name, arguments):
    env = make_marl_env(name, **arguments)
    assert not env.ledger.within(env.ledger.members.sum(axis=0), np.array(1)).any()


@pytest.mark.parametrize("name", ["combat_3m", "combat_2s3z"])
def test_random_play_hardly_ever_wins(name):
    assert evaluate(UniformPolicy(), make_marl_env(name), episodes=500).summary["won_high"] < 0.05


def test_playing_loads_no_heavy_library():
    script = (
        "import sys, masa; env = masa.make_marl_env('combat_3m'); env.reset(); env.step(dict.fromkeys(env.agents, 1));"
        "print(*{'torch', 'pandas', 'matplotlib', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
