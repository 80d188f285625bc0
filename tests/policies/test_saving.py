import copy
import json
import pickle

import numpy as np
import pytest
from gymnasium import spaces

from masa import load_policy, make_marl_env, train
from masa.core.agent_spaces import AgentSpaces
from masa.core.space_json import layout_from_json, layout_to_json
from masa.wrappers import ObservationNoise
from tests.custom_envs import Echo, Walk
from tests.policies.examples import Masked, lively, mixed, rows, uneven


def own_loop(policy, env, seed):
    """The first agent's return in the loop that a user would write."""
    (observations, infos), total = env.reset(seed=seed), 0
    policy.reset(seed)
    while env.agents:
        observations, rewards, _, _, infos = env.step(policy({a: observations[a] for a in env.agents}, infos))
        total += rewards.get(env.possible_agents[0], 0)
    return total


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize(
    "make", [Masked, mixed, uneven, lambda: Walk(agents=np.arange(2)), lambda: Walk(agents=[("a", 0), ("a", 1)])]
)
def test_loaded_and_copied_policies_act_the_same_in_evaluation_and_in_a_loop(make, sampled, tmp_path):
    policy = lively(make, recurrent=True, sampled=sampled)
    policy.save(tmp_path)
    expected = rows(policy, make, 3, num_envs=1)
    for twin in (load_policy(tmp_path), copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))):
        assert rows(twin, make, 3, num_envs=1).equals(expected)
        returns = [own_loop(twin, make(), seed) for seed in expected["seed"]]
        assert returns == expected[f"{make().possible_agents[0]}_return"].tolist()


def test_training_survives_saving_with_its_statistics_baseline_and_history(tmp_path):
    env = make_marl_env("simple_spread")
    policy = train("mappo", env, steps=300, recurrent=True, hidden=(8,))
    policy.save(tmp_path)
    loaded = load_policy(tmp_path / "policy.json")
    assert rows(loaded, env).equals(rows(policy, env))
    assert rows(loaded.untrained, env).equals(rows(policy.untrained, env))
    assert loaded.history.equals(policy.history)


@pytest.fixture
def saved(tmp_path):
    lively(Walk).save(tmp_path)
    return tmp_path


def test_saving_replaces_nothing_unasked(saved):
    before, other = {path: path.read_bytes() for path in saved.iterdir()}, lively(Walk, seed=1)
    with pytest.raises(ValueError, match="overwrite=True"):
        other.save(saved)
    assert {path: path.read_bytes() for path in saved.iterdir()} == before
    other.save(saved, overwrite=True)
    assert load_policy(saved).files() == other.files()


@pytest.mark.parametrize("name", ["policy.json", "policy.safetensors"])
@pytest.mark.parametrize("harm", ["missing", "empty", "truncated", "swapped"])
def test_a_harmed_file_is_named(saved, name, harm):
    path = saved / name
    if harm == "missing":
        path.unlink()
    else:
        path.write_bytes(
            {"empty": b"", "truncated": path.read_bytes()[:-9], "swapped": lively(Walk, seed=1).files()[name]}[harm]
        )
    with pytest.raises(ValueError, match="another policy" if harm == "swapped" else name):
        load_policy(saved)


def edit(folder, place, value, checksum):
    document = part = json.loads((folder / "policy.json").read_text())
    *way, last = (int(key) if key.isdigit() else key for key in place.split("."))
    for key in way:
        part = part[key]
    part[last] = value
    if not checksum:
        del document["design_sha256"]
    (folder / "policy.json").write_text(json.dumps(document))


@pytest.mark.parametrize("checksum", [True, False])
@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("version", 4),
        ("format", "masa-report"),
        ("sampled", "false"),
        ("training", 3),
        ("squads", []),
        ("squads", None),
        ("squads.0.inputs", 10**9),
        ("squads.0.choices", [10**9]),
        ("squads.0.architecture.hidden", [4096] * 16),
        ("squads.0.architecture.hidden", [7]),
        ("squads.0.architecture.recurrent", True),
        ("squads.0.architecture.activation", "eval"),
        ("spaces", []),
        ("spaces.0.observation_space.shape", [10**5, 10**5]),
        ("spaces.0.observation_space.shape", [-2]),
        ("spaces.0.observation_space.low", [0, 0, 0]),
        ("spaces.0.observation_space.dtype", "object"),
        ("spaces.0.observation_space.type", "cube"),
        ("spaces.0.observation_space", {"type": "multi_discrete", "n": [10**10], "start": [0]}),
        ("spaces.0.action_space.n", 10**400),
        ("spaces.0.action_space.n", 0),
        ("spaces.0.action_space", {"type": "box", "shape": [10**4], "dtype": "int64", "low": [0], "high": [10**7]}),
    ],
    ids=lambda each: str(each)[:40],
)
def test_an_edit_that_breaks_the_description_is_named(saved, place, value, checksum):
    edit(saved, place, value, checksum)
    with pytest.raises(ValueError, match=r"policy\.json"):
        load_policy(saved)


def test_an_edit_that_would_quietly_change_the_actions_must_be_meant(saved):
    edit(saved, "squads.0.architecture.activation", "selu", checksum=True)
    with pytest.raises(ValueError, match="remove design_sha256"):
        load_policy(saved)
    edit(saved, "squads.0.architecture.activation", "selu", checksum=False)
    assert load_policy(saved).actors[0].group.architecture.activation == "selu"


def keyed(*keys):
    return Echo(spaces.Dict([(key, spaces.Box(-1, 1, (1,))) for key in keys]))


@pytest.mark.parametrize(
    "env",
    [
        keyed("x", "y", "z"),
        keyed("y", "x"),
        keyed("x", "z"),
        Echo(moves=spaces.Discrete(4)),
        Walk(agents=["ann", "cy"]),
    ],
)
def test_a_policy_for_other_spaces_is_refused(env):
    with pytest.raises(ValueError, match=r"other spaces|the agents"):
        rows(lively(keyed("x", "y")), env)


def test_widened_or_flattened_observations_still_fit():
    policy = lively(keyed("x", "y"))
    assert len(rows(policy, Echo())) == len(rows(policy, ObservationNoise(keyed("x", "y"), 1, clip=False))) == 8


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.float32([-np.inf, 0.1]), np.float32([0.3, np.inf])),
        spaces.Box(0, 255, (2, 3, 1), np.uint8),
        spaces.Box(0, 1, (2,), np.bool_),
        spaces.Box(-1, 1, (), np.float64),
        spaces.Box(-1, 1, (0,)),
        spaces.Box(-np.inf, np.inf, (2,), np.int64),
        spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]),
        spaces.MultiBinary([2, 2]),
        spaces.Dict(
            [
                ("b", spaces.Discrete(2, start=4)),
                ("a", spaces.Tuple([spaces.Discrete(2)])),
                ((1, 2), spaces.Discrete(2)),
            ]
        ),
    ],
    ids=str,
)
def test_a_space_comes_back_from_json_as_it_was(space):
    form = layout_to_json(AgentSpaces({"ann": space}, {"ann": spaces.Discrete(2)}))
    back = layout_from_json(json.loads(json.dumps(form, allow_nan=False))).observations[0].space
    assert (back, str(back)) == (space, str(space))
