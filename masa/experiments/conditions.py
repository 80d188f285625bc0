"""What a trial tries: one attack with one value for each of its parameters."""

import dataclasses
import json
import math
from dataclasses import dataclass, field
from typing import Any

from masa.experiments.jobs import key_of
from masa.report.wording import exact

CLEAN = "none"
FITTING = {"objective": "reward", "budget": None, "tolerance": 0.5, "attack_steps": None, "settings": None}
"""What may be said of how any attack is fitted, with the defaults. `settings` are those of an adversary's learner."""


def shown(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(shown, value))
    return exact(value) if type(value) in (int, float) else value if isinstance(value, str) else json.dumps(value)


def canonical(value: Any) -> Any:
    """`value` with 1.0 written as 1, for a key."""
    if isinstance(value, dict):
        return {key: canonical(each) for key, each in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(eq=False)
class Condition:
    """An attack with one value for each parameter. It is plain data, and `name` finds the attack's spec."""

    name: str
    label: str
    given: dict[str, Any] = field(default_factory=dict)
    """The values that results show. A part of what would otherwise be fitted has a name such as `factors.mass`."""
    swept: list[str] = field(default_factory=list)
    parameter: str | None = None
    """The one that is the strength."""
    defaults: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] | None = None
    """All that decides which attacker is found. Conditions that agree in it share one."""
    objective: str = ""
    traits: frozenset[str] = frozenset()
    """Those flags of its spec that planning needs, and `each_agent`, `refined` or `extra` where it is tried so."""
    code: str = ""
    """A digest of the user's code and files behind it."""
    threat: str | None = None
    """The kind of threat within which its attack stays."""

    @property
    def title(self) -> str:
        """No two conditions of a run share it."""
        return f"{self.label} {self.text}".rstrip()

    @property
    def text(self) -> str:
        return ", ".join(f"{name}={shown(value)}" for name, value in sorted(self.given.items()))

    @property
    def values(self) -> dict[str, Any]:
        """The attack's own arguments."""
        values = dict(self.defaults)
        for name, value in self.given.items():
            whole, dot, part = name.partition(".")
            values[whole] = {**values.get(whole, {}), part: value} if dot else value
        return {name: value for name, value in values.items() if self.fit is None or name not in FITTING}

    @property
    def key(self) -> str:
        return key_of(self.name + self.code, canonical(self.values))

    @property
    def sweep(self) -> str:
        """The same for conditions that differ only in strength."""
        return key_of(self.label, {name: each for name, each in self.given.items() if name != self.parameter})

    @property
    def strength(self) -> float:
        if self.parameter:
            return float(self.values.get(self.parameter, 1))
        numeric = [each for each in map(self.given.get, [*self.swept, *self.given]) if type(each) in (int, float)]
        return float(numeric[0] if numeric else self.label != CLEAN)  # type: ignore[arg-type]

    def at(self, strength: float) -> "Condition":
        """The same attack and attacker at a strength that was added to locate a breaking point."""
        return dataclasses.replace(
            self, given=self.given | {str(self.parameter): strength}, traits=self.traits | {"extra"}
        )

    def columns(self) -> dict[str, Any]:
        """What the results say of it."""
        return {
            "attack": self.label,
            "setting": self.text,
            "strength": self.strength,
            "objective": self.objective,
            "aim": shown(self.given.get("budget", "")) if self.objective else "",
            "parameters": {
                name: each if isinstance(each, int | float) and math.isfinite(each) else shown(each)
                for name, each in self.given.items()
            },
            "swept": self.swept,
        }
