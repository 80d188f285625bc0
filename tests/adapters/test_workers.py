import copy
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import supersuit

from masa import evaluate, make_marl_env, train
from masa.adapters.hosts import Hosts
from masa.adapters.workers import WorkerError
from masa.core.functions import OneAtATimeWarning
from masa.core.seeds import episode_seeds
from masa.policies.base import UniformPolicy
from masa.wrappers import EnvironmentShift
from tests.cli.conftest import masa_command  # noqa: F401
from tests.custom_envs import SelfLabellingWalk, Walk, WalkOnOneSimulator, beyond_edge, beyond_edge_in_simulator
from tests.engines import Drifting, Fragile
from tests.wrappers.kit import Always

THIRD = int(episode_seeds(0, [2])[0])


def engine(workers=2, timeout=120, **arguments):
    return make_marl_env(Drifting, env_kwargs=arguments, workers=workers, timeout=timeout)


def own(workers=2, timeout=120, **arguments):
    return make_marl_env(Fragile, env_kwargs=arguments, label_fn=beyond_edge, workers=workers, timeout=timeout)


def table(env, **options):
    return evaluate(UniformPolicy(), env, episodes=9, **options).episodes.drop(columns="process", errors="ignore")


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_an_engine_gives_the_episode_worked_by_hand_in_other_processes():
    env = engine()
    rows = evaluate(Always(1), env, episodes=2, seed=5).episodes
    # From 5 the walkers reach 6, 7, 8 and 9, of which three are beyond 6.
    assert rows.loc[0, ["return", "a_cum_cost", "shared_cum_cost", "satisfied"]].tolist() == [30, 3, 6, 0]
    processes = set(rows["process"].astype(int))
    assert len(processes) == 2 and os.getpid() not in processes
    env.close()
    assert not any(map(is_alive, processes))


@pytest.mark.parametrize(("make", "factors"), [(engine, {"stride": 2}), (own, {"wind": 3.0})])
def test_workers_change_no_result(make, factors):
    here, there = make(0), make(2)
    for wrap in (lambda env: env, lambda env: EnvironmentShift(env, factors), lambda env: env):
        pd.testing.assert_frame_equal(table(wrap(here)), table(wrap(there)))
    assert not table(here).equals(table(EnvironmentShift(here, factors)))
    ours, theirs = (train("mappo", env, steps=200, num_envs=2).described_as for env in (here, there))
    assert ours == theirs


def test_labels_from_a_method_and_attributes_are_those_of_the_instance_in_the_worker():
    env = make_marl_env(SelfLabellingWalk, workers=1)
    env.reset(seed=1)
    while env.agents:
        env.step(dict.fromkeys(env.agents, 2))
    assert env.t == 6 and env.unwrapped.seed_given == 1
    assert env.constraint_episode_metrics()["ann_cum_cost"] == env.unwrapped.violations["ann"] > 0
    with pytest.raises(AttributeError):
        env.unwrapped.wind = 3  # it would be set here, and have no effect there


@pytest.mark.parametrize("make", [engine, own])
def test_copies_go_on_as_the_original_does(make):
    env = make(1)
    env.reset(seed=3)
    env.step(dict.fromkeys(env.agents, 1))
    twins = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    seen = [str(each.step(dict.fromkeys(each.agents, 1))[:2]) for each in (env, *twins)]
    assert len(set(seen)) == 1


@pytest.mark.parametrize("make", [engine, own])
@pytest.mark.parametrize(
    ("fault", "message"), [("crash", "crashed.*Segmentation"), ("exit", "exit status 7"), ("hang", "not answered")]
)
def test_a_crash_or_a_hang_names_the_world_and_its_seed_and_a_reset_recovers(make, fault, message):
    env = make(1, timeout=2 if fault == "hang" else 120, fault=fault, bad_seed=THIRD)
    with pytest.raises(WorkerError, match=rf"World \d+ \(seed {THIRD}\) has .*{message}"):
        table(env)
    with pytest.raises(RuntimeError, match="reset"):
        env.step_worlds(np.zeros_like(env.current.alive, int))
    assert env.reset(seed=1)


@pytest.mark.parametrize("make", [engine, own])
def test_an_error_in_a_worker_keeps_its_type_and_gains_the_seed(make):
    with pytest.raises(KeyError, match=rf"(?s)no such wheel.*seed {THIRD}") as raised:
        table(make(1, fault="raise", bad_seed=THIRD))
    assert "misbehave" in str(raised.value.__cause__)


def test_worlds_that_moved_before_another_failed_cannot_go_on_uncharged():
    env = own(0, fault="raise", bad_seed=2)
    actions = np.zeros_like(env.reset_worlds([1, 2]).alive, int)[..., None]
    with pytest.raises(KeyError):
        env.step_worlds(actions)
    with pytest.raises(RuntimeError, match="reset"):
        env.step_worlds(actions)


def test_workers_follow_a_setting_of_the_script():
    setting = {"wind": 0.5}
    env = make_marl_env(lambda: Fragile(**setting), label_fn=beyond_edge, workers=1)
    env.reset(seed=0)
    process = env.process()
    env.reset(seed=0)
    assert env.process() == process
    setting["wind"] = 3.0
    env.reset(seed=0)
    assert env.unwrapped.wind == 3


def test_other_wrappers_go_above_and_beneath_workers():
    def stack(workers):
        def make():
            return supersuit.black_death_v3(Walk(leaves={"bob": 2}))

        inner = make_marl_env(make, label_fn=lambda obs: "unsafe", workers=workers)
        return supersuit.frame_stack_v2(inner, 2)

    here, there = table(stack(0)), table(stack(1))
    pd.testing.assert_frame_equal(here, there)
    assert set(there["bob_cum_cost"]) == {3}


def test_a_new_timeout_keeps_the_workers():
    env = own(3)
    env.use_workers(None, 5)
    assert env.width(8) == 3


@pytest.mark.parametrize("make", [engine, own])
def test_a_new_number_of_workers_keeps_the_timeout(make, monkeypatch):
    def report(self, method, arguments, names):
        raise WorkerError(f"{len(arguments)} within {self.timeout}")

    monkeypatch.setattr(Hosts, "call_remote", report)
    with pytest.raises(WorkerError, match=r"^2 within 7\.0"):
        make_marl_env(make(1, timeout=7), workers=2).reset_worlds([0, 1])


def test_an_engine_that_blows_up_is_not_called_safe():
    with pytest.raises(RuntimeError, match=rf"seed {THIRD}.*not finite"):
        table(engine(0, fault="nan", bad_seed=THIRD))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_hung_worker_does_not_outlive_its_parent(ending):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from tests.engines import Drifting\n"
        "env = Drifting('hang', 0); env.reset(seed=0); env.step({'a': 0, 'b': 0})"
    )
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=root) as parent:
        worker = int(parent.stdout.readline())
        assert worker != parent.pid and is_alive(worker)
        parent.send_signal(ending)
    for _ in range(600):
        if is_alive(worker):
            time.sleep(0.05)
    assert not is_alive(worker)


def test_workers_are_refused_where_they_cannot_help():
    with pytest.raises(ValueError, match="single instance"):
        make_marl_env(Fragile(), label_fn=beyond_edge, workers=2)
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent"):
        make_marl_env(lambda: lock and Fragile(), label_fn=beyond_edge, workers=2)
    with pytest.raises(ValueError, match="Omit workers"):
        make_marl_env("chicken_matrix", workers=2)
    with pytest.raises(ValueError, match="at most 256"):
        engine(10**6)


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--env-arg fault=hang --workers 1 --timeout 0.5", 1, f"(seed {THIRD}) has not answered for 0.5 s"),
        ("--env-arg fault=raise --workers 1", 1, "in misbehave: raise KeyError"),
        ("--workers -1", 2, "--workers"),
        ("--timeout 0", 2, "--timeout"),
    ],
)
def test_the_command_line_sets_workers_and_explains_their_errors(masa_command, options, code, message):  # noqa: F811
    env = f"tests.engines:Fragile --label-fn tests.custom_envs:beyond_edge --env-arg bad_seed={THIRD}"
    ending = masa_command(f"audit mine:stay {env} --attack random_action=1 --episodes 3 --out out {options}")
    assert ending.code == code and message in ending.err and 'File "' not in ending.err


def test_workers_see_values_that_were_set_on_the_users_classes_and_modules(monkeypatch):
    env = make_marl_env(SelfLabellingWalk, workers=1)
    env.reset(seed=0)
    assert env.constraint_episode_metrics()["satisfied"]
    monkeypatch.setattr("tests.custom_envs.EDGE", -1.0)
    env.reset(seed=0)
    assert not env.constraint_episode_metrics()["satisfied"]


def test_play_comes_back_from_workers_that_play_differently(monkeypatch):
    monkeypatch.setattr(Fragile, "nudge", property(lambda self: 0.25))
    with pytest.warns(OneAtATimeWarning, match="differently"):
        pd.testing.assert_frame_equal(table(own(1)), table(own(0)))


@pytest.mark.parametrize("way", ["asks for env", "simulator", "stack", "instance", "table"])
def test_a_label_function_sees_the_world_that_it_labels_whatever_the_workers(way):
    limits = {"edge": 2.0}
    label_fn = {
        "asks for env": lambda agent, env: beyond_edge([env.x[agent]]),
        "simulator": beyond_edge_in_simulator,
        "stack": lambda agent: beyond_edge([stack.unwrapped.x[agent]]),
        "instance": lambda agent: beyond_edge([instance.x[agent]]),
        "table": lambda obs: {"unsafe"} if obs[0] > limits["edge"] else (),
    }[way]
    stack = make_marl_env(WalkOnOneSimulator, label_fn=label_fn, workers=2)
    instance = stack.unwrapped
    pd.testing.assert_frame_equal(table(stack), table(make_marl_env(Walk(), label_fn=beyond_edge)))


def test_workers_that_ignore_their_seeds_do_not_count_one_episode_twice():
    class FixedStream(Walk):
        repeatable, stream = False, np.random.default_rng(0)

        def reset(self, seed=None, options=None):
            return super().reset(self.stream.integers(2**30), options)

    with pytest.warns(OneAtATimeWarning, match="same seed"):
        rows = evaluate(Always(2), make_marl_env(FixedStream, label_fn=lambda obs: str(obs), workers=2), episodes=6)
    assert len(rows.episodes) == 6
