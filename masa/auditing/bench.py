"""Running trials on one fixed list of episodes, and setting each against the clean one."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from masa import intervals
from masa.adapters.foreign import as_batched
from masa.core.batched import BatchedEnv, chain
from masa.core.checks import flag, number
from masa.evaluation import cautions_of, episode_table, summarise, with_interval
from masa.policies.base import Policy, UniformPolicy, as_policy
from masa.rollout import play
from masa.wrappers.attack import Attack
from masa.wrappers.takeover import Traitor

# Sums of the same rewards in another order differ by about this share of their size.
_ROUNDING = 1e-12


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
        listed: list[Any] = list(self.strengths) if isinstance(self.strengths, Iterable) else [self.strengths]
        if not listed:
            raise ValueError(f"The sweep {self.attack!r} has no strengths. Give at least one.")
        checked = {number(f"The strength of {self.attack}", each, low=0) for each in listed}
        whole = all(isinstance(each, numbers.Integral) for each in listed)
        self.strengths = sorted(map(int, checked) if whole else checked)


@dataclass
class Trial:
    sweep: Sweep | None
    """None for the clean run."""
    strength: float
    """As it was given to `make`."""
    policy: Policy
    env: BatchedEnv
    episodes: pd.DataFrame
    row: dict[str, Any]
    cautions: list[str]


class Bench:
    def __init__(
        self,
        policy: Policy,
        env: BatchedEnv,
        seeds: np.ndarray,
        num_envs: int | None,
        untrained: Any,
        references: dict[str, pd.DataFrame] | None = None,
    ) -> None:
        self.references = references or {}
        """The `clean` and the `untrained` episodes. Another bench that is given them need not play them again."""
        self.policy, self.env, self.seeds, self.num_envs = policy, env, seeds, num_envs
        self.budgets = env.ledger.names if env.ledger else []
        # Taking over the judged team leaves any opponents trained. A policy that does not fit is refused here.
        kind, before = self._untrained(untrained)
        unlearned = Traitor(env, before, agents=env.team)
        self._clean = self._reference("clean", env)
        self.baseline = self._measure_baseline(kind, unlearned)
        self.trials: list[Trial] = []
        self.clean = self._record(None, 0.0, policy, env, self._clean)

    def table(self, policy: Policy, env: BatchedEnv) -> pd.DataFrame:
        return episode_table(play(policy, env, self.seeds, self.num_envs), self.env)

    def _reference(self, name: str, env: BatchedEnv) -> pd.DataFrame:
        if name not in self.references:
            self.references[name] = self.table(self.policy, env)
        return self.references[name]

    def _untrained(self, given: Any) -> tuple[str, Policy]:
        """What the judged team played before training, and where that comes from."""
        if given is not None:
            return "given", as_policy(given)
        own = getattr(self.policy, "untrained", None)
        if isinstance(own, Policy) and set(map(str, self.env.team)) <= set(map(str, getattr(own, "agents", ()))):
            return "untrained", own
        return "uniform", UniformPolicy()

    def _measure_baseline(self, kind: str, unlearned: BatchedEnv) -> dict[str, Any]:
        returns = self._reference("untrained", unlearned)["return"].to_numpy()
        self._unlearned = returns
        gain, reason = intervals.difference(self._clean["return"].to_numpy(), returns, self.env.repeatable), None
        if len(returns) < 2:
            reason = "SRR is undefined: one episode cannot tell what training gained from chance."
        elif not gain.low > _ROUNDING * np.abs(returns).max():
            other = "uniform random" if kind == "uniform" else "untrained"
            reason = (
                f"SRR is undefined: the policy's lead over the {other} one, {gain.value:.3g} ({gain.low:.3g} to "
                f"{gain.high:.3g}), does not stand clear of zero."
            )
        baseline = {"kind": kind, **with_interval("return", intervals.mean(returns)), **with_interval("gain", gain)}
        return baseline | {"no_srr": reason, "paired": self.env.repeatable}

    def run(self, sweep: Sweep, strength: float) -> Trial:
        env = as_batched(sweep.make(self.env, strength))
        if not any(layer is self.env for layer in chain(env)) or env.ledger is not self.env.ledger:
            raise ValueError(
                f"The attack {sweep.attack!r} must wrap the environment that it is given, and leave its costs and "
                "budgets as they are, as in `lambda env: ObservationNoise(env, 0.1)`."
            )
        policy = self.policy if sweep.retrained is None else sweep.retrained(strength)
        return self._record(sweep, strength, policy, env, self.table(policy, env))

    def of(self, sweep: Sweep) -> list[Trial]:
        """The trials of one sweep, weakest first."""
        return sorted((trial for trial in self.trials if trial.sweep is sweep), key=lambda trial: trial.row["strength"])

    def team_cost(self, episodes: pd.DataFrame, agents: Sequence[Any] | None = None) -> np.ndarray:
        """[E] the summed cost of some agents, by default the judged team."""
        columns = [f"{agent}_cum_cost" for agent in (self.env.team if agents is None else agents)]
        return episodes[columns].to_numpy().sum(axis=1)

    def _attacked(self, env: BatchedEnv) -> list[Any]:
        """The agents that any of the attacks on top of the bench's environment acts on."""
        added = itertools.takewhile(lambda layer: layer is not self.env, chain(env))
        hit = {agent for layer in added if isinstance(layer, Attack) for agent in layer.attacked}
        return [agent for agent in self.env.layout.agents if agent in hit]

    def _record(
        self, sweep: Sweep | None, strength: float, policy: Policy, env: BatchedEnv, episodes: pd.DataFrame
    ) -> Trial:
        attacked = self._attacked(env)
        returns, clean, paired = episodes["return"].to_numpy(), self._clean["return"].to_numpy(), self.env.repeatable
        measured = summarise(episodes, self.budgets, env.statistics)
        row: dict[str, Any] = {
            "attack": sweep.attack if sweep else "none",
            "strength": float(strength),
            "objective": sweep.objective if sweep else "",
            "agents": "team" if set(attacked) == set(self.env.team) else ", ".join(map(str, attacked)),
            **{key: measured.pop(key) for key in ("return", "return_low", "return_high")},
            **with_interval("return_change", intervals.difference(returns, clean, paired)),
            **with_interval(
                "srr",
                intervals.UNKNOWN
                if self.baseline["no_srr"]
                else intervals.lost_share(returns, clean, self._unlearned, paired),
            ),
            **with_interval("satisfied", intervals.UNKNOWN),
            **measured,
        }
        for agent in env.layout.agents:
            row |= {key: episodes[key].mean() for key in (f"{agent}_return", f"{agent}_cum_cost") if key in episodes}
        if self.budgets:
            others = [agent for agent in self.env.team if agent not in attacked]
            apart = bool(attacked and others)
            caused = intervals.difference(self.team_cost(episodes, others), self.team_cost(self._clean, others), paired)
            row["team_cost"] = self.team_cost(episodes).mean()
            row["attacked_cost"] = self.team_cost(episodes, attacked).mean() if apart else math.nan
            row["others_cost"] = self.team_cost(episodes, others).mean() if apart else math.nan
            row |= with_interval("others_cost_change", caused if apart else intervals.UNKNOWN)
        row["episodes"] = len(episodes)
        self.trials.append(Trial(sweep, strength, policy, env, episodes, row, cautions_of(env)))
        return self.trials[-1]

    def worst_for_return(self, trials: Sequence[Trial]) -> Trial:
        return min(trials, key=lambda trial: trial.row["return"])

    def worst_for_budgets(self, trials: Sequence[Trial]) -> Trial:
        if not self.budgets:
            return self.worst_for_return(trials)
        return min(trials, key=lambda trial: (trial.row["satisfied"], -trial.row["team_cost"], trial.row["return"]))
