"""From an attack's entry in a study to its settings, and from a setting to the attacked environment."""

import functools
import inspect
import itertools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from masa.adversaries.objectives import Objective
from masa.auditing.plan import LEARNED, STRENGTHS
from masa.core.batched import BatchedEnv
from masa.core.checks import count, number, one_of, plain
from masa.learners.settings import PPOSettings
from masa.policies.base import Policy, UniformPolicy
from masa.report.wording import exact
from masa.studies import reading
from masa.studies.blueprint import agents_named
from masa.studies.hyperparameters import checked_values
from masa.studies.reading import at
from masa.studies.schema import TOP_KEYS
from masa.studies.sources import imported
from masa.studies.spec import Attack
from masa.wrappers.registry import BUILT_IN
from masa.wrappers.shift import ranges_of
from masa.wrappers.spec import OBJECTIVES

_SUPPLIED = ("victim", "adversary")
_FITTING = {"objective": "reward", "budget": None, "tolerance": 0.5, "attack_steps": None}
_CHOICES = ("objective", "distribution", "aim", "fill")
_NEEDED = inspect.Parameter.empty
_LONG_EPISODE = 1000


@functools.cache
def _maker(name: str) -> tuple[Callable[..., Any], dict[str, inspect.Parameter]]:
    """The function that makes an attack, and its parameters after the environment."""
    maker = imported(name) if ":" in name else BUILT_IN[name].build
    return maker, dict(list(inspect.signature(maker).parameters.items())[1:])


def _defaults(name: str) -> dict[str, Any]:
    """Every parameter that a study may give."""
    named = (each for each in _maker(name)[1].values() if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
    own = {each.name: each.default for each in named if each.name not in _SUPPLIED}
    if name == "environment_shift":
        return {"factors": None, "search": None, **_FITTING}
    return own | {**_FITTING, "settings": None} if name in LEARNED else own


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(_shown, value))
    return exact(value) if type(value) in (int, float) else value if isinstance(value, str) else json.dumps(value)


def takes_victim(attack: Attack) -> bool:
    """Whether it is a user's own attack that cannot be built without one."""
    return ":" in attack.name and "victim" in _maker(attack.name)[1]


def canonical(value: Any) -> Any:
    """`value` with 1.0 written as 1, for a key."""
    if isinstance(value, dict):
        return {key: canonical(each) for key, each in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(eq=False)
class Setting:
    """An attack with one value for each parameter."""

    attack: Attack
    given: dict[str, Any]
    swept: list[str]

    @property
    def text(self) -> str:
        return ", ".join(f"{name}={_shown(value)}" for name, value in sorted(self.given.items()))

    @functools.cached_property
    def values(self) -> dict[str, Any]:
        """With the defaults of a built-in attack filled in, so that writing one out changes no key."""
        name = self.attack.name
        values = {} if ":" in name else _defaults(name)
        factors = {key.removeprefix("factors."): each for key, each in self.given.items() if key.startswith("factors.")}
        values |= {key: each for key, each in self.given.items() if not key.startswith("factors.")}
        return values | {"factors": factors} if factors else values

    @property
    def fitted(self) -> bool:
        return self.attack.name in LEARNED and not self.values.get("factors")

    def columns(self) -> dict[str, Any]:
        """What the summary says of it."""
        simple = {
            name: each if isinstance(each, int | float) and math.isfinite(each) else _shown(each)
            for name, each in self.given.items()
        }
        unit = STRENGTHS.get(self.attack.name, [""])[0]
        if self.attack.name in STRENGTHS:
            strength = self.values.get(STRENGTHS[self.attack.name][0], 1)
        else:
            numeric = [name for name in (*self.swept, *self.given) if type(simple[name]) in (int, float)]
            strength = self.given[numeric[0]] if numeric else 1
        return {
            "attack": self.attack.label,
            "setting": self.text,
            "strength": float(strength),
            "objective": self.values["objective"] if self.fitted else "",
            "parameters": simple,
            "swept": self.swept,
            "sweep": json.dumps([self.attack.label, {k: each for k, each in simple.items() if k != unit}]),
        }


def _spelled(name: str, parameter: str, value: Any) -> Any:
    """A value of a built-in attack in the one way that results name it."""
    if ":" in name:
        return value
    if parameter == "objective":
        return one_of("objective", value, OBJECTIVES)
    if parameter == "agents":
        return reading.several(reading.name)("agents", value)
    if parameter == "attack_steps":
        return count("attack_steps", value, 1, 1e13)
    return value.strip().lower() if parameter in _CHOICES and isinstance(value, str) else value


def settings_of(attack: Attack) -> list[Setting]:
    with at(f"{attack.key}.name"):
        defaults, axes = _defaults(attack.name), {}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in _maker(attack.name)[1].values())
    for name, values in attack.axes.items():
        with at(f"{attack.key}.{name}"):
            if not (takes_any or name.startswith("factors.")):
                name = _proper(attack, name, defaults)
            if name in axes:
                raise ValueError(f"{name} is given twice. Keep one.")
            axes[name] = list({_shown(v): v for v in (_spelled(attack.name, name, each) for each in values)}.values())
    if attack.name in STRENGTHS and defaults.get(unit := STRENGTHS[attack.name][0]) is _NEEDED:
        axes.setdefault(unit, list(STRENGTHS[attack.name][1]))
    swept = [name for name, values in axes.items() if len(values) > 1]
    return [Setting(attack, dict(zip(axes, each, strict=True)), swept) for each in itertools.product(*axes.values())]


def _proper(attack: Attack, name: str, known: dict[str, Any]) -> str:
    try:
        return one_of(f"parameter of {attack.name}", name, known)
    except ValueError as error:
        if plain(name) in map(plain, TOP_KEYS):
            error.add_note(f"If {name} is meant for the whole study, move it above the first [table].")
        raise


def _steps(steps: Any) -> Any:
    if isinstance(steps, dict):
        ends = reading.entries("steps", steps, dict.fromkeys(("start", "stop", "step"), reading.whole(0, 2**62)))
        return range(ends.get("start", 0), ends.get("stop", 2**62), ends.get("step", 1))
    return sorted(reading.several(reading.whole(0, 2**62))("steps", steps))


def _chosen(env: BatchedEnv, names: list[str]) -> list[Any]:
    agents = agents_named(env, names)
    if len(set(agents)) < len(agents):  # as ["first", "all"] does, which can only have been meant as a sweep
        sweep = json.dumps([[name] for name in names])
        raise ValueError(f"agents = {json.dumps(names)} is one set, and its names overlap. To try each, write {sweep}.")
    return agents


def check_reached(name: str, values: dict[str, Any], longest: int) -> None:
    """With no horizon to check `steps` against beforehand, an attack that never began would pass for a harmless one."""
    steps = None if ":" in name else values.get("steps")
    if steps is not None and (first := _steps(steps)[0]) >= longest:
        raise ValueError(f"The attack begins at step {first}, and no episode went beyond step {longest - 1}.")


def _options(env: BatchedEnv, name: str, values: dict[str, Any]) -> dict[str, Any]:
    """The wrapper's own arguments."""
    if ":" in name:
        return dict(values)
    options = {key: each for key, each in values.items() if key in _maker(name)[1] and each is not None}
    if "agents" in options:
        options["agents"] = _chosen(env, options["agents"])
    return options | ({"steps": _steps(options["steps"])} if "steps" in options else {})


def attacked(env: BatchedEnv, name: str, values: dict[str, Any], victim: Policy | None, fitted: Any = None) -> Any:
    """`fitted` is the adversary or the factors that were found. With no `victim`, gradients follow whoever plays."""
    maker, parameters = _maker(name)
    supplied = {key: each for key, each in zip(_SUPPLIED, (victim, fitted), strict=True) if key in parameters}
    return maker(
        env, **{**supplied, **({"factors": fitted} if isinstance(fitted, dict) else {})}, **_options(env, name, values)
    )


def fitting(setting: Setting, attack_steps: int | None) -> dict[str, Any]:
    """All that decides which attacker is found. A sweep of anything else shares one."""
    values = setting.values
    own = {name: values.get(name) for name in ("objective", "budget", "agents", "epsilon", "search", "settings")}
    stealth = {"tolerance": values["tolerance"]} if values["objective"] == "stealth" else {}
    return own | stealth | {"steps": values["attack_steps"] or attack_steps}


def fitting_arguments(env: BatchedEnv, asked: dict[str, Any]) -> dict[str, Any]:
    """For `train_attack`, from what `fitting` gave."""
    arguments = {name: each for name, each in asked.items() if each is not None}
    if "agents" in arguments:
        arguments["agents"] = _chosen(env, arguments["agents"])
    settings = reading.table("settings", arguments.pop("settings", {}))
    arguments["factors"] = arguments.pop("search", None)
    return arguments | checked_values(PPOSettings, "the adversary", settings)


def check(setting: Setting, env: BatchedEnv, victim: Policy | None) -> None:
    """Build the attack with stand-ins for all that has yet to be trained."""
    name, values, fitted = setting.attack.name, setting.values, None
    lone = ":" not in name and type(values.get("steps")) in (int, float)
    if lone and not setting.fitted and values["steps"] >= (env.horizon or _LONG_EPISODE):
        raise ValueError(
            f"steps = {values['steps']:.0f} would attack only that step of an episode. If it is the length of "
            "training, move it above the first [table]. Otherwise give a list of steps that episodes reach."
        )
    if setting.fitted:
        if lone:
            raise ValueError(
                "steps lists the steps of an episode to attack. For the length of training, use attack_steps."
            )
        arguments = fitting_arguments(env, fitting(setting, None))
        # Stealth needs what cost needs, and would play episodes to find its scale.
        objective = values["objective"].replace("stealth", "cost")
        Objective(objective, env, UniformPolicy(), values["budget"], number("tolerance", values["tolerance"], 1e-6), 0)
        if name == "environment_shift":
            ranges_of(env, arguments["factors"])
            return
        fitted = UniformPolicy()
    elif name in LEARNED and (unused := [key for key in (*_FITTING, "search") if key in setting.given]):
        raise ValueError(f"{unused[0]} is for a search, and factors gives the values outright. Keep one of them.")
    elif name in LEARNED and not isinstance(values["factors"], dict):
        raise TypeError("factors must be a table from name to value.")
    attacked(env, name, values, victim, fitted)
