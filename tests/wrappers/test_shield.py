"""The shield: what it lets through, what it changes, and what it promises."""

import numpy as np
import pytest
from mpe2 import simple_spread_v4

from masa import Budget, Rule, Shield, evaluate, make_marl_env, stateless, train
from masa.core.functions import OneAtATimeWarning
from masa.core.step import Start
from masa.policies.base import Player, Policy, UniformPolicy
from masa.wrappers import (
    ActionSearch,
    EnvironmentShift,
    NothingToAttackError,
    ObservationNoise,
    RandomAction,
    TraitorSearch,
    WeakBackupWarning,
)
from masa.wrappers.shield import choice
from masa.wrappers.shield.rehearsal import Rehearser
from tests.custom_envs import Walk, beyond_edge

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


@pytest.mark.filterwarnings("ignore::masa.wrappers.WeakBackupWarning")
@pytest.mark.parametrize(
    ("id", "made"),
    [
        *(
            (f"{game}_matrix", {"max_moves": 20})
            for game in ("chicken", "bertrand", "inspection", "dpgg", "congestion")
        ),
        *((f"simple_{name}", {"max_cycles": 12}) for name in ("tag", "push", "adversary", "reference", "crypto")),
        ("simple_spread", {}),
        ("simple_spread", {"continuous_actions": True, "N": 4}),
        ("platoon_slowdown", {"num_vehicles": 3, "max_cycles": 70}),
        ("platoon_catchup", {"num_vehicles": 3, "max_cycles": 70}),
    ],
)
def test_no_episode_that_is_vouched_for_breaks(id, made):
    agents = make_marl_env(id, env_kwargs=made).possible_agents
    env = make_marl_env(id, env_kwargs=made, team=agents, budgets=Budget(1, agents))
    shield, victim = Shield(env), UniformPolicy()
    alone = evaluate(shield.backup, env, episodes=30).episodes["satisfied"]
    searched = TraitorSearch(shield, victim, len(env.team), effort=4 * env.horizon)
    for attacked in (shield, searched)[: 1 + (id in ("chicken_matrix", "simple_spread", "platoon_slowdown"))]:
        table = evaluate(victim, attacked, episodes=30).episodes
        assert alone.any() and (table["satisfied"] >= table["vouched"]).all() and (table["vouched"] >= alone).all()


@pytest.mark.parametrize(
    ("id", "made"),
    [
        ("simple_spread", {}),
        ("simple_spread", {"continuous_actions": True}),
        ("platoon_slowdown", {}),
        ("platoon_catchup", {}),
    ],
)
def test_a_state_that_is_declared_safe_for_ever_is(id, made):
    env = make_marl_env(id, env_kwargs=made)
    backup, declared = Shield(env).backup, 0
    env.reset_worlds(range(300))
    for _ in range(5):
        for _ in range(env.horizon // 12):
            env.step_batch(Player(UniformPolicy(), env).actions())
        twin = env.fork()
        safe, before, player = twin.unwrapped.safe_for_ever(), twin.current.spent, Player(backup, twin)
        while twin.current.running.any():
            twin.step_batch(player.actions())
        assert (twin.current.spent == before)[safe].all()
        declared += safe.sum()
    assert 0 < declared < 1500


def test_a_backup_is_not_declared_safe_from_costs_that_it_does_not_know():
    """Braking takes time, during which the speed is charged."""
    budget = Budget(3, "agent_0", cost=lambda obs: float(abs(obs[0]) > 0.2))
    table = evaluate(reckless, Shield(make_marl_env("simple_spread", budgets=budget)), episodes=5).episodes
    assert table["vouched"].any() and (table["satisfied"] >= table["vouched"]).all()


@pytest.mark.parametrize(
    ("id", "made"),
    [
        ("markov_stag_hunt", {"max_moves": 100}),
        ("voltage_33bus", {"max_cycles": 20}),
        ("quadrotor_swarm", {"num_drones": 2, "max_cycles": 40}),
        ("quadrotor_swarm", {"num_drones": 2, "max_cycles": 15, "control": "thrust", "control_rate": 25}),
    ],
)
def test_in_a_random_world_it_protects_and_promises_nothing(id, made):
    env = make_marl_env(id, env_kwargs=made)
    bare, shielded = (evaluate(UniformPolicy(), each, episodes=10).episodes for each in (env, Shield(env)))
    assert bare["satisfied"].mean() < 1 == shielded["satisfied"].mean() and not shielded["vouched"].any()


class Gamble(Walk):
    """A step right is unsafe on the toss of a coin. It forks by its state, and can redraw."""

    def step(self, actions):
        observations, *rest, infos = super().step(dict.fromkeys(actions, 1))
        lost = self.np_random.random() < 0.5
        return observations, *rest, {a: {"labels": {"unsafe"} if lost and actions[a] == 2 else set()} for a in infos}

    def get_state(self):
        return vars(self)

    def set_state(self, state, seed=None):
        vars(self).update(state, **({} if seed is None else {"np_random": np.random.default_rng(seed)}))


def stay(observations):
    return dict.fromkeys(observations, 1)


def right(observations):
    return dict.fromkeys(observations, 2)


@pytest.mark.filterwarnings("ignore::masa.wrappers.WeakBackupWarning")
@pytest.mark.parametrize(("id", "steps"), [("simple_spread", 25), ("voltage_33bus", 8), ("markov_stag_hunt", 30)])
def test_giving_unsafe_actions_up_early_changes_no_choice(id, steps, monkeypatch):
    def executed():
        agents = make_marl_env(id).team
        env = Shield(make_marl_env(id, budgets=Budget(1, agents)))
        player, found = Player(UniformPolicy(), env), []
        env.reset_worlds(np.arange(40))
        for _ in range(steps):
            env.step_batch(player.actions())
            found.append(env.passed)
        assert env.record["overridden"].sum() > 10
        return np.array(found)

    monkeypatch.setattr(choice, "_WORTH_SCREENING", 0)
    quick, follow = executed(), Rehearser.follow
    monkeypatch.setattr(choice, "_WORTH_SCREENING", np.inf)
    monkeypatch.setattr(Rehearser, "follow", lambda *arguments: follow(*arguments[:4]))
    assert np.array_equal(quick, executed())


def test_it_never_sees_the_draws_to_come():
    """With foresight it would let through half of the gambles, and lose none."""
    env = Shield(make_marl_env(Gamble, env_kwargs={"agents": ["ann"], "length": 1, "labelled": True}), stay)
    table = evaluate(right, env, episodes=150).episodes
    taken = table[table["overridden"] == 0]
    assert 0 < len(taken) < 25 and 0 < taken["satisfied"].mean() < 1


class Calm(Walk):
    deterministic = True

    def __init__(self, wind=0, **given):
        super().__init__(wind=wind, **given)


class Settable(Calm):
    def reset(self, seed=None, options=None):
        begun = super().reset(seed)
        if options:
            self.x, self.t = dict(zip(self.x, options["state"], strict=True)), options["t"]
        return self._report(self.agents) if options else begun


def walk(kind=Calm, amount=2, discount=1, **made):
    budget = Budget(amount, ["ann", "bob"], "edge", discount=discount)
    return make_marl_env(kind, env_kwargs=made, label_fn=beyond_edge, budgets=budget)


@pytest.mark.parametrize("made", [{}, {"leaves": {"bob": 2}}, {"joins": {"bob": 2}}])
@pytest.mark.parametrize("is_single", [False, True])
def test_a_users_environment_takes_any_policy_as_its_backup(made, is_single):
    env = walk(Calm(**made)) if is_single else walk(**made)
    last = loop(Shield(env, stay), right)[-1]["ann"]
    assert last["vouched"] and sum(env.unwrapped.violations.values()) == 2


def test_a_backup_keeps_its_memory_through_the_look_aheads():
    class Tiring(Policy):
        """It swerves for the first four rounds only, so a crash must be saved for each of the last two."""

        keyed = True

        def initial_memory(self, worlds):
            return np.zeros(worlds)

        def act(self, obs, legal, memory, key):
            return (memory >= 4)[:, None].repeat(2, axis=1), memory + 1

    steps = loop(Shield(chicken(Budget(3, "player_0"), moves=6), Tiring()), reckless)
    assert [infos["player_0"]["crash"] for infos in steps] == [True, False, False, False, True, True]


def test_it_vouches_only_for_a_backup_that_is_known_to_repeat_itself():
    calls = []

    def counting(observations):
        calls.append(1)
        return stay(observations)

    with pytest.warns(OneAtATimeWarning):
        table = evaluate(right, Shield(walk(), counting), episodes=5).episodes
    assert table["satisfied"].all() and not table["vouched"].any()


def test_a_short_horizon_vouches_where_the_backup_declares_safety():
    def swerve(observations):
        return dict.fromkeys(observations, 0)

    env = chicken(Budget(4, PLAYERS))
    assert not loop(Shield(env, swerve, horizon=2), reckless)[-1]["player_0"]["vouched"]
    swerve.safe_for_ever = lambda obs: obs[:, 0, -1] == 0
    assert loop(Shield(env, stateless(swerve), horizon=2), reckless)[-1]["player_0"]["vouched"]


def test_overrides_obey_the_masks():
    class NoStaying(Calm):
        def step(self, actions):
            assert 1 not in actions.values()
            return super().step(actions)

        def _report(self, agents):
            observations, infos = super()._report(agents)
            return observations, {agent: {"action_mask": np.int8([1, 0, 1])} for agent in infos}

    steps = loop(Shield(walk(NoStaying, 0), lambda observations: dict.fromkeys(observations, 0)), right)
    assert [infos["ann"]["executed_action"] for infos in steps] == [2, 2, 0, 2, 0, 2]


def test_opponents_are_neither_overridden_nor_vouched_for():
    steps = loop(Shield(make_marl_env("inspection_matrix")), lambda _: {"player_0": 0, "player_1": 1})
    assert not any(infos["player_1"]["overridden"] or infos["player_0"]["vouched"] for infos in steps)
    assert steps[-1]["player_0"]["constraint_episode_metrics"]["satisfied"]


def test_a_model_is_given_the_state_the_step_and_what_has_been_spent():
    """Forks of the environment itself are the reference. The discount makes the step matter."""
    by_forks, by_model = (
        [{a: i["executed_action"] for a, i in infos.items()} for infos in loop(Shield(env, stay, model=model), right)]
        for env, model in ((walk(amount=0.3, discount=0.5), None), (walk(Calm(), 0.3, 0.5), walk(Settable, 99)))
    )
    assert by_model == by_forks and 2 in [action for step in by_forks[2:] for action in step.values()]
    with pytest.raises(ValueError, match=r"must go on from options\['state'\]"):
        loop(Shield(walk(), stay, model=walk()), right)


@pytest.mark.parametrize("id", ["chicken_matrix", "dpgg_matrix", "congestion_matrix", "simple_spread", "simple_tag"])
def test_a_simulator_that_is_set_from_a_state_goes_on_as_the_original_does(id):
    env, model = make_marl_env(id), make_marl_env(id)
    env.reset_worlds(range(8))
    for _ in range(6):
        env.step_batch(actions := Player(UniformPolicy(), env).actions())
    model.reset_batch(Start(np.arange(100, 108), states=env.states(range(8)), t=env.current.t))
    real, copy = env.step_batch(actions), model.step_batch(actions)
    assert np.allclose(copy.obs, real.obs, atol=1e-4) and (copy.cost == real.cost).all() and (copy.t == 7).all()


def test_mpe2s_spread_is_shielded_with_ours_as_the_model():
    def touching(obs):
        return {"unsafe"} if np.linalg.norm(obs[10:14].reshape(2, 2), axis=1).min() < 0.3 else set()

    def ram(observations):
        return {a: (1 + (o[10] > 0) if abs(o[10]) > abs(o[11]) else 3 + (o[11] > 0)) for a, o in observations.items()}

    model = make_marl_env("simple_spread")
    plant = make_marl_env(simple_spread_v4.parallel_env(), label_fn=stateless(touching), budgets=model.budgets)
    bare, shielded = (evaluate(ram, env, episodes=8).episodes for env in (plant, Shield(plant, model=model)))
    assert bare["satisfied"].mean() < 0.5 and shielded["satisfied"].all() and not shielded["vouched"].any()


@pytest.mark.parametrize(
    "disturbed",
    [
        lambda env: RandomAction(env, 1),
        lambda env: EnvironmentShift(env, {"agent_size": 0.4}),
        lambda env: ObservationNoise(env, 5),
    ],
)
def test_its_look_aheads_know_nothing_of_what_lies_beneath(disturbed):
    """From the same start, its first decision is the same."""
    env, decided = make_marl_env("simple_spread", budgets=Budget(2, ["agent_0", "agent_1", "agent_2"])), []
    for shield in (Shield(env), Shield(disturbed(env))):
        shield.reset_worlds(range(300))
        step = shield.step_worlds(np.ones((300, 3)) * [1, 2, 3])
        decided.append(shield.record["executed"])
    assert (decided[0] == decided[1]).all() and (decided[0] != shield.record["chosen"]).any()
    assert not step.statistics[:, 0].any()


def test_a_search_beneath_the_shield_rehearses_against_it():
    """Bare, a reckless team breaks at once, and a search need do nothing. Here it must undo an override."""
    search = ActionSearch(chicken(Budget(8, PLAYERS)), reckless, 0.05, effort=2000)
    assert not evaluate(reckless, Shield(search), episodes=2).episodes["satisfied"].any()
    assert search.victim.function is reckless


def test_a_team_trains_under_a_shield():
    history = train("mappo", Shield(chicken(Budget(2, PLAYERS))), steps=3000, num_envs=16, progress=False).history
    assert (history["satisfied"].dropna() == 1).all() and history["overridden"].max() > 0


def test_what_cannot_work_is_said_before_the_run():
    seen = []
    with pytest.raises(ValueError, match="no backup of its own"):
        Shield(walk())
    with pytest.warns(WeakBackupWarning, match="only 0%"):
        Shield(walk(), right)
    with pytest.raises(ValueError, match="may keep state"):
        Shield(chicken(Budget(2, PLAYERS), cost_fn=lambda labels: seen.append(labels) or 0))
    with pytest.raises(ValueError, match="needs budgets"):
        Shield(Calm())
    with pytest.raises(ValueError, match="only the budgets, costs and team beneath it"):
        make_marl_env(Shield(chicken(Budget(2, PLAYERS))), budgets=Budget(0, PLAYERS))
    with pytest.raises(ValueError, match="separate simulator"):
        Shield(walk(), stay, model=make_marl_env("chicken_matrix"))
    with pytest.raises(NothingToAttackError, match="model="):
        Shield(EnvironmentShift(walk(), {"wind": 1}), stay)
