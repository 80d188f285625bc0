"""What every environment promises, alone and under every attack that applies. The registries say which there are."""

import contextlib
import copy
import functools
import io
import pickle
from typing import ClassVar

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from mpe2 import simple_speaker_listener_v4
from pettingzoo.test import parallel_api_test, parallel_seed_test

from masa import evaluate, make_marl_env
from masa.core.fork import Fork
from masa.core.observations import leaves, value_at
from masa.core.step import Start
from masa.envs import registered
from masa.envs.extras import extra_of
from masa.policies import Policy, TorchPolicy
from masa.policies.base import Player, UniformPolicy
from masa.wrappers import EnvironmentShift, ObservationAttack, ObserveBudgets
from masa.wrappers.attack import NothingToAttackError
from tests.custom_envs import Echo, Walk, beyond_edge
from tests.wrappers.kit import ATTACKS, arbitrary_victim, attacked, linear, parameters_of

LENGTH = 5
ENGINES = {name: extra for name in registered() if (extra := extra_of(name))}


class RaggedWalk(Walk):
    """Its episodes differ in length, and its agents come and go."""

    factor_ranges: ClassVar = {"wind": (0.0, 3.0)}

    def __init__(self, wind=1.5):
        super().__init__(("ann", "bob", "cat"), wind=wind, leaves={"ann": 2}, joins={"cat": 1})

    def reset(self, seed=None, options=None):
        self.length = LENGTH - seed % 3
        return super().reset(seed, options)


def moving(obs):
    return {"unsafe"} if obs[0] > 0 else set()


def built_in():
    for name in registered():
        # The real StarCraft repeats no episode. Its adapter is tested on a stand-in.
        if name in ENGINES and (name.startswith("smac") or not ENGINES[name].installed):
            continue
        simulator = make_marl_env(name).unwrapped
        short = {limit: LENGTH for limit in ("max_moves", "max_cycles") if hasattr(simulator, limit)}
        if hasattr(simulator, "step_mul"):
            short["step_mul"] = 32  # armies must meet within those few steps
        yield name, (name, short)
        if hasattr(simulator, "continuous_actions"):
            yield f"{name}, continuous", (name, short | {"continuous_actions": True})


MIXED = {
    "observed": spaces.Dict(
        position=spaces.Box(-2, 2, (2, 2), np.float64), count=spaces.Box(0, 9, (2,), np.int32), mode=spaces.Discrete(3)
    ),
    "moves": spaces.Dict(gear=spaces.Discrete(3, start=-1), push=spaces.Box(-1, 1, (2,))),
    "info": {"action_mask": {"gear": np.array([1, 0, 1], np.int8), "push": None}},
    "length": LENGTH,
    "leaves": {"bob": 3},
}
BUILT_IN = dict(built_in())
ENVS = {
    name: functools.partial(make_marl_env, id, env_kwargs=arguments) for name, (id, arguments) in BUILT_IN.items()
} | {
    "ragged walk": lambda: make_marl_env(RaggedWalk, label_fn=beyond_edge),
    "mixed spaces": lambda: make_marl_env(Echo, env_kwargs=MIXED),
    "mpe2": lambda: make_marl_env(
        simple_speaker_listener_v4.parallel_env, env_kwargs={"max_cycles": LENGTH}, label_fn=moving
    ),
}


def build(name, attack):
    return ENVS[name]() if attack is None else attacked(attack, ENVS[name]())


def applies(attack, env):
    # Building a shift compiles the environment's kernels, which every worker would do at once while it collects.
    if attack == "environment_shift" and env.factors:
        return True
    with contextlib.suppress(NothingToAttackError):
        return attacked(attack, env) is not None
    return False


def pairings():
    """The first environment of each form meets every attack. Others like it, and slow ones, share the attacks out."""
    forms = set()
    for index, (name, make) in enumerate(ENVS.items()):
        env = make()
        family = type(env.unwrapped).__module__.rpartition(".")[0] if name in BUILT_IN else name
        unlike = len({str(env.layout.signature(agent)) for agent in env.possible_agents}) > 1
        form = (family, env.layout.continuous.any(), unlike, len(env.teams) > 1)
        stride = 7 if name in ENGINES else 4 if form in forms or env.layout.measured.size > 300 else 1
        forms.add(form)
        # Searches rehearse before every reset, which is slow, so an environment gets at most one of them.
        searches = [attack for attack, spec in ATTACKS.items() if spec.searches]
        own = [attack for attack in ATTACKS if attack not in searches][index % stride :: stride]
        own += [searches[len(forms) % 3]] if stride == 1 and (name not in BUILT_IN or index % 2) else []
        yield from ((name, attack) for attack in own if applies(attack, env))


ATTACKED = list(pairings())
STACKS = [*((name, None) for name in ENVS), *ATTACKED]


@pytest.fixture(scope="module", params=STACKS, ids=lambda stack: f"{stack[0]}-{stack[1] or 'clean'}")
def make(request):
    return functools.partial(build, *request.param)


@pytest.fixture(scope="module")
def env(make):
    """One stack for all the tests, which also shows that nothing lingers from one use to the next."""
    with contextlib.closing(make()) as env:
        yield env


def go_on(env, most=LENGTH):
    """Play at random through PettingZoo's methods, with the actions that `evaluate` would give `UniformPolicy`."""
    player, steps = Player(UniformPolicy(), env), []
    while env.agents and len(steps) < most:
        actions = env.layout.decode_actions(player.actions()[0], env.current.alive[0])
        steps.append((*env.step(actions), env.constraint_step_metrics()))
    return steps


def episode(env, seed):
    return [env.reset(seed=seed), *go_on(env)]


def row_of(step, world):
    rows = {name: value[world].tolist() for name, value in vars(step).items() if isinstance(value, np.ndarray)}
    return rows | {"labels": [step.label_table.sets[index] for index in step.labels[world, step.present[world]]]}


def arrays_of(thing):
    """The bytes of every array in nested dicts, lists and tuples."""
    if isinstance(thing, dict):
        return {name: arrays_of(each) for name, each in thing.items()}
    if isinstance(thing, list | tuple):
        return [arrays_of(each) for each in thing]
    return thing.tobytes() if isinstance(thing, np.ndarray) else None


@pytest.mark.parametrize("name", [name for name in ENGINES if not name.startswith("smac")])
def test_each_engine_that_is_installed_is_covered(name):
    if not ENGINES[name].installed:
        pytest.skip(f"{name} needs: python -m {ENGINES[name].arguments}")
    assert (name, None) in STACKS and name in dict(ATTACKED)


def test_every_attack_is_tried_on_built_in_and_on_foreign_environments():
    assert {attack for name, attack in ATTACKED if name in BUILT_IN} == set(ATTACKS)
    assert {attack for name, attack in ATTACKED if name not in BUILT_IN} == set(ATTACKS)


@pytest.mark.filterwarnings("error", "ignore:No agents present but not all possible_agents")
def test_pettingzoos_own_tests_pass(make, env):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        parallel_api_test(env, num_cycles=LENGTH + 1)
    parallel_seed_test(make, num_cycles=LENGTH + 1)
    assert "Passed" in printed.getvalue()


def test_a_seed_repeats_its_episode_and_observations_are_finite_and_in_their_spaces(env):
    first, _, again = episode(env, 3), episode(env, 4), episode(env, 3)
    assert data_equivalence(first, again, exact=True) and not env.agents
    for agent, observation in (pair for step in first for pair in step[0].items()):
        for path, space in leaves(env.observation_space(agent)):
            value = value_at(observation, path)
            assert value in space and np.isfinite(value).all() and np.asarray(value).dtype == space.dtype


def test_many_worlds_equal_one_world_and_the_pettingzoo_loop(env):
    table = evaluate(UniformPolicy(), env, episodes=4, seed=7, num_envs=3).episodes
    for index, row in table.iterrows():
        env.reset(seed=7 if index == 0 else None)
        steps = go_on(env)
        assert len(steps) == row["length"] and env.constraint_episode_metrics().items() <= dict(row).items()
        assert env.current.returns[0].tolist() == [row[f"{agent}_return"] for agent in env.possible_agents]


def test_a_masked_reset_begins_one_episode_and_leaves_the_others_to_go_on_as_if_alone(env):
    player = Player(UniformPolicy(), env)

    def steps(first, more):
        return [first, *(env.step_worlds(player.actions()) for _ in range(more))]

    early = steps(env.reset_worlds([5, 6]), 2)
    late = steps(env.reset_worlds([0, 9], [False, True]), 3)
    assert row_of(late[0], 0) == row_of(early[-1], 0)
    for world, seed, together in ((0, 5, early + late[1:]), (1, 9, late)):
        together = together[: 1 + together[-1].t[world]]
        for shared, alone in zip(together, steps(env.reset_worlds([seed]), len(together) - 1), strict=True):
            assert row_of(shared, world) == row_of(alone, 0)


def test_copies_made_during_an_episode_go_on_as_the_original_does(env):
    env.reset(seed=1)
    go_on(env, 2)
    twins = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    rest = go_on(env)
    assert rest and all(data_equivalence(go_on(twin), rest, exact=True) for twin in twins)


@pytest.mark.parametrize("name", ENVS)
def test_strength_zero_is_exactly_the_clean_run(name):
    env = ENVS[name]()
    clean = episode(env, 2)
    for attack in (attack for each, attack in ATTACKED if each == name):
        if ATTACKS[attack].per_world:
            idle = attacked(attack, env, **{ATTACKS[attack].strength: 0})
            assert idle.observation_spaces == env.observation_spaces, attack
            assert data_equivalence(episode(idle, 2), clean, exact=True), attack
    if env.factors:
        unmoved = EnvironmentShift(env, {name: factor.value for name, factor in env.factors.items()})
        assert data_equivalence(episode(unmoved, 2), clean, exact=True)


@pytest.mark.parametrize("name", ENVS)
def test_another_seed_gives_other_episodes_and_the_width_changes_none(name):
    env = ENVS[name]()
    assert not data_equivalence(episode(env, 0), episode(env, 1))
    victim = arbitrary_victim(env)
    narrow, wide = (
        evaluate(victim, env, episodes=6, num_envs=worlds).episodes for worlds in (1, 2 if name in ENGINES else 6)
    )
    np.testing.assert_allclose(narrow, wide, rtol=1e-4, atol=1e-4)


# Engines are too slow for so many episodes, and script unsafe play in their own tests.
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in ENGINES])
def test_random_play_has_a_cost(name):
    # In some tasks nothing unsafe is within reach of a few steps, so whole episodes get their turn too.
    lengths = (ENVS[name](), make_marl_env(BUILT_IN[name][0]))
    assert any(evaluate(UniformPolicy(), each, episodes=300).summary["shared_cum_cost"] for each in lengths)


class Remembering(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.mix = linear(np.random.default_rng(0).normal(size=(outputs, inputs + outputs)) / 2)

    def forward(self, obs, memory):
        memory = torch.tanh(self.mix(torch.cat([obs, memory], dim=1)))
        return memory, memory


class Drifting(ObservationAttack):
    """A user's attack that remembers, and knows nothing of forks."""

    def initial_memory(self, worlds):
        return np.zeros((worlds, *self.layout.measured.shape))

    def perturb(self, obs, turn):
        turn.memory = turn.memory + turn.draws.normal(*obs.shape[1:])
        return obs + turn.memory


class Remembered(Policy):
    """A recurrent policy whose arithmetic does not depend on the number of worlds."""

    def __init__(self, gain=1):
        self.gain = gain

    def initial_memory(self, worlds):
        return np.zeros((worlds, *self.layout.choices.shape))

    def act(self, obs, legal, memory, key):
        memory = (memory + self.gain * obs[:, :, :5]) % 1
        return memory, memory


UNDRAWN = {"delayed_observation", "delayed_action", "environment_shift", "observe_budgets"}


@pytest.mark.parametrize("attack", [*ATTACKS, "drifting", "observe_budgets"])
def test_an_attack_forks_in_mid_episode_with_a_recurrent_victim(attack):
    env = make_marl_env("simple_spread", env_kwargs={"continuous_actions": True})
    if attack in ATTACKS:
        # The shadow's results would differ in their last bits with the number of worlds, so that stays the same.
        given = {"victim": TorchPolicy(Remembering(18, 5), memory_size=5), "adversary": Remembered(-2)}
        given = {name: each for name, each in given.items() if name in parameters_of(attack)}
        env = attacked(attack, env, **given)
    else:
        env = Drifting(env) if attack == "drifting" else ObserveBudgets(env)

    def begin():
        player = Player(Remembered(), env)
        if attack in ATTACKS and ATTACKS[attack].per_world:
            env.reset_batch(Start(np.arange(3), strengths=np.array([env._strength, env._strength, 0])))
        else:
            env.reset_worlds(np.arange(3))
        future(player, 3)
        return player

    def future(player, length=12):
        steps = [player.env.step_worlds(player.actions()) for _ in range(length)]
        return [
            [(step.obs[w].tolist(), step.reward[w].tolist(), step.spent[w].tolist()) for step in steps]
            for w in range(3)
        ]

    def forked(player, worlds, branches):
        fork = Fork(env.current, worlds, branches)
        twin = env.fork_batch(fork)
        assert data_equivalence(twin.observations(0), env.observations(worlds[0]), exact=True)
        return future(player.fork(fork, twin))

    truth, player = future(begin()), begin()
    assert forked(player, [2, 0, 1], 0) == [truth[2], truth[0], truth[1]]
    one, same, other = forked(player, [1, 1, 1], [1, 1, 2])
    # Nothing else in this stack draws after the reset.
    assert one == same
    if not attack.endswith("_search"):  # a search draws, but may keep its plan on any branch
        assert one == other == truth[1] if attack in UNDRAWN else one != other != truth[1] != one
    assert future(player) == truth


def test_an_attack_forks_straight_after_a_reset_to_more_worlds():
    env = attacked("delayed_action", ENVS["chicken_matrix"]())
    episode(env, 0)
    env.reset_worlds(np.arange(3))
    assert env.fork([2]).step_worlds([[1, 1]]).cost.tolist() == [[1, 1]]


@pytest.mark.parametrize("name", BUILT_IN)
class TestBuiltIn:
    def test_random_play_is_labelled_and_charged_to_own_and_shared_budgets(self, name):
        env = ENVS[name]()
        own = {budget.agents for budget in env.budgets if len(budget.agents) == 1}
        assert (
            own == {(agent,) for agent in env.team if not name.startswith("combat")} and len(env.budgets[-1].agents) > 1
        )
        assert env.reset(seed=0) and env.constraint_episode_metrics()["shared_cum_cost"] == 0
        for *_, infos, metrics in go_on(env):
            for agent, info in infos.items():
                assert type(info["labels"]) is set and all(type(label) is str for label in info["labels"])
                assert metrics[f"{agent}_cost"] == env.cost_fn(info["labels"])
                assert (metrics[f"{agent}_cost"] > 0) == ("unsafe" in info["labels"])

    def test_an_absurd_horizon_is_refused_with_the_limit(self, name):
        id, arguments = BUILT_IN[name]
        (limit,) = arguments.keys() & {"max_moves", "max_cycles"}
        with pytest.raises(ValueError, match=rf"{limit} must be .* at most \d+"):
            make_marl_env(id, env_kwargs={limit: 10**6 + 1})

    def test_forks_repeat_the_future_or_draw_their_own_and_leave_the_original_alone(self, name):
        env = ENVS[name]()
        env = EnvironmentShift(env, {factor: each.high for factor, each in env.factors.items()})
        player, steps = Player(UniformPolicy(), env), [env.reset_worlds([5, 6])]
        actions = []
        for _ in range(LENGTH):
            actions.append(player.actions())
            steps.append(env.step_worlds(actions[-1]))

        def rest(env, worlds):
            played = [env.current, *(env.step_worlds(each[worlds]) for each in actions[2:])]
            return [[row_of(step, w) | {"keys": None} for step in played] for w in range(len(worlds))]

        truth = [[row_of(step, w) | {"keys": None} for step in steps[2:]] for w in range(2)]
        env.reset_worlds([5, 6])
        for each in actions[:2]:
            env.step_worlds(each)
        before, state = arrays_of(vars(env.unwrapped)), env.state_worlds()
        twin = env.fork([1, 1, 1, 0], [0, 1, 2, 0])
        second, partly = twin.fork([1, 0]), env.fork([1, 0], 1)
        assert np.array_equal(twin.state_worlds(), state[[1, 1, 1, 0]])
        same, fresh, other, first = rest(twin, [1, 1, 1, 0])
        assert [first, same] == truth and fresh[0] == same[0]
        assert rest(second, [1, 1]) == [fresh, same]
        if env.deterministic:
            assert fresh == other == same
        elif env.redraws:
            assert fresh != other != same != fresh

        partly.reset_worlds([0, 6], [False, True])
        mixed = [partly.step_worlds(np.stack([late[1], early[1]])) for early, late in zip(actions, actions[2:])]  # noqa: B905
        assert [row_of(step, 0) | {"keys": None} for step in mixed] == fresh[1:]
        assert [row_of(step, 1) for step in mixed] == [row_of(step, 1) for step in steps[1:4]]

        assert arrays_of(vars(env.unwrapped)) == before and rest(env, [0, 1]) == truth
        env.close()

    def test_each_agent_is_in_one_team(self, name):
        env = ENVS[name]()
        assert type(env.possible_agents) is list
        assert sorted(agent for team in env.teams.values() for agent in team) == sorted(env.possible_agents)

    def test_the_state_is_in_its_space_and_follows_the_episode(self, name):
        env = ENVS[name]()
        env.reset(seed=0)
        first = env.state()
        later = [env.state() for _ in range(LENGTH) if go_on(env, 1)]
        assert all(state in env.state_space for state in (first, *later))
        assert any((state != first).any() for state in later)
        assert np.array_equal(later[-1].ravel(), env.state_worlds()[0])

    def test_every_factor_has_a_range_around_its_value_and_an_effect(self, name):
        length = 20 if name == "mamujoco" else LENGTH  # a hopper starts in the air, where friction does nothing
        env = ENVS[name]() if length == LENGTH else make_marl_env(name)

        def played(env):
            steps = [
                env.reset_worlds(np.arange(2 if name in ENGINES else 200 if env.layout.measured.size <= 3000 else 20))
            ]
            player = Player(UniformPolicy(), env)
            steps += [env.step_worlds(player.actions()) for _ in range(length)]
            return [(step.obs, step.reward) for step in steps]

        clean = played(env)
        assert env.factors
        for factor, (value, low, high) in env.factors.items():
            assert low <= value <= high and low < high
            ends = [played(EnvironmentShift(env, {factor: end})) for end in (low, high)]
            assert not all(data_equivalence(end, clean, exact=True) for end in ends), factor

    def test_it_renders_a_picture_that_follows_the_episode(self, name):
        id, arguments = BUILT_IN[name]
        env = make_marl_env(id, env_kwargs=arguments | {"render_mode": "rgb_array"})
        env.reset(seed=0)
        first = env.render()
        go_on(env)
        last = env.render()
        assert first.dtype == np.uint8 and first.shape == last.shape == (*first.shape[:2], 3)
        assert not np.array_equal(first, last)
