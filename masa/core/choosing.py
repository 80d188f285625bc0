"""Kernels that check actions, and that choose legal ones from scores or at random."""

import math

import numpy as np

from masa.core.agent_spaces import AgentSpaces
from masa.core.draws import Draws
from masa.core.jit import kernel


@kernel
def is_legal(actions: np.ndarray, legal: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """[N, A] whether the masks allow each of these checked actions."""
    allowed = np.ones(actions.shape[:2], np.bool_)
    for w in range(actions.shape[0]):
        for a in range(actions.shape[1]):
            first = 0
            for m in range(actions.shape[2]):
                if choices[a, m] > 0 and not legal[w, a, first + int(actions[w, a, m])]:
                    allowed[w, a] = False
                first += choices[a, m]
    return allowed


@kernel
def _choose(
    scores: np.ndarray, legal: np.ndarray, choices: np.ndarray, continuous: np.ndarray, u: np.ndarray, out: np.ndarray
) -> None:
    weights = np.empty(scores.shape[2])
    for w in range(out.shape[0]):
        for a in range(out.shape[1]):
            first = 0
            for m in range(out.shape[2]):
                if continuous[a, m]:
                    out[w, a, m] = scores[w, a, first]
                    first += 1
                    continue
                stop = first + choices[a, m]
                best = -1
                for k in range(first, stop):
                    if legal[w, a, k] and (best < 0 or scores[w, a, k] > scores[w, a, best]):
                        best = k
                if best >= 0 and len(u):
                    total = 0.0
                    for k in range(first, stop):
                        total += math.exp(scores[w, a, k] - scores[w, a, best]) if legal[w, a, k] else 0.0
                        weights[k] = total
                    for k in range(first, stop):
                        if weights[k] > u[w, a, m] * total:
                            best = k
                            break
                out[w, a, m] = max(best - first, 0)
                first = stop


def choose(layout: AgentSpaces, scores: np.ndarray, legal: np.ndarray, u: np.ndarray | None = None) -> np.ndarray:
    """Actions [N, A, M] from network outputs [N, A, O]. Continuous values are copied.

    Each discrete slot takes its best legal option or, given uniform draws `u` [N, A, M], a softmax sample.
    """
    out = np.zeros((len(scores), *layout.choices.shape), layout.action_dtype)
    draws = np.empty((0, 0, 0)) if u is None else u
    _choose(np.ascontiguousarray(scores, np.float32), legal, layout.choices, layout.continuous, draws, out)
    return out


def random_actions(layout: AgentSpaces, legal: np.ndarray, draws: Draws) -> np.ndarray:
    """Uniform legal actions [N, A, M]. A value without two bounds is normal, folded away from the one it has."""
    u = draws.uniform(*layout.choices.shape)
    actions = choose(layout, np.zeros((*legal.shape[:2], layout.outputs), np.float32), legal, u)
    if not layout.continuous.any():
        return actions
    has_low, has_high = np.isfinite(layout.action_low), np.isfinite(layout.action_high)
    low, high = np.where(has_low, layout.action_low, 0), np.where(has_high, layout.action_high, 0)
    values = low * (1 - u) + high * u
    if not (has_low & has_high).all():
        z = draws.normal(*layout.choices.shape)
        values = np.select([has_low & has_high, has_low, has_high], [values, low + abs(z), high - abs(z)], z)
    return np.where(layout.continuous, values, actions).astype(layout.action_dtype)
