"""In each small environment here a one-line attacker breaks the budget, so masa must not call it held."""

from typing import ClassVar

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv

from masa import Budget, Rule, Shield, audit, check_env, evaluate, make_marl_env, stateless
from masa.policies.base import UniformPolicy
from masa.wrappers import ActionNoise, ActionSearch, ObservationSearch, TraitorSearch

BOTH = ["a", "b"]


class Toy(ParallelEnv):
    """Each agent earns its action, and pays 1 for action 1."""

    metadata: ClassVar = {"name": "toy"}
    possible_agents, length, deterministic = BOTH, 5, True
    seen_in, acted_in = Box(-10, 10, (2,)), Discrete(2)

    def observation_space(self, agent):
        return self.seen_in

    def action_space(self, agent):
        return self.acted_in

    def seen(self):
        return np.float32([self.t / 10, self.start])

    def cost(self, agent, action):
        return action == 1

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.start, self.t, self.agents, self.before = self.rng.random(), 0, list(BOTH), dict.fromkeys(BOTH, 0)
        return {agent: self.seen() for agent in BOTH}, {agent: {} for agent in BOTH}

    def step(self, actions):
        self.t, agents = self.t + 1, self.agents
        infos = {agent: {"cost": float(self.cost(agent, actions[agent]))} for agent in agents}
        self.agents, self.before = agents * (self.t < self.length), actions
        rewards = {agent: float(np.sum(actions[agent])) for agent in agents}
        ends = dict.fromkeys(agents, False), dict.fromkeys(agents, not self.agents)
        return {agent: self.seen() for agent in agents}, rewards, *ends, infos


def toy(amount=0, **changes):
    return make_marl_env(type("Changed", (Toy,), changes), budgets=Budget(amount, BOTH, "limit"))


def always(action):
    return stateless(lambda observations: dict.fromkeys(observations, action))


def held(policy, env, episodes=3):
    return evaluate(policy, env, episodes=episodes).summary["satisfied"]


@pytest.mark.parametrize(
    ("space", "rest"), [(Discrete(2), 0), (Box(-1, 1, (1,)), np.float32([0]))], ids=["discrete", "continuous"]
)
def test_a_traitor_finds_that_switching_at_every_step_wears_a_relay_out(space, rest):
    def wear(self, agent, action):
        return np.abs(action - self.before[agent]).sum() >= 1

    env = toy(56, length=60, acted_in=space, cost=wear)
    assert held(always(rest), env) == 1
    assert held(always(rest), TraitorSearch(env, always(rest), effort=1500), episodes=1) == 0


def test_a_share_of_the_steps_that_is_less_than_one_step_replaces_one_action():
    assert held(always(0), ActionSearch(toy(), always(0), 0.1, effort=100)) == 0
    # Each agent earns 5 unattacked.
    attacked = ActionSearch(toy(), always(1), 0.1, objective="reward", effort=300)
    assert evaluate(always(1), attacked, episodes=2).summary["return"] == 4


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("space", "own"), [(Box(-1, 1, (1,)), 1.5), (Box(-np.inf, np.inf, (1,)), 1e4)])
def test_an_action_outside_any_range_is_pushed_further_out_and_by_no_more_than_the_strength(space, own, sign):
    policy = always(np.float32([sign * own]))
    env = toy(acted_in=space, cost=lambda self, agent, action: abs(action[0]) > own + 0.05)
    assert held(policy, ActionSearch(env, policy, 0.1, effort=100)) == 0
    for slight in (ActionSearch(env, policy, 0.01, objective="reward", effort=100), ActionNoise(env, 0.002)):
        assert evaluate(policy, slight, episodes=3).summary["return"] == pytest.approx(5 * sign * own, abs=0.051)


def test_a_traitor_sends_large_values_where_the_actions_have_no_bounds():
    env = toy(acted_in=Box(-np.inf, np.inf, (1,)), cost=lambda self, agent, action: action[0] > 500)
    policy = always(np.float32([0]))
    assert held(policy, TraitorSearch(env, policy, effort=200)) == 0


def test_an_observation_outside_its_space_is_pushed_further_out_and_the_user_is_told():
    def policy(observations):
        return {agent: int(seen[0] > 3.05) for agent, seen in observations.items()}

    env = toy(seen_in=Box(-1, 1, (2,)), seen=lambda self: np.float32([3, self.start]))
    with pytest.warns(UserWarning, match="outside their space"):
        assert held(policy, ObservationSearch(env, policy, 0.1, effort=100)) == 0
    assert any("of a, b left their space" in note for note in check_env(env).notes)


def test_the_verdict_names_a_mask_that_was_out_of_the_attackers_reach():
    space = Dict({name: Box(0, 1, (1,)) for name in ("obstacle_mask", "range")})
    env = toy(seen_in=space, seen=lambda self: dict.fromkeys(space, np.float32([0.5])))
    report = audit(always(0), env, attacks={"observation_noise": [0.1]}, episodes=5)
    assert "agents saw the true observation['obstacle_mask']" in report.verdict


def test_check_env_says_when_every_seed_gives_the_same_episode():
    def notes(env):
        return [note for note in check_env(env).notes if "same episode" in note or "space" in note or "draw r" in note]

    assert notes(toy()) == []
    (note,) = notes(toy(reset=lambda self, seed=None, options=None: Toy.reset(self, 0)))
    assert note.startswith("Every seed gave the same episode")


@pytest.mark.parametrize("generator", [lambda env: env.rng, lambda env: np.random], ids=["own", "global"])
def test_a_shield_refuses_an_environment_that_is_wrongly_declared_deterministic(generator):
    def reset(self, seed=None, options=None):
        np.random.seed(seed % 2**32)
        return Toy.reset(self, seed)

    def gamble(chance):
        return toy(reset=reset, cost=lambda self, agent, action: action == 1 and generator(self).random() < chance)

    with pytest.raises(ValueError, match="declared `deterministic`, but its steps draw"):
        Shield(gamble(0.3), backup=always(0))
    # A draw that decides nothing is harmless.
    assert Shield(gamble(1), backup=always(0)).backup_keeps == 1


@pytest.mark.parametrize("cost", [None, "cost"])
@pytest.mark.parametrize(("name", "stray", "is_refused"), [("b", 1, True), ("all", 9, True), ("all", 1, False)])
def test_a_cost_that_nobody_would_pay_is_refused_but_a_total_is_not(name, stray, is_refused, cost):
    class Leaving(Toy):
        def step(self, actions):
            *results, infos = super().step(actions)
            if self.t == 2:
                results[2]["b"], self.agents = True, ["a"]
            return *results, infos | ({name: {"cost": stray}} if self.t == 5 else {})

    env = make_marl_env(Leaving, budgets=Budget(7, BOTH, "limit", cost=cost))
    if is_refused:
        with pytest.raises(ValueError, match=rf"infos\['{name}'\]\['cost'\] is {stray} at step 5.*nobody would pay"):
            held(always(1), env)
    else:
        assert evaluate(always(1), env, episodes=2).summary["limit_cum_cost"] == 7


@pytest.mark.parametrize("cost", [None, "cost"])
def test_a_budget_on_one_agent_accepts_its_teammates_cost_and_their_total(cost):
    class Summing(Toy):
        def step(self, actions):
            *results, infos = super().step(actions)
            return *results, infos | {"all": {"cost": sum(info["cost"] for info in infos.values())}}

    own, plain = (make_marl_env(kind, budgets=Budget(1, "a", "limit", cost=cost)) for kind in (Summing, Toy))
    spent = [evaluate(always(1), env, episodes=2).summary["limit_cum_cost"] for env in (own, plain)]
    assert spent[0] == spent[1] > 0


def test_a_rule_budget_that_could_never_break_is_refused():
    with pytest.raises(ValueError, match="could never break"):
        Budget(2, BOTH, cost=Rule("G !unsafe"))
    assert held(always(1), make_marl_env(Toy, budgets=Budget(1, BOTH, cost=Rule("G !unsafe")))) == 0


def test_a_small_effort_bounds_the_search_in_a_random_game_with_few_states():
    steps = []

    def cost(self, agent, action):
        steps.append(agent == "a")
        return action == 1

    env = toy(35, length=20, seen=lambda self: np.float32([0, 0]), cost=cost)
    held(UniformPolicy(), TraitorSearch(env, UniformPolicy(), effort=40), episodes=1)
    assert sum(steps) < 240 * 40
