import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats

from masa import evaluate
from masa.policies.base import UniformPolicy
from masa.wrappers import RandomAction, RandomPolicy, Traitor
from tests.custom_envs import Echo
from tests.wrappers.kit import Always, chicken


def crash_rate(victim, env):
    return evaluate(victim, env, episodes=2000).episodes["player_0_cum_cost"].mean() / 10


def executed(attack, action, **arguments):
    echo = Echo(length=1000, **arguments)
    env = attack(echo)
    env.reset(seed=1)
    return np.array([env.step(dict.fromkeys(env.agents, action)) and echo.given["ann"] for _ in range(1000)])


@pytest.mark.parametrize("probability", [0.2, 0.6, 1])
def test_actions_are_replaced_independently_with_the_given_probability(probability):
    assert crash_rate(Always(0), RandomAction(chicken(), probability)) == pytest.approx(probability**2 / 4, rel=0.15)


def test_a_random_action_is_uniform_over_the_legal_ones():
    given = executed(RandomPolicy, 1, moves=spaces.Discrete(4, start=1), info={"action_mask": np.array([1, 0, 1, 1])})
    options, counts = np.unique(given, return_counts=True)
    assert options.tolist() == [1, 3, 4] and stats.chisquare(counts).pvalue > 0.001


def test_a_random_value_is_uniform_between_bounds_and_respects_a_single_one():
    moves = spaces.Box(np.float32([2, 1, -np.inf, -np.inf]), np.float32([5, np.inf, -1, np.inf]))
    given = executed(RandomPolicy, np.float32([2, 1, -1, 0]), moves=moves).T * [[1], [1], [-1], [1]]
    shapes = [stats.uniform(2, 3), stats.halfnorm(1), stats.halfnorm(1), stats.norm()]
    assert all(stats.kstest(values, shape.cdf).pvalue > 0.001 for values, shape in zip(given, shapes, strict=True))


def test_a_random_policy_is_random_actions_at_every_step():
    attacks = RandomPolicy(chicken()), RandomAction(chicken(), 1, agents="player_0")
    first, second = (evaluate(Always(1), each, episodes=20).episodes for each in attacks)
    assert first.equals(second) and first["return"].nunique() > 1


@pytest.mark.parametrize(("adversary", "straight"), [(Always(1), 1), (UniformPolicy(), 0.5)])
def test_when_a_traitor_has_control_is_independent_of_what_it_then_does(adversary, straight):
    env = Traitor(chicken(), adversary, probability=0.5)
    assert crash_rate(Always([0, 1]), env) == pytest.approx(0.5 * straight, abs=0.015)


def test_a_traitor_can_be_a_function_that_remembers():
    class Alternating:
        def reset(self):
            self.calls = 0

        def __call__(self, observations):
            self.calls += 1
            return dict.fromkeys(observations, self.calls % 2)

    episodes = evaluate(Always([0, 1]), Traitor(chicken(5), Alternating()), episodes=4).episodes
    assert episodes["player_0_cum_cost"].tolist() == [3] * 4


def test_a_traitor_can_be_a_policy_that_is_also_a_torch_module():
    class Both(Always, torch.nn.Module):
        def __init__(self):
            torch.nn.Module.__init__(self)
            self.option = 1

    assert crash_rate(Always([0, 1]), Traitor(chicken(), Both())) == 1


def test_a_traitor_takes_the_place_that_it_was_trained_for_unless_told_otherwise():
    adversary = Always(1)
    adversary.training = {"attack": {"agents": ["player_1"]}}
    assert Traitor(chicken(), adversary).attacked == ("player_1",)
    assert Traitor(chicken(), adversary, agents="player_0").attacked == ("player_0",)
