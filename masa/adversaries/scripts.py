"""Simple adversaries that a learned one has to beat."""

import copy
import itertools
from collections.abc import Iterator

import torch

from masa.policies.trained import TrainedPolicy

_MOST_HELD_ACTIONS = 6


def rivals(learned: TrainedPolicy) -> Iterator[tuple[str, TrainedPolicy]]:
    """The adversary, and then its named rivals. They have its networks, so that any of them can be saved.

    A learner that does all the harm it can by exploring has nothing left to learn, and its greedy actions mean nothing.
    """
    yield "as trained", learned
    other = copy.deepcopy(learned)
    other.sampled = not learned.sampled
    yield "sampling" if other.sampled else "greedy", other
    groups = [actor.group for actor in learned.actors]
    options = max(itertools.chain([2], *(group.choices for group in groups)))
    for option in range(min(options, _MOST_HELD_ACTIONS)):
        yield f"holding action {option}", _ignoring_observations(learned, option)
    yield "at random", _ignoring_observations(learned, None)


@torch.no_grad()
def _ignoring_observations(learned: TrainedPolicy, option: int | None) -> TrainedPolicy:
    """A copy that prefers one option, and an end of each continuous range. With None it plays at random."""
    policy = copy.deepcopy(learned)
    policy.sampled = option is None
    for actor in policy.actors:
        head, first = actor.network.head, 0
        head.weight.zero_()
        head.bias.zero_()
        if option is None:
            actor.log_deviation.zero_()
            continue
        for size in actor.group.choices:
            head.bias[..., first + option % size], first = 1, first + size
        head.bias[..., first:] = 3 if option % 2 else -3  # far enough to reach the end through tanh too
    return policy
