import copy

import numpy as np
import pytest
from mpe2 import simple_spread_v4

from masa import make_marl_env
from masa.wrappers import EnvironmentShift, RandomAction
from tests.custom_envs import SelfLabellingWalk, ThriftyWalk, Walk, beyond_edge
from tests.engines import Drifting


class SavedWalk(Walk):
    def get_state(self):
        return vars(self)

    def set_state(self, state, seed=None):
        vars(self).update(state)
        if seed is not None:
            self.np_random = np.random.default_rng(seed)


class Hurried(SelfLabellingWalk):
    """Its labels depend on what the method itself remembered at the step before."""

    def label_fn(self, agent):
        self.before = {} if self.t == 0 else self.before
        old, self.before[agent] = self.before.get(agent, 0), self.x[agent]
        return ["unsafe"] * int(self.x[agent] - old > 0.5)


STACKS = {
    "replay": lambda: make_marl_env(ThriftyWalk, label_fn=beyond_edge),
    "own state": lambda: make_marl_env(SavedWalk, label_fn=beyond_edge),
    "remembering method": lambda: make_marl_env(Hurried),
    "shifted": lambda: EnvironmentShift(make_marl_env(SavedWalk, label_fn=beyond_edge), {"wind": 4.0}),
    "attacked": lambda: RandomAction(make_marl_env(Walk, label_fn=beyond_edge), 0.5),
    "mpe2": lambda: make_marl_env(simple_spread_v4.parallel_env, env_kwargs={"max_cycles": 5}, label_fn=beyond_edge),
    "workers": lambda: make_marl_env(Walk, label_fn=beyond_edge, workers=2),
    "engine": lambda: make_marl_env(Drifting, workers=0),
}


def halfway(env, seeds):
    env.reset_worlds(seeds)
    for _ in range(2):
        env.step_worlds(np.ones(env.current.alive.shape))
    return env


def rest(env):
    """[W, ...] all that each world shows from here on."""
    shown = []
    while env.current.running.any():
        step = env.step_worlds(np.ones(env.current.alive.shape))
        shown += [step.obs.reshape(len(step.t), -1), step.returns, step.spent]
    return np.hstack(shown)


@pytest.mark.parametrize("make", STACKS.values(), ids=STACKS)
def test_a_fork_repeats_the_future_and_leaves_the_original_undisturbed(make):
    env = make()
    expected = rest(halfway(env, [1, 2]))
    fork = halfway(env, [1, 2]).fork([1, 0])
    assert np.array_equal(rest(fork.fork([0, 0])), expected[[1, 1]])
    assert np.array_equal(rest(fork), expected[[1, 0]])
    fork.close()
    assert np.array_equal(rest(env), expected)
    env.close()


def test_a_single_instance_takes_turns_with_its_fork():
    env = make_marl_env(ThriftyWalk(), label_fn=beyond_edge)
    expected = rest(halfway(env, [1]))
    seen = copy.deepcopy(halfway(env, [1]).observations(0))
    assert np.array_equal(rest(env.fork()), expected)
    assert str(env.observations(0)) == str(seen) and env.unwrapped.t == 2
    assert np.array_equal(rest(env), expected)
    with pytest.raises(ValueError, match="single instance"):
        env.fork([0, 0])


def test_only_an_environment_that_takes_a_seed_with_its_state_redraws():
    for name, redraws in (("own state", True), ("replay", False), ("engine", False)):
        env = halfway(STACKS[name](), [1])
        futures = rest(env.fork([0] * 4, [0, 1, 1, 2]))
        assert env.redraws is redraws
        assert len(np.unique(futures, axis=0)) == (3 if redraws else 1) and np.array_equal(futures[1], futures[2])


def test_a_fork_is_refused_where_it_would_not_be_true():
    class Unseeded(Walk):
        def reset(self, seed=None, options=None):
            return super().reset(None, options)

    with pytest.raises(RuntimeError, match="does not repeat"):
        rest(halfway(make_marl_env(Unseeded, label_fn=beyond_edge), [1]).fork())
    seen = []
    with pytest.raises(ValueError, match="cannot fork"):
        halfway(make_marl_env(Walk, label_fn=lambda obs: seen.append(obs) or ()), [1]).fork()
