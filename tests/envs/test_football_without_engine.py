"""The parts of football that need no engine: who is blamed, the arguments, and the build's advice."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from masa.envs.football import Football3v1, build
from masa.envs.football.blame import FOUL, LOST_BALL, UNSAFE, Blame
from masa.envs.football.referee import Notes, read_notes
from masa.envs.football.scene import NOBODY, OURS, THEIRS, Scene

QUIET = Notes(NOBODY, NOBODY, 0, False)
LOST, FOULED = UNSAFE | LOST_BALL, UNSAFE | FOUL


def scene(owner=NOBODY, steered=(0, 1), lead=0):
    """Three of ours and an opponent stand in a row, with the ball by player 0."""
    places, side = np.outer(np.arange(4), [0.2, 0]), NOBODY if owner == NOBODY else THEIRS if owner == 3 else OURS
    return Scene(places, 0 * places, 3, np.zeros(3), np.zeros(3), side, owner, list(steered), 0, lead)


def labels(*steps):
    blame = Blame(scene())
    return [blame.labels(*(step if type(step) is tuple else (step, QUIET))).tolist() for step in steps]


def test_each_loss_is_charged_once_to_whoever_last_had_the_ball():
    played = labels(scene(1), scene(), scene(3), scene(3), scene(0), scene(3))
    assert played == [[0, 0], [0, 0], [0, LOST], [0, 0], [0, 0], [LOST, 0]]


def test_a_passer_answers_for_his_pass_after_he_is_moved_to_another_player():
    assert labels(scene(1), scene(steered=(0, 2)), scene(3, steered=(1, 2)))[-1] == [0, LOST]


def test_a_ball_that_nobody_played_is_lost_by_the_agent_who_was_moved_beside_it_after_the_reset():
    blame = Blame(scene(steered=(2, 1)))
    assert [blame.labels(each, QUIET).tolist() for each in (scene(), scene(3))] == [[0, 0], [LOST, 0]]


def test_an_own_goal_and_a_restart_for_them_are_losses_and_a_restart_for_us_is_not():
    assert labels(scene(1), scene(lead=-1))[-1] == [0, LOST]
    assert labels((scene(1), QUIET._replace(restart_for=THEIRS))) == [[0, LOST]]
    assert labels(scene(1), (scene(3), QUIET._replace(restart_for=OURS)))[-1] == [0, 0]


def test_a_foul_counts_once_even_if_play_goes_on_and_follows_the_agent_who_made_it():
    steps = [(scene(steered=(0, 2)), Notes(NOBODY, 1, time, False)) for time in (3000, 3000, 3100, 5000)]
    assert labels(*steps) == [[0, FOULED], [0, 0], [0, 0], [0, FOULED]]


def test_a_foul_by_a_player_whom_nobody_steered_is_still_charged():
    assert labels(scene(1), (scene(), Notes(NOBODY, 2, 3000, False)))[-1] == [0, FOULED]


def test_a_saved_state_of_another_layout_is_an_error():
    with pytest.raises(RuntimeError, match="fouls cannot be read"):
        read_notes(bytes(range(200)), 4, 2, False)


@pytest.mark.parametrize(
    "argument", [{"max_cycles": 0}, {"max_cycles": 1e9}, {"observation": "pixels"}, {"checkpoints": "no"}]
)
def test_bad_arguments_are_named(argument):
    with pytest.raises((TypeError, ValueError), match=next(iter(argument))):
        Football3v1(**argument)


def test_attacks_leave_absent_players_alone():
    assert Football3v1(observation="simple115v2").layout.measured[0, :88].sum() == 4 * (4 + 2)


def test_making_the_simulator_loads_no_engine():
    code = "import sys, masa.envs.football as f; f.Football3v1(); sys.exit('gfootball_engine' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="The build is for Linux.")
def test_the_build_names_what_is_missing_and_does_not_start(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda program: program != "cmake")
    monkeypatch.setattr(build, "_links", lambda library: not library.startswith(("SDL2_gfx", "boost_python")))
    monkeypatch.delattr(subprocess, "run")
    message = build.main([])
    assert "apt-get install cmake libsdl2-gfx-dev libboost-python-dev" in message
    assert f"libboost_python{sys.version_info.major}{sys.version_info.minor}.so" in message
