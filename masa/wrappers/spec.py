"""What audits, studies and the command line know of an attack."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from masa.core.batched import shield_in
from masa.core.checks import count, known_keywords, number, one_of
from masa.policies.base import UniformPolicy

OBJECTIVES = ("reward", "cost", "stealth")
THREATS = {"observation": "above", "action": "beneath", "takeover": "above", "shift": "beneath"}
"""The side of a shield on which each acts."""
SIZES = (0.02, 0.05, 0.1, 0.2, 0.5)


def _named(function: Callable[..., Any] | None) -> dict[str, Any]:
    """The named parameters after the first, each with its default or `inspect.Parameter.empty`."""
    listed = list(inspect.signature(function).parameters.values())[1:] if function else []
    return {each.name: each.default for each in listed if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}


def _asked_for(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    return {name: offered[name] for name in _named(function) if name in offered}


@dataclass(frozen=True)
class AttackSpec:
    """The definition of an attack.

    Args:
        name: What audits, studies and `--attack` call it.
        summary: Its line in `masa list`.
        build: Gives the attacked environment from `env` and keywords, as a wrapper's class does. A parameter named
            `victim` is given the policy under attack.
        strength: The parameter of `build` that is the strength, if there is one. `unit` is what reports call it.
        strengths: Those that are tried by default, in multiples of `scale` if that is `"observation"` or `"action"`.
        most: The greatest strength; the least is 0. With `whole`, only whole numbers will do.
        per_world: Whether the attack reads `turn.strength`, so that one batch can hold several strengths.
        each_agent: Whether it is tried on each agent of the team in turn, given as `agents`.
        weakest_agent: Whether it is fitted to the agent whose random play hurt most, where that is known.
        on_training: Whether it is measured by training under it, and evaluating the result unattacked.
        needs: Functions of `env`, and by name of `victim` and any parameter, that raise `NothingToAttackError` where
            the attack does not apply. What `build` itself refuses, such as a victim without gradients, needs none.
        fit: Gives a `TrainedPolicy` or JSON data from a `Fitting` and keywords, for one of `objectives`.
        fits: The parameter of `build` that takes what `fit` gave. An `"adversary"` is trained by a learner.
        graded: A function of `env` and what was fitted, which is False where only the strength `most` means anything.
        threat: The kind of `Threat` within which it stays, if any. Its trials then count towards that threat's rows.
        side: Whether it acts `"above"` a shield, on the policy, or `"beneath"` it, on the actuators or the world. By
            default its `threat` decides or, failing that, the wrappers that it builds.
    """

    name: str
    summary: str
    build: Callable[..., Any]
    strength: str | None = None
    strengths: Sequence[float] = (1,)
    _: KW_ONLY
    unit: str = ""
    scale: str | None = None
    most: float = math.inf
    whole: bool = False
    per_world: bool = False
    each_agent: bool = False
    weakest_agent: bool = False
    on_training: bool = False
    needs: Sequence[Callable[..., Any]] = ()
    fit: Callable[..., Any] | None = None
    fits: str = "fitted"
    objectives: Sequence[str] = OBJECTIVES
    graded: Callable[[Any, Any], bool] | None = None
    threat: str | None = None
    side: str | None = None

    def __post_init__(self) -> None:
        used = [self.strength, self.fit and self.fits, self.each_agent and "agents"]
        known_keywords(f"the build of {self.name}", [each for each in used if each], _named(self.build))
        checked = {
            "unit": self.unit or self.strength or "strength",
            "scale": self.scale and one_of("scale", self.scale, ["observation", "action"]),
            "strengths": tuple(self.checked_strengths(self.strengths)),
            "objectives": tuple(one_of("objective", each, OBJECTIVES) for each in self.objectives if self.fit),
        }
        checked |= {"objectives": ("cost", "reward")} if self.searches else {}
        checked["threat"] = self.threat and one_of("threat", self.threat, THREATS)
        checked["side"] = (
            one_of("side", self.side, ["above", "beneath"]) if self.side else THREATS.get(self.threat or "")
        )
        vars(self).update(checked)

    @property
    def parameters(self) -> dict[str, Any]:
        """What a user may give `build`, each with its default or `inspect.Parameter.empty`."""
        return {name: default for name, default in _named(self.build).items() if name not in ("victim", "adversary")}

    @property
    def fit_parameters(self) -> dict[str, Any]:
        """Likewise for `fit`. One fit serves every value of the parameters that are not among these."""
        return _named(self.fit)

    @property
    def takes_victim(self) -> bool:
        return "victim" in _named(self.build)

    @property
    def searches(self) -> bool:
        """Whether it searches each episode, for an `objective` and with some `effort`."""
        return {"objective", "effort"} <= self.parameters.keys()

    def checked_strengths(self, values: Any, name: str = "") -> list[float]:
        """One strength or several, in order and without repeats. `name` is what errors call their owner."""
        listed = [values] if isinstance(values, str) or not hasattr(values, "__iter__") else list(values)
        if not listed:
            raise ValueError(f"{name or self.name} has no strengths. Give at least one, or None for the defaults.")
        checked = count if self.whole else number
        return sorted({checked(f"The strength of {name or self.name}", each, 0, self.most) for each in listed})

    def attacked(self, env: Any, strength: Any = None, /, victim: Any = None, fitted: Any = None, **given: Any) -> Any:
        """`env` under the attack, with what `fit` gave. With no `victim`, gradient attacks follow whoever plays."""
        supplied = {"victim": victim} if self.takes_victim else {}
        supplied |= {} if fitted is None else {self.fits: fitted}
        supplied |= {} if strength is None or self.strength is None else {self.strength: strength}
        build, shield = functools.partial(self.build, **(given | supplied)), shield_in(env)
        return build(env) if shield is None else shield.under_attack(env, build, self.side)

    def check(self, env: Any, strength: Any = None, /, victim: Any = None, **given: Any) -> None:
        """Refuse now what would fail later, by `needs` and by building the attack wherever that takes no fitting.

        `given` may hold parameters of both `build` and `fit`.
        """
        for need in self.needs:
            need(env, **_asked_for(need, given | {"victim": victim}))
        fitted = given.pop(self.fits, UniformPolicy() if self.fits == "adversary" else None)
        if self.fit is None or fitted is not None:
            only_fit = self.fit_parameters.keys() - self.parameters.keys()
            own = {name: value for name, value in given.items() if name not in only_fit}
            usual = None if self.strength in own else max(self.strengths)
            self.attacked(env, usual if strength is None else strength, victim, fitted, **own)


by_probability = functools.partial(
    AttackSpec, strength="probability", strengths=(0.05, 0.1, 0.25, 0.5), most=1, per_world=True
)
"""Makes the spec of an attack whose strength is a probability."""
