"""PPO's objective (Schulman et al., 2017) and its gradient, in one pass. Through autograd it takes sixty small ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from masa.core.jit import lean, lean_kernel, over_worlds

_ZERO, _ONE, _LARGEST_LOG_RATIO = np.float32(0), np.float32(1), np.float32(20)


class Decisions(NamedTuple):
    """N rows of what agents did. Those that are not `alive` count for nothing."""

    alive: np.ndarray
    legal: np.ndarray
    """[N, K], or [0, K] where every action is legal."""
    actions: np.ndarray
    """[N, M] choices, then continuous values."""
    advantage: np.ndarray
    old: np.ndarray
    """The log-probability of the actions when they were played."""


class Objective(NamedTuple):
    """The loss on the decisions in `rows` [R], for a policy whose outputs [R, O] are logits and then means.

    The policy is a softmax over the legal options of each slot in `choices`, then Gaussians. The loss is minus the mean
    of the clipped objective plus `bonus` times the entropy. `judge` fills in the last two arrays.
    """

    decisions: Decisions
    rows: np.ndarray
    choices: np.ndarray
    gaussians: np.ndarray
    """[G, C, 4] for each equal share of the rows: the deviation, the log of the normaliser, and a centre and a reach
    that map an output onto the mean."""
    terms: tuple
    log_ratio: np.ndarray
    """[R] the log of each new-to-old probability ratio."""
    by_deviation: np.ndarray
    """[G, R / G, C] each row's part of the gradient by the log of the deviation."""


def objective(
    decisions: Decisions, rows: np.ndarray, choices: Sequence[int], gaussians: tuple, clip: float, bonus: float
) -> Objective:
    """`gaussians` are the deviations [G, C], and the centre and the reach of the means."""
    deviation, centre, reach = gaussians
    (groups, values), table = deviation.shape, np.empty((*deviation.shape, 4), np.float32)
    for place, column in enumerate((deviation, np.log(deviation * math.sqrt(2 * math.pi)), centre, reach)):
        table[..., place] = column
    terms = tuple(np.array([clip, bonus, -1 / (np.count_nonzero(decisions.alive.take(rows)) or 1)], np.float32))
    results = (np.zeros(len(rows), np.float32), np.zeros((groups, len(rows) // groups, values), np.float32))
    return Objective(decisions, rows, np.array(choices, np.int64), table, terms, *results)


@lean
def _span(first: int, stop: int) -> range:
    """Unsigned indices spare each access the test for a negative one, which is a fifth of the kernel's time."""
    return range(np.uintp(first), np.uintp(stop))


@lean_kernel
def judge(begin: int, end: int, loss: Objective, outputs: np.ndarray, by_outputs: np.ndarray, offset: int) -> None:
    """Write the gradient of some of the loss's rows into the zeros of `by_outputs`, whose first is row `offset`."""
    (alive, legal, actions, advantage, old), rows, choices, gaussians, (clip, bonus, share), log_ratio, by_spread = loss
    slots, unmasked = len(choices), len(legal) == 0
    for i in range(begin, end):
        row = np.uintp(rows[i])
        if not alive[row]:
            continue
        values, gradient, log, stop = outputs[i - offset], by_outputs[i - offset], 0.0, 0
        for slot in range(slots):
            first, stop, best, total = stop, stop + choices[slot], np.float32(-np.inf), _ZERO
            for k in _span(first, stop):
                best = max(best, values[k]) if unmasked or legal[row, k] else best
            for k in _span(first, stop):
                gradient[k] = math.exp(values[k] - best) if unmasked or legal[row, k] else _ZERO
                total += gradient[k]
            if total:  # a slot with no legal option is no decision
                log += values[first + int(actions[row, slot])] - best - math.log(total)
        g, place = divmod(i, by_spread.shape[1]) if gaussians.size else (0, 0)
        for c in range(gaussians.shape[1]):
            deviation, normaliser, centre, reach = gaussians[g, c]
            z = gradient[stop + c] = (actions[row, slots + c] - (centre + reach * values[stop + c])) / deviation
            log -= 0.5 * z * z + normaliser
        log_ratio[i] = log - old[row]
        ratio, gain = math.exp(min(log_ratio[i], _LARGEST_LOG_RATIO)), advantage[row]
        is_clipped = ((gain > 0) & (ratio > 1 + clip)) | ((gain < 0) & (ratio < 1 - clip))
        pull = share * ratio * gain * np.float32(not (is_clipped | (log_ratio[i] > _LARGEST_LOG_RATIO)))
        for c in range(gaussians.shape[1]):
            (deviation, _, _, reach), z = gaussians[g, c], gradient[stop + c]
            gradient[stop + c], by_spread[g, place, c] = (
                pull * z * reach / deviation,
                pull * (z * z - 1) + share * bonus,
            )
        stop = 0
        for slot in range(slots):
            first, stop, total, mean = stop, stop + choices[slot], _ZERO, _ZERO
            for k in _span(first, stop):
                total, mean = total + gradient[k], mean + gradient[k] * values[k]
            if total:
                inverse = _ONE / total
                for k in _span(first, stop):
                    gradient[k] *= -inverse * (pull + share * bonus * (values[k] - mean * inverse))
                gradient[first + int(actions[row, slot])] += pull


def surrogate(loss: Objective, outputs: np.ndarray) -> np.ndarray:
    """The loss's gradient by the `outputs` [R, O]."""
    by_outputs = np.zeros(outputs.shape, np.float32)
    over_worlds(judge, len(outputs), 100 + 10 * outputs.shape[1], loss, outputs, by_outputs, 0)
    return by_outputs
