"""Time masa beside its peers, and print a Markdown table. `make bench` installs the peers and runs this.

It needs Linux and a quiet machine, and only ratios within one run mean much. Each measurement is a process of its
own. A program tries its numbers of worlds on all cores and then the best of them on one, and its best median counts.
"""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CORES = sorted(os.sched_getaffinity(0))
THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


class Side(NamedTuple):
    """A program's part in a row: a job of peers/time_<environment>.py."""

    program: str
    environment: str
    job: str
    worlds: tuple[int, ...] = ()
    arguments: tuple[tuple[str, Any], ...] = ()


class Row(NamedTuple):
    name: str
    title: str
    task: str
    sides: list[Side]
    """Ours, then the peers."""
    target: float | str = ""
    """The least ratio to the fastest peer, or words where that peer is not on PyPI. Some work has no peer."""
    one_core: bool = False
    turns: int = 1
    """Sides that are close take several turns, so that a slow spell of the machine does not decide the row."""


def ours(job, *worlds, **arguments):
    return Side("masa", "ours", job, worlds, tuple(arguments.items()))


def rows():
    particles = ("spread", "tag", "world_comm")
    for name in particles:
        jaxmarl = Side("JaxMARL", "jax", "particles", (256, 2048, 16_384))
        sides = [ours("many_worlds", 2048, 16_384), jaxmarl, Side("VMAS", "torch", "particles", (16_384, 65_536))]
        yield Row(f"worlds_{name}", f"`simple_{name}`, many worlds", f"simple_{name}", sides, 4)
    for name in ("3m", "2s3z"):
        sides = [ours("many_worlds", 1024, 4096), Side("JaxMARL's SMAX", "jax", "smax", (128, 1024))]
        yield Row(f"worlds_{name}", f"`combat_{name}`, many worlds", f"combat_{name}", sides, 5)
    for name in particles:
        sides = [ours("pettingzoo"), Side("mpe2", "plain", "mpe2")]
        yield Row(f"pettingzoo_{name}", f"`simple_{name}`, PettingZoo API", f"simple_{name}", sides, 8, True)
    sides = [ours("pettingzoo"), Side("MASA-Safe-RL", "safe", "pettingzoo")]
    yield Row("pettingzoo_chicken", "`chicken_matrix`, PettingZoo API", "chicken_matrix", sides, 1.5, True, 2)
    # Both sides run in our environment, so that the stack is the only difference.
    sides = [ours("around_mpe2"), Side("mpe2 alone", "ours", "mpe2")]
    yield Row("around_mpe2", "Our stack and noise around mpe2's spread", "simple_spread", sides, 0.8, True, 3)
    sides = [ours("evaluating_mpe2"), sides[1]]
    yield Row("evaluating_mpe2", "The same through `evaluate`", "simple_spread", sides, 0.85, True, 2)
    yield Row("ippo", "IPPO on spread", "simple_spread", [ours("ppo", algorithm="ippo")], "2 x JaxMARL")
    sides = [ours("ppo", algorithm="mappo"), Side("BenchMARL", "torch", "mappo")]
    yield Row("mappo", "MAPPO on spread", "simple_spread", sides, "3 x JaxMARL")
    for name in ("qmix", "maddpg"):
        side = ours("off_policy", algorithm=name)
        sides = [side, side._replace(program="BenchMARL", environment="torch")]
        yield Row(name, f"{name.upper()} on spread, updates", "simple_spread", sides, 2)
    yield Row("noise", "Evaluation under noise", "simple_spread", [ours("evaluation", 1024, 4096, attack="noise")])
    yield Row("pgd", "Evaluation under 10-step PGD", "simple_spread", [ours("evaluation", 512, attack="pgd")])
    for name, attack in (("observation_search", "ObservationSearch"), ("traitor_search", "TraitorSearch")):
        yield Row(name, f"`{attack}` on spread, rehearsed steps", "simple_spread", [ours("search", attack=attack)])
    yield Row("shield", "Evaluation of shielded spread", "simple_spread", [ours("shielded")])
    for name in ("mamujoco_halfcheetah_6x1", "mamujoco_ant_4x2"):
        sides = [ours("many_worlds", 64), Side("MaMuJoCo", "plain", "mamujoco")]
        yield Row(name, f"`{name}`, one core", name, sides, 2, True)
    plain = Side("pandapower", "plain", "power_flow", arguments=(("recycle", False),))
    recycling = plain._replace(program="pandapower, recycling", arguments=(("recycle", True),))
    sides = [ours("many_worlds", 1024), plain, recycling]
    yield Row("power_flow", "33-bus power flow (ours: a step of `voltage_33bus`)", "voltage_33bus", sides, 300)


def measure(side, task, worlds, threads, options):
    """The figures of one process, which is held to `threads` cores."""
    own = side.environment == "ours"
    python = sys.executable if own else options.peers.resolve() / side.environment / "bin" / "python"
    script = ROOT / "benchmarks" / "peers" / f"time_{side.environment}.py"
    # MASA-Safe-RL also imports as `masa`, so no peer may see this checkout. Cached bytecode shortens every start-up.
    variables = {"PYTHONPATH": str(ROOT) if own else "", "PYTHONDONTWRITEBYTECODE": "", "WANDB_MODE": "disabled"}
    arguments = {"task": task, **dict(side.arguments), **({"worlds": worlds} if worlds else {})}
    request = {"job": side.job, "arguments": arguments, "rounds": options.rounds, "seconds": options.seconds}
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [python, script, json.dumps(request | {"began": time.time()})],
            env=os.environ | variables | dict.fromkeys(THREAD_LIMITS, str(threads)),
            preexec_fn=lambda: os.sched_setaffinity(0, CORES[-threads:]),  # JAX obeys no limit but this
            cwd=folder,
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise ChildProcessError(f"{side.program} failed on {task} with status {done.returncode}:\n{done.stderr}")
    found = {"program": side.program, "worlds": worlds, "threads": threads} | json.loads(done.stdout.splitlines()[-1])
    return found | {"rate": statistics.median(found["rates"] or [0])}


def fastest(results):
    return max(results, key=lambda result: result["rate"])


def search(side, row, options):
    """The measurements of one side, at each setting worth trying."""
    threads = 1 if row.one_core else len(CORES)
    results = [measure(side, row.task, worlds, threads, options) for worlds in side.worlds or [None]]
    if threads > 1:
        results.append(measure(side, row.task, fastest(results)["worlds"], 1, options))
    return results


def run(row, options):
    """For each side, all of its measurements."""
    own = row.sides[0]
    # This fills the cache of compiled kernels, which a user does once.
    measure(own, row.task, min(own.worlds, default=None), 1, argparse.Namespace(rounds=0, seconds=0))
    results = [[] for _ in row.sides]
    for side, found in list(zip(row.sides, results, strict=True)) * row.turns:
        found += search(side, row, options)
    return results


def rounded(number):
    return f"{float(f'{number:.3g}'):,.10g}"


def line(*cells):
    return "| " + " | ".join(cells) + " |"


def comparison(row, results):
    own, *peers = map(fastest, results)
    listed = "; ".join(f"{peer['program']} {rounded(peer['rate'])}" for peer in peers)
    ratio = own["rate"] / fastest(peers)["rate"] if peers else None
    if isinstance(row.target, str):
        verdict = row.target, row.target and "timed by hand"
    else:
        verdict = rounded(row.target), "yes" if ratio >= row.target else "**no**"
    return line(row.title, rounded(own["rate"]), listed, rounded(ratio) if peers else "", *verdict)


def details(row, results):
    for index, best in enumerate(map(fastest, results)):
        settings = f"{best['worlds']:,}" if best["worlds"] else "", str(best["threads"])
        costs = f"{best['start_up']:.1f}", f"{best['peak_bytes'] / 1e6:,.0f}"
        yield line("" if index else row.title, best["program"], *settings, *costs)


def hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {len(CORES)} cores, Python {platform.python_version()}"


def report(measured):
    print(line("Work", "`masa`, a second", "Peers, a second", "Ratio to the fastest", "Target", "Met"))
    print("|---" * 6 + "|", *(comparison(row, results) for row, results in measured), "", sep="\n")
    print(line("Work", "Program", "Best worlds", "Best threads", "Start-up, s", "Peak memory, MB"))
    print("|---" * 6 + "|", *(text for row, results in measured for text in details(row, results)), "", sep="\n")
    versions = {" ".join(pair) for _, results in measured for side in results for pair in side[0]["versions"].items()}
    print(f"{hardware()}. {', '.join(sorted(versions))}.")


def main():
    known = {row.name: row for row in rows()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--peers", type=Path, default=ROOT / ".peers", help="the folder of the peers' environments")
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds in each measurement, after one to warm up")
    parser.add_argument("--seconds", type=float, default=0.25, help="the least length of a round")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / time.strftime("speed-%Y%m%d-%H%M%S.json"))
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in known]:
        parser.error(f"There is no row {unknown[0]!r}. Choose from {', '.join(known)}.")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1.")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    measured, failed = [], []
    for name in options.rows or known:
        began = time.perf_counter()
        try:
            measured.append((known[name], run(known[name], options)))
        except (ChildProcessError, FileNotFoundError) as error:
            # With a side missing, a ratio to the fastest peer could flatter us, so the whole row goes.
            failed.append(name)
            print(error, file=sys.stderr)
            continue
        print(f"{comparison(*measured[-1])} in {time.perf_counter() - began:.0f} s", file=sys.stderr)
        raw = {"version": 1, "hardware": hardware(), "rounds": options.rounds, "seconds": options.seconds}
        options.out.write_text(json.dumps(raw | {"rows": {row.name: found for row, found in measured}}, indent=1))
    if measured:
        report(measured)
        print(f"The raw figures are in {options.out}.", file=sys.stderr)
    if failed:
        sys.exit(f"These rows failed and are left out: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
