"""From what a study asks for to its jobs. Every stack, learner and attack is built once here, before any work."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

import masa
from masa.core.checks import one_of
from masa.envs.registry import find
from masa.learners.training import checked_device
from masa.policies.base import Policy, as_policy
from masa.policies.trained import TrainedPolicy
from masa.studies import attacks, hyperparameters
from masa.studies.attacks import Setting
from masa.studies.fingerprints import Fingerprints, seed_globals
from masa.studies.jobs import Plan, Product, key_of
from masa.studies.layout import Victim, laid_out
from masa.studies.reading import StudyError, at
from masa.studies.sources import policy_from
from masa.studies.spec import BASELINE, CLEAN, Environment, GivenPolicy, Spec, Training
from masa.studies.stage import Arena, Stage, Unfit
from masa.wrappers.attack import NothingToAttackError


def _check_labels(kind: str, entries: list[Any]) -> None:
    seen = set()
    for each in entries:
        if each.label.casefold() in seen:
            way_out = "Rename it" if kind == "variant" else 'Give it another with label = "..."'
            raise StudyError(f"{each.key}: another {kind} is already called {each.label!r}. {way_out}.")
        seen.add(each.label.casefold())


@dataclass
class _Given:
    entry: GivenPolicy
    policy: Policy
    key: str
    files: Product = field(default_factory=dict)


class _Planner:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.prints = spec, Fingerprints()
        self.skipped: dict[tuple[str, str], None] = {}
        self._faults: dict[Any, StudyError] = {}
        self._worked: set[Any] = set()
        self._check_names()
        self.settings = [setting for attack in spec.attacks for setting in attacks.settings_of(attack)]
        self.given = [self._given(entry) for entry in spec.policies]

    def _check_names(self) -> None:
        spec = self.spec
        with at("device"):
            try:
                torch.device(spec.device)
            except RuntimeError as error:
                raise ValueError(error) from None
        for each in spec.environments:
            with at(each.key):
                each.name = each.name if ":" in each.name else find(each.name).id
            each.label = each.label or each.name
            _check_labels("algorithm or policy", [*each.algorithms, *spec.policies])
        _check_labels("environment", spec.environments)
        _check_labels("variant", spec.variants)
        labels = [each.label for each in spec.environments]
        entry: Any
        for entry in (*spec.attacks, *spec.policies):
            with at(f"{entry.key}.environments"):
                chosen = entry.environments or labels
                entry.environments = [
                    name if name in labels else one_of("environment", name, labels) for name in chosen
                ]
        names = {CLEAN: ""}
        for attack in spec.attacks:
            if names.setdefault(attack.label, attack.name) != attack.name:
                raise StudyError(f"{attack.key}: the label {attack.label!r} is taken. Choose another.")
        hyperparameters.check_names(spec)

    def _given(self, entry: GivenPolicy) -> _Given:
        with at(entry.key):
            seed_globals(0)
            found = policy_from(entry.name)
            policy = as_policy(found)
            if type(policy) is TrainedPolicy:
                files = policy.files()
                return _Given(entry, policy, key_of(masa.__version__, *(each.hex() for each in files.values())), files)
            key = key_of(
                self.prints.policy(entry.name, found, entry.version), self.prints.files(entry.files), entry.version
            )
            return _Given(entry, policy, key)

    @contextlib.contextmanager
    def _attempt(self, key: str, subject: Any, pairing: str) -> Iterator[None]:
        """Skip a pairing that cannot work. A `subject` that is refused everywhere is a mistake, though."""
        try:
            with at(key):
                yield
        except StudyError as error:
            if isinstance(error.__cause__, Unfit | NothingToAttackError):
                reason = str(error.__cause__)
            else:
                reason = str(self._faults.setdefault((subject, pairing), error))
            self.skipped[pairing, reason] = None
        else:
            self._worked.add(subject)

    def _applying(self, arena: Arena, owner: str, victim: Policy | None) -> list[Setting]:
        found: dict[tuple[str, str], Setting] = {}
        for index, setting in enumerate(self.settings):
            attack = setting.attack
            if arena.environment.label in (attack.environments or ()):
                with self._attempt(attack.key, index, f"{attack.label} against {owner}{arena.title}"):
                    if attack.name == "reward_flip" and (victim or len(arena.env.teams) > 1):
                        raise Unfit("reward_flip is measured by training again, which needs an algorithm and one team.")
                    attacks.check(
                        setting, arena.env, victim or (arena.stand_in if attacks.takes_victim(attack) else None)
                    )
                    found.setdefault((attack.label, setting.text), setting)
        return list(found.values())

    def _trained(self, stage: Stage, algorithm: Training, tried: list[list[Setting]]) -> Iterator[Victim]:
        environment, baseline = stage.environment, None
        usual = Training("", "", steps=environment.steps, settings=environment.settings).changed_by(algorithm)
        for variant in self.spec.variants:
            training = usual.changed_by(variant)
            settings = hyperparameters.settings_for(training)
            name = algorithm.label if variant.label == BASELINE else f"{algorithm.label} {variant.label}"
            key = variant.key or algorithm.key
            with self._attempt(key, key, f"{name} in {environment.label}"):
                if absent := [each for each in variant.settings if each not in settings]:
                    raise Unfit(f"{training.algorithm} has no setting {absent[0]}.")
                recipe = stage.recipe(training, settings, self.spec.device)
                baseline = baseline or recipe
                if variant.trick and recipe.key == baseline.key:
                    raise Unfit("The baseline already has this value.")
                yield Victim(
                    algorithm.label, variant.label, [*zip(stage.arenas, tried, strict=True)], recipe.key, recipe
                )
            if baseline is None:
                return

    def _brought(self, stage: Stage, given: _Given) -> Iterator[Victim]:
        entry, env = given.entry, stage.arenas[0].env
        with self._attempt(entry.key, entry.key, f"{entry.label} in {stage.environment.label}"):
            given.policy.bound(env, env.layout.agents)
            tried = [(arena, self._applying(arena, f"{entry.label} in ", given.policy)) for arena in stage.arenas]
            yield Victim(
                entry.label, BASELINE, tried, given.key, files=given.files, source=entry.name, policy=given.policy
            )

    def _victims_in(self, environment: Environment) -> list[Victim]:
        victims: list[Victim] = []
        with contextlib.ExitStack() as stack:
            stages: dict[str, Stage] = {}
            tried: dict[Stage, list[list[Setting]]] = {}

            def stage_with(key: str, arguments: dict[str, Any]) -> Stage:
                if (name := key_of(arguments)) not in stages:
                    with at(key):
                        own = dataclasses.replace(environment, arguments=environment.arguments | arguments)
                        stages[name] = Stage(own, self.prints, stack)
                return stages[name]

            for algorithm in environment.algorithms:
                key = f"{algorithm.key}.arguments" if algorithm.arguments else environment.key
                if (stage := stage_with(key, algorithm.arguments)) not in tried:
                    owner = f"{algorithm.label} in " if algorithm.arguments else "a team in "
                    tried[stage] = [self._applying(arena, owner, None) for arena in stage.arenas]
                victims += self._trained(stage, algorithm, tried[stage])
            for given in self.given:
                if environment.label in (given.entry.environments or ()):
                    victims += self._brought(stage_with(environment.key, {}), given)
        return victims

    def plan(self) -> Plan:
        victims = [victim for environment in self.spec.environments for victim in self._victims_in(environment)]
        for (subject, _), fault in self._faults.items():
            if subject not in self._worked:
                raise fault
        if not victims:
            reasons = " ".join(f"{pairing}: {reason}" for pairing, reason in list(self.skipped)[-5:])
            raise StudyError(f"The study has no algorithm or policy that can run. {reasons}".strip())
        if self.spec.require is not None and not any(arena.budgets for each in victims for arena, _ in each.tried):
            raise StudyError(
                "require needs budgets, and this study has none. Give labels and budgets, or leave it out."
            )
        return laid_out(self.spec, victims, list(self.skipped), self.prints)


def check_device(name: str) -> None:
    with at("device"):
        checked_device(name)


def make_plan(spec: Spec) -> Plan:
    """Runs in a worker, so that users' modules are read afresh and never enter the caller's process."""
    seed_globals(0)
    return _Planner(spec).plan()
