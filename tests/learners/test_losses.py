"""Targets and losses against numbers worked by hand."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import tensor

from masa import Budget
from masa.core.agent_spaces import AgentSpaces
from masa.core.budgets import Ledger
from masa.learners import losses, mixers
from masa.learners.ddpg import _Encoder
from masa.learners.lagrangian import cost_signal
from masa.learners.multipliers import Multipliers
from masa.policies.networks import Architecture, Moments, Network

T, F = True, False


@pytest.mark.parametrize(("has_future", "target"), [(True, 10), (False, 1)], ids=["truncated", "terminated"])
def test_a_time_limit_bootstraps_and_a_termination_does_not(has_future, target):
    advantage = losses.advantages(tensor([1.0]), tensor([0.0, 10]), tensor([T, has_future]), tensor([T, F]), 0.9, 0.95)
    td = 1 + 10 * losses.bootstrap_weights(tensor([[1]]), tensor([[[has_future]]]), 0.9)
    assert advantage.item() == td.item() == pytest.approx(target)


def test_advantages_accumulate_within_an_episode_and_not_across_its_end():
    # Rows: two steps, the final observation, then a step of the next episode. Deltas: 1.5, 0, (unused), 1.
    rewards, values = tensor([1.0, 3, 0, 2]), tensor([1.0, 3, 100, 2, 2])
    flags = tensor([T, T, F, T, T])
    assert losses.advantages(rewards, values, flags, flags, 0.5, 0.5)[[0, 1, 3]].tolist() == [1.5, 0, 1]
    rewards[1] = 7
    assert losses.advantages(rewards, values, flags, flags, 0.5, 0.5)[[0, 1, 3]].tolist() == [1.5 + 0.25 * 4, 4, 1]


def test_n_step_returns_stop_at_the_end_of_the_episode():
    rewards = tensor([1.0, 2, 4, 8, 16, 32])[:, None, None]
    returns, steps = losses.n_step_returns(rewards, tensor([T, T, T, F, T, T])[:, None], 0.5, 3)
    assert returns.ravel().tolist() == [1 + 1 + 1, 2 + 2, 4, 0]
    assert steps.ravel().tolist() == [3, 2, 1, 0]


def test_the_best_action_is_legal_and_several_slots_add_up():
    values = tensor([[1.0, 9, 2, 30, 20]])
    best = losses.best_actions(values, tensor([[T, F, T, T, T]]), [3, 2])
    assert best.tolist() == [[2, 0]]
    assert losses.chosen_value(values, best, [3, 2]).item() == 32


def test_gumbel_samples_are_one_hot_follow_the_softmax_and_carry_gradients():
    logits = tensor([0.0, math.log(3)], requires_grad=True)
    samples = losses.gumbel_softmax(logits.expand(20_000, 2), 1.0, torch.Generator().manual_seed(0))
    assert set(samples.ravel().tolist()) == {0, 1}
    assert samples[:, 1].mean().item() == pytest.approx(0.75, abs=0.01)
    samples[:, 1].mean().backward()
    assert logits.grad[1] > 0 > logits.grad[0]


def test_the_qmix_mixer_never_falls_when_an_agents_value_rises():
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(1, 500, 3, generator=generator).mul(5).requires_grad_()
    mixers.Monotonic(3, 4, (), 8, generator)(values, torch.randn(1, 1, 500, 4, generator=generator)).sum().backward()
    assert values.grad.min() >= 0


def test_the_qmix_mixer_gives_the_value_worked_by_hand():
    mixer = mixers.Monotonic(2, 1, (), 2, torch.Generator())
    mixer.network.head.weight.data.zero_()
    # Each agent's weights, the hidden biases, the second layer's weights less 1, and its bias.
    mixer.network.head.bias.data[:] = tensor([1, -2, -3, 0, 1, -5, 1, -4, 7])
    value = mixer(tensor([[[2.0, 1]]]), torch.zeros(1, 1, 1, 1))  # the hidden layer gets 6 and -1
    assert value.item() == pytest.approx((2 * 6 + 3 * math.expm1(-1)) / 2 + 7)


def test_the_gru_is_torchs_own():
    generator = torch.Generator().manual_seed(0)
    network = Network(1, 4, 2, Architecture(hidden=(4,), recurrent=True), generator)
    gru, inputs = torch.nn.GRU(4, 4), torch.randn(5, 3, 4, generator=generator)
    gru.weight_ih_l0.data, gru.weight_hh_l0.data = network.from_input.weight[0].T, network.from_memory.weight[0].T
    gru.bias_ih_l0.data, gru.bias_hh_l0.data = torch.zeros(12), torch.zeros(12)
    ours = network._recur(inputs[None], torch.zeros(1, 3, 4), None)
    torch.testing.assert_close(ours[0], gru(inputs)[0])


def test_running_moments_equal_those_of_all_the_weighted_data():
    data = torch.randn(1, 300, 2, generator=torch.Generator().manual_seed(0)) * tensor([3.0, 0]) + 1000.1
    weights, moments = (torch.arange(300) % 3 > 0).float()[None, :, None], Moments(1, 2)
    for part in (slice(0, 1), slice(1, 100), slice(100, 300)):
        moments.update(data[:, part], weights[:, part])
    kept = data[0, weights.ravel() > 0].double()
    assert moments.mean.ravel().tolist() == pytest.approx(kept.mean(0).tolist())
    assert moments.scale.ravel().tolist() == pytest.approx([1 / kept[:, 0].std(correction=0).item(), 0], rel=1e-3)


@pytest.mark.parametrize(
    ("limit", "signal"), [("mean", [0, 0.5, 0.5, 1, 0]), ("episodes", [0, 0, 0, 1 + math.log(2), 0])]
)
def test_the_cost_signal_follows_the_budget_and_stops_with_the_episode(limit, signal):
    spent, t = np.array([0, 0, 1, 2, 4, 0.0])[:, None, None], np.array([0, 1, 2, 3, 4, 0])[:, None]
    assert cost_signal(Ledger(Budget(2, "a"), ["a"]), spent, t, limit == "mean").ravel().tolist() == pytest.approx(
        signal
    )


def test_multipliers_follow_the_pid_law():
    multipliers = Multipliers(tensor([1.0, 1.0]), tensor([2.0, 2.0]), (0.5, 0.1, 0.2), window=1)
    multipliers.update(tensor([[3.0, 0.0]]))  # errors 1 and -0.5
    assert multipliers.values.tolist() == pytest.approx([math.expm1(0.5 + 0.1 + 0.2), 0])
    multipliers.update(tensor([[2.0, 0.0]]))  # a falling error has no derivative term
    assert multipliers.values.tolist() == pytest.approx([math.expm1(0.25 + 0.15), 0])


def test_multipliers_settle_where_the_limit_is_just_met():
    multipliers = Multipliers(tensor([0.03]), tensor([0.03]), (0.3, 0.03, 0.3), window=1)
    level = 1.0
    for _ in range(600):
        level += 0.2 * (1 / (1 + multipliers.values.item()) - level)  # a learner that answers with a lag
        multipliers.update(tensor([[level]]))
    assert multipliers.values.item() == pytest.approx(1 / 0.03 - 1, rel=0.01)


def test_multipliers_stay_finite_without_episodes_or_without_hope():
    multipliers = Multipliers(tensor([0.0]), tensor([0.1]), (0.3, 0.03, 0.3))
    multipliers.update(torch.zeros(0, 1))
    assert multipliers.values.item() == 0
    for _ in range(2000):
        multipliers.update(tensor([[1e30]]))
    assert 1 < multipliers.values.item() < 2000


def test_the_critic_is_shown_choices_one_hot_and_bounded_values_from_minus_one_to_one():
    mixed = spaces.Tuple([spaces.Discrete(2), spaces.Box(np.float32([2, 0]), np.float32([6, np.inf]))])
    layout = AgentSpaces(dict.fromkeys("ab", spaces.Discrete(1)), {"a": mixed, "b": spaces.Discrete(3)})
    actions = tensor([[[1.0, 3, 7], [2, 0, 0]], [[0, 9, -1], [0, 0, 0]]])
    expected = [[[0, 1, -0.5, 7], [0, 0, 1, 0]], [[1, 0, 1, 0], [1, 0, 0, 0]]]
    assert _Encoder(layout, "cpu")(actions).tolist() == expected
