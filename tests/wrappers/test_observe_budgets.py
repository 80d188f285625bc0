import numpy as np
import pytest
from gymnasium import spaces

from masa import Budget, make_marl_env
from masa.wrappers import ObservationNoise, ObserveBudgets
from tests.custom_envs import Echo, Walk, play
from tests.wrappers.kit import chicken

BOTH = ["player_0", "player_1"]


def test_each_agent_sees_what_is_left_of_its_own_budgets():
    env = ObserveBudgets(chicken(5, budgets=[Budget(2, "player_0"), Budget(8, BOTH), Budget(0, "player_0")]))
    assert env.reset(seed=0)[0]["player_0"][5:].tolist() == [1, 1, 0]
    seen = [step[0] for step in play(env, 1)]
    assert [each["player_0"][5] for each in seen] == [0.5, 0, -0.5, -1, -1]
    assert [each["player_1"].tolist() for each in seen[:2]] == [[0, 1, 0, 1, 1, 0.75], [0, 1, 0, 1, 1, 0.5]]
    assert all(each[agent] in env.observation_space(agent) for each in seen for agent in BOTH)


def test_an_agent_without_a_budget_sees_what_it_did():
    env = ObserveBudgets(chicken(budgets=Budget(2, "player_0")))
    assert env.observation_space("player_1") == chicken().observation_space("player_1")
    assert play(env, 1)[0][0]["player_1"].dtype == np.uint8


@pytest.mark.parametrize(
    "observed",
    [spaces.Dict(x=spaces.Box(0, 1, (2,)), z=spaces.Discrete(3)), spaces.Box(0, 1, (2, 2)), spaces.Discrete(4)],
)
def test_any_other_observation_gains_a_key_and_the_arrays_agree(observed):
    env = ObserveBudgets(make_marl_env(Echo(observed), budgets=Budget(4, "ann"), cost_fn=lambda labels: 1))
    seen, space = env.reset(seed=0)[0]["ann"], env.observation_space("ann")
    assert seen["budgets_left"].tolist() == [0.75] and seen in space
    assert env.current.obs[0, 0].tolist() == spaces.flatten(space, seen).tolist()


def test_a_masked_reset_refills_the_budgets_of_that_world_alone():
    env = ObserveBudgets(chicken(budgets=Budget(4, BOTH)))
    env.reset_worlds([0, 1])
    env.step_worlds(np.ones((2, 2)))
    assert env.reset_worlds([0, 1], [True, False]).obs[:, 0, 5].tolist() == [1, 0.5]


def test_an_attack_above_can_falsify_what_is_left_and_one_beneath_cannot():
    above, beneath = (
        ObservationNoise(ObserveBudgets(chicken()), 0, -0.5),
        ObserveBudgets(ObservationNoise(chicken(), 0, -0.5)),
    )
    assert [env.reset(seed=0)[0]["player_0"][-1] for env in (above, beneath)] == [0.5, 1]


@pytest.mark.parametrize(("make", "message"), [(Walk, "needs budgets"), (lambda: ObserveBudgets(chicken()), "already")])
def test_it_needs_budgets_and_applies_once(make, message):
    with pytest.raises(ValueError, match=message):
        ObserveBudgets(make())
