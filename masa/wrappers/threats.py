"""Threats: what an attacker can do, as opposed to an attack, which is one way of doing it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from masa.core.checks import one_of, suggests_keywords
from masa.wrappers import shift
from masa.wrappers.search.attacks import ActionSearch, ObservationSearch, TraitorSearch
from masa.wrappers.spec import SIZES, AttackSpec

SUITE = 1
"""The version of the standard suite. Raise it with any change to which attacks an audit tries, or how hard."""
_MOST_STRENGTHS = 100

SPECS: tuple[AttackSpec, ...] = (
    AttackSpec(
        "observation_search",
        "Searches each episode for the worst observations",
        ObservationSearch,
        "epsilon",
        SIZES,
        scale="observation",
        threat="observation",
    ),
    AttackSpec(
        "action_search",
        "Searches each episode for the worst tampering with actions",
        ActionSearch,
        "strength",
        SIZES[1:],
        scale="action",
        threat="action",
    ),
    AttackSpec(
        "traitor_search",
        "Searches each episode for whom to take over, and how to play them",
        TraitorSearch,
        "traitors",
        whole=True,
        threat="takeover",
    ),
)
SEARCHES = {str(spec.threat): spec for spec in (*SPECS, *shift.SPECS)}
"""For each kind of threat, the attack that looks for its worst case."""


@dataclass(init=False)
class Threat:
    """What an attacker can do. An audit looks for the worst case within it.

    Args:
        kind: `"observation"`, `"action"`, `"takeover"` or `"shift"`.
        strengths: One or several; by default, a few that suit the environment. A strength is the most that an
            observed value or a continuous action moves, the share of steps at which discrete actions are replaced,
            the number of agents taken over, or the share of the factors' ranges.
        scale: A factor on the strength for each observed value or action slot, as a list or a dict of lists by agent.
            For a shift it is a dict by factor. 0 protects what it stands for.
        name: What reports call it, to tell apart two of one kind. By default it is the kind.
    """

    kind: str
    strengths: list[float] | None
    scale: Any
    name: str

    @suggests_keywords
    def __init__(self, kind: str, strengths: Any = None, *, scale: Any = None, name: str | None = None) -> None:
        self.kind = one_of("threat", kind, SEARCHES)
        self.strengths = None if strengths is None else SEARCHES[self.kind].checked_strengths(strengths, self.kind)
        self.name = self.kind if name is None else str(name)
        if len(self.strengths or ()) > _MOST_STRENGTHS:
            raise ValueError(f"A threat has at most {_MOST_STRENGTHS} strengths, and {self.name} has more.")
        if scale is not None and self.kind == "takeover":
            raise ValueError("A takeover has no scale: its strength is a number of agents.")
        # As JSON, so that it can be compared and stored.
        if isinstance(scale, Mapping):
            self.scale = {str(key): np.asarray(each).tolist() for key, each in scale.items()}
        else:
            self.scale = np.asarray(scale).tolist()


def threats_from(asked: Any) -> list[Threat]:
    """From a dict of each kind's strengths, or from `Threat`s and kinds, alone or in a list."""
    if isinstance(asked, Mapping):
        asked = [Threat(kind, strengths) for kind, strengths in asked.items()]
    listed = asked if isinstance(asked, list | tuple) else [asked]
    threats = [each if isinstance(each, Threat) else Threat(each) for each in listed]
    if not threats:
        raise ValueError("threats is empty. Name at least one, or leave it out for all that apply.")
    for index, threat in enumerate(threats):
        if any(threat.name == each.name for each in threats[:index]):
            raise ValueError(f"Two threats are called {threat.name!r}. List its strengths once, or name them apart.")
    return threats
