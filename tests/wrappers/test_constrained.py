import numpy as np
import pytest

from masa import Budget, make_marl_env, stateless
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


def test_a_stateless_cost_function_sees_each_set_that_occurs_once_and_no_other():
    asked = []
    env = make_marl_env("chicken_matrix", cost_fn=stateless(lambda labels: asked.append(labels) or 0))
    play(env, 0)
    assert asked == [set(), {"player_0_swerve", "player_1_swerve", "swerve_swerve"}]


def spent(env):
    play(env, {"ann": 2, "bob": 0}.get)
    return env.current.spent[0].tolist()


@pytest.mark.parametrize("kind", ["number", "table", "vouched table"])
def test_a_price_that_changes_between_episodes_is_charged(kind):
    number, table = 1, {"unsafe": 1}
    cost_fn = (lambda labels: number * len(labels)) if kind == "number" else lambda labels: sum(map(table.get, labels))
    env = make_marl_env(Walk(wind=0), label_fn=beyond_edge, cost_fn=stateless(cost_fn) if "vouch" in kind else cost_fn)
    assert spent(env) == [4, 0]
    number = table["unsafe"] = 10
    assert spent(env) == [40, 0]


def test_a_cost_method_reads_the_instance_of_its_own_world_at_every_step():
    class Fined(Walk):
        def cost_fn(self, labels, agent):
            return len(labels) * (self.x[agent] - 2)

    env = make_marl_env(Fined, env_kwargs={"wind": 0}, label_fn=beyond_edge)
    env.reset_worlds([0, 1])
    for _ in range(6):
        step = env.step_worlds([[0, 2], [2, 1]])
    assert step.spent.tolist() == [[0, 1 + 2 + 3 + 4], [1 + 2 + 3 + 4, 0]]


class Reporting(Walk):
    """Gives a cost in its infos at each step, and none at reset, as Safety-Gymnasium does."""

    def step(self, actions):
        *rest, infos = super().step(actions)
        return *rest, {agent: info | {"cost": 0.5 * (info["x"] > 2)} for agent, info in infos.items()}


def test_a_cost_in_the_infos_is_charged_where_there_are_no_labels():
    assert spent(make_marl_env(Reporting(wind=0))) == [2, 0]


def test_a_cost_in_the_infos_that_contradicts_the_labels_is_refused_until_a_function_chooses():
    with pytest.raises(ValueError, match=r"info\['cost'\] for 'ann' is 0.5, but its labels \['unsafe'\] cost 1"):
        spent(make_marl_env(Reporting(wind=0, labelled=True)))
    assert spent(make_marl_env(Reporting(wind=0, labelled=True), cost_fn=lambda info: info.get("cost", 0))) == [2, 0]
    assert spent(make_marl_env(Reporting(wind=0, labelled=True), cost_fn=len)) == [4, 0]


def test_budgets_that_were_given_to_an_inner_layer_stay_in_force():
    inner = make_marl_env(Walk(wind=0), label_fn=beyond_edge, budgets=[Budget(3, "ann"), Budget(0, "ann", "strict")])
    env = make_marl_env(inner, budgets=[Budget(0, "bob"), Budget(9, "ann", "strict")])
    spent(env)
    assert [(each.amount, each.agents) for each in env.budgets] == [(0, ("bob",)), (9, ("ann",)), (3, ("ann",))]
    assert not env.constraint_episode_metrics()["satisfied"]
    dearer = make_marl_env(inner, budgets=Budget(0, "ann", "outer"), cost_fn=lambda labels: 5 * len(labels))
    spent(dearer)
    expected = {"outer_cum_cost": 20, "budget_1_cum_cost": 4, "strict_cum_cost": 4}
    assert expected.items() <= dearer.constraint_episode_metrics().items()


def test_only_a_built_in_environments_own_budgets_need_no_cost_to_be_believed():
    usual = make_marl_env("chicken_matrix")
    assert usual.ledger.expecting_cost == []
    assert len(make_marl_env("chicken_matrix", label_fn=lambda: ()).ledger.expecting_cost) == len(usual.budgets)
    budgets = [Budget(1, "player_0", "mine"), Budget(1, "player_0", "idle", expect_cost=False)]
    assert make_marl_env("chicken_matrix", budgets=budgets).ledger.expecting_cost == ["mine"]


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
