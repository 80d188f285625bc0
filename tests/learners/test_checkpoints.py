"""Runs that are stopped, killed and picked up again."""

import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch

from masa import load_policy, make_marl_env, train, train_attack
from masa.learners.checkpoints import Checkpoints
from masa.learners.collector import Collector

pytestmark = pytest.mark.filterwarnings("ignore::masa.learners.run.UnmetBudgetWarning")
BASE = {"steps": 800, "hidden": (8,), "checkpoint_seconds": 0}
SMALL = BASE | {"epochs": 1, "minibatches": 2}
REPLAY = BASE | {"batch_size": 128}


def same(first, second):
    tensors = zip(first.actors.state_dict().values(), second.actors.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in tensors) and first.history.equals(second.history)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("mappo", SMALL | {"recurrent": True}),
        ("happo_lagrangian", SMALL),
        ("mappo_lagrangian", SMALL | {"against": {"observation": 0.1}, "recurrent": True}),
        ("qmix", REPLAY | {"buffer_size": 300}),
        ("maddpg", REPLAY | {"twin_critics": True}),
    ],
)
def test_an_interrupted_run_resumes_to_the_same_policy(algorithm, settings, tmp_path, monkeypatch):
    env, collect = make_marl_env("simple_spread"), Collector.collect
    undisturbed = train(algorithm, env, **settings)

    def interrupted(collector, *arguments):
        if collector.steps > 400:
            raise KeyboardInterrupt
        return collect(collector, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Collector, "collect", interrupted)
        with pytest.raises(KeyboardInterrupt):
            train(algorithm, env, checkpoint=tmp_path, **settings)
    assert 400 < load_policy(tmp_path).training["steps"] < 800
    assert same(train(algorithm, env, checkpoint=tmp_path, **settings), undisturbed)
    assert same(load_policy(tmp_path), undisturbed)


def test_a_run_killed_with_sigkill_resumes_and_finishes(tmp_path):
    settings = SMALL | {"steps": 4000}
    arguments = settings | {"checkpoint": str(tmp_path)}
    code = f"import masa; masa.train('mappo', masa.make_marl_env('simple_spread'), **{arguments})"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and '"return"' not in "".join(p.read_text() for p in tmp_path.glob("policy.json")):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -9 and load_policy(tmp_path).training["steps"] < settings["steps"]
    env = make_marl_env("simple_spread")
    resumed = train("mappo", env, checkpoint=tmp_path, **settings | {"checkpoint_seconds": 30})
    assert same(resumed, train("mappo", env, **settings))
    assert not list(tmp_path.glob("*.part"))


def test_a_finished_run_is_returned_as_it_is_and_can_be_made_longer(tmp_path):
    env = make_marl_env("simple_spread")
    first = train("mappo", env, checkpoint=tmp_path, **SMALL)
    assert same(train("mappo", env, checkpoint=tmp_path, **SMALL), first)
    longer = train("mappo", env, checkpoint=tmp_path, **SMALL | {"steps": 1200})
    assert longer.training["steps"] >= 1200
    assert longer.history.iloc[: len(first.history)].equals(first.history)


def test_a_folder_that_holds_something_else_is_left_alone(tmp_path):
    env = make_marl_env("simple_spread")
    train("mappo", env, checkpoint=tmp_path / "run", **SMALL).save(tmp_path / "policy")
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(ValueError, match="seed was 0 and is now 1"):
        train("mappo", env, checkpoint=tmp_path / "run", seed=1, **SMALL)
    with pytest.raises(ValueError, match="epochs was 1 and is now 4"):
        train("mappo", env, checkpoint=tmp_path / "run", minibatches=2, **BASE)
    with pytest.raises(ValueError, match="local_ratio"):
        train(
            "mappo", make_marl_env("simple_spread", env_kwargs={"local_ratio": 0}), checkpoint=tmp_path / "run", **SMALL
        )
    with pytest.raises(ValueError, match="already exists"):
        train("mappo", env, checkpoint=tmp_path / "policy", **SMALL)
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-100], "damaged"),
        (lambda data: data.replace(b'version\\": 3', b'version\\": 9'), "Upgrade masa"),
    ],
)
def test_a_damaged_or_newer_checkpoint_gets_a_clear_error(damage, message, tmp_path):
    env, path = make_marl_env("simple_spread"), tmp_path / "checkpoint.safetensors"
    train("mappo", env, checkpoint=tmp_path, **SMALL | {"steps": 100})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        train("mappo", env, checkpoint=tmp_path, **SMALL)


def test_two_runs_cannot_share_a_folder(tmp_path):
    other = Checkpoints(SimpleNamespace(folder=tmp_path), 1, {}, [])
    with pytest.raises(RuntimeError, match="Another run"):
        train("mappo", make_marl_env("simple_spread"), checkpoint=tmp_path, **SMALL)
    other.close()


def test_a_run_made_longer_keeps_its_batch_though_a_new_one_would_take_a_larger(tmp_path):
    env, settings = make_marl_env("simple_spread"), {"hidden": (8,), "epochs": 1, "minibatches": 1}
    first = train("mappo", env, checkpoint=tmp_path, steps=100, **settings)
    longer = train("mappo", env, checkpoint=tmp_path, steps=13_000, **settings)
    assert longer.training["num_envs"] == first.training["num_envs"]


@pytest.mark.parametrize("changed", ["frozen", "start_from", "victim", "objective"])
def test_a_run_is_not_resumed_against_another_policy_or_for_another_aim(changed, tmp_path):
    env, tiny = make_marl_env("simple_tag"), {"steps": 10, "hidden": (8,)}
    policies, saved = [train("mappo", env, seed=seed, **tiny) for seed in (0, 1)], tiny | {"checkpoint": tmp_path}
    run = {
        "frozen": lambda i: train({"adversaries": "mappo", "agents": policies[i]}, env, **saved),
        "start_from": lambda i: train("mappo", env, start_from=policies[i], **saved),
        "victim": lambda i: train_attack("traitor", env, policies[i], **saved).adversary,
        "objective": lambda i: (
            train_attack("traitor", env, policies[0], objective=("reward", "cost")[i], **saved).adversary
        ),
    }[changed]
    assert same(run(0), run(0))
    with pytest.raises(ValueError, match="holds another run"):
        run(1)
