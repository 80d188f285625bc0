"""Playing a fixed list of episodes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from masa.core.batched import BatchedEnv, chain
from masa.core.checks import count
from masa.core.step import Start, Step
from masa.policies.base import Player, Policy
from masa.wrappers.attack import checked_strengths

LONGEST_EPISODE = 200_000
MOST_WORLDS = 1_000_000


class Played(NamedTuple):
    """The true results of E episodes, in the order of their seeds."""

    seeds: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray
    """[E, A]"""
    spent: np.ndarray
    """[E, A] zeros where the environment has no budgets."""
    charges: np.ndarray
    """[E] as in `Step`."""
    statistics: np.ndarray
    """[E, n]"""

    @classmethod
    def blank(cls, seeds: np.ndarray, env: BatchedEnv) -> "Played":
        counts, totals = np.zeros(len(seeds), np.int64), np.zeros((len(seeds), len(env.layout.agents)))
        return cls(seeds, counts, totals, totals.copy(), counts.copy(), np.zeros((len(seeds), len(env.statistics))))


def results(step: Step, worlds: np.ndarray) -> Played:
    """The episodes that have ended in these worlds."""
    spent = np.zeros_like(step.returns) if step.spent is None else step.spent
    charges = step.t if step.charges is None else step.charges
    statistics = step.returns[:, :0] if step.statistics is None else step.statistics
    return Played(*(each[worlds] for each in (step.seeds, step.t, step.returns, spent, charges, statistics)))


def set_victim(policy: Policy, env: BatchedEnv) -> None:
    """Show the policy to the layers that attack whichever one is playing."""
    for layer in chain(env):
        if isinstance(layer, BatchedEnv):
            layer.set_victim(policy)
            if layer.plays_beneath:
                return


def choose_width(policy: Policy, env: BatchedEnv, asked: Any, default: int) -> int:
    """How many worlds to run: what was asked for, as far as the policy and the environment can keep them apart."""
    wanted = policy.default_worlds or default if asked is None else count("num_envs", asked, 1, MOST_WORLDS)
    return env.width(min(wanted, policy.most_worlds or wanted), asked=asked is not None)


def play(
    policy: Policy,
    env: BatchedEnv,
    seeds: np.ndarray,
    num_envs: int | None = None,
    watch: Callable[[Step, Step | None], None] | None = None,
    strengths: np.ndarray | None = None,
) -> Played:
    """Play each episode to its end, however long the others take.

    `watch(step, before)` sees each step with the one before it, and each reset with None. `strengths` [E] gives
    each episode its own strength of the attack that `env` is, from 0 up to the one that it was built with.
    """
    if strengths is not None:
        strengths = checked_strengths(env, strengths, len(seeds))

    def start(mask: np.ndarray | None) -> Start:
        return Start(seeds[episode], mask, strengths=None if strengths is None else strengths[episode])

    set_victim(policy, env)
    player, total = Player(policy, env), len(seeds)
    # Beyond this many worlds the networks' activations fall out of the cache.
    most = max(8192 // len(env.layout.agents), 64) if env.batched else 32
    width = min(choose_width(policy, env, num_envs, math.ceil(total / math.ceil(total / most))), total)
    played = Played.blank(seeds, env)
    episode, started, busy, since_ending = np.arange(width), width, width, 0
    step = env.reset_batch(start(None))
    if watch:
        watch(step, None)
    while busy:
        before, step = step, env.step_batch(player.actions())
        if watch:
            watch(step, before)
        since_ending += 1
        if np.count_nonzero(step.running) == busy:
            if since_ending >= (longest := max(LONGEST_EPISODE, env.horizon or 0)):
                raise RuntimeError(f"An episode has not ended after {longest:,} steps. Give {env} a time limit.")
            continue
        ended = np.flatnonzero(before.running & ~step.running)
        for column, values in zip(played[1:], results(step, ended)[1:], strict=True):
            column[episode[ended]] = values
        refilled = ended[: total - started]
        episode[refilled] = started + np.arange(len(refilled))
        started, busy, since_ending = started + len(refilled), busy - len(ended) + len(refilled), 0
        if len(refilled):
            step = env.reset_batch(start(None if len(refilled) == width else np.isin(np.arange(width), refilled)))
            if watch:
                watch(step, None)
    return played
