"""Laying out the jobs of every victim and seed, and the record of which result belongs where."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

from masa.experiments.evaluator import looks_for
from masa.policies.base import Policy
from masa.studies import attacks
from masa.studies.attacks import Setting
from masa.studies.fingerprints import Fingerprints
from masa.studies.jobs import Job, Plan, Product, key_of
from masa.studies.spec import BASELINE, CLEAN, Spec, check_size
from masa.studies.stage import Arena, Recipe

_UNATTACKED = {
    "attack": CLEAN,
    "setting": "",
    "strength": 0.0,
    "objective": "",
    "parameters": {},
    "swept": [],
    "sweep": "",
}


@dataclass
class Victim:
    """One that the study trains has a `recipe`, a saved one has `files`, and any other only a `source`."""

    algorithm: str
    variant: str
    tried: list[tuple[Arena, list[Setting]]]
    key: str
    recipe: Recipe | None = None
    files: Product = field(default_factory=dict)
    source: str | None = None
    policy: Policy | None = None

    def title(self, place: str, seed: int) -> str:
        return f"{self.algorithm}{'' if self.variant == BASELINE else f' {self.variant}'} in {place}, seed {seed}"


class _Layout:
    def __init__(self, spec: Spec, prints: Fingerprints) -> None:
        self.spec, self.prints = spec, prints
        self.jobs: dict[str, Job] = {}
        self.conditions: list[dict[str, Any]] = [_UNATTACKED]
        self._condition = functools.cache(self._new_condition)

    def _new_condition(self, setting: Setting) -> tuple[int, str]:
        """Its place among the conditions, and its part of a key."""
        self.conditions.append(setting.columns())
        return len(self.conditions) - 1, self.prints.attack(setting)

    def _add(self, kind: str, title: str, identity: Any, needs: dict[str, str], orders: dict[str, Any]) -> str:
        key = key_of(kind, identity, needs, orders["seed"])
        self.jobs.setdefault(key, Job(key, kind, title, needs, orders))
        return key

    def _train(self, recipe: Recipe, title: str, seed: int) -> str:
        return self._add("train", title, recipe.key, {}, recipe.orders | {"seed": seed})

    def run(self, victim: Victim, arena: Arena, settings: list[Setting], seed: int) -> dict[str, Any]:
        environment, title = arena.environment, victim.title(arena.title, seed)
        own = self._train(victim.recipe, victim.title(environment.label, seed), seed) if victim.recipe else victim.key
        needs = {"victim": own} if victim.recipe or victim.files else {}
        blueprint = dataclasses.asdict(arena.blueprint)
        orders = {"blueprint": blueprint, "victim": own, "source": victim.source, "seed": seed}
        looks = looks_for(environment.episodes, arena.env, victim.policy)
        playing = orders | {"episodes": looks[0]}
        clean = self._add("clean", title, [arena.key, own, looks[0]], needs, playing)
        cells = [[0, clean]]
        for setting in settings:
            (index, identity), name, label = self._condition(setting), setting.attack.name, setting.attack.label
            full = f"{' '.join(filter(None, (label, setting.text)))} against {title}"
            more = {"clean": clean}
            if setting.fitted:
                asked = attacks.fitting(setting, environment.attack_steps)
                fit = {"attack": name, "fitting": asked, "device": self.spec.device}
                purpose = f"{label} for {asked['objective']} against {title}"
                more["fit"] = self._add("fit", purpose, [arena.key, own, attacks.canonical(fit)], needs, orders | fit)
            elif name == "reward_flip" and victim.recipe:
                more["poisoned"] = self._train(victim.recipe.under(setting, self.prints), full, seed)
            attack = playing | {"attack": name, "values": setting.values}
            cells.append([index, self._add("attack", full, identity, needs | more, attack)])
        return {
            "environment": environment.label,
            "team": arena.team,
            "algorithm": victim.algorithm,
            "variant": victim.variant,
            "seed": seed,
            "training": own if victim.recipe else None,
            "source": victim.source,
            "budgets": arena.budgets,
            "looks": looks,
            "skipped": [
                attack.label
                for attack in self.spec.attacks
                if environment.label in (attack.environments or ())
                and {each.text for each in attacks.settings_of(attack)}
                - {each.text for each in settings if each.attack.label == attack.label}
            ],
            "cells": cells,
        }


def laid_out(spec: Spec, victims: list[Victim], skipped: list[tuple[str, str]], prints: Fingerprints) -> Plan:
    each_seed = sum(bool(victim.recipe) + sum(1 + len(tried) for _, tried in victim.tried) for victim in victims)
    check_size(len(spec.seeds) * each_seed)
    layout = _Layout(spec, prints)
    runs = [layout.run(victim, *tried, seed) for victim in victims for seed in spec.seeds for tried in victim.tried]
    check_size(len(layout.jobs))
    manifest = {
        "title": spec.title,
        "require": spec.require,
        "weights": list(spec.weights),
        "conditions": layout.conditions,
        "runs": runs,
        "jobs": [
            {"key": job.key, "kind": job.kind, "title": job.title, "needs": list(job.needs.values())}
            for job in layout.jobs.values()
        ],
        "skipped": [list(each) for each in skipped],
    }
    given = {victim.key: victim.files for victim in victims if victim.files}
    return Plan(layout.jobs, manifest, given, prints.origins, prints.luggage)
