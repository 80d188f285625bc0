import math

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from masa.learners.surrogate import Decisions, objective, surrogate


def judged(outputs, deviation, choices, decisions, rows, clip, bonus):
    loss = objective(decisions, rows, choices, (deviation, 0, 1), clip, bonus)
    by_outputs = surrogate(loss, outputs)
    return loss.log_ratio, by_outputs, loss.by_deviation.sum(1)


def test_the_log_probability_of_a_masked_choice_and_a_gaussian_worked_by_hand():
    zero = np.zeros(1, np.float32)
    decisions = Decisions(np.ones(1, bool), np.array([[True, True, False]]), np.float32([[1, 3]]), zero, zero)
    log, *_ = judged(np.float32([[0, math.log(3), 50, 1]]), np.float32([[2]]), [3], decisions, np.arange(1), 0.2, 0)
    assert log.item() == pytest.approx(math.log(0.75) - 0.5 - math.log(2 * math.sqrt(2 * math.pi)))


@pytest.mark.parametrize(("choices", "values"), [((5,), 0), ((), 3), ((2, 4), 2)])
@pytest.mark.parametrize("groups", [1, 3])
def test_the_gradients_are_those_of_the_clipped_objective_by_autograd(choices, values, groups):
    random, size, options = np.random.default_rng(groups), 60, sum(choices)
    outputs = torch.tensor(random.normal(size=(size, options + values)), requires_grad=True)
    log_deviation = torch.tensor(random.normal(size=(groups, values)) / 3, requires_grad=True)
    actions = np.column_stack([*(random.integers(n, size=size) for n in choices), random.normal(size=(size, values))])
    legal, alive = random.random((size, options)) < 0.6, random.random(size) < 0.8
    normal = Normal(outputs[:, options:], log_deviation.exp().repeat_interleave(size // groups, 0))
    log, entropy = normal.log_prob(torch.tensor(actions[:, len(choices) :])).sum(1), normal.entropy().sum(1)
    for slot, n in enumerate(choices):
        own = slice(sum(choices[:slot]), sum(choices[:slot]) + n)
        legal[np.arange(size), own.start + actions[:, slot].astype(int)] = True
        choice = Categorical(logits=outputs[:, own].masked_fill(torch.tensor(~legal[:, own]), -1e9))
        log, entropy = log + choice.log_prob(torch.tensor(actions[:, slot])), entropy + choice.entropy()
    old, advantage = log.detach() + torch.tensor(random.normal(size=size) / 3), torch.tensor(random.normal(size=size))
    ratio = (log - old).exp()
    gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage) + 0.1 * entropy
    expected = ((log - old) * torch.tensor(alive), *torch.autograd.grad(-gain[alive].mean(), [outputs, log_deviation]))

    order = random.permutation(size)
    floats = (np.asarray(each, np.float32)[order] for each in (actions, advantage.numpy(), old.numpy()))
    policy = (outputs.detach().float().numpy(), log_deviation.detach().exp().float().numpy(), choices)
    found = judged(*policy, Decisions(alive[order], legal[order], *floats), np.argsort(order), 0.2, 0.1)
    for ours, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, exact.detach(), rtol=1e-4, atol=1e-5)
