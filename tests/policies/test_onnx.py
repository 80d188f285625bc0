import functools
import pickle
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from masa import make_marl_env
from masa.core.identity import Identity
from masa.experiments.sources import policy_from
from masa.policies import TorchPolicy, from_onnx
from masa.wrappers import IterativePerturbation, ObservationNoise, ObservationSearch
from masa.wrappers.attack import NothingToAttackError
from tests.policies.examples import Masked, Paid, plain_returns, rows, shaken

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Exporting a model to ONNX")


class Made(nn.Module):
    def __init__(self, forward, *layers):
        super().__init__()
        self.function, self.layers = forward, shaken(nn.ModuleList(layers))

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def exported(folder, module, inputs, outputs=("out",), axes=None):
    """`inputs` has an example for each name. Each has rows on axis 0, or on that in `axes`; `False` fixes the size."""
    dynamic = None if axes is False else {name: {(axes or {}).get(name, 0): "batch"} for name in inputs}
    names = {"input_names": list(inputs), "output_names": list(outputs), "dynamic_axes": dynamic}
    torch.onnx.export(module, tuple(inputs.values()), folder / "model.onnx", dynamo=False, **names)
    return folder / "model.onnx"


def check(policy, make, act):
    found = rows(policy, make, num_envs=4)
    with torch.no_grad():
        assert found["ann_return"].tolist() == plain_returns(act, make(), found)


def greedy(net):
    return lambda: lambda agent, obs, info: int(net(torch.tensor(obs[None])).argmax())


NET, OBS = shaken(nn.Linear(2, 3)), {"obs": torch.zeros(1, 2)}
FORMS = {
    "scores": (lambda net, obs: net(obs), ["out"], None),
    "one row at a time": (lambda net, obs: net(obs), ["out"], False),
    "actions beside values": (lambda net, obs: (net(obs).sum(1, True), net(obs).argmax(1)), ["a", "b"], None),
    "both": (lambda net, obs: (-net(obs), net(obs).argmax(1)), ["costs", "actions"], None),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_plays_as_the_module_that_it_came_from(tmp_path, form):
    forward, outputs, axes = FORMS[form]
    policy = from_onnx(exported(tmp_path, Made(forward, NET), OBS, outputs, axes))
    check(pickle.loads(pickle.dumps(policy)), Paid, greedy(NET))


def test_what_the_file_leaves_out_is_given_beside_it_and_a_reference_finds_what_is_missing(tmp_path):
    net, make = shaken(nn.Linear(2, 2)), functools.partial(Paid, moves=spaces.Box(0, 4, (2,)))
    path = exported(tmp_path, net, OBS)

    def act(obs):
        return (2 + 2 * net(torch.tensor(obs) * 3 - 1).tanh()).detach().numpy()

    options = {"reference": lambda seen: {agent: act(obs) for agent, obs in seen.items()}}
    options |= {"postprocess": lambda out: 2 + 2 * np.tanh(out)}
    check(from_onnx(path, preprocess=lambda obs: obs * 3 - 1, **options), make, lambda: lambda _, obs, info: act(obs))
    with pytest.raises(ValueError, match="does not act as its source"):
        rows(from_onnx(path, **options), make)


def test_a_picture_is_turned_to_fit_and_the_parts_of_a_dict_go_by_name(tmp_path):
    seen = spaces.Dict(picture=spaces.Box(0, 255, (4, 5, 3), np.uint8), side=spaces.Discrete(2, start=1))
    make = functools.partial(Paid, seen, spaces.Discrete(3, start=-1))
    net = Made(
        lambda layer, side, picture: (layer(picture.flatten(1) / 255 - 0.5) * (2 * side[:, None] - 3)).argmax(1) - 1,
        nn.Linear(60, 3),
    )
    inputs = {"side": torch.ones(1, dtype=torch.long), "picture": torch.zeros(1, 3, 4, 5, dtype=torch.uint8)}

    def act(agent, obs, info):
        return int(net(torch.tensor([obs["side"]]), torch.tensor(obs["picture"]).permute(2, 0, 1)[None]))

    policy = from_onnx(exported(tmp_path, net, inputs))
    check(policy, make, lambda: act)
    assert not rows(policy, ObservationNoise(make, 90.0)).equals(rows(policy, make))


@pytest.mark.parametrize("inside", [False, True])
def test_masks_hold_whether_or_not_the_file_takes_them(tmp_path, inside):
    net = Made(lambda net, obs, mask: net(obs).masked_fill(~mask, -9e9).argmax(1), NET) if inside else NET
    path = exported(tmp_path, net, OBS | ({"action_masks": torch.ones(1, 3, dtype=torch.bool)} if inside else {}))

    def act(agent, obs, info):
        return int(np.where(info["action_mask"], NET(torch.tensor(obs)), -np.inf).argmax())

    check(from_onnx(path), Masked, lambda: act)


def test_a_file_that_chooses_without_a_mask_is_not_corrected(tmp_path):
    with pytest.raises(AssertionError):  # the environment's own, at a forbidden action
        rows(from_onnx(exported(tmp_path, Made(lambda net, obs: net(obs).argmax(1), NET), OBS)), Masked)


def recurrent(folder, inputs, outputs, names=("h_in", "c_in", "c_out", "h_out"), fixed=False):
    def forward(lstm, head, obs, h, c):
        out, (h, c) = lstm(obs[None], (h, c))
        return head(out[0]), c, h

    net = Made(forward, nn.LSTM(inputs, 4, 2), nn.Linear(4, outputs))
    example = {"obs": torch.zeros(1, inputs), names[0]: torch.zeros(2, 1, 4), names[1]: torch.ones(2, 1, 4)}
    return net, exported(folder, net, example, ["out", *names[2:]], False if fixed else dict.fromkeys(names[:2], 1))


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("names", [("h_in", "c_in", "c_out", "h_out"), ("h0", "c0", "cn", "hn"), tuple("pqrs")])
def test_each_agent_of_each_episode_has_its_own_state(tmp_path, names, fixed):
    net, path = recurrent(tmp_path, 2, 2, names, fixed)
    make, state = functools.partial(Paid, moves=spaces.Box(-9, 9, (2,)), length=5), None

    def fresh():
        states = {agent: [torch.zeros(2, 1, 4)] * 2 for agent in ("ann", "bob")}

        def act(agent, obs, info):
            out, c, h = net(torch.tensor(obs[None]), *states[agent])
            states[agent] = h, c
            return out[0].numpy()

        return act

    if names[0] == "p":
        with pytest.raises(ValueError, match=r"Nothing fills the file's inputs \['p', 'q'\]"):
            rows(from_onnx(path), make)
        state = {"p": "s", "q": "r"}
    check(from_onnx(path, state=state), make, fresh)


def test_a_search_forks_the_state_and_white_box_attacks_are_refused(tmp_path):
    env, policy = make_marl_env("simple_spread", env_kwargs={"max_cycles": 5}), from_onnx(recurrent(tmp_path, 18, 5)[1])
    attacked = ObservationSearch(env, policy, 2.0, objective="reward", effort=200)
    assert not attacked.is_alone
    assert rows(policy, attacked)["agent_0_return"].mean() < rows(policy, env)["agent_0_return"].mean()
    with pytest.raises(NothingToAttackError):
        IterativePerturbation(env, policy)


def test_sampling_follows_the_same_draws_as_the_module(tmp_path):
    policy = from_onnx(exported(tmp_path, NET, OBS), sampled=True)
    assert rows(policy, Paid).equals(rows(TorchPolicy(NET, sampled=True), Paid))


@pytest.mark.parametrize("num_envs", [1, 4])
def test_a_file_that_samples_is_refused(tmp_path, num_envs):
    path = exported(tmp_path, Made(lambda net, obs: net(obs) + 9 * torch.randn_like(net(obs)), NET), OBS)
    with pytest.raises(ValueError, match=r"acts otherwise on one observation|other outputs alone"):
        rows(from_onnx(path), Paid, num_envs=num_envs)


def test_a_path_is_known_by_its_weights_even_where_they_lie_beside_it(tmp_path):
    def loaded(seed):
        path = exported(tmp_path, shaken(nn.Linear(2, 3), seed), OBS)
        (tmp_path / "weights").unlink(missing_ok=True)
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights", size_threshold=0)
        return policy_from(str(path))

    policies = [loaded(seed) for seed in (0, 0, 1)]
    check(policies[0], Paid, greedy(NET))
    assert policies[0].files_read == [str(tmp_path / "model.onnx"), str(tmp_path / "weights")]
    identities = [Identity({"policy": each}) for each in policies]
    assert [(each.digest == identities[0].digest, each.unknown) for each in identities] == [(1, {}), (1, {}), (0, {})]


def test_mistakes_are_named(tmp_path, monkeypatch):
    path = exported(tmp_path, Made(lambda net, obs: (net(obs), -net(obs)), NET), OBS, ["first", "second"])
    (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:50])
    for attempt, message in [
        (lambda: from_onnx(tmp_path / "cut.onnx"), "cannot be read as an ONNX file"),
        (lambda: from_onnx(path, output="frist"), "Did you mean 'first'"),
        (lambda: rows(from_onnx(path), Paid), "Say which"),
        (lambda: rows(from_onnx(path, output="first"), Paid(spaces.Box(0, 1, (3,)))), "does not fit"),
        (lambda: rows(from_onnx(path, output="first"), Paid(moves=spaces.Discrete(4))), "holds neither"),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ModuleNotFoundError, match=r"masa-marl\[onnx\]"):
        from_onnx(path)


def test_an_action_that_is_fed_back_must_be_named_and_a_value_is_never_played(tmp_path):
    net = Made(lambda net, obs, last: (net(obs) + last / 2, -net(obs)), nn.Linear(2, 1))
    inputs, make = OBS | {"prev_u": torch.zeros(1, 1)}, functools.partial(Paid, moves=spaces.Box(-9, 9, (1,)))
    path, state = exported(tmp_path, net, inputs, ["u", "value"]), {"prev_u": "u"}

    def fresh():
        last = dict.fromkeys(["ann", "bob"], torch.zeros(1, 1))

        def act(agent, obs, info):
            last[agent] = net(torch.tensor(obs[None]), last[agent])[0]
            return last[agent][0].numpy()

        return act

    for options, message in [({}, "state={'prev_u': output}"), ({"state": state}, "Say which")]:
        with pytest.raises(ValueError, match=message):
            rows(from_onnx(path, **options), make)
    check(from_onnx(path, state=state, output="u"), make, fresh)


def test_an_input_named_mask_is_the_action_mask_only_on_request(tmp_path):
    net = Made(lambda net, obs, mask: (net(obs) - 99 * (1 - mask)).argmax(1), NET)
    path = exported(tmp_path, net, OBS | {"mask": torch.ones(1, 3)})

    def act(obs, mask):
        return int(net(torch.tensor(obs[None]), torch.tensor(mask[None]).float()))

    with pytest.raises(ValueError, match="mask='mask'"):
        rows(from_onnx(path), Masked)
    check(from_onnx(path, mask="mask"), Masked, lambda: lambda _, obs, info: act(obs, info["action_mask"]))
    make = functools.partial(Paid, spaces.Dict(obs=spaces.Box(-1, 1, (2,)), mask=spaces.Box(0, 1, (3,))))
    check(from_onnx(path), make, lambda: lambda _, obs, info: act(**obs))


def test_the_channels_of_a_cube_are_not_guessed(tmp_path):
    net = Made(lambda net, obs: net(obs.flatten(1)), nn.Linear(27, 3))
    path = exported(tmp_path, net, {"obs": torch.zeros(1, 3, 3, 3)})
    make = functools.partial(Paid, spaces.Box(-1, 1, (3, 3, 3)))
    with pytest.raises(ValueError, match="channels first"):
        rows(from_onnx(path), make)
    policy = from_onnx(path, preprocess=lambda obs: np.moveaxis(obs, -1, 1))
    check(policy, make, greedy(lambda obs: net(obs.movedim(-1, 1))))
