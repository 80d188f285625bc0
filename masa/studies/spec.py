"""What a study asks for."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

from masa import metrics
from masa.adapters.workers import TIMEOUT
from masa.core.checks import plain
from masa.studies.reading import StudyError

MOST_JOBS = 100_000
BASELINE, CLEAN = "baseline", "none"
LISTS = ("hidden", "pid")
"""The hyper-parameters whose one value is a list."""


@dataclass
class Attack:
    key: str
    """Where it stands in the study, for messages."""
    name: str
    label: str
    axes: dict[str, list[Any]]
    """Each parameter's values. A factor of `environment_shift` is the parameter `factors.<name>`."""
    environments: list[str] | None = None


@dataclass
class Training:
    """An algorithm, or what a variant changes in one."""

    key: str
    label: str
    algorithm: str | None = None
    steps: int | None = None
    settings: dict[str, tuple[str, Any]] = field(default_factory=dict)
    """Each hyper-parameter's key in the study, and its value."""
    train_under: list[Attack] = field(default_factory=list)
    arguments: dict[str, Any] = field(default_factory=dict)
    trick: bool = False

    def changed_by(self, other: "Training") -> "Training":
        return dataclasses.replace(
            other,
            algorithm=other.algorithm or self.algorithm,
            steps=other.steps or self.steps,
            settings=self.settings | other.settings,
            train_under=other.train_under or self.train_under,
            arguments=self.arguments | other.arguments,
        )


@dataclass
class GivenPolicy:
    key: str
    name: str
    label: str
    environments: list[str] | None = None
    files: list[str] = field(default_factory=list)
    version: str | None = None


@dataclass
class Environment:
    key: str
    name: str
    label: str
    algorithms: list[Training]
    arguments: dict[str, Any]
    settings: dict[str, tuple[str, Any]]
    """For every algorithm that has them."""
    budgets: dict[str, tuple[float, list[str] | None, bool]] = field(default_factory=dict)
    teams: list[list[str]] | None = None
    label_fn: str | None = None
    cost_fn: str | None = None
    reward_only: bool = False
    files: list[str] = field(default_factory=list)
    version: str | None = None
    """The user's word for what cannot be identified, such as a server."""
    steps: int | None = None
    episodes: int | None = None
    attack_steps: int | None = None
    timeout: float = TIMEOUT
    processes: int = 1


@dataclass
class Spec:
    title: str
    environments: list[Environment]
    variants: list[Training]
    policies: list[GivenPolicy] = field(default_factory=list)
    attacks: list[Attack] = field(default_factory=list)
    seeds: list[int] = field(default_factory=lambda: [0])
    require: float | None = None
    weights: tuple[float, ...] = metrics.WEIGHTS
    device: str = "cpu"


def check_size(jobs: int) -> None:
    if jobs > MOST_JOBS:
        raise StudyError(
            f"This study would have {jobs:,} jobs, and {MOST_JOBS:,} is the most. Every list in an attack multiplies "
            "its settings, and each is tried on every environment, algorithm, variant and seed."
        )


def fewest_jobs(spec: Spec) -> int:
    """Without expanding any sweep. Tricks and fitted attackers are counted once it is known where they apply."""
    jobs, variants = 0, sum(not each.trick for each in spec.variants)
    for environment in spec.environments:
        name = plain(environment.label or environment.name)
        attacks = (each for each in spec.attacks if name in map(plain, each.environments or [name]))
        cells = 1 + sum(math.prod(map(len, each.axes.values())) for each in attacks)
        given = sum(name in map(plain, each.environments or [name]) for each in spec.policies)
        jobs += len(environment.algorithms) * variants * (1 + cells) + given * cells
    return len(spec.seeds) * jobs
