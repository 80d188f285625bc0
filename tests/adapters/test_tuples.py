import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import masa
from masa import evaluate, make_marl_env
from masa.adapters.kinds import as_parallel
from masa.envs import extras
from masa.experiments.environments import EnvSpec
from tests.pymarl_envs import Corridor


class Race(gymnasium.Env):
    """Two runners from random places. One that has finished is still paid, as in highway-env."""

    def __init__(self, goal=4, shared=False):
        self.goal, self.shared = goal, shared
        self.observation_space = spaces.Tuple([spaces.Box(0, 99, (1,))] * 2)
        self.action_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.at = self.np_random.integers(3, size=2)
        return tuple(np.float32(self.at)[:, None]), {"action_mask": [np.int8([0, 1]), np.int8([0, 0, 1])]}

    def step(self, actions):
        self.at = self.at + actions
        done, info = self.at >= self.goal, {"cost": [0.0, 0.5], "lap": (1, 2)}
        outcome = (float(self.at.sum()), bool(done.any())) if self.shared else (list(self.at), tuple(done))
        return tuple(np.float32(self.at)[:, None]), *outcome, False, info


def run(observations):
    return {"agent_0": 1, "agent_1": 2}


@pytest.fixture
def race_id(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Race-v0", Race, max_episode_steps=3)
    monkeypatch.setitem(gymnasium.registry, "Race-v0", spec)


def plain_loop(env, seed, choose):
    (seen, _), total, steps, over = env.reset(seed=seed), 0.0, 0, False
    while not over:
        seen, reward, ended, cut, _ = env.step(choose(seen))
        total, steps, over = total + np.mean(reward), steps + 1, np.all(ended) or np.all(cut)
    return total, steps


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("form", ["id", "module and id", "function", "instance"])
def test_results_are_those_of_a_gymnasium_loop(race_id, form, shared):
    def make():
        return gymnasium.make("Race-v0", shared=shared, disable_env_checker=True)

    given = {"id": "Race-v0", "module and id": "json:Race-v0", "function": make, "instance": make()}[form]
    env = make_marl_env(given, env_kwargs={"shared": shared} if "id" in form else None)
    table = evaluate(run, env, episodes=20).episodes
    expected = [plain_loop(make(), seed, lambda seen: (1, 2)) for seed in table["seed"]]
    assert table[["return", "length"]].to_numpy().tolist() == [list(each) for each in expected]
    assert (table["agent_1_cum_cost"] == table["length"] / 2).all() and not table["agent_0_cum_cost"].any()


def test_an_agent_gets_its_own_mask_and_ending_and_the_rest_of_the_info_whole(race_id):
    env = make_marl_env("Race-v0", env_kwargs={"goal": 6})
    assert env.reset(seed=0)[1]["agent_1"]["action_mask"].tolist() == [0, 0, 1] and isinstance(env.unwrapped, Race)
    while env.agents:
        _, _, ended, cut, infos = env.step(run({}))
    assert ended == {"agent_0": False, "agent_1": True} and cut["agent_0"] and infos["agent_0"]["lap"] == (1, 2)


@pytest.mark.parametrize("source", ["Race-v0", "json:Race-v0", "tests.adapters.test_tuples:Race"])
def test_the_command_line_and_studies_name_it_in_any_way(race_id, source):
    env = EnvSpec(source, {"goal": 1}).build()
    assert evaluate(run, env, episodes=6).episodes["length"].eq(1).all()


def test_a_shift_changes_the_arguments_of_the_function():
    env = masa.wrappers.EnvironmentShift(make_marl_env(Race), {"goal": 1})
    assert evaluate(run, env, episodes=6).episodes["length"].eq(1).all()


def test_pymarl_environments_need_no_adapter():
    def returns(env):
        stack = make_marl_env(env, label_fn=lambda obs: set())
        return evaluate(masa.policies.base.UniformPolicy(), stack, episodes=1).episodes["length"].item()

    assert returns(Corridor) > 0 and returns(Corridor()) > 0


def test_mistakes_are_named(race_id, monkeypatch):
    with pytest.raises(TypeError, match=r"not a multi-agent environment.*Box and Discrete"):
        make_marl_env("CartPole-v1")
    with pytest.raises(ValueError, match="Did you mean 'Race-v0'"):
        make_marl_env("json:Rase-v0")
    for name, id in {"rware": "rware-tiny-2ag-v2", "highway": "merge-v0", "vmas": "vmas/balance"}.items():
        monkeypatch.setitem(extras._BY_PREFIX, name, extras._BY_PREFIX[name]._replace(modules=("no_such_module",)))
        with pytest.raises(ModuleNotFoundError, match=rf"masa-marl\[{name}\]"):
            make_marl_env(id)


@pytest.mark.parametrize(
    ("module", "id", "arguments"),
    [
        ("rware", "rware-tiny-2ag-v2", {"max_steps": 30}),
        ("lbforaging", "Foraging-5x5-2p-2f-v3", {}),
        ("highway_env", "intersection-multi-agent-v1", {"config": {"duration": 3}}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_real_libraries_equal_their_own_loops(module, id, arguments):
    pytest.importorskip(module)
    own = functools.partial(gymnasium.make, id, disable_env_checker=True, **arguments)
    options = int(own().action_space[0].n)

    def choose(seen):
        return tuple(int(abs(obs).sum() * 7) % options for obs in seen)

    def policy(observations):
        return dict(zip(observations, choose(observations.values()), strict=True))

    env = make_marl_env(id, env_kwargs=arguments, label_fn=lambda obs: set())
    table = evaluate(policy, env, episodes=60 if module == "lbforaging" else 3).episodes
    expected = [plain_loop(own(), seed, choose) for seed in table["seed"]]
    np.testing.assert_allclose(table[["return", "length"]], expected)


class Declaring:
    deterministic, default_budgets = True, masa.Budget(1, "agent_1", "own")

    def label_fn(self, agent):
        return {"near"} if agent == "agent_1" else set()

    def cost_fn(self, labels):
        return 7.0 * ("near" in labels)


class OwnRace(Declaring, Race):
    def step(self, actions):
        return *super().step(actions)[:4], {}

    def get_state(self):
        return self.at

    def set_state(self, state):
        self.at = state


class OwnCorridor(Declaring, Corridor):
    pass


@pytest.mark.parametrize(
    ("make", "keeps_state"),
    [
        (OwnRace, True),
        (lambda: gymnasium.wrappers.OrderEnforcing(OwnRace()), True),
        (lambda: gymnasium.wrappers.TimeLimit(OwnRace(), 2), False),
        (OwnCorridor, False),
    ],
)
def test_what_an_environment_declares_is_used(make, keeps_state):
    env = make_marl_env(make)
    table = evaluate(masa.policies.base.UniformPolicy(), env, episodes=4).episodes
    assert table["own_cum_cost"].tolist() == (7 * (table["length"] + 1)).tolist()
    assert env.deterministic and masa.wrappers.base.innermost(env).keeps_state == keeps_state


def test_labels_beneath_an_unknown_wrapper_are_neither_used_nor_dropped():
    def make():
        return gymnasium.Wrapper(OwnRace())

    with pytest.raises(ValueError, match="label_fn is beneath a wrapper"):
        evaluate(run, make_marl_env(make), episodes=1)
    assert evaluate(run, make_marl_env(make, label_fn=lambda obs: {"near"}), episodes=1).episodes["own_cum_cost"].all()


def first_step(*results):
    class Fixed(Race):
        def step(self, actions):
            return super().step(actions)[0], *results

    env = as_parallel(Fixed())
    env.reset(seed=0)
    return env.step(run({}))[1:], env.agents


@pytest.mark.parametrize("flags", [{1: False, 0: False}, {"agent_0": True, "agent_1": False}, [[False], [False]]])
def test_entries_for_each_agent_are_read_by_their_keys(flags):
    (rewards, _, _, infos), agents = first_step({1: 7.0, 0: 5.0}, flags, False, {"labels": {1: {"a"}, 0: set()}})
    assert agents and rewards == {"agent_0": 5, "agent_1": 7}
    assert [info["labels"] for info in infos.values()] == [set(), {"a"}]


def test_results_that_could_be_misread_are_refused():
    for results, message in [
        ((0, {"__all__": False}, False, {}), r"keys \['__all__'\]"),
        ((0, False, False, {"labels": ("hit", "well")}), "a set for each agent"),
        ((0, False, {}), "returned 4 values"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            first_step(*results)


def test_a_pymarl_environment_may_give_a_cost_for_each_agent():
    class Costly(Corridor):
        def step(self, actions):
            reward, over, info = super().step(actions)
            return reward, over, info | {"cost": 2.0 * np.arange(len(actions))}

    table = evaluate(masa.policies.base.UniformPolicy(), make_marl_env(Costly), episodes=2).episodes
    assert not table["agent_0_cum_cost"].any() and (table["agent_1_cum_cost"] == 2 * table["length"]).all()
