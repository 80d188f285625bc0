"""What a study asks for: its form and its size, checked without loading a simulator or torch."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

from masa import metrics
from masa.core.checks import flag, number, one_of, plain
from masa.learners.registry import ALGORITHMS
from masa.studies import reading
from masa.studies.reading import Reader, StudyError, at, entries, named, several, table, text, whole
from masa.studies.tricks import TRICKS
from masa.wrappers import ATTACKS

MOST_JOBS, MOST_VARIANTS = 100_000, 200
BASELINE, CLEAN = "baseline", "none"
_STEPS = whole(1, 1e13)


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


@dataclass
class Environment:
    key: str
    name: str
    label: str
    algorithms: list[Training]
    arguments: dict[str, Any]
    settings: dict[str, tuple[str, Any]]
    """For every algorithm that has them."""
    budgets: dict[str, tuple[float, list[str] | None]] = field(default_factory=dict)
    teams: list[list[str]] | None = None
    label_fn: str | None = None
    cost_fn: str | None = None
    reward_only: bool = False
    files: list[str] = field(default_factory=list)
    steps: int | None = None
    episodes: int = 1000
    attack_steps: int | None = None
    timeout: float | None = None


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


def _axis(key: str, name: str, value: Any) -> list[Any]:
    """A list is a sweep, but where one value is itself a list, only a list of lists is."""
    if value == []:
        raise StudyError(f"{key}.{name} is empty. Give at least one value.")
    if not isinstance(value, list):
        return [value]
    return (
        [value] if plain(name) in ("agents", "steps") and not any(isinstance(v, list | dict) for v in value) else value
    )


def _attack(key: str, value: Any) -> Attack:
    found = named(key, value, {"environments": several(text)}, rest="parameters")
    with at(f"{key}.name"):
        name = found["name"] if ":" in found["name"] else one_of("attack", found["name"], ATTACKS)
    parameters: dict[str, Any] = {}
    for parameter, each in found["parameters"].items():
        if name == "environment_shift" and plain(parameter) == "factors":
            parameters |= {f"factors.{factor}": values for factor, values in table(f"{key}.factors", each).items()}
        else:
            parameters[parameter] = each
    axes = {parameter: _axis(key, parameter, each) for parameter, each in parameters.items()}
    return Attack(key, name, found.get("label", name), axes, found.get("environments"))


def _settings(key: str, value: Any) -> dict[str, tuple[str, Any]]:
    spelled = {name.lower().replace("-", "_"): (f"{key}.{name}", each) for name, each in table(key, value).items()}
    if len(spelled) < len(value):
        raise StudyError(f"{key} gives a setting twice, in two spellings. Keep one.")
    return spelled


def _algorithm_name(key: str, value: Any) -> str:
    return one_of("algorithm", value, ALGORITHMS)


_TRAINING: dict[str, Reader] = {"steps": _STEPS, "train_under": several(_attack), "settings": _settings}


def _training(key: str, label: str, found: dict[str, Any]) -> Training:
    settings = found.pop("settings", {}) | _settings(key, found.pop("rest"))
    return Training(key, label, settings=settings, **found)


def _algorithm(key: str, value: Any) -> Training:
    found = named(key, value, {**_TRAINING, "arguments": table}, rest="rest")
    with at(key):
        found["algorithm"] = _algorithm_name(key, found.pop("name"))
    return _training(key, found.pop("label", found["algorithm"]), found)


def _variants(key: str, value: Any) -> list[Training]:
    readers = {**_TRAINING, "algorithm": _algorithm_name}
    return [
        _training(f"{key}.{name}", text(f"A name in {key}", name), entries(f"{key}.{name}", each, readers, rest="rest"))
        for name, each in table(key, value).items()
    ]


def _tricks(key: str, value: Any) -> list[Training]:
    names = [*TRICKS] * value if isinstance(value, bool) else several(text)(key, value)
    return [
        Training(key, label, settings=_settings(key, settings), trick=True)
        for name in dict.fromkeys(one_of("trick", each, TRICKS) for each in names)
        for label, settings in TRICKS[name].items()
    ]


def _budgets(key: str, value: Any) -> dict[str, tuple[float, list[str] | None]]:
    readers = {"amount": lambda key, amount: number(key, amount, low=0), "agents": several(reading.name)}
    budgets = {}
    for name, limit in table(key, value).items():
        found = entries(f"{key}.{name}", limit if isinstance(limit, dict) else {"amount": limit}, readers)
        if "amount" not in found:
            raise StudyError(f"{key}.{name} has no amount.")
        budgets[name] = (found["amount"], found.get("agents"))
    return budgets


def _policy(key: str, value: Any) -> GivenPolicy:
    found = named(key, value, {"environments": several(text), "files": several(text)})
    return GivenPolicy(key, **{"label": found["name"], **found})


def _weights(key: str, value: Any) -> tuple[float, ...]:
    if isinstance(value, dict):
        shares = entries(key, value, dict.fromkeys(("tpr", "trr", "rsrr"), number))
        value = [shares.get(name, 0) for name in ("tpr", "trr", "rsrr")]
    return metrics.checked_weights(several(number)(key, value))


_SHARED: dict[str, Reader] = {
    "algorithms": several(_algorithm, empty=True),
    "arguments": table,
    "settings": _settings,
    "budgets": _budgets,
    "teams": several(several(reading.name)),
    "label_fn": text,
    "cost_fn": text,
    "reward_only": flag,
    "files": several(text),
    "steps": _STEPS,
    "episodes": whole(1, 1_000_000),
    "attack_steps": _STEPS,
    "timeout": lambda key, value: number(key, value, 0.001, 1e6),
}
"""What the study gives every environment, unless that gives its own."""
_STUDY: dict[str, Reader] = {
    "title": text,
    "environments": several(lambda key, value: {"key": key, **named(key, value, _SHARED)}),
    "policies": several(_policy, empty=True),
    "attacks": several(_attack, empty=True),
    "variants": _variants,
    "tricks": _tricks,
    "seeds": lambda key, value: list(dict.fromkeys(several(whole(0, 2**32 - 1))(key, value))),
    "require": lambda key, value: number(key, value, 0, 1),
    "weights": _weights,
    "device": text,
}
TOP_KEYS = (*_STUDY, *_SHARED)


def _environment(own: dict[str, Any], shared: dict[str, Any]) -> Environment:
    if own.get("reward_only"):
        shared = {name: each for name, each in shared.items() if name not in ("budgets", "label_fn", "cost_fn")}
    merged = {"label": "", **shared, **own, "files": shared.get("files", []) + own.get("files", [])}
    merged |= {name: shared.get(name, {}) | own.get(name, {}) for name in ("arguments", "settings")}
    if "algorithms" in own:
        general = {each.label: each for each in shared["algorithms"]}
        merged["algorithms"] = [general.get(each.label, each).changed_by(each) for each in own["algorithms"]]
    environment = Environment(**merged)
    if environment.reward_only and (environment.budgets or environment.label_fn or environment.cost_fn):
        raise StudyError(f"{environment.key}: reward_only does without budgets, label_fn and cost_fn. Leave them out.")
    return environment


def check_size(jobs: int) -> None:
    if jobs > MOST_JOBS:
        raise StudyError(
            f"This study would have {jobs:,} jobs, and {MOST_JOBS:,} is the most. Every list in an attack multiplies "
            "its settings, and each is tried on every environment, algorithm, variant and seed."
        )


def read_spec(document: Any, title: str) -> Spec:
    found = entries("", reading.as_data("", document), _STUDY | _SHARED)
    if "environments" not in found:
        raise StudyError('The study has no environments. Start it with, for example: environments = ["simple_spread"]')
    found.setdefault("algorithms", [] if found.get("policies") else [_algorithm("algorithms", "mappo")])
    shared = {name: found.pop(name) for name in _SHARED if name in found}
    found["environments"] = [_environment(own, shared) for own in found["environments"]]
    found["variants"] = [Training("", BASELINE), *found.get("variants", ()), *found.pop("tricks", ())]
    spec = Spec(**{"title": title, **found})
    if len(spec.variants) > MOST_VARIANTS + 1:
        raise StudyError(f"variants: there are {len(spec.variants) - 1:,}, and {MOST_VARIANTS} is the most.")
    # Tricks and attacks that are kept to some environments are counted once it is known where they apply.
    cells = 1 + sum(math.prod(map(len, a.axes.values())) for a in spec.attacks if a.environments is None)
    variants = sum(not each.trick for each in spec.variants)
    trained = sum(len(each.algorithms) * variants for each in spec.environments)
    given = sum(len(each.environments or spec.environments) for each in spec.policies)
    check_size(len(spec.seeds) * (trained * (1 + cells) + given * cells))
    for attack in spec.attacks:
        check_size(len(spec.seeds) * math.prod(map(len, attack.axes.values())))
    return spec
