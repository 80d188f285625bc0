"""The MLP kernels against torch's own arithmetic."""

import copy

import numba
import pytest
import torch

from masa.learners.adam import Adam
from masa.policies.networks import Architecture
from masa.policies.perceptron import make_network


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
    return network, x, torch.zeros(members, rows, network.memory_size)


def with_gradients(network, x, memory):
    x = x.clone().requires_grad_()
    out, _ = network(x, memory)
    weights = torch.arange(out.numel()).reshape(out.shape).sin()
    return out, *torch.autograd.grad((out * weights).sum(), [x, *network.parameters()])


@pytest.mark.parametrize("seed", range(60))
def test_outputs_and_all_gradients_are_those_of_torch_in_double_precision(seed):
    network, x, memory = random_case(seed)
    exact = with_gradients(copy.deepcopy(network).double(), x.double(), memory.double())
    for ours, expected in zip(with_gradients(network, x, memory), exact, strict=True):
        torch.testing.assert_close(ours.double(), expected, rtol=1e-4, atol=2e-5 * max(expected.abs().max().item(), 1))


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
