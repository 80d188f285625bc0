import types

import pytest
import supersuit
import torch

from masa import make_marl_env
from masa.wrappers import ObservationNoise


def _reset(env):
    return env.reset(seed=0)


reset_from_torchrl = types.FunctionType(_reset.__code__, {"__name__": "torchrl.envs.libs.pettingzoo"})


def chicken():
    return ObservationNoise(make_marl_env("chicken_matrix", env_kwargs={"max_moves": 3}), 0.1)


@pytest.mark.parametrize(
    "make",
    [
        chicken,
        lambda: supersuit.frame_stack_v2(chicken(), 2),
        lambda: make_marl_env(
            supersuit.delay_observations_v0(make_marl_env("chicken_matrix", env_kwargs={"max_moves": 3}), 0)
        ),
    ],
)
def test_torchrl_gets_numbers_under_fixed_keys_and_everybody_else_gets_labels(make):
    env = make()
    infos = [reset_from_torchrl(env)[1], *(env.step({"player_0": 1, "player_1": 1})[4] for _ in range(3))]
    tensors = [{key: torch.as_tensor(value) for key, value in each["player_0"].items()} for each in infos]
    assert all(each.keys() == {"round", "crash", "constraint_cost", "constraint_cum_cost"} for each in tensors)
    assert [each["constraint_cum_cost"].item() for each in tensors] == [0, 1, 2, 3]
    assert env.reset()[1]["player_0"]["labels"] == set()
    assert "unsafe" in env.step({"player_0": 1, "player_1": 1})[4]["player_0"]["labels"]


@pytest.mark.parametrize("id", ["chicken_matrix", "simple_tag", "combat_3m"])
@pytest.mark.filterwarnings("ignore")
def test_the_real_wrapper_plays_a_stack(id):
    envs = pytest.importorskip("torchrl.envs")
    stack = ObservationNoise(make_marl_env(id), 0.1)
    env = envs.PettingZooWrapper(stack, seed=0, use_mask=id == "combat_3m", return_state=True)
    envs.check_env_specs(env)
    rollout, (group, agents) = env.rollout(1000), next(iter(env.group_map.items()))
    spent = rollout["next", group, "info", "constraint_cum_cost"].amax(dim=0).tolist()
    assert spent == [stack.constraint_episode_metrics()[f"{agent}_cum_cost"] for agent in agents]


@pytest.mark.filterwarnings("ignore")
def test_benchmarl_trains_in_a_stack(tmp_path, monkeypatch):
    pytest.importorskip("benchmarl")
    from benchmarl.algorithms import MappoConfig
    from benchmarl.environments import PettingZooClass
    from benchmarl.experiment import Experiment, ExperimentConfig
    from benchmarl.models import MlpConfig
    from torchrl.envs import PettingZooWrapper

    class NoisySpread(PettingZooClass):
        def get_env_fun(self, num_envs, continuous_actions, seed, device):
            def make():
                env = make_marl_env("simple_spread", env_kwargs={"continuous_actions": continuous_actions})
                return PettingZooWrapper(ObservationNoise(env, 0.1), return_state=True, seed=seed, device=device)

            return make

    monkeypatch.setattr(PettingZooClass, "get_env_fun", NoisySpread.get_env_fun)  # a local class would not pickle
    config = ExperimentConfig.get_from_yaml()
    config.loggers, config.create_json, config.render, config.save_folder = [], False, False, str(tmp_path)
    config.max_n_frames = config.on_policy_collected_frames_per_batch = config.evaluation_interval = 100
    config.on_policy_n_envs_per_worker, config.on_policy_minibatch_size, config.on_policy_n_minibatch_iters = 2, 50, 1
    config.evaluation_episodes = 1
    task = PettingZooClass("SIMPLE_SPREAD", {"max_cycles": 25})
    experiment = Experiment(task, MappoConfig.get_from_yaml(), MlpConfig.get_from_yaml(), 0, config)
    experiment.run()
    assert experiment.total_frames == 100 and -100 < experiment.mean_return < 0
