"""From the same state and actions, every scenario plays out as it does in mpe2."""

import importlib
import inspect

import numpy as np
import pytest

from masa.envs.registry import find

VERSIONS = {
    "simple_spread": 4,
    "simple_reference": 3,
    "simple_speaker_listener": 4,
    "simple_adversary": 3,
    "simple_crypto": 3,
    "simple_push": 3,
    "simple_tag": 4,
    "simple_world_comm": 3,
}
SIZES = [
    ("simple_spread", {"N": 1}),
    ("simple_spread", {"N": 6, "local_ratio": 0.2, "max_cycles": 40}),
    ("simple_reference", {"local_ratio": 0.9}),
    ("simple_adversary", {"N": 1}),
    ("simple_adversary", {"N": 4}),
    ("simple_tag", {"num_good": 3, "num_adversaries": 2, "num_obstacles": 0}),
    ("simple_world_comm", {"num_good": 1, "num_adversaries": 1, "num_obstacles": 0, "num_forests": 0}),
    ("simple_world_comm", {"num_good": 3, "num_adversaries": 2, "num_obstacles": 2, "num_food": 1, "num_forests": 4}),
]
SIGHTED = [
    ("simple_spread", {"N": 4}),
    ("simple_adversary", {"N": 3}),
    ("simple_push", {}),
    ("simple_tag", {"num_good": 2}),
    ("simple_world_comm", {}),
]
SIGHTS = [
    {"num_agent_neighbors": 2},
    {"num_landmark_neighbors": 1},
    {"radius": 0.8},
    {"num_agent_neighbors": 9, "num_landmark_neighbors": 7},
    {"num_agent_neighbors": 1, "num_landmark_neighbors": 2, "radius": 1.0},
]


def oracle(name):
    return importlib.import_module(f"mpe2.{name}_v{VERSIONS[name]}")


def both(name, **kwargs):
    return find(name).make(**kwargs), oracle(name).parallel_env(**kwargs)


def start_alike(ours, theirs, seed, shrink):
    """Reset both, with all positions multiplied by `shrink`. mpe2 tries seeds until it has drawn our goals."""
    ours.reset(seed=seed)
    worlds, world = ours._worlds, theirs.unwrapped.world
    for attempt in range(500):
        theirs.reset(seed=attempt)
        if goals_of(ours.metadata["name"], world) == worlds.goals[0].tolist():
            break
    worlds.position[0] *= shrink
    for entity, position in zip(world.entities, worlds.position[0], strict=True):
        entity.state.p_pos = position.copy()


def goals_of(name, world):
    first, last, index = world.agents[0], world.agents[-1], world.entities.index
    if name == "simple_reference":
        return [index(last.goal_b), index(first.goal_b)]
    if name == "simple_speaker_listener":
        return [index(first.goal_b)]
    if name == "simple_crypto":
        return [index(first.goal_a), 3 + int(last.key.argmax())]
    return [index(first.goal_a)] if name in ("simple_adversary", "simple_push") else []


def assert_close(ours, theirs):
    assert list(ours) == list(theirs)
    np.testing.assert_allclose(np.hstack(list(ours.values())), np.hstack(list(theirs.values())), rtol=0, atol=1e-5)


def random_action(space, rng):
    if space.shape == ():
        return int(rng.integers(space.n))
    # Some values need clipping, and some actions are all zeros, which simple_crypto takes as no guess.
    return (rng.uniform(-0.2, 1.2, space.shape) * (rng.random() > 0.1)).astype(np.float32)


def play_alike(ours, theirs, seed, shrink=1.0):
    """Compare a whole episode, and return the labels met in it."""
    start_alike(ours, theirs, seed, shrink)
    if shrink == 1:
        np.testing.assert_allclose(ours.state(), theirs.state(), rtol=0, atol=1e-5)
    rng, met = np.random.default_rng(seed), set()
    while theirs.agents:
        actions = {agent: random_action(ours.action_space(agent), rng) for agent in ours.agents}
        got, wanted = ours.step(actions), theirs.step(actions)
        assert_close(got[0], wanted[0])
        assert_close(got[1], wanted[1])
        assert got[2:4] == (dict(wanted[2]), dict(wanted[3]))
        met = met.union(*(info["labels"] for info in got[4].values()))
    assert not ours.agents
    np.testing.assert_allclose(ours.state(), theirs.state(), rtol=0, atol=1e-5)
    return met


def assert_same_spaces(ours, theirs):
    assert ours.possible_agents == theirs.possible_agents
    assert ours.state_space == theirs.state_space
    for agent in ours.possible_agents:
        assert ours.observation_space(agent) == theirs.observation_space(agent)
        assert ours.action_space(agent) == theirs.action_space(agent)


@pytest.mark.parametrize("name", VERSIONS)
def test_arguments_have_the_same_order_and_defaults(name):
    def defaults(maker):
        return [(each.name, each.default) for each in inspect.signature(maker).parameters.values()]

    assert defaults(type(find(name).make())) == [*defaults(oracle(name).raw_env), ("clip_actions", True)]


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("name", "kwargs"), [(name, {}) for name in VERSIONS] + SIZES, ids=str)
def test_episodes_match(name, kwargs, continuous):
    ours, theirs = both(name, continuous_actions=continuous, **kwargs)
    assert_same_spaces(ours, theirs)
    for seed in range(3):
        play_alike(ours, theirs, seed)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(
    ("name", "events"),
    [
        ("simple_spread", {"collision"}),
        ("simple_push", {"collision"}),
        ("simple_tag", {"collision", "caught", "out_of_bounds"}),
        ("simple_world_comm", {"collision", "caught", "feeding", "in_forest", "out_of_bounds"}),
    ],
)
def test_crowded_episodes_with_contacts_match(name, events, continuous):
    ours, theirs = both(name, continuous_actions=continuous)
    met = [play_alike(ours, theirs, seed, shrink) for seed, shrink in enumerate([0.02, 0.1, 0.3, 1.5])]
    assert events <= set().union(*met)


@pytest.mark.parametrize("knn_mode", ["compact", "masked"])
@pytest.mark.parametrize("sight", SIGHTS, ids=str)
@pytest.mark.parametrize(("name", "kwargs"), SIGHTED, ids=str)
def test_partial_observations_match(name, kwargs, sight, knn_mode):
    ours, theirs = both(name, knn_mode=knn_mode, continuous_actions="radius" in sight, **kwargs, **sight)
    assert_same_spaces(ours, theirs)
    play_alike(ours, theirs, seed=len(str(sight)))


@pytest.mark.parametrize("name", ["simple_spread", "simple_tag"])
def test_curriculum_stages_match(name, monkeypatch):
    ours, theirs = both(name, curriculum=True)
    # mpe2 1.2.0 never leaves stage 0: a property of its base class swallows the assignment. This shadows it.
    monkeypatch.setattr(type(theirs.unwrapped.scenario), "curriculum_stage", 0)
    for seed in range(4):
        assert ours.curriculum_stage == theirs.unwrapped.curriculum_stage
        assert "collision" in play_alike(ours, theirs, seed, shrink=0.2)
        ours.advance_curriculum()
        theirs.unwrapped.advance_curriculum()
    for stage in (-3, 1, 7):
        ours.set_curriculum_stage(stage)
        theirs.unwrapped.set_curriculum_stage(stage)
        assert ours.curriculum_stage == theirs.unwrapped.curriculum_stage


@pytest.mark.parametrize("max_cycles", [1, 25])
@pytest.mark.parametrize(("name", "success"), [("simple_spread", "all_covered"), ("simple_tag", "all_caught")])
def test_success_terminates_alike_even_on_the_last_step(name, success, max_cycles):
    ours, theirs = both(name, terminate_on_success=True, max_cycles=max_cycles)
    assert success not in play_alike(ours, theirs, seed=0)
    assert success in play_alike(ours, theirs, seed=0, shrink=0.03)
    assert ours.current.terminated.all()
