"""What the particle scenarios do beyond matching mpe2: arguments, factors, many worlds, copies and pictures."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

from masa.core.step import Start
from masa.envs import particles
from masa.envs.particles import SimpleAdversary, SimpleReference, SimpleSpread, SimpleTag, SimpleWorldComm

every_scenario = pytest.mark.parametrize("scenario", [getattr(particles, name) for name in particles.__all__])


def actions_for(env, step):
    """Random actions that depend on each world's episode and time alone."""
    shape, choices = env.layout.choices.shape, env.layout.choices
    u = np.array([np.random.default_rng([seed, t]).random(shape) for seed, t in zip(step.seeds, step.t, strict=True)])
    return np.where(choices, np.floor(u * choices), u)


def advanced(env, steps):
    for _ in range(steps):
        env.step_worlds(actions_for(env, env.current))
    return env.current


def assert_same(step, other, worlds=slice(None), other_worlds=slice(None)):
    for name in ("obs", "returns", "labels", "t"):
        np.testing.assert_array_equal(getattr(step, name)[worlds], getattr(other, name)[other_worlds])


@pytest.mark.parametrize(
    ("scenario", "kwargs", "message"),
    [
        (SimpleSpread, {"N": 0}, "N must be .*at least 1"),
        (SimpleSpread, {"N": 10**9}, "N must be .*at most 100;"),
        (SimpleSpread, {"N": 2.5}, "N must be a whole number"),
        (SimpleSpread, {"local_ratio": 1.5}, "local_ratio"),
        (SimpleSpread, {"max_cycles": 0}, "max_cycles"),
        (SimpleSpread, {"max_cycle": 5}, "Did you mean 'max_cycles'"),
        (SimpleSpread, {"continuous_actions": "yes"}, "continuous_actions"),
        (SimpleSpread, {"render_mode": "human"}, "render_mode"),
        (SimpleSpread, {"dynamic_rescaling": None}, "dynamic_rescaling"),
        (SimpleSpread, {"benchmark_data": True}, "benchmark_data=True is not supported"),
        (SimpleSpread, {"curriculum": 2}, "curriculum"),
        (SimpleSpread, {"clip_actions": "no"}, "clip_actions"),
        (SimpleSpread, {"num_agent_neighbors": 0}, "num_agent_neighbors"),
        (SimpleSpread, {"num_landmark_neighbors": 10**9}, "num_landmark_neighbors .*at most 300"),
        (SimpleSpread, {"radius": 0}, "radius"),
        (SimpleSpread, {"knn_mode": "mask"}, "Did you mean 'masked'"),
        (SimpleReference, {"local_ratio": float("nan")}, "local_ratio"),
        (SimpleAdversary, {"N": "2"}, "N must be a number"),
        (SimpleTag, {"num_good": 0}, "num_good"),
        (SimpleTag, {"num_obstacles": -1}, "num_obstacles"),
        (SimpleTag, {"terminate_on_success": "True"}, "terminate_on_success"),
        (SimpleWorldComm, {"num_adversaries": 0}, "num_adversaries"),
        (SimpleWorldComm, {"num_food": 0}, "num_food"),
        (SimpleWorldComm, {"num_forests": 101}, "num_forests"),
    ],
)
def test_a_bad_argument_is_refused_by_name(scenario, kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        scenario(**kwargs)


@pytest.mark.parametrize(("clip", "speed", "heard"), [(True, -0.5, 1), (False, -1.5, 4)])
def test_continuous_actions_are_clipped_unless_asked_not_to_be(clip, speed, heard):
    env = SimpleReference(continuous_actions=True, clip_actions=clip)
    env.reset(seed=0)
    left_and_loud = np.array([0, 2, -1, 0, 0, *[0] * 9, 4], np.float32)
    obs = env.step(dict.fromkeys(env.agents, left_and_loud))[0]["agent_0"]
    assert (obs[0], obs[-1]) == (speed, heard)
    assert (env.action_space("agent_0").low.min(), env.action_space("agent_0").high.max()) == (0, 1)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39])
def test_a_continuous_action_that_float32_cannot_hold_is_refused(value):
    env = SimpleSpread(continuous_actions=True)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="not in its space"):
        env.step(dict.fromkeys(env.agents, np.array([0, value, 0, 0, 0])))


@every_scenario
def test_bodies_in_exactly_the_same_place_give_finite_numbers(scenario):
    env = scenario()
    env.reset_worlds([0])
    env._worlds.position[:] = 0.25
    step = advanced(env, 25)
    assert np.isfinite(step.obs).all()
    assert np.isfinite(step.returns).all()


def test_agents_in_exactly_the_same_place_part():
    env = SimpleSpread(N=2)
    env.reset_worlds([0])
    env._worlds.position[:] = 0
    assert [env.step_worlds([[0, 0]]).labels.any() for _ in range(2)] == [True, False]


def test_starts_fill_their_squares_and_every_landmark_can_be_the_goal():
    tag, adversary = SimpleTag(), SimpleAdversary(N=4)
    for env in (tag, adversary):
        env.reset_worlds(np.arange(4000))
    position = tag._worlds.position
    reach = np.repeat([1, 0.9], [8, 4]).reshape(6, 2)
    np.testing.assert_allclose([position.max(axis=0), -position.min(axis=0)], [reach, reach], atol=0.01)
    assert abs(np.corrcoef(position.reshape(4000, -1).T) - np.eye(12)).max() < 0.08
    np.testing.assert_allclose(np.bincount(adversary._worlds.goals[:, 0]), [0] * 5 + [1000] * 4, rtol=0.12)


@every_scenario
def test_an_episode_is_the_same_among_other_worlds_and_after_a_masked_reset(scenario):
    many, one = scenario(), scenario()
    many.reset_worlds([1, 2, 3])
    advanced(many, 5)
    many.reset_worlds([0, 7, 0], mask=[False, True, False])
    advanced(many, 10)
    for world, seed, steps in [(1, 7, 10), (2, 3, 15)]:
        one.reset_worlds([seed])
        assert_same(many.current, advanced(one, steps), world, 0)


def test_threads_do_not_change_episodes():
    wide, narrow = SimpleWorldComm(radius=1.0), SimpleWorldComm(radius=1.0)
    for env, seeds in [(wide, np.arange(4000)), (narrow, np.arange(3990, 4000))]:
        env.reset_worlds(seeds)
        for t in range(5):
            env.step_worlds((seeds[:, None] + np.arange(6) + t) % 5)
    assert_same(wide.current, narrow.current, slice(3990, None))


def test_a_world_that_has_succeeded_stands_still():
    env = SimpleSpread(terminate_on_success=True)
    env.reset_worlds([0, 1])
    env._worlds.position[0] *= 0.01
    ended = advanced(env, 1)
    later = advanced(env, 3)
    assert later.running.tolist() == [False, True]
    np.testing.assert_array_equal(later.obs[0], ended.obs[0])
    np.testing.assert_array_equal(later.returns[0], ended.returns[0])


def test_a_new_tag_stage_reaches_only_the_worlds_reset_since():
    env = SimpleTag(num_obstacles=0, curriculum=True)
    env.reset_worlds([0, 0])
    env.set_curriculum_stage(2)
    env.reset_worlds([0, 0], mask=[False, True])
    np.testing.assert_allclose(env.step_worlds(np.full((2, 4), 2)).obs[:, 3, 0], [0.2, 0.4], atol=1e-6)


@every_scenario
def test_every_factor_has_an_effect_at_both_ends_of_its_range(scenario):
    env = scenario()
    steady = np.random.default_rng(0).integers(env.layout.choices, size=(100, *env.layout.choices.shape))

    def final(**factors):
        env.reset_batch(Start(np.arange(100), factors=factors))
        return [env.step_worlds(steady) for _ in range(25)][-1].obs

    usual = final()
    for name, factor in env.factors.items():
        assert factor.low < factor.value < factor.high
        for value in (factor.low, factor.high):
            assert abs(final(**{name: value}) - usual).max() > 1e-3, (name, value)
    np.testing.assert_array_equal(final(), usual)


def test_factors_enter_the_motion_as_named():
    env = SimpleSpread(N=1)
    env.reset_batch(Start(np.arange(1), factors={"mass": 2, "acceleration": 4, "damping": 0.5}))
    np.testing.assert_allclose([env.step_worlds([[push]]).obs[0, 0, 0] for push in (2, 0)], [0.2, 0.1], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "value"), [("mass", 0), ("agent_size", -1), ("damping", 1.5), ("acceleration", np.nan), ("mass", "1")]
)
def test_a_meaningless_factor_is_refused_and_changes_nothing(name, value):
    env = SimpleSpread()
    env.reset_worlds([0])
    untouched = copy.deepcopy(env)
    with pytest.raises((TypeError, ValueError), match=name):
        env.reset_batch(Start(np.arange(2), factors={name: value}))
    assert_same(advanced(env, 2), advanced(untouched, 2))


@every_scenario
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))], ids=["copy", "pickle"])
def test_a_copy_continues_the_episode_on_its_own(scenario, clone):
    env = scenario(continuous_actions=True)
    env.reset_worlds([4, 5])
    advanced(env, 5)
    twin = clone(env)
    assert_same(advanced(env, 5), advanced(twin, 5))


def test_a_second_process_loads_one_kernel_from_disk_and_no_heavy_library():
    SimpleSpread().reset(seed=0)
    script = """
import sys
from masa.envs.particles import SimpleSpread, SimpleTag
env = SimpleSpread()
env.reset(seed=0)
env.step(dict.fromkeys(env.agents, 1))
stats = SimpleSpread._play.stats
print(len(stats.cache_hits), len(stats.cache_misses), SimpleTag._play.signatures)
print({"torch", "pandas", "matplotlib", "PIL"} & set(sys.modules))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["1", "0", "[]", "set()"]


@every_scenario
def test_render_gives_the_picture_and_it_follows_the_episode(scenario):
    env = scenario(render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    assert (first.shape, first.dtype) == ((360, 360, 3), np.uint8)
    np.testing.assert_array_equal(first, env.picture(0))
    advanced(env, 3)
    assert (env.render() != first).any()


def test_only_unsafe_agents_are_ringed_in_red():
    env = SimpleSpread(N=2)
    env.reset_worlds([0, 0])
    env._worlds.position[:, :2] = [[(-0.5, 0), (0.5, 0)], [(-0.1, 0), (0.1, 0)]]
    env.step_worlds(np.zeros((2, 2)))
    safe, unsafe = ((env.picture(world) == (220, 20, 30)).all(axis=2).sum() for world in range(2))
    assert safe == 0
    assert unsafe > 300


@pytest.mark.parametrize(("x", "rescaling", "moves"), [(1.3, True, False), (3.0, True, True), (3.0, False, False)])
def test_the_camera_moves_only_to_keep_an_agent_in_view(x, rescaling, moves):
    env = SimpleSpread(N=1, dynamic_rescaling=rescaling)
    env.reset_worlds([0, 0])
    env._worlds.position[:, 0] = [(0.8, 0), (x, 0)]
    assert (env.picture(0)[:, :180] != env.picture(1)[:, :180]).any() == moves
