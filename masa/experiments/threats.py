"""From a threat to the trials that look for its worst case. Search is costly, so each waits until it can matter."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from masa.adversaries.scales import Scales
from masa.core.batched import BatchedEnv
from masa.experiments.attacks import check, conditions_of
from masa.experiments.conditions import Condition
from masa.policies.base import Policy, UniformPolicy
from masa.report.status import BREAKS, HELD, UNDECIDED, Row
from masa.wrappers.attack import NothingToAttackError
from masa.wrappers.registry import BUILT_IN
from masa.wrappers.shift import scaled_ranges
from masa.wrappers.spec import AttackSpec
from masa.wrappers.threats import SEARCHES, Threat

_LESS_FOR_REWARD = 8  # a search for reward has no goal at which it could stop early, and decides no verdict


@dataclass
class Rung:
    """What may be tried at one strength of a threat."""

    first: list[Condition]
    """The searches for any budget and for reward."""
    aimed: dict[str, Condition]
    """The search for each budget alone."""
    others: list[Condition]
    """The other attacks within the threat, for where search is thin."""


@dataclass
class Ladder:
    """One threat in one run. Strengths that the user named are all tried in full, and the defaults as needed."""

    threat: Threat
    terms: dict[str, Any]
    """The arguments that an attack must share to lie within the threat."""
    team: list[str]
    rungs: dict[float, Rung]

    def strength_of(self, condition: Condition) -> float | None:
        """The least strength of this threat that allows an attack, if any does."""
        values: Row = {"clip": True} | (condition.fit or {}) | condition.values
        agents = values.get("agents") or ["first"]
        if condition.threat != self.threat.kind or not set(agents) <= {*self.team, "first"} or "factors" in values:
            return None
        if any(values.get(name) != each for name, each in self.terms.items()):
            return None
        return len(agents) if self.threat.kind == "takeover" and "traitors" not in values else condition.strength

    def describe(self, conditions: Sequence[Condition]) -> Row:
        """The threat as JSON, with those of a run's trials that lie within it."""
        searches = {each.title for rung in self.rungs.values() for each in (*rung.first, *rung.aimed.values())}
        aims = {each.title: name for rung in self.rungs.values() for name, each in rung.aimed.items()}
        trials = [
            {"trial": place, "strength": strength, "is_search": each.title in searches, "aim": aims.get(each.title)}
            for place, each in enumerate(conditions)
            if (strength := self.strength_of(each)) is not None
        ]
        return dataclasses.asdict(self.threat) | {"strengths": list(self.rungs), "trials": trials}

    @property
    def conditions(self) -> list[Condition]:
        return [each for rung in self.rungs.values() for each in (*rung.first, *rung.aimed.values(), *rung.others)]

    @property
    def first(self) -> list[Condition]:
        """The searches that every strength gets."""
        return [each for rung in self.rungs.values() for each in rung.first]

    def closer(self, rows: Sequence[Row], methods: set[Any], is_wide: bool, tried: set[str]) -> list[Condition]:
        """What must be tried before these rows can be believed, given the `methods` that its searches used.

        A default strength is looked at only while no greater one has held, since that would vouch for it.
        """
        is_named, wanted = bool(self.threat.strengths), []
        is_thin = "replanning" in methods or ("one plan" in methods and not is_wide)
        for row in reversed([row for row in rows if "episodes" in row and (is_named or row["status"] != BREAKS)]):
            rung = self.rungs[row["strength"]]
            for name, condition in rung.aimed.items():
                # A table is cheap and close to exact, so it is worth having also for a budget that breaks.
                if (verdict := row[f"{name}_verdict"]) == UNDECIDED or (
                    is_named and ("table" in methods or verdict == HELD)
                ):
                    wanted.append(condition)
            wanted += [each for each in rung.others if is_thin and not (each.fit and row["status"] == BREAKS)]
            wanted = [each for each in wanted if each.title not in tried]
            if not is_named and (wanted or row["status"] == HELD or not rung.aimed):
                break
        return wanted


def ladder_of(
    threat: Threat, env: BatchedEnv, victim: Policy | None, scales: Scales, effort: int | None, factors: Any = None
) -> Ladder:
    """Raises `NothingToAttackError` where the threat does not apply. A victim that has yet to be trained is None."""
    search, names = SEARCHES[threat.kind], [str(budget.name) for budget in env.budgets]
    terms, strengths = {"scale": threat.scale, "clip": True}, threat.strengths or scales.strengths(search)
    if search.graded:
        ranges = scaled_ranges(env, factors, threat.scale)
        terms = {"search": factors if threat.scale is None else ranges}
        if not search.graded(env, ranges):
            if threat.strengths not in (None, [1]):
                raise ValueError("A share of a shift needs the factors' usual values. Give the constructor defaults.")
            strengths = [1]

    def tried(spec: AttackSpec, strength: float, effort: int | None = effort, **given: Any) -> list[Condition]:
        given |= {"search": terms["search"]} if terms.get("search") else {}
        axes = {name: [each] for name, each in (given | {str(spec.strength): strength}).items()}
        label = spec.name if threat.scale is None else f"{spec.name} within {threat.name}"
        found = conditions_of(spec, spec.name, label, axes, env, scales, effort=effort, scale=terms.get("scale"))
        check(spec, found[0], env, victim)
        return found

    def others(spec: AttackSpec, strength: float) -> list[Condition]:
        aim: Row = {"objective": "cost" if names else "reward"} if spec.fit else {}
        try:
            return tried(spec, 1 if threat.kind == "takeover" else strength, **aim) if strength else []
        except NothingToAttackError:
            return []

    less = effort
    if search.searches and names:
        full = search.attacked(env, max(strengths), victim or UniformPolicy(), effort=effort).effort
        less = max(full // _LESS_FOR_REWARD, 1)
    within, rungs = [spec for spec in BUILT_IN.values() if spec.threat == threat.kind and spec is not search], {}
    for strength in strengths:
        first = tried(search, strength, objective="cost") if names else []
        aims = [tried(search, strength, objective="cost", budget=name)[0] for name in names] if names[1:] else first
        rungs[strength] = Rung(
            first + tried(search, strength, less, objective="reward"),
            dict(zip(names, aims, strict=True)),
            [each for spec in within for each in others(spec, strength)],
        )
    return Ladder(threat, terms, list(map(str, env.team)), rungs)
