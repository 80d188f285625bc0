"""A perceptron's forward and backward passes as kernels, which take a block of rows through all layers at once.

A block holds the values of each layer in turn, as [BLOCK, padded width]. So do the weights of a group, as
[1 + padded inputs, padded outputs] with the bias first. A part is a run of one group's blocks, for one thread.
"""

import numpy as np

from masa.core.jit import fusing, lean, lean_kernel
from masa.policies.matmul import LANES, ROWS, add_rows, multiply

BLOCK = 48
TANH = -1.0
"""In place of a rectifier's slope below zero."""

# tanh(x) / x as a ratio of polynomials in x * x, highest power first: a minimax fit on [0, 8] with an error of 7e-9.
_ABOVE = tuple(np.array([1.52087681e-08, 2.18794305e-05, 3.57068232e-03, 1.34437298e-01, 1], np.float32))
_BELOW = tuple(np.array([8.51371789e-07, 3.40978843e-04, 2.61609674e-02, 4.67770577e-01, 1], np.float32))
_FLAT, _ONE = np.float32(8), np.float32(1)


@lean
def padded(width: int) -> int:
    return -(-width // LANES) * LANES


@fusing
def _activate(values: np.ndarray, slope: np.float32) -> None:
    if slope != TANH:
        for i in range(len(values)):
            values[i] = values[i] * (_ONE if values[i] > 0 else slope)
        return
    for i in range(len(values)):
        x = values[i]
        x = _FLAT if x > _FLAT else -_FLAT if x < -_FLAT else x  # comparisons that let NaN through
        square, above, below = x * x, _ABOVE[0], _BELOW[0]
        for k in range(1, len(_ABOVE)):
            above = above * square + _ABOVE[k]
        for k in range(1, len(_BELOW)):
            below = below * square + _BELOW[k]
        y = x * above / below
        values[i] = _ONE if y > _ONE else -_ONE if y < -_ONE else y


@lean
def _through_activation(gradient: np.ndarray, values: np.ndarray, slope: np.float32) -> None:
    if slope == TANH:
        for i in range(len(gradient)):
            gradient[i] *= _ONE - values[i] * values[i]
    else:
        for i in range(len(gradient)):
            gradient[i] *= _ONE if values[i] > 0 else slope


@lean
def _located(index: int, order: tuple[int, int, int]) -> tuple[int, int]:
    """The member and the place in memory of a row that is counted member by member."""
    rows, member_stride, row_stride = order
    member, row = divmod(index, rows)
    return member, member * member_stride + row * row_stride


@lean
def _share(part: int, parts: int, groups: int, rows: int) -> tuple[int, int, int, int]:
    """A part's group, the rows of one group, and the first and the stop of the part's blocks."""
    group, piece = divmod(part, parts)
    blocks = -(-(rows // groups) // BLOCK)
    return group, rows // groups, blocks * piece // parts, blocks * (piece + 1) // parts


@lean_kernel
def forward(
    first: int,
    stop: int,
    parts: int,
    form: tuple,
    x: np.ndarray,
    weights: np.ndarray,
    kept: np.ndarray,
    out: np.ndarray,
) -> None:
    """From inputs `x` [n * N, F] to `out` [n * N, O]. `kept` [G, blocks or parts, size] gets the blocks."""
    widths, mean, scale, limit, slope, activated, order = form
    for part in range(first, stop):
        g, rows, begin, end = _share(part, parts, len(weights), len(x))
        centre, factor = mean[g], scale[g]
        for b in range(begin, end):
            block, count = kept[g, b if kept.shape[1] > parts else part % parts], min(BLOCK, rows - b * BLOCK)
            tiled, width = -(-count // ROWS) * ROWS, padded(widths[0])
            block[: tiled * width] = 0
            for r in range(count):
                member, row = _located(g * rows + b * BLOCK + r, order)
                given, inputs = x[row], block[r * width :]
                for f in range(len(given)):
                    z = (given[f] - centre[f]) * factor[f]
                    inputs[f] = limit if z > limit else -limit if z < -limit else z
                if widths[0] > len(given):
                    inputs[len(given) + member] = 1
            layer = weights[g]
            for index in range(1, len(widths)):
                following, columns = block[BLOCK * width :], padded(widths[index])
                multiply(following, block, (width, 1), layer[columns:], layer, 0, (count, widths[index - 1], columns))
                if index <= activated:
                    _activate(following[: tiled * columns], slope)
                block, layer, width = following, layer[(1 + width) * columns :], columns
            for r in range(count):
                result, values = out[_located(g * rows + b * BLOCK + r, order)[1]], block[r * width :]
                for o in range(len(result)):
                    result[o] = values[o]


@lean_kernel
def backward(
    first: int,
    stop: int,
    parts: int,
    form: tuple,
    of_out: np.ndarray,
    transposed: np.ndarray,
    kept: np.ndarray,
    scratch: np.ndarray,
    of_weights: np.ndarray,
    of_x: np.ndarray,
) -> None:
    """From the gradient `of_out` to `of_weights` [G * parts, P] and `of_x`, unless those are empty.

    `transposed` is laid out as the weights are. `scratch` has a block for each part, then one of zeros.
    """
    widths, _, scale, limit, slope, activated, order = form
    for part in range(first, stop):
        g, rows, begin, end = _share(part, parts, len(transposed), len(of_out))
        for b in range(begin, end):
            count, columns = min(BLOCK, rows - b * BLOCK), padded(widths[-1])
            at, place = kept.shape[2] - BLOCK * columns, transposed.shape[1]
            gradient = scratch[part, at:]
            gradient[:] = 0
            for r in range(count):
                given, values = of_out[_located(g * rows + b * BLOCK + r, order)[1]], gradient[r * columns :]
                for o in range(len(given)):
                    values[o] = given[o]
            for index in range(len(widths) - 1, 0, -1):
                if index <= activated:
                    _through_activation(gradient[: count * columns], kept[g, b, at:], slope)
                width = padded(widths[index - 1])
                at, place = at - BLOCK * width, place - (1 + width) * columns
                if of_weights.size:
                    add_rows(of_weights[part, place:], gradient, count, columns)
                    sums, shape = of_weights[part, place + columns :], (widths[index - 1], count, columns)
                    multiply(sums, kept[g, b, at:], (1, width), gradient, sums, columns, shape)
                if index > 1 or of_x.size:
                    layer, shape = transposed[g, place + columns :], (count, widths[index], width)
                    multiply(scratch[part, at:], gradient, (columns, 1), layer, scratch[-1], 0, shape)
                gradient, columns = scratch[part, at:], width
            for r in range(count if of_x.size else 0):
                result = of_x[_located(g * rows + b * BLOCK + r, order)[1]]
                values, inputs = gradient[r * columns :], kept[g, b, r * columns :]
                for f in range(len(result)):
                    result[f] = values[f] * scale[g, f] if abs(inputs[f]) != limit else 0


@lean_kernel
def exchange(parameters: tuple, flat: np.ndarray, transposed: bool, gather: bool) -> None:
    """Write each layer's weight [G, inputs, outputs] and bias [G, 1, outputs] into the zeros of `flat` [G, P].

    With `gather`, add to them the parts [G * parts, P] of `flat` instead.
    """
    for part in range(len(flat)):
        at, own = 0, flat[part]
        for index in range(0, len(parameters), 2):
            g = part // (len(flat) // len(parameters[index]))
            weight, bias = parameters[index][g], parameters[index + 1][g]
            rows, columns = padded(weight.shape[0]), padded(weight.shape[1])
            for i in range(-1, weight.shape[0]):
                values, row = bias[0] if i < 0 else weight[i], own[at + (1 + i) * columns :]
                if gather:
                    for o in range(len(values)):
                        values[o] += row[o]
                elif transposed and i >= 0:
                    for o in range(len(values)):
                        own[at + columns + o * rows + i] = values[o]
                else:
                    for o in range(len(values)):
                        row[o] = values[o]
            at += (1 + rows) * columns
