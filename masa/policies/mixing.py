"""Noticing, on the very inputs that it plays on, a policy that lets one world's values decide another's actions."""

import contextlib
import contextvars
import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from masa.core.draws import Draws
from masa.core.functions import SharedStateError
from masa.core.turn import copied, map_memory

_DRAWS = 256  # enough for a policy that draws to give two different batches
_same = functools.partial(np.allclose, rtol=1e-4, atol=1e-5, equal_nan=True)

checking = contextvars.ContextVar("whether subclasses and servers are checked as they play", default=False)


class MixedWorldsError(SharedStateError):
    """A policy acts otherwise in a world when other worlds are beside it."""


@contextlib.contextmanager
def checking_worlds() -> Iterator[None]:
    """For play that is scored or rehearsed. Training does without, since an opponent there is free to draw."""
    token = checking.set(True)
    try:
        yield
    finally:
        checking.reset(token)


def checked_act(policy: Any, alive: np.ndarray, obs: np.ndarray, legal: np.ndarray, memory: Any, key: Draws) -> Any:
    """`policy.act_for`, which is then asked about two of the worlds alone: one in turn, and the least like the first.

    A difference may be only rounding, which follows a batch's size. If so, it comes again when the world is asked about
    again, and is gone in a batch of the same size whose other worlds are copies of that one.
    """
    (seeds, t, _), worlds, before = key.origin, np.arange(len(obs)), key.again()
    with np.errstate(all="ignore"):
        unlike = np.nan_to_num(np.abs(obs - obs[0])).sum(axis=(1, 2)).argmax()
    inputs = {"alive": alive, "obs": obs, "legal": legal, "memory": memory}
    acting, chosen = alive & policy.layout.mask_of(policy.agents), {int(unlike), int(seeds[0] + 7919 * t[0]) % len(obs)}
    given = {world: copied(map_memory(operator.itemgetter([world]), inputs)) for world in chosen}
    result = policy.act_for(alive, obs, legal, memory, key)
    if not (isinstance(result, tuple) and len(result) == 2):
        return result  # which its caller refuses
    # The policy may write its next answer into the same arrays.
    result = copied(result[0]), map_memory(lambda each: np.asarray(each).copy(), result[1])

    def values(answer: Any, rows: np.ndarray) -> np.ndarray:
        parts = [policy.layout.checked_actions(np.asarray(answer[0]), acting[rows])]
        map_memory(lambda each: parts.append(np.asarray(each)), answer[1])
        return np.hstack([each.reshape(len(rows), -1) for each in parts if each.dtype.kind in "biuf"])

    def asked(world: int, copies: int = 1) -> np.ndarray:
        own, rows = copied(map_memory(lambda each: each.repeat(copies, axis=0), given[world])), np.full(copies, world)
        return values(policy.act_for(*own.values(), before.part(rows)), rows)

    played = values(result, worlds)
    for world in chosen:
        if _same(alone := asked(world), played[world]):
            continue
        if _same(asked(world), alone) and _same(asked(world, len(worlds))[world], played[world]):
            continue
        if policy.sampled and not _same(asked(world, _DRAWS), asked(world, _DRAWS)):
            break  # it draws numbers of its own, so no two answers need agree
        advice = "" if policy.is_served else " Or give it a reset() method, and it plays one episode at a time."
        raise MixedWorldsError(
            f"{type(policy).__name__} acts otherwise in a world alone than beside others. Each row of its actions must "
            f"follow from that row of the observations, the memory and the draws that it is given.{advice}"
        )
    return result
