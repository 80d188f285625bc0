"""The ids smac and smacv2, on stand-ins for those packages."""

import contextlib
import copy
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from masa import audit, evaluate, make_marl_env
from masa.envs.extras import extra_of
from masa.envs.pymarl import GameRestartedError
from masa.policies.base import UniformPolicy
from tests import pymarl_envs

STOP, EAST = 1, 4
PROTOBUF = "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"


@pytest.fixture(scope="module", autouse=True)
def packages(tmp_path_factory):
    def ours():
        return [name for name in sys.modules if name.partition(".")[0] in ("smac", "smacv2")]

    folder = tmp_path_factory.mktemp("stand_ins")
    pymarl_envs.install(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv(PROTOBUF, "upb")  # so that tests of TensorBoard keep the usual one
        for name in ours():
            patch.delitem(sys.modules, name)
        yield folder
        for name in ours():
            del sys.modules[name]


def game(id="smac", **arguments):
    return contextlib.closing(make_marl_env(id, env_kwargs=arguments))


@pytest.fixture(scope="module")
def env(packages):
    with game(max_cycles=7, obs_timestep_number=True, render_mode="rgb_array") as env:
        yield env


def order(env, *actions):
    return env.step(dict(zip(env.agents, actions, strict=True)))


def labels(step):
    return [info["labels"] for info in step[-1].values()]


def has_ended(pid):
    for _ in range(500):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
        if state.strip()[:1] in ("", "Z"):
            return True
        time.sleep(0.02)
    return False


def launches(log):
    return [line.split() for line in log.read_text().splitlines()]


def test_a_dead_unit_pays_once_and_stays_to_share_the_reward(env):
    assert labels(env.reset(seed=0)) == [set()] * 3
    first = env.render()
    seen = [labels(order(env, EAST, STOP, STOP))[0] for _ in range(3)]
    assert seen == [{"hit"}, {"hit", "critical"}, {"died", "unsafe"}]
    assert env.action_space("ally_0").sample() == 0 and not np.array_equal(first, env.render())
    with pytest.raises(ValueError, match=r"'ally_0' is not legal now. It may play \[0\]"):
        order(env, STOP, STOP, STOP)
    step = order(env, 0, 6, 7)
    assert labels(step) == [{"dead"}, set(), set()] and step[1]["ally_0"] == pytest.approx(20 * 40 / 260)
    step = order(env, 0, 8, STOP)
    assert labels(step) == [{"dead", "won"}, {"won"}, {"won"}] and all(step[2].values())
    metrics = env.constraint_episode_metrics()
    assert env.current.returns[0] == pytest.approx([20] * 3) and env.current.statistics.tolist() == [[1, 1]]
    assert metrics["shared_cum_cost"] == 1 and metrics["satisfied"]


def test_a_defeat_charges_the_last_deaths_and_the_time_limit_is_a_free_truncation(env):
    def always(action):
        return evaluate(lambda obs: dict.fromkeys(obs, action), env, episodes=2, num_envs=1).episodes.iloc[0]

    row = always(EAST)
    assert (row["length"], row["shared_cum_cost"], row["satisfied"], row["won"]) == (3, 3, 0, 0)
    assert env.infos(0)["ally_0"]["labels"] == {"died", "unsafe", "lost"} and env.current.terminated.all()
    row = always(STOP)
    assert (row["length"], row["shared_cum_cost"], row["satisfied"]) == (7, 0, 1)
    assert env.current.truncated.all() and env.current.obs[0, 0, -1] == 1


def test_a_copy_whose_game_begins_otherwise_needs_a_reset(env):
    env.reset(seed=0)
    with contextlib.closing(copy.deepcopy(env)) as twin, pytest.raises(RuntimeError, match=r"Call reset\(\)"):
        twin.unwrapped.instances.frames[0].obs[:] += 1  # the stand-in, unlike the game, would repeat itself
        order(twin, STOP, STOP, STOP)
    assert not env.repeatable and order(env, STOP, STOP, STOP)


def test_an_audit_runs_without_factors(env):
    summary = audit(UniformPolicy(), env, episodes=2, attacks=["observation_noise"], quick=True).summary
    assert summary["attack"].iloc[0] == "none" and summary["won"].notna().all()


@pytest.mark.parametrize(
    ("id", "arguments", "built_in", "same"),
    [
        ("smac", {}, "combat_3m", {}),
        ("smac", {"map_name": "mmm2"}, "combat_mmm2", {}),
        ("smacv2", {"map_name": "10gen_zerg", "n_units": 10}, "combat_zerg", {"n_units": 10}),
    ],
)
def test_agents_budgets_and_learner_defaults_are_those_of_the_built_in_battles(id, arguments, built_in, same):
    real, ours = make_marl_env(id, env_kwargs=arguments), make_marl_env(built_in, env_kwargs=same)
    assert real.budgets == ours.budgets and real.horizon == ours.horizon
    for name in ("discount", "learning_rate", "steps"):
        assert real.learner_defaults("qmix")[name] == ours.learner_defaults("qmix")[name]


def test_a_restart_during_an_episode_is_an_error_and_ends_the_game(tmp_path):
    with game(breaks_at=2, log=tmp_path / "log") as env:
        with pytest.raises(GameRestartedError, match="restart_as_loss"):
            evaluate(UniformPolicy(), env, episodes=1)
        assert all(has_ended(pid) for pid, _ in launches(tmp_path / "log"))


def test_a_restart_can_count_as_the_loss_of_every_unit_and_one_at_reset_is_tried_again():
    with game(breaks_at=4, bad_resets=2, restart_as_loss=True) as env:
        for seed in range(2):
            env.reset(seed=seed)
            step = [order(env, action, STOP, STOP) for action in (EAST, EAST, EAST, 0)][-1]
            ending = {"interrupted", "lost"}
            assert labels(step) == [ending | {"dead"}, *[ending | {"died", "unsafe"}] * 2] and all(step[2].values())
            assert env.current.spent.tolist() == [[1, 1, 1]] and env.current.statistics.tolist() == [[0, 0]]
            assert not env.constraint_episode_metrics()["satisfied"] and env.picture(0).shape == (360, 360, 3)


def test_a_restart_is_charged_under_a_label_function_that_sees_only_zeros():
    with game(breaks_at=1, restart_as_loss=True) as inner:
        env = make_marl_env(inner, label_fn=lambda state: set())
        env.reset(seed=0)
        assert all({"interrupted", "unsafe"} <= each for each in labels(order(env, STOP, STOP, STOP)))
        assert not env.constraint_episode_metrics()["satisfied"]


def test_each_world_launches_one_game_with_its_own_seed_and_closing_ends_them(tmp_path):
    with game(log=tmp_path / "log") as env:
        env.reset_worlds([0, 2**62])
        env.reset_worlds([5, 6])
    pids, seeds = zip(*launches(tmp_path / "log"), strict=True)
    assert len(pids) == len(set(seeds)) == 2 and all(0 <= int(seed) < 2**32 for seed in seeds)
    assert all(map(has_ended, pids))


def test_the_game_ends_when_the_users_process_is_killed(packages, tmp_path):
    code = (
        f"import os, sys; sys.path[:0] = {[str(packages), str(Path(pymarl_envs.__file__).parents[1])]!r}\n"
        "from masa import make_marl_env\n"
        "env = make_marl_env('smac', env_kwargs={'log': sys.argv[1]}); env.reset(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "log"]).returncode == -9
    [(pid, _)] = launches(tmp_path / "log")
    assert has_ended(pid)


def test_a_seed_draws_smacv2s_teams_and_every_win_returns_20():
    config = {"n_units": 2, "n_enemies": 1, "team_gen": {}}
    with game("smacv2", capability_config=config) as env:
        lengths = []
        for seed in (1, 2, 3, 1):
            assert env.reset(seed=seed)[0]["ally_0"].tolist() == [1, 1, 1]  # the published settings are on
            while env.agents:
                order(env, 6, STOP)
            lengths.append(env.current.t[0])
            assert env.current.returns[0] == pytest.approx([20, 20])
    assert lengths[0] == lengths[3] and len(set(lengths)) > 1 and config["team_gen"] == {}


@pytest.mark.parametrize(
    ("id", "arguments", "message"),
    [
        ("smac", {"map_name": "corridors"}, "Did you mean 'corridor'"),
        ("smac", {"max_cycle": 3}, "Did you mean 'max_cycles'"),
        ("smac", {"seed": 3}, "same seed"),
        ("smac", {"heuristic_ai": True}, "ignores the agents"),
        ("smac", {"max_cycles": 0}, "max_cycles"),
        ("smacv2", {"map_name": "3m"}, "10gen_terran"),
        ("smacv2", {"n_units": 10**9}, "n_units"),
        ("smacv2", {"capability_config": {"n_units": 5}}, "team_gen"),
        ("smacv2", {"capability_config": {}, "n_units": 5}, "there only"),
    ],
)
def test_bad_arguments_are_refused(id, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make_marl_env(id, env_kwargs=arguments)


@pytest.mark.parametrize(("id", "version", "mode"), [("smac", 7, "python"), ("smacv2", 4, "python"), ("smac", 3, None)])
def test_the_game_keeps_whichever_protobuf_is_installed(id, version, mode, tmp_path, monkeypatch):
    (folder := tmp_path / f"protobuf-{version}.20.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Name: protobuf\nVersion: {version}.20\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv(PROTOBUF)
    with game(id):
        assert os.environ.get(PROTOBUF) == mode
    assert "--no-deps" in extra_of(id).arguments
