"""A GRU over whole sequences as one step of autograd, in kernels that take a block of sequences through all steps.

Values are [n, L, B, H]. The gates that are kept are [n, L, B, 4, H]: reset, keep, the new memory, and the old one's
term in that. A part is a run of one member's blocks. Loops are short, since LLVM vectorises none with many arrays.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from masa.core.jit import lean, lean_kernel, over_worlds
from masa.policies.matmul import add_rows, aligned, multiply
from masa.policies.mlp_kernels import BLOCK, PARTS, PRODUCTS_PER_NANOSECOND, share, tanh

_HALF, _ONE = np.float32(0.5), np.float32(1)


@lean
def _product(out: Any, left: Any, strides: tuple, right: Any, start: Any, shape: tuple, room: np.ndarray) -> None:
    """`multiply` on arrays of any shape. A `start` with one axis is added to every row."""
    stride = shape[2] * (start.ndim > 1)
    multiply(out.reshape(-1), left.reshape(-1), strides, right.reshape(-1), start.reshape(-1), stride, shape, room)


@lean
def _recall(before: np.ndarray, kept: tuple, m: int, t: int, low: int, count: int) -> None:
    """Write the memory with which a block's sequences come to step `t`."""
    _, memory, carried, _, out = kept
    for r in range(count):
        held, previous, factor = before[r], out[m, t - 1, low + r] if t else memory[m, low + r], carried[t, low + r]
        for k in range(len(held)):
            held[k] = previous[k] * factor


@lean_kernel
def _forward(first: int, stop: int, parts: int, scratch: tuple, weights: tuple, kept: tuple, total: Any) -> None:
    (x, _, _, gates, out), (members, length, sequences, size) = kept, kept[0].shape
    for part in range(first, stop):
        m, _, begin, end = share(part, parts, members, members * sequences)
        g, before, sums, room = m % len(weights[0]), scratch[0][part, 0], scratch[1][part], scratch[2][part]
        for low in range(begin * BLOCK, end * BLOCK, BLOCK):
            count = min(BLOCK, sequences - low)
            for t in range(length):
                _recall(before, kept, m, t, low, count)
                for side, inputs in enumerate((x[m, t, low:], before)):
                    layer, bias = weights[2 * side][g], weights[2 * side + 1][g, 0]
                    _product(sums[side], inputs, (size, 1), layer, bias, (count, size, 3 * size), room)
                for r in range(count):
                    own, other, gate, result = sums[0, r], sums[1, r], gates[m, t, low + r], out[m, t, low + r]
                    for i in range(2):
                        for k in range(size):
                            gate[i, k] = _HALF + _HALF * tanh(_HALF * (own[i, k] + other[i, k]))
                    for k in range(size):
                        gate[2, k], gate[3, k] = tanh(own[2, k] + gate[0, k] * other[2, k]), other[2, k]
                    for k in range(size):
                        result[k] = gate[2, k] + gate[1, k] * (before[r, k] - gate[2, k])
                    given, both = x[m, t, low + r], total[m, t, low + r]
                    for k in range(size):
                        both[k] = given[k] + result[k]


@lean_kernel
def _backward(first: int, stop: int, parts: int, scratch: tuple, transposed: tuple, kept: tuple, of: tuple) -> None:
    (x, _, carried, gates, _), (of_out, of_x, of_weights), (members, length, sequences, size) = kept, of, kept[0].shape
    for part in range(first, stop):
        m, _, begin, end = share(part, parts, members, members * sequences)
        g, before, of_memory = m % len(transposed[0]), scratch[0][part, 0], scratch[0][part, 1]
        of_sums, room = scratch[1][part], scratch[2][part]
        for low in range(begin * BLOCK, end * BLOCK, BLOCK):
            count = min(BLOCK, sequences - low)
            of_memory[:] = 0
            for t in range(length - 1, -1, -1):
                _recall(before, kept, m, t, low, count)
                for r in range(count):
                    gate, given, factor = gates[m, t, low + r], of_out[m, t, low + r], carried[t + 1, low + r]
                    own, other, later = of_sums[0, r], of_sums[1, r], of_memory[r]
                    for k in range(size):
                        later[k] = given[k] + later[k] * factor
                    for k in range(size):
                        own[2, k] = later[k] * (_ONE - gate[1, k]) * (_ONE - gate[2, k] * gate[2, k])
                    for k in range(size):
                        later[k], other[2, k] = later[k] * gate[1, k], own[2, k] * gate[0, k]
                    for k in range(size):
                        own[0, k] = other[0, k] = other[2, k] * gate[3, k] * (_ONE - gate[0, k])
                    for k in range(size):
                        own[1, k] = other[1, k] = later[k] * (before[r, k] - gate[2, k]) * (_ONE - gate[1, k])
                sides = ((x[m, t, low:], of_x[m, t, low:], of_out[m, t, low:]), (before, of_memory, of_memory))
                for side, (inputs, result, direct) in enumerate(sides):
                    gradient, total, layer = of_sums[side], of_weights[part, side], transposed[side][g]
                    _product(result, gradient, (3 * size, 1), layer, direct, (count, 3 * size, size), room)
                    if total.size:
                        _product(total, inputs, (1, size), gradient, total, (size, count, 3 * size), room)
                        add_rows(total[size], gradient.reshape(-1), count, 3 * size)


def _run(kernel: Any, x: np.ndarray, parts: int, rounded: bool, *arguments: Any) -> None:
    total, size = len(x) * parts, x.shape[3]
    room = aligned(total, 2 * size * (size + BLOCK) * rounded)
    scratch = (aligned(total, 2, BLOCK, size), aligned(total, 2, BLOCK, 3, size), room)
    over_worlds(kernel, total, 6 * x.size * size / PRODUCTS_PER_NANOSECOND / total, parts, scratch, *arguments)


class Recurrence(torch.autograd.Function):
    """The inputs plus `Network._recur`'s sequence, and the last memory, which has no gradient. H is a multiple of 16.

    The `parameters` are the weight and the bias from the input, and then those from the memory.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, memory: Tensor, starts: Tensor | None, *parameters: Tensor) -> tuple:
        (members, length, sequences, size), (out, total) = x.shape, aligned(2, *x.shape)
        carried = np.ones((length + 1, sequences), np.float32)
        carried[:-1] = 1 if starts is None else ~starts.numpy()
        given = (each.contiguous().numpy(force=True) for each in (x, memory))
        context.kept = (*given, carried, aligned(members, length, sequences, 4, size), out)
        context.parts = min(-(-sequences // BLOCK), -(-PARTS // members))
        context.save_for_backward(*parameters[::2])
        weights, last = tuple(each.numpy(force=True) for each in parameters), torch.from_numpy(out[:, -1])
        _run(_forward, out, context.parts, False, weights, context.kept, total)
        context.mark_non_differentiable(last)
        return torch.from_numpy(total), last

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, of_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        transposed = tuple(each.mT.contiguous().numpy(force=True) for each in context.saved_tensors)
        size, to_weights, of_x = of_out.shape[3], any(context.needs_input_grad[3:]), aligned(*of_out.shape)
        sums = aligned(len(of_x) * context.parts, 2, size + 1, 3 * size * to_weights, zeros=True)
        of = (of_out.contiguous().numpy(), of_x, sums)
        _run(_backward, of_x, context.parts, to_weights, transposed, context.kept, of)  # an attack's is not rounded
        sides = torch.from_numpy(sums).unflatten(0, (len(transposed[0]), -1)).sum(1).unbind(1)
        gradients = [each if to_weights else None for side in sides for each in side.split([size, 1], dim=1)]
        return torch.from_numpy(of_x), None, None, *gradients
