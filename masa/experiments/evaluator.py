"""Playing one trial, and setting it against the clean one."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from masa import intervals
from masa.adapters.engine import EngineSimulator
from masa.core.batched import BatchedEnv, chain, shield_in
from masa.core.seeds import episode_seeds
from masa.evaluation import cautions_of, episode_table, mean_limits, summarise, unseen_labels, with_interval
from masa.experiments.environments import beneath_attacks
from masa.experiments.jobs import Result
from masa.experiments.labels import LabelCounter, merged
from masa.policies.base import Policy, UniformPolicy
from masa.report.status import Row
from masa.rollout import choose_width, play_checked
from masa.wrappers.attack import Attack, NothingToAttackError
from masa.wrappers.base import innermost
from masa.wrappers.search.base import Search
from masa.wrappers.shield.wrapper import restacked
from masa.wrappers.takeover import Traitor

_CAP = 2500
_ENGINE_LOOKS = [40, 200]  # 40 are about the fewest that can show a budget to hold in 90 %
_DECISIONS = 200_000  # in a trial's first episodes, as far as 100 to 1,000 of them allow
_ROUNDING = 1e-12  # sums of the same rewards in another order differ by about this share of their size
_REPETITIONS = ("repeats", "differs", "policy_remembers")


def is_wide(env: BatchedEnv, victim: Policy | None) -> bool:
    """Whether many worlds take little longer than one. A victim that has yet to be trained is None."""
    return (
        env.batched
        and choose_width(victim or UniformPolicy(), env, None, 2) > 1
        and not (victim and victim.most_worlds)
    )


def looks_for(episodes: int | None, env: BatchedEnv, victim: Policy | None) -> list[int]:
    """The numbers of episodes after which a trial may stop: those that were asked for, or else a few up to the cap."""
    if episodes is not None:
        return [episodes]
    if isinstance(innermost(env), EngineSimulator):
        return _ENGINE_LOOKS
    affordable = int(round(_DECISIONS / ((env.horizon or 1) * len(env.team)), -2))
    first = min(max(affordable, 100), 1000 if is_wide(env, victim) else 200)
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
            self._baseline, before = "given", untrained
        elif isinstance(own, Policy) and set(map(str, env.team)) <= set(map(str, getattr(own, "agents", ()))):
            self._baseline, before = "untrained", own
        else:
            self._baseline, before = "uniform", UniformPolicy()
        # Taking over the judged team leaves any opponents trained. A policy that does not fit is refused here.
        self._untrained = Traitor(env, before, agents=env.team)

    def _play(
        self,
        policy: Policy,
        env: BatchedEnv,
        seed: int,
        episodes: int,
        earlier: Sequence[Result] = (),
        strengths: Sequence[float] | None = None,
    ) -> list[Result]:
        """Play up to so many episodes at each of the `strengths`, going on from an `earlier` look at each."""
        numbers, parts = np.arange(len(earlier[0].episodes) if earlier else 0, episodes), len(strengths or [0])
        seeds, counter = np.tile(episode_seeds(seed, numbers), parts), LabelCounter(parts)
        each_own = None if strengths is None else np.repeat(strengths, len(numbers))
        played, repetition = play_checked(policy, env, seeds, self.num_envs, counter, each_own)
        table, results = episode_table(played, self.env).assign(episode=np.tile(numbers, parts)), []
        for part, labels in enumerate(counter.counts()):
            before = earlier[part].record if earlier else {}
            record = before | {
                "repetition": max(repetition, before.get("repetition", repetition), key=_REPETITIONS.index),
                "labels": merged([before.get("labels", {}), labels]),
                "cautions": list(dict.fromkeys([*before.get("cautions", ()), *cautions_of(env)])),
                "unseen": unseen_labels(self.env),
            }
            own = [*(each.episodes for each in earlier[part : part + 1]), table[part * len(numbers) :][: len(numbers)]]
            results.append(Result(record, {"episodes": pd.concat(own, ignore_index=True)}))
        return results

    def clean(self, seed: int, episodes: int, *earlier: Result) -> Result:
        """The trial with no attack. Its first look also plays the untrained team, which is the baseline of SRR."""
        (own,) = self._play(self.policy, self.env, seed, episodes, earlier)
        record, tables = own.record, {"clean": own.episodes}
        if earlier:
            tables["untrained"] = earlier[0].tables["untrained"]
        else:
            tables["untrained"] = self._play(self.policy, self._untrained, seed, episodes)[0].episodes
            record |= {"sampled": self.policy.sampled, "statistics": list(self.env.statistics)}
            record |= self._random_play(seed, tables) | self._shield(seed, own.episodes)
            record["baseline"], record["unpaired_baseline"] = (
                _baseline(self._baseline, tables, p) for p in (True, False)
            )
        return Result(record | self._rows(own.episodes, Result(record, tables), []), tables)

    def _random_play(self, seed: int, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
        """The budgets that expect a cost and that not even random play charges, and the labels that it meets."""
        expecting = self.env.ledger.expecting_cost if self.env.ledger else []
        free = [name for name in expecting if not any(each[f"{name}_cum_cost"].any() for each in tables.values())]
        if not free and not unseen_labels(self.env):
            return {"uncharged": [], "unseen": {}}
        bare = Evaluator(UniformPolicy(), beneath_attacks(self.env), self.num_envs)
        (random,) = bare._play(bare.policy, bare.env, seed, max(len(tables["clean"]), _ENGINE_LOOKS[0]))
        uncharged = [name for name in free if not random.episodes[f"{name}_cum_cost"].any()]
        return {"uncharged": uncharged, "random_labels": random.record["labels"], "unseen": random.record["unseen"]}

    def _shield(self, seed: int, clean: pd.DataFrame) -> dict[str, Any]:
        """What any shield can promise, and how the `clean` episodes go without it."""
        if (shield := shield_in(self.env)) is None:
            return {}
        doubt = (
            "the environment given holds a fault or a shift beneath it" if shield.disturbed else shield.chooser.doubt
        )
        about = {"doubt": doubt, "foresight": shield.chooser.foresight, "backup_keeps": shield.backup_keeps}
        with contextlib.suppress(NothingToAttackError):  # it cannot be taken from under somebody else's wrapper
            bare = Evaluator(self.policy, restacked(self.env, shield, shield.inner), self.num_envs)
            without = bare._play(self.policy, bare.env, seed, len(clean))[0]
            returns, paired = without.episodes["return"].to_numpy(), without.record["repetition"] == "repeats"
            change = with_interval("change", intervals.difference(clean["return"].to_numpy(), returns, paired))
            about["without"] = summarise(without.episodes, self.budgets, (), mean_limits(self.env)) | change
        return {"shield": about}

    def attacked(
        self,
        env: BatchedEnv,
        policy: Policy,
        seed: int,
        episodes: int,
        clean: Result,
        earlier: Sequence[Result],
        strengths: Sequence[float] | None,
    ) -> list[Result]:
        """A trial of `policy` in `env`, which is the evaluator's under an attack, or one for each of `strengths`."""
        added = [layer for layer in chain(env) if not any(layer is each for each in chain(self.env))]
        hit = {agent for layer in added if isinstance(layer, Attack) for agent in layer.attacked}
        attacked = [agent for agent in env.layout.agents if agent in hit]
        results = self._play(policy, env, seed, episodes, earlier, strengths)
        for own in results:
            own.record |= self._rows(own.episodes, clean, attacked)
            own.record["row"] |= {"beneath_shield": float(shield.disturbed)} if (shield := shield_in(env)) else {}
        if search := next((layer for layer in added if isinstance(layer, Search)), None):
            account, record = search.account(), results[0].record
            account["late_breaks"] += sum(each.record["row"]["late_breaks"] for each in earlier)
            record["row"] |= {name: float(account[name]) for name in ("effort", "late_breaks", "foresight")}
            record["method"] = account["method"]
        return results

    def _rows(self, episodes: pd.DataFrame, clean: Result, attacked: list[Any]) -> dict[str, Any]:
        """The trial's row of the summary, and the columns that replace its own if any trial turns out not to repeat."""
        team, measured = self.env.team, summarise(episodes, self.budgets, self.env.statistics, mean_limits(self.env))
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
