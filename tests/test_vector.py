import contextlib
import os
import sys
import threading

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from supersuit.vector import ConcatVecEnv

from masa import make_marl_env
from masa.vector import to_vector_env
from masa.wrappers import ObservationNoise
from tests.custom_envs import Echo, Walk, beyond_edge


def chicken():
    return make_marl_env("chicken_matrix", env_kwargs={"max_moves": 3})


def seen(vector, **reset):
    """[steps, copies, values] what the first agent of each copy sees over three episodes of noisy Chicken."""
    first, infos = vector.reset(**reset)
    assert [info["round"] for info in infos] == [0] * vector.num_envs
    return np.array([first, *(vector.step(np.zeros(vector.num_envs, int))[0] for _ in range(8))])[:, ::2]


@pytest.mark.parametrize("num_cpus", [0, 2])
def test_budget_results_survive_autoreset_in_every_episode(num_cpus):
    with contextlib.closing(to_vector_env(chicken(), 2, num_cpus=num_cpus)) as vector:
        vector.reset()
        for t in range(1, 7):
            observations, _, terminations, truncations, infos = vector.step(np.array([1, 1, 0, 1]))
            assert truncations.dtype == bool and truncations.tolist() == [t % 3 == 0] * 4 and not terminations.any()
            if t % 3 == 0:
                results = [info["constraint_episode_metrics"] for info in infos]
                assert [(each["shared_cum_cost"], each["satisfied"]) for each in results] == [(6, 0)] * 2 + [(0, 1)] * 2
                assert "crash" in infos[0]["final_labels"] and infos[0]["TimeLimit.truncated"]
                assert infos[0]["terminal_observation"].tolist() == [0, 1, 0, 1, 1] and not observations.any()


@pytest.mark.parametrize("reset", [{}, {"seed": 5}])
def test_noise_differs_in_every_copy_and_episode_and_repeats_from_the_seed(reset):
    env = ObservationNoise(chicken(), 0.1, clip=False)
    env.reset(seed=0)
    first = seen(to_vector_env(env, 4, seed=1), **reset)
    assert len(np.unique(first.reshape(-1, 5), axis=0)) == 9 * 4
    env.reset(seed=99)
    with contextlib.closing(to_vector_env(env, 4, seed=1, num_cpus=2)) as in_workers:
        assert np.array_equal(seen(in_workers, **reset), first)


def test_a_seed_means_the_same_wherever_it_is_given_and_other_seeds_share_no_episode():
    env = ObservationNoise(chicken(), 0.1, clip=False)
    vector = to_vector_env(env, 3, seed=7)
    assert isinstance(vector, ConcatVecEnv)
    first, later = seen(vector), seen(vector)
    assert np.array_equal(seen(vector, seed=7), first)
    vector.seed(7)
    assert np.array_equal(seen(vector), first)
    assert not np.isin(later, first).any() and not np.isin(seen(vector, seed=8), first).any()


def test_the_original_is_left_as_it_was():
    env = chicken()
    env.reset()
    env.step({"player_0": 1, "player_1": 1})
    seen(to_vector_env(env, 2))
    assert env.constraint_episode_metrics()["shared_cum_cost"] == 2


def test_agents_that_leave_or_join_have_blank_rows_and_the_episode_has_no_extra_step():
    raw = Walk(("ann", "bob", "cat"), wind=0, leaves={"ann": 4}, joins={"cat": 2})
    vector = to_vector_env(make_marl_env(raw, label_fn=beyond_edge), 1)
    vector.reset()
    steps = [vector.step(np.array([2, 2, 2])) for _ in range(6)]
    assert [(step[2] | step[3]).any() for step in steps] == [False] * 5 + [True]
    assert steps[0][0].tolist() == [[1, 1], [1, 1], [0, 0]] and steps[4][0].tolist() == [[0, 0], [5, 5], [3, 5]]
    assert sum(step[1] for step in steps).tolist() == [12, 18, 12]
    _, _, terminations, truncations, infos = steps[-1]
    assert (terminations.tolist(), truncations.tolist()) == ([True, False, False], [False, True, True])
    assert [info["constraint_episode_metrics"]["shared_cum_cost"] for info in infos] == [2 + 4 + 2] * 3


def test_a_blank_dict_observation_is_in_its_space_and_allows_every_action():
    observed = spaces.Dict(
        at=spaces.Box(1, 2, (2,)), kind=spaces.Discrete(2, start=3), action_mask=spaces.MultiBinary(3)
    )
    vector = to_vector_env(make_marl_env(Echo(observed, leaves={"ann": 1})), 2)
    vector.reset()
    observations = [vector.step(np.zeros(4, int))[0] for _ in range(2)][-1]
    blank = {key: rows[2].tolist() for key, rows in observations.items()}
    assert blank == {"at": [1, 1], "kind": 3, "action_mask": [1, 1, 1]}


def test_unlike_agents_are_padded():
    observed = {"ann": spaces.Box(1, 2, (1,)), "bob": spaces.Box(1, 2, (3,))}
    vector = to_vector_env(make_marl_env(Echo(observed, {"ann": spaces.Discrete(2), "bob": spaces.Discrete(5)})), 2)
    vector.reset()
    observations = vector.step(np.array([1, 4, 4, 4]))[0]
    assert vector.action_space == spaces.Discrete(5)
    assert (observations > 0).tolist() == [[True, False, False], [True] * 3] * 2


def test_options_apply_to_the_episodes_after_autoreset_too():
    vector = to_vector_env(make_marl_env(Walk(length=1), label_fn=beyond_edge), 2)
    assert vector.reset(options={"start": -9.0})[0][:, 0].tolist() == [-9] * 4
    assert vector.step(np.ones(4, int))[0][:, 0].tolist() == [-9] * 4


def test_a_label_function_that_closes_over_the_environment_reads_its_own_copy():
    raw = Walk(wind=0)
    vector = to_vector_env(make_marl_env(raw, label_fn=lambda agent: beyond_edge([raw.x[agent]])), 2)
    vector.reset()
    infos = [vector.step(np.array([0, 0, 2, 2]))[4] for _ in range(6)][-1]
    assert [info["constraint_cum_cost"] for info in infos] == [0, 0, 4, 4]


def locked():
    raw = Walk(labelled=True)
    raw.lock = threading.Lock()
    return make_marl_env(raw)


def test_a_function_makes_the_copies_of_what_cannot_be_pickled():
    assert to_vector_env(locked, 3).reset()[0].shape == (6, 2)


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (locked(), {}, "Pass a function"),
        ("chicken_matrix", {}, "Expected a ParallelEnv"),
        (Echo(moves={"ann": spaces.Discrete(2), "bob": spaces.Box(0, 1)}), {}, "action spaces .* cannot be padded"),
        (Echo(spaces.Text(3)), {}, "holds arrays, not Text"),
        (chicken(), {"copies": 0}, "copies"),
        (chicken(), {"seed": -1}, "seed"),
        (chicken(), {"num_cpu": 2}, "Did you mean 'num_cpus'"),
        (chicken(), {"base_class": "sb3"}, "stable_baselines3"),
    ],
)
def test_mistakes_are_named_with_the_way_out(env, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        to_vector_env(env, **{"copies": 2} | arguments)


def test_a_missing_stable_baselines_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "supersuit.vector.sb3_vector_wrapper", None)
    with pytest.raises(RuntimeError, match="pip install stable-baselines3"):
        to_vector_env(chicken(), 2, base_class="stable_baselines3")


def test_workers_close_their_copies(tmp_path):
    class Tidy(Walk):
        def close(self):
            (tmp_path / str(os.getpid())).touch()

    to_vector_env(Tidy, 2, num_cpus=2).close()
    assert len({path.name for path in tmp_path.iterdir()} - {str(os.getpid())}) == 2


class Unlike(ParallelEnv):
    """`short` has the actions 1 and 2 and leaves after a step, and `long` has 0 to 3. Each may play only its last."""

    metadata, possible_agents = {}, ["short", "long"]

    def __init__(self, in_info):
        self.in_info, self.acts = in_info, {"short": spaces.Discrete(2, start=1), "long": spaces.Discrete(4)}

    def action_space(self, agent):
        return self.acts[agent]

    def observation_space(self, agent):
        size = int(self.acts[agent].n)
        seen = spaces.Tuple([spaces.Box(0, 1, (size,)), spaces.Discrete(3)])
        return spaces.Dict(seen=seen, **({} if self.in_info else {"action_mask": spaces.MultiBinary(size)}))

    def shown(self):
        masks = {agent: {"action_mask": np.eye(self.acts[agent].n, dtype=np.int8)[-1]} for agent in self.agents}
        seen = {agent: {"seen": (np.ones(self.acts[agent].n, np.float32), 2)} for agent in self.agents}
        return (seen, masks) if self.in_info else ({agent: seen[agent] | masks[agent] for agent in seen}, {})

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.shown()

    def step(self, actions):
        (seen, infos), self.agents = self.shown(), ["long"]
        return seen, actions, {agent: agent == "short" for agent in actions}, dict.fromkeys(actions, False), infos


@pytest.mark.parametrize("in_info", [False, True])
def test_padded_masks_allow_exactly_the_actions_that_they_did(in_info):
    def masks(seen, infos):
        return np.array([info["action_mask"] for info in infos] if in_info else seen["action_mask"])

    vector = to_vector_env(make_marl_env(Unlike(in_info), label_fn=lambda obs: set()), 1)
    seen, infos = vector.reset()
    assert masks(seen, infos).tolist() == [[0, 0, 1, 0], [0, 0, 0, 1]]
    assert seen["seen"][0].tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
    assert vector.step(masks(seen, infos).argmax(axis=1))[1].tolist() == [2, 3]
    seen, *_, infos = vector.step(np.array([0, 3]))
    assert masks(seen, infos).tolist() == [[1, 1, 1, 1], [0, 0, 0, 1]]
