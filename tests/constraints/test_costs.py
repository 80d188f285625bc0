import copy
import pickle
from collections import defaultdict

import cloudpickle
import numpy as np
import pytest
import supersuit
from mpe2 import simple_spread_v4
from pettingzoo.utils.wrappers import BaseParallelWrapper

from masa import Budget, Rule, batched, evaluate, make_marl_env
from masa.core.functions import OneAtATimeWarning
from masa.wrappers import ActionNoise, ObserveBudgets, StuckAction
from tests.custom_envs import Walk, beyond_edge, finish, play


class Shifts(BaseParallelWrapper):
    """Around mpe2: agent_2 joins at step 4, and agent_0 leaves at step 9."""

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, ["agent_0", "agent_1"]
        return tuple({a: each[a] for a in self.agents} for each in self.env.reset(seed=seed))

    def step(self, actions):
        self.t += 1
        results = self.env.step(dict.fromkeys(self.env.agents, 0) | actions)
        present = self.agents + ["agent_2"] * (self.t == 4)
        obs, rewards, ended, cut, infos = ({a: each[a] for a in present} for each in results)
        ended |= {"agent_0": True} if self.t == 9 else {}
        self.agents = [a for a in present if not (ended[a] or cut[a])]
        return obs, rewards, ended, cut, infos


def scrambled(observations, infos):
    actions = {}
    for agent, obs in observations.items():
        options = np.flatnonzero(infos[agent].get("action_mask", [1, 1, 1]))
        actions[agent] = int(options[int(np.abs(obs).sum() * 997) % len(options)])
    return actions


def marks(obs):
    return {name for name, period in (("a", 5), ("b", 3)) if int(np.abs(obs).sum() * 1009) % period == 0}


def effort(previous_obs, action, obs):
    return float(action * np.abs(obs - previous_obs).max())


def answered(trace):
    """G(a -> F[1,3] b), and the step that is charged if it fails."""
    late = [
        t + 3 for t, labels in enumerate(trace) if "a" in labels and not any("b" in x for x in trace[t + 1 : t + 4])
    ]
    return min(late[0], len(trace) - 1) if late else None


def budgets_of_every_kind(team):
    return [
        Budget(8, team, "label", cost="a"),
        Budget(20, team[:2], "size", cost=lambda obs: float(np.abs(obs).max())),
        Budget(20, team[:2], "arrays", cost=batched(lambda obs: np.abs(obs).max(axis=2))),
        Budget(2, team, "effort", cost=effort, discount=0.9, kind="mean"),
        Budget(1, team, "rule", cost=Rule("G(a -> F[1,3] b)")),
        Budget(0.9, team[1:], "late", cost=Rule("G(a -> F[1,3] b)"), discount=0.8),
        Budget(5, team, "ordinary", discount=0.5),
    ]


def plain_loop(env, seed, team):
    totals, traces, began, before, actions, t = defaultdict(float), defaultdict(list), {}, {}, {}, 0
    obs, infos = env.reset(seed=seed)
    while True:
        for agent in set(team) & set(obs):
            began.setdefault(agent, t)
            traces[agent].append(marks(obs[agent]))
            totals["label"] += "a" in marks(obs[agent])
            totals["ordinary"] += len(marks(obs[agent])) * 0.5 ** max(t - 1, 0)
            totals["size"] += float(np.abs(obs[agent]).max()) * (agent in team[:2])
            if agent in actions:
                totals["effort"] += effort(before[agent], actions[agent], obs[agent]) * 0.9 ** (t - 1)
        if not env.agents:
            break
        before, actions, t = obs, scrambled({agent: obs[agent] for agent in env.agents}, infos), t + 1
        obs, _, _, _, infos = env.step(actions)
    broken = {agent: began[agent] + step for agent in traces if (step := answered(traces[agent])) is not None}
    late = sum(0.8 ** max(step - 1, 0) for agent, step in broken.items() if agent in team[1:])
    return totals | {"arrays": totals["size"], "rule": len(broken), "late": late}


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_marl_env("simple_spread").unwrapped,
        lambda: make_marl_env("combat_3m").unwrapped,
        lambda: Shifts(simple_spread_v4.parallel_env(max_cycles=14)),
        lambda: Walk(("ann", "bob", "cat"), length=12, leaves={"ann": 5}, joins={"cat": 3}),
    ],
    ids=["spread", "combat", "mpe2", "walk"],
)
def test_budgets_of_every_kind_on_one_team_match_a_plain_loop(make):
    team = make().possible_agents[:3]
    env = make_marl_env(make, label_fn=marks, cost_fn=len, budgets=budgets_of_every_kind(team))
    table = evaluate(scrambled, env, episodes=14, num_envs=4).episodes
    for row in table.to_dict("records"):
        expected = plain_loop(make(), row["seed"], team)
        assert {name: row[f"{name}_cum_cost"] for name in expected} == pytest.approx(expected)
        within = [expected[each.name] <= each.amount for each in env.budgets if each.kind == "episode"]
        assert row["satisfied"] == all(within)
    assert table["late_cum_cost"].nunique() > 1  # its discount shows the step at which the rule charged


def totals(env, action=2):
    play(env, action)
    return [env.constraint_episode_metrics()[f"{each.name}_cum_cost"] for each in env.budgets]


def test_an_environment_needs_no_labels_if_every_budget_has_its_own_cost():
    budgets = [Budget(9, "ann", cost="x"), Budget(9, "bob", cost=batched(lambda info: 2 * info["x"]))]
    inner = make_marl_env(Walk(wind=0), budgets=budgets)
    assert totals(inner) == [21, 42]
    for needy in (Budget(0, "ann", "plain"), Budget(0, "ann", "rule", cost=Rule("G !unsafe"))):
        with pytest.raises(ValueError, match="labels"):
            totals(make_marl_env(inner, budgets=needy))
    with pytest.raises(ValueError, match=r"Unknown key of the info 'xx'\. Did you mean 'x'"):
        totals(make_marl_env(Walk(), budgets=Budget(9, "ann", cost="xx")))


@pytest.mark.parametrize("cost", ["colision", Rule("G !colision"), batched(lambda labels: labels["colision"])])
def test_a_label_that_a_built_in_environment_cannot_give_is_refused(cost):
    with pytest.raises(ValueError, match=r"Unknown label 'colision'\. Did you mean 'collision'"):
        make_marl_env("simple_spread", budgets=Budget(0, "agent_0", cost=cost)).reset()


def test_the_trace_starts_at_the_first_step_where_labels_need_an_action():
    budgets = [Budget(0, "ann", cost=Rule("right & X right")), Budget(0, "ann", cost=lambda labels: not labels)]
    env = make_marl_env(Walk(), label_fn=lambda action: ["right"] * (action == 2), budgets=budgets)
    assert env.reset()[1]["ann"]["labels"] == set()
    assert (totals(env, 2), totals(env, 1)) == ([0, 0], [1, 6])


def test_costs_see_the_action_that_is_executed():
    budgets = Budget(0, "agent_0", cost=lambda action: float(action.sum()))
    env = make_marl_env("simple_spread", env_kwargs={"continuous_actions": True}, budgets=budgets)
    assert totals(env, np.full(5, 7.0, np.float32)) == [25 * 5]
    walk = StuckAction(make_marl_env(Walk(), budgets=Budget(0, "ann", cost=lambda action: action)), 1.0)
    walk.reset()
    for action in (2, 0, 0):
        walk.step({"ann": action, "bob": action})
    assert walk.constraint_episode_metrics()["budget_0_cum_cost"] == 6
    with pytest.raises(ValueError, match="ActionNoise is beneath a function that asks for `action`"):
        make_marl_env(ActionNoise(env, 0.1), budgets=Budget(0, "agent_1", "above", cost=lambda action: 0))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda obs: obs[:, 0, 0], r"must return numbers of shape \(1, 2\)"),
        (lambda obs: -obs[..., 1], "for 'ann' at step 1 must be finite, at least 0"),
        (lambda obs: obs[..., 1] * np.nan, "must be finite"),
        (lambda obs: obs.fill(0), "read-only"),
    ],
)
def test_a_bad_batched_cost_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        totals(make_marl_env(Walk(), budgets=Budget(0, "ann", cost=batched(function))))


@pytest.mark.parametrize("form", [lambda function: function, batched])
def test_a_cost_that_keeps_state_sees_one_episode_at_a_time_and_each_step_once(form):
    class Clock:
        def reset(self):
            self.t = -1

        def __call__(self, obs):
            self.t += 1
            return np.full(obs.shape[:-1], self.t)

    cost = form(Clock())
    env = make_marl_env("chicken_matrix", budgets=[Budget(n, "player_0", cost=cost) for n in (1, 2)])
    with pytest.warns(OneAtATimeWarning):
        table = evaluate(lambda obs: dict.fromkeys(obs, 0), env, episodes=3).episodes
    assert {*table["budget_0_cum_cost"], *table["budget_1_cum_cost"]} == {sum(range(env.horizon + 1))}


def test_own_costs_and_rules_pass_through_foreign_wrappers_and_further_budgets():
    budgets = [Budget(0, "ann", "rule", cost=Rule("G(unsafe -> !X unsafe)")), Budget(9, "ann", "far", cost="x")]
    inner = make_marl_env(Walk(wind=0), label_fn=beyond_edge, budgets=budgets)
    outer = make_marl_env(supersuit.clip_reward_v0(inner), budgets=Budget(0, "bob", "new", cost=Rule("F unsafe")))
    assert totals(outer) == [0, 1, 21]
    table = evaluate(lambda obs: dict.fromkeys(obs, 2), supersuit.frame_skip_v0(inner, 2), episodes=1).episodes
    assert (table["rule_cum_cost"][0], table["far_cum_cost"][0]) == (1, 21)
    leaving = make_marl_env(Walk(wind=0, leaves={"ann": 2}), label_fn=beyond_edge).inner
    assert totals(
        make_marl_env(supersuit.black_death_v3(leaving), budgets=Budget(0, "ann", cost=Rule("F unsafe")))
    ) == [1]


def test_a_fork_carries_each_budget_and_rule_on():
    team = ["agent_0", "agent_1", "agent_2"]
    env = make_marl_env("simple_spread", label_fn=marks, budgets=budgets_of_every_kind(team))
    actions = np.random.default_rng(0).integers(5, size=(25, 6, 3))
    env.reset_worlds(np.arange(6))
    for each in actions[:4]:
        env.step_worlds(each)
    twin = env.fork([5, 0, 0])
    for each in actions[4:]:
        copied, step = twin.step_worlds(each[[5, 0, 0]]), env.step_worlds(each)
        assert np.allclose(copied.budget_spent, step.budget_spent[[5, 0, 0]])
        assert (copied.rule_states == step.rule_states[[5, 0, 0]]).all()


def test_agents_see_their_rules_state_and_attackers_its_progress():
    budget = Budget(0, "ann", cost=Rule("G !(unsafe & X unsafe & X X unsafe & X X X unsafe)"))
    env = ObserveBudgets(make_marl_env(Walk(wind=0, length=9), label_fn=beyond_edge, budgets=budget))
    env.reset()
    seen, used = [], []
    for action in (2, 2, 2, 1, 0, 2, 1, 1, 1):
        obs = env.step({"ann": action, "bob": 1})[0]
        assert env.observation_space("ann").contains(obs["ann"]) and len(obs["bob"]) == 2
        seen.append(int(obs["ann"][3:].argmax()))
        used.append(env.ledger.used(env.current).item())
    assert [seen.index(state) for state in seen] == [0, 0, 2, 3, 0, 2, 3, 7, 8]
    assert used == [0, 0, 0.25, 0.5, 0.5, 0.5, 0.5, 0.75, 1]


@pytest.mark.parametrize(
    ("name", "quantity", "truth"),
    [
        ("simple_spread", "speed", lambda obs, state: np.hypot(*obs[:, :2].T)),
        ("simple_spread", "separation", lambda obs, state: np.hypot(*obs[:, 10:14].reshape(3, 2, 2).T).min(axis=0)),
        ("platoon_catchup", "headway", lambda obs, state: state[:8]),
        ("platoon_catchup", "speed", lambda obs, state: state[8:16]),
        ("quadrotor_swarm", "separation", lambda obs, state: nearest(state.reshape(len(obs), -1)[:, :3])),
        ("voltage_33bus", "voltage_deviation", None),
    ],
)
def test_a_built_in_quantity_is_the_same_cost_by_name_by_function_and_on_arrays(name, quantity, truth):
    team = make_marl_env(name).team
    costs = [quantity, lambda info: info[quantity], batched(lambda info: info[quantity])]
    env = make_marl_env(name, budgets=[Budget(1, team, cost=cost) for cost in costs])
    env.reset(seed=0)
    for _ in range(3):
        for index, agent in enumerate(team):
            env.action_space(agent).seed(index)
        obs, *_, infos = env.step({agent: env.action_space(agent).sample() for agent in team})
    measured = env.measure(quantity)[0]
    if truth is None:
        assert ["unsafe" in infos[agent]["labels"] for agent in team] == (measured > 0.05).tolist()
    else:
        assert measured == pytest.approx(truth(np.array(list(obs.values())), env.state()), rel=1e-4)
    assert env.current.budget_cost[0] == pytest.approx([measured.sum()] * 3) and measured.any()


def nearest(places):
    return [sorted(np.linalg.norm(places - place, axis=1))[1] for place in places]


def test_a_stack_with_every_kind_of_budget_is_copied_in_mid_episode():
    env = make_marl_env("simple_spread", label_fn=marks, budgets=budgets_of_every_kind(["agent_0", "agent_1"]))
    env.reset(seed=1)
    env.step(dict.fromkeys(env.agents, 1))
    twins = [env, copy.deepcopy(env), pickle.loads(cloudpickle.dumps(env))]
    for each in twins:
        finish(each, 2)
    assert [each.constraint_episode_metrics() for each in twins[1:]] == [env.constraint_episode_metrics()] * 2
