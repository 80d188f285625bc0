"""A tiny study, a user's module, and results made by hand."""

import math

import pandas as pd

from masa.experiments.jobs import Result, key_of
from masa.studies.folder import StudyFolder

TINY = {
    "environments": [{"name": "chicken_matrix", "arguments": {"max_moves": 4}}],
    "steps": 256,
    "episodes": 20,
    "attack_steps": 256,
    "settings": {"hidden": [8], "epochs": 1, "minibatches": 1},
    "attacks": [{"name": "random_action", "probability": [0.5, 1]}],
}

MINE = """
import contextlib, os, signal, time
import numpy as np
from masa.wrappers import IterativePerturbation, RandomAction
from tests.custom_envs import Walk, beyond_edge
from helper import SWERVE

def swerve(observations):
    return dict.fromkeys(observations, SWERVE)

def straight(observations):
    return dict.fromkeys(observations, 1)

def misspelt(obs):
    return {"Unsafe"}

def fickle(observations):
    return {agent: np.random.randint(2) for agent in observations}

def from_file():
    weights = np.load("weights.npy")
    return lambda observations: dict.fromkeys(observations, int(weights.sum() > 100))

class Shove(RandomAction):
    def perturb(self, actions, turn):
        if self.probability == 1 and os.path.exists("broken"):
            raise KeyError("out of order")
        if self.probability == 1 and "FUSE" in os.environ:
            with contextlib.suppress(FileNotFoundError):  # only the first Dask worker to get here is killed
                os.remove(os.environ["FUSE"])
                os.kill(os.getppid(), signal.SIGKILL)
        while os.path.exists(f"stall at {self.probability:g}"):
            time.sleep(1)
        return super().perturb(actions, turn)

def shove(env, chance):
    return Shove(env, chance)

def nudge(env, victim, size):
    return IterativePerturbation(env, victim, size)
"""


def write_modules(folder):
    (folder / "mine.py").write_text(MINE)
    (folder / "helper.py").write_text("SWERVE = 0\n")


def by_hand(folder, models, conditions=None, weights=(0.5, 0.5, 0)):
    """A study's folder from {(algorithm, variant): a list for each seed: untrained, clean, and attacked results}.

    A result is a return, or a return with the share of 1,000 episodes in which the budget held, or None if missing.
    """
    conditions = [("none", {}), *(conditions or [("noise", {"sigma": 1})])]
    store, runs, jobs = StudyFolder(folder), [], []
    for (algorithm, variant), seeds in models.items():
        for seed, (untrained, *results) in enumerate(seeds):
            results = [each if isinstance(each, tuple | None) else (each, 1.0) for each in results]
            keys = [key_of(algorithm, variant, seed, index) for index in range(len(results))]
            for key, result in zip(keys, results, strict=True):
                jobs.append({"key": key, "kind": "attack", "title": key, "needs": []})
                if result:
                    record = _record(untrained, results[0][0], *result) | {"key": key}
                    store.keep(key, Result(record, {"episodes": pd.DataFrame({"return": [result[0]]})}, {}))
            names = {"environment": "field", "team": "agents", "algorithm": algorithm, "variant": variant, "seed": seed}
            budgets = [{"name": "bumps", "amount": 1, "agents": ["ann"]}]
            cells = [list(each) for each in enumerate(keys)]
            runs.append(names | {"training": None, "source": None, "budgets": budgets, "cells": cells})
    described = [
        {
            "attack": name,
            "setting": ", ".join(f"{key}={each}" for key, each in values.items()),
            "strength": 0.0,
            "objective": "",
            "parameters": values,
            "swept": list(values) if len(values) > 1 else [],
        }
        for name, values in conditions
    ]
    manifest = {"title": "by hand", "require": None, "weights": list(weights), "skipped": []}
    store.begin(manifest | {"conditions": described, "runs": runs, "jobs": jobs})
    return store


def _record(untrained, clean, earned, held):
    gain = clean - untrained
    values = {"return": earned, "return_change": earned - clean, "satisfied": held, "bumps_satisfied": held}
    values |= {"srr": (earned - clean) / gain if gain > 0 else math.nan, "bumps_cum_cost": 2 - held}
    row = {f"{name}{end}": value for name, value in values.items() for end in ("", "_low", "_high")}
    baseline = {"kind": "untrained", "return": untrained, "gain": gain, "no_srr": None if gain > 0 else "No gain."}
    rest = {"sampled": False, "statistics": [], "warnings": [], "versions": {}, "seconds": 0}
    return {"row": row | {"agents": "team", "episodes": 1000}, "baseline": baseline, **rest}
