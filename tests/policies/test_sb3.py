import copy
import functools
import pickle

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import Env, spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecMonitor, VecNormalize
from torch import nn

from masa import make_marl_env
from masa.core.identity import Identity
from masa.policies import from_sb3
from masa.policies import sb3 as adapter
from masa.wrappers import IterativePerturbation, ObservationNoise, ObservationSearch
from tests.policies.examples import Masked, Paid, plain_returns, rows, shaken

VECTOR, PICTURE = spaces.Box(3, 9, (3,)), spaces.Box(0, 255, (10, 11, 3), np.uint8)
CHOICE, THROTTLE = spaces.Discrete(3), spaces.Box(0, 10, (2,))


class Alone(Env):
    def __init__(self, observed, moves):
        self.observation_space, self.action_space = copy.deepcopy(observed), moves

    def reset(self, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class SmallCnn(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 18)
        self.layers = nn.Sequential(nn.Conv2d(space.shape[0], 2, 3, 3), nn.Flatten())

    def forward(self, pictures):
        return self.layers(pictures - 0.5)


def made(algorithm="PPO", observed=VECTOR, moves=CHOICE, wrap=lambda venv: venv, network=None, **settings):
    """A model whose wrappers have seen some steps, and a function that makes an environment with its spaces."""
    library = sb3 if hasattr(sb3, algorithm) else pytest.importorskip("sb3_contrib")
    venv = wrap(DummyVecEnv([lambda: Alone(observed, moves)] * 2))
    venv.reset()
    for _ in range(10):
        venv.step(np.array([moves.sample()] * 2))
    network = {"net_arch": [8]} | (network or {})
    network |= {"features_extractor_class": SmallCnn} if observed is PICTURE else {}
    network |= {"lstm_hidden_size": 4, "n_lstm_layers": 2} if algorithm == "RecurrentPPO" else {}
    kind = ("MultiInput" if isinstance(observed, spaces.Dict) else "Mlp") + "Lstm" * (algorithm == "RecurrentPPO")
    settings |= {"buffer_size": 10} if algorithm in ("DQN", "SAC", "TD3", "QRDQN", "TQC") else {}
    model = getattr(library, algorithm)(f"{kind}Policy", venv, policy_kwargs=network, device="cpu", **settings)
    for name, weight in shaken(model.policy, size=0.5).named_parameters():
        weight.data *= 0.1 if "bias" in name else 1
    return model, functools.partial(Paid, observed, moves, length=5, leaves={"bob": 2})


def as_made(model, **settings):
    """`made` trains no model, so it must be said whether there is a normaliser."""
    return from_sb3(model, normalised=model.get_vec_normalize_env() is not None, **settings)


def predicting(model, stack=1):
    """The loop of the library's own documentation, with frames stacked by hand."""
    normaliser, states, frames = model.get_vec_normalize_env(), {}, {}

    def act(agent, obs, info):
        if stack > 1:
            frames[agent] = [*frames.get(agent, [0 * obs] * stack)[1:], obs]
            obs = np.concatenate(frames[agent], axis=-1)
        obs = normaliser.normalize_obs(obs) if normaliser else obs
        masks = {"action_masks": info["action_mask"]} if type(model).__name__ == "MaskablePPO" else {}
        action, states[agent] = model.predict(obs, states.get(agent), deterministic=True, **masks)
        return action

    return act


NESTED = spaces.Dict(kind=spaces.Discrete(3), marks=spaces.MultiDiscrete([2, 3]), picture=spaces.Box(0, 1, (2, 2)))
CENTRED = spaces.Box(-1, 1, (3,))
MODELS = {
    "clipped": {"moves": THROTTLE, "observed": CENTRED},
    "squashed": {"moves": THROTTLE, "observed": CENTRED, "use_sde": True, "network": {"squash_output": True}},
    "several choices": {"algorithm": "A2C", "moves": spaces.MultiDiscrete([2, 4]), "observed": CENTRED},
    "switches": {"moves": spaces.MultiBinary(3), "observed": CENTRED},
    "normalised": {"wrap": lambda venv: VecMonitor(VecNormalize(venv, clip_obs=1.2))},
    "partly normalised": {"observed": NESTED, "wrap": lambda venv: VecNormalize(venv, norm_obs_keys=["picture"])},
    "picture": {"observed": PICTURE},
    "stacked pictures": {"observed": PICTURE, "wrap": lambda venv: VecFrameStack(venv, 3)},
    "stacked and normalised": {"wrap": lambda venv: VecNormalize(VecFrameStack(venv, 3))},
    "DQN": {"algorithm": "DQN", "wrap": VecNormalize},
    "SAC": {"algorithm": "SAC", "moves": THROTTLE, "wrap": VecNormalize},
    "TD3": {"algorithm": "TD3", "moves": THROTTLE, "observed": CENTRED},
    "QRDQN": {"algorithm": "QRDQN", "wrap": VecNormalize},
    "TQC": {"algorithm": "TQC", "moves": THROTTLE, "observed": CENTRED},
    "ARS": {"algorithm": "ARS", "observed": CENTRED},
    "recurrent": {"algorithm": "RecurrentPPO", "moves": THROTTLE, "wrap": VecNormalize},
    "recurrent on pictures": {"algorithm": "RecurrentPPO", "observed": PICTURE},
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_plays_as_predict_does_and_has_gradients(name):
    model, make = made(**MODELS[name])
    policy = as_made(model)
    clean = rows(policy, make, num_envs=4)
    choose = functools.partial(predicting, model, 3 if "stacked" in name else 1)
    assert clean["ann_return"].tolist() == plain_returns(choose, make(), clean)
    epsilon = 60.5 if "picture" in name else 1.5
    assert not rows(policy, IterativePerturbation(make, epsilon=epsilon, iterations=2), 4).equals(clean[:4])


def test_masks_are_applied_only_for_a_model_that_takes_them():
    model, _ = made("MaskablePPO", observed=CENTRED)
    make = functools.partial(Masked, CENTRED)
    found = rows(as_made(model), make)
    assert found["ann_return"].tolist() == plain_returns(lambda: predicting(model), make(), found)
    with pytest.raises(AssertionError):  # the environment's own, at a forbidden action
        rows(as_made(made(observed=CENTRED)[0]), make)


class LateDoubling(VecEnvWrapper):
    steps = 0

    def reset(self):
        self.steps = 0
        return self.venv.reset()

    def step_wait(self):
        obs, *rest = self.venv.step_wait()
        self.steps += 1
        return obs * (2 if self.steps > 2 else 1), *rest


class Halving(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_async(self, actions):
        self.venv.step_async(actions / 2)

    def step_wait(self):
        return self.venv.step_wait()


@pytest.mark.parametrize(("wrap", "step"), [(LateDoubling, 3), (Halving, 0)])
def test_a_wrapper_that_is_not_followed_is_found_out(wrap, step):
    model, make = made("SAC", CENTRED, THROTTLE, wrap)
    with pytest.raises(ValueError, match=f"does not act as its source.*At step {step}"):
        rows(as_made(model), make)


def test_a_predict_of_the_users_own_is_found_out():
    model, make = made(observed=CENTRED)
    model.predict = lambda obs, state, deterministic: model.policy.predict(-obs, deterministic=True)
    with pytest.raises(ValueError, match="does not act as its source"):
        rows(as_made(model), make)


def test_a_loaded_model_needs_its_normaliser_and_is_known_by_weights_and_statistics(tmp_path):
    model, make = made(wrap=VecNormalize, n_steps=4, batch_size=8, n_epochs=1)
    model.learn(8).save(tmp_path / "model")
    stored = pickle.dumps(model.get_vec_normalize_env())

    def loaded():
        return sb3.PPO.load(tmp_path / "model", device="cpu"), pickle.loads(stored)

    with pytest.raises(ValueError, match="trained inside a VecNormalize"):
        from_sb3(loaded()[0])
    policies = [from_sb3(*loaded()) for _ in range(4)]
    assert rows(policies[1], make).equals(rows(as_made(model), make))
    policies[2].model.policy.action_net.bias.data += 1e-3
    policies[3].wrappers[0].obs_rms.mean += 1e-3
    identities = [Identity({"policy": each}) for each in policies]
    assert not any(each.unknown for each in identities)
    assert [each.digest == identities[0].digest for each in identities] == [True, True, False, False]


def test_playing_leaves_the_model_and_its_statistics_as_they_were():
    model, make = made(wrap=lambda venv: VecNormalize(VecFrameStack(venv, 2)))
    venv = model.get_env()
    before = venv.obs_rms.mean.copy(), venv.venv.stacked_obs.stacked_obs.copy()
    rows(as_made(model), ObservationNoise(make, 0.1))
    assert model.policy.training and venv.training
    assert all(map(np.array_equal, before, (venv.obs_rms.mean, venv.venv.stacked_obs.stacked_obs)))


def test_sampled_actions_follow_the_models_probabilities():
    model, _ = made(moves=spaces.Discrete(2))
    nn.init.zeros_(model.policy.action_net.weight)
    model.policy.action_net.bias.data = torch.tensor([0.2, 0.8]).log()
    found = rows(as_made(model, sampled=True), lambda: Paid(VECTOR, spaces.Discrete(2), length=1), 400)
    assert (found["ann_return"] == found["ann_return"].max()).mean() == pytest.approx(0.8, abs=0.06)


def test_a_search_forks_the_memory_of_a_model():
    env = make_marl_env("simple_spread", env_kwargs={"max_cycles": 5})
    space = env.observation_space("agent_0")
    model, _ = made("PPO", spaces.Box(-1, 1, space.shape), spaces.Discrete(5), lambda venv: VecFrameStack(venv, 2))
    policy = as_made(model)
    attacked = ObservationSearch(env, policy, 0.5, objective="reward", effort=200)
    assert not attacked.is_alone
    assert rows(policy, attacked)["agent_0_return"].mean() < rows(policy, env)["agent_0_return"].mean()


def test_mistakes_are_named():
    model, make = made("DQN")
    for attempt, message in [
        (lambda: rows(model, make), r"from_sb3\(model\)"),
        (lambda: from_sb3("model.zip"), r"PPO.load\(path\)"),
        (lambda: from_sb3(model, make()), "vec_env must be"),
        (lambda: as_made(model, sampled=True), "actor-critic"),
        (lambda: rows(as_made(model), Paid), r"have the shape \(2,\)"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            attempt()


@pytest.mark.parametrize("algorithm", ["A2C", "DQN"])
@pytest.mark.parametrize("normalised", [False, True])
def test_a_normaliser_is_never_guessed(tmp_path, algorithm, normalised):
    model, make = made(algorithm, wrap=VecNormalize if normalised else VecMonitor)
    model.learn(20).save(tmp_path / "model")
    bare, expected = DummyVecEnv([lambda: Alone(VECTOR, CHOICE)]), rows(from_sb3(model), make)
    load = functools.partial(getattr(sb3, algorithm).load, tmp_path / "model", device="cpu")
    wrong = [(load(env=VecNormalize(bare)),), (load(), VecNormalize(bare, norm_obs=False))]
    if normalised or algorithm == "DQN":
        wrong += [(load(),), (load(), bare), (load(env=bare),)]
    for arguments in wrong:
        with pytest.raises(ValueError, match="normalised=True"):
            from_sb3(*arguments)
    with pytest.raises(ValueError, match=f"normalised={not normalised}, but"):
        from_sb3(load(), model.get_env(), normalised=not normalised)
    assert rows(from_sb3(load(), model.get_env(), normalised=normalised), make).equals(expected)


@pytest.mark.parametrize("overridden", ["model", "policy"])
def test_every_decision_of_a_users_own_predict_is_compared(overridden):
    model, make = made(observed=CENTRED)
    owner, calls = model if overridden == "model" else model.policy, []

    @functools.wraps(original := owner.predict)
    def predict(*arguments, **keywords):
        calls.append(original(*arguments, **keywords))
        return ((calls[-1][0] + 1) % 3, None) if len(calls) == 270 else calls[-1]

    policy, owner.predict = as_made(model), predict
    with pytest.raises(ValueError, match="does not act as its source"):
        rows(policy, make, 40)  # 280 decisions


def test_one_wrong_decision_in_a_wide_batch_is_found(monkeypatch):
    env = make_marl_env("simple_spread", env_kwargs={"max_cycles": 2})
    model, _ = made("PPO", spaces.Box(-9, 9, (18,)), spaces.Discrete(5), VecNormalize)
    forward = adapter._Actor.forward

    def faulty(self, obs):
        scores = forward(self, obs)
        return torch.where((obs[:, 2:3] - 0.3).abs() < 0.002, -scores, scores)

    rows(as_made(model), env, 500)
    monkeypatch.setattr(adapter._Actor, "forward", faulty)
    with pytest.raises(ValueError, match="does not act as its source"):
        rows(as_made(model), env, 500)


def test_weights_copied_into_a_new_model_do_not_show_whether_they_expect_a_normaliser():
    trained, _ = made("A2C", wrap=VecNormalize)
    for wrap in (VecMonitor, VecNormalize):
        fresh, _ = made("A2C", wrap=wrap)
        fresh.set_parameters(trained.learn(20).get_parameters())
        with pytest.raises(ValueError, match="after set_parameters"):
            from_sb3(fresh)
