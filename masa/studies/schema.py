"""The keys of a study. Its form and its size are checked without loading torch or the user's code."""

# ruff: noqa: RUF012 (pydantic copies defaults)

import dataclasses
import itertools
import math
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from masa import metrics
from masa.adapters.workers import MOST_WORKERS
from masa.core.checks import count, flag, number, one_of, plain
from masa.experiments.jobs import MOST_ATTACK_STEPS, MOST_EFFORT, MOST_EPISODES, MOST_JOBS
from masa.learners import registry
from masa.studies.reading import (
    ByName,
    FileName,
    Listed,
    Name,
    Several,
    StudyError,
    Table,
    Text,
    Values,
    below,
    checked,
)
from masa.studies.tricks import TRICKS, label_of

BASELINE, MOST_VARIANTS = "baseline", 200
SIZES, LISTS = ("num_envs", "rollout"), ("hidden", "pid")
"""`SIZES` are settings that go to `train` and not to the learner. A single value of one of `LISTS` is a list."""

Seed = Annotated[int, checked(count, 0, 2**32 - 1)]
Flag = Annotated[bool, checked(flag)]
Algorithm = Annotated[str, BeforeValidator(lambda name: one_of("algorithm", name, registry.ALGORITHMS))]
Located = dict[str, tuple[str, Any]]
"""Each hyper-parameter's key in the study, and its value."""


def settings_of(algorithm: str) -> list[str]:
    return [*registry.find(algorithm)[1].kind.model_fields, *SIZES]  # this loads torch


def axis(key: str, name: str, value: Any, lists: tuple[str, ...] = ("agents", "steps")) -> list[Any]:
    """Return the values to sweep over. A single value of a name in `lists` is a list, so it needs a list of lists."""
    if value == []:
        raise StudyError(f"{below(key, name)} is empty. Give at least one value.")
    if not isinstance(value, list):
        return [value]
    return [value] if plain(name) in lists and not any(isinstance(v, list | dict) for v in value) else value


class Named(Table):
    name: Text
    label: Text = ""


class AttackEntry(Named):
    """An attack in a study. The keys that are not fields are the attack's parameters."""

    environments: Several[Text] = []

    @classmethod
    def in_rest(cls, name: str) -> str:
        return name


class ThreatEntry(Named):
    """A threat in a study. Its `name` is the kind of threat, such as `observation`."""

    strengths: Any = None
    scale: Any = None
    factors: Values = {}
    environments: Several[Text] = []


class PolicyEntry(Named):
    """Several names are the policies that one method gave with different seeds."""

    name: Several[FileName]  # type: ignore[assignment]
    environments: Several[Text] = []
    files: Several[FileName] = []
    version: Name | None = None


class BudgetEntry(Named):
    amount: Annotated[float, checked(number, 0)]
    agents: Several[Name] | None = None
    cost: Text | None = None
    rule: Text | None = None
    discount: Annotated[float, checked(number, 0, 1)] = 1
    kind: Text = "episode"
    max_cost: Annotated[float, checked(number, 0)] | None = None
    expect_cost: Flag = True


class ShieldEntry(Table):
    backup: FileName | None = None
    horizon: Annotated[int, checked(count, 1, 10**9)] | None = None
    model: Text | None = None


def _shield(value: Any) -> dict[str, Any] | None:
    """`true` or a table, as the arguments of a `Shield`."""
    if not isinstance(value, dict):
        return {} if flag("", value) else None
    try:
        return ShieldEntry.read(value).model_dump(exclude={"key", "rest"}, exclude_none=True)
    except StudyError as error:
        raise StudyError(f".{error}") from None


@dataclass
class Training:
    """An algorithm, or what a variant changes in one."""

    key: str
    label: str
    algorithm: str | None = None
    steps: int | None = None
    settings: Located = field(default_factory=dict)
    train_under: list[AttackEntry] = field(default_factory=list)
    arguments: dict[str, Any] = field(default_factory=dict)
    trick: bool = False
    shield: dict[str, Any] | None = None

    @property
    def only_shields(self) -> bool:
        """Whether this variant changes no training, so that it also applies to a policy that was trained before."""
        return self.shield is not None and not (self.algorithm or self.steps or self.settings or self.train_under)

    def changed_by(self, other: "Training") -> "Training":
        return dataclasses.replace(
            other,
            algorithm=other.algorithm or self.algorithm,
            steps=other.steps or self.steps,
            settings=self.settings | other.settings,
            train_under=other.train_under or self.train_under,
            arguments=self.arguments | other.arguments,
        )


class Tuned(Table):
    """A table with hyper-parameters, which may stand in `settings` or outside it."""

    steps: Annotated[int, checked(count, 1, 1e13)] | None = None
    settings: Values = {}

    @classmethod
    def in_rest(cls, name: str) -> str | None:
        return name

    def located(self) -> Located:
        found: Located = {}
        for key, table in ((below(self.key, "settings"), self.settings), (self.key, self.rest)):
            for name, value in table.items():
                if (proper := name.lower().replace("-", "_")) in found:
                    raise StudyError(f"{below(key, name)} is also given in {found[proper][0]}. Keep one.")
                found[proper] = below(key, name), value
        return found


class AlgorithmEntry(Tuned, Named):
    name: Algorithm
    train_under: Listed[AttackEntry] = []
    arguments: Values = {}

    def training(self) -> Training:
        own = self.steps, self.located(), self.train_under, self.arguments
        return Training(self.key, self.label or self.name, self.name, *own)


class VariantEntry(Tuned, Named):
    algorithm: Algorithm | None = None
    train_under: Listed[AttackEntry] = []
    shield: Annotated[dict[str, Any] | None, checked(lambda _, value: _shield(value))] = None

    def trainings(self) -> list[Training]:
        """Return a variant for each combination of the values that this entry sweeps over."""
        located, found = self.located(), []
        axes = {name: axis(self.key, name, each, LISTS) for name, (_, each) in located.items()}
        _check_variants(self.key, math.prod(map(len, axes.values())))
        for chosen in (dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())):
            words = [self.label or self.name, *(label_of(k, each) for k, each in chosen.items() if len(axes[k]) > 1)]
            settings = {name: (located[name][0], each) for name, each in chosen.items()}
            own = self.algorithm, self.steps, settings, self.train_under
            found.append(Training(self.key, " ".join(words), *own, shield=self.shield))
        return found


def _check_variants(key: str, variants: int) -> None:
    if variants > MOST_VARIANTS:
        raise StudyError(f"{key}: there are {variants:,} variants, and {MOST_VARIANTS} is the most.")


class Shared(Tuned):
    """What the study gives every environment, unless that gives its own."""

    algorithms: Listed[AlgorithmEntry] = []
    arguments: Values = {}
    budgets: ByName[BudgetEntry] = []
    teams: Several[Several[Name]] | None = None
    label_fn: Text | None = None
    cost_fn: Text | None = None
    reward_only: Flag = False
    files: Several[FileName] = []
    version: Name | None = None
    episodes: Annotated[int, checked(count, 1, MOST_EPISODES)] | None = None
    attack_steps: Annotated[int, checked(count, 1, MOST_ATTACK_STEPS)] | None = None
    effort: Annotated[int, checked(count, 1, MOST_EFFORT)] | None = None
    timeout: Annotated[float, checked(number, 0.001, 1e6)] | None = None
    processes: Annotated[int, checked(count, 1, MOST_WORKERS)] = 1

    @classmethod
    def in_rest(cls, name: str) -> str | None:
        return next((k for each in registry.ALGORITHMS for k in settings_of(each) if plain(k) == plain(name)), None)


class EnvironmentEntry(Shared, Named):
    pass


@dataclass
class Environment:
    """An environment's entry, with all that the study gives it."""

    entry: EnvironmentEntry
    algorithms: list[Training]
    settings: Located
    """Hyper-parameters that apply to each of the algorithms that has a setting of that name."""


def _weights(key: str, value: Any) -> tuple[float, ...]:
    if isinstance(value, dict):
        shares = {one_of("key", name, ["tpr", "trr", "rsrr"]): each for name, each in value.items()}
        value = [shares.get(name, 0) for name in ("tpr", "trr", "rsrr")]
    return metrics.checked_weights(axis("", "", value))


def _tricks(value: Any) -> list[str]:
    names = [*TRICKS] * value if isinstance(value, bool) else axis("", "", value)
    every = any(plain(str(each)) == "all" for each in names)
    return [*TRICKS] if every else list(dict.fromkeys(one_of("trick", each, TRICKS) for each in names))


class Study(Shared):
    environments: Listed[EnvironmentEntry] = []
    policies: Listed[PolicyEntry] = []
    threats: Listed[ThreatEntry] = []
    attacks: Listed[AttackEntry] = []
    variants: ByName[VariantEntry] = []
    tricks: Annotated[list[str], BeforeValidator(_tricks)] = []
    seeds: Annotated[Several[Seed], AfterValidator(lambda seeds: list(dict.fromkeys(seeds)))] = [0]
    require: Annotated[float, checked(number, 0, 1)] | None = None
    weights: Annotated[tuple[float, ...], checked(_weights)] = metrics.WEIGHTS
    device: Annotated[Text, AfterValidator(str.lower)] = "cpu"
    title: Text = ""

    def all_variants(self) -> list[Training]:
        """The baseline, the variants and the tricks."""
        found = [Training("", BASELINE)]
        for variant in self.variants:
            found += variant.trainings()
            _check_variants("variants", len(found) - 1)
        for label, settings in (pair for name in self.tricks for pair in TRICKS[name].items()):
            located = {name: (f"tricks.{name}", each) for name, each in settings.items()}
            found.append(Training("tricks", label, settings=located, trick=True))
        _check_variants("variants and tricks", len(found) - 1)
        return found

    def resolved(self, own: EnvironmentEntry) -> Environment:
        unshared = {*own.model_fields_set, *["budgets", "label_fn", "cost_fn"] * own.reward_only}
        shared = {name: getattr(self, name) for name in Shared.names() if name not in unshared}
        merged = {"files": self.files + own.files, "arguments": self.arguments | own.arguments}
        entry = own.model_copy(update=shared | merged)
        if entry.reward_only and (entry.budgets or entry.label_fn or entry.cost_fn):
            raise StudyError(f"{own.key}: reward_only does without budgets, label_fn and cost_fn. Leave them out.")
        algorithms = [each.training() for each in self.algorithms]
        if "algorithms" in own.model_fields_set:
            general = {each.label: each for each in algorithms}
            algorithms = [general.get(t.label, t).changed_by(t) for t in (each.training() for each in own.algorithms)]
        elif "algorithms" not in self.model_fields_set and not self.policies:
            algorithms = [Training("algorithms", "mappo", "mappo")]
        return Environment(entry, algorithms, self.located() | own.located())


def _give_seeds(study: Study) -> None:
    """Each of a method's several policies needs a seed of its own."""
    for entry in (each for each in study.policies if each.name[1:]):
        if not entry.label:
            raise StudyError(f'{entry.key} has several names. Say which method they are of, with label = "...".')
        if len(entry.name) > len(study.seeds):
            if "seeds" in study.model_fields_set:
                raise StudyError(
                    f"{entry.key} has {len(entry.name)} names, and seeds has {len(study.seeds)}. Give a seed for "
                    "each name, or leave seeds out."
                )
            study.seeds[:] = range(len(entry.name))


def read_study(document: Any, title: str) -> Study:
    study = Study.read(document)
    if not study.environments:
        raise StudyError('The study has no environments. Start it with, for example: environments = ["simple_spread"]')
    study.title, variants, jobs = study.title or title, study.all_variants(), 0
    environments = [study.resolved(each) for each in study.environments]
    training = [each for each in variants[1:] if not each.only_shields]
    if training and study.policies and not any(each.algorithms for each in environments):
        raise StudyError(f"{training[0].key}: variants are of algorithms, and this study has only policies.")
    _give_seeds(study)
    # Count the jobs without expanding any sweep. The planner later counts tricks, defaults and fitted attackers too.
    for environment in environments:
        name = plain(environment.entry.label or environment.entry.name)
        attacks = [each for each in study.attacks if name in map(plain, each.environments or [name])]
        given = sum(name in map(plain, each.environments or [name]) for each in study.policies)
        cells = 1 + sum(math.prod(len(axis(each.key, *pair)) for pair in each.rest.items()) for each in attacks)
        trained = len(environment.algorithms) * sum(not each.trick for each in variants)
        jobs += len(study.seeds) * (trained * (1 + cells) + given * cells)
    if jobs > MOST_JOBS:
        raise StudyError(
            f"This study would have {jobs:,} jobs, and {MOST_JOBS:,} is the most. Every list in an attack multiplies "
            "its settings, and each is tried on every environment, algorithm, variant and seed."
        )
    return study
