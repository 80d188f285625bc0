import copy
import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from mpe2 import simple_spread_v4

from masa import make_marl_env
from masa.wrappers import ObservationNoise
from tests.custom_envs import SelfLabellingWalk, ThriftyWalk, Walk, at_random, beyond_edge, finish, play


def moving_right(obs):
    return {"unsafe"} if obs[0] > 0 else set()


STACKS = {
    "chicken": lambda: make_marl_env("chicken_matrix", env_kwargs={"max_moves": 5}),
    "public goods": lambda: make_marl_env("dpgg_matrix", env_kwargs={"max_moves": 5}),
    "congestion": lambda: make_marl_env("congestion_matrix", env_kwargs={"max_moves": 5}),
    "relabelled": lambda: make_marl_env("chicken_matrix", env_kwargs={"max_moves": 5}, label_fn=moving_right),
    "walk": lambda: make_marl_env(SelfLabellingWalk, env_kwargs={"length": 5, "wind": 2}),
    "comings and goings": lambda: make_marl_env(
        Walk, env_kwargs={"length": 5, "wind": 2, "leaves": {"ann": 3}, "joins": {"bob": 2}}, label_fn=beyond_edge
    ),
    "mpe2": lambda: make_marl_env(simple_spread_v4.parallel_env, env_kwargs={"max_cycles": 5}, label_fn=moving_right),
}


@pytest.fixture(params=STACKS)
def env(request):
    return STACKS[request.param]()


def arrays(step, world):
    """Everything that a step says of one world, with the label sets in place of their numbers."""
    rows = {name: value[world].tolist() for name, value in vars(step).items() if isinstance(value, np.ndarray)}
    rows["labels"] = [step.label_table.sets[index] for index in step.labels[world, step.present[world]]]
    return rows


@pytest.mark.parametrize("stack", ["chicken", "walk"])
@pytest.mark.parametrize("action", [7, -1, 0.9, None, float("nan"), "1", [0, 1], 2**70, np.array([]), {}])
def test_a_bad_action_is_refused_and_changes_nothing(stack, action):
    env = STACKS[stack]()
    env.reset(seed=0)
    first, second = env.agents
    with pytest.raises(ValueError, match=f"of '{second}' is not in its space"):
        env.step({first: 1, second: action})
    assert data_equivalence(finish(env, 1), play(env, 1))


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"player_0": 1}, "no action for 'player_1'"),
        ({}, "no action for 'player_0'"),
        ({"player_0": 1, "player1": 1}, "Did you mean 'player_1'"),
        ([1, 1], "must be a dict"),
    ],
)
def test_missing_and_mistyped_agents_are_refused(actions, message):
    env = STACKS["chicken"]()
    env.reset()
    with pytest.raises((TypeError, ValueError), match=message):
        env.step(actions)


@pytest.mark.parametrize("action", [1, np.int8(1), np.array(1), np.array([1]), 1.0, True])
def test_a_whole_number_is_an_action_in_any_form(action):
    assert play(STACKS["chicken"](), action)[0][4]["player_0"]["crash"]


@pytest.mark.parametrize("actions", [[[0, 2]], [[0, -1]], [[0, 0.5]], [[0, np.nan]], [0, 1], [["0", "1"]]])
def test_bad_arrays_of_actions_are_refused(actions):
    env = STACKS["chicken"]()
    env.reset_worlds([0])
    with pytest.raises(ValueError, match=r"not in its space|must be numbers of shape"):
        env.step_worlds(actions)


def test_nothing_works_before_reset(env):
    for call in (lambda: env.step({}), env.constraint_step_metrics, env.constraint_episode_metrics, env.state):
        with pytest.raises(RuntimeError, match=r"Call reset\(\)"):
            call()


def test_the_limit_truncates_and_ends_the_episode(env):
    steps = play(env, 1)
    _, _, terminations, truncations, _ = steps[-1]
    assert len(steps) == 5 and all(truncations.values()) and not any(terminations.values())
    assert not any(cut for step in steps[:-1] for cut in step[3].values())
    with pytest.raises(RuntimeError, match="has ended"):
        env.step(dict.fromkeys(env.possible_agents, 1))


@pytest.mark.parametrize("make", [*STACKS.values(), lambda: make_marl_env(ThriftyWalk(), label_fn=beyond_edge)])
def test_kept_results_hold_their_own_steps_values(make):
    env, choose = make(), at_random(2)
    kept = [env.reset(seed=0)]
    copies = copy.deepcopy(kept)
    while env.agents:
        kept.append(env.step({agent: choose(agent) for agent in env.agents}))
        copies.append(copy.deepcopy(kept[-1]))
    assert data_equivalence(kept, copies, exact=True)


def test_writing_into_results_changes_neither_other_agents_nor_costs():
    env = STACKS["chicken"]()
    env.reset()
    for _ in range(2):
        observations, _, _, _, infos = env.step({"player_0": 1, "player_1": 1})
        observations["player_0"][:] = 0
        infos["player_0"]["labels"].clear()
        assert observations["player_1"][4] == env.state()[4] == 1 and "crash" in infos["player_1"]["labels"]
    assert env.constraint_episode_metrics()["shared_cum_cost"] == 4


def test_many_worlds_equal_one_world_each(env):
    moves = np.random.default_rng(0).integers(2, size=(5, 4, len(env.possible_agents)))
    together = [env.reset_worlds([3, 4, 5, 6]), *map(env.step_worlds, moves)]
    for world in range(4):
        alone = [env.reset_worlds([3 + world]), *map(env.step_worlds, moves[:, world : world + 1])]
        assert [arrays(step, 0) for step in alone] == [arrays(step, world) for step in together]


def test_a_masked_reset_leaves_other_worlds_as_they_were_and_ended_worlds_stand_still(env):
    moves = np.ones((3, len(env.possible_agents)))
    fresh = env.reset_worlds([7, 8, 9])
    for _ in range(3):
        before = env.step_worlds(moves)
    after = env.reset_worlds([0, 8, 0], [False, True, False])
    assert [arrays(after, world) for world in range(3)] == [arrays(before, 0), arrays(fresh, 1), arrays(before, 2)]
    ended, later = [env.step_worlds(moves) for _ in range(2)][-1], env.step_worlds(moves)
    assert later.running.tolist() == [False, True, False] and later.t.tolist() == [5, 3, 5]
    for name in ("obs", "spent", "returns"):
        assert np.array_equal(getattr(later, name)[0], getattr(ended, name)[0])
    assert not later.reward[0].any() and not later.cost[0].any()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_from_where_the_original_was_and_apart_from_it(env, clone):
    env = ObservationNoise(env, 0.1)
    env.reset(seed=5)
    for _ in range(2):
        env.step(dict.fromkeys(env.agents, 1))
    twin = clone(clone(env))
    assert (twin.agents, twin.constraint_step_metrics()) == (env.agents, env.constraint_step_metrics())
    assert np.array_equal(twin.state(), env.state())
    assert data_equivalence(finish(twin, at_random(2)), finish(env, at_random(2)), exact=True)
    assert data_equivalence(twin.reset(), env.reset(), exact=True)


def test_stepping_behind_the_back_of_the_budgets_is_noticed():
    env = STACKS["chicken"]()
    env.reset(seed=0)
    env.unwrapped.step({"player_0": 1, "player_1": 1})
    for call in (env.constraint_episode_metrics, lambda: finish(env, 0)):
        with pytest.raises(RuntimeError, match="used directly"):
            call()
