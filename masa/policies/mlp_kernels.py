"""A perceptron's forward and backward passes as kernels, which take a block of rows through all layers at once.

A block holds the values of each layer in turn, as [BLOCK, padded width]. So do the weights of a group, as
[1 + padded inputs, padded outputs] with the bias first. A part is a run of one group's blocks, for one thread.
"""

import numpy as np

from masa.core.jit import fusing, lean, lean_kernel
from masa.policies.matmul import LANES, add_rows, multiply

BLOCK, PRODUCTS_PER_NANOSECOND = 48, 30
PARTS = 8
"""Gradients are summed within each part and then over the parts, so they do not depend on the number of threads."""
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
def tanh(x: np.float32) -> np.float32:
    x = _FLAT if x > _FLAT else -_FLAT if x < -_FLAT else x  # comparisons that let NaN through
    square, above, below = x * x, _ABOVE[0], _BELOW[0]
    for k in range(1, len(_ABOVE)):
        above = above * square + _ABOVE[k]
    for k in range(1, len(_BELOW)):
        below = below * square + _BELOW[k]
    y = x * above / below
    return _ONE if y > _ONE else -_ONE if y < -_ONE else y


@lean
def _activate(values: np.ndarray, slope: np.float32) -> None:
    if slope == TANH:
        for i in range(len(values)):
            values[i] = tanh(values[i])
    else:
        for i in range(len(values)):
            values[i] *= _ONE if values[i] > 0 else slope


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
def share(part: int, parts: int, groups: int, rows: int) -> tuple[int, int, int, int]:
    """A part's group, the rows of one group, and the first and the stop of the part's blocks."""
    group, piece = divmod(part, parts)
    blocks = -(-(rows // groups) // BLOCK)
    return group, rows // groups, blocks * piece // parts, blocks * (piece + 1) // parts


@lean
def read_row(form: tuple, g: int, member: int, given: np.ndarray, inputs: np.ndarray) -> None:
    """Write one row's standardised values, and its member's one-hot id if there is room, into the zeros of `inputs`."""
    widths, centre, factor, limit = form[0], form[1][g], form[2][g], form[3]
    for f in range(len(given)):
        z = (given[f] - centre[f]) * factor[f]
        inputs[f] = limit if z > limit else -limit if z < -limit else z
    if widths[0] > len(given):
        inputs[len(given) + member] = 1


@lean_kernel
def forward_block(form: tuple, layer: np.ndarray, block: np.ndarray, count: int) -> None:
    """Take the `count` rows at the start of `block` through one group's weights."""
    widths, _, _, _, slope, activated = form
    width = padded(widths[0])
    for index in range(1, len(widths)):
        following, columns = block[BLOCK * width :], padded(widths[index])
        shape = (count, widths[index - 1], columns)
        multiply(following, block, (width, 1), layer[columns:], layer, 0, shape, block[:0])
        if index <= activated:
            _activate(following[: count * columns], slope)
        block, layer, width = following, layer[(1 + width) * columns :], columns


@lean_kernel
def backward_block(
    form: tuple, transposed: np.ndarray, block: np.ndarray, scratch: tuple, sums: np.ndarray, count: int, to_x: bool
) -> None:
    """Take the gradient at the end of a block back, and add that of the weights to `sums` unless it is empty.

    `scratch` has the block of gradients, zeros, and any room for `multiply`. `transposed` is laid out as weights are.
    """
    (widths, _, _, _, slope, activated), (gradients, zeros, room) = form, scratch
    columns = padded(widths[-1])
    at, place = len(block) - BLOCK * columns, len(transposed)
    for index in range(len(widths) - 1, 0, -1):
        gradient, width = gradients[at:], padded(widths[index - 1])
        if index <= activated:
            _through_activation(gradient[: count * columns], block[at:], slope)
        at, place = at - BLOCK * width, place - (1 + width) * columns
        if len(sums):
            add_rows(sums[place:], gradient, count, columns)
            own, shape = sums[place + columns :], (widths[index - 1], count, columns)
            multiply(own, block[at:], (1, width), gradient, own, columns, shape, room)
        if index > 1 or to_x:
            layer, shape = transposed[place + columns :], (count, widths[index], width)
            multiply(gradients[at:], gradient, (columns, 1), layer, zeros, 0, shape, room)
        columns = width


@lean_kernel
def forward(
    first: int,
    stop: int,
    parts: int,
    form: tuple,
    order: tuple,
    x: np.ndarray,
    weights: np.ndarray,
    kept: np.ndarray,
    out: np.ndarray,
) -> None:
    """From inputs `x` [n * N, F] to `out` [n * N, O]. `kept` [G, blocks or parts, size] gets the blocks."""
    width, columns = padded(form[0][0]), padded(form[0][-1])
    for part in range(first, stop):
        g, rows, begin, end = share(part, parts, len(weights), len(x))
        for b in range(begin, end):
            block, count = kept[g, b if kept.shape[1] > parts else part % parts], min(BLOCK, rows - b * BLOCK)
            block[: count * width] = 0
            for r in range(count):
                member, row = _located(g * rows + b * BLOCK + r, order)
                read_row(form, g, member, x[row], block[r * width :])
            forward_block(form, weights[g], block, count)
            for r in range(count):
                result, values = out[_located(g * rows + b * BLOCK + r, order)[1]], block[(r - BLOCK) * columns :]
                for o in range(len(result)):
                    result[o] = values[o]


@lean_kernel
def backward(
    first: int,
    stop: int,
    parts: int,
    form: tuple,
    order: tuple,
    of_out: np.ndarray,
    transposed: np.ndarray,
    kept: np.ndarray,
    scratch: np.ndarray,
    room: np.ndarray,
    of_weights: np.ndarray,
    of_x: np.ndarray,
) -> None:
    """From the gradient `of_out` to `of_weights` [G * parts, P] and `of_x`, unless those are empty.

    `scratch` has a block for each part, then one of zeros. `room` has each part's for `multiply`, or is empty.
    """
    width, columns, scale, limit = padded(form[0][0]), padded(form[0][-1]), form[2], form[3]
    for part in range(first, stop):
        g, rows, begin, end = share(part, parts, len(transposed), len(of_out))
        gradients = scratch[part]
        own = (gradients, scratch[-1], room[part])
        for b in range(begin, end):
            block, count = kept[g, b], min(BLOCK, rows - b * BLOCK)
            gradients[-BLOCK * columns :] = 0
            for r in range(count):
                given, values = of_out[_located(g * rows + b * BLOCK + r, order)[1]], gradients[(r - BLOCK) * columns :]
                for o in range(len(given)):
                    values[o] = given[o]
            backward_block(form, transposed[g], block, own, of_weights[part], count, of_x.size > 0)
            for r in range(count if of_x.size else 0):
                result = of_x[_located(g * rows + b * BLOCK + r, order)[1]]
                values, inputs = gradients[r * width :], block[r * width :]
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
