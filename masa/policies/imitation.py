"""Fitting networks to the actions that another policy took."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from masa.core.agent_spaces import AgentSpaces

_MOST_UPDATES, _BATCH, _RATE = 3000, 256, 0.007


def imitate(
    layout: AgentSpaces,
    parameters: Iterable[Tensor],
    outputs_at: Callable[[Tensor], Tensor],
    actions: Tensor,
    acting: Tensor,
    generator: torch.Generator,
) -> None:
    """Fit `outputs_at(rows)` [R, A, O] to `actions` [N, A, M], where `acting` [N, A]."""
    widths = layout.choices + layout.continuous
    ends, places = widths.cumsum(axis=1)[..., None], np.arange(layout.outputs)
    owners = torch.from_numpy((places >= ends - widths[..., None]) & (places < ends))
    optimiser = torch.optim.Adam(parameters, _RATE, fused=True)
    updates = min(len(actions) // 50 + 100, _MOST_UPDATES)
    for update in range(updates):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - update / updates)
        rows = torch.randint(len(actions), (_BATCH,), generator=generator)
        optimiser.zero_grad()
        (_errors(layout, owners, outputs_at(rows), actions[rows]) * acting[rows]).mean().backward()
        optimiser.step()


def _errors(layout: AgentSpaces, owners: Tensor, outputs: Tensor, actions: Tensor) -> Tensor:
    """[R, A] each choice's cross-entropy plus each value's squared error. `owners` [A, M, O] marks a slot's outputs."""
    errors = outputs.new_zeros(outputs.shape[:2])
    for slot in range(layout.slots):
        own, taken = owners[:, slot], actions[:, :, slot]
        first = own.int().argmax(dim=1)
        is_choice = torch.from_numpy(layout.choices[:, slot] > 0)
        scores = outputs.gather(2, (first + (taken * is_choice).long())[..., None])[..., 0]
        if is_choice.any():
            errors = errors + is_choice * (outputs.masked_fill(~own, -1e9).logsumexp(dim=2) - scores)
        if layout.continuous[:, slot].any():
            errors = errors + torch.from_numpy(layout.continuous[:, slot]) * (scores - taken).square()
    return errors
