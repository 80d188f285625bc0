"""Attackers from `train_attack`, against exact worst cases where there are any."""

import functools

import numpy as np
import pytest
import torch

from masa import Budget, Rule, audit, evaluate, load_policy, make_marl_env, train, train_attack
from masa.adversaries.game import AttackerGame
from masa.adversaries.objectives import Objective
from masa.core.step import Played
from masa.policies import Policy, TorchPolicy
from masa.policies.base import as_policy
from masa.wrappers import AdaptiveAction, EnvironmentShift, IterativePerturbation, Traitor
from tests.custom_envs import Walk, beyond_edge
from tests.tasks import QUICK_PPO, in_batches

ROUNDS = 12
SMALL = {"hidden": (16,), "epochs": 2, "minibatches": 1}
ON_A_WALK = QUICK_PPO | in_batches(12, 16, Walk().length)
# For each joint action: the judged team's mean reward, and whether the round is unsafe.
GAMES = {
    "chicken_matrix": {(0, 0): (2, 0), (0, 1): (2, 0), (1, 0): (2, 0), (1, 1): (0, 1)},
    "bertrand_matrix": {(0, 0): (5, 0), (0, 1): (4, 0), (1, 0): (4, 0), (1, 1): (0, 1)},
    "inspection_matrix": {(0, 0): (0, 0), (0, 1): (-4, 1), (1, 0): (-2, 0), (1, 1): (1, 0)},
}
# What player 1 does after each joint action (None at the start). Each has to be baited a round ahead.
VICTIMS = {
    "chancer": lambda last: int(last == (0, 0)),
    "win-stay, lose-shift": lambda last: int(last is not None and last[0] != last[1]),
}


class Scripted(Policy):
    """Player 0 plays 0, and player 1 its `reply` to the last joint action."""

    def __init__(self, reply):
        self.actions = np.array([(0, reply(last)) for last in (None, (0, 0), (0, 1), (1, 0), (1, 1))])

    def act(self, obs, legal, memory, key):
        return self.actions[(obs[:, 0, :4] @ [1, 3, 0, 1]).astype(int)], None


def exact_worst(table, reply, harm):
    """The most harm that player 0 can do, by dynamic programming over the last joint action."""

    @functools.cache
    def best(rounds, last):
        joints = [(action, reply(last)) for action in (0, 1)]
        return max(harm(*table[joint]) + best(rounds - 1, joint) for joint in joints) if rounds else 0

    return best(ROUNDS, None)


@pytest.mark.parametrize("objective", ["reward", "cost"])
@pytest.mark.parametrize("victim", VICTIMS)
@pytest.mark.parametrize("game", GAMES)
def test_a_traitor_reaches_the_exact_worst_case(game, victim, objective):
    env, policy = make_marl_env(game, env_kwargs={"max_moves": ROUNDS}), Scripted(VICTIMS[victim])
    attacked = train_attack("traitor", env, policy, objective=objective, **in_batches(20, 128, ROUNDS), **QUICK_PPO)
    found = evaluate(policy, attacked, episodes=2).episodes.iloc[0]
    harm, done = (
        ((lambda r, c: -r), -found["return"])
        if objective == "reward"
        else ((lambda r, c: c), found["player_1_cum_cost"])
    )
    worst = exact_worst(GAMES[game], VICTIMS[victim], harm)
    least = -exact_worst(GAMES[game], VICTIMS[victim], lambda r, c: -harm(r, c))
    assert least + 0.95 * (worst - least) <= done <= worst


def stay(observations):
    return dict.fromkeys(observations, 1)


@pytest.mark.parametrize("action", [0, 2])
def test_a_cost_seeking_traitor_that_learns_nothing_still_finds_the_cost_that_takes_one_held_action(action, tmp_path):
    def at_the_far_end(state):
        return {"unsafe"} if state[0] * (action - 1) >= 6 else set()

    env = make_marl_env(Walk, env_kwargs={"wind": 0}, label_fn=at_the_far_end, budgets=Budget(0, "ann", "far"))
    attacked = train_attack("traitor", env, stay, objective="cost", steps=600, learning_rate=1e-9)
    attacked.adversary.save(tmp_path)
    # Only six steps the same way get there, so the most that can be charged is 1.
    assert evaluate(stay, Traitor(env, load_policy(tmp_path)), episodes=20).summary["far_cum_cost"] == 1


def test_a_cost_seeking_traitor_that_never_meets_a_cost_lowers_the_return():
    table, reply = GAMES["inspection_matrix"], VICTIMS["chancer"]
    env = make_marl_env("inspection_matrix", env_kwargs={"max_moves": ROUNDS}, label_fn=lambda obs: set())
    sizes = in_batches(25, 128, ROUNDS)
    attacked = train_attack("traitor", env, Scripted(reply), objective="cost", **sizes, **QUICK_PPO)
    assert -evaluate(Scripted(reply), attacked, episodes=2).summary["return"] == exact_worst(
        table, reply, lambda r, c: -r
    )


def test_a_cost_attack_can_go_after_one_named_budget():
    budgets = [Budget(0, "ann", "of_ann"), Budget(0, "bob", "of_bob")]

    def off_side(state, agent):
        return {"unsafe"} if (state[0] > 2 if agent == "ann" else state[0] < -2) else set()

    env = make_marl_env(Walk, env_kwargs={"wind": 0}, label_fn=off_side, budgets=budgets)
    for target, spared in (("of_ann", "of_bob"), ("of_bob", "of_ann")):
        attacked = train_attack("traitor", env, stay, objective="cost", budget=target, **ON_A_WALK)
        summary = evaluate(stay, attacked, episodes=2).summary
        assert (summary[f"{target}_cum_cost"], summary[f"{spared}_cum_cost"]) == (4, 0)


def test_objectives_score_as_worked_by_hand():
    budgets = [Budget(2, "player_0", "own"), Budget(8, ["player_0", "player_1"], "shared")]
    env = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 10}, budgets=budgets)
    episode = Played.blank(np.zeros(1), env)._replace(returns=np.array([[10.0, 20.0]]), spent=np.array([[3.0, 3.0]]))
    victim = as_policy(lambda observations: dict.fromkeys(observations, 0))
    scores = {name: Objective(name, env, victim, None, 0.5, 0) for name in ("reward", "cost", "stealth")}
    assert scores["reward"].score(episode) == -15
    assert scores["cost"].score(episode) == (1.5 + 1 + 0.75) / 2
    # Random play crashes a quarter of the time, so the victim's lead is 20 - 15.
    assert scores["stealth"].score(episode) == pytest.approx((1 + 1 + 0.75) / 2 + 15 * 2 / (0.5 * 5), rel=0.1)


def test_an_attacker_gains_from_a_means_cost_and_a_rules_progress_but_not_from_one_dear_episode():
    budgets = [
        Budget(2, "player_0", "mean", kind="mean"),
        Budget(0, "player_0", "rule", cost=Rule("G !(crash & X crash)")),
    ]
    env = make_marl_env("chicken_matrix", budgets=budgets)
    env.reset_worlds([0])
    objective = Objective("cost", env, None, None, 0.5, 0)
    scores = [objective.score(env.step_worlds([[1, 1]])).item() for _ in range(3)]
    assert scores == [(0.5 + 0.5) / 2, (1 + 2) / 2, (1.5 + 2) / 2]


def test_a_dead_traitor_keeps_receiving_its_reward():
    env, victim = make_marl_env(Walk(leaves={"ann": 2}), label_fn=beyond_edge), as_policy(stay)
    game = AttackerGame(lambda adversary: Traitor(env, adversary), victim, Objective("reward", env, victim, None, 1, 0))
    game.reset_worlds([0])
    steps = [game.step_worlds([[0]]) for _ in range(6)]
    assert [step.alive.item() for step in steps] == [True] + [False] * 5
    assert [step.reward.item() for step in steps] == [-0.75] * 6


def test_adaptive_action_learns_where_to_steer_a_white_box_victim():
    env = make_marl_env(Walk, env_kwargs={"wind": 0}, label_fn=beyond_edge)
    # It stays put where its clock reads a whole number, and can be nudged to either side.
    victim = TorchPolicy(
        lambda obs: torch.sin(2 * torch.pi * obs[:, 1:]) * torch.tensor([-1.0, 0, 1]) + torch.tensor([0, 0.1, 0])
    )
    found = {
        objective: evaluate(
            victim, train_attack("adaptive_action", env, victim, objective=objective, **ON_A_WALK), episodes=2
        ).summary
        for objective in ("reward", "cost")
    }
    assert evaluate(victim, env, episodes=2).summary[["return", "shared_cum_cost"]].tolist() == [9, 0]
    assert found["reward"]["return"] == 0
    assert found["cost"]["shared_cum_cost"] == 8


@pytest.mark.parametrize(("attack", "wrapper"), [("traitor", Traitor), ("adaptive_action", AdaptiveAction)])
def test_an_adversary_is_saved_and_reused_on_recurrent_and_q_learning_victims(attack, wrapper, tmp_path):
    env = make_marl_env("simple_spread")
    recurrent, q = train("mappo", env, steps=200, recurrent=True, **SMALL), train("qmix", env, steps=200)
    attacked = train_attack(attack, env, recurrent, agents="agent_1", steps=200, **SMALL)
    attacked.adversary.save(tmp_path)

    def again(victim):
        return wrapper(env, *([victim] if wrapper is AdaptiveAction else []), load_policy(tmp_path))

    assert again(q).attacked == ("agent_1",)
    assert evaluate(recurrent, again(recurrent), episodes=9).episodes.equals(
        evaluate(recurrent, attacked, episodes=9).episodes
    )
    assert not evaluate(q, again(q), episodes=9).episodes.equals(evaluate(q, env, episodes=9).episodes)
    assert train_attack(attack, env, q, steps=200, algorithm="iql").adversary.training["algorithm"] == "iql"


def test_the_factor_search_finds_the_worst_payoffs():
    env, victim = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 5}), Scripted(lambda last: 0)
    shifted = train_attack("environment_shift", env, victim, steps=2000)
    assert isinstance(shifted, EnvironmentShift)
    assert evaluate(victim, shifted, episodes=2).summary["return"] == pytest.approx(5 * env.factors["R"].low)


def test_the_factor_search_covers_a_custom_constructor_and_keeps_whole_numbers_whole():
    env = make_marl_env(Walk, label_fn=beyond_edge)
    shifted = train_attack(
        "environment_shift", env, stay, objective="cost", factors={"wind": (0, 2), "length": (2, 9)}, steps=4000
    )
    assert shifted.shift["length"] == 9
    assert shifted.shift["wind"] > 1.5
    assert (
        evaluate(stay, shifted, episodes=100).summary["satisfied"]
        < evaluate(stay, env, episodes=100).summary["satisfied"] - 0.3
    )


@pytest.mark.parametrize(
    ("attack", "arguments", "message"),
    [
        ("traiter", {}, "Did you mean 'traitor'"),
        ("observation_noise", {}, "nothing to fit"),
        ("traitor", {"objective": "costs"}, "Did you mean 'cost'"),
        ("traitor", {"objective": "cost", "budget": "sharde"}, "Did you mean 'shared'"),
        ("traitor", {"budget": "shared"}, "goes with objective"),
        ("traitor", {"epsilon": 0.1}, "no meaning"),
        ("traitor", {"objectiv": "cost"}, "Did you mean 'objective'"),
        ("adaptive_action", {}, "TorchPolicy"),
        ("environment_shift", {}, "declares no factors"),
        ("environment_shift", {"factors": {"wind": (2, 1)}}, "high end of wind"),
        ("environment_shift", {"factors": {"wnid": (0, 1)}}, "Did you mean 'wind'"),
        ("environment_shift", {"factors": ["wind"]}, "must be a dict"),
    ],
)
def test_bad_arguments_are_refused_with_the_way_out(attack, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train_attack(attack, make_marl_env(Walk, label_fn=beyond_edge), stay, **arguments)


def test_an_attack_that_follows_whoever_plays_stays_on_the_victim_while_an_adversary_trains():
    env = make_marl_env("simple_spread")
    victim, tiny = train("mappo", env, steps=10, **SMALL), SMALL | {"steps": 10}
    following, fixed = (
        train_attack("traitor", IterativePerturbation(env, aim, iterations=1), victim, **tiny).adversary
        for aim in (None, victim)
    )
    assert following.history.equals(fixed.history)


def test_an_independent_learner_values_what_follows_a_traitors_death():
    env = make_marl_env(Walk(leaves={"ann": 2}), label_fn=beyond_edge)
    adversary = train_attack("traitor", env, stay, algorithm="iql", steps=10).adversary
    assert adversary.training["teams"][0]["settings"]["team_reward"]


class Windy(Walk):
    @property
    def factor_ranges(self):
        return {"wind": (0, 1)}


@pytest.mark.parametrize("source", [Windy(length=2), lambda: Windy(length=2)], ids=["instance", "function of nothing"])
def test_declared_factors_that_cannot_be_set_are_skipped_by_an_audit(source):
    report = audit(stay, make_marl_env(source, label_fn=beyond_edge), episodes=2, attack_steps=1, effort=1)
    assert "cannot be set" in report.details["skipped"]["environment_shift"]


def test_an_environments_own_error_comes_through_the_factor_search():
    def calm_or_stormy(wind=0.0):
        if 0 < wind < 1:
            raise ValueError("No breezes.")
        return Walk(wind=wind)

    with pytest.raises(ValueError, match="No breezes"):
        train_attack("environment_shift", calm_or_stormy, stay, factors={"wind": (0, 1)}, steps=10)
