import functools
import operator

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils.wrappers import BaseParallelWrapper

from masa import make_marl_env
from masa.core import labels as label_module
from masa.envs import ChickenMatrix
from masa.wrappers import LabelledParallelEnv, ObservationNoise, RandomAction
from tests.custom_envs import EDGE, Echo, SelfLabellingWalk, Walk, beyond_edge, play

RIGHT_AND_LEFT = {"ann": 2, "bob": 0}.get


def unsafe_if(condition):
    return {"unsafe"} if condition else set()


def costs(env):
    play(env, RIGHT_AND_LEFT)
    return env.current.spent[0].tolist()


@pytest.mark.parametrize(
    "label_fn",
    [
        beyond_edge,
        lambda x: ["unsafe"] * int(x[0] > EDGE),
        lambda agent_obs: beyond_edge(agent_obs),
        lambda agent, env: unsafe_if(env.x[agent] > EDGE),
        lambda *values: beyond_edge(*values),
        lambda info: unsafe_if(info["x"] > EDGE),
        lambda obs, info=None: unsafe_if(info["x"] > EDGE),
        lambda obs, info={}: unsafe_if(info.get("x", 0) > EDGE),
        lambda obs, edge=EDGE, *, info: unsafe_if(info["x"] > edge),
        lambda agent, state: unsafe_if(state[["ann", "bob"].index(agent)] > EDGE),
        functools.partial(lambda edge, obs: unsafe_if(obs[0] > edge), EDGE),
        {"ann": lambda obs, agent="bound": unsafe_if(obs[0] > EDGE and agent == "bound"), "bob": lambda: ()},
    ],
)
def test_label_functions_get_what_their_parameters_name(label_fn):
    assert costs(make_marl_env(Walk(wind=0), label_fn=label_fn)) == [4, 0]


@pytest.mark.parametrize("make", [lambda: Walk(wind=0, labelled=True), lambda: SelfLabellingWalk(wind=0)])
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: RandomAction(env, 0)])
def test_an_environments_own_labels_are_used_unless_a_function_is_given(make, wrap):
    assert costs(make_marl_env(wrap(make()))) == [4, 0]
    assert costs(make_marl_env(wrap(make()), label_fn=lambda obs: unsafe_if(obs[0] < -EDGE))) == [0, 4]


def test_each_world_is_labelled_by_the_method_of_its_own_instance():
    env = make_marl_env(SelfLabellingWalk, env_kwargs={"wind": 0})
    env.reset_worlds([0, 1])
    for _ in range(6):
        step = env.step_worlds([[0, 0], [2, 1]])
    assert step.spent.tolist() == [[0, 0], [4, 0]]


def test_a_label_method_added_to_a_built_in_game_is_used():
    class Timid(ChickenMatrix):
        def label_fn(self, obs):
            return unsafe_if(obs[1])

    env = make_marl_env(Timid(max_moves=3))
    play(env, {"player_0": 1, "player_1": 0}.get)
    assert env.constraint_episode_metrics()["player_0_cum_cost"] == 3


def test_a_string_is_one_label():
    env = make_marl_env(Walk(), label_fn=lambda obs: "unsafe")
    assert env.reset()[1]["ann"]["labels"] == {"unsafe"}


def test_a_function_without_a_signature_gets_the_observation():
    env = LabelledParallelEnv(Echo(spaces.Dict(note=spaces.Text(4))), operator.itemgetter("note"))
    observations, infos = env.reset(seed=0)
    assert infos["ann"]["labels"] == {observations["ann"]["note"]}


@pytest.mark.parametrize("raw", [Walk(), BaseParallelWrapper(SelfLabellingWalk())])
def test_an_environment_without_labels_is_never_called_satisfied(raw):
    env = make_marl_env(raw)
    with pytest.raises(ValueError, match=r"no labels for 'ann' at step 1.*label_fn="):
        play(env, 1)
    with pytest.raises(RuntimeError):
        env.constraint_episode_metrics()


def test_labels_that_stop_coming_are_an_error():
    env = make_marl_env(Walk(labelled=True))
    env.reset()
    env.unwrapped.labelled = False
    with pytest.raises(ValueError, match="no labels for 'ann' at step 1"):
        env.step({"ann": 1, "bob": 1})


@pytest.mark.parametrize(
    ("label_fn", "message"),
    [
        (lambda obs: None, "gave None"),
        (lambda obs: True, "gave True"),
        (lambda obs: {"unsafe": False}, "Labels are a set of strings"),
        (lambda obs: {1}, "Labels are a set of strings"),
        (lambda obs, reward: set(), "parameter 'reward'"),
        (lambda infos: set(), "parameter 'infos'"),
        (lambda actions: set(), "Did you mean 'action'"),
        (lambda prev_obs: set(), "Did you mean 'previous_obs'"),
        (lambda agent_info: set(), "Did you mean 'info'"),
        (lambda globalState: set(), "Did you mean 'state'"),
        (lambda agent_id: set(), "Did you mean 'agent'"),
        (lambda stat: set(), "Did you mean 'state'"),
        (lambda obs, infos=None: set(), "Did you mean 'info'"),
        ({"ann": beyond_edge}, r"no entry for \['bob'\]"),
        ({"ann": beyond_edge, "bob": beyond_edge, "cat": beyond_edge}, "Unknown agent 'cat'"),
        ("unsafe", "must be a function"),
    ],
)
def test_bad_label_functions_are_refused(label_fn, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_marl_env(Walk(), label_fn=label_fn).reset()


def test_an_error_in_a_label_function_says_where_it_arose():
    with pytest.raises(KeyError) as raised:
        make_marl_env(Walk(), label_fn=lambda info: info["speed"]).reset()
    assert "'ann' at reset" in raised.value.__notes__[0]


class Exploding(Walk):
    """From the third step on, `ann`'s force is NaN wherever it is shown."""

    force = 0.0

    def state(self):
        return {"forces": [np.array([self.force])], "time": self.t}

    def _report(self, agents):
        self.force = np.nan if self.t >= 3 else 0.0
        observations, infos = super()._report(agents)
        return observations, {agent: info | {"arm": {"force": self.force}} for agent, info in infos.items()}


@pytest.mark.parametrize(
    "functions",
    [
        {"label_fn": lambda info: unsafe_if(info["arm"]["force"] > 1)},
        {"label_fn": lambda info: unsafe_if(info.get("arm", {}).get("force", 0) > 1)},
        {"label_fn": lambda info: unsafe_if(max(info["arm"].values()) > 1)},
        {"label_fn": lambda state: unsafe_if(state["forces"][0][0] > 1)},
        {"label_fn": lambda env: unsafe_if(env.unwrapped.force > 1)},
        {"label_fn": beyond_edge, "cost_fn": lambda info: info["arm"]["force"] > 1},
    ],
)
def test_nan_in_what_a_function_reads_is_not_called_safe(functions):
    with pytest.raises(ValueError, match="holds NaN"):
        play(make_marl_env(Exploding, **functions), 1)


def test_nan_that_no_function_reads_is_no_obstacle():
    env = make_marl_env(Exploding(wind=0), label_fn=lambda info, state: unsafe_if(info["x"] > EDGE and state["time"]))
    assert costs(env) == [4, 0]


def test_a_state_with_nan_is_not_labelled_safe():
    env = make_marl_env(Walk(), label_fn=lambda state: unsafe_if(state.max() > EDGE))
    with pytest.raises(ValueError, match="NaN"):
        env.reset(options={"start": np.nan})


def test_an_observation_attack_is_refused_beneath_the_labeller_however_deep():
    buried = BaseParallelWrapper(RandomAction(ObservationNoise(Walk(), 0.1), 0.1))
    with pytest.raises(ValueError, match=r"ObservationNoise\(make_marl_env"):
        make_marl_env(buried, label_fn=beyond_edge)


def test_labels_that_never_repeat_take_bounded_memory_and_are_still_priced(monkeypatch):
    monkeypatch.setattr(label_module, "_MOST_LABELS", 100)
    raw = Walk(length=300, wind=5)
    env = make_marl_env(raw, label_fn=lambda info: {repr(info["x"])} | unsafe_if(info["x"] > EDGE))
    steps = play(env, 1)
    assert all(repr(info["x"]) in info["labels"] for step in steps for info in step[4].values())
    assert env.current.spent[0].tolist() == [raw.violations["ann"], raw.violations["bob"]] != [0, 0]
    assert len(env.current.label_table.sets) < 30


def test_costs_do_not_stand_in_for_a_label_function_beneath_a_wrapper():
    class Free(BaseParallelWrapper):
        def step(self, actions):
            *outcome, infos = self.env.step(actions)
            return *outcome, {agent: {"cost": 0} for agent in infos}

    class Labelling(Walk):
        def label_fn(self, obs):
            return {"unsafe"}

    env = make_marl_env(Free(Labelling()))
    env.reset(seed=0)
    with pytest.raises(ValueError, match="label_fn is beneath a wrapper"):
        env.step({"ann": 0, "bob": 0})
