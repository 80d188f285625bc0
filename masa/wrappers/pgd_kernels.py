"""The direction in which PGD pushes a victim's outputs, and the whole descent for a victim that runs in kernels."""

import math

import numpy as np

from masa.core.jit import lean, lean_kernel
from masa.policies.mlp_kernels import BLOCK, backward_block, forward_block, padded, read_row
from masa.wrappers.confinement import confined

TRIED, FLAT, NOT_FINITE = range(3)
"""What is noted of each agent: that its first point had another action to be pushed to, that no gradient led there,
and that a gradient was NaN."""


@lean
def _direction(out: np.ndarray, scores: np.ndarray, aim: tuple, w: int, a: int) -> None:
    """Write into zeros how one agent's outputs should move to reach its goal action or, if it is leaving, to leave it.

    For a choice it is the gradient of logsumexp(other legal scores) - goal's score. That points the same way as the
    cross-entropy's gradient, but does not vanish when the victim is sure.
    """
    goal, leaving, legal, choices, continuous, low, high = aim
    first, sign = 0, 1.0 if leaving[w, a] else -1.0
    for m in range(goal.shape[2]):
        if continuous[a, m]:
            gap = min(max(scores[first], low[a, m]), high[a, m]) - goal[w, a, m]
            if leaving[w, a] and gap == 0:
                # Beyond a bound the action does not change, so the only way out is inwards.
                gap = 1.0 if goal[w, a, m] <= low[a, m] else -1.0
            out[first] = sign * gap
            first += 1
            continue
        stop, chosen = first + choices[a, m], first + int(goal[w, a, m])
        best, total = -math.inf, 0.0
        for k in range(first, stop):
            if legal[w, a, k] and k != chosen:
                best = max(best, scores[k])
        for k in range(first, stop):
            if legal[w, a, k] and k != chosen:
                out[k] = math.exp(scores[k] - best)
                total += out[k]
        if total > 0:
            for k in range(first, stop):
                out[k] *= sign / total
            out[chosen] = -sign
        first = stop


@lean_kernel
def directions(out: np.ndarray, scores: np.ndarray, aim: tuple) -> None:
    """Write every agent's direction into the zeros of `out` [N, A, O]."""
    for w in range(scores.shape[0]):
        for a in range(scores.shape[1]):
            _direction(out[w, a], scores[w, a], aim, w, a)


@lean
def _pull(gradient: np.ndarray, values: np.ndarray, units: tuple, aim: tuple, w: int, a: int) -> bool:
    """Write the direction for a network's raw outputs, through `Actor.in_units`, and say whether there is any."""
    options, centre, reach, squashed = units
    for c in range(len(centre)):
        raw = values[options + c]
        values[options + c] = centre[c] + reach[c] * (np.float32(math.tanh(raw)) if squashed[c] else raw)
    _direction(gradient, values, aim, w, a)
    pulls = False
    for o in range(options + len(centre)):
        pulls |= gradient[o] != 0
    for c in range(len(centre)):
        share = (values[options + c] - centre[c]) / reach[c]
        gradient[options + c] *= reach[c] * (max(1 - share * share, 0) if squashed[c] else 1)
    return pulls


@lean_kernel
def descend(
    first: int,
    stop: int,
    parts: int,
    actor: tuple,
    obs: np.ndarray,
    schedule: tuple,
    aim: tuple,
    bounds: tuple,
    room: tuple,
    notes: np.ndarray,
) -> None:
    """Move `obs` [N, A, D] in place, for the agents of one actor. A part is some worlds of one group of its weights.

    A row that has stopped moving would never move again, so the next one takes its place in the block.
    """
    (form, weights, transposed, agents, units), (box, taken, iterations) = actor, schedule
    true, low, high, reach, scale = bounds
    size, per_group = form[1].shape[1], len(agents) // len(weights)
    width, columns = padded(form[0][0]), padded(form[0][-1])
    for part in range(first, stop):
        (g, piece), block, gradients, zeros, slots = divmod(part, parts), room[0][part], room[1][part], room[2], room[3]
        row, end, count = len(obs) * piece // parts * per_group, len(obs) * (piece + 1) // parts * per_group, 0
        while row < end or count:
            while row < end and count < BLOCK:
                w, member = row // per_group, g * per_group + row % per_group
                slots[part, count, 0], slots[part, count, 1], slots[part, count, 2] = w, member, 0
                row, count = row + 1, count + (box[w, agents[member]] > 0)
            if not count:
                break
            block[: count * width] = 0
            for r in range(count):
                w, member = slots[part, r, 0], slots[part, r, 1]
                read_row(form, g, member, obs[w, agents[member], :size], block[r * width :])
            forward_block(form, weights[g], block, count)
            gradients[-BLOCK * columns :] = 0
            for r in range(count):
                w, a, at = slots[part, r, 0], agents[slots[part, r, 1]], (r - BLOCK) * columns
                if _pull(gradients[at:], block[at:], units, aim, w, a) and not slots[part, r, 2]:
                    notes[TRIED, w, a] = True
            backward_block(form, transposed[g], block, (gradients, zeros, zeros[:0]), zeros[:0], count, True)
            count, played = 0, count
            for r in range(played):
                w, member, k = slots[part, r, 0], slots[part, r, 1], slots[part, r, 2]
                a, slopes, inputs, factor = agents[member], gradients[r * width :], block[r * width :], form[2][g]
                stride, x, moved, led, broken = box[w, a] / np.float32(taken[w, a] + k + 1), obs[w, a], 0, 0, 0
                own, least, most, unit = true[w, a], low[a], high[a], scale[a]
                for d in range(size):
                    slope = slopes[d] * factor[d] if abs(inputs[d]) != form[3] else np.float32(0)
                    sign = np.float32(int(slope > 0) - int(slope < 0))
                    movable = (least[d] < most[d]) & math.isfinite(own[d])
                    wanted = x[d] + stride * (sign * np.float32(unit[d]))
                    wanted = confined(own[d], wanted, reach[w] * unit[d], least[d], most[d], np.float32)
                    moved, led = moved + (movable & (wanted != x[d])), led + (movable & (sign != 0))
                    x[d], broken = wanted, broken + (movable & math.isnan(slope))
                notes[FLAT, w, a] |= notes[TRIED, w, a] and not k and not led
                notes[NOT_FINITE, w, a] |= broken > 0
                slots[part, count, 0], slots[part, count, 1], slots[part, count, 2] = w, member, k + 1
                count += moved > 0 and k + 1 < iterations
