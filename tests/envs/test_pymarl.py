from types import SimpleNamespace

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from masa import Budget, evaluate, make_marl_env, train
from masa.envs.pymarl import GameRestartedError, PyMARLEnv
from masa.policies.base import UniformPolicy
from masa.wrappers import RandomAction
from tests.pymarl_envs import Corridor, Game, reseed


def corridor(**arguments):
    return PyMARLEnv(Corridor(**arguments), reseed)


def too_far(obs):
    return {"unsafe"} if obs[0] > 3 else set()


def onwards_to(place):
    return lambda observations: {agent: int(obs[0] < place) for agent, obs in observations.items()}


def played(env, policy):
    steps = [env.reset(seed=0)]
    while env.agents:
        steps.append(env.step(policy(steps[-1][0])))
    return steps


def test_pettingzoos_own_tests_pass():
    parallel_api_test(corridor(), num_cycles=20)
    parallel_seed_test(corridor)


def test_every_agent_gets_the_teams_reward_and_its_own_copies():
    env = corridor()
    steps = played(env, onwards_to(3))
    assert [step[1] for step in steps[-2:]] == [dict.fromkeys(env.possible_agents, reward) for reward in (-1, 9)]
    assert all(steps[-1][2].values()) and not any(steps[-1][3].values())
    assert steps[0][0]["agent_0"] < 2 and steps[-1][0]["agent_0"] == 3 and env.state().tolist() == [3, 3]
    infos = steps[-1][4]
    assert infos["agent_0"]["furthest"] == 3 and infos["agent_0"] is not infos["agent_1"]
    env.close()


@pytest.mark.parametrize(
    ("arguments", "terminated"), [({}, False), ({"says_limit": False}, True), ({"ends_itself": False}, False)]
)
def test_the_limit_is_a_truncation_unless_the_environment_calls_it_an_ending(arguments, terminated):
    steps = played(corridor(**arguments), onwards_to(0))
    assert len(steps) == 7 and steps[-1][2]["agent_0"] is terminated and steps[-1][3]["agent_0"] is not terminated


@pytest.mark.parametrize(
    "label_fn",
    [
        too_far,
        lambda state: {"unsafe"} if state.max() > 3 else set(),
        lambda info: {"unsafe"} if info.get("furthest", 0) > 3 else set(),
    ],
)
def test_labels_come_from_the_observation_the_state_or_the_info(label_fn):
    env = make_marl_env(corridor, label_fn=label_fn)
    safe, unsafe = (evaluate(onwards_to(place), env, episodes=8).episodes for place in (3, 4))
    assert safe["satisfied"].all() and (safe["length"] <= 3).all()
    assert unsafe["satisfied"].tolist() == (unsafe["length"] < 6).tolist() and not unsafe["satisfied"].all()


def test_nothing_is_satisfied_for_lack_of_labels():
    with pytest.raises(ValueError, match="label_fn"):
        evaluate(UniformPolicy(), make_marl_env(corridor), episodes=2)


def test_only_a_way_to_reseed_makes_it_repeatable():
    assert not PyMARLEnv(Corridor()).repeatable
    env = make_marl_env(corridor, label_fn=too_far)
    narrow, wide = (evaluate(UniformPolicy(), env, episodes=12, num_envs=n).episodes for n in (1, 5))
    assert env.repeatable and narrow.equals(wide) and narrow["return"].nunique() > 1


@pytest.mark.parametrize("bad", [{"agent_0": 1}, {"agent_0": 2}, {"agent_0": 0.5}, {"agent_0": 0, "agent_9": 0}, {}])
def test_a_bad_action_is_refused_and_changes_nothing(bad):
    env = corridor()
    env.reset(seed=0)
    env.env.places[0] = 3
    mask = env.step({"agent_0": 1, "agent_1": 0})[4]["agent_0"]["action_mask"]
    assert mask.tolist() == [1, 0] and {env.action_space("agent_0").sample() for _ in range(20)} == {0}
    with pytest.raises(ValueError, match="agent_"):
        env.step({"agent_1": 0} | bad)
    assert env.env.steps == 1 and env.step({"agent_0": 0, "agent_1": 0})


def test_a_policy_learns_here_and_attacks_keep_to_the_masks():
    env = make_marl_env(corridor, label_fn=too_far, budgets=Budget(0, "agent_0"))
    policy = train("mappo", env, steps=4000)
    clean, attacked = (evaluate(policy, each, episodes=30).summary for each in (env, RandomAction(env, 1.0)))
    assert clean["return"] > 6 > attacked["return_high"] and clean["satisfied"] == 1 > attacked["satisfied"]


def test_worlds_that_share_one_environment_play_one_at_a_time_or_are_refused():
    only = Corridor()
    first, second = (make_marl_env(lambda: PyMARLEnv(only, reseed), label_fn=too_far) for _ in range(2))
    apart = make_marl_env(corridor, label_fn=too_far)
    assert evaluate(UniformPolicy(), first, episodes=6).episodes.equals(
        evaluate(UniformPolicy(), apart, episodes=6).episodes
    )
    first.reset(seed=0)
    second.reset(seed=0)
    with pytest.raises(RuntimeError, match="share one Corridor"):
        first.step(dict.fromkeys(first.agents, 1))


@pytest.mark.parametrize(
    ("method", "given", "message"),
    [
        ("step", ([1, 2, 3], False, {}), "the team's reward"),
        ("step", (None, 0, False, {}), "the team's reward"),
        ("get_obs", np.zeros((2, 4)), r"get_obs\(\) of Corridor"),
    ],
)
def test_an_environment_that_breaks_the_interface_is_named(method, given, message):
    env = corridor()
    env.reset()
    setattr(env.env, method, lambda *_: given)
    with pytest.raises((TypeError, ValueError), match=message):
        env.step({"agent_0": 0, "agent_1": 0})
    with pytest.raises(TypeError, match="an instance"):
        PyMARLEnv(Corridor)


class Extended(Corridor):
    """The same corridor with EPyMARL's interface, in which the second agent is paid three times the first."""

    def reset(self, seed=None, options=None):
        reseed(self, seed)
        super().reset()
        return self.get_obs(), {}

    def step(self, actions):
        reward, over, info = super().step(actions)
        cut = info.pop("episode_limit", False)
        return self.get_obs(), (reward, 3 * reward), over and not cut, cut, info


@pytest.mark.parametrize("place", [0, 3])
def test_epymarls_five_results_own_rewards_and_seeds_are_taken(place):
    env = PyMARLEnv(Extended())
    ours, plain = played(env, onwards_to(place)), played(corridor(), onwards_to(place))
    assert env.repeatable and [step[2:4] for step in ours[1:]] == [step[2:4] for step in plain[1:]]
    assert [list(step[1].values()) for step in ours[1:]] == [[(r := step[1]["agent_0"]), 3 * r] for step in plain[1:]]
    parallel_seed_test(lambda: PyMARLEnv(Extended()))


@pytest.mark.parametrize("hidden", [False, True])
def test_a_restart_of_the_game_is_never_a_safe_ending(hidden):
    game = Game(breaks_at=2)
    methods = SimpleNamespace(**{name: getattr(game, name) for name in vars(Game) if not name.startswith("_")})
    env = make_marl_env(PyMARLEnv(methods if hidden else game), label_fn=lambda: set())
    with pytest.raises(GameRestartedError, match="after 1 steps"):
        evaluate(UniformPolicy(), env, episodes=1)


def test_resetting_the_game_twice_leaves_its_reward_scale_alone():
    env = PyMARLEnv(Game())
    env.reset(), env.reset()
    assert env.step({f"agent_{a}": 6 + a for a in range(3)})[1]["agent_0"] == 20
