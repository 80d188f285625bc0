"""Adam (Kingma and Ba, 2015) on torch's fused kernel.

The kernel is private to torch. `torch.optim.Adam(fused=True)` calls the same one, but takes a second to import the
compiler, and twice as long over a step of the default network (37 microseconds against 19).
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

_CONSTANTS: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-5, "weight_decay": 0.0, "amsgrad": False, "maximize": False}
_STATE = ("step", "exp_avg", "exp_avg_sq")


class Adam:
    def __init__(self, parameters: Iterable[nn.Parameter], rate: float) -> None:
        self.parameters: list[Tensor] = [each for each in parameters if each.requires_grad and each.numel()]
        self.rate = rate
        self._steps = [each.new_zeros(()) for each in self.parameters]
        self._means, self._squares = ([torch.zeros_like(each) for each in self.parameters] for _ in range(2))

    @property
    def has_stepped(self) -> bool:
        return any(map(bool, self._steps))

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], divisor: Tensor, decay: float) -> None:
        """Descend `gradients / divisor`, at `decay` times the learning rate."""
        if self.parameters:
            for steps in self._steps:
                steps.add_(1)
            torch._fused_adam_(
                *(self.parameters, list(gradients), self._means, self._squares, [], self._steps),
                **_CONSTANTS,
                lr=self.rate * decay,
                grad_scale=divisor,
            )

    def state(self) -> dict[str, Tensor]:
        columns = zip(_STATE, (self._steps, self._means, self._squares), strict=True)
        return {f"{index}.{name}": each for name, tensors in columns for index, each in enumerate(tensors)}

    def load(self, saved: Mapping[str, Tensor]) -> None:
        own = self.state()
        for name, each in saved.items():
            own[name].copy_(each)
