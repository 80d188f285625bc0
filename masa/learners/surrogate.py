"""PPO's objective (Schulman et al., 2017) and its gradient, in one pass. Through autograd it takes sixty small ones."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from masa.core.jit import lean_kernel, over_worlds

_LARGEST_LOG_RATIO = np.float32(20)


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


@lean_kernel
def _judge(begin: int, end: int, policy: tuple, decisions: tuple, rows: np.ndarray, terms: tuple, out: tuple) -> None:
    (outputs, deviation, normaliser, choices), (alive, legal, actions, advantage, old) = policy, decisions
    (clip, bonus, share), (log_ratio, by_outputs, by_deviation, by_log) = terms, out
    slots, options, unmasked = len(choices), outputs.shape[1] - deviation.shape[1], len(legal) == 0
    for i in range(begin, end):
        row = rows[i]
        if not alive[row]:
            continue
        values, slope, gradient = outputs[i], by_log[i], by_outputs[i]
        log, stop = 0.0, 0
        for slot in range(slots):
            first, stop, best, total, mean = stop, stop + choices[slot], np.float32(-np.inf), 0.0, 0.0
            for k in range(first, stop):
                best = max(best, values[k]) if unmasked or legal[row, k] else best
            for k in range(first, stop):
                weight = math.exp(values[k] - best) if unmasked or legal[row, k] else 0.0
                slope[k], total, mean = weight, total + weight, mean + weight * values[k]
            chosen, inverse = first + int(actions[row, slot]), 1 / total if total else 0.0
            for k in range(first, stop):
                slope[k] *= -inverse
                gradient[k] = share * bonus * slope[k] * (values[k] - mean * inverse)
            if total:  # a slot with no legal option is no decision
                slope[chosen] += 1
                log += values[chosen] - best - math.log(np.float32(total))
        for c in range(deviation.shape[1]):
            g = i // (len(rows) // len(deviation))
            z = (actions[row, slots + c] - values[options + c]) / deviation[g, c]
            log, slope[options + c] = log - 0.5 * z * z - normaliser[g, c], z / deviation[g, c]
            by_deviation[i, c] = z * z - 1
        log_ratio[i] = log - old[row]
        ratio, gain = math.exp(min(log_ratio[i], _LARGEST_LOG_RATIO)), advantage[row]
        is_clipped = ((gain > 0) & (ratio > 1 + clip)) | ((gain < 0) & (ratio < 1 - clip))
        pull = share * ratio * gain * (not (is_clipped | (log_ratio[i] > _LARGEST_LOG_RATIO)))
        for k in range(len(gradient)):
            gradient[k] += pull * slope[k]
        for c in range(deviation.shape[1]):
            by_deviation[i, c] = pull * by_deviation[i, c] + share * bonus


def surrogate(
    outputs: np.ndarray,
    deviation: np.ndarray,
    choices: Sequence[int],
    decisions: Decisions,
    rows: np.ndarray,
    clip: float,
    bonus: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log of the new-to-old probability ratios [R] of the decisions in `rows` [R], and the loss's gradients.

    The policy is a softmax over the legal options of each slot in `choices`, then Gaussians. Its `outputs` [R, O] are
    logits and means, and its `deviation` [G, C] has a row for each equal share of them. The loss is minus the mean of
    the clipped objective plus `bonus` times the entropy. Its gradients are by `outputs` and by the log of `deviation`.
    """
    groups, values = deviation.shape
    shapes = (len(rows), outputs.shape, (len(rows), values), outputs.shape)
    log_ratio, by_outputs, by_deviation, _ = out = tuple(np.zeros(shape, np.float32) for shape in shapes)
    policy = (outputs, deviation, np.log(deviation * math.sqrt(2 * math.pi)), np.array(choices, np.int64))
    terms = (float(clip), float(bonus), -1 / max(int(np.count_nonzero(decisions.alive.take(rows))), 1))
    over_worlds(_judge, len(rows), 100 + 10 * outputs.shape[1], policy, tuple(decisions), rows, terms, out)
    return log_ratio, by_outputs, by_deviation.reshape(groups, len(rows) // groups, values).sum(axis=1)
