import math

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from masa import make_marl_env
from masa.wrappers import ActionNoise, ObservationNoise, RandomAction
from tests.custom_envs import Echo, play

MU, SIGMA = 0.3, 0.2
SHAPES = {
    "gaussian": stats.norm(MU, SIGMA),
    "uniform": stats.uniform(MU - math.sqrt(3) * SIGMA, math.sqrt(12) * SIGMA),
    "laplace": stats.laplace(MU, SIGMA / math.sqrt(2)),
}


def observation_noise(attack, worlds=400):
    """[W, 2 steps * A * D] what the attack adds in simple_spread."""
    env = make_marl_env("simple_spread")
    top = attack(env)
    first = top.reset_worlds(range(worlds)).obs - env.current.obs
    second = top.step_worlds(np.zeros((worlds, 3))).obs - env.current.obs
    return np.stack([first, second], axis=1).reshape(worlds, -1)


def executed(attack, action, moves):
    echo = Echo(moves=moves, length=1)
    play(attack(echo), lambda agent: action)
    return echo.given["ann"]


@pytest.mark.parametrize("distribution", SHAPES)
@pytest.mark.parametrize("target", ["observations", "actions"])
def test_noise_has_the_stated_mean_deviation_and_shape(distribution, target):
    if target == "observations":
        noise = observation_noise(lambda env: ObservationNoise(env, SIGMA, MU, distribution)).ravel()
    else:
        moves = spaces.Box(-np.inf, np.inf, (40_000,))
        noise = executed(lambda env: ActionNoise(env, SIGMA, MU, distribution), np.zeros(40_000), moves)
    assert (noise.mean(), noise.std()) == pytest.approx((MU, SIGMA), abs=0.004)
    for name, shape in SHAPES.items():
        assert (stats.kstest(noise, shape.cdf).pvalue > 0.001) == (name == distribution)


@pytest.mark.parametrize("distribution", SHAPES)
def test_every_element_agent_step_and_world_has_its_own_draw(distribution):
    noise = observation_noise(lambda env: ObservationNoise(env, 1, distribution=distribution), worlds=2000)
    assert np.abs(np.corrcoef(noise.T) - np.eye(noise.shape[1])).max() < 5 / math.sqrt(2000)
    assert abs(np.corrcoef(noise[:-1].ravel(), noise[1:].ravel())[0, 1]) < 0.01


def test_stacked_noises_are_independent_and_other_attacks_do_not_disturb_them():
    alone = observation_noise(lambda env: ObservationNoise(env, 1))
    second = observation_noise(lambda env: ObservationNoise(ObservationNoise(env, 1), 1)) - alone
    assert second.std() == pytest.approx(1, abs=0.02) and abs(np.corrcoef(alone.ravel(), second.ravel())[0, 1]) < 0.02
    above_others = observation_noise(lambda env: ObservationNoise(RandomAction(ObservationNoise(env, 0), 0.5), 1))
    np.testing.assert_allclose(above_others, alone, atol=1e-5)


def test_a_mean_alone_is_a_constant_bias():
    np.testing.assert_allclose(observation_noise(lambda env: ObservationNoise(env, 0, mu=-0.5), 2), -0.5, atol=1e-6)


@pytest.mark.parametrize("clip", [True, False])
def test_action_noise_is_clipped_unless_asked_not_to_and_spares_discrete_parts(clip):
    moves = spaces.Dict(gear=spaces.Discrete(3), push=spaces.Box(-1, 1, (20,), np.float64))
    given = executed(lambda env: ActionNoise(env, 3, clip=clip), {"gear": 1, "push": np.zeros(20)}, moves)
    assert given["gear"] == 1 and given["push"].dtype == np.float64 and given["push"].all()
    assert (np.abs(given["push"]).max() == 1) if clip else (np.abs(given["push"]).max() > 1)


def test_an_unknown_distribution_is_answered_with_the_nearest():
    with pytest.raises(ValueError, match="Did you mean 'gaussian'"):
        ObservationNoise(Echo(), 0.1, distribution="gausian")
