"""Targets and losses as pure functions. Time is the first axis."""

from collections.abc import Sequence

import torch
from torch import Tensor

_EXCLUDED = -1e9  # a finite stand-in for minus infinity, so that 0 * log(0) is 0


def advantages(
    rewards: Tensor, values: Tensor, bootstrap: Tensor, running: Tensor, discount: float, lam: float
) -> Tensor:
    """Generalised advantage estimates [T, ...] (Schulman et al., 2016).

    Args:
        rewards: [T, ...] for the action taken in each row.
        values: [T + 1, ...] of each row's state.
        bootstrap: [T + 1, ...] whether that state has a future: false once terminated, true if only truncated.
        running: [T + 1, ...] whether the episode goes on from that row.
    """
    estimates = rewards + discount * values[1:] * bootstrap[1:] - values[:-1]
    carried = discount * lam * (running[1:] & bootstrap[1:]).to(estimates.dtype)
    for t in reversed(range(len(rewards) - 1)):
        estimates[t] += carried[t] * estimates[t + 1]
    return estimates


def n_step_returns(rewards: Tensor, linked: Tensor, discount: float, n: int) -> tuple[Tensor, Tensor]:
    """For each of the first L rows: up to `n` discounted rewards [L, B, C], and how many were summed [L, B].

    `rewards` is [L + n - 1, B, C]. `linked` [L + n - 1, B] says whether the next row is the same episode's next step.
    """
    length = len(rewards) - n + 1
    going = linked.unfold(0, n, 1).long().cumprod(-1)
    weights = going * discount ** torch.arange(n, dtype=rewards.dtype, device=rewards.device)
    return (rewards.unfold(0, n, 1)[:length] * weights[:, :, None]).sum(-1), going.sum(-1)


def bootstrap_weights(steps: Tensor, bootstrap: Tensor, discount: float) -> Tensor:
    """[L, B, C] what a value counts for in an n-step target, after so many `steps` [L, B]: 0 if it has terminated."""
    return (discount ** steps.float())[..., None] * bootstrap


def masked(scores: Tensor, legal: Tensor | None) -> Tensor:
    """`scores` [..., O] with the illegal among the first K made impossible."""
    if legal is None:
        return scores
    return scores.masked_fill(torch.nn.functional.pad(~legal, (0, scores.shape[-1] - legal.shape[-1])), _EXCLUDED)


def slots(scores: Tensor, choices: Sequence[int]) -> Sequence[Tensor]:
    """The scores of each discrete slot, then the continuous values (perhaps none)."""
    return scores.split([*choices, scores.shape[-1] - sum(choices)], dim=-1)


def chosen_value(values: Tensor, actions: Tensor, choices: Sequence[int]) -> Tensor:
    """The Q-value [...] of `actions` [..., M]. With several slots it is the sum of theirs."""
    if len(choices) == 1:
        return values.gather(-1, actions.long()).squeeze(-1)
    first = torch.tensor([0, *choices[:-1]], device=values.device).cumsum(0)
    return values.gather(-1, actions.long() + first).sum(-1)


def best_actions(values: Tensor, legal: Tensor | None, choices: Sequence[int]) -> Tensor:
    """The legal actions [..., M] with the highest Q-values."""
    return torch.stack([each.max(-1).indices for each in slots(masked(values, legal), choices)[:-1]], dim=-1)


def gumbel_softmax(logits: Tensor, temperature: float, generator: torch.Generator) -> Tensor:
    """A one-hot sample whose gradient is that of its softmax relaxation (Jang et al., 2017)."""
    uniform = torch.rand(logits.shape, generator=generator, dtype=logits.dtype).clamp_(min=1e-20).to(logits.device)
    noisy = (logits - uniform.log_().neg_().log_()) / temperature
    # Torch's softmax over a few options is ten times quicker along the first axis than along the last.
    soft = noisy.movedim(-1, 0).softmax(0).movedim(0, -1)
    return torch.zeros_like(soft).scatter_(-1, noisy.detach().max(-1, keepdim=True).indices, 1) + (soft - soft.detach())


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean over the entries with weight, and 0 if there are none."""
    return (values * weights).sum() / weights.expand_as(values).sum().clamp(min=1)


def squared_error(values: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean of the squared differences."""
    return weighted_mean(torch.nn.functional.mse_loss(values, targets.expand_as(values), reduction="none"), weights)
