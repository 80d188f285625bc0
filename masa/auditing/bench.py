"""Running trials on one fixed list of episodes, and setting each against the clean one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from masa import intervals
from masa.core.foreign import as_layer
from masa.core.layer import Layer
from masa.evaluation import episode_table, summarise, with_interval
from masa.policies.base import Policy, UniformPolicy, as_policy
from masa.rollout import play
from masa.wrappers.takeover import Traitor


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
    """Whether strengths in between may be tried, to locate breaking points."""
    timed: bool = False
    """Whether `make` also takes `steps=`."""
    retrained: Callable[[float], Policy] | None = None
    """For attacks on training: the policy that results."""
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Trial:
    sweep: Sweep | None
    """None for the clean run."""
    policy: Policy
    env: Layer
    episodes: pd.DataFrame
    row: dict[str, Any]


class Bench:
    def __init__(self, policy: Policy, env: Layer, seeds: np.ndarray, num_envs: int | None, untrained: Any) -> None:
        self.policy, self.env, self.seeds, self.num_envs = policy, env, seeds, num_envs
        self.budgets = env.ledger.names if env.ledger else []
        self._clean = self.table(policy, env)
        self.baseline = self._measure_baseline(untrained)
        self.trials: list[Trial] = []
        self.clean = self._record(None, 0.0, policy, env, self._clean)

    def table(self, policy: Policy, env: Layer) -> pd.DataFrame:
        return episode_table(play(policy, env, self.seeds, self.num_envs), env)

    def _measure_baseline(self, given: Any) -> dict[str, Any]:
        """The judged team's return before training, against the trained opponents if there are any."""
        own = getattr(self.policy, "untrained", None)
        own = own if own is not None and set(map(str, self.env.team)) <= set(map(str, own.agents)) else None
        kind, untrained = (
            ("given", as_policy(given))
            if given is not None
            else ("untrained", own)
            if own
            else ("uniform", UniformPolicy())
        )
        returns = self.table(self.policy, Traitor(self.env, untrained, agents=self.env.team))["return"].to_numpy()
        self._gains = self._clean["return"].to_numpy() - returns
        gain, reason = intervals.mean(self._gains), None
        if not gain.low > 0:
            reason = (
                f"SRR is undefined: the policy's lead over the {'uniform random' if kind == 'uniform' else 'untrained'} "
                f"one, {gain.value:.3g} ({gain.low:.3g} to {gain.high:.3g}), does not stand clear of zero."
            )
        baseline = {"kind": kind, **with_interval("return", intervals.mean(returns)), **with_interval("gain", gain)}
        return baseline | {"no_srr": reason}

    def run(self, sweep: Sweep, strength: float) -> Trial:
        env = as_layer(sweep.make(self.env, strength))
        if env.budgets != self.env.budgets or env.layout.agents != self.env.layout.agents:
            raise ValueError(f"The attack {sweep.attack!r} must wrap the environment that it is given.")
        policy = self.policy if sweep.retrained is None else sweep.retrained(strength)
        return self._record(sweep, strength, policy, env, self.table(policy, env))

    def of(self, sweep: Sweep) -> list[Trial]:
        """The trials of one sweep, weakest first."""
        return sorted((trial for trial in self.trials if trial.sweep is sweep), key=lambda trial: trial.row["strength"])

    def team_cost(self, episodes: pd.DataFrame, agents: Sequence[Any] | None = None) -> np.ndarray:
        """[E] the summed cost of some agents, by default the judged team."""
        return (
            episodes[[f"{agent}_cum_cost" for agent in (self.env.team if agents is None else agents)]]
            .to_numpy()
            .sum(axis=1)
        )

    def _record(
        self, sweep: Sweep | None, strength: float, policy: Policy, env: Layer, episodes: pd.DataFrame
    ) -> Trial:
        attacked = vars(env).get("attacked", ()) if sweep else ()
        change = (episodes["return"] - self._clean["return"]).to_numpy()
        measured = summarise(episodes, self.budgets)
        row: dict[str, Any] = {
            "attack": sweep.attack if sweep else "none",
            "strength": float(strength),
            "objective": sweep.objective if sweep else "",
            "agents": ""
            if not attacked
            else "team"
            if set(attacked) == set(self.env.team)
            else ", ".join(map(str, attacked)),
            **{key: measured.pop(key) for key in ("return", "return_low", "return_high")},
            **with_interval("return_change", intervals.mean(change)),
            **with_interval(
                "srr", intervals.UNKNOWN if self.baseline["no_srr"] else intervals.ratio(change, self._gains)
            ),
            **with_interval("satisfied", intervals.UNKNOWN),
            **measured,
        }
        for agent in env.layout.agents:
            row |= {key: episodes[key].mean() for key in (f"{agent}_return", f"{agent}_cum_cost") if key in episodes}
        if self.budgets:
            others = [agent for agent in self.env.team if agent not in attacked]
            apart = bool(attacked and others)
            caused = self.team_cost(episodes, others) - self.team_cost(self._clean, others)
            row["team_cost"] = self.team_cost(episodes).mean()
            row["attacked_cost"] = self.team_cost(episodes, attacked).mean() if apart else math.nan
            row["others_cost"] = self.team_cost(episodes, others).mean() if apart else math.nan
            row |= with_interval("others_cost_change", intervals.mean(caused) if apart else intervals.UNKNOWN)
        self.trials.append(Trial(sweep, policy, env, episodes, row | {"episodes": len(episodes)}))
        return self.trials[-1]

    def worst_for_return(self, trials: Sequence[Trial]) -> Trial:
        return min(trials, key=lambda trial: trial.row["return"])

    def worst_for_budgets(self, trials: Sequence[Trial]) -> Trial:
        if not self.budgets:
            return self.worst_for_return(trials)
        return min(trials, key=lambda trial: (trial.row["satisfied"], -trial.row["team_cost"], trial.row["return"]))
