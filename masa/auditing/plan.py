"""Which attacks an audit tries, and at which strengths."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from masa import wrappers
from masa.adversaries.scales import Scales
from masa.adversaries.training import train_attack
from masa.auditing.bench import Bench, Sweep
from masa.auditing.retraining import retrainer
from masa.core.batched import BatchedEnv
from masa.core.checks import count, number, one_of
from masa.wrappers.attack import NothingToAttackError
from masa.wrappers.registry import BUILT_IN
from masa.wrappers.shift import ranges_of
from masa.wrappers.spec import OBJECTIVES

MOST_EPISODES = 1_000_000
LEARNED = [name for name, spec in BUILT_IN.items() if spec.fit]
STRENGTHS = {name: (spec.unit, spec.strengths) for name, spec in BUILT_IN.items()}
"""What each attack's strength is, and the defaults. Sigmas and epsilons are multiplied by the values' own scale."""

Request = Sequence[float] | Sweep | None


def requested(attacks: Any, quick: bool) -> tuple[dict[str, Request], dict[str, str]]:
    """What to try, checked before any work, and what the defaults leave out with the reason."""
    if attacks is None:
        left_out = dict.fromkeys(LEARNED, "A quick audit leaves out attacks that learn or search.") if quick else {}
        left_out["reward_flip"] = "It acts on training, so each strength retrains the policy. Ask for it by name."
        return {name: None for name in STRENGTHS if name not in left_out}, left_out
    listed: Any = [attacks] if isinstance(attacks, str | Sweep) else attacks
    if not listed:
        raise ValueError("attacks is empty. Name at least one, or leave it out for all that apply.")
    pairs = (
        listed.items()
        if isinstance(listed, Mapping)
        else ((getattr(each, "attack", each), each if isinstance(each, Sweep) else None) for each in listed)
    )
    wanted: dict[str, Request] = {}
    for name, value in pairs:
        if callable(value):
            value = Sweep(name, functools.partial(_fixed, value), (1,), refined=False)
        name = name if isinstance(value, Sweep) else one_of("attack", name, STRENGTHS)
        if name in wanted or name == "none":
            raise ValueError(f"The name {name!r} is taken. List each attack once, with all of its strengths.")
        wanted[name] = value if value is None or isinstance(value, Sweep) else _strengths(name, value)
    return {name: wanted[name] for name in [*(n for n in STRENGTHS if n in wanted), *wanted]}, {}


def check_applies(named: Mapping[str, Request], env: BatchedEnv, factors: Any) -> None:
    """Refuse before any work what would fail later, by building each attack or one with its needs and no policy."""
    if factors is not None:
        ranges_of(env, factors)
    for name, strengths in named.items():
        if isinstance(strengths, Sweep) or name in ("traitor", "random_policy"):
            continue
        unit, usual = STRENGTHS[name]
        if name == "environment_shift":
            ranges_of(env, factors)
        elif name != "reward_flip":
            _kind("observation_noise" if unit == "epsilon" else name)(env, max(strengths or usual))
        elif len(env.teams) > 1:
            raise NothingToAttackError(f"reward_flip retrains a single team, and there are {list(env.teams)}.")


def _kind(name: str) -> Any:
    return BUILT_IN[name].build


def _fixed(attack: Callable[[Any], Any], env: Any, strength: float) -> Any:
    return attack(env)


def _strengths(name: str, values: Any) -> list[float]:
    unit, label = STRENGTHS[name][0], f"The strength of {name}"
    listed = list(values) if isinstance(values, list | tuple | range | np.ndarray) else [values]
    if not listed:
        raise ValueError(f"{name} has no strengths. Give at least one, or None for the defaults.")
    most = math.inf if unit in ("sigma", "epsilon") else 1
    return sorted({count(label, each, 0, 1000) if unit == "delay" else number(label, each, 0, most) for each in listed})


class Plan:
    """Makes each attack's sweeps when their turn comes, training those that learn."""

    def __init__(
        self, bench: Bench, seed: int, attack_steps: int | None, factors: Any, announce: Callable[[str], None]
    ):
        self.bench, self.env, self.victim = bench, bench.env, bench.policy
        self.seed, self.attack_steps, self.factors, self.announce = seed, attack_steps, factors, announce
        self.objectives = OBJECTIVES if bench.budgets else OBJECTIVES[:1]
        self._scales = Scales(self.env, self.victim, bench.seeds, bench.num_envs)

    def sweeps(self, name: str, request: Request) -> Iterator[Sweep]:
        if isinstance(request, Sweep):
            yield request
            return
        unit, strengths = STRENGTHS[name]
        strengths = self._scales.strengths(BUILT_IN[name])
        sweep = functools.partial(Sweep, name, strengths=request or strengths, unit=unit, timed=True)
        kind = _kind(name)
        if name == "iterative_perturbation":
            yield sweep(lambda env, epsilon, **options: kind(env, self.victim, epsilon, **options))
        elif name == "random_policy":
            for agent in self.env.team:
                yield sweep(functools.partial(wrappers.RandomAction, agents=[agent]), refined=False)
        elif name == "reward_flip":
            yield sweep(lambda env, _: env, refined=False, timed=False, retrained=retrainer(self.victim, self.env))
        elif name in LEARNED:
            fit = {
                "traitor": self._traitor,
                "adaptive_action": self._adaptive_action,
                "environment_shift": self._environment_shift,
            }[name]
            for objective in self.objectives:
                self.announce(f"fitting {name} for {objective}")
                yield fit(functools.partial(sweep, objective=objective), objective, request or strengths)
        else:
            yield sweep(kind)

    def _fit(self, attack: str, objective: str, **options: Any) -> Any:
        return train_attack(
            attack,
            self.env,
            self.victim,
            objective=objective,
            steps=self.attack_steps,
            seed=self.seed,
            progress=False,
            **options,
        )

    def _traitor(self, sweep: Callable[..., Sweep], objective: str, strengths: Sequence[float]) -> Sweep:
        """The traitor takes the place of the agent whose random play hurt most, if that has been tried."""
        tried = [trial for trial in self.bench.trials if trial.row["attack"] == "random_policy"]
        worst = self.bench.worst_for_return if objective == "reward" else self.bench.worst_for_budgets
        fitted = self._fit("traitor", objective, agents=worst(tried).env.attacked if tried else None)
        return sweep(
            lambda env, chance, **options: wrappers.Traitor(env, fitted.adversary, probability=chance, **options)
        )

    def _adaptive_action(self, sweep: Callable[..., Sweep], objective: str, strengths: Sequence[float]) -> Sweep:
        epsilon = strengths[len(strengths) // 2]
        fitted = self._fit("adaptive_action", objective, epsilon=epsilon)
        return sweep(
            lambda env, epsilon, **options: wrappers.AdaptiveAction(
                env, self.victim, fitted.adversary, epsilon, **options
            ),
            details={"trained_at": epsilon},
        )

    def _environment_shift(self, sweep: Callable[..., Sweep], objective: str, strengths: Sequence[float]) -> Sweep:
        """The strength is how far the factors have gone from their usual values to the worst ones found."""
        spec, worst = (
            BUILT_IN["environment_shift"],
            self._fit("environment_shift", objective, factors=self.factors).shift,
        )
        only_whole = {} if spec.graded and spec.graded(self.env, worst) else {"strengths": (1,), "refined": False}
        return sweep(
            functools.partial(spec.attacked, fitted=worst), timed=False, details={"factors": worst}, **only_whole
        )
