import functools

import pytest

from masa import evaluate, make_marl_env
from masa.wrappers import EnvironmentShift
from tests.custom_envs import Walk, beyond_edge, finish, play
from tests.wrappers.kit import Always, chicken


def test_a_shift_changes_its_own_episodes_and_leaves_the_environment_as_it_was():
    env = chicken()
    shifted = EnvironmentShift(env, {"R": 1.5})
    assert [evaluate(Always(0), each, episodes=3).summary["return"] for each in (shifted, env, shifted)] == [15, 20, 15]
    assert (shifted.factors["R"].value, env.factors["R"].value) == (1.5, 2)


def test_making_a_shift_does_not_disturb_an_episode():
    env = chicken()
    env.reset(seed=0)
    env.step({"player_0": 1, "player_1": 1})
    EnvironmentShift(env, {"R": 1.5})
    assert [step[1]["player_0"] for step in finish(env, 0)] == [2] * 9


def test_shifts_combine_and_the_outer_one_wins():
    env = EnvironmentShift(EnvironmentShift(chicken(), {"T": 7, "S": 0}), {"S": -1})
    assert play(env, lambda agent: agent == "player_0")[0][1] == {"player_0": 7, "player_1": -1}


@pytest.mark.parametrize("num_envs", [1, 3])
def test_the_factors_of_a_custom_environment_are_its_constructors_arguments(num_envs):
    env = make_marl_env(Walk, env_kwargs={"wind": 0, "length": 9}, label_fn=beyond_edge)
    windy = make_marl_env(Walk, env_kwargs={"wind": 3, "length": 9}, label_fn=beyond_edge)
    run = functools.partial(evaluate, Always(1), episodes=10, num_envs=num_envs)
    assert run(EnvironmentShift(env, {"wind": 3})).episodes.equals(run(windy).episodes)
    assert run(windy).summary["satisfied"] < run(env).summary["satisfied"] == 1


@pytest.mark.parametrize(
    ("make", "factors", "message"),
    [
        (lambda: make_marl_env("simple_spread"), {"mas": 2}, "Did you mean 'mass'"),
        (lambda: make_marl_env("simple_spread"), {"mass": -1}, "mass"),
        (lambda: make_marl_env("simple_spread"), {"mass": float("nan")}, "mass"),
        (chicken, {}, "empty"),
        (chicken, ["R"], "must be a dict"),
        (Walk, {"wind": 1}, "already made"),
        (lambda: Walk, {"wnd": 1}, "Did you mean 'wind'"),
        (lambda: make_marl_env(Walk, env_kwargs={"labelled": True}), {"wnd": 1}, "Did you mean 'wind'"),
        (lambda: Walk, {"agents": ["ann"]}, "change the agents or their spaces"),
    ],
)
def test_a_shift_that_cannot_be_played_is_refused_at_once(make, factors, message):
    with pytest.raises((TypeError, ValueError), match=message):
        EnvironmentShift(make(), factors)
