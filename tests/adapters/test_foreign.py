import copy

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from masa import make_marl_env
from masa.adapters.foreign import as_batched
from masa.envs import ChickenMatrix
from tests.custom_envs import Echo, ThriftyWalk, Walk, at_random, beyond_edge, play

BOX = spaces.Box(-1, 1, (2,))
OBSERVED = [
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(0, 255, (4, 4, 3), np.uint8),
    spaces.Box(-(2**62), 2**62, (2,), np.int64),
    spaces.Box(0, 1, (), np.float32),
    spaces.Discrete(4, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 5]]),
    spaces.MultiBinary(3),
    spaces.Text(5),
    spaces.Dict(observation=BOX, note=spaces.Text(5), more=spaces.Dict(kind=spaces.Discrete(3))),
    spaces.Tuple([BOX, spaces.Discrete(2), spaces.Sequence(BOX)]),
    {"ann": BOX, "bob": spaces.Dict(far=spaces.Box(0, 1, (7,), np.float64))},
]
MOVES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 5], start=[1, -3]),
    spaces.MultiDiscrete([[2, 3], [4, 5]]),
    spaces.MultiBinary(3),
    spaces.Box(-1, 1, (2, 2), np.float64),
    spaces.Box(-np.inf, np.inf, (2,), np.float32),
    spaces.Box(-3, 3, (2,), np.int32),
    spaces.Dict(push=BOX, say=spaces.Discrete(4, start=1)),
    spaces.Tuple([BOX, spaces.MultiDiscrete([2, 2])]),
    {"ann": spaces.Discrete(2), "bob": spaces.Box(0, 1, (3,), np.float64)},
]


@pytest.mark.parametrize("space", OBSERVED, ids=str)
def test_spaces_observations_and_rewards_come_back_as_they_were(space):
    raw = Echo(observed=space)
    env = make_marl_env(raw)
    assert env.observation_space("bob") is raw.observation_space("bob") and env.unwrapped is raw
    assert data_equivalence(env.reset(seed=0)[0], raw.shown, exact=True)
    observations, rewards, *_ = env.step({"ann": 0, "bob": 0})
    assert data_equivalence(observations, raw.shown, exact=True)
    assert type(rewards["ann"]) is np.float32


@pytest.mark.parametrize("space", MOVES, ids=str)
def test_actions_arrive_as_they_were_sent(space):
    raw = Echo(moves=space, length=20)
    env = make_marl_env(raw)
    env.reset(seed=0)
    env.action_space("ann").seed(0), env.action_space("bob").seed(1)
    while env.agents:
        actions = {agent: env.action_space(agent).sample() for agent in env.agents}
        env.step(actions)
        for agent, action in actions.items():
            own = env.action_space(agent)
            assert raw.given[agent] in own
            assert np.array_equal(spaces.flatten(own, raw.given[agent]), spaces.flatten(own, action))


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (spaces.Discrete(3, start=1), 0),
        (spaces.MultiDiscrete([2, 2]), [0, 2]),
        (spaces.MultiDiscrete([2, 2]), 1),
        (BOX, [0, np.nan]),
        (BOX, [0, 1e300]),
        (BOX, [0, 0, 0]),
        (BOX, [0, [0]]),
        (spaces.Dict(push=BOX, say=spaces.Discrete(2)), {"push": [0, 0]}),
    ],
)
def test_an_action_of_the_wrong_form_never_reaches_the_environment(space, action):
    env = make_marl_env(Echo(moves=space))
    env.reset(seed=0)
    with pytest.raises(ValueError, match="not in its space"):
        env.step({"ann": action, "bob": action})
    assert env.unwrapped.t == 0


@pytest.mark.parametrize(
    ("space", "mask", "flat"),
    [
        (spaces.Discrete(3), np.array([1, 0, 0], np.int8), [1, 0, 0]),
        (spaces.Discrete(3, start=5), [0, 1, 1], [0, 1, 1]),
        (spaces.MultiDiscrete([2, 3]), (np.array([0, 1]), np.array([1, 0, 1])), [0, 1, 1, 0, 1]),
        (spaces.MultiDiscrete([[2, 1], [1, 2]]), (([0, 1], [1]), ([1], [1, 0])), [0, 1, 1, 1, 1, 0]),
        (spaces.MultiBinary(3), np.array([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (spaces.Dict(push=BOX, say=spaces.Discrete(2)), {"say": np.array([0, 1])}, [0, 1]),
    ],
)
def test_masks_in_infos_are_read_and_passed_on(space, mask, flat):
    env = make_marl_env(Echo(moves=space, info={"action_mask": mask}))
    assert data_equivalence(env.reset(seed=0)[1]["ann"]["action_mask"], mask)
    assert env.current.legal[0, 1].tolist() == flat


def test_masks_in_observations_are_read_in_every_world():
    observed = spaces.Dict(observation=BOX, action_mask=spaces.Box(np.array([1, 0, 0]), 1, dtype=np.int8))
    env = make_marl_env(lambda: Echo(observed=observed))
    step = env.reset_worlds(range(6))
    masks = [[obs["action_mask"].tolist() for obs in env.observations(world).values()] for world in range(6)]
    assert step.legal.tolist() == masks and not step.legal.all()


@pytest.mark.parametrize("agents", [("ann", "bob", "cat"), (0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("seed", range(8))
def test_agents_that_leave_and_join_pass_through_and_are_charged_what_they_did(agents, seed):
    leaves, joins = np.random.default_rng(seed).integers(1, 10, size=2).tolist()
    settings = {"length": 9, "wind": 3, "leaves": {agents[0]: leaves}, "joins": {agents[1]: joins}}
    raw, env = Walk(agents, **settings), make_marl_env(Walk(agents, **settings), label_fn=beyond_edge)
    expected, steps = play(raw, at_random(3), seed), play(env, at_random(3), seed)
    assert data_equivalence([step[:4] for step in steps], [step[:4] for step in expected], exact=True)
    metrics = env.constraint_episode_metrics()
    assert [metrics[f"{agent}_cum_cost"] for agent in agents] == [raw.violations[agent] for agent in agents]
    assert env.current.returns[0].tolist() == [raw.earned[agent] for agent in agents]
    assert metrics["satisfied"] == (raw.violations.total() == 0)


def test_actions_for_agents_that_have_left_are_dropped():
    env = make_marl_env(Echo(leaves={"ann": 1}))
    env.reset(seed=0)
    for _ in range(2):
        env.step({"ann": 0, "bob": 1})
    assert env.unwrapped.given == {"bob": 1}


def test_agents_that_share_an_info_get_their_own_labels_and_the_environment_gets_none():
    raw = ThriftyWalk(wind=0)
    infos = play(make_marl_env(raw, label_fn=beyond_edge), {"ann": 2, "bob": 0}.get)[-1][4]
    assert (infos["ann"]["labels"], infos["bob"]["labels"], raw._info) == ({"unsafe"}, set(), {"nested": {"t": 6}})


def test_the_first_episode_gets_the_very_seed_and_later_ones_follow_from_it():
    env, seeds = make_marl_env(Walk(), label_fn=beyond_edge), []
    for seed in (123, None, None, 123, None, None):
        env.reset(seed=seed, options={"start": 1.0})
        seeds.append(env.unwrapped.seed_given)
    assert seeds[0] == 123 and len(set(seeds)) == 3 and seeds[:3] == seeds[3:]
    assert env.unwrapped.options == {"start": 1.0}


def test_one_instance_is_never_two_worlds():
    one = Walk()
    with pytest.raises(ValueError, match="single instance"):
        as_batched(one).reset_worlds([0, 1])
    for env in (as_batched(lambda: one), copy.deepcopy(as_batched(lambda: one))):
        with pytest.raises(RuntimeError, match="same object"):
            env.reset_worlds([0, 1])


def test_a_mistake_in_state_is_raised_and_not_taken_for_having_no_state():
    class Mistaken(Walk):
        def state(self):
            return self.x + 1

    env = as_batched(Mistaken)
    env.reset(seed=0)
    with pytest.raises(TypeError, match="unsupported operand"):
        env.state_worlds()


@pytest.mark.parametrize(
    ("teams", "judged"),
    [({"red": ["bob"], "blue": ["ann"]}, ("bob",)), ({"red": [0], "blue": [1]}, ("ann", "bob")), (2, ("ann", "bob"))],
)
def test_teams_are_read_only_where_they_list_agents(teams, judged):
    raw = Walk()
    raw.teams = teams
    assert as_batched(raw).team == judged


def test_a_subclass_that_overrides_step_is_not_bypassed():
    class Reckless(ChickenMatrix):
        def step(self, actions):
            return super().step(dict.fromkeys(actions, 1))

    env = make_marl_env(Reckless, env_kwargs={"max_moves": 4})
    play(env, 0)
    assert env.constraint_episode_metrics()["shared_cum_cost"] == 8


def spoilt(index, value):
    """A walk whose first step has `value` for `ann` in the dict at `index`."""

    class Spoilt(Walk):
        def step(self, actions):
            result = super().step(actions)
            if self.t == 1:
                result[index]["ann"] = value
            return result

    return make_marl_env(Spoilt(), label_fn=beyond_edge)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (0, np.zeros(3), "observation of 'ann' does not fit"),
        (0, np.array([np.nan, 0]), "observation of 'ann' holds NaN"),
        (1, np.nan, "'ann' the reward nan"),
        (1, None, "'ann' the reward None"),
        (1, np.zeros(2), "one finite number"),
    ],
)
def test_a_step_that_cannot_be_read_stops_the_episode_and_its_verdict(index, value, message):
    env = spoilt(index, value)
    with pytest.raises(ValueError, match=message):
        play(env, 1)
    for call in (lambda: env.step({"ann": 1, "bob": 1}), env.constraint_episode_metrics):
        with pytest.raises(RuntimeError, match=r"Call reset\(\)"):
            call()


def test_an_info_of_none_is_an_empty_one():
    assert play(spoilt(4, None), 1)[0][4]["ann"]["labels"] == set()


def test_a_state_that_fails_once_an_agent_has_left_is_blank_for_critics_and_an_error_for_labels():
    class Brittle(Walk):
        def state(self):
            return np.array([self.x[self.agents[a]] + 1 for a in range(2)])

    env = make_marl_env(Brittle(leaves={"bob": 1}), label_fn=beyond_edge)
    env.reset(seed=0)
    assert env.state_worlds().tolist() == [[1, 1]]
    env.step({"ann": 1, "bob": 1})
    assert env.state_worlds().tolist() == [[0, 0]]
    with pytest.raises(IndexError):
        play(make_marl_env(Brittle(leaves={"bob": 1}), label_fn=lambda state: ()), lambda agent: 1)


@pytest.mark.parametrize("place", range(5))
def test_a_part_of_a_step_that_is_not_a_dict_is_named(place):
    class Listing(Walk):
        def step(self, actions):
            return [list(each.values()) if index == place else each for index, each in enumerate(super().step(actions))]

    with pytest.raises(TypeError, match=r"from step\(\) of walk must be a dict"):
        play(make_marl_env(Listing, label_fn=beyond_edge), lambda agent: 1)


def test_an_observation_space_that_is_not_gymnasiums_is_refused():
    with pytest.raises(TypeError, match="observation space of 'ann'"):
        make_marl_env(Echo(observed=(3,)), label_fn=beyond_edge)
