"""Learners' settings as a study gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

from masa.core.checks import count, plain, unknown
from masa.learners import registry
from masa.learners.settings import Settings, checked_settings
from masa.studies.reading import StudyError, at
from masa.studies.schema import LISTS, SIZES, Environment, Study, Training, settings_of


def checked_values(kind: type[Settings], owner: str, given: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, value in given.items():
        if isinstance(value, list) and name not in LISTS and name in (*kind.model_fields, *SIZES):
            raise ValueError(f"{name} takes one value here. A list is a sweep only in an attack or a variant.")
        if name in SIZES:
            values[name] = count(name, value, 1, 10**6)
            continue
        if name not in kind.model_fields:
            raise ValueError(unknown(f"setting of {owner}", name, [*kind.model_fields, *SIZES]))
        spelled = value.strip().lower() if isinstance(value, str) else value
        spelled = [spelled] if name == "hidden" and not isinstance(spelled, list) else spelled
        values[name] = getattr(checked_settings(kind, owner, {name: spelled}), name)
    return values


def hint_for(name: str) -> str:
    """Return advice for a study-wide key that TOML has put into a table because it stands below that heading."""
    is_general = plain(name) in map(plain, Study.names())
    return f" If {name} is meant for the whole study, move it above the first [table]." * is_general


def settings_for(training: Training) -> dict[str, Any]:
    """Return the checked values of those of the training's settings that its algorithm has."""
    assert training.algorithm
    kind, known = registry.find(training.algorithm)[1].kind, settings_of(training.algorithm)
    values: dict[str, Any] = {}
    for name, (key, value) in training.settings.items():
        if name in known:
            with at(key):
                values |= checked_values(kind, training.algorithm, {name: value})
    return values


def check_names(environments: Sequence[Environment], variants: Sequence[Training]) -> None:
    """A setting must belong to one of the algorithms that it is given to, or it would do nothing unnoticed."""
    swapped = {each.algorithm for each in variants if each.algorithm}
    takers: dict[tuple[str, str], set[str]] = {}
    for environment in environments:
        used = {str(each.algorithm) for each in environment.algorithms}
        scopes = [
            (environment.settings, used | swapped),
            *((each.settings, {str(each.algorithm)}) for each in environment.algorithms),
            *((each.settings, {each.algorithm} if each.algorithm else used) for each in variants if not each.trick),
        ]
        for settings, algorithms in scopes:
            for name, (key, _) in settings.items():
                takers.setdefault((key, name), set()).update(algorithms)
    for (key, name), algorithms in takers.items():
        known = dict.fromkeys(each for algorithm in sorted(algorithms) for each in settings_of(algorithm))
        if name not in known:
            owner = " or ".join(sorted(algorithms)) or "any algorithm here"
            others = () if key.endswith(f"settings.{name}") else ("steps", "train_under")
            raise StudyError(f"{key}: {unknown(f'setting of {owner}', name, [*known, *others])}{hint_for(name)}")
