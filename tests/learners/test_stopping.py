"""Signals, full disks and endless episodes lose no training, and a checkpoint serves only its own run."""

import errno
import functools
import signal
import tempfile
import threading
from pathlib import Path

import pytest

from masa import evaluate, load_policy, make_marl_env, train
from masa.core import files
from masa.learners.ppo import MAPPO
from tests.custom_envs import Walk
from tests.learners.test_checkpoints import same

SMALL = {"steps": 800, "hidden": (8,), "epochs": 1, "minibatches": 2}


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("place", ["update", "step"])
def test_a_signal_saves_training_as_it_stands_wherever_it_lands(number, place, tmp_path, monkeypatch):
    env, handler = make_marl_env("simple_spread"), signal.getsignal(number)
    undisturbed, calls = train("mappo", env, **SMALL), []
    owner, name, when = (MAPPO, "_apply_gradients", 10) if place == "update" else (type(env), "step_batch", 60)
    original = getattr(owner, name)

    def signalling(*arguments):
        calls.append(None)
        if len(calls) == when:
            signal.raise_signal(number)
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, signalling)
        with pytest.raises(KeyboardInterrupt) as stopped:
            train("mappo", env, checkpoint=tmp_path, **SMALL)
    assert signal.getsignal(number) is handler
    assert len(stopped.value.policy.history) == (3 if place == "update" else 2)
    assert same(load_policy(tmp_path), stopped.value.policy)
    assert same(train("mappo", env, checkpoint=tmp_path, **SMALL), undisturbed)


def test_training_runs_beside_the_main_thread():
    done = []
    thread = threading.Thread(target=lambda: done.append(train("mappo", Walk, **SMALL | {"steps": 10})))
    thread.start()
    thread.join()
    assert done


def test_a_disk_that_fills_at_the_last_checkpoint_does_not_lose_the_policy(tmp_path, monkeypatch):
    folder, write = tmp_path / "run", files._write

    def filling(path, content):
        if path.parent == folder and (folder / "policy.json").exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    monkeypatch.setattr(files, "_write", filling)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.warns(UserWarning, match="No space left.*masa-policy-"):
        policy = train("mappo", make_marl_env("simple_spread"), checkpoint=folder, **SMALL)
    assert policy.training["steps"] >= 800
    assert same(load_policy(next(tmp_path.glob("masa-policy-*"))), policy)


def test_an_environment_that_never_ends_is_an_error_that_carries_the_policy(monkeypatch):
    monkeypatch.setattr("masa.rollout.LONGEST_EPISODE", 300)
    assert train("mappo", Walk(length=250), **SMALL | {"steps": 100}).history.empty
    with pytest.raises(RuntimeError, match="time limit") as refused:
        train("mappo", Walk(length=-1), **SMALL | {"steps": 100})
    assert refused.value.policy.training["steps"] >= 100


def test_an_instance_resumes_after_it_has_been_played_but_not_after_it_has_been_changed(tmp_path):
    run, env = functools.partial(train, "mappo", checkpoint=tmp_path, **SMALL | {"steps": 100}), Walk()
    first = run(env)
    evaluate(first, env, episodes=2)
    assert same(run(env), first)
    env = Walk()
    assert same(run(env), first)
    env.wind = 2
    for other in (env, Walk(wind=2)):
        with pytest.raises(ValueError, match=r"env\.wind has changed"):
            run(other, version="1")


def test_a_value_that_playing_changes_is_not_trusted_in_another_instance(tmp_path):
    class Calming(Walk):
        def reset(self, seed=None, options=None):
            self.wind *= 0.9
            return super().reset(seed, options)

    run = functools.partial(train, "mappo", checkpoint=tmp_path, **SMALL | {"steps": 100})
    assert same(run(Calming(wind=1)), run(Calming(wind=1)))
    with pytest.raises(ValueError, match=r"env\.wind.*version="):
        run(Calming(wind=3))


def test_what_cannot_be_identified_resumes_only_under_the_same_version(tmp_path):
    line = threading.Lock()
    teams = {"ann": "mappo", "bob": lambda observations: {"bob": int(line.locked())}}
    run = functools.partial(train, teams, Walk, checkpoint=tmp_path, **SMALL | {"steps": 100})
    first = run()
    with pytest.raises(ValueError, match=r"frozen.*line.*version="):
        run()
    assert same(run(version=1), first)
    for other in (2, None):
        with pytest.raises(ValueError, match="version was '1'"):
            run(version=other)


def test_a_checkpoint_inside_a_folder_that_the_environment_reads_is_not_its_own_input(tmp_path):
    Path(tmp_path, "wind").write_text("1")
    env = functools.partial(lambda site: Walk(wind=float(Path(site, "wind").read_text())), str(tmp_path))
    run = functools.partial(train, "mappo", env, checkpoint=tmp_path / "run", **SMALL | {"steps": 100})
    assert same(run(), run())
    Path(tmp_path, "wind").write_text("2")
    with pytest.raises(ValueError, match="wind has changed"):
        run()
