"""The keys of a study. Its form and its size are checked without loading a simulator or torch."""

import dataclasses
import itertools
import math
from typing import Any

from masa import metrics
from masa.adapters.workers import MOST_WORKERS
from masa.core.checks import flag, number, one_of, plain
from masa.learners.registry import ALGORITHMS
from masa.studies import reading
from masa.studies.reading import Reader, StudyError, at, by_name, entries, listed, named, several, table, text, whole
from masa.studies.spec import BASELINE, LISTS, Attack, Environment, GivenPolicy, Spec, Training, check_size, fewest_jobs
from masa.studies.tricks import TRICKS, label_of
from masa.wrappers.registry import BUILT_IN

MOST_VARIANTS = 200
_STEPS = whole(1, 1e13)


def _axis(key: str, name: str, value: Any, lists: tuple[str, ...] = ("agents", "steps")) -> list[Any]:
    """A list is a sweep, but where one value is itself a list, only a list of lists is."""
    if value == []:
        raise StudyError(f"{key}.{name} is empty. Give at least one value.")
    if not isinstance(value, list):
        return [value]
    return [value] if plain(name) in lists and not any(isinstance(v, list | dict) for v in value) else value


def _attack(key: str, value: Any) -> Attack:
    found = named(key, value, {"environments": several(text)}, rest="parameters")
    with at(f"{key}.name"):
        name = found["name"] if ":" in found["name"] else one_of("attack", found["name"], BUILT_IN)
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


_TRAINING: dict[str, Reader] = {"steps": _STEPS, "train_under": listed(_attack), "settings": _settings}


def _training(key: str, label: str, found: dict[str, Any]) -> Training:
    settings = found.pop("settings", {}) | _settings(key, found.pop("rest"))
    return Training(key, label, settings=settings, **found)


def _algorithm(key: str, value: Any) -> Training:
    found = named(key, value, {**_TRAINING, "arguments": table}, rest="rest")
    with at(key):
        found["algorithm"] = _algorithm_name(key, found.pop("name"))
    return _training(key, found.pop("label", found["algorithm"]), found)


def _check_variants(key: str, count: int) -> None:
    if count > MOST_VARIANTS:
        raise StudyError(f"{key}: there are {count:,} variants, and {MOST_VARIANTS} is the most.")


def _swept(variant: Training) -> list[Training]:
    """A variant for each combination of its lists."""
    axes = {name: _axis(variant.key, name, each, LISTS) for name, (_, each) in variant.settings.items()}
    _check_variants(variant.key, math.prod(map(len, axes.values())))
    variants = []
    for chosen in (dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())):
        words = [variant.label, *(label_of(name, each) for name, each in chosen.items() if len(axes[name]) > 1)]
        settings = {name: (variant.settings[name][0], each) for name, each in chosen.items()}
        variants.append(dataclasses.replace(variant, label=" ".join(words), settings=settings))
    return variants


def _variants(key: str, value: Any) -> list[Training]:
    readers, variants = {**_TRAINING, "algorithm": _algorithm_name}, []
    for name, each in by_name(key, value).items():
        found = entries(f"{key}.{name}", each, readers, rest="rest")
        variants += _swept(_training(f"{key}.{name}", text(f"{key}: a name", name), found))
        _check_variants(key, len(variants))
    return variants


def _tricks(key: str, value: Any) -> list[Training]:
    names = [*TRICKS] * value if isinstance(value, bool) else several(text)(key, value)
    names = [*TRICKS] if "all" in map(plain, names) else names
    return [
        Training(key, label, settings=_settings(key, settings), trick=True)
        for name in dict.fromkeys(one_of("trick", each, TRICKS) for each in names)
        for label, settings in TRICKS[name].items()
    ]


def _budgets(key: str, value: Any) -> dict[str, tuple[float, list[str] | None, bool]]:
    readers: dict[str, Reader] = {
        "amount": lambda key, amount: number(key, amount, low=0),
        "agents": several(reading.name),
        "expect_cost": flag,
    }
    budgets = {}
    for name, limit in by_name(key, value).items():
        found = entries(f"{key}.{name}", limit if isinstance(limit, dict) else {"amount": limit}, readers)
        if "amount" not in found:
            raise StudyError(f"{key}.{name} has no amount.")
        budgets[name] = (found["amount"], found.get("agents"), found.get("expect_cost", True))
    return budgets


def _version(key: str, value: Any) -> str:
    return str(value) if isinstance(value, int | float) else text(key, value)


def _policy(key: str, value: Any) -> GivenPolicy:
    found = named(key, value, {"environments": several(text), "files": several(reading.path), "version": _version})
    found["name"] = reading.path(key, found["name"])
    return GivenPolicy(key, **{"label": found["name"], **found})


def _weights(key: str, value: Any) -> tuple[float, ...]:
    if isinstance(value, dict):
        shares = entries(key, value, dict.fromkeys(("tpr", "trr", "rsrr"), number))
        value = [shares.get(name, 0) for name in ("tpr", "trr", "rsrr")]
    return metrics.checked_weights(several(number)(key, value))


_SHARED: dict[str, Reader] = {
    "algorithms": listed(_algorithm, empty=True),
    "arguments": table,
    "settings": _settings,
    "budgets": _budgets,
    "teams": several(several(reading.name)),
    "label_fn": text,
    "cost_fn": text,
    "reward_only": flag,
    "files": several(reading.path),
    "version": _version,
    "steps": _STEPS,
    "episodes": whole(1, 1_000_000),
    "attack_steps": _STEPS,
    "timeout": lambda key, value: number(key, value, 0.001, 1e6),
    "processes": whole(1, MOST_WORKERS),
}
"""What the study gives every environment, unless that gives its own."""


def _scope(key: str, value: Any, readers: dict[str, Reader], read: Any = entries) -> dict[str, Any]:
    """The study's or an environment's table. As in a variant's, hyper-parameters may stand outside `settings`."""
    known, loose = set(map(plain, ["name", "label", "env_kwargs", *readers])), []
    if isinstance(value, dict) and (others := set(map(plain, value)) - known):
        from masa.studies.hyperparameters import names_of  # loads torch

        loose = sorted({name for each in ALGORITHMS for name in names_of(each) if plain(name) in others})
    found: dict[str, Any] = read(key, value, readers | dict.fromkeys(loose, lambda key, each: (key, each)))
    for name in loose:
        if name in found.setdefault("settings", {}):
            raise StudyError(f"{found[name][0]} is also given in settings. Keep one.")
        found["settings"][name] = found.pop(name)
    return found


_STUDY: dict[str, Reader] = {
    "title": text,
    "environments": listed(lambda key, value: {"key": key, **_scope(key, value, _SHARED, named)}),
    "policies": listed(_policy, empty=True),
    "attacks": listed(_attack, empty=True),
    "variants": _variants,
    "tricks": _tricks,
    "seeds": lambda key, value: list(dict.fromkeys(several(whole(0, 2**32 - 1))(key, value))),
    "require": lambda key, value: number(key, value, 0, 1),
    "weights": _weights,
    "device": lambda key, value: text(key, value).lower(),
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


def read_spec(document: Any, title: str) -> Spec:
    found = _scope("", reading.as_data("", document), _STUDY | _SHARED)
    if "environments" not in found:
        raise StudyError('The study has no environments. Start it with, for example: environments = ["simple_spread"]')
    found.setdefault("algorithms", [] if found.get("policies") else [_algorithm("algorithms", "mappo")])
    shared = {name: found.pop(name) for name in _SHARED if name in found}
    found["environments"] = [_environment(own, shared) for own in found["environments"]]
    found["variants"] = [Training("", BASELINE), *found.get("variants", ()), *found.pop("tricks", ())]
    spec = Spec(**{"title": title, **found})
    _check_variants("variants and tricks", len(spec.variants) - 1)
    if spec.variants[1:] and spec.policies and not any(each.algorithms for each in spec.environments):
        raise StudyError(f"{spec.variants[1].key}: variants are of algorithms, and this study has only policies.")
    check_size(fewest_jobs(spec))
    return spec
