"""Playing one trial, and setting it against the clean one."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from masa import intervals
from masa.adapters.engine import EngineSimulator
from masa.core.batched import BatchedEnv, chain
from masa.core.seeds import episode_seeds
from masa.evaluation import cautions_of, episode_table, summarise, with_interval
from masa.experiments.labels import LabelCounter, merged
from masa.policies.base import Policy, UniformPolicy, as_policy
from masa.report.status import Row
from masa.rollout import play
from masa.wrappers.attack import Attack
from masa.wrappers.base import innermost
from masa.wrappers.takeover import Traitor

MOST_EPISODES = 1_000_000
_CAP = 2500
_ENGINE_LOOKS = [40, 200]  # 40 are about the fewest that can show a budget to hold in 90 %
_DECISIONS = 200_000  # in a trial's first episodes, as far as 100 to 1,000 of them allow
_ROUNDING = 1e-12  # sums of the same rewards in another order differ by about this share of their size
_REPETITIONS = ("repeats", "differs", "policy_remembers")


class Result(NamedTuple):
    """What one job found."""

    record: dict[str, Any]
    tables: dict[str, pd.DataFrame] = {}  # noqa: RUF012
    files: dict[str, bytes] = {}  # noqa: RUF012
    """Those of the policy or the adversary that it trained."""

    @property
    def episodes(self) -> pd.DataFrame:
        return self.tables["clean" if "clean" in self.tables else "episodes"]


def looks_for(episodes: int | None, env: BatchedEnv, victim: Policy | None) -> list[int]:
    """The numbers of episodes after which a trial may stop: those that were asked for, or else a few up to the cap."""
    if episodes is not None:
        return [episodes]
    if isinstance(innermost(env), EngineSimulator):
        return _ENGINE_LOOKS
    affordable = int(round(_DECISIONS / ((env.horizon or 1) * len(env.team)), -2))
    is_wide = env.batched and (victim is None or victim.default_worlds is None)
    first = min(max(affordable, 100), 1000 if is_wide else 200)
    return [*(look for look in (first, 4 * first, 16 * first) if look < 0.6 * _CAP), _CAP]


def team_cost(episodes: pd.DataFrame, agents: Sequence[Any]) -> np.ndarray:
    """[E] the summed cost of some agents."""
    return episodes[[f"{agent}_cum_cost" for agent in agents]].to_numpy().sum(axis=1)


class Evaluator:
    """Plays the trials of one policy in one environment."""

    def __init__(self, policy: Policy, env: BatchedEnv, num_envs: int | None = None, untrained: Any = None) -> None:
        self.policy, self.env, self.num_envs = policy, env, num_envs
        self.budgets = env.ledger.names if env.ledger else []
        own = getattr(policy, "untrained", None)
        if untrained is not None:
            self._untrained = "given", as_policy(untrained)
        elif isinstance(own, Policy) and set(map(str, env.team)) <= set(map(str, getattr(own, "agents", ()))):
            self._untrained = "untrained", own
        else:
            self._untrained = "uniform", UniformPolicy()

    def _play(self, policy: Policy, env: BatchedEnv, seed: int, episodes: int, earlier: Result | None = None) -> Result:
        """Play up to so many episodes, going on from an earlier look at the same trial if there is one."""
        numbers, counter = np.arange(len(earlier.episodes) if earlier else 0, episodes), LabelCounter()
        played, repetition = play(policy, env, episode_seeds(seed, numbers), self.num_envs, counter), "repeats"
        table, before = episode_table(played, self.env).assign(episode=numbers), earlier.record if earlier else {}
        repetitions = repetition, before.get("repetition", "repeats" if env.repeatable else "differs")
        record = before | {
            "repetition": max(repetitions, key=_REPETITIONS.index),
            "labels": merged([before.get("labels", {}), counter.counts()]),
            "cautions": list(dict.fromkeys([*before.get("cautions", ()), *cautions_of(env)])),
        }
        return Result(
            record, {"episodes": pd.concat([earlier.episodes, table], ignore_index=True) if earlier else table}
        )

    def clean(self, seed: int, episodes: int, earlier: Result | None = None) -> Result:
        """The trial with no attack. Its first look also plays the untrained team, which is the baseline of SRR."""
        env, (kind, before) = self.env, self._untrained
        # Taking over the judged team leaves any opponents trained. A policy that does not fit is refused here.
        unlearned = Traitor(env, before, agents=env.team)
        own = self._play(self.policy, env, seed, episodes, earlier)
        untrained = (
            earlier.tables["untrained"] if earlier else self._play(self.policy, unlearned, seed, episodes).episodes
        )
        record, tables = own.record, {"clean": own.episodes, "untrained": untrained}
        if not earlier:
            record |= {"sampled": self.policy.sampled, "statistics": list(env.statistics)}
            record |= self._random_play(seed, tables)
            record |= {name: _baseline(kind, tables, name == "baseline") for name in ("baseline", "unpaired_baseline")}
        return Result(record | self._rows(own.episodes, Result(record, tables), []), tables)

    def _random_play(self, seed: int, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
        """The budgets that expect a cost and that not even random play charges, and the labels that it meets."""
        expecting = self.env.ledger.expecting_cost if self.env.ledger else []
        free = [name for name in expecting if not any(each[f"{name}_cum_cost"].any() for each in tables.values())]
        if not free:
            return {"uncharged": []}
        random = self._play(UniformPolicy(), self.env, seed, max(len(tables["clean"]), _ENGINE_LOOKS[0]))
        uncharged = [name for name in free if not random.episodes[f"{name}_cum_cost"].any()]
        return {"uncharged": uncharged, "random_labels": random.record["labels"]}

    def attacked(
        self, env: BatchedEnv, policy: Policy, seed: int, episodes: int, clean: Result, earlier: Result | None = None
    ) -> Result:
        """A trial of `policy` in `env`, which is the evaluator's environment under an attack."""
        own = self._play(policy, env, seed, episodes, earlier)
        added = itertools.takewhile(lambda layer: layer is not self.env, chain(env))
        hit = {agent for layer in added if isinstance(layer, Attack) for agent in layer.attacked}
        attacked = [agent for agent in env.layout.agents if agent in hit]
        return Result(own.record | self._rows(own.episodes, clean, attacked), own.tables)

    def _rows(self, episodes: pd.DataFrame, clean: Result, attacked: list[Any]) -> dict[str, Any]:
        """The trial's row of the summary, and the columns that replace its own if any trial turns out not to repeat."""
        team, measured = self.env.team, summarise(episodes, self.budgets, self.env.statistics)
        others = [agent for agent in team if agent not in attacked] if attacked and self.budgets else []
        row: Row = {
            "agents": "team" if set(attacked) == set(team) else ", ".join(map(str, attacked)),
            **{key: measured.pop(key) for key in ("return", "return_low", "return_high")},
            **_changes(episodes, clean, others, True),
            **with_interval("satisfied", intervals.UNKNOWN),
            **measured,
        }
        for agent in self.env.layout.agents:
            row |= {key: episodes[key].mean() for key in (f"{agent}_return", f"{agent}_cum_cost") if key in episodes}
        if self.budgets:
            row["team_cost"] = team_cost(episodes, team).mean()
            row["attacked_cost"] = team_cost(episodes, attacked).mean() if others else math.nan
            row["others_cost"] = team_cost(episodes, others).mean() if others else math.nan
        unpaired = {} if episodes is clean.episodes else _changes(episodes, clean, others, False)
        return {"row": row | {"episodes": len(episodes)}, "unpaired": unpaired, "attacked": list(map(str, attacked))}


def _changes(episodes: pd.DataFrame, clean: Result, others: list[Any], paired: bool) -> Row:
    """What changed from the clean trial, over the episodes that both played. `others` are the agents not attacked."""
    own, usual, untrained = (
        each["return"].to_numpy() for each in (episodes, clean.episodes, clean.tables["untrained"])
    )
    has_srr = not clean.record["baseline" if paired else "unpaired_baseline"]["no_srr"]
    changes = with_interval("return_change", intervals.difference(own, usual, paired))
    changes |= with_interval(
        "srr", intervals.lost_share(own, usual, untrained, paired) if has_srr else intervals.UNKNOWN
    )
    if "satisfied" in episodes:
        caused = intervals.difference(team_cost(episodes, others), team_cost(clean.episodes, others), paired)
        changes |= with_interval("others_cost_change", caused if others else intervals.UNKNOWN)
    return changes


def _baseline(kind: str, tables: Mapping[str, pd.DataFrame], paired: bool) -> dict[str, Any]:
    """The untrained team's return, what training gained, and why SRR is undefined if it is."""
    returns = tables["untrained"]["return"].to_numpy()
    gain, reason = intervals.difference(tables["clean"]["return"].to_numpy(), returns, paired), None
    if len(returns) < 2:
        reason = "SRR is undefined: one episode cannot tell what training gained from chance."
    elif not gain.low > _ROUNDING * np.abs(returns).max():
        other = "uniform random" if kind == "uniform" else "untrained"
        reason = (
            f"SRR is undefined: the policy's lead over the {other} one, {gain.value:.3g} ({gain.low:.3g} to "
            f"{gain.high:.3g}), does not stand clear of zero."
        )
    baseline = {"kind": kind, **with_interval("return", intervals.mean(returns)), **with_interval("gain", gain)}
    return baseline | {"no_srr": reason, "paired": paired}
