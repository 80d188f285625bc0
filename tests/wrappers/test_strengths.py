"""A strength for each episode gives what a wrapper of that strength gives."""

import numpy as np
import pytest
from gymnasium import spaces

from masa import make_marl_env
from masa.policies import FunctionPolicy
from masa.policies.base import UniformPolicy
from masa.rollout import play
from masa.wrappers import DelayedAction, ObservationNoise, RandomAction
from tests.custom_envs import Echo
from tests.wrappers.kit import ATTACKS, attacked, chicken

SEEDS = np.arange(12)


def seen_and_earned(policy, env, seeds, **options):
    """For each episode, the observations and the rewards that were shown at every step."""
    shown = {seed: [] for seed in seeds}

    def watch(step, before):
        for world in np.flatnonzero(step.t == 0 if before is None else before.running):
            shown[step.seeds[world]].append((step.obs[world].tobytes(), step.reward[world].tobytes()))

    return play(policy, env, seeds, watch=watch, **options), shown


def assert_as_if_each_were_built(policy, make, levels):
    strengths = np.resize(levels, len(SEEDS))
    together, shown = seen_and_earned(policy, make(max(levels)), SEEDS, num_envs=5, strengths=strengths)
    for level in levels:
        chosen = strengths == level
        alone, expected = seen_and_earned(policy, make(level), SEEDS[chosen])
        assert all(np.array_equal(column[chosen], truth) for column, truth in zip(together, alone, strict=True))
        assert {seed: shown[seed] for seed in expected} == expected
    assert shown != seen_and_earned(policy, make(max(levels)), SEEDS)[1]


@pytest.mark.parametrize(
    ("attack", "options"),
    [
        *((attack, {}) for attack in ATTACKS if ATTACKS[attack].per_world),
        ("observation_noise", {"mu": 0.1, "distribution": "laplace"}),
        ("dropped_observation", {"fill": "zeros"}),
        ("reward_flip", {"aim": "largest"}),
    ],
)
def test_each_episode_is_what_the_scalar_wrapper_gives_bit_for_bit(attack, options):
    # Fights end at different steps, so worlds are refilled with episodes of other strengths.
    continuous = {"env_kwargs": {"continuous_actions": True, "max_cycles": 6}}
    env = make_marl_env("simple_spread", **continuous) if attack == "action_noise" else make_marl_env("combat_3m")
    unit = ATTACKS[attack].strength
    levels = [3, 0, 1] if ATTACKS[attack].whole else [0.7, 0, 0.1]
    assert_as_if_each_were_built(UniformPolicy(), lambda at: attacked(attack, env, **{unit: at}, **options), levels)


def test_only_the_outermost_attack_takes_the_strengths():
    beneath = RandomAction(chicken(), 0.5)
    assert_as_if_each_were_built(UniformPolicy(), lambda at: RandomAction(beneath, at), [1, 0, 0.3])


def test_a_function_sees_whole_numbers_in_the_episodes_of_strength_zero():
    env, kinds = make_marl_env(Echo, env_kwargs={"observed": spaces.Box(0, 9, (2,), np.int32), "length": 1}), []

    def policy(observations):
        kinds.append(observations["ann"].dtype.kind)
        return {agent: env.action_space(agent).sample() for agent in observations}

    play(FunctionPolicy(policy), ObservationNoise(env, 1), SEEDS[:3], strengths=[0, 1, 0])
    assert kinds == ["i", "f", "i"]


def test_strengths_do_not_outlast_their_run_and_wrong_ones_are_refused():
    env = DelayedAction(chicken(), 2)
    before = play(UniformPolicy(), env, SEEDS).returns
    play(UniformPolicy(), env, SEEDS, strengths=np.zeros(12))
    assert np.array_equal(play(UniformPolicy(), env, SEEDS).returns, before)
    for wrong, message in (([3, 0], "from 0 to 2"), ([1], "2 numbers"), ([np.nan, 0], "from 0"), ([0.5, 1], "whole")):
        with pytest.raises(ValueError, match=message):
            play(UniformPolicy(), env, SEEDS[:2], strengths=wrong)
    with pytest.raises(ValueError, match="cannot have a strength for each episode"):
        play(UniformPolicy(), chicken(), SEEDS[:2], strengths=[0, 0])
