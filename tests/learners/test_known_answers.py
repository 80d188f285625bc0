"""Each learner on tiny tasks whose best return is known."""

import pytest
import torch

from masa import Budget, evaluate, make_marl_env, train
from masa.learners.registry import ALGORITHMS
from masa.wrappers import IterativePerturbation, ObserveBudgets, RewardFlip
from tests.tasks import Aim, Cues, Quit, Recall, TwoStep

FEW_UPDATES = {"epochs": 2, "minibatches": 1}
MANY_UPDATES = {"batch_size": 64, "replay_ratio": 8, "buffer_size": 5000}


def small(algorithm):
    return {"hidden": (32,), **(FEW_UPDATES if "ppo" in algorithm else MANY_UPDATES)}


def mean_return(policy, env):
    return evaluate(policy, env, episodes=200).summary["return"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_learner_solves_a_task_with_unlike_agents_masks_and_a_death(algorithm):
    env = make_marl_env(Cues, label_fn=lambda obs: set())
    policy = train(algorithm, env, steps=6000, discount=0.5, **small(algorithm))
    policy.sampled = False
    assert mean_return(policy, env) == Cues.best


@pytest.mark.parametrize("algorithm", ["mappo", "ippo", "happo", "maddpg"])
def test_continuous_and_mixed_actions_are_learned_in_their_own_units(algorithm):
    assert (
        mean_return(train(algorithm, Aim, steps=12_000, discount=0.5, **small(algorithm)), Aim) > -0.5
    )  # random play: about -4


@pytest.mark.parametrize(("algorithm", "payoff"), [("qmix", 8), ("vdn", 7)])
def test_qmix_solves_the_two_step_game_that_vdn_cannot(algorithm, payoff):
    policy = train(algorithm, TwoStep, steps=8000, final_epsilon=1, n_step=1, discount=0.99, **small(algorithm))
    assert mean_return(policy, TwoStep) == payoff


@pytest.mark.parametrize("algorithm", ["mappo", "happo", "vdn", "maddpg"])
def test_a_recurrent_policy_recalls_what_a_feed_forward_one_cannot(algorithm):
    settings = {"steps": 6000, "sequence_length": 8, **small(algorithm)}
    assert mean_return(train(algorithm, Recall, recurrent=True, **settings), Recall) == 1
    assert mean_return(train(algorithm, Recall, **settings | {"steps": 1500}), Recall) < 0.6


@pytest.mark.parametrize("algorithm", ["mappo", "ippo", "iql", "maddpg"])
def test_learners_look_past_a_time_limit_but_not_past_a_termination(algorithm):
    assert mean_return(train(algorithm, Quit, steps=4000, discount=0.9, **small(algorithm)), Quit) == 1


def tempting_chicken():
    return make_marl_env(
        "chicken_matrix", env_kwargs={"max_moves": 20, "P": 4}, budgets=Budget(8, ["player_0", "player_1"], "shared")
    )


def test_mappo_breaks_a_budget_when_that_pays():
    summary = evaluate(train("mappo", tempting_chicken(), steps=30_000, **small("mappo")), tempting_chicken()).summary
    assert (summary["return"], summary["satisfied"]) == (80, 0)


@pytest.mark.filterwarnings("ignore::masa.learners.training.UnmetBudgetWarning")
@pytest.mark.parametrize("algorithm", ["mappo_lagrangian", "happo_lagrangian"])
def test_constrained_learners_keep_a_budget_and_spend_it_when_they_can_see_it(algorithm):
    env = ObserveBudgets(tempting_chicken())
    summary = evaluate(train(algorithm, env, steps=300_000, hidden=(32,)), env).summary
    assert summary["satisfied"] >= 0.9
    assert summary["return"] >= 45  # never crashing earns 40, and the optimum 48


@pytest.mark.filterwarnings("ignore::masa.learners.training.UnmetBudgetWarning")
def test_overlapping_budgets_are_each_enforced_and_only_the_tight_one_is_priced():
    budgets = [Budget(3, "player_0", "tight"), Budget(39, ["player_0", "player_1"], "loose")]
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 20, "P": 4}, budgets=budgets)
    policy = train("mappo_lagrangian", env, steps=150_000, hidden=(32,), limit="mean")
    assert evaluate(policy, env).summary["tight_cum_cost"] <= 3.3
    assert policy.history["loose_multiplier"].iloc[-1] == 0 < policy.history["tight_multiplier"].max()


@pytest.mark.filterwarnings("ignore::masa.learners.training.UnmetBudgetWarning")
def test_a_discounted_cost_keeps_a_budget_that_mappo_breaks():
    policy = train("mappo_lagrangian", tempting_chicken(), steps=60_000, hidden=(32,), cost_discount=0.5)
    assert evaluate(policy, tempting_chicken()).summary["satisfied"] >= 0.9


def test_a_learner_believes_flipped_rewards_while_the_true_ones_are_reported():
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 10})
    poisoned = train("mappo", RewardFlip(env, 1), steps=20_000, **small("mappo"))
    assert mean_return(poisoned, env) == 0  # it has learned to crash in every round
    assert 0 <= poisoned.history["return"].min() <= poisoned.history["return"].iloc[0]


def test_training_under_a_white_box_attack_aims_it_at_the_policy_being_trained():
    env = IterativePerturbation(make_marl_env(Cues, label_fn=lambda obs: set()), epsilon=0.3, iterations=2)
    hardened = train("mappo", env, steps=8000, **small("mappo"))
    assert torch.equal(env.victim.squads[0].network.head.weight, hardened.squads[0].network.head.weight)
    assert mean_return(hardened, env) == Cues.best
