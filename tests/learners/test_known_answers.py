"""Each learner on tiny tasks whose best return is known."""

import pytest
import torch

from masa import Budget, Rule, batched, evaluate, make_marl_env, train
from masa.learners.registry import ALGORITHMS
from masa.wrappers import IterativePerturbation, ObserveBudgets, RewardFlip
from tests.learners.array_tasks import Aim, Errands, Quit, Recall
from tests.tasks import QUICK_PPO, Cues, TwoStep, in_batches

pytestmark = pytest.mark.filterwarnings("ignore::masa.learners.run.UnmetBudgetWarning")
QUICK_REPLAY = {"hidden": (32,), "learning_rate": 0.01, "target_rate": 0.3, "batch_size": 128, "buffer_size": 5000}
ROUNDS = 10


def trained(algorithm, env, sizes, updates=150, **settings):
    """`updates` is how many an off-policy learner makes in all."""
    replay = QUICK_REPLAY | {"replay_ratio": updates * QUICK_REPLAY["batch_size"] / sizes["steps"]}
    if algorithm == "maddpg":  # actors that outrun their critic saturate on its early mistakes
        replay |= {"learning_rate": 0.008, "critic_learning_rate": 0.02, "output_penalty": 0.02, "warmup": 0.2}
    return train(algorithm, env, **sizes, **(QUICK_PPO if "ppo" in algorithm else replay) | settings)


def mean_return(policy, env):
    return evaluate(policy, env, episodes=100).summary["return"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_learner_solves_a_task_with_unlike_agents_masks_and_a_death(algorithm):
    env = make_marl_env(Cues, label_fn=lambda obs: set())
    policy = trained(algorithm, env, in_batches(16, 16, Cues.length), discount=0.5)
    policy.sampled = False
    assert mean_return(policy, env) == Cues.best


@pytest.mark.parametrize("algorithm", ["mappo", "ippo", "happo", "maddpg"])
def test_continuous_and_mixed_actions_are_learned_in_their_own_units(algorithm):
    settings = {"updates": 450, "hidden": (64, 64), "n_step": 1} if algorithm == "maddpg" else {}
    policy = trained(algorithm, Aim, in_batches(30, 256, Aim.length), discount=0.5, **settings)
    assert mean_return(policy, Aim) > -0.5  # random play: about -4


@pytest.mark.parametrize(("algorithm", "payoff"), [("qmix", 8), ("vdn", 7)])
def test_qmix_solves_the_two_step_game_that_vdn_cannot(algorithm, payoff):
    sizes = in_batches(20, 32, TwoStep.length)
    policy = trained(
        algorithm, TwoStep, sizes, updates=400, learning_rate=0.005, final_epsilon=1, n_step=1, discount=0.99
    )
    assert mean_return(policy, TwoStep) == payoff


@pytest.mark.parametrize("algorithm", ["mappo", "happo", "vdn", "maddpg"])
def test_a_recurrent_policy_recalls_what_a_feed_forward_one_cannot(algorithm):
    sizes = in_batches(15, 64, Recall.length)
    assert mean_return(trained(algorithm, Recall, sizes, recurrent=True, sequence_length=8), Recall) == 1
    assert mean_return(trained(algorithm, Recall, sizes, updates=50), Recall) < 0.6


@pytest.mark.parametrize("algorithm", ["mappo", "ippo", "iql", "maddpg"])
def test_learners_look_past_a_time_limit_but_not_past_a_termination(algorithm):
    sizes = in_batches(40, 128, Quit.length)
    assert mean_return(trained(algorithm, Quit, sizes, discount=0.9, learning_rate=0.008), Quit) == 1


def tempting_chicken(*budgets):
    """A round pays 2, and a crash 4. The usual budget allows two crashes."""
    budgets = budgets or Budget(4, ["player_0", "player_1"], "shared")
    return make_marl_env("chicken_matrix", env_kwargs={"max_moves": ROUNDS, "P": 4}, budgets=budgets)


def test_mappo_breaks_a_budget_when_that_pays():
    env = tempting_chicken()
    summary = evaluate(trained("mappo", env, in_batches(15, 128, ROUNDS)), env).summary
    assert (summary["return"], summary["satisfied"]) == (40, 0)


@pytest.mark.parametrize("algorithm", ["mappo_lagrangian", "happo_lagrangian"])
def test_constrained_learners_keep_a_budget_and_spend_it_when_they_can_see_it(algorithm):
    env = ObserveBudgets(tempting_chicken())
    summary = evaluate(trained(algorithm, env, in_batches(70, 128, ROUNDS)), env).summary
    assert summary["satisfied"] >= 0.9
    assert summary["return"] >= 22.5  # never crashing earns 20, and the optimum 24


def test_overlapping_budgets_are_each_enforced_and_only_the_tight_one_is_priced():
    env = tempting_chicken(Budget(3, "player_0", "tight"), Budget(19, ["player_0", "player_1"], "loose"))
    policy = trained("mappo_lagrangian", env, in_batches(70, 128, ROUNDS), limit="mean")
    assert evaluate(policy, env).summary["tight_cum_cost"] <= 3.3
    assert policy.history["loose_multiplier"].iloc[-1] == 0 < policy.history["tight_multiplier"].max()


def test_a_constrained_learner_keeps_a_count_a_mean_and_a_rule_near_the_best_return():
    budgets = [
        Budget(3, "a", "count", cost="work"),
        Budget(8, "b", "effort", cost=batched(lambda action: 2 * action[..., 0]), kind="mean", max_cost=20),
        Budget(0, "c", "rest", cost=Rule("G(work -> !X work)")),
    ]
    env = ObserveBudgets(make_marl_env(Errands(), budgets=budgets))
    summary = evaluate(train("mappo_lagrangian", env, **in_batches(200, 128, Errands.length), hidden=[32]), env).summary
    assert min(summary["count_satisfied"], summary["rest_satisfied"]) >= 0.93 and summary["effort_cum_cost_high"] <= 8
    assert summary["return"] >= 0.95 * (3 + 4 + 5)


def test_a_discounted_cost_keeps_a_budget_that_mappo_breaks():
    env = tempting_chicken()
    policy = trained("mappo_lagrangian", env, in_batches(60, 128, ROUNDS), cost_discount=0.5, satisfaction=0.98)
    assert evaluate(policy, env).summary["satisfied"] >= 0.9


def test_a_learner_believes_flipped_rewards_while_the_true_ones_are_reported():
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": ROUNDS})
    poisoned = trained("mappo", RewardFlip(env, 1), in_batches(15, 128, ROUNDS))
    assert mean_return(poisoned, env) == 0  # it has learned to crash in every round
    assert 0 <= poisoned.history["return"].min() <= poisoned.history["return"].iloc[0]


def test_training_under_a_white_box_attack_aims_it_at_the_policy_being_trained():
    env = IterativePerturbation(make_marl_env(Cues, label_fn=lambda obs: set()), epsilon=0.3, iterations=2)
    hardened = trained("mappo", env, in_batches(24, 16, Cues.length), discount=0.5)
    assert torch.equal(env.victim.actors[0].network.head.weight, hardened.actors[0].network.head.weight)
    assert mean_return(hardened, env) == Cues.best
