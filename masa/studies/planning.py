"""From what a study asks for to its plan. Every stack, learner and attack is built once here, before any work."""

import contextlib
import dataclasses
import functools
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import masa
from masa.core.checks import one_of
from masa.envs.registry import find
from masa.experiments.attacks import check, scales_of
from masa.experiments.conditions import CLEAN, Condition
from masa.experiments.evaluator import is_wide, looks_for
from masa.experiments.jobs import Origins, Result, key_of
from masa.experiments.plan import Plan, Run, TrainingConfig
from masa.experiments.sources import attack_from, make_importable, policy_from
from masa.experiments.threats import Ladder, ladder_of
from masa.experiments.work import training_of
from masa.learners.training import checked_device
from masa.policies.base import Policy, as_policy
from masa.policies.trained import TrainedPolicy
from masa.report.status import USUAL_REQUIREMENT
from masa.studies import hyperparameters
from masa.studies.attacks import check_steps
from masa.studies.fingerprints import Fingerprints, seed_globals
from masa.studies.reading import StudyError, at
from masa.studies.schema import BASELINE, Environment, PolicyEntry, Study, Training
from masa.studies.setups import EnvSetup, Stack, Unfit
from masa.wrappers.attack import NothingToAttackError
from masa.wrappers.registry import register_attack
from masa.wrappers.threats import Threat

Tried = tuple[Stack, list[Condition], list[Ladder], list[str]]
"""A stack, the conditions and the threats that apply in it, and the attacks and threats that do not."""


@dataclass
class _Victim:
    """A policy to attack. It has `training` if the study trains it, and otherwise a `source` and a `policy`."""

    algorithm: str
    variant: str
    key: str
    training: TrainingConfig | None = None
    source: str | None = None
    policy: Policy | None = None
    seeds: Sequence[int] = ()
    """If it is one of a method's several policies, the seed that it stands for."""

    def title(self, place: str, seed: int) -> str:
        return f"{self.algorithm}{'' if self.variant == BASELINE else f' {self.variant}'} in {place}, seed {seed}"


def _check_labels(kind: str, entries: Sequence[Any]) -> None:
    seen = set()
    for each in entries:
        if each.label.casefold() in seen:
            way_out = "Rename it" if kind == "variant" else 'Give it another with label = "..."'
            raise StudyError(f"{each.key}: another {kind} is already called {each.label!r}. {way_out}.")
        seen.add(each.label.casefold())


class _Planner:
    def __init__(self, study: Study) -> None:
        self.study, self.prints, self.variants = study, Fingerprints(), study.all_variants()
        self.environments = [study.resolved(each) for each in study.environments]
        self.plan = Plan(USUAL_REQUIREMENT if study.require is None else study.require)
        self.skipped: dict[tuple[str, str], None] = {}
        self._faults: dict[Any, StudyError] = {}
        self._worked: set[Any] = set()
        self._scales = functools.cache(lambda stack: scales_of(stack.env))
        self._check_names()
        self.given = [(entry, victim) for entry in study.policies for victim in self._given(entry)]

    def _check_names(self) -> None:
        study, entries = self.study, [each.entry for each in self.environments]
        with at("device"):
            try:
                torch.device(study.device)
            except RuntimeError as error:
                raise ValueError(error) from None
        entry: Any
        for entry in entries:
            with at(entry.key):
                entry.name = entry.name if ":" in entry.name else find(entry.name).id
            entry.label = entry.label or entry.name
        for entry in study.policies:
            entry.label = entry.label or entry.name[0]
        for each in self.environments:
            _check_labels("algorithm or policy", [*each.algorithms, *study.policies])
        _check_labels("environment", entries)
        _check_labels("variant", self.variants)
        self.threats = []
        for entry in study.threats:
            with at(entry.key):
                self.threats.append(Threat(entry.name, entry.strengths, scale=entry.scale, name=entry.label or None))
            entry.label = self.threats[-1].name
        labels = [each.label for each in entries]
        for entry in (*study.threats, *study.attacks, *study.policies):
            with at(f"{entry.key}.environments"):
                chosen = entry.environments or labels
                entry.environments = [n if n in labels else one_of("environment", n, labels) for n in chosen]
        hyperparameters.check_names(self.environments, self.variants)

    def _given(self, entry: PolicyEntry) -> list[_Victim]:
        found: dict[str, _Victim] = {}
        for name, seed in zip(entry.name, self.study.seeds, strict=False):
            with at(entry.key):
                seed_globals(0)
                policy = as_policy(own := policy_from(name))
                if type(policy) is TrainedPolicy:
                    key = key_of(masa.__version__, *(each.hex() for each in policy.files().values()))
                    self.plan.given[key] = Result({}, {}, policy.files())
                else:
                    code = self.prints.policy(name, own, entry.version)
                    files = [*entry.files, *getattr(policy, "files_read", ())]
                    key = key_of(code, self.prints.files(files), entry.version)
                if key in found:  # it would narrow the intervals over seeds
                    raise ValueError(f"{found[key].source} and {name} are the same policy. Give each seed's once.")
            found[key] = _Victim(entry.label, BASELINE, key, None, name, policy, [seed] if entry.name[1:] else ())
        return list(found.values())

    @contextlib.contextmanager
    def _attempt(self, key: str, subject: Any, pairing: str) -> Iterator[None]:
        """Skip the pairing if the block refuses it. `check` raises the error if `subject` works in no pairing."""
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

    def _tried(self, setup: EnvSetup, stack: Stack, owner: str, victim: Policy | None) -> Tried:
        found: dict[tuple[str, str], Condition] = {}
        names, skipped = {CLEAN: ""}, []
        for attack in (each for each in self.study.attacks if setup.entry.label in each.environments):
            for condition in setup.conditions(attack, stack.env, self._scales(stack)):
                spec, label = attack_from(condition.name), condition.label
                if names.setdefault(label, condition.name) != condition.name:
                    raise StudyError(f"{attack.key}: the label {label!r} is taken. Choose another.")
                with self._attempt(attack.key, (attack.key, condition.text), f"{label} against {owner}{stack.title}"):
                    check_steps(spec, condition, stack.env)
                    check(spec, condition, stack.env, victim)
                    if spec.on_training and victim:
                        training_of(victim, stack.env)
                    found.setdefault((label, condition.text), condition)
                skipped += [] if (label, condition.text) in found else [label]
        entries, ladders = [each for each in self.study.threats if setup.entry.label in each.environments], []
        _check_labels("threat", entries)
        for entry in entries:
            threat, scales = self.threats[self.study.threats.index(entry)], self._scales(stack)
            with self._attempt(entry.key, entry.key, f"{entry.label} against {owner}{stack.title}"):
                ladders.append(ladder_of(threat, stack.env, victim, scales, setup.entry.effort, entry.factors or None))
            skipped += [] if ladders and ladders[-1].threat is threat else [entry.label]
        return stack, list(found.values()), ladders, list(dict.fromkeys(skipped))

    def _trained(self, setup: EnvSetup, environment: Environment, algorithm: Training) -> Iterator[_Victim]:
        entry, baseline = environment.entry, None
        usual = Training("", "", steps=entry.steps, settings=environment.settings).changed_by(algorithm)
        for variant in self.variants:
            training = usual.changed_by(variant)
            settings = hyperparameters.settings_for(training)
            name = algorithm.label if variant.label == BASELINE else f"{algorithm.label} {variant.label}"
            key = variant.key or algorithm.key
            with self._attempt(key, key, f"{name} in {entry.label}"):
                if absent := [each for each in variant.settings if each not in settings]:
                    raise Unfit(f"{training.algorithm} has no setting {absent[0]}.")
                config = setup.training(training, settings, self.study.device)
                baseline = baseline or config
                if variant.trick and config.key == baseline.key:
                    raise Unfit("The baseline already has this value.")
                yield _Victim(algorithm.label, variant.label, config.key, config)
            if baseline is None:
                return

    def _add_runs(self, setup: EnvSetup, victim: _Victim, tried: Sequence[Tried]) -> None:
        entry, plan, policy = setup.entry, self.plan, victim.policy
        for seed in victim.seeds or self.study.seeds:
            own = plan.train(victim.training, victim.title(entry.label, seed), seed) if victim.training else victim.key
            for stack, conditions, ladders, skipped in tried:
                about = {
                    "environment": entry.label,
                    "team": stack.team,
                    "algorithm": victim.algorithm,
                    "variant": victim.variant,
                    "seed": seed,
                    "training": own if victim.training else None,
                    "source": victim.source,
                    "budgets": stack.env.describe()["budgets"],
                    "looks": looks_for(entry.episodes, stack.env, policy),
                    "skipped": skipped,
                }
                env = {"env": dataclasses.asdict(stack.spec)}
                parameters = env | {"victim": own, "source": victim.source, "seed": seed}
                run = Run(about, victim.title(stack.title, seed), key_of(stack.key, own), parameters)
                run.needs = {"victim": own} if victim.training or own in plan.given else {}
                run.fitting = {"attack_steps": entry.attack_steps, "device": self.study.device}
                run.training, run.is_wide, run.ladders = victim.training, is_wide(stack.env, policy), ladders
                if policy and any("on_training" in each.traits for each in conditions):
                    run.training = TrainingConfig(run.key, env | training_of(policy, stack.env))
                plan.add(run, conditions)

    def add(self, environment: Environment, cleanup: contextlib.ExitStack) -> None:
        entry = environment.entry
        setups: dict[str, EnvSetup] = {}

        @functools.cache
        def tried_in(setup: EnvSetup, owner: str, policy: Policy | None) -> list[Tried]:
            return [self._tried(setup, stack, f"{owner} in ", policy) for stack in setup.stacks]

        def setup_with(key: str, arguments: dict[str, Any], shield: dict[str, Any] | None = None) -> EnvSetup:
            if (name := key_of(arguments, shield)) not in setups:
                with at(key):
                    own = entry.model_copy(update={"arguments": entry.arguments | arguments})
                    setups[name] = EnvSetup(own, self.prints, cleanup, shield)
            return setups[name]

        def add_runs(victim: _Victim, arguments: dict[str, Any], owner: str) -> None:
            variant, setup = next(each for each in self.variants if each.label == victim.variant), None
            if variant.shield is None:
                setup = setup_with(entry.key, arguments)
            else:
                key, owner = f"{variant.key}.shield", f"{owner} with a shield"
                with self._attempt(key, key, f"{victim.algorithm} {victim.variant} in {entry.label}"):
                    setup = setup_with(key, arguments, variant.shield)
            if setup is not None:
                self._add_runs(setup, victim, tried_in(setup, owner, victim.policy))

        for algorithm in environment.algorithms:
            setup = setup_with(f"{algorithm.key}.arguments" if algorithm.arguments else entry.key, algorithm.arguments)
            for victim in list(self._trained(setup, environment, algorithm)):
                add_runs(victim, algorithm.arguments, algorithm.label if algorithm.arguments else "a team")
        for given, victim in (pair for pair in self.given if entry.label in pair[0].environments):
            setup, fits = setup_with(entry.key, {}), None
            with self._attempt(given.key, (given.key, victim.source), f"{given.label} in {entry.label}"):
                fits = victim.policy and victim.policy.bound(env := setup.stacks[0].env, env.layout.agents)
            for variant in (each for each in self.variants if fits and (each.label == BASELINE or each.only_shields)):
                add_runs(dataclasses.replace(victim, variant=variant.label), {}, given.label)

    def check(self) -> None:
        for (subject, _), fault in self._faults.items():
            if subject not in self._worked:
                raise fault
        if not self.plan.runs:
            reasons = " ".join(f"{pairing}: {reason}" for pairing, reason in list(self.skipped)[-5:])
            raise StudyError(f"The study has no algorithm or policy that can run. {reasons}".strip())
        if self.study.require is not None and not any(run.about["budgets"] for run in self.plan.runs):
            raise StudyError("require needs budgets, and this study has none. Give some, or leave it out.")


def check_device(name: str) -> None:
    with at("device"):
        checked_device(name)


def make_plan(study: Study, registered: bytes) -> tuple[Plan, Origins, list[list[str]]]:
    """Return the plan, the code and data that its keys depend on, and the skipped pairings with their reasons.

    It runs in a worker, so that users' modules are read afresh and never enter the caller's process. `registered`
    are the attacks that the caller has registered, pickled.
    """
    seed_globals(0)
    make_importable()
    for spec in pickle.loads(registered):
        register_attack(spec)
    planner = _Planner(study)
    for environment in planner.environments:
        with contextlib.ExitStack() as cleanup:
            planner.add(environment, cleanup)
    planner.check()
    return planner.plan, planner.prints.origins, [list(each) for each in planner.skipped]
