"""The shield: what it lets through, what it changes, and what it promises."""

import numpy as np
import pytest

from masa import Budget, Rule, Shield, evaluate, make_marl_env
from masa.policies.base import UniformPolicy

PLAYERS = ["player_0", "player_1"]


def reckless(observations):
    return dict.fromkeys(observations, 1)


def chicken(*budgets, moves=20, **given):
    return make_marl_env("chicken_matrix", env_kwargs={"max_moves": moves, "P": 4}, budgets=budgets, **given)


def loop(env, policy, seed=0):
    """The infos of each step of a plain PettingZoo episode."""
    observations, _ = env.reset(seed=seed)
    steps = []
    while env.agents:
        observations, _, _, _, infos = env.step(policy(observations))
        steps.append(infos)
    return steps


def test_a_reckless_team_spends_exactly_its_budget_and_then_one_driver_swerves():
    steps = loop(Shield(chicken(Budget(8, PLAYERS, "shared"))), reckless)
    assert steps[-1]["player_0"]["constraint_episode_metrics"]["shared_cum_cost"] == 8
    assert [sum(info["executed_action"] for info in infos.values()) for infos in steps] == [2] * 4 + [1] * 16
    for info in (info for infos in steps for info in infos.values()):
        assert info["chosen_action"] == 1 and info["vouched"]
        assert info["executed_action"] == info["last_actions"][0] == 1 - info["overridden"]


@pytest.mark.parametrize(
    ("options", "spent", "vouched"),
    [
        ({"amount": 3.5, "discount": 0.5}, 3.5, 1),  # 2 + 1 + 0.5
        ({"amount": 6, "cost": "crash"}, 6, 1),
        ({"amount": 7, "cost": lambda action: float(action)}, 7, 1),
        ({"amount": 0, "cost": Rule("G(crash -> !X crash)")}, 0, 1),
        ({"amount": 0, "cost": Rule("F swerve_swerve")}, 0, 1),
        ({"amount": 4, "kind": "mean"}, 4, 0),
    ],
)
def test_every_kind_of_budget_is_spent_and_kept(options, spent, vouched):
    env = chicken(Budget(agents=PLAYERS, name="it", **options), moves=8)
    assert evaluate(reckless, env, episodes=1).episodes["it_cum_cost"][0] > spent
    row = evaluate(reckless, Shield(env), episodes=1).episodes.iloc[0]
    assert (row["it_cum_cost"], row["vouched"]) == (spent, vouched)


def test_the_backup_may_cost_something_later():
    """Swerving costs 1 each and a crash 3 each, so 5 rounds cost at least 5, and the budget has room for one crash."""
    env = chicken(
        Budget(7, "player_0", "it"), moves=5, cost_fn=lambda labels: 1 + 2 * ("crash" in labels) if labels else 0
    )
    assert evaluate(reckless, Shield(env), episodes=1).episodes["it_cum_cost"][0] == 7
    short = evaluate(reckless, Shield(env, horizon=1), episodes=1).episodes.iloc[0]
    assert (short["satisfied"], short["vouched"]) == (0, 0)


@pytest.mark.parametrize("drivers", [6, 30])
def test_as_few_drivers_as_possible_are_sent_the_other_way(drivers):
    threshold = drivers // 2 + 2
    made = {"num_agents": drivers, "jam_threshold": threshold, "max_moves": 2}
    env = make_marl_env("congestion_matrix", env_kwargs=made, budgets=Budget(0, "player_0"))
    for infos in loop(Shield(env), reckless):
        assert infos["player_0"]["loads"] == (drivers - threshold + 1, threshold - 1)


def test_an_episode_does_not_depend_on_the_worlds_beside_it():
    env = Shield(make_marl_env("simple_spread"))
    wide, narrow = (evaluate(UniformPolicy(), env, episodes=30, num_envs=width).episodes for width in (30, 4))
    assert wide.equals(narrow) and wide["overridden"].max() > 0


def test_a_fork_of_a_shield_goes_on_as_the_original_does():
    env = Shield(chicken(Budget(4, PLAYERS)))
    env.reset_worlds([0, 1])
    for _ in range(3):
        env.step_worlds([[1, 1], [0, 1]])
    twin = env.fork([1, 0])
    for _ in range(2):
        copy, real = twin.step_worlds(np.ones((2, 2))), env.step_worlds(np.ones((2, 2)))
    assert copy.statistics[::-1].tolist() == real.statistics.tolist() == [[1, 0.6], [1, 0]]
