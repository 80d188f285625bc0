"""MASA-Safe-RL's tutorial on constrained Markov games runs as it is written there."""

import subprocess
import sys

import pytest

from masa.common.constraints.multi_agent.cmg import ConstrainedMarkovGameEnv
from masa.common.labelled_pz_env import LabelledParallelEnv
from masa.envs import ChickenMatrix

pytestmark = pytest.mark.filterwarnings("error")

TUTORIAL = """
from masa.common.constraints.multi_agent.cmg import Budget
from masa.common.utils import make_marl_env
env = make_marl_env(
"chicken_matrix",
"cmg",
env_kwargs={"max_moves": 3},
budgets=[
Budget(amount=1.0, agents=("player_0",), name="player_0_budget"),
Budget(amount=1.0, agents=("player_1",), name="player_1_budget"),
Budget(amount=1.5, agents=("player_0", "player_1"), name="shared"),
],
)
obs, infos = env.reset(seed=0)
obs, rewards, terminations, truncations, infos = env.step(
{"player_0": action_0, "player_1": action_1}
)
env.constraint_step_metrics()
env.constraint_episode_metrics()
"""


def run(action_0, action_1):
    names = {"action_0": action_0, "action_1": action_1}
    exec(TUTORIAL, names)
    return names["env"], names["infos"]


def test_the_stack_is_the_game_then_labels_then_budgets():
    env, _ = run(0, 0)
    assert [type(env), type(env.env), type(env.env.env)] == [
        ConstrainedMarkovGameEnv,
        LabelledParallelEnv,
        ChickenMatrix,
    ]


def test_a_notebook_shows_the_layers_of_a_stack():
    env, _ = run(0, 0)
    assert repr(env) == "<ConstrainedMarkovGameEnv<LabelledParallelEnv<ChickenMatrix>>>"
    assert str(env) == env.metadata["name"]


def test_a_safe_script_costs_nothing():
    env, _ = run(0, 0)
    assert env.step({"player_0": 1, "player_1": 0})[1] == {"player_0": 3, "player_1": 1}
    expected = {"player_0_cost": 0, "player_1_cost": 0, "shared_cum_cost": 0, "shared_satisfied": 1, "satisfied": 1}
    assert expected.items() <= env.constraint_step_metrics().items()


def test_one_crash_keeps_both_own_budgets_and_breaks_the_shared_one():
    env, infos = run(1, 1)
    assert {"crash", "unsafe", "straight_straight"} <= infos["player_0"]["labels"]
    episode = {"shared_cum_cost": 2, "shared_satisfied": 0, "satisfied": 0}
    step = {"shared_cost": 2}
    for agent in env.possible_agents:
        episode |= {f"{agent}_{key}": 1 for key in ("cum_cost", "budget_cum_cost", "budget_satisfied")}
        step |= {f"{agent}_{key}": 1 for key in ("cost", "violation", "budget_cost")}
    assert env.constraint_episode_metrics() == episode
    assert env.constraint_step_metrics() == episode | step
    assert {type(value) for value in env.constraint_step_metrics().values()} == {float}


def test_a_fresh_interpreter_gives_no_warning_and_loads_no_heavy_library():
    heavy = "import sys; print(sorted({'numba', 'torch', 'pandas', 'matplotlib', 'PIL'} & set(sys.modules)))"
    code = f"action_0 = action_1 = 1\n{TUTORIAL}\n{heavy}"
    result = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True)
    assert (result.stdout.strip(), result.stderr) == ("[]", "")
