"""`TorchPolicy` with a reference, with observations in their own shape, and with modules in their deployed forms."""

import contextlib
import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from masa import make_marl_env
from masa.policies import HttpPolicy, TorchPolicy
from masa.policies.server import serving
from masa.wrappers import IterativePerturbation, ObservationSearch
from tests.custom_envs import Walk
from tests.policies.examples import Masked, Paid, plain_returns, rows, shaken, uneven

NET, X = shaken(nn.Linear(2, 3)), torch.zeros(3, 2)
REFUSAL = "does not act as its source"


def greedy(net):
    return lambda seen: {agent: int(net(torch.tensor(obs[None])).argmax()) for agent, obs in seen.items()}


@pytest.mark.parametrize("sampled", [False, True])
def test_a_right_reference_changes_nothing_and_a_wrong_one_is_refused(sampled):
    played = rows(TorchPolicy(NET, sampled=sampled, reference=greedy(NET)), Paid)
    assert played.equals(rows(TorchPolicy(NET, sampled=sampled), Paid))
    with pytest.raises(ValueError, match=REFUSAL):
        rows(TorchPolicy(NET, sampled=sampled, reference=greedy(lambda obs: NET(3 * obs + 1))), Paid)


@pytest.mark.parametrize(("step", "length"), [(4, 6), (150, 200)])
def test_a_difference_is_found_long_after_the_reset(step, length):
    def reference(seen):
        return {agent: int(obs[1] >= step) for agent, obs in seen.items()}

    policy = TorchPolicy(lambda obs: obs[:, :1] * 0 + torch.tensor([1.0, 0, 0]), reference=reference)
    with pytest.raises(ValueError, match=REFUSAL):
        rows(policy, functools.partial(Walk, length=length, wind=0), 2)


def test_ties_do_not_hide_another_policy():
    policy = TorchPolicy(lambda obs: obs[:, :1].expand(-1, 3), reference=lambda seen: dict.fromkeys(seen, 2))
    with pytest.raises(ValueError, match=REFUSAL):
        rows(policy, Paid)


@pytest.mark.parametrize(("factor", "is_same"), [(1 + 1e-6, True), (1.01, False)])
def test_continuous_actions_may_differ_only_by_rounding(factor, is_same):
    policy = TorchPolicy(torch.tanh, reference=lambda seen: {a: np.tanh(obs) * factor for a, obs in seen.items()})
    with contextlib.nullcontext() if is_same else pytest.raises(ValueError, match=REFUSAL):
        assert len(rows(policy, Paid(moves=spaces.Box(-1, 1, (2,))))) == 8


def test_a_reference_is_given_the_masks():
    def masking(seen, infos):
        scores = {agent: NET(torch.tensor(obs)).detach() for agent, obs in seen.items()}
        return {agent: np.where(infos[agent]["action_mask"], scores[agent], -9).argmax() for agent in seen}

    assert rows(TorchPolicy(NET, reference=masking), Masked).equals(rows(TorchPolicy(NET), Masked))
    with pytest.raises(ValueError, match=REFUSAL):
        rows(TorchPolicy(NET, reference=greedy(NET)), Masked)


def test_a_served_policy_is_checked_too():
    policy = TorchPolicy(NET, reference=greedy(lambda obs: -NET(obs)))
    with serving(policy, env=Paid()) as url, pytest.raises(RuntimeError, match=REFUSAL):
        rows(HttpPolicy(url), Paid)


class Recurrent(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.gru = shaken(nn.GRU(inputs, outputs))

    def forward(self, obs, memory):
        out, memory = self.gru(obs[None], memory[None])
        return out[0], memory[0]


class Stepping:
    def __init__(self, net, fading=1.0):
        self.net, self.fading, self.calls = net, fading, 0

    def reset(self):
        self.memory = {}

    def __call__(self, seen):
        actions, self.calls = {}, self.calls + 1
        for agent, obs in seen.items():
            memory = self.fading * self.memory.get(agent, torch.zeros(1, self.net.gru.hidden_size))
            scores, self.memory[agent] = self.net(torch.tensor(obs[None]), memory)
            actions[agent] = int(scores.argmax())
        return actions


def test_a_reference_with_state_follows_episodes_that_end_apart_and_agents_that_join_late():
    net = Recurrent(2, 3)
    policy = TorchPolicy(net, memory_size=3, reference=(reference := Stepping(net)))
    assert rows(policy, uneven, 30, num_envs=4).equals(rows(Stepping(net), uneven, 30))
    assert reference.calls > 25
    with pytest.raises(ValueError, match=REFUSAL):
        rows(TorchPolicy(net, memory_size=3, reference=Stepping(net, -1)), uneven, 30, num_envs=4)


def test_a_module_may_be_its_own_reference_and_is_left_as_it_was():
    class Both(Recurrent):
        def reset(self):
            self.stepping = Stepping(self)
            self.stepping.reset()

        def act(self, seen):
            return self.stepping(seen)

    net = Both(2, 3)
    assert rows(TorchPolicy(net, memory_size=3, reference=net.act), uneven).equals(rows(Stepping(net), uneven))
    assert not hasattr(net, "stepping")


def test_rehearsals_do_not_confuse_a_reference_with_state():
    env, net = make_marl_env("simple_spread", env_kwargs={"max_cycles": 5}), Recurrent(18, 5)
    tables = [
        rows(policy, ObservationSearch(env, policy, 0.5, effort=100), 4)
        for policy in (TorchPolicy(net, memory_size=5, reference=each) for each in (None, Stepping(net)))
    ]
    assert tables[0].equals(tables[1])


def test_recurrent_layers_are_differentiated_without_cudnn():
    net, seen = Recurrent(2, 3), set()
    net.gru.register_forward_pre_hook(lambda _, given: seen.add((given[0].requires_grad, torch.backends.cudnn.enabled)))
    rows(TorchPolicy(net, memory_size=3), IterativePerturbation(Paid, iterations=1), 2)
    assert seen == {(False, True), (True, False)}
    assert torch.backends.cudnn.enabled


def test_shaped_observations_come_as_the_environment_gives_them():
    marks = spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]])
    pair = spaces.Tuple([spaces.Discrete(3, start=-1), marks, spaces.MultiBinary(2)])
    make = functools.partial(Paid, spaces.Dict([("view", spaces.Box(0, 255, (2, 3), np.uint8)), ("pair", pair)]))

    def scores(obs):
        view, (kind, marks, bits) = obs["view"], obs["pair"]
        assert not kind.is_floating_point() and not marks.is_floating_point()
        return torch.stack([view[:, 1, 0] / 100 + kind, marks[:, 1, 0] + bits[:, 1] + 1.1, view[:, 0, 2] / 99], dim=1)

    def act(agent, obs, info):
        parts = [torch.tensor(np.array([each])) for each in (obs["view"], *obs["pair"])]
        return int(scores({"view": parts[0], "pair": parts[1:]}).argmax())

    found = rows(policy := TorchPolicy(scores, shaped=True), make)
    assert found["ann_return"].tolist() == plain_returns(lambda: act, make(), found)
    assert not rows(policy, IterativePerturbation(make, epsilon=50)).equals(found)


def exported(net, example=X, **options):
    return torch.export.export(net, (example,), **options)


def quantised(net):
    return torch.ao.quantization.quantize_dynamic(nn.Sequential(net), {nn.Linear})


DEPLOYED = {
    "frozen script": lambda net: torch.jit.freeze(torch.jit.script(net)),
    "traced": lambda net: torch.jit.trace(net, X),
    "exported": lambda net: exported(net, dynamic_shapes=[{0: torch.export.Dim("rows")}]),
    "exported for three rows": exported,
    "exported for one row, in a function": lambda net: functools.partial(exported(net, X[:1]).module()),
    "compiled function": lambda net: torch.compile(lambda obs: net(obs), backend="eager", fullgraph=True),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("form", DEPLOYED)
def test_a_deployed_module_plays_and_is_attacked_as_its_source_is(form):
    net = shaken(nn.Linear(2, 3)).eval()
    policy, attacked = TorchPolicy(DEPLOYED[form](net)), IterativePerturbation(Paid, epsilon=0.3, iterations=2)
    for env in (Paid, attacked):
        assert rows(policy, env, num_envs=4).equals(rows(TorchPolicy(net), env, num_envs=4))


@pytest.mark.filterwarnings("ignore:.*(torch.jit|quantiz)")
@pytest.mark.parametrize("form", ["quantised", "scripted", "by request"])
def test_a_module_whose_rows_sway_each_other_is_given_one_at_a_time(form):
    net = quantised(shaken(nn.Linear(2, 2))) if form != "by request" else lambda obs: obs / obs.abs().max()
    net = torch.jit.script(net) if form == "scripted" else net
    make = functools.partial(Paid, moves=spaces.Box(-9, 9, (2,)))
    found = rows(TorchPolicy(net, batch_size=1 if form == "by request" else None), make, num_envs=4)
    act = lambda agent, obs, info: net(torch.tensor(obs[None]))[0].numpy()  # noqa: E731
    assert found["ann_return"].tolist() == plain_returns(lambda: act, make(), found)


def test_the_extremes_of_a_wide_batch_are_compared():
    def reference(seen):
        return {agent: int(obs[2] > 0.997) for agent, obs in seen.items()}

    policy = TorchPolicy(lambda obs: obs[:, :1] * 0 + torch.eye(5)[0], reference=reference)
    with pytest.raises(ValueError, match=REFUSAL):
        rows(policy, make_marl_env("simple_spread", env_kwargs={"max_cycles": 3}), 1000)


def test_a_difference_found_side_by_side_is_not_forgotten_by_playing_alone():
    widths = []

    def scores(obs):
        widths.append(len(obs))
        return obs[:, :1] * 0 + torch.eye(3)[0]

    def reference(seen):
        return dict.fromkeys(seen, int(widths[-1] > 1))

    with pytest.raises(ValueError, match=REFUSAL):
        rows(TorchPolicy(scores, reference=reference), Paid)
