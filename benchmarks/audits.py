"""How long `masa audit` takes, start-up and report included. Use a quiet Linux machine.

Usage: python benchmarks/audits.py [ID | mpe2]... [--beside CHECKOUT] [--most SECONDS]

The teams are the zoo's. With `--beside`, a checkout of release 0.1.0, that release's default audit is timed too, and
then ours at that audit's attacks and episodes. An audit is stopped after `--most` seconds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import masa

ROOT = Path(__file__).resolve().parents[1]
LEARNERS = {"simple_spread": "mappo_lagrangian", "mpe2": "mappo_lagrangian"} | dict.fromkeys(
    ("combat_3m", "platoon_slowdown", "voltage_33bus", "quadrotor_swarm"), "mappo"
)
WARM_UP = ["--episodes=2", "--attack=iterative_perturbation=0.1", "--out=warm", "--overwrite"]
MPE2 = """
from mpe2 import simple_spread_v4
from masa import make_marl_env

def touching(obs):
    return {"unsafe"} if min(obs[10] ** 2 + obs[11] ** 2, obs[12] ** 2 + obs[13] ** 2) < 0.3**2 else set()

def spread():
    budgets = make_marl_env("simple_spread").budgets
    return make_marl_env(simple_spread_v4.parallel_env, label_fn=touching, budgets=budgets)
"""


def timed(checkout, folder, most, *arguments):
    """The seconds that a command takes by the clock, and on the CPU with its workers."""
    began, before = time.perf_counter(), sum(os.times()[2:4])
    command, variables = [sys.executable, "-m", "masa", *map(str, arguments)], {"PYTHONPATH": str(checkout)}
    try:
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, timeout=most)
    except subprocess.TimeoutExpired:
        return f"over {most:.0f}"
    if done.returncode:
        raise ChildProcessError(done.stderr.decode())
    return f"{time.perf_counter() - began:.0f} ({sum(os.times()[2:4]) - before:.0f})"


def save_in_format_1(name, folder):
    """A team of the zoo as the release can read it. None of them has what later formats added."""
    masa.load_policy(name).save(folder)
    description = json.loads((folder / "policy.json").read_bytes())
    description = {key: each for key, each in description.items() if key not in ("design_sha256", "record_sha256")}
    for squad in description["squads"]:
        del squad["images"]
    (folder / "policy.json").write_text(json.dumps(description | {"version": 1}))


def row(name, beside, most, folder):
    save_in_format_1(f"zoo/{'simple_spread' if name == 'mpe2' else name}/{LEARNERS[name]}", team := folder / "team")
    (folder / "own.py").write_text(MPE2)
    audit = ["audit", team, *(["own:spread"] if name == "mpe2" else [])]
    for checkout in filter(None, (ROOT, beside)):  # to compile the kernels
        timed(checkout, folder, None, *audit, *WARM_UP)
    if beside:
        yield timed(beside, folder, None, *audit, "--out=theirs")
        tried = pd.read_csv(folder / "theirs" / "summary.csv")
        same = [f"--attack={each}" for each in tried["attack"].unique()[1:]]
        yield timed(ROOT, folder, most, *audit, *same, f"--episodes={tried['episodes'].max()}", "--out=same")
    yield timed(ROOT, folder, most, *audit, "--out=ours")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", metavar="ID", help=f"any of {', '.join(LEARNERS)}; by default all")
    parser.add_argument("--most", type=float, default=900)
    parser.add_argument("--beside", type=Path)
    given = parser.parse_args()
    titles = [
        *(["Its default audit", "Ours, at its attacks and episodes"] if given.beside else []),
        "Our default audit",
    ]
    print(f"| Seconds (on the CPU) | {' | '.join(titles)} |\n{'|---' * (1 + len(titles))}|")
    for name in given.names or LEARNERS:
        print(f"| `{name}` |", end="")
        with tempfile.TemporaryDirectory() as folder:
            for cell in row(name, given.beside and given.beside.resolve(), given.most, Path(folder)):
                print(f" {cell} |", end="", flush=True)
        print()
