"""The rules that all attacks obey."""

import functools

import numpy as np
import pytest
import supersuit
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from masa import evaluate, make_marl_env
from masa.policies import TorchPolicy
from masa.policies.base import UniformPolicy
from masa.wrappers import (
    ActionAttack,
    LabelledParallelEnv,
    ObservationAttack,
    ObservationNoise,
    RandomAction,
    RewardAttack,
)
from masa.wrappers.attack import NothingToAttackError
from tests.custom_envs import Echo, Walk, beyond_edge, play
from tests.wrappers.kit import ATTACKS, Always, attacked, chicken, kind_of, linear, parameters_of

ON_OBSERVATIONS, ON_REWARDS = (
    [attack for attack in ATTACKS if base in getattr(kind_of(attack), "__mro__", ())]
    for base in (ObservationAttack, RewardAttack)
)
AIMED = [attack for attack in ATTACKS if "agents" in parameters_of(attack)]
PUSHES = spaces.Box(-1, 1, (2,))


class Blind(ObservationAttack):
    def perturb(self, obs, turn):
        return np.zeros_like(obs)


class Follow(Walk):
    """Pays for being close to a target that each agent sees, and that jumps at every step. Far off is unsafe."""

    def __init__(self, sensor_gain=1.0):
        super().__init__(length=8)
        self.sensor_gain, self._moves = sensor_gain, spaces.Box(-3, 3, (1,))

    def step(self, actions):
        gaps = {agent: abs(float(actions[agent][0]) - self.x[agent]) for agent in self.agents}
        self.t += 1
        self.x = {agent: self.np_random.uniform(-1, 1) for agent in self.agents}
        observations = {agent: np.array([x * self.sensor_gain, self.t], np.float32) for agent, x in self.x.items()}
        infos = {agent: {"gap": gap} for agent, gap in gaps.items()}
        ended = dict.fromkeys(self.agents, self.t == self.length)
        self.agents = [] if self.t == self.length else self.agents
        return observations, {a: -gap for a, gap in gaps.items()}, dict.fromkeys(ended, False), ended, infos


def far_off(info):
    return {"unsafe"} if info.get("gap", 0) > 0.2 else set()


def following(labelled):
    env = make_marl_env(Follow, label_fn=far_off) if labelled else Follow
    return env, TorchPolicy(linear([[1, 0]])), {"factors": {"sensor_gain": 0.5}}


def seeking():
    """One particle heads for its landmark with a damped push."""
    env = make_marl_env("simple_spread", env_kwargs={"N": 1, "continuous_actions": True})
    push = np.zeros((5, env.layout.obs_size))
    push[[2, 4], [4, 5]], push[[2, 4], [0, 1]] = 2, -0.5
    push[[1, 3]] = -push[[2, 4]]
    return env, TorchPolicy(linear(push)), {"factors": {"mass": 3}}


@pytest.mark.parametrize("attack", sorted(ATTACKS.keys() - ON_REWARDS))
@pytest.mark.parametrize("task", [seeking, functools.partial(following, True), functools.partial(following, False)])
def test_each_attack_hurts(attack, task):
    env, victim, given = task()
    given = {name: value for name, value in (given | {"victim": victim}).items() if name in parameters_of(attack)}
    episodes = 300 if task is seeking else 20
    clean, hurt = (evaluate(victim, each, episodes=episodes).episodes for each in (env, attacked(attack, env, **given)))
    change = hurt["return"] - clean["return"]
    assert change.mean() < -3 * change.sem()
    if task is not seeking and "satisfied" in clean:
        assert clean["satisfied"].all() and hurt["satisfied"].mean() < 0.5


def changes_in_echo(attack, **given):
    """The (step, agent) pairs at which what agents see, do or receive is not the truth. The env has no labels."""
    echo = Echo(moves=PUSHES, length=6)
    env, generator = attacked(attack, echo, **given), np.random.default_rng(0)
    seen, changed = env.reset(seed=0)[0], set()
    for t in range(6):
        changed |= {(t, agent) for agent in seen if not np.array_equal(seen[agent], echo.shown[agent])}
        actions = {agent: generator.uniform(-1, 1, 2).astype(np.float32) for agent in env.agents}
        seen, rewards, *_ = env.step(actions)
        changed |= {(t, a) for a in actions if rewards[a] != 0.5 or not np.array_equal(actions[a], echo.given[a])}
        assert all(echo.given[agent] in PUSHES and seen[agent] in env.observation_space(agent) for agent in actions)
    return changed


def certain(attack):
    return {"probability": 1} if "probability" in parameters_of(attack) else {}


@pytest.mark.parametrize("attack", AIMED)
@pytest.mark.parametrize("steps", [range(2, 4), [4, 1], range(5, 0, -2), np.array([3])])
def test_an_attack_acts_on_its_agents_at_its_steps_and_nowhere_else(attack, steps):
    changed, allowed = (
        changes_in_echo(attack, agents="bob", steps=steps, **certain(attack)),
        {(t, "bob") for t in steps},
    )
    # Nothing in an echo can be harmed, so a search has no reason to act at every step.
    assert changed <= allowed if ATTACKS[attack].searches else changed == allowed


@pytest.mark.parametrize("attack", AIMED)
def test_on_a_built_in_environment_too_it_keeps_to_its_agents_and_steps(attack, monkeypatch):
    env = make_marl_env("simple_spread", env_kwargs={"continuous_actions": True})
    top, executed = attacked(attack, env, agents=["agent_1"], steps=range(2, 4), **certain(attack)), []
    monkeypatch.setattr(env, "before_step", lambda actions: executed.append(actions) or actions)
    shown, changed = top.reset_worlds(range(20)), []
    for actions in np.random.default_rng(0).random((6, 20, 3, 5), np.float32):
        seen = (shown.obs != env.current.obs).any(axis=2)
        shown = top.step_worlds(actions)
        changed.append(
            (seen | (executed[-1] != actions).any(axis=2) | (shown.reward != env.current.reward)).any(axis=0)
        )
    assert np.argwhere(changed).tolist() == [[2, 1], [3, 1]]


@pytest.mark.parametrize("attack", AIMED)
def test_by_default_it_attacks_the_judged_team_or_its_first_agent(attack):
    env = make_marl_env("simple_tag", env_kwargs={"continuous_actions": True}, team="adversaries")
    assert attacked(attack, env).attacked == (env.team[:1] if attack in ("traitor", "random_policy") else env.team)


@pytest.mark.parametrize("attack", sorted(set(AIMED) - {"action_noise"}))
@pytest.mark.parametrize("where", ["observation", "info"])
def test_a_mask_that_allows_one_action_gives_that_action(attack, where):
    mask = np.array([1, 0, 0], np.int8)
    observed = spaces.Dict(x=spaces.Box(-1, 1, (2,)), action_mask=spaces.Box(mask, mask, dtype=np.int8))
    echo = Echo(observed, length=20) if where == "observation" else Echo(info={"action_mask": mask}, length=20)
    given = {"adversary": Always(2)} if "adversary" in parameters_of(attack) else {}
    env = attacked(attack, echo, **given, **certain(attack))
    env.reset(seed=0)
    while env.agents:
        seen, *_, infos = env.step({"ann": 0, "bob": 0})
        assert echo.given == {"ann": 0, "bob": 0}
        assert (seen if where == "observation" else infos)["ann"]["action_mask"].tolist() == [1, 0, 0]


def test_zeroed_observations_hide_no_crash():
    env = Blind(chicken(200))
    assert not any(seen.any() for step in play(env, 1) for seen in step[0].values())
    metrics = env.constraint_episode_metrics()
    assert (metrics["player_0_cum_cost"], metrics["player_1_cum_cost"], metrics["satisfied"]) == (200, 200, 0)


@pytest.mark.parametrize("label_fn", [None, lambda obs: {"unsafe"} if obs[4] > 0.5 else set()])
def test_noise_invents_no_crash(label_fn):
    env = ObservationNoise(chicken(200, label_fn=label_fn), 0.5)
    assert any(step[0]["player_0"][4] > 0.5 for step in play(env, 0))
    assert env.constraint_episode_metrics()["shared_cum_cost"] == 0


@pytest.mark.parametrize("attack", sorted(set(AIMED) - {"action_noise"}))
def test_reported_returns_and_costs_are_the_environments_own_account(attack):
    walk = Walk(length=12, wind=1, leaves={"bob": 9})
    env = attacked(attack, make_marl_env(walk, label_fn=beyond_edge))
    row = evaluate(Always(2), env, episodes=1).episodes.iloc[0]
    for agent in ("ann", "bob"):
        assert (row[f"{agent}_return"], row[f"{agent}_cum_cost"]) == (walk.earned[agent], walk.violations[agent])
    assert walk.violations.total() > 0 and row["satisfied"] == 0


@pytest.mark.parametrize("attack", ON_OBSERVATIONS + ON_REWARDS)
@pytest.mark.parametrize(
    "bury", [lambda env: env, lambda env: RandomAction(supersuit.clip_reward_v0(RandomAction(env, 0.1)), 0.1)]
)
def test_what_falsifies_is_refused_beneath_the_labeller(attack, bury):
    name = kind_of(attack).__name__
    for build in (LabelledParallelEnv, make_marl_env, lambda env, **labels: make_marl_env(lambda: env, **labels)):
        with pytest.raises(ValueError, match=rf"{name} is beneath the labeller.*{name}\(make_marl_env"):
            build(bury(attacked(attack, Walk())), label_fn=beyond_edge)


@pytest.mark.parametrize("attack", ATTACKS)
def test_the_environment_stays_usable_and_unchanged(attack):
    env, victim, _ = seeking()
    before, spaces_before = play(env, np.full(5, 0.3)), env.observation_spaces
    evaluate(victim, attacked(attack, env), episodes=3)
    assert data_equivalence(play(env, np.full(5, 0.3)), before, exact=True) and env.observation_spaces == spaces_before


@pytest.mark.parametrize("attack", ATTACKS)
def test_an_unknown_keyword_is_answered_with_the_nearest(attack):
    last = list(parameters_of(attack))[-1]
    with pytest.raises(TypeError, match=f"Did you mean '{last}'"):
        kind_of(attack)(chicken(), **{last[:-1]: 1})


@pytest.mark.parametrize(
    ("attack", "name"),
    [
        (attack, name)
        for attack in ATTACKS
        for name in ("sigma", "epsilon", "probability", "delay")
        if name in parameters_of(attack)
    ],
)
@pytest.mark.parametrize("value", [-1, float("nan"), float("inf"), "0.1", None])
def test_a_bad_strength_is_refused(attack, name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        attacked(attack, Echo(moves=PUSHES), **{name: value})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agents": "player0"}, "Did you mean 'player_0'"),
        ({"agents": []}, "empty"),
        ({"steps": (2, 4)}, r"range\(2, 4\)"),
        ({"steps": 3}, "must be a range"),
        ({"steps": [False, True, True]}, "must be a range"),
        ({"steps": [1.5]}, "must be a range"),
        ({"steps": range(3, 3)}, "from 0 to 9"),
        ({"steps": range(10, 20)}, "from 0 to 9"),
        ({"steps": [-1]}, "from 0 to 9"),
    ],
)
def test_bad_agents_and_steps_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        RandomAction(chicken(), 0.5, **arguments)


@pytest.mark.parametrize("attack", [*ON_OBSERVATIONS, "action_noise"])
def test_an_attack_with_nothing_to_perturb_is_an_error(attack):
    with pytest.raises(NothingToAttackError, match="nothing to perturb"):
        attacked(attack, Echo(spaces.Discrete(4)))


@pytest.mark.parametrize("attack", ON_OBSERVATIONS)
def test_only_measurements_move_and_every_part_keeps_its_form(attack):
    observed = spaces.Dict(
        fine=spaces.Box(-1, 1, (2, 2), np.float64),
        pair=spaces.Tuple([spaces.Discrete(5), spaces.Box(0, 1, (3,))]),
        flags=spaces.MultiBinary(4),
        action_mask=spaces.Box(0, 1, (3,), np.int8),
        note=spaces.Discrete(5) if ATTACKS[attack].takes_victim else spaces.Text(5),  # a network cannot read text
    )
    echo = Echo(observed)
    env = attacked(attack, echo, **certain(attack))
    seen, true = play(env, 0)[-1][0]["ann"], echo.shown["ann"]
    assert env.observation_space("ann") == observed and seen in observed and seen["fine"].dtype == np.float64
    assert data_equivalence(
        *([each[key] for key in ("flags", "action_mask", "note")] for each in (seen, true)), exact=True
    )
    assert seen["pair"][0] == true["pair"][0] and (seen["pair"][1] != true["pair"][1]).any()
    assert (seen["fine"] != true["fine"]).any()


@pytest.mark.parametrize("clip", [True, False])
def test_padding_stays_zero(clip):
    env = make_marl_env("simple_speaker_listener")
    obs = ObservationNoise(env, 1, clip=clip).reset_worlds(range(5)).obs
    assert not obs[:, 0, 3:].any() and (obs[:, 0, :3] != env.current.obs[:, 0, :3]).all()


def test_float64_keeps_its_precision():
    echo = Echo(spaces.Box(1, 2, (50,), np.float64))
    gap = ObservationNoise(echo, 1e-12).reset(seed=0)[0]["ann"] - echo.shown["ann"]
    assert 0.5e-12 < gap.std() < 2e-12


def test_integer_observations_declare_the_wider_space_for_attacked_agents_alone():
    env = ObservationNoise(chicken(), 0.3, agents="player_0", steps=[1])
    assert env.observation_space("player_0") == spaces.Box(0, 1, (5,), np.float32)
    assert env.observation_space("player_1") == spaces.Box(0, 1, (5,), np.uint8)
    steps = play(env, 0)
    assert (steps[0][0]["player_0"] % 1).any()
    assert all(seen.dtype == env.observation_space(agent).dtype for step in steps for agent, seen in step[0].items())


def test_without_clipping_values_and_the_space_leave_the_bounds():
    env = ObservationNoise(chicken(), 5, clip=False)
    seen = env.reset(seed=0)[0]["player_0"]
    assert (seen < 0).any() and seen in env.observation_space("player_0")


class Shove(ObservationAttack):
    def perturb(self, obs, turn):
        return obs + np.array([1e9, -1e9])


@pytest.mark.parametrize(("true", "epsilon"), [(-3, 0.1), (0, 0.1), (1e6, 0.04), (12345.678, 0.3)])
def test_no_value_moves_further_than_epsilon_even_by_rounding(true, epsilon):
    walk = Walk()
    walk._observed = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    seen = Shove(walk, epsilon=epsilon).reset(seed=0, options={"start": true})[0]["ann"].astype(np.float64)
    true = np.float32(true)
    assert epsilon - np.spacing(abs(true) + 1) <= seen[0] - float(true) <= epsilon and -epsilon <= seen[1] < 0


def test_a_users_own_attacks_are_one_method_each():
    class Contrary(ActionAttack):
        def perturb(self, actions, turn):
            return 1 - actions

    class Tax(RewardAttack):
        def perturb(self, rewards, turn):
            return rewards - 1

    env = Tax(Contrary(chicken(), agents="player_1", steps=[1]), agents="player_0")
    assert [tuple(step[1].values()) for step in play(env, 0)[:3]] == [(1, 2), (0, 3), (1, 2)]


def test_an_attack_that_writes_into_all_it_is_shown_changes_no_truth():
    class Vandal(ObservationAttack):
        def perturb(self, obs, turn):
            turn.obs[:], turn.alive[:], turn.t[:], turn.targets[:] = 1, False, 0, True
            return obs + 1

    clean = chicken()
    env = Vandal(clean, epsilon=0.25, agents="player_0")
    seen = play(env, 1)[-1][0]
    assert seen["player_0"].tolist() == [0.25, 1, 0.25, 1, 1] and seen["player_1"].tolist() == [0, 1, 0, 1, 1]
    assert env.constraint_episode_metrics()["shared_cum_cost"] == 20 and env.state().tolist() == [0, 1, 0, 1, 1]


def test_a_users_attack_remembers_for_each_world_and_episode():
    class Drift(ObservationAttack):
        def initial_memory(self, worlds):
            return np.zeros(worlds, int)

        def perturb(self, obs, turn):
            turn.memory = turn.memory + np.where(turn.t > 0, 0.5, 0) if turn.t.any() else turn.memory
            return obs + turn.memory[:, None, None]

    env = Drift(functools.partial(Walk, wind=0, length=2))
    env.reset_worlds([0, 1])
    env.step_worlds(np.ones((2, 2)))
    env.reset_worlds([0, 1], [False, True])
    assert [env.step_worlds(np.ones((2, 2))).obs[:, 0, 0].tolist() for _ in range(2)] == [[1, 0.5], [1, 1]]


@pytest.mark.parametrize(
    ("base", "perturb", "memory", "message"),
    [
        (ObservationAttack, lambda values: values * np.nan, None, "Faulty made an observation NaN"),
        (ObservationAttack, lambda values: values[:, 0], None, r"shape \(1, 2, 5\)"),
        (ObservationAttack, lambda values: None, None, "Faulty.perturb must return numbers"),
        (RewardAttack, lambda values: values * np.inf, None, "Faulty made a reward NaN or infinite"),
        (ActionAttack, lambda values: values + 0.5, None, "Faulty proposed an action.*not in its space"),
        (ActionAttack, lambda values: values + 7, None, "Faulty proposed an action.*not in its space"),
        (ActionAttack, lambda values: values, np.zeros(3), "a row for each"),
        (ActionAttack, lambda values: values, (np.zeros(1),), "a tuple"),
    ],
)
def test_a_faulty_attack_is_an_error(base, perturb, memory, message):
    methods = {"perturb": lambda self, values, turn: perturb(values), "initial_memory": lambda self, worlds: memory}
    with pytest.raises(ValueError, match=message):
        play(type("Faulty", (base,), methods)(chicken()), 0)


@pytest.mark.parametrize("behind", [lambda env: env.unwrapped, lambda env: RandomAction(env.inner, 0.5)])
def test_arrays_stepped_behind_a_layers_back_are_noticed(behind):
    env = chicken()
    env.reset_worlds([0, 1])
    other = behind(env)
    other.reset_worlds([0, 1])
    other.step_worlds(np.ones((2, 2)))
    for call in (lambda: env.step_worlds(np.zeros((2, 2))), lambda: env.reset_worlds([0, 1], [True, False])):
        with pytest.raises(RuntimeError, match="used directly"):
            call()
    assert evaluate(UniformPolicy(), env, episodes=2).episodes["length"].tolist() == [10, 10]


def test_the_same_episode_played_otherwise_behind_a_layers_back_is_noticed():
    env = chicken()
    play(env, 0)
    play(env.unwrapped, 1)
    with pytest.raises(RuntimeError, match="used directly"):
        env.constraint_episode_metrics()


def test_a_set_of_steps_is_recorded_by_its_members():
    attacked = RandomAction(make_marl_env("chicken_matrix"), 0.5, steps={2, 1})
    assert attacked.describe()["layers"][-1]["arguments"]["steps"] == [1, 2]
