"""The definitions of attacks, and a user's own."""

import numpy as np
import pytest

from masa import evaluate, make_marl_env, register_attack, train_attack
from masa.adversaries.scales import Scales
from masa.policies.base import UniformPolicy
from masa.wrappers import AttackSpec, NothingToAttackError, ObservationAttack, RandomAction, registry
from masa.wrappers.registry import attack_specs, find_attack
from tests.custom_envs import Walk, beyond_edge
from tests.wrappers.kit import ATTACKS, Always, chicken


class Bias(ObservationAttack):
    def __init__(self, env, size, fitted, *, agents=None):
        super().__init__(env, strength=size, agents=agents)
        self.sign = fitted["sign"]

    def perturb(self, obs, turn):
        return obs + self.sign * turn.strength[:, None, None]


def fit_bias(fitting, signs=(-1, 1)):
    return {"sign": max(signs, key=lambda sign: fitting.score(Bias(fitting.env, 1, {"sign": sign}), 2))}


BIAS = AttackSpec("bias", "A constant", Bias, "size", [1, 0.25], fit=fit_bias, objectives=["cost"], per_world=True)


def jumpy(observations):
    return {agent: int(seen[4] > 0.5) for agent, seen in observations.items()}


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})


def test_a_users_fitted_attack_is_found_by_name_or_by_reference_and_fitted():
    register_attack(BIAS)
    assert list(attack_specs()) == [*ATTACKS, "bias"]
    for name in ("Bias", f"{__name__}:BIAS", BIAS):
        biased = train_attack(name, chicken(), jumpy, objective="cost")
        assert biased.fitted == {"sign": 1} and evaluate(jumpy, biased, episodes=2).summary["shared_cum_cost"] == 20
    for harmless in ({"size": 0.25}, {"signs": [-1]}, {"agents": "player_0"}):
        biased = train_attack("bias", chicken(), jumpy, objective="cost", **harmless)
        assert evaluate(jumpy, biased, episodes=2).summary["shared_cum_cost"] == 0
    with pytest.raises(ValueError, match=r"objective 'reward'.*Known: cost"):
        train_attack("bias", chicken(), jumpy)
    with pytest.raises(TypeError, match="TrainedPolicy or JSON"):
        train_attack("bias", chicken(), jumpy, objective="cost", signs=[np.int64(1)])


def test_a_reference_to_a_wrapper_is_an_attack_with_no_strength():
    spec = find_attack("masa.wrappers:RandomAction")
    assert spec.strength is None and isinstance(spec.attacked(chicken(), 1, probability=0.5), RandomAction)


def test_bad_definitions_and_names_are_refused():
    with pytest.raises(TypeError, match="Did you mean 'size'"):
        AttackSpec("bias", "", Bias, "sise")
    with pytest.raises(ValueError, match="at most 1"):
        AttackSpec("bias", "", Bias, "size", [2], most=1)
    for name in ("Traitor", "none", "", "a:b"):
        with pytest.raises(ValueError, match="Choose another"):
            register_attack(AttackSpec(name, "", Bias))


def test_needs_are_checked_without_playing():
    env = make_marl_env(Walk, label_fn=beyond_edge)
    refused = set()
    for name, spec in ATTACKS.items():
        try:
            spec.check(env, victim=Always(0))
        except NothingToAttackError:
            refused.add(name)
    assert refused == {"action_noise", "iterative_perturbation", "adaptive_action", "environment_shift"}
    ATTACKS["environment_shift"].check(env, search={"wind": (0, 1)})
    ATTACKS["environment_shift"].check(env, factors={"wind": 2})
    assert env.last is None


def test_a_share_of_a_shift_goes_that_far_from_the_usual_values():
    def windy(wind=1.0, length=2):
        return Walk(wind=wind, length=length)

    shifted = ATTACKS["environment_shift"].attacked(windy, 0.25, fitted={"wind": 2.0, "length": 9})
    assert shifted.shift == {"wind": 1.25, "length": 4}


def test_default_strengths_follow_the_ranges_of_the_actions():
    env = make_marl_env("voltage_33bus")
    (width,) = np.unique(env.layout.action_high - env.layout.action_low)
    scales = Scales(env, UniformPolicy(), np.arange(2))
    assert scales.strengths(ATTACKS["action_noise"]) == pytest.approx(width * np.array([0.02, 0.05, 0.1, 0.2, 0.5]))
    assert scales.strengths(ATTACKS["delayed_action"]) == [1, 2, 4]


def test_no_built_in_attack_draws_by_the_name_of_its_class():
    for spec in (spec for spec in ATTACKS.values() if spec.per_world):
        assert "stream_name" in vars(next(kind for kind in spec.build.__mro__ if "perturb" in vars(kind))), spec.name
