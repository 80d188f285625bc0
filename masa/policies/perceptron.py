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
from masa.policies.gru import Recurrence
from masa.policies.matmul import LANES, aligned
from masa.policies.mlp_kernels import BLOCK, PARTS, PRODUCTS_PER_NANOSECOND, padded
from masa.policies.networks import MOST_DEVIATIONS, Architecture, Moments, Network, as_floats

SLOPES = {"tanh": mlp_kernels.TANH, "relu": 0.0, "leaky_relu": 0.01}
LARGEST_LAYER = 256 * 256
"""Beyond so many, a layer's weights leave the cache, and torch is quicker."""


_fixed = contextvars.ContextVar[dict | None]("the packed weights, while they are fixed", default=None)


@contextlib.contextmanager
def fixed_weights() -> Iterator[None]:
    """No weight changes in the block, so the kernels pack them once and compute only the inputs' gradients."""
    token = _fixed.set({})
    try:
        yield
    finally:
        _fixed.reset(token)


def _unless_fixed(parameters: Sequence[Tensor]) -> Sequence[Tensor]:
    return parameters if _fixed.get() is None else [each.detach() for each in parameters]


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
    """A network that runs in kernels while it is small, on the CPU and in float32.

    It has the same weights and gives the same outputs, but a row's result does not depend on the other rows.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        hidden, head, slope = [*self.layers.parameters()], [*self.head.parameters()], SLOPES[self.shape.activation]
        limit = MOST_DEVIATIONS if self.shape.input_normalisation == "running" else math.inf
        self.stack = Stack(hidden if self.memory_size else hidden + head, self.moments, limit, slope, len(self.layers))
        """The layers up to the GRU, or all of them."""
        self.stack.rounds = self.memory_size > 0
        self._head = Stack(head, Moments(self.groups, self.shape.hidden[-1]), math.inf, slope, 0)
        self._is_small = max(map(math.prod, itertools.pairwise(self.stack.widths))) <= LARGEST_LAYER

    @property
    def is_compiled(self) -> bool:  # type: ignore[override]
        return self.learns_in_kernels and not self.memory_size

    @property
    def learns_in_kernels(self) -> bool:  # type: ignore[override]
        return self._is_small and not self.memory_size % LANES and self.stack.parameters[0].is_cpu

    def _takes(self, x: Tensor) -> bool:
        """Whether the kernels can run on these inputs."""
        return self._is_small and x.is_cpu and x.dtype == torch.float32 and x.shape[:-1].numel() > 0

    def forward(
        self, x: Tensor, memory: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        x = as_floats(x)
        if not self._takes(x):
            return super().forward(x, memory, starts)
        if not self.memory_size:
            return self.stack(x), None
        assert memory is not None
        # A finished policy acts through torch's GRU, whose rounding is part of what a stored policy does.
        is_acting = torch.is_inference_mode_enabled() and not self.training
        if is_acting or memory.requires_grad or not self.learns_in_kernels:
            return super().forward(x, memory, starts)
        hidden, parameters = self.stack(x), [*self.from_input.parameters(), *self.from_memory.parameters()]
        hidden, memory = Recurrence.apply(hidden, memory, starts, *_unless_fixed(parameters))
        return self._head(hidden), memory

    def _hidden(self, x: Tensor) -> Tensor:
        return self._grouped(self.stack(x)) if self._takes(x) else super()._hidden(x)


class Stack:
    """Layers that kernels run in one go, given as each one's weight and bias, of which so many are `activated`.

    Their inputs are standardised by `moments`, and clipped at `limit`.
    """

    rounds = False
    """Whether the weights' gradients may be rounded, as those of a GRU after these layers are."""

    def __init__(self, parameters: Sequence[Tensor], moments: Moments, limit: float, slope: float, activated: int):
        self.parameters, self.groups, self._moments = parameters, len(parameters[0]), moments
        self._constants = (np.float32(limit), np.float32(slope), activated)
        widths = [parameters[0].shape[1], *(weight.shape[2] for weight in parameters[::2])]
        self.widths, self.block = np.array(widths), BLOCK * sum(map(padded, widths))
        self.size = sum((1 + inputs) * outputs for inputs, outputs in itertools.pairwise(map(padded, widths)))

    @property
    def form(self) -> tuple:
        """What the kernels must know besides the weights."""
        return self.widths, self._moments.mean.numpy()[:, 0], self._moments.scale.numpy()[:, 0], *self._constants

    def __call__(self, inputs: Tensor) -> Tensor:
        """[n, L, B, O] from [n, L, B, F]."""
        members, rows, _ = (x := inputs.flatten(1, 2)).shape
        # Observations come world by world, and are read and answered in that order without a copy.
        swapped = x.stride(0) < x.stride(1)
        x = (x.transpose(0, 1) if swapped else x).flatten(0, 1).contiguous()
        form = (self.form, (rows, 1, members) if swapped else (rows, rows, 1))
        if torch.is_grad_enabled():
            out = _Differentiated.apply(self, form, x, *_unless_fixed(self.parameters))
        else:
            out = self.propagate(form, x, self.parameters, keep=False)[0]
        out = out.view(rows, members, -1).transpose(0, 1) if swapped else out.view(members, rows, -1)
        return out.unflatten(1, inputs.shape[1:3])

    def packed(self, parameters: Sequence[Tensor], transposed: bool) -> np.ndarray:
        known = {} if (fixed := _fixed.get()) is None else fixed
        if (self, transposed) not in known:
            flat = known[self, transposed] = aligned(self.groups, self.size, zeros=True)
            mlp_kernels.exchange(arrays(parameters), flat, transposed, False)
        return known[self, transposed]

    def gathered(self, of_weights: np.ndarray) -> list[Tensor]:
        """Each parameter's gradient, from those of the parts [G * parts, P]."""
        sums = tuple([np.zeros(each.shape, np.float32) for each in self.parameters])
        mlp_kernels.exchange(sums, of_weights, False, True)
        return list(map(torch.from_numpy, sums))

    def run(self, kernel: Any, rows: int, parts: int, *arguments: Any) -> None:
        nanoseconds = rows * self.size / PRODUCTS_PER_NANOSECOND
        over_worlds(kernel, self.groups * parts, nanoseconds / (self.groups * parts), parts, *arguments)

    def propagate(self, form: tuple, x: Tensor, parameters: Sequence[Tensor], keep: bool) -> tuple[Tensor, np.ndarray]:
        weights, given = self.packed(parameters, False), x.numpy(force=True)
        blocks = -(-len(given) // (self.groups * BLOCK))
        parts, out = min(blocks, PARTS), np.empty((len(given), self.widths[-1]), np.float32)
        kept = aligned(self.groups, blocks if keep else parts, self.block)
        self.run(mlp_kernels.forward, len(given), parts, *form, given, weights, kept, out)
        return torch.from_numpy(out), kept


def arrays(parameters: Sequence[Tensor]) -> tuple[np.ndarray, ...]:
    return tuple([each.numpy(force=True) for each in parameters])


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, net: Stack, form: tuple, x: Tensor, *parameters: Tensor) -> Tensor:
        out, kept = net.propagate(form, x, parameters, keep=True)
        context.save_for_backward(*parameters)
        context.held = (net, form, kept, x.shape)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
        net, form, kept, shape = context.held
        transposed, parts = net.packed(context.saved_tensors, True), min(kept.shape[1], PARTS)
        to_x, to_weights = context.needs_input_grad[2], any(context.needs_input_grad[3:])
        of_weights = aligned(net.groups * parts, net.size * to_weights, zeros=True)
        scratch, of_x = aligned(net.groups * parts + 1, net.block), np.empty(shape if to_x else (0, 0), np.float32)
        scratch[-1].fill(0)
        room = aligned(len(scratch), (net.size + net.block) * (to_weights and net.rounds))
        buffers = (of_out.contiguous().numpy(), transposed, kept, scratch, room, of_weights, of_x)
        net.run(mlp_kernels.backward, shape[0] * (1 + to_weights), parts, *form, *buffers)
        gradients = net.gathered(of_weights) if to_weights else [None] * len(net.parameters)
        return None, None, torch.from_numpy(of_x) if to_x else None, *gradients
