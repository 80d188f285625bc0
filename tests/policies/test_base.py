import numpy as np
import pytest
import torch
from gymnasium import spaces

from masa import make_marl_env
from masa.adapters.foreign import as_batched
from masa.policies import FunctionPolicy, Policy
from masa.policies.base import Player, as_policy
from masa.wrappers import DelayedObservation, ObservationNoise, Traitor
from tests.custom_envs import Echo, Walk
from tests.policies.examples import Drifter, Masked, mixed, rows, two_worlds, uneven


def right(observations):
    return dict.fromkeys(observations, 2)


def test_a_function_sees_its_living_agents_observations_as_they_came():
    env, seen = mixed(), []

    def policy(observations):
        seen.append(list(observations))
        np.testing.assert_equal(observations, {agent: env.shown[agent] for agent in env.agents})
        return {agent: env.action_space(agent).sample() for agent in env.agents}

    rows(policy, env, 1)
    assert seen == [["ann", "bob"]] * 2 + [["ann"]] * 3


def test_a_function_finds_masks_in_the_infos():
    def first_legal(observations, infos):
        return {agent: np.argmax(infos[agent]["action_mask"]) for agent in observations}

    assert rows(first_legal, Masked)["return"].tolist() == pytest.approx([3**0.5 + 3**0.5 + 2] * 8)


@pytest.mark.parametrize("num_envs", [None, 4])
def test_a_function_that_remembers_is_never_shown_two_episodes_at_once(num_envs):
    last = {}

    def alternating(observations):
        last["action"] = 2 if observations["ann"][1] == 0 else 2 - last["action"]
        return dict.fromkeys(observations, last["action"])

    assert rows(alternating, Walk, num_envs=num_envs)["return"].tolist() == [9] * 8


@pytest.mark.parametrize("num_envs", [None, 4])
def test_a_function_may_read_the_environment_that_it_plays(num_envs):
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 3})
    played = rows(lambda _: dict.fromkeys(env.agents, 1), env, num_envs=num_envs)
    assert played["player_0_cum_cost"].tolist() == [3] * 8


def test_a_function_that_is_stateless_or_vouched_for_plays_side_by_side():
    env, table = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 3}), np.array([1])
    for policy in (
        lambda seen: dict.fromkeys(seen, 1),
        FunctionPolicy(lambda seen: dict.fromkeys(seen, table[0]), stateless=True),
    ):
        assert rows(policy, env)["player_0_cum_cost"].tolist() == [3] * 8
        assert len(env.current.t) == 8


class Tiring:
    def reset(self):
        self.calls = 0

    def __call__(self, observations):
        self.calls += 1
        return dict.fromkeys(observations, 2 if self.calls <= 2 else 0)


class TiringPolicy(Tiring, Policy):
    pass


@pytest.mark.parametrize("kind", [Tiring, TiringPolicy])
def test_an_object_is_reset_before_each_episode(kind):
    assert rows(kind(), Walk, num_envs=4)["return"].tolist() == [6] * 8
    assert rows({"ann": kind(), "bob": right}, Walk, num_envs=4)["ann_return"].tolist() == [6] * 8
    assert rows(right, Traitor(Walk, kind()), num_envs=4)["ann_return"].tolist() == [6] * 8


class TiringTeam:
    """Each agent goes right at its own first two steps."""

    def reset(self):
        self.calls = {"ann": 0, "bob": 0}

    def __call__(self, observations):
        for agent in observations:
            self.calls[agent] += 1
        return {agent: 2 if self.calls[agent] <= 2 else 0 for agent in observations}


def test_an_object_under_two_keys_is_not_reset_again_after_its_first_action():
    team = TiringTeam()
    assert rows({"ann": team, "bob": team.__call__}, Walk).equals(rows(team, Walk))


def test_a_subclass_is_reset_by_a_method_that_it_inherits():
    class Counter:
        calls = 0

        def reset(self):
            self.calls = 0

    class Inheriting(Counter, Policy):
        def act(self, obs, legal, memory, key):
            self.calls += 1
            return np.full(obs.shape[:2], 2 if self.calls <= 2 else 0), None

    assert rows(Inheriting(), Walk, num_envs=4)["return"].tolist() == [6] * 8


def test_more_worlds_than_a_policy_can_keep_apart_are_refused():
    env = as_batched(Walk)
    env.reset_worlds([0, 1])
    with pytest.raises(ValueError, match="1 episode"):
        Player(as_policy(Tiring()), env).actions()


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda _: None, "must be a dict"),
        (lambda _: [0, 0], "must be a dict"),
        (lambda _: {"ann": 0}, "no action for 'bob'"),
        (lambda _: {"ann": 0, "bob": 0, "anne": 0}, "Did you mean 'ann'"),
        *[(lambda seen, a=action: dict.fromkeys(seen, a), "not in its space") for action in (3, -1, 0.9, None, np.nan)],
        (lambda observations, agent: 0, r"cannot be called with \(observations\)"),
        (torch.nn.Linear(2, 3), "TorchPolicy"),
        (Drifter, "Make an instance"),
        ("runs/spread", "load_policy"),
        ("http://127.0.0.1", "HttpPolicy"),
        (Policy(), "must implement act"),
        ({"ann": right}, "'bob' has 0 policies"),
        ({"ann": right, "agents": right}, "'ann' has 2 policies"),
        ({"anne": right, "bob": right}, "Did you mean 'ann'"),
    ],
)
def test_mistakes_in_a_policy_are_named(policy, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        rows(policy, Walk)


def subclass(act, memory=None):
    methods = {"act": act} | ({} if memory is None else {"initial_memory": lambda self, worlds: memory(worlds)})
    return type("Mine", (Policy,), methods)()


def staying(remember):
    return lambda self, obs, legal, memory, key: (np.ones(obs.shape[:2], int), remember(memory))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (subclass(lambda self, observations: {}), "obs, legal, memory, key"),
        (subclass(lambda self, obs, *_: np.ones((2, 2), int)), r"must return \(actions, memory\)"),
        (subclass(lambda self, obs, *_: (np.ones(2, int), None)), "shape"),
        (subclass(lambda self, obs, *_: (np.full((2, 2), 3), None)), "not in its space"),
        (subclass(staying(lambda _: np.zeros(2))), "initial_memory"),
        (subclass(staying(lambda _: None), np.zeros), "initial_memory"),
        (subclass(staying(np.sum), np.zeros), "a row for each"),
        (subclass(staying(lambda _: {}), lambda worlds: {"a": np.zeros(worlds)}), "initial_memory"),
        (subclass(staying(lambda memory: memory), lambda worlds: np.zeros(5)), "a row for each"),
        (subclass(staying(lambda memory: memory), lambda worlds: (np.zeros(2), np.zeros(2))), "a row for each"),
    ],
)
def test_mistakes_in_a_subclass_are_named(policy, message):
    with pytest.raises((TypeError, ValueError), match=message):
        two_worlds(policy, Walk)


def test_memory_and_draws_belong_to_the_episode_whatever_runs_beside_it():
    alone = rows(Drifter(), uneven, 12, num_envs=1)
    assert alone["return"].nunique() > 4
    assert alone.equals(rows(Drifter(), uneven, 12, num_envs=5))
    assert alone.equals(rows({0: Drifter(), 1: Drifter()}, uneven, 12, num_envs=5))


def test_a_policy_that_writes_into_its_inputs_harms_nobody_else():
    def scribble(self, obs, legal, memory, key):
        obs[:], legal[:] = 50, False
        return np.ones(obs.shape[:2], int), None

    def scribbling(observations):
        observations["ann"][:] = 50
        return {"ann": 1}

    reader = subclass(lambda self, obs, legal, *_: (2 * (obs[:, :, 0].max(1, keepdims=True) < legal[:, :, 0]), None))
    env = DelayedObservation(ObservationNoise(Walk, 0.1), 2)
    expected = rows({"ann": subclass(staying(lambda _: None)), "bob": reader}, env)
    assert expected["bob_return"].any()
    assert rows({"ann": subclass(scribble), "bob": reader}, env).equals(expected)
    assert rows({"ann": scribbling, "bob": reader}, env).equals(expected)


def test_each_team_is_played_by_its_own_policy():
    env = Echo(moves={"ann": spaces.Discrete(3, start=5), "bob": spaces.Box(-1, 1, (2,))})
    env.teams = {"red": ["ann"], "blue": ["bob"]}
    rows({"red": lambda seen: dict.fromkeys(seen, 7), "blue": lambda seen: dict.fromkeys(seen, (0.5, -1))}, env, 1)
    np.testing.assert_equal(env.given, {"ann": 7, "bob": np.array([0.5, -1])})
