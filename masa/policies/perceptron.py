"""A small perceptron on the CPU as one step of autograd, in place of a dozen that each pass through memory."""

import contextlib
import contextvars
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from masa.core.jit import over_worlds
from masa.core.observations import Image
from masa.policies import mlp_kernels
from masa.policies.convolution import Convolutional
from masa.policies.matmul import LANES
from masa.policies.mlp_kernels import BLOCK, padded
from masa.policies.networks import MOST_DEVIATIONS, Architecture, Network, as_floats

SLOPES = {"tanh": mlp_kernels.TANH, "relu": 0.0, "leaky_relu": 0.01}
LARGEST_LAYER = 256 * 256
"""Beyond so many, a layer's weights leave the cache, and torch is quicker."""

# Gradients are summed within each part and then over the parts, so they do not depend on the number of threads.
_PARTS = 8
_PRODUCTS_PER_NANOSECOND = 30


_weights_are_fixed = contextvars.ContextVar("weights are fixed", default=False)


@contextlib.contextmanager
def fixed_weights() -> Iterator[None]:
    """Compute only the inputs' gradients in the block. Otherwise the kernels compute those of the weights too."""
    token = _weights_are_fixed.set(True)
    try:
        yield
    finally:
        _weights_are_fixed.reset(token)


def make_network(
    members: int,
    inputs: int,
    outputs: int,
    shape: Architecture,
    generator: torch.Generator,
    gain: float = 1,
    images: Sequence[Image] = (),
) -> Network:
    """A `Network`, which convolves any `images` among its inputs, or else runs in kernels if they know its form."""
    if images:
        return Convolutional(members, inputs, outputs, shape, generator, gain, images)
    has_kernels = shape.activation in SLOPES and shape.input_normalisation != "layer"
    return (Perceptron if has_kernels else Network)(members, inputs, outputs, shape, generator, gain)


class Perceptron(Network):
    """A network whose feed-forward layers run in kernels while they are small, on the CPU and in float32.

    It has the same weights and gives the same outputs, but a row's result does not depend on the other rows.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Finding these through the modules at each call would take as long as a small batch does.
        self._in_order = [*self.layers.parameters(), *(() if self.memory_size else self.head.parameters())]
        widths = [self._in_order[0].shape[1], *(weight.shape[2] for weight in self._in_order[::2])]
        self.widths, self.slope = np.array(widths), np.float32(SLOPES[self.shape.activation])
        self.block = BLOCK * sum(map(padded, widths))
        self.size = sum((1 + inputs) * outputs for inputs, outputs in itertools.pairwise(map(padded, widths)))
        self._is_small = max(map(math.prod, itertools.pairwise(widths))) <= LARGEST_LAYER

    @property
    def is_compiled(self) -> bool:  # type: ignore[override]
        return self._is_small and not self.memory_size and self._in_order[0].is_cpu

    def _takes(self, x: Tensor) -> bool:
        return self._is_small and x.is_cpu and x.dtype == torch.float32 and x.shape[:-1].numel() > 0

    def forward(
        self, x: Tensor, memory: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        x = as_floats(x)
        if self.memory_size or not self._takes(x):
            return super().forward(x, memory, starts)
        return self._layers(x.flatten(1, 2)).unflatten(1, x.shape[1:-1]), None

    def _hidden(self, x: Tensor) -> Tensor:
        return self._grouped(self._layers(x.flatten(1, 2))) if self._takes(x) else super()._hidden(x)

    def _layers(self, x: Tensor) -> Tensor:
        """[n, N, O] from raw inputs [n, N, F], through the head too unless there is a GRU before it."""
        limit = MOST_DEVIATIONS if self.shape.input_normalisation == "running" else math.inf
        parameters, activated = self._in_order, len(self.shape.hidden)
        members, rows, _ = x.shape
        # Observations come world by world, and are read and answered in that order without a copy.
        swapped = x.stride(0) < x.stride(1)
        x = (x.transpose(0, 1) if swapped else x).flatten(0, 1).contiguous()
        standard = (self.moments.mean.numpy()[:, 0], self.moments.scale.numpy()[:, 0], np.float32(limit))
        form = (self.widths, *standard, self.slope, activated, (rows, 1, members) if swapped else (rows, rows, 1))
        if torch.is_grad_enabled():
            inputs = [each.detach() for each in parameters] if _weights_are_fixed.get() else parameters
            out = _Differentiated.apply(self, form, x, *inputs)
        else:
            out = self.propagate(form, x, parameters, keep=False)[0]
        return out.view(rows, members, -1).transpose(0, 1) if swapped else out.view(members, rows, -1)

    def packed(self, parameters: tuple[np.ndarray, ...], transposed: bool) -> np.ndarray:
        flat = _aligned(len(parameters[0]), self.size)
        flat.fill(0)
        mlp_kernels.exchange(parameters, flat, transposed, False)
        return flat

    def run(self, kernel: Any, rows: int, groups: int, parts: int, *arguments: Any) -> None:
        nanoseconds = rows * self.size / _PRODUCTS_PER_NANOSECOND
        over_worlds(kernel, groups * parts, nanoseconds / (groups * parts), parts, *arguments)

    def propagate(self, form: tuple, x: Tensor, parameters: Sequence[Tensor], keep: bool) -> tuple[Tensor, np.ndarray]:
        weights, given = self.packed(_arrays(parameters), False), x.numpy(force=True)
        groups = len(weights)
        blocks = -(-len(given) // (groups * BLOCK))
        parts, out = min(blocks, _PARTS), np.empty((len(given), self.widths[-1]), np.float32)
        kept = _aligned(groups, blocks if keep else parts, self.block)
        self.run(mlp_kernels.forward, len(given), groups, parts, form, given, weights, kept, out)
        return torch.from_numpy(out), kept


def _arrays(parameters: Sequence[Tensor]) -> tuple[np.ndarray, ...]:
    return tuple([each.numpy(force=True) for each in parameters])


def _aligned(*shape: int) -> np.ndarray:
    """An empty array that begins on a cache line, as NumPy's need not. Torch's do, but large ones fault in slowly."""
    size = math.prod(shape)
    room = np.empty(size + LANES, np.float32)
    first = -room.__array_interface__["data"][0] // room.itemsize % LANES
    return room[first : first + size].reshape(shape)


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, net: Perceptron, form: tuple, x: Tensor, *parameters: Tensor) -> Tensor:
        out, kept = net.propagate(form, x, parameters, keep=True)
        context.save_for_backward(*parameters)
        context.held = (net, form, kept, x.shape)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
        net, form, kept, shape = context.held
        parameters = _arrays(context.saved_tensors)
        groups, parts = len(kept), min(kept.shape[1], _PARTS)
        to_x, to_weights = context.needs_input_grad[2], any(context.needs_input_grad[3:])
        of_weights, scratch = _aligned(groups * parts * to_weights, net.size), _aligned(groups * parts + 1, net.block)
        of_weights.fill(0)
        scratch[-1].fill(0)
        of_x = np.empty(shape if to_x else (0, 0), np.float32)
        arrays = (of_out.contiguous().numpy(), net.packed(parameters, True), kept, scratch, of_weights, of_x)
        net.run(mlp_kernels.backward, shape[0] * (1 + to_weights), groups, parts, form, *arrays)
        gradients: list[Any] = [None] * len(parameters)
        if to_weights:
            sums = tuple([np.zeros(each.shape, np.float32) for each in parameters])
            mlp_kernels.exchange(sums, of_weights, False, True)
            gradients = list(map(torch.from_numpy, sums))
        return None, None, torch.from_numpy(of_x) if to_x else None, *gradients
