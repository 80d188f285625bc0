"""Attacks on training, which the audit measures by training again."""

import pytest

from masa import audit, make_marl_env, train
from masa.wrappers import ObservationNoise

QUICK = {"steps": 350, "hidden": (8,)}


@pytest.mark.parametrize("sampled", [False, True])
def test_training_again_without_flips_is_exactly_the_clean_run(sampled):
    env = make_marl_env("simple_spread")
    policy = train("mappo", env, **QUICK)
    policy.sampled = sampled
    clean, unflipped, flipped = audit(policy, env, attacks={"reward_flip": [0, 0.5]}, episodes=20).summary["return"]
    assert clean == unflipped != flipped


def test_a_training_run_that_the_audit_cannot_repeat_is_refused():
    env = make_marl_env("simple_spread")
    hardened = train("mappo", ObservationNoise(env, 0.3), **QUICK)
    for policy in (hardened, train("mappo", env, start_from=hardened, **QUICK)):
        with pytest.raises(ValueError, match="would not be the only difference"):
            audit(policy, env, attacks="reward_flip", episodes=2)
