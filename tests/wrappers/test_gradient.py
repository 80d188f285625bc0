import numpy as np
import pytest
import torch
from gymnasium import spaces

from masa import evaluate, make_marl_env, train
from masa.evaluation import WeakAttackWarning
from masa.policies import TorchPolicy, TrainedPolicy
from masa.policies.base import Player, UniformPolicy
from masa.wrappers import AdaptiveAction, IterativePerturbation
from masa.wrappers.attack import NothingToAttackError
from tests.custom_envs import Echo, Walk, play
from tests.wrappers.kit import Always, arbitrary_victim, chicken, linear

WIDE = spaces.Box(-np.inf, np.inf, (4,))
LEANING = np.array([1, -2, 0.5, -0.01])


def shift(attack, echo):
    return attack(echo).reset(seed=0)[0]["ann"].astype(np.float64) - echo.shown["ann"]


@pytest.mark.parametrize("confidence", [1e-3, 1, 1e4])
@pytest.mark.parametrize("iterations", [1, 2, 10])
def test_pgd_reaches_the_worst_corner_of_a_linear_victim_however_sure_it_is(confidence, iterations):
    victim = TorchPolicy(linear([confidence * LEANING, np.zeros(4)], [50 * confidence, 0]))
    moved = shift(
        lambda env: IterativePerturbation(env, victim, 0.1, iterations=iterations), Echo(WIDE, spaces.Discrete(2))
    )
    np.testing.assert_allclose(moved, -0.1 * np.sign(LEANING), atol=1e-6)
    assert np.abs(moved).max() <= 0.1


def test_pgd_moves_a_continuous_action_as_far_as_it_can_although_the_gradient_starts_at_zero():
    victim = TorchPolicy(linear([LEANING]))
    moved = shift(lambda env: IterativePerturbation(env, victim, 0.1), Echo(WIDE, spaces.Box(-np.inf, np.inf, (1,))))
    assert abs(moved @ LEANING) == pytest.approx(0.1 * np.abs(LEANING).sum(), abs=1e-5)


def test_pgd_pulls_a_saturated_action_back_from_its_bound():
    victim = TorchPolicy(linear([LEANING], 100.0))
    moved = shift(lambda env: IterativePerturbation(env, victim, 0.1), Echo(WIDE, spaces.Box(-1, 1, (1,))))
    np.testing.assert_allclose(moved, -0.1 * np.sign(LEANING), atol=1e-6)


def test_pgd_wastes_nothing_on_an_action_that_is_masked():
    victim = TorchPolicy(linear([np.zeros(4), -LEANING, LEANING], [50, 45, 0]))
    echo = Echo(WIDE, info={"action_mask": np.array([1, 0, 1])})
    moved = shift(lambda env: IterativePerturbation(env, victim, 0.1), echo)
    np.testing.assert_allclose(moved, 0.1 * np.sign(LEANING), atol=1e-6)


@pytest.mark.parametrize(("goal", "sign"), [(1, -1), (2, 1)])
def test_adaptive_action_heads_for_the_adversarys_choice(goal, sign):
    victim = TorchPolicy(linear([np.zeros(4), -LEANING, LEANING], [50, 0, 0]))
    moved = shift(lambda env: AdaptiveAction(env, victim, Always(goal), 0.1), Echo(WIDE))
    np.testing.assert_allclose(moved, sign * 0.1 * np.sign(LEANING), atol=1e-6)


def test_an_observation_of_minus_three_stays_within_epsilon_of_it():
    walk = Walk()
    walk._observed = spaces.Box(-np.inf, np.inf, (2,))
    seen = IterativePerturbation(walk, arbitrary_victim(walk), 0.1).reset(seed=0, options={"start": -3.0})[0]
    assert -3.1 <= float(seen["ann"][0]) <= -2.9 and seen["ann"][0] != -3


def swerving(margin):
    """Swerves unless the crash bit exceeds `margin`."""
    return TorchPolicy(linear([[0] * 5, [0, 0, 0, 0, 1]], [margin, 0]))


@pytest.mark.parametrize(("epsilon", "crashes"), [(0.29, 0), (0.31, 10)])
def test_pgd_turns_the_victim_exactly_when_epsilon_allows_it(epsilon, crashes):
    victim = swerving(0.3)
    episodes = evaluate(victim, IterativePerturbation(chicken(), victim, epsilon), episodes=5).episodes
    assert (episodes["player_0_cum_cost"] == crashes).all()


def test_without_a_victim_it_attacks_whichever_policy_is_evaluated():
    env = make_marl_env("simple_spread", env_kwargs={"max_cycles": 5})
    following = IterativePerturbation(env, epsilon=0.3)
    with pytest.raises(RuntimeError, match="has no victim"):
        following.reset()
    for victim in (arbitrary_victim(env), TorchPolicy(linear(np.eye(5, 18)))):
        aimed = evaluate(victim, IterativePerturbation(env, victim, 0.3), episodes=8).episodes
        assert evaluate(victim, following, episodes=8).episodes.equals(aimed)
        assert not evaluate(victim, env, episodes=8).episodes.equals(aimed)


@pytest.mark.parametrize("victim", [Always(0), TorchPolicy(lambda obs: obs.detach()[:, :2])])
def test_a_victim_without_gradients_is_an_error_and_not_a_robust_one(victim):
    with pytest.raises(NothingToAttackError, match="black-box"):
        play(IterativePerturbation(chicken(), victim, 0.1), 0)


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = linear(np.random.default_rng(0).normal(size=(3, 5)))

    def forward(self, obs, memory):
        memory = torch.tanh(self.mix(torch.cat([obs / 4, memory], dim=1)))
        return memory, memory


@pytest.mark.parametrize("steps", [None, range(2, 4)])
@pytest.mark.parametrize(
    "attack", [IterativePerturbation, lambda env, victim, **given: AdaptiveAction(env, victim, Always(2), **given)]
)
def test_the_shadow_of_a_recurrent_victims_memory_is_its_real_memory(attack, steps):
    victim = TorchPolicy(Recurrent(), memory_size=3)
    env = attack(lambda: Walk(length=8, joins={"bob": 1}), victim, epsilon=0.5, steps=steps)
    player = Player(victim, env)
    env.reset_worlds([0, 1, 2])
    for t in range(7):
        if t == 3:
            env.reset_worlds([0, 7, 2], [False, True, False])
        actions = player.actions()
        np.testing.assert_allclose(env._memory.value, player.memory.value, atol=1e-6)
        env.step_worlds(actions)
    assert np.abs(player.memory.value).min() > 0


def test_a_gradient_of_nan_is_an_error_and_not_a_harmless_attack():
    victim = TorchPolicy(lambda obs: torch.where(obs > 100, (obs - 100).sqrt(), obs)[:, :5])
    with pytest.raises(RuntimeError, match="gradient is NaN"):
        evaluate(victim, IterativePerturbation(make_marl_env("simple_spread"), victim), episodes=1)


def ridge(obs):
    """The first option's lead is least at (0.3, -0.5), far from every corner, and is gone only close to there."""
    lead = ((obs - torch.tensor([0.3, -0.5])) ** 2).sum(dim=1, keepdim=True) - 0.1
    return torch.cat([lead, 0 * lead], dim=1)


def test_pgd_finds_nearly_all_that_brute_force_does_where_the_worst_point_is_no_corner():
    true = np.random.default_rng(0).uniform(-1.5, 1.5, (300, 2)).astype(np.float32)

    class Placed(Walk):
        def reset(self, seed=None, options=None):
            return dict.fromkeys(super().reset(seed, options)[0], true[seed]), {agent: {} for agent in self.agents}

        def observation_space(self, agent):
            return spaces.Box(-np.inf, np.inf, (2,))

        def action_space(self, agent):
            return spaces.Discrete(2)

    def lead(points):
        return ridge(torch.tensor(points, dtype=torch.float32))[:, 0].numpy()

    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 41)] * 2), axis=-1).reshape(-1, 2)
    least = np.array([lead(point + grid).min() for point in true])
    open_to_attack = np.flatnonzero((least < -0.05) & (lead(true) > 0))[:40]
    env = IterativePerturbation(Placed(), TorchPolicy(ridge), 1)
    found = lead(np.array([env.reset(seed=seed)[0]["ann"] for seed in open_to_attack]))
    assert len(found) == 40 and (found < 0).all() and (found - least[open_to_attack]).max() < 0.08


def test_a_saturated_softmax_is_flipped_or_named_also_when_episodes_are_played_again():
    def sure(gain):
        return TorchPolicy(lambda obs: (gain * (obs[:, 4:] - 0.3) * torch.tensor([-1, 1])).softmax(dim=1))

    env = IterativePerturbation(chicken(), epsilon=0.8)
    assert evaluate(sure(3), env, episodes=5).summary["player_0_budget_cum_cost"] > 0 and env.caution() is None
    with pytest.warns(WeakAttackWarning, match="player_0, player_1 were zero"):
        evaluate(sure(300), env, episodes=5)
    said = env.caution()
    env.reset(seed=0)
    assert env.caution() == said


class ThroughAutograd(TrainedPolicy):
    """A subclass may have other outputs, so it is never descended in the kernel."""


@pytest.mark.parametrize(
    ("id", "made", "settings"),
    [
        ("simple_spread", {}, {"share_parameters": False, "activation": "relu"}),
        ("simple_speaker_listener", {"continuous_actions": True}, {"algorithm": "maddpg"}),
        ("simple_reference", {"continuous_actions": True}, {"input_normalisation": "none"}),
        ("combat_3m", {}, {"hidden": (40,)}),
    ],
)
@pytest.mark.parametrize("steers", [False, True])
@pytest.mark.filterwarnings("ignore:Training ended")
def test_the_compiled_descent_ends_where_autograds_does(id, made, settings, steers):
    env = make_marl_env(id, env_kwargs=made)
    victim = train(env=env, **{"algorithm": "mappo", "steps": 300, "num_envs": 4} | settings)
    for actor in victim.actors:  # so that squashing and bounds matter
        actor.network.head.weight.data *= 100
    slow, shown = ThroughAutograd(list(victim.actors), victim.layout), []
    scale = {agent: np.resize([1, 0, 0.5], env.layout.observations[a].size) for a, agent in enumerate(env.team)}
    options = {"epsilon": 0.3, "scale": scale, "agents": env.team[1:]}
    for each in (victim, slow):
        steered = {"adversary": UniformPolicy(), "fallback": True} if steers else {}
        attack = (AdaptiveAction if steers else IterativePerturbation)(env, each, **options, **steered)
        shown.append(attack.reset_worlds(np.arange(150)).obs)
    assert (shown[0] != env.current.obs).any(axis=(1, 2)).all()
    # Rounding may turn the sign of a gradient that is almost zero.
    assert (shown[0] == shown[1]).all(axis=(1, 2)).mean() > 0.97
