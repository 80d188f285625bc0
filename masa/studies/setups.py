"""One environment of a study, built for each judged team, and the training that can be done in it."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

import masa
from masa.adversaries.scales import Scales
from masa.core.batched import BatchedEnv
from masa.core.files import versions
from masa.core.sources import library_version
from masa.envs.registry import BUILT_IN
from masa.experiments.attacks import attacked, conditions_of
from masa.experiments.conditions import Condition
from masa.experiments.environments import EnvSpec, budget_spec, cost_functions
from masa.experiments.jobs import key_of
from masa.experiments.plan import TrainingConfig
from masa.experiments.sources import attack_from
from masa.learners import registry
from masa.learners.lagrangian import MAPPOLagrangian
from masa.learners.run import Run
from masa.studies.attacks import axes_of, check_steps
from masa.studies.fingerprints import Fingerprints
from masa.studies.reading import StudyError, at
from masa.studies.schema import SIZES, AttackEntry, EnvironmentEntry, Training


class Unfit(ValueError):
    """An algorithm, a setting or an environment is valid by itself, but cannot be used with one of the others."""


@dataclass(eq=False)
class Stack:
    """The environment with one team judged."""

    spec: EnvSpec
    env: BatchedEnv
    team: str
    title: str
    key: str


class EnvSetup:
    def __init__(
        self, entry: EnvironmentEntry, prints: Fingerprints, cleanup: contextlib.ExitStack, shield: Any = None
    ) -> None:
        self.entry, self._prints, self._cleanup = entry, prints, cleanup
        # The user's code is identified before anything is built or played, since playing may change what it holds.
        given = [each.model_dump(exclude={"name", "label", "key", "rest"}) for each in entry.budgets]
        specs = [budget_spec(**each) for each in given]
        references = (entry.name, entry.label_fn, entry.cost_fn, *cost_functions(specs), None)
        self._code = {each: prints.code(each, entry.version) for each in references}
        self._shield = [] if shield is None else [prints.shield(shield, entry.version)]
        own = {name: getattr(entry, name) for name in ("label_fn", "cost_fn", "reward_only", "timeout", "processes")}
        own["shield"] = shield
        names = [each.label or each.name for each in entry.budgets]
        if len(set(names)) < len(names):
            raise ValueError(f"budgets has two called {max(names, key=names.count)!r}. Rename one.")
        self._usual = EnvSpec(entry.name, entry.arguments, budgets=dict(zip(names, specs, strict=True)), **own)
        everybody = [[name.lower() for name in team] for team in entry.teams or ()] == [["all"]]
        self.stacks = [self._stack(self._usual, None if everybody or not entry.teams else entry.teams[0])]
        for team in ([[name] for name in self.stacks[0].env.teams] if everybody else entry.teams or [])[1:]:
            if (stack := self._stack(self._usual, team)).team in [each.team for each in self.stacks]:
                raise ValueError(f"teams lists {stack.team!r} twice.")
            self.stacks.append(stack)

    def _stack(self, spec: EnvSpec, team: Sequence[str] | None) -> Stack:
        spec, prints, version = dataclasses.replace(spec, team=team), self._prints, self.entry.version
        env = self._cleanup.enter_context(contextlib.closing(spec.build()))
        name, description = next(iter(env.teams)) if team is None else ", ".join(team), env.describe()
        references = spec.source, spec.label_fn, spec.cost_fn, *cost_functions(spec.budgets.values())
        key = key_of(
            masa.__version__,
            None if spec.source in BUILT_IN or ":" in spec.source else versions()["pettingzoo"],
            *filter(None, [spec.source.startswith("vmas/") and library_version("vmas")]),
            [self._code[each] for each in references],
            spec.arguments,
            *filter(None, [spec.processes_of(env)]),
            prints.files_among(spec.arguments, version) + prints.files(self.entry.files),
            list(description["teams"].values()),
            description["budgets"],
            *filter(None, [version]),
            *self._shield,
        )
        return Stack(spec, env, name, self.entry.label + (f" ({name})" if self.entry.teams else ""), key)

    @cached_property
    def _without_budgets(self) -> Stack:
        """The stack without the study's labels and budgets, so that changing those does not repeat the training."""
        plain = dataclasses.replace(self._usual, budgets={}, label_fn=None, cost_fn=None, reward_only=False)
        if plain.source not in BUILT_IN:
            with contextlib.closing(plain.base()[0]) as base:
                plain = dataclasses.replace(plain, reward_only=not base.ledger)
        return self._stack(plain, self.stacks[0].spec.team)

    def conditions(self, attack: AttackEntry, env: BatchedEnv, scales: Scales | None) -> list[Condition]:
        with at(f"{attack.key}.name"):
            spec = attack_from(attack.name)
        name = attack.name if ":" in attack.name else spec.name
        axes = axes_of(attack, spec)
        found = conditions_of(spec, name, attack.label or spec.name, axes, env, scales, effort=self.entry.effort)
        for condition in found:
            condition.code = self._prints.attack(name, spec, condition.given, self.entry.version)
        return found

    def training(self, training: Training, settings: dict[str, Any], device: str) -> TrainingConfig:
        (algorithm, kind), under = registry.find(str(training.algorithm)), []
        for attack in training.train_under:
            first, *others = self.conditions(attack, self.stacks[0].env, None)
            if others or attack.environments:
                raise StudyError(f"{attack.key} takes one value for each parameter. Make a variant of each.")
            if first.fit is not None:
                raise StudyError(f"{attack.key}: {first.name} is fitted to a finished victim, so none trains under it.")
            under.append(first)
        reads_budgets = issubclass(kind, MAPPOLagrangian) or any(each.code for each in under)
        env = (stack := self.stacks[0] if reads_budgets else self._without_budgets).env
        for condition in under:
            check_steps(spec := attack_from(condition.name), condition, env)
            env = attacked(spec, env, condition.values, None)
        num_envs, rollout = map(settings.get, SIZES)
        own = {name: each for name, each in settings.items() if name not in SIZES}
        try:
            run = Run(algorithm, env, training.steps, 0, num_envs, torch.device("cpu"), rollout, own).build()
        except ValueError as error:
            raise Unfit(error) from error
        # The key has every default filled in, so that a variant which changes nothing shares its baseline's jobs.
        key = key_of(stack.key, run.steps, [run.settings[name] for name in ("teams", *SIZES)], device)
        arguments = {"algorithm": algorithm, "steps": training.steps, "device": device, **settings}
        config = TrainingConfig(key, {"env": dataclasses.asdict(stack.spec), "training": arguments})
        for condition in under:
            config = config.under(condition)
        return config
