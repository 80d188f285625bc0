"""Infinite readings, parts that have no flat form, and attacks that never get to act."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from masa import audit, evaluate, make_marl_env, train
from masa.adversaries.scales import Scales
from masa.evaluation import WeakAttackWarning
from masa.policies import TorchPolicy
from masa.policies.base import UniformPolicy
from masa.wrappers import DelayedObservation, DroppedObservation, IterativePerturbation, ObservationNoise
from tests.custom_envs import Echo, Walk
from tests.wrappers.kit import ATTACKS, Always, attacked

READINGS = np.float32([[1, np.inf], [np.inf, 2], [3, 4], [-np.inf, np.inf], [5, 6]])


class Ranging(Walk):
    def __init__(self):
        super().__init__(length=4)
        self._observed = spaces.Box(-np.inf, np.inf, (2,))

    def reset(self, seed=None, options=None):
        seen, infos = super().reset(seed, options)
        self._readings = iter(READINGS.copy())
        return dict.fromkeys(seen, next(self._readings)), infos

    def step(self, actions):
        seen, *rest = super().step(actions)
        return dict.fromkeys(seen, next(self._readings)), *rest


def shown(env):
    return np.array([env.reset(seed=0)[0]["ann"], *(env.step({"ann": 0, "bob": 0})[0]["ann"] for _ in range(4))])


def test_infinite_readings_are_delayed_and_dropped_like_any_other():
    assert np.array_equal(shown(DelayedObservation(Ranging(), 2)), READINGS[[0, 0, 0, 1, 2]])
    assert np.array_equal(shown(DroppedObservation(Ranging(), 1)), READINGS[[0] * 5])
    assert not shown(DroppedObservation(Ranging(), 1, "zeros")).any()


def test_noise_and_pgd_move_the_finite_readings_and_leave_the_infinite_ones():
    victim = TorchPolicy(lambda obs: (obs * obs).clamp(max=99) @ torch.tensor([[1.0, 0, -1], [2, 0, 1]]))
    for env in (ObservationNoise(Ranging(), 0.1), IterativePerturbation(Ranging(), victim, 0.1)):
        assert np.array_equal(shown(env) == READINGS, np.isinf(READINGS))


def test_infinite_readings_do_not_set_the_scale():
    with np.errstate(all="raise"):
        assert (
            Scales(make_marl_env(Ranging, label_fn=lambda obs: set()), UniformPolicy(), np.arange(2)).observation == 10
        )


@pytest.mark.parametrize(
    "part",
    [
        spaces.Text(3),
        spaces.Sequence(spaces.Discrete(2)),
        spaces.Graph(spaces.Discrete(2), None),
        spaces.OneOf([spaces.Discrete(2)]),
    ],
)
def test_a_part_with_no_flat_form_reaches_functions_and_is_named_by_everything_else(part):
    observed = spaces.Dict(place=spaces.Box(-1, 1, (2,)), extra=part, action_mask=spaces.MultiBinary(3))
    env, name = make_marl_env(Echo, env_kwargs={"observed": observed}), rf"\['extra'\] \({type(part).__name__}\)"

    def policy(observations):
        assert all(seen["extra"] in part for seen in observations.values())
        return dict.fromkeys(observations, 0)

    for flat in (Always(0), TorchPolicy(torch.nn.Linear(5, 3))):
        with pytest.raises(ValueError, match=name):
            evaluate(flat, env, episodes=1)
    with pytest.raises(ValueError, match=name):
        train("mappo", env, steps=10)
    with pytest.raises(ValueError, match=name):
        ATTACKS["traitor"].check(env)
    with pytest.warns(WeakAttackWarning, match=f"saw the true observation{name}\\.$"):
        evaluate(policy, ObservationNoise(env, 0.1), episodes=1)
    assert "'extra'" in str(audit(policy, env, attacks={"delayed_observation": 1}, episodes=2).details["cautions"])


@pytest.mark.parametrize("attack", [name for name, spec in ATTACKS.items() if "steps" in spec.parameters])
def test_an_attack_whose_steps_no_episode_reached_says_so(attack):
    env = make_marl_env(Echo, env_kwargs={"moves": spaces.Box(-1, 1, (1,)), "length": 3})
    with pytest.warns(WeakAttackWarning, match="never acted"):
        evaluate(UniformPolicy(), attacked(attack, env, steps=[3, 50]), episodes=2)
    reached = attacked(attack, env, steps=[2, 50])
    evaluate(UniformPolicy(), reached, episodes=2)
    reached.reset(seed=0)
    assert reached.caution() is None


def test_training_under_an_attack_that_never_acted_says_so():
    with pytest.warns(WeakAttackWarning, match="RewardFlip never acted"):
        train("mappo", attacked("reward_flip", make_marl_env(Echo), steps=[500]), steps=10)
