"""A small perceptron's gradient on one minibatch, in a single kernel.

Each block of rows goes forward, through the loss and back while it is still in the cache. Autograd would write the
whole minibatch out between these, and spend as long again on its own book-keeping.
"""

from typing import Any

import numpy as np
from torch import Tensor

from masa.core.jit import lean_kernel
from masa.learners.surrogate import Objective, judge
from masa.policies.matmul import aligned
from masa.policies.mlp_kernels import BLOCK, PARTS, backward_block, exchange, forward_block, padded, read_row, share
from masa.policies.networks import as_floats
from masa.policies.perceptron import arrays

_ROWS_OF_A_PART = 600


@lean_kernel
def _passes(
    first: int, stop: int, parts: int, form: tuple, data: tuple, buffers: tuple, ppo: Any, targets: Any
) -> None:
    (x, rows), (weights, transposed, scratch, zeros, of_weights) = data, buffers
    width, columns = padded(form[0][0]), padded(form[0][-1])
    for part in range(first, stop):
        g, each, begin, end = share(part, parts, len(weights), len(rows))
        own, size = scratch[part], len(zeros)
        block, gradients, room = own[:size], own[size : 2 * size], own[2 * size :]
        of_weights[part] = 0
        outputs = block[-BLOCK * columns :].reshape(BLOCK, columns)
        slopes = gradients[-BLOCK * columns :].reshape(BLOCK, columns)
        for b in range(begin, end):
            at, count = g * each + b * BLOCK, min(BLOCK, each - b * BLOCK)
            block[: BLOCK * width] = gradients[-BLOCK * columns :] = 0
            for r in range(count):
                member, row = divmod(rows[at + r], x.shape[1])
                read_row(form, g, member, x[member, row], block[r * width :])
            forward_block(form, weights[g], block, count)
            if ppo is not None:
                judge(at, at + count, ppo, outputs, slopes, at)
            if targets is not None:
                for r in range(count):
                    for o in range(targets.shape[1]):
                        slopes[r, o] = (outputs[r, o] - targets[rows[at + r], o]) / (len(rows) * targets.shape[1])
            backward_block(form, transposed[g], block, (gradients, zeros, room), of_weights[part], count, False)


class Descent:
    """Gradients of a perceptron on minibatches of the inputs `x` [n, 1, N, F]."""

    def __init__(self, network: Any, x: Tensor) -> None:
        stack = self._stack = network.stack
        self._form, self._x, self._parameters = stack.form, as_floats(x).numpy()[:, 0], arrays(stack.parameters)
        self._weights, self._transposed = aligned(2, stack.groups, stack.size, zeros=True)
        self._sums = aligned(stack.groups * PARTS, stack.size)
        self._scratch = aligned(len(self._sums), 3 * stack.block + stack.size), aligned(stack.block, zeros=True)

    def gradients(self, rows: np.ndarray, loss: Objective | Tensor) -> list[Tensor]:
        """Each parameter's, on `rows` that are counted and listed member by member.

        The `loss` is PPO's, or half the mean squared error from targets [n, 1, N, O].
        """
        stack = self._stack
        parts = min(-(-len(rows) // (stack.groups * _ROWS_OF_A_PART)), PARTS)
        sums = self._sums[: stack.groups * parts]
        exchange(self._parameters, self._weights, False, False)
        exchange(self._parameters, self._transposed, True, False)
        buffers = (self._weights, self._transposed, *self._scratch, sums)
        losses = (loss, None) if isinstance(loss, Objective) else (None, loss.numpy().reshape(-1, loss.shape[3]))
        stack.run(_passes, 3 * len(rows), parts, self._form, (self._x, rows), buffers, *losses)
        return stack.gathered(sums)
