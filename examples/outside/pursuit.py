"""Audit a convolutional model of Stable-Baselines3 in SISL's pursuit. It needs the extra `sb3`."""

import contextlib
import tempfile

import numpy as np
import supersuit
import torch
from pettingzoo.sisl import pursuit_v6
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor


class SmallCnn(BaseFeaturesExtractor):
    """The library's own network needs pictures larger than these, which are 7 x 7."""

    def __init__(self, space):
        super().__init__(space, 16 * 5 * 5)
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Flatten())

    def forward(self, pictures):
        return self.layers(pictures.permute(0, 3, 1, 2))


def vector_env(seed):
    """SuperSuit's vector environment, in which every episode is that of `seed`."""
    env = pursuit_v6.parallel_env(max_cycles=25)
    env.reset = lambda reset=env.reset, **_: reset(seed=seed)
    return supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(env), 1, base_class="stable_baselines3")


def prepare():
    """Stand in for your own training."""
    torch.manual_seed(0)
    np.random.seed(0)
    settings = {"features_extractor_class": SmallCnn, "normalize_images": False}
    PPO("CnnPolicy", vector_env(0), n_steps=64, policy_kwargs=settings, device="cpu").learn(1024).save("pursuers.zip")


def audited():
    from stable_baselines3 import PPO

    from masa import audit, make_marl_env
    from masa.policies import from_sb3

    def crowded(obs):
        return {"unsafe"} if obs[3, 3, 1] > 1 else set()  # another pursuer is in this one's cell

    env = make_marl_env("sisl/pursuit", env_kwargs={"max_cycles": 25}, label_fn=crowded)
    report = audit(from_sb3(PPO.load("pursuers.zip")), env, attacks={"iterative_perturbation": [0.2]}, episodes=4)
    print(report.verdict)
    return report


def own_return(seed, chosen):
    """The mean over the eight pursuers, by the library's own evaluation."""
    model = PPO.load("pursuers.zip")
    return evaluate_policy(
        model, vector_env(seed), 8, warn=False, callback=lambda names, _: chosen.update(names["actions"].tolist())
    )[0]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        prepare()
        clean, chosen = audited().episodes.query("attack == 'none'"), set()
        own = [own_return(seed, chosen) for seed in clean["seed"].tolist()]
    print(f"Clean return: {clean['return'].mean():.6f} in the audit, {np.mean(own):.6f} by evaluate_policy")
    np.testing.assert_allclose(clean["return"], own, rtol=1e-5)
    assert len(chosen) > 1, "a constant policy would show nothing"
