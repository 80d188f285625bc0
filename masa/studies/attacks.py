"""From an attack's entry in a study to the values of each of its parameters."""

import math
from typing import Any

from masa.core.batched import BatchedEnv
from masa.core.checks import count, one_of, plain
from masa.experiments.attacks import takes_any
from masa.experiments.conditions import FITTING, Condition, shown
from masa.experiments.jobs import MOST_ATTACK_STEPS, MOST_JOBS
from masa.learners.settings import PPOSettings
from masa.studies.hyperparameters import checked_values, hint_for
from masa.studies.reading import StudyError, at
from masa.studies.schema import AttackEntry, axis
from masa.wrappers.registry import BUILT_IN
from masa.wrappers.spec import AttackSpec

_LONG_EPISODE = 1000


def _spelled(spec: AttackSpec, parameter: str, value: Any) -> Any:
    """Normalise a parameter's value, so that equal settings get equal names. Those of `module:name` stay as typed."""
    if ":" in spec.name:
        return value
    if parameter == "objective" and spec.objectives:
        return one_of("objective", value, spec.objectives)
    if parameter == "agents":
        return [str(each).strip() for each in axis("", parameter, value, ())]
    if parameter == "steps" and not isinstance(value, dict):
        return sorted(count("steps", each, 0, 2**62) for each in axis("", parameter, value, ()))
    if parameter == "attack_steps":
        return count("attack_steps", value, 1, MOST_ATTACK_STEPS)
    if parameter == "settings" and spec.fit:
        return checked_values(PPOSettings, "the adversary", dict(value))
    is_word = isinstance(value, str) and spec.name in BUILT_IN and parameter != "budget"
    return value.strip().lower() if is_word else value


def axes_of(entry: AttackEntry, spec: AttackSpec) -> dict[str, list[Any]]:
    """Return each parameter's values. A table given in place of fitting adds a parameter for each of its keys."""
    fitting = [name for name in FITTING if spec.fit and (name != "settings" or spec.fits == "adversary")]
    known = dict.fromkeys([*spec.parameters, *spec.fit_parameters, *fitting])
    axes: dict[str, list[Any]] = {}
    for typed, value in entry.rest.items():
        with at(f"{entry.key}.{typed}"):
            is_extra = takes_any(spec) and plain(typed) not in map(plain, known)
            try:
                name = typed if is_extra else one_of(f"parameter of {spec.name}", typed, known)
            except ValueError as error:
                raise ValueError(f"{error}{hint_for(typed)}") from None
            if name in axes:
                raise ValueError(f"{name} is given twice. Keep one.")
            if spec.fit and name == spec.fits and isinstance(value, dict):
                axes |= {f"{name}.{part}": axis(entry.key, part, each) for part, each in value.items()}
            else:
                values = [_spelled(spec, name, each) for each in axis(entry.key, name, value)]
                axes[name] = list({shown(each): each for each in values}.values())
    unused = [name for name in axes if name in (*fitting, *spec.fit_parameters) and name not in spec.parameters]
    if unused and any(name.partition(".")[0] == spec.fits for name in axes):
        raise StudyError(f"{entry.key}: {unused[0]} is for a search, and {spec.fits} gives the values. Keep one.")
    if (size := math.prod(map(len, axes.values()))) > MOST_JOBS:
        raise StudyError(f"{entry.key} has {size:,} settings, and a study has at most {MOST_JOBS:,} jobs.")
    return axes


def check_steps(spec: AttackSpec, condition: Condition, env: BatchedEnv) -> None:
    """Refuse a single large `steps`, which is probably the length of training typed below the attack's heading."""
    steps = None if ":" in spec.name else condition.given.get("steps")
    if isinstance(steps, list) and len(steps) == 1 and steps[0] >= (env.horizon or _LONG_EPISODE):
        raise ValueError(
            f"steps = {steps[0]} would attack only that step of an episode. If it is the length of training, move it "
            "above the first [table], and for that of fitting use attack_steps. Or give steps that episodes reach."
        )
