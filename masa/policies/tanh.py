"""tanh for hidden layers. On a CPU torch's own takes longer than the matrix products around it."""

from typing import Any

import numpy as np
import torch
from numpy.polynomial import Polynomial

from masa.core.jit import kernel


def _convergent(terms: int) -> tuple[tuple[np.float32, ...], ...]:
    """Lambert's continued fraction for tanh(x) / x as a ratio of polynomials in x * x, highest power first."""
    below, above = Polynomial([2.0 * terms - 1]), Polynomial([1.0])
    for odd in range(2 * terms - 3, 0, -2):
        below, above = odd * below + Polynomial([0, 1]) * above, below
    return tuple(tuple(np.float32(c / below.coef[0]) for c in each.coef[::-1]) for each in (above, below))


_ABOVE, _BELOW = _convergent(14)
_FLAT, _ONE = np.float32(9), np.float32(1)  # beyond 9, tanh is 1 in float32


@kernel
def _tanh_in_place(values: np.ndarray) -> None:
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


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
        _tanh_in_place(x.detach().view(-1).numpy())
        context.mark_dirty(x)
        context.save_for_backward(x)
        return x

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


def tanh_(x: torch.Tensor) -> torch.Tensor:
    """In place on a contiguous tensor, to within 1e-6."""
    return _Tanh.apply(x) if x.is_cpu else x.tanh_()
