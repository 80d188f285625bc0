"""One environment of a study, built for each judged team, and the training that can be done in it."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

import masa
from masa.adapters.foreign import as_batched
from masa.core.batched import BatchedEnv
from masa.core.files import versions
from masa.envs.registry import BUILT_IN
from masa.learners import registry
from masa.learners.lagrangian import MAPPOLagrangian
from masa.learners.run import Run
from masa.policies.base import Policy
from masa.studies import attacks
from masa.studies.attacks import Setting
from masa.studies.blueprint import Blueprint
from masa.studies.fingerprints import Fingerprints
from masa.studies.hyperparameters import SIZES
from masa.studies.jobs import key_of
from masa.studies.reading import StudyError
from masa.studies.spec import Attack, Environment, Training

_CPU = torch.device("cpu")


class Unfit(ValueError):
    """Two things that are each in order cannot go together."""


@dataclass
class Arena:
    """A stack with one team judged."""

    environment: Environment
    blueprint: Blueprint
    env: BatchedEnv
    team: str
    budgets: list[dict[str, Any]]
    key: str

    @cached_property
    def stand_in(self) -> Policy:
        """Untrained networks, which give gradients as a trained victim will."""
        return Run("mappo", self.env, None, 0, 1, _CPU, None, {}).policy

    @property
    def title(self) -> str:
        return self.environment.label + (f" ({self.team})" if self.environment.teams else "")


@dataclass
class Recipe:
    """How to train a victim, but for the seed."""

    key: str
    orders: dict[str, Any]

    def under(self, setting: Setting, prints: Fingerprints) -> "Recipe":
        under = [*self.orders["train_under"], (setting.attack.name, setting.values)]
        return Recipe(key_of(self.key, prints.attack(setting)), self.orders | {"train_under": under})


def _only_setting(attack: Attack) -> Setting:
    first, *others = attacks.settings_of(attack)
    if others or attack.environments:
        raise StudyError(f"{attack.key} takes one value for each parameter. Make a variant of each that you want.")
    if first.fitted:
        raise StudyError(f"{attack.key}: {attack.name} is fitted to a finished victim, so nothing can train under it.")
    return first


class Stage:
    def __init__(self, environment: Environment, prints: Fingerprints, cleanup: contextlib.ExitStack) -> None:
        self.environment, self._prints, self._cleanup = environment, prints, cleanup
        # Before anything is built and played, which may change what the code holds.
        references = (environment.name, environment.label_fn, environment.cost_fn)
        self._code = {each: prints.code(each, environment.version) for each in (*references, None)}
        own = {
            name: getattr(environment, name)
            for name in ("arguments", "budgets", "label_fn", "cost_fn", "timeout", "processes")
        }
        self._usual = Blueprint(environment.name, reward_only=environment.reward_only, **own)
        everybody = [[name.lower() for name in team] for team in environment.teams or ()] == [["all"]]
        self.arenas = [self._arena(None if everybody or not environment.teams else environment.teams[0])]
        others = [[name] for name in self.arenas[0].env.teams] if everybody else environment.teams or []
        for team in others[1:]:
            if (arena := self._arena(team)).team in [each.team for each in self.arenas]:
                raise ValueError(f"teams lists {arena.team!r} twice.")
            self.arenas.append(arena)
        self._plain: tuple[Blueprint, BatchedEnv] | None = None

    def _built(self, blueprint: Blueprint) -> BatchedEnv:
        return self._cleanup.enter_context(contextlib.closing(blueprint.build()))

    def _key(self, blueprint: Blueprint, env: BatchedEnv) -> str:
        prints, source, description = self._prints, blueprint.source, env.describe()
        version = self.environment.version
        return key_of(
            masa.__version__,
            None if source in BUILT_IN or ":" in source else versions()["pettingzoo"],
            [self._code[each] for each in (source, blueprint.label_fn, blueprint.cost_fn)],
            blueprint.arguments,
            *filter(None, [blueprint.processes_of(env)]),
            prints.files_among(blueprint.arguments, version) + prints.files(self.environment.files),
            list(description["teams"].values()),
            description["budgets"],
            *filter(None, [version]),
        )

    def _arena(self, team: Sequence[str] | None) -> Arena:
        env = self._built(blueprint := dataclasses.replace(self._usual, team=team))
        name = next(iter(env.teams)) if team is None else ", ".join(team)
        return Arena(self.environment, blueprint, env, name, env.describe()["budgets"], self._key(blueprint, env))

    def _without_budgets(self) -> tuple[Blueprint, BatchedEnv]:
        """The stack without the study's labels and budgets, so that changing those trains nothing again."""
        if self._plain is None:
            plain = dataclasses.replace(
                self.arenas[0].blueprint, budgets={}, label_fn=None, cost_fn=None, reward_only=False
            )
            if plain.source not in BUILT_IN:
                with contextlib.closing(plain.base()[0]) as base:
                    plain = dataclasses.replace(plain, reward_only=not base.ledger)
            self._plain = plain, self._built(plain)
        return self._plain

    def recipe(self, training: Training, settings: dict[str, Any], device: str) -> Recipe:
        algorithm, kind = registry.find(str(training.algorithm))
        under = [_only_setting(attack) for attack in training.train_under]
        reads_budgets = issubclass(kind, MAPPOLagrangian) or any(":" in each.attack.name for each in under)
        blueprint, env = (self.arenas[0].blueprint, self.arenas[0].env) if reads_budgets else self._without_budgets()
        stack = self._key(blueprint, env)
        for setting in under:
            attacks.check(setting, env, None)
            env = as_batched(attacks.attacked(env, setting.attack.name, setting.values, None))
        num_envs, rollout = map(settings.get, SIZES)
        own = {name: each for name, each in settings.items() if name not in SIZES}
        try:
            run = Run(algorithm, env, training.steps, 0, num_envs, _CPU, rollout, own).build()
        except ValueError as error:
            raise Unfit(error) from error
        # With every default filled in, so that a variant which changes nothing shares its baseline's jobs.
        key = key_of(stack, run.steps, [run.settings[name] for name in ("teams", *SIZES)], device)
        orders = {"algorithm": algorithm, "steps": training.steps, "device": device, **settings}
        recipe = Recipe(key, {"blueprint": dataclasses.asdict(blueprint), "train_under": [], "training": orders})
        for setting in under:
            recipe = recipe.under(setting, self._prints)
        return recipe
