"""A small perceptron on the CPU as one step of autograd, in place of a dozen that each pass through memory."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from masa.core.jit import over_worlds
from masa.policies import passes
from masa.policies.passes import BLOCK, padded
from masa.policies.products import LANES

SLOPES = {"tanh": passes.TANH, "relu": 0.0, "leaky_relu": 0.01}
LARGEST_LAYER = 256 * 256
"""Beyond so many, a layer's weights leave the cache, and torch is quicker."""

# Gradients are summed within each part and then over the parts, so they do not depend on the number of threads.
_PARTS = 8
_PRODUCTS_PER_NANOSECOND = 30


@contextlib.contextmanager
def torch_on_one_thread(wanted: bool = True) -> Iterator[None]:
    """Torch's idle threads spin, on the very cores that the kernels need."""
    threads = torch.get_num_threads()
    if not wanted or threads == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Perceptron:
    """Standardises inputs, appends one-hot ids as far as `widths[0]` has room, and applies the layers.

    The first `activated` layers are followed by the activation. A row's result does not depend on the other rows.
    """

    def __init__(self, widths: Sequence[int], activation: str, activated: int) -> None:
        self.widths, self.slope, self.activated = np.array(widths), np.float32(SLOPES[activation]), activated
        self.block = BLOCK * sum(map(padded, widths))
        self.layers: list[tuple[int, int, int, int, int]] = []
        """Where each layer's weights begin, with its inputs and outputs, and then both padded."""
        self.size = 0
        for inputs, outputs in itertools.pairwise(widths):
            self.layers.append((self.size, inputs, outputs, padded(inputs), padded(outputs)))
            self.size += (1 + padded(inputs)) * padded(outputs)

    def __call__(self, x: Tensor, mean: Tensor, scale: Tensor, limit: float, parameters: Sequence[Tensor]) -> Tensor:
        """[n, N, O] from `x` [n, N, F], `mean` and `scale` [G, 1, F], and each layer's weight and bias."""
        members, rows, _ = x.shape
        # Observations come world by world, and are read and answered in that order without a copy.
        swapped = x.stride(0) < x.stride(1)
        x = (x.transpose(0, 1) if swapped else x).flatten(0, 1).contiguous()
        standard = (mean.numpy()[:, 0], scale.numpy()[:, 0], np.float32(limit))
        form = (self.widths, *standard, self.slope, self.activated, (rows, 1, members) if swapped else (rows, rows, 1))
        if torch.is_grad_enabled():
            out = _Differentiated.apply(self, form, x, *parameters)
        else:
            out = self.forward(form, x, parameters, keep=False)[0]
        return out.view(rows, members, -1).transpose(0, 1) if swapped else out.view(members, rows, -1)

    def views(self, flat: np.ndarray, transposed: bool = False) -> Iterator[np.ndarray]:
        """Each layer's weight [G, inputs, outputs] and bias [G, 1, outputs] within `flat` [G, size]."""
        for at, inputs, outputs, rows, columns in self.layers:
            matrix = flat[:, at + columns : at + (1 + rows) * columns]
            matrix = matrix.reshape(-1, columns, rows).mT if transposed else matrix.reshape(-1, rows, columns)
            yield matrix[:, :inputs, :outputs]
            yield flat[:, None, at : at + outputs]

    def packed(self, parameters: Sequence[Tensor], transposed: bool = False) -> np.ndarray:
        flat = _aligned(len(parameters[0]), self.size)
        flat.fill(0)
        for view, parameter in zip(self.views(flat, transposed), parameters, strict=True):
            view[...] = parameter.detach().numpy()
        return flat

    def run(self, kernel: Any, rows: int, groups: int, parts: int, *arguments: Any) -> None:
        nanoseconds = rows * self.size / _PRODUCTS_PER_NANOSECOND
        over_worlds(kernel, groups * parts, nanoseconds / (groups * parts), parts, *arguments)

    def forward(self, form: tuple, x: Tensor, parameters: Sequence[Tensor], keep: bool) -> tuple[Tensor, np.ndarray]:
        groups = len(parameters[0])
        blocks = -(-len(x) // (groups * BLOCK))
        parts, out = min(blocks, _PARTS), np.empty((len(x), self.widths[-1]), np.float32)
        kept = _aligned(groups, blocks if keep else parts, self.block)
        self.run(passes.forward, len(x), groups, parts, form, x.detach().numpy(), self.packed(parameters), kept, out)
        return torch.from_numpy(out), kept


def _aligned(*shape: int) -> np.ndarray:
    """An empty array that begins on a cache line, as NumPy's need not. Torch's do, but large ones fault in slowly."""
    size = math.prod(shape)
    room = np.empty(size + LANES, np.float32)
    first = -room.__array_interface__["data"][0] // room.itemsize % LANES
    return room[first : first + size].reshape(shape)


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, net: Perceptron, form: tuple, x: Tensor, *parameters: Tensor) -> Tensor:
        out, kept = net.forward(form, x, parameters, keep=True)
        context.save_for_backward(*parameters)
        context.held = (net, form, kept, x.shape)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
        net, form, kept, shape = context.held
        groups, parts = len(kept), min(kept.shape[1], _PARTS)
        to_x, to_weights = context.needs_input_grad[2], any(context.needs_input_grad[3:])
        of_weights, scratch = _aligned(groups * parts * to_weights, net.size), _aligned(groups * parts + 1, net.block)
        of_weights.fill(0)
        scratch[-1] = 0
        of_x = np.empty(shape if to_x else (0, 0), np.float32)
        arrays = (of_out.contiguous().numpy(), net.packed(context.saved_tensors, True), kept, scratch, of_weights, of_x)
        net.run(passes.backward, shape[0] * (1 + to_weights), groups, parts, form, *arrays)
        gradients: list[Any] = [None] * len(context.saved_tensors)
        if to_weights:
            summed = of_weights.reshape(groups, parts, -1).sum(axis=1)
            gradients = [torch.from_numpy(np.ascontiguousarray(view)) for view in net.views(summed)]
        return None, None, torch.from_numpy(of_x) if to_x else None, *gradients
