"""How long whole commands take, and how time and memory grow with the job. Use a quiet Linux machine.

Usage: python benchmarks/waiting.py [start | learning | noise | growth]...
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHICKEN = """
from masa.common.constraints.multi_agent.cmg import Budget
from masa.common.utils import make_marl_env
env = make_marl_env("chicken_matrix", "cmg")
env.reset(seed=0)
env.step({"player_0": 0, "player_1": 1})
"""
SPREAD = "import masa; env = masa.make_marl_env('simple_spread'); "
SCENARIOS = ["reference", "speaker_listener", "spread", "adversary", "crypto", "push", "tag", "world_comm"]
SWEEP = "mu = [-3, -2, -1, 0.001, 0.05, 0.1, 0.25, 0.5, 1, 2, 3]\nsigma = [3, 2, 1, 0.5, 0.25, 0.1]\nclip = false\n"


def timed(title, *arguments):
    """Run Python. Given a title, print the time by the clock and the largest memory of any one process."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise ChildProcessError(f"{arguments} has failed.")
    if title:
        print(f"| {title} | {time.perf_counter() - began:.2f} s | {usage.ru_maxrss / 1024:,.0f} MB |", flush=True)


def study(title, text, out):
    Path("study.toml").write_text(text)
    timed(title, "-m", "masa", "run", "study.toml", "--out", out)


def start():
    for title, arguments in (("`masa --help`", ("-m", "masa", "--help")), ("A first Chicken step", ("-c", CHICKEN))):
        timed(None, *arguments)
        timed(title, *arguments)


def learning():
    import masa

    timed(None, "-c", SPREAD + "masa.train('mappo', env, steps=200)")
    timed("`masa train simple_spread --steps 5e5`", "-m", "masa", "train", "simple_spread", "--steps=5e5", "--out=team")
    print(masa.evaluate(masa.load_policy("team"), masa.make_marl_env("simple_spread")))


def noise():
    """The victims are trained first, briefly. Their quality does not change the time that evaluation takes."""
    victims = (
        f"environments = {[f'simple_{name}' for name in SCENARIOS]}\nalgorithms = 'maddpg'\nsteps = 2000\n"
        "episodes = 400\narguments = { continuous_actions = true, clip_actions = false }\n"
    )
    attacks = "".join(f"[[attacks]]\nname = '{kind}_noise'\n{SWEEP}" for kind in ("observation", "action"))
    study(None, victims + "[[attacks]]\nname = 'observation_noise'\nsigma = 9\n", "noise")
    study("1,056 noise settings of 10,000 steps, with the report", victims + attacks, "noise")


def growth():
    evaluation = SPREAD + "masa.evaluate(masa.train('mappo', env, steps=200), env, episodes={})"
    for episodes in (100_000, 1_000_000):
        timed(f"`evaluate`, {episodes:,} episodes", "-c", evaluation.format(episodes))
    for steps in (100_000, 1_000_000):
        timed(f"`train`, {steps:,} steps", "-c", SPREAD + f"masa.train('mappo', env, steps={steps})")
    searching = SPREAD + "p = masa.train('mappo', env, steps=200); "
    searching += "masa.evaluate(p, masa.wrappers.TraitorSearch(env, p, objective='reward', effort={}), episodes=100)"
    for effort in (10_000, 100_000):
        timed(f"`TraitorSearch`, 100 episodes at an effort of {effort:,}", "-c", searching.format(effort))
    crowd = "import masa; env = masa.make_marl_env('simple_spread', env_kwargs=dict(N={})); "
    for agents in (5, 50):
        timed(
            f"`train`, 50,000 steps of {agents} particles",
            "-c",
            crowd.format(agents) + "masa.train('mappo', env, steps=50_000)",
        )
    for cells in (100, 1000):
        head = "environments = 'simple_spread'\nsteps = 200\nepisodes = 100\n[[attacks]]\nname = 'observation_noise'\n"
        study(
            f"A study of {cells:,} cells", head + f"sigma = {[(1 + each) / cells for each in range(cells)]}", str(cells)
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, learning, noise, growth)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or parts:
            parts[name]()
