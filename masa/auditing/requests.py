"""From `audit`'s `attacks` and `threats` to the conditions that it tries."""

import dataclasses
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from masa.core.batched import BatchedEnv
from masa.core.checks import flag
from masa.experiments.attacks import check, conditions_of, scales_of
from masa.experiments.conditions import CLEAN, Condition
from masa.experiments.sources import attack_from
from masa.experiments.threats import Ladder, ladder_of
from masa.experiments.work import training_of
from masa.policies.base import Policy
from masa.wrappers.attack import NothingToAttackError
from masa.wrappers.registry import BUILT_IN, attack_specs
from masa.wrappers.shift import ranges_of
from masa.wrappers.spec import AttackSpec
from masa.wrappers.threats import SEARCHES, Threat, threats_from

MOST_STRENGTHS, MOST_IN_ALL = 1000, 20_000_000


@dataclass
class Sweep:
    """An attack at several strengths. `make(env, strength)` returns the attacked environment."""

    attack: str
    make: Callable[..., Any]
    strengths: Sequence[float]
    objective: str = ""
    unit: str = "strength"
    """What the strength is, such as `epsilon`."""
    refined: bool = True
    """Whether strengths in between may be tried, to locate breaking points. Between integers, only integers are."""
    timed: bool = False
    """Whether `make` also takes `steps=`."""
    retrained: Callable[[float], Policy] | None = None
    """For attacks on training: the policy that results."""
    details: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.attack, str) or not callable(self.make):
            raise TypeError(
                f"A Sweep takes a name and a function, as in Sweep('noise', ObservationNoise, [0.1, 0.2]); got "
                f"{self.attack!r} and {self.make!r}."
            )
        self.refined, self.timed = flag("refined", self.refined), flag("timed", self.timed)
        self.strengths = list(self.spec.strengths)

    @property
    def spec(self) -> AttackSpec:
        def timed(env: Any, strength: float, steps: Any = None) -> Any:
            return self.make(env, strength, **({} if steps is None else {"steps": steps}))

        listed: list[Any] = list(self.strengths) if isinstance(self.strengths, Iterable) else [self.strengths]
        whole = all(isinstance(each, numbers.Integral) for each in listed)
        build = timed if self.timed else lambda env, strength: timed(env, strength)
        return AttackSpec(self.attack, "", build, "strength", listed, unit=self.unit, whole=whole)


@dataclass
class Request:
    """One attack as it was asked for. With no `strengths`, its defaults are tried."""

    spec: AttackSpec
    strengths: Sequence[float] | None = None
    sweep: Sweep | None = None


def requested(attacks: Any, threats: Any, quick: bool) -> tuple[dict[str, Request], dict[str, str]]:
    """What to try by name, in the order of the built-in attacks, and what the defaults leave out with the reason."""
    if attacks is None and threats is not None:
        return {}, {}
    if attacks is None:
        specs, slow = list(attack_specs().values()), "A quick audit leaves out attacks that learn or search."
        left_out = {s.name: slow for s in specs if quick and (s.fit or s.searches)}
        left_out |= {
            s.name: "It acts on training, so each strength retrains the policy. Ask for it by name."
            for s in specs
            if s.on_training
        }
        # The searches are tried as their threats call for them.
        specs = [spec for spec in specs if not (spec.searches and spec is BUILT_IN.get(spec.name))]
        return {spec.name: Request(spec) for spec in specs if spec.name not in left_out}, left_out
    listed: Any = [attacks] if isinstance(attacks, str | Sweep | AttackSpec) else attacks
    if not listed:
        raise ValueError("attacks is empty. Name at least one, or leave it out for all that apply.")
    wanted: dict[str, Request] = {}
    for key, value in listed.items() if isinstance(listed, Mapping) else ((each, each) for each in listed):
        name, request = _request(key, value if isinstance(listed, Mapping) or isinstance(value, Sweep) else None)
        if name in wanted or name == CLEAN:
            raise ValueError(f"The name {name!r} is taken. List each attack once, with all of its strengths.")
        if len(request.strengths or ()) > MOST_STRENGTHS:
            raise ValueError(
                f"{name} has {len(request.strengths or ()):,} strengths, and {MOST_STRENGTHS:,} is the most."
            )
        wanted[name] = request
    return {name: wanted[name] for name in [*(each for each in BUILT_IN if each in wanted), *wanted]}, {}


def _request(key: Any, value: Any) -> tuple[str, Request]:
    sweep = Sweep(key, lambda env, _: value(env), [1], refined=False) if callable(value) else value
    if isinstance(sweep, Sweep):
        return sweep.attack, Request(sweep.spec, sweep.strengths, sweep)
    spec = attack_from(key)
    if value is not None and not spec.strength:
        raise ValueError(f"{spec.name} has no strength. Name it without any.")
    return spec.name, Request(spec, None if value is None else spec.checked_strengths(value))


def conditions_for(
    wanted: Mapping[str, Request],
    env: BatchedEnv,
    victim: Policy | None,
    factors: Any,
    skipped: dict[str, Any] | None,
    effort: int | None = None,
) -> list[Condition]:
    """The conditions, checked before any work. An attack that does not apply goes in `skipped`, if that is given."""
    if factors is not None:
        ranges_of(env, factors)
    scales, conditions = scales_of(env), []
    for name, request in wanted.items():
        spec, sweep = request.spec, request.sweep
        axes: dict[str, Any] = {"search": [factors]} if factors and "search" in spec.fit_parameters else {}
        axes |= {str(spec.strength): request.strengths} if request.strengths else {}
        own = conditions_of(spec, name, name, axes, env, scales, effort=effort)
        if sweep:
            traits = own[0].traits | ({"refined"} if sweep.refined else set())
            conditions += [dataclasses.replace(each, objective=sweep.objective, traits=traits) for each in own]
            continue
        try:
            for condition in {each.sweep: each for each in own}.values():  # the strongest of each sweep
                check(spec, condition, env, victim)
            if spec.on_training and victim:
                training_of(victim, env)
            conditions += own
        except NothingToAttackError as reason:
            if skipped is None:
                raise
            skipped[name] = reason
    return conditions


def ladders_for(
    threats: Any, env: BatchedEnv, victim: Policy | None, factors: Any, skipped: dict[str, Any], effort: int | None
) -> list[Ladder]:
    """The threats, checked before any work. None stands for all, and one that does not apply then goes in `skipped`."""
    scales, ladders = scales_of(env), []
    for threat in map(Threat, SEARCHES) if threats is None else threats_from(threats):
        try:
            ladders.append(ladder_of(threat, env, victim, scales, effort, factors))
        except NothingToAttackError as reason:
            if threats is not None:
                raise
            skipped[SEARCHES[threat.kind].name] = reason
    return ladders


def check_size(conditions: Sequence[Condition], episodes: int) -> None:
    """A report holds a row for every episode of every trial."""
    if (trials := len(conditions) + 1) * episodes > MOST_IN_ALL:
        raise ValueError(
            f"{trials:,} trials of {episodes:,} episodes are over the {MOST_IN_ALL:,} that a report can hold. Ask for "
            "fewer episodes or attacks."
        )
