import contextlib
import copy
import pickle
import types

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from masa import evaluate, make_marl_env
from masa.policies import TorchPolicy
from masa.wrappers import IterativePerturbation
from tests.custom_envs import Echo, Walk
from tests.policies.examples import Masked, Paid, lively, mixed, rows, two_worlds, uneven
from tests.wrappers.kit import ATTACKS, attacked


@pytest.fixture(autouse=True)
def _same_weights():
    torch.manual_seed(0)


def by_hand(module):
    """The function that a user would write around a module for discrete actions."""
    like = next(module.parameters())
    return lambda seen: {a: int(module(torch.tensor(o[None]).to(like)).argmax()) for a, o in seen.items()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_one_module_or_one_for_each_agent_takes_the_best_action(dtype):
    first, second = (nn.Linear(2, 3, bias=False, dtype=dtype) for _ in range(2))
    assert rows(TorchPolicy(first), uneven).equals(rows(by_hand(first), uneven))
    expected = rows({0: by_hand(first), 1: by_hand(second)}, uneven)
    assert rows(TorchPolicy({0: first, 1: second}), uneven).equals(expected)
    assert rows(TorchPolicy(nn.ModuleDict({"0": first, "1": second})), uneven).equals(expected)


def test_a_double_module_sees_double_observations_in_full():
    module = nn.Linear(1, 2, dtype=torch.float64)
    module.weight.data[:, 0], module.bias.data[:] = torch.tensor([0, 1]), torch.tensor([0, -(10**9)])
    env = Paid(spaces.Box(1e9 - 1, 1e9 + 1, (1,), np.float64), spaces.Discrete(2))
    assert rows(TorchPolicy(module), env).equals(rows(by_hand(module), env))


@pytest.mark.parametrize("given", [lambda net: net, lambda net: net.forward, lambda net: lambda x: net(x)])
def test_dropout_and_batch_norm_are_off_and_the_module_is_left_as_it_was(given):
    net = nn.Sequential(nn.Linear(2, 16), nn.BatchNorm1d(16), nn.Dropout(0.5), nn.Linear(16, 3).eval())
    expected = rows(by_hand(copy.deepcopy(net).eval()), Paid)
    assert rows(TorchPolicy(given(net)), Paid).equals(expected)
    rows(TorchPolicy(given(net)), IterativePerturbation(Paid, iterations=1))
    assert [part.training for part in net] == [True, True, True, False]
    assert net[1].num_batches_tracked == 0
    assert all(weight.grad is None for weight in net.parameters())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(2, 3)

    def forward(self, obs, memory):
        memory = self.cell(obs, memory)
        return torch.sin(9 * memory), memory


def test_each_agent_of_each_episode_has_its_own_memory():
    net = Recurrent()

    class ByHand:
        def reset(self):
            self.memory = dict.fromkeys(["ann", "bob"], torch.zeros(1, 3))

        def __call__(self, seen):
            results = {agent: net(torch.tensor(obs[None]), self.memory[agent]) for agent, obs in seen.items()}
            self.memory = {agent: memory for agent, (_, memory) in results.items()}
            return {agent: int(scores.argmax()) for agent, (scores, _) in results.items()}

    policy = TorchPolicy(net, memory_size=3)
    for each in (policy, copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))):
        assert rows(each, Walk, num_envs=3).equals(rows(ByHand(), Walk))


def constant(*scores):
    return lambda obs: 0 * obs[:, :1] + torch.tensor(scores)


def test_sampled_actions_follow_the_softmax_within_the_mask():
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 50})
    crashes = rows(TorchPolicy(constant(0, np.log(3)), sampled=True), env, 200)["player_0_cum_cost"]
    assert crashes.mean() / 50 == pytest.approx(0.75**2, abs=0.02)
    assert rows(TorchPolicy(constant(0, 0, 0), sampled=True), Masked)["return"].nunique() > 1


def test_minus_infinity_rules_out_an_option():
    policy = TorchPolicy(constant(-np.inf, -np.inf, -5), sampled=True)
    assert rows(policy, IterativePerturbation(Walk, policy, iterations=2))["return"].tolist() == [18] * 8


def test_unlike_agents_get_their_own_inputs_and_actions():
    env = mixed()
    env.length = env.leaves["bob"] = 1

    def ann(obs):
        assert obs.shape[1] == 7
        return constant(0, 0, 1, 1, 0, 0, 1, 0.5, 9)(obs)

    rows(TorchPolicy({"ann": ann, "bob": constant(1, 0, 0, 0, 0, 1)}), env, 1)
    np.testing.assert_equal(env.given, {"ann": {"go": [0.5, 1], "say": (1, np.array([0, 1]))}, "bob": [0, 3]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"modules": nn.Linear(2, 4)}, r"shape \(2, 3\).*returned \(2, 4\)"),
        ({"modules": lambda obs: obs.numpy()}, "returned ndarray"),
        ({"modules": lambda obs, memory: constant(0, 0, 0)(obs), "memory_size": 3}, "outputs and memory"),
        ({"modules": lambda obs, memory: (memory, memory[:1]), "memory_size": 3}, "outputs and memory"),
        *[
            ({"modules": constant(*scores)}, "'ann' is not finite")
            for scores in ([0, np.nan, 0], [0, np.inf, 0], [-np.inf] * 3)
        ],
        ({"modules": {"ann": nn.Linear(2, 3)}}, r"no module for \['bob'\]"),
        ({"modules": {"anne": nn.Linear(2, 3)}}, "Did you mean 'ann'"),
        ({"modules": nn.Linear}, "needs a torch module"),
        ({"modules": nn.ModuleList([nn.Linear(2, 3)])}, "dict from agent to module"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        two_worlds(TorchPolicy(**arguments), Walk)


def test_continuous_actions_are_not_reported_as_sampled():
    with pytest.raises(ValueError, match="sampled=True"):
        rows(TorchPolicy(nn.Linear(2, 2), sampled=True), Echo(moves=spaces.Box(-1, 1, (2,))))


@pytest.mark.parametrize("cut", [lambda net: lambda x: net(x).detach(), lambda net: lambda x: net(x.detach())])
@pytest.mark.parametrize("join", [TorchPolicy, lambda each: {agent: TorchPolicy(net) for agent, net in each.items()}])
def test_a_white_box_attack_refuses_a_team_with_one_detached_member(cut, join):
    net = nn.Linear(2, 3)
    policy = join({"ann": net, "bob": cut(net)})
    assert rows(policy, Walk).equals(rows(TorchPolicy(net), Walk))
    with pytest.raises(ValueError, match="no gradient"):
        rows(policy, IterativePerturbation(Walk, policy))


def test_a_dict_of_white_boxes_is_attacked_like_the_whole():
    whole = lively(Paid, recurrent=True)
    parts = {"ann": whole, "bob": whole}
    attacked = rows(whole, IterativePerturbation(Paid, whole, 0.5, iterations=2))
    assert not attacked.equals(rows(whole, Paid))
    assert attacked.equals(rows(parts, IterativePerturbation(Paid, parts, 0.5, iterations=2)))


def test_modules_that_work_in_place_or_build_themselves_lazily_can_be_attacked():
    policy = TorchPolicy(nn.Sequential(nn.LeakyReLU(inplace=True), nn.LazyLinear(3, bias=False)))
    clean = rows(policy, Paid)
    assert not rows(policy, IterativePerturbation(Paid, policy, 1, iterations=2)).equals(clean)


class Wrapped(nn.Module):
    """A linear layer whose inputs go through `change(self, obs)` first."""

    def __init__(self, change):
        super().__init__()
        self.layer, self.change, self.log, self.calls = nn.Linear(2, 3, bias=False), change, [], 0
        self.statistics = types.SimpleNamespace(mean=np.zeros(2, np.float32))
        self.register_buffer("total", torch.zeros(2))

    def forward(self, obs):
        return self.layer(self.change(self, obs))

    def state(self):
        return self.log, self.calls, self.statistics.mean.tolist(), self.total.tolist(), self.training, set(vars(self))


def only_writes(net, obs):
    net.log.append(len(obs))
    net.calls, net.latest = net.calls + 1, obs
    net.total += 1
    return obs


def running_mean(net, obs):
    net.statistics.mean += obs.detach().mean(dim=0).numpy()
    return obs - torch.tensor(net.statistics.mean)


def running_buffer(net, obs):
    net.total.data += 1
    return obs + net.total


def tires_late(net, obs):
    net.calls += 1
    return obs if net.calls < 9 else -obs


FORMS = [
    lambda net: net,
    lambda net: net.forward,
    lambda net: lambda x: net.forward(x),
    lambda net: lambda x, n=[net]: n[0](x),
]


@pytest.mark.parametrize("given", FORMS)
def test_what_a_module_writes_to_itself_is_undone(given):
    net = Wrapped(only_writes)
    before, policy = copy.deepcopy(net.state()), TorchPolicy(given(net))
    assert rows(policy, Paid).equals(rows(TorchPolicy(net.layer), Paid))
    assert rows(policy, IterativePerturbation(Paid)).equals(rows(TorchPolicy(net.layer), IterativePerturbation(Paid)))
    assert net.state() == before


@pytest.mark.parametrize("given", FORMS)
@pytest.mark.parametrize("change", [running_mean, running_buffer, tires_late])
def test_a_module_whose_outputs_follow_its_own_state_is_refused_and_left_as_it_was(given, change):
    net = Wrapped(change)
    before = copy.deepcopy(net.state())
    with pytest.raises(ValueError, match=r"changes itself.*memory_size"):
        rows(TorchPolicy(given(net)), Walk)
    assert net.state() == before


def test_a_module_whose_reset_has_nothing_to_reset_plays_as_any_other():
    net = nn.Linear(2, 3)
    expected, net.reset = rows(TorchPolicy(net), Walk), lambda dones=None: None
    assert rows(TorchPolicy(net), Walk).equals(expected)


def test_a_modules_own_train_method_decides_what_evaluation_mode_is():
    class Merging(nn.Linear):
        def train(self, mode=True):
            if mode != self.apart:
                self.weight.data *= -1
            self.apart = mode
            return super().train(mode)

    net = Merging(2, 3, bias=False)
    net.apart, weight = True, net.weight.tolist()
    assert rows(TorchPolicy(net), Paid).equals(rows(by_hand(copy.deepcopy(net).eval()), Paid))
    assert net.apart and net.training and net.weight.tolist() == weight


def test_probabilities_are_not_sampled_as_logits_and_their_logarithm_is_followed():
    env, odds = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 50}), constant(0.1, 0.9)
    with pytest.raises(ValueError, match="gives probabilities"):
        rows(TorchPolicy(odds, sampled=True), env)
    crashes = rows(TorchPolicy(lambda obs: odds(obs).log(), sampled=True), env, 100)["player_0_cum_cost"]
    assert crashes.mean() / 50 == pytest.approx(0.81, abs=0.02)
    # These logits are (1, 0) at the first observation alone.
    assert len(rows(TorchPolicy(lambda obs: constant(1.0, 0)(obs) + obs[:, :2], sampled=True), env)) == 8


def test_a_function_is_given_the_precision_that_it_needs():
    net = nn.Linear(2, 3, bias=False, dtype=torch.float64)
    assert rows(TorchPolicy(lambda obs: net(obs)), Paid).equals(rows(by_hand(net), Paid))


@contextlib.contextmanager
def double_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "float64": double_by_default,
    "device": lambda: torch.device("meta"),
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "seterr": lambda: np.errstate(all="raise"),
}


@pytest.fixture(scope="module")
def under_every_attack():
    """A function that plays three kinds of policy under every attack, and what it gives with the usual settings."""
    env = make_marl_env("simple_spread", env_kwargs={"continuous_actions": True, "max_cycles": 3})
    policies = [TorchPolicy(nn.Linear(18, 5)), lively(env), lively(env, recurrent=True)]

    def results():
        return [
            rows(policy, attacked(attack, env, **victim), 2)
            for policy in policies
            for attack in ATTACKS
            for victim in [{"victim": policy} if ATTACKS[attack].takes_victim else {}]
        ]

    return results, results()


@pytest.mark.parametrize("setting", SETTINGS)
def test_acting_and_attacks_depend_on_no_global_setting(setting, under_every_attack):
    results, usual = under_every_attack
    with SETTINGS[setting]():
        unusual = results()
    assert all(one.equals(other) for one, other in zip(usual, unusual, strict=True))


def test_a_module_that_mixes_the_worlds_of_a_batch_is_refused_and_a_noisy_one_is_not():
    env, last = make_marl_env("simple_spread"), {}

    def change(obs):
        before, last["obs"] = last.get("obs", obs), obs
        return (obs - before[-len(obs) :])[:, :5] + torch.eye(5)[1]

    for mixing in (lambda obs: (obs - obs.mean(0))[:, :5], change):
        with pytest.raises(ValueError, match="other outputs alone than in a batch"):
            evaluate(
                TorchPolicy({**dict.fromkeys(env.team, lambda obs: obs[:, :5]), "agent_0": mixing}), env, episodes=4
            )
    assert len(evaluate(TorchPolicy(lambda obs: torch.randn(len(obs), 5)), env, episodes=4).episodes) == 4
