import numpy as np
import pytest
from gymnasium import spaces

from masa.wrappers import DelayedAction, DelayedObservation, DroppedObservation, StuckAction
from tests.custom_envs import Echo, Walk


def clock(env, agent="ann"):
    """The step number in each observation that the agent is shown in a Walk."""
    seen = [env.reset(seed=0)[0]]
    while env.agents:
        seen.append(env.step(dict.fromkeys(env.agents, 1))[0])
    return [int(each[agent][1]) for each in seen if agent in each]


def executed(attack, actions, masks=None):
    echo = Echo(moves=spaces.Discrete(max(actions) + 1), length=len(actions))
    env, given = attack(echo), []
    env.reset(seed=0)
    for t, action in enumerate(actions):
        echo.info = {"action_mask": (masks or {}).get(t + 1)}
        env.step(dict.fromkeys(env.agents, action))
        given.append(echo.given["ann"])
    return given


def test_observations_arrive_late_and_each_episode_starts_afresh():
    env = DelayedObservation(Walk(), 2)
    assert clock(env) == clock(env) == [0, 0, 0, 1, 2, 3, 4]


def test_a_delay_that_begins_later_reaches_back_before_its_start():
    assert clock(DelayedObservation(Walk(), 2, steps=range(3, 5))) == [0, 1, 2, 1, 2, 5, 6]


def test_an_agent_that_joins_sees_nothing_from_before_it_did():
    assert clock(DelayedObservation(Walk(joins={"bob": 3}), 2), "bob") == [3, 3, 3, 4]
    assert clock(DroppedObservation(Walk(joins={"bob": 3}), 1), "bob") == [3, 3, 3, 3]


def test_a_lost_observation_is_the_last_one_that_arrived():
    walk = Walk(length=1000, wind=0)
    walk._observed = spaces.Box(0, 1000, (2,))
    seen = np.array(clock(DroppedObservation(walk, 0.3)))
    lost = seen != np.arange(len(seen))
    assert lost.mean() == pytest.approx(0.3, abs=0.05) and (seen[1:] == seen[:-1])[lost[1:]].all()


def test_a_lost_observation_can_be_zeros():
    assert clock(DroppedObservation(Walk(), 1, "zeros", steps=[2, 3])) == [0, 1, 0, 0, 4, 5, 6]


def test_actions_are_executed_late():
    assert executed(lambda env: DelayedAction(env, 2), [5, 1, 2, 3, 4]) == [5, 5, 5, 1, 2]


def test_a_stuck_actuator_repeats_what_it_last_did():
    given = np.array(executed(lambda env: StuckAction(env, 0.3), range(1000)))
    stuck = given != np.arange(1000)
    assert stuck.mean() == pytest.approx(0.3, abs=0.05) and (given[1:] == given[:-1])[stuck[1:]].all()


def test_an_action_that_has_become_illegal_gives_way_to_the_agents_own():
    masks = {2: np.array([0, 1, 1, 1])}
    assert executed(lambda env: StuckAction(env, 1), [0, 1, 2, 3], masks) == [0, 0, 2, 2]
    assert executed(lambda env: DelayedAction(env, 2), [0, 1, 2, 3], masks) == [0, 0, 2, 1]
