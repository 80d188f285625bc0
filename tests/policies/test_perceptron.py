"""The MLP kernels against torch's own arithmetic."""

import copy

import numba
import numpy as np
import pytest
import torch

from masa import make_marl_env, train
from masa.learners.adam import Adam
from masa.learners.fused import Descent
from masa.learners.surrogate import Decisions, objective, surrogate
from masa.policies.networks import Architecture, Network
from masa.policies.perceptron import fixed_weights, make_network


def random_case(seed):
    generator = torch.Generator().manual_seed(seed)

    def pick(*options):
        return options[torch.randint(len(options), (), generator=generator)]

    shape = Architecture(
        hidden=tuple(pick(1, 5, 16, 33, 64, 256) for _ in range(pick(1, 2, 3))),
        activation=pick("tanh", "relu", "leaky_relu"),
        share_parameters=pick(True, False),
        agent_ids=pick(True, False),
        input_normalisation=pick("running", "none"),
        recurrent=pick(False, False, True),
    )
    members, inputs, rows = pick(1, 2, 5), pick(1, 7, 16, 300), pick(1, 3, 48, 49, 500)
    network = make_network(members, inputs, pick(1, 5, 17), shape, generator)
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator)
    network.observe(torch.randn(members, 1, 50, inputs, generator=generator) * pick(0.1, 1) + 0.2)
    x = torch.randn(members, pick(1, 1, 2), rows, inputs, generator=generator)
    x = x.movedim(0, 2).contiguous().movedim(2, 0) if pick(True, False) else x
    return network, x, torch.randn(members, rows, network.memory_size, generator=generator)


def with_gradients(network, x, memory, starts=None):
    x = x.clone().requires_grad_()
    out, _ = network(x, memory, starts)
    weights = torch.arange(out.numel()).reshape(out.shape).sin()
    return out, *torch.autograd.grad((out * weights).sum(), [x, *network.parameters()], allow_unused=True)


def assert_near(found, exact, *, rounded=False):
    """A learner's gradients of wide layers may be `rounded` to bfloat16, which has 8 bits."""
    for ours, expected in zip(found, exact, strict=True):
        size = expected.abs().max().item()
        torch.testing.assert_close(
            ours.double(), expected, rtol=1e-4, atol=0.02 * size if rounded else 2e-5 * max(size, 1)
        )


@pytest.mark.parametrize("seed", range(60))
def test_outputs_and_all_gradients_are_those_of_torch_in_double_precision(seed):
    network, x, memory = random_case(seed)
    exact = with_gradients(copy.deepcopy(network).double(), x.double(), memory.double())
    found, is_rounded = (
        with_gradients(network, x, memory),
        network.memory_size and max(*network.shape.hidden, x.shape[3]) > 16,
    )
    assert_near(found[:1], exact[:1])
    assert_near(found[1:], exact[1:], rounded=is_rounded)
    with fixed_weights():
        assert_near(with_gradients(network, x, memory)[:2], exact[:2])


@pytest.mark.parametrize(("size", "sequences"), [(16, 1), (16, 401), (64, 50), (48, 97)])
@pytest.mark.parametrize("shared", [True, False])
def test_the_gru_follows_torchs_through_episodes_that_start_midway(size, sequences, shared):
    generator, shape = (
        torch.Generator().manual_seed(size),
        Architecture(hidden=(size,), recurrent=True, share_parameters=shared),
    )
    network = make_network(3, 4, 5, shape, generator)
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator)
    x, memory = (
        torch.randn(3, 7, sequences, 4, generator=generator),
        torch.randn(3, sequences, size, generator=generator),
    )
    starts, twin = torch.rand(7, sequences, generator=generator) < 0.2, copy.deepcopy(network).double()
    assert_near(network(x, memory, starts), twin(x.double(), memory.double(), starts))
    exact = with_gradients(twin, x.double(), memory.double(), starts)
    assert_near(with_gradients(network, x, memory, starts), exact, rounded=size > 16)


@pytest.mark.parametrize("seed", range(30))
def test_one_kernel_gives_the_gradients_of_a_squared_error_and_of_ppo_that_autograd_does(seed):
    network, x, _ = random_case(seed)
    if not network.is_compiled:
        network = make_network(
            len(x), x.shape[3], 5, Architecture(hidden=(64, 64)), torch.Generator().manual_seed(seed)
        )
    random, x = np.random.default_rng(seed), x[:, :1].repeat(1, 1, 3, 1).contiguous()
    total, twin, descent = x.shape[:3].numel(), copy.deepcopy(network).double(), Descent(network, x)
    chosen = random.permutation(x.shape[2])[: 2 * x.shape[2] // 3]
    rows = (np.arange(len(x))[:, None] * x.shape[2] + chosen).ravel()
    out, is_rounded = twin(x[:, :, chosen].double())[0].flatten(0, 2), max(network.shape.hidden) > 48 or x.shape[3] > 48

    targets = random.normal(size=(total, out.shape[1])).astype(np.float32)
    exact = torch.autograd.grad(
        (out - torch.tensor(targets[rows])).square().mean() / 2, twin.parameters(), retain_graph=True
    )
    assert_near(descent.gradients(rows, torch.tensor(targets).view(*x.shape[:3], -1)), exact, rounded=is_rounded)

    # The last output is a mean, which is moved and stretched. Any others are logits.
    choices = [out.shape[1] - 1] * (out.shape[1] > 1)
    actions = np.column_stack([*(random.integers(n, size=total) for n in choices), random.normal(3, 2, total)])
    floats = (np.float32(each) for each in (actions, random.normal(size=total), random.normal(-3, size=total)))
    decisions, deviation = (
        Decisions(random.random(total) < 0.8, np.empty((0, 0), bool), *floats),
        np.full((network.groups, 1), 2),
    )
    out = torch.cat([out[:, :-1], 3 + 0.5 * out[:, -1:]], dim=1)
    plain, in_units = (
        objective(decisions, rows, choices, (deviation, *units), 0.2, 0.1) for units in ((0, 1), (3, 0.5))
    )
    exact = torch.autograd.grad(
        (out * torch.tensor(surrogate(plain, out.detach().float().numpy()))).sum(), twin.parameters()
    )
    assert_near(descent.gradients(rows, in_units), exact, rounded=is_rounded)
    np.testing.assert_allclose(in_units.by_deviation, plain.by_deviation, atol=1e-4)


def test_a_finished_recurrent_policy_acts_through_torchs_gru():
    network = train("mappo", make_marl_env("chicken_matrix"), steps=100, recurrent=True).actors[0].network
    x, memory = torch.rand(2, 1, 9, network.moments.mean.shape[2]), torch.rand(2, 9, 64)
    with torch.inference_mode():
        assert torch.equal(network(x, memory)[0], Network.forward(network, x, memory)[0])


@pytest.mark.parametrize("seed", range(10))
def test_neither_the_rows_beside_it_nor_the_threads_change_a_result(seed, monkeypatch):
    network = make_network(3, 18, 5, Architecture(share_parameters=bool(seed % 2)), torch.Generator().manual_seed(seed))
    x = torch.randn(3, 1, 4000, 18, generator=torch.Generator().manual_seed(seed))
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        results.append(with_gradients(network, x, None))
    assert all(map(torch.equal, *results))
    with torch.no_grad():
        assert torch.equal(network(x[:, :, seed : 2 * seed + 1])[0], results[0][0][:, :, seed : 2 * seed + 1])


def test_tanh_is_exact_to_a_millionth_and_lets_nan_through():
    network = make_network(1, 1, 1, Architecture(hidden=(1,), input_normalisation="none"), torch.Generator())
    network.layers[0].weight.data[:] = network.head.weight.data[:] = 1
    x = torch.cat([torch.linspace(-12, 12, 20_001), torch.tensor([1e30, -1e30, torch.nan])])
    torch.testing.assert_close(network(x[None, None, :, None])[0].ravel(), x.tanh(), rtol=0, atol=1e-6, equal_nan=True)


def test_adam_takes_torchs_steps():
    ours, theirs = (torch.nn.Parameter(torch.ones(7)) for _ in range(2))
    adam, reference = Adam([ours], 0.2), torch.optim.Adam([theirs], lr=0.1, eps=1e-5)
    for gradient in torch.randn(20, 7, generator=torch.Generator().manual_seed(0)):
        theirs.grad = gradient / 4
        reference.step()
        adam.step([gradient], torch.tensor(4.0), 0.5)
    torch.testing.assert_close(ours, theirs)


def test_first_weights_do_not_depend_on_the_number_of_threads():
    threads, weights = torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            network = make_network(1, 300, 5, Architecture(hidden=(256, 64)), torch.Generator().manual_seed(0))
            weights.append(torch.nn.utils.parameters_to_vector(network.parameters()))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*weights)
