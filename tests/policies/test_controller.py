import pytest
import torch

from masa import make_marl_env
from masa.policies import Controller, TorchPolicy
from tests.custom_envs import Walk
from tests.policies.examples import Drifter, Masked, lively, mixed, rows


def summing(obs, memory):
    memory = memory + obs
    return torch.cat([memory, -memory[:, :1]], dim=1), memory


class Counting:
    def reset(self):
        self.t = 0

    def __call__(self, observations, infos, env):
        self.t += 1
        assert env.t == self.t - 1 and infos.keys() >= observations.keys()
        return {agent: (self.t + int(obs[0] > 0)) % 3 for agent, obs in observations.items()}


CASES = {
    "module with memory and masks": (Masked, lambda: TorchPolicy(summing, memory_size=2, sampled=True)),
    "subclass": (Walk, Drifter),
    "object": (Walk, Counting),
    "dict": (Walk, lambda: {"ann": Counting(), "bob": Drifter()}),
    "trained": (mixed, lambda: lively(mixed(), sampled=True, recurrent=True)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_plain_loop_plays_the_episodes_that_evaluate_does(case):
    make, policy = CASES[case][0], CASES[case][1]()
    table, env = rows(policy, make), make()
    controller = Controller(policy, env)
    for seed, expected in zip(table["seed"].tolist(), table["ann_return"], strict=True):
        (observations, infos), total = env.reset(seed=seed), 0.0
        controller.reset(seed=seed)
        while env.agents:
            actions = controller({agent: observations[agent] for agent in env.agents}, infos)
            observations, rewards, _, _, infos = env.step(actions)
            total += rewards.get("ann", 0)
        assert total == pytest.approx(expected)
    assert table["ann_return"].nunique() > 2


def test_a_controller_acts_only_for_its_own_agents():
    env = make_marl_env("chicken_matrix")
    controller = Controller(lambda seen: dict.fromkeys(seen, 1), env, agents=["player_1"])
    assert controller(env.reset(seed=0)[0]) == {"player_1": 1}
    with pytest.raises(ValueError, match="Did you mean 'player_"):
        controller({"player_9": 0})
