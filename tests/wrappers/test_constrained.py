import numpy as np
import pytest

from masa import Budget, make_marl_env
from masa.envs import ChickenMatrix
from masa.wrappers import ConstrainedMarkovGameEnv, LabelledParallelEnv
from tests.custom_envs import Walk, beyond_edge, finish, play


@pytest.mark.parametrize("label", [LabelledParallelEnv, lambda env: env])
def test_chicken_stacked_by_hand_without_a_cost_function_charges_each_crash(label):
    env = ConstrainedMarkovGameEnv(label(ChickenMatrix(max_moves=3)), [Budget(1, "player_0")])
    play(env, 1)
    assert env.constraint_episode_metrics() == {
        "player_0_cum_cost": 3,
        "player_1_cum_cost": 3,
        "budget_0_cum_cost": 3,
        "budget_0_satisfied": 0,
        "satisfied": 0,
    }


@pytest.mark.parametrize("cost", [float("nan"), -1, float("inf"), None, "1", np.ones(2)])
def test_a_bad_cost_names_the_agent_and_the_labels(cost):
    cost_fn = {"ann": len, "bob": lambda labels: cost if labels else 0}
    env = make_marl_env(Walk(wind=0), label_fn=beyond_edge, cost_fn=cost_fn)
    with pytest.raises((TypeError, ValueError), match=r"'bob' for the labels \['unsafe'\]"):
        play(env, 2)
    with pytest.raises(RuntimeError, match=r"Call reset\(\)"):
        env.constraint_episode_metrics()


@pytest.mark.parametrize("one", [True, np.True_, 1, np.float32(1), np.array(1.0), np.array([True])])
def test_a_cost_is_any_kind_of_number(one):
    env = make_marl_env("chicken_matrix", cost_fn=lambda labels: one)
    env.reset()
    assert env.constraint_step_metrics()["player_0_cost"] == 1


def test_an_agent_pays_for_the_step_on_which_it_dies_and_nothing_after():
    env = make_marl_env(Walk(leaves={"ann": 2}), label_fn=lambda: (), cost_fn=lambda labels: "safe" not in labels)
    play(env, 1)
    metrics = env.constraint_step_metrics()
    assert (metrics["ann_cum_cost"], metrics["bob_cum_cost"], metrics["ann_cost"]) == (1 + 2, 1 + 6, 0)


def test_labels_at_reset_are_charged_and_the_next_episode_starts_afresh():
    env = make_marl_env(Walk(), label_fn=beyond_edge)
    env.reset(options={"start": 5.0})
    assert {"shared_cum_cost": 2, "satisfied": 0}.items() <= env.constraint_episode_metrics().items()
    env.reset()
    assert {"shared_cum_cost": 0, "satisfied": 1}.items() <= env.constraint_episode_metrics().items()


def test_each_agent_has_its_own_cost_function_and_any_cost_is_a_violation():
    cost_fn = {"player_0": lambda labels: 0.25 * ("crash" in labels), "player_1": lambda labels: 0}
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 2}, cost_fn=cost_fn)
    play(env, 1)
    expected = {"player_0_cost": 0.25, "player_0_violation": 1, "player_1_violation": 0, "shared_cum_cost": 0.5}
    assert expected.items() <= env.constraint_step_metrics().items()


def test_the_cost_function_sees_each_set_that_occurs_once_and_no_other():
    asked = []
    env = make_marl_env("chicken_matrix", cost_fn=lambda labels: asked.append(labels) or 0)
    play(env, 0)
    assert asked == [set(), {"player_0_swerve", "player_1_swerve", "swerve_swerve"}]


def test_an_environment_can_declare_its_cost_and_budgets():
    class Priced(Walk):
        default_budgets = (Budget(8, "ann", "own"),)

        def cost_fn(self, labels):
            return 2 * len(labels)

    env = make_marl_env(Priced(wind=0, labelled=True))
    play(env, 2)
    assert {"own_cum_cost": 8, "satisfied": 1}.items() <= env.constraint_episode_metrics().items()


def test_a_broken_budget_changes_neither_rewards_nor_endings():
    env = make_marl_env("chicken_matrix", budgets=Budget(0, "player_0"))
    assert [step[1:4] for step in play(env, 1)] == [step[1:4] for step in play(ChickenMatrix(), 1)]


def test_infos_carry_costs_at_each_step_and_results_at_the_last_alone():
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 3})
    at_reset = env.reset()[1]["player_0"]
    infos = [step[4]["player_0"] for step in finish(env, 1)]
    assert [(info["constraint_cost"], info["constraint_cum_cost"]) for info in infos] == [(1, 1), (1, 2), (1, 3)]
    assert ["constraint_episode_metrics" in info for info in infos] == [False, False, True]
    assert infos[-1]["constraint_episode_metrics"] == env.constraint_episode_metrics()
    assert "crash" in infos[-1]["final_labels"]
    assert not [key for key in at_reset if key.startswith(("constraint", "final"))]


def test_budgets_on_top_of_budgets_are_kept_apart():
    inner = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 2})
    outer = ConstrainedMarkovGameEnv(inner, Budget(99, "player_0"), lambda labels: 5 * ("crash" in labels))
    play(outer, 1)
    assert [env.constraint_episode_metrics()["player_0_cum_cost"] for env in (inner, outer)] == [2, 10]
