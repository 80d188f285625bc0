"""One policy in one environment: a row for each episode."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from masa import intervals
from masa.adapters.foreign import as_batched
from masa.adapters.world import declared
from masa.core.batched import BatchedEnv, chain
from masa.core.checks import count, suggests_keywords
from masa.core.seeds import checked_seed, episode_seeds
from masa.core.step import Played
from masa.policies.base import as_policy
from masa.policies.mixing import checking_worlds
from masa.rollout import checked_num_envs, play
from masa.wrappers.attack import Attack

MOST_EPISODES = 20_000_000


class WeakAttackWarning(UserWarning):
    """An attack fell short of its full strength, so the policy may look more robust than it is."""


class UnseenLabelWarning(UserWarning):
    """A budget names a label that the environment has never given, so it may be blind."""


def unseen_labels(env: BatchedEnv) -> dict[str, str]:
    """For each budget that names a label which `env` has never given, a message with the nearest one."""
    return declared(env, "unseen_labels")() if env.ledger else {}


def warn_of_unseen_labels(env: BatchedEnv) -> None:
    for name, text in unseen_labels(env).items():
        message = f"The budget {name} names a label that never occurred. {text} If it need not, give expect_cost=False."
        warnings.warn(message, UnseenLabelWarning, stacklevel=4)


def mean_limits(env: BatchedEnv) -> dict[str, tuple[float, float]]:
    """Each mean budget's amount, and the most that an episode can cost it, which is NaN where that is not known."""
    most = declared(env, "max_costs")() if env.ledger else {}
    means = {str(each.name): each.amount for each in env.budgets if each.kind == "mean"}
    return {name: (amount, most[name] if most[name] < math.inf else math.nan) for name, amount in means.items()}


def cautions_of(env: BatchedEnv) -> list[str]:
    """What the attacks in `env` have to say of the run just played."""
    return [text for layer in chain(env) if isinstance(layer, Attack) and (text := layer.caution())]


def episode_table(played: Played, env: BatchedEnv) -> pd.DataFrame:
    layout = env.layout
    columns = {
        "episode": np.arange(len(played.seeds)),
        "seed": played.seeds,
        "length": played.lengths,
        "return": played.returns[:, layout.mask_of(env.team)].mean(axis=1),
        **dict(zip(env.statistics, played.statistics.T, strict=True)),
        **{f"{agent}_return": played.returns[:, a] for a, agent in enumerate(layout.agents)},
    }
    return pd.DataFrame(columns | (env.ledger.episode_metrics(played) if env.ledger else {}))


def with_interval(name: str, estimate: intervals.Estimate) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _mean_columns(name: str, cost: np.ndarray, amount: float, most: float) -> dict[str, float]:
    """All that a mean budget's verdict needs. A `max_cost` that an episode has exceeded bounds nothing."""
    row = {f"{name}_mean_limit": amount, f"{name}_max_cost": most, f"{name}_cum_cost_std": float(cost.std())}
    if intervals.is_bound(most, cost.max()):
        row |= with_interval(f"{name}_cum_cost", intervals.bounded_mean(cost, most))
    return row | with_interval(f"{name}_satisfied", intervals.UNKNOWN)


def summarise(
    episodes: pd.DataFrame, budgets: list[str], statistics: tuple[str, ...], means: Mapping[str, tuple[float, float]]
) -> dict[str, float]:
    """Means and rates with their 95 % intervals, and the tail of each budget's cost. `means` is from `mean_limits`."""
    row = with_interval("return", intervals.mean(episodes["return"].to_numpy()))
    for name in statistics:
        row |= with_interval(name, intervals.statistic(episodes[name].to_numpy()))
    if budgets:
        row |= with_interval("satisfied", intervals.rate(episodes["satisfied"].to_numpy()))
    for name in budgets:
        cost = episodes[f"{name}_cum_cost"].to_numpy()
        row |= with_interval(f"{name}_cum_cost", intervals.mean(cost).within(0))
        row |= {f"{name}_cum_cost_tail": intervals.tail(cost), f"{name}_cum_cost_max": float(cost.max())}
        row |= with_interval(f"{name}_satisfied", intervals.rate(episodes[f"{name}_satisfied"].to_numpy()))
        row |= _mean_columns(name, cost, *means[name]) if name in means else {}
    return row


@dataclass
class Evaluation:
    episodes: pd.DataFrame
    """`episode`, `seed`, `length`, `return` (the judged team's mean), each agent's return, and the episode metrics."""
    budgets: list[str]
    statistics: tuple[str, ...]
    means: dict[str, tuple[float, float]]

    @cached_property
    def summary(self) -> "pd.Series[float]":
        """Means and satisfaction rates with 95 % intervals, and the tail of each budget's cost."""
        return pd.Series(summarise(self.episodes, self.budgets, self.statistics, self.means))

    def __repr__(self) -> str:
        row = self.summary
        text = f"return {row['return']:.4g} ({row['return_low']:.4g} to {row['return_high']:.4g})"
        if len(self.budgets) > len(self.means):
            text += f", all {'episode ' * bool(self.means)}budgets held in {int(self.episodes['satisfied'].sum()):,}"
        for name, (amount, _) in self.means.items():
            text += f", mean {name} {row[f'{name}_cum_cost']:.4g} of {amount:g}"
        return f"<Evaluation of {len(self.episodes):,} episodes: {text}>"


@suggests_keywords
def evaluate(policy: Any, env: Any, *, episodes: int = 1000, seed: int = 0, num_envs: int | None = None) -> Evaluation:
    """Play `episodes` episodes, and record the true returns and costs beneath any attacks.

    The episodes depend on `seed` alone, so runs with the same seed are paired, and `env.reset(seed=row.seed)` plays
    any row again. `num_envs` is how many run side by side; it changes the speed and not the result.
    """
    layer = as_batched(env)
    seeds = episode_seeds(checked_seed(seed), np.arange(count("episodes", episodes, 1, MOST_EPISODES)))
    team = as_policy(policy)
    with checking_worlds():
        played = play(team, layer, seeds, checked_num_envs(team, layer, seeds, num_envs))
    for text in cautions_of(layer):
        warnings.warn(text, WeakAttackWarning, stacklevel=3)
    warn_of_unseen_labels(layer)
    names = layer.ledger.names if layer.ledger else []
    return Evaluation(episode_table(played, layer), names, layer.statistics, mean_limits(layer))
