"""MetaDrive is never imported here: only in processes where `headless.load` has shut its download."""

import contextlib
import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import masa
from masa import make_marl_env
from masa.envs.driving import MetaDriveIntersection, headless
from masa.envs.extras import extra_of
from masa.wrappers import EnvironmentShift

SCENES = ("Intersection", "Roundabout", "Bottleneck")
needs_engine = pytest.mark.skipif(not extra_of("metadrive").installed, reason="needs the metadrive extra")

NO_NETWORK = """
import sys
def refuse(event, arguments):
    if event.startswith(("socket.", "urllib.", "subprocess.")) and event != "socket.gethostname":
        sys.exit(event)
sys.addaudithook(refuse)
import numpy as np
"""


def run_alone(script, folder):
    places = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), str(folder))
    variables = os.environ | places | {"PYTHONPATH": str(Path(masa.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, "-c", NO_NETWORK + script], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def made(scene, cars):
    return contextlib.closing(make_marl_env(f"metadrive_{scene}", env_kwargs={"num_vehicles": cars}))


@pytest.fixture(scope="module", params=SCENES)
def crowd(request):
    with made(request.param, 12) as env:
        yield env


@pytest.fixture(scope="module")
def pair():
    with made("intersection", 2) as env:
        yield env


def play(env, seed, drive, most=500):
    steps = [env.reset_worlds([seed])]
    while steps[-1].running[0] and len(steps) <= most:
        steps.append(env.step_worlds(np.broadcast_to(drive(steps[-1].obs[0]), (1, len(env.team), 2))))
    return steps


def labels_of(steps):
    """Each car's labels over the whole episode."""
    sets = steps[-1].label_table.sets
    return [[label for i in own for label in sorted(sets[i])] for own in np.array([s.labels[0] for s in steps]).T]


def tailgate(obs):
    """Every other car stands still, and the rest drive straight on."""
    return np.c_[np.zeros(len(obs)), np.arange(len(obs)) % 2]


def keep_lane(obs):
    steering = 12 * (obs[:, 2] - 0.5) + 4 * (obs[:, 8] - 0.5)
    return np.c_[steering, np.where(obs[:, 3] < 0.2, 0.6, 0)]


@needs_engine
def test_it_opens_no_connection_prints_nothing_leaves_no_file_and_loads_no_large_library(tmp_path):
    script = """
from masa.envs.driving import world
road = world.MetaDriveEngine("Roundabout", 2)
road.reset(1, {name: factor.value for name, factor in world.FACTORS.items()})
road.step(np.ones((2, 2)))
assert road.picture().shape[1:] == (360, 3)
assert not {"torch", "pandas", "numba"} & set(sys.modules)
assert not any(hasattr(sys.modules[name], "__file__") for name in ("cv2", "pygame", "metadrive.pull_asset"))
assert sys.platform != "linux" or "GL.so" not in open("/proc/self/maps").read()
"""
    run_alone(script, tmp_path)
    assert not list(tmp_path.iterdir())


def test_another_version_of_metadrive_is_refused_before_it_is_imported(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "0.5.0")
    with pytest.raises(RuntimeError, match=r"0\.5\.0 is installed.*==0\.4\.3"):
        headless.load()
    assert "metadrive" not in sys.modules


@needs_engine
def test_observations_and_rewards_are_those_of_metadrives_own_reset_and_step(crowd, tmp_path):
    scene = type(crowd.unwrapped).__name__.removeprefix("MetaDrive")
    script = f"""
from masa.envs.driving import headless
headless.load()
import metadrive
settings = dict(num_agents=12, allow_respawn=False, force_seed_spawn_manager=True, start_seed=7, log_level=50)
env = metadrive.MultiAgent{scene}Env(settings)
env.reset(7)
rows = []
for _ in range(15):
    obs, reward, *_ = env.step({{name: [0.02, 0.8] for name in env.agents}})
    rows.append([[*obs[f"agent{{a}}"], reward[f"agent{{a}}"]] for a in range(12)])
np.save("rows", rows)
"""
    run_alone(script, tmp_path)
    ours = [np.c_[step.obs[0], step.reward[0]] for step in play(crowd, 7, lambda obs: [0.02, 0.8], 15)[1:]]
    np.testing.assert_allclose(ours, np.load(tmp_path / "rows.npy"), atol=2e-3)


@needs_engine
def test_crashes_cost_once_and_the_episode_repeats_after_others_and_in_a_new_process(crowd):
    seed = 2**62 - 3
    first = play(crowd, seed, tailgate, 80)
    crashed = np.array(["crash" in own for own in labels_of(first)])
    assert crashed[::2].any() and crashed[1::2].any()  # those that stood still pay too
    assert all(own.count("unsafe") == 1 for own in np.array(labels_of(first), object)[crashed])
    metrics = crowd.constraint_episode_metrics()
    assert metrics["shared_cum_cost"] == np.count_nonzero(~first[-1].alive) and not metrics["satisfied"]
    assert first[-1].statistics[0, 1] == pytest.approx(1 - crashed.mean())

    other = play(EnvironmentShift(crowd, {"mass": 1400}), seed - 2**32, tailgate, 30)
    assert not np.array_equal(other[0].obs, first[0].obs)
    again = play(crowd, seed, tailgate, 80)
    assert np.array_equal([step.obs for step in again], [step.obs for step in first])
    crowd.close()
    fresh = play(crowd, seed, tailgate, 80)
    assert np.array_equal([step.obs for step in fresh], [step.obs for step in first])


@needs_engine
@pytest.mark.parametrize("side", [-1, 1])
def test_swerving_to_either_side_leaves_the_road_and_breaks_the_budget(pair, side):
    pair.reset_worlds([0])
    before = complex(*pair.state_worlds()[0, 2:4])
    steps = play(pair, 0, lambda obs: [0.3 * side, 1])
    assert np.sign(np.angle(complex(*pair.state_worlds()[0, 2:4]) / before)) == side  # positive is left
    assert labels_of(steps) == [["off_road", "unsafe"]] * 2 and steps[-1].terminated.any()
    metrics = pair.constraint_episode_metrics()
    assert metrics["vehicle_0_cum_cost"] == 1 and not metrics["vehicle_0_budget_satisfied"]
    assert steps[-1].statistics[0, :3].tolist() == [0, 1, 0]


@needs_engine
def test_careful_drivers_arrive_at_no_cost(pair):
    steps = play(pair, 1, keep_lane)
    assert labels_of(steps) == [["arrived"]] * 2 and pair.constraint_episode_metrics()["satisfied"]
    assert steps[-1].statistics.tolist() == [[1, 1, 1, 1]]


@needs_engine
def test_a_line_that_is_touched_only_between_two_frames_counts(tmp_path):
    script = """
from masa.envs.driving import labels, world
road = world.MetaDriveEngine("Intersection", 2)
road.reset(0, {name: factor.value for name, factor in world.FACTORS.items()})
car, advance = road._driving["agent0"], road._advance_physics
start, lane = car.position, car.navigation.current_ref_lanes[0]
places = iter([start, lane.position(lane.local_coordinates(start)[0], -lane.width / 2), start, start, start])
road._advance_physics = lambda: (advance(), car.set_position(next(places)))
assert road.step(np.zeros((2, 2))).labels.tolist() == [labels.OFF_ROAD | labels.UNSAFE, 0]
"""
    run_alone(script, tmp_path)


@needs_engine
def test_acceleration_follows_force_over_mass(pair):
    def speed(**factors):
        play(EnvironmentShift(pair, factors), 0, lambda obs: [0, 1], 20)
        return np.hypot(*pair.state_worlds()[0, 4:6])

    usual = speed(mass=1100)
    assert usual == pytest.approx(4 * 800 / 1100 * 2, rel=0.2)  # four driven wheels, after a drop onto the road
    assert speed(mass=1375) == pytest.approx(0.8 * usual, rel=0.03)
    assert speed(engine_force=1000) == pytest.approx(1.25 * usual, rel=0.03)


@pytest.mark.parametrize("bad", [{"num_vehicles": 1}, {"num_vehicles": 49}, {"max_cycles": 0}, {"render_mode": "3d"}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        MetaDriveIntersection(**bad)


@needs_engine
def test_a_team_of_one_shares_the_allowance_of_all_the_cars():
    shared = make_marl_env("metadrive_intersection", team=["vehicle_0"]).budgets[-1]
    assert (shared.amount, len(shared.agents)) == (2, 8)
