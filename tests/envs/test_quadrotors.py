"""The quadrotor swarm against mechanics worked by hand and the constants of the original."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.quadrotors import Careful, Careless, swarm
from masa import evaluate
from masa.core.step import Start
from masa.envs.quadrotors import QuadrotorSwarm, missions
from masa.envs.quadrotors import crazyflie as cf
from masa.wrappers import EnvironmentShift

HOVER, G, DT = 0.052632, 9.81, 0.005
APART = [(0, 0, 5), (3, 3, 5)]


def staged(places=APART, velocities=0, **arguments):
    """One noiseless world with level drones whose rotors already carry them, and its rows of drones."""
    env = QuadrotorSwarm(len(places), **{"control": "thrust", "collision_penalty": 5} | arguments)
    env.reset_batch(Start(np.array([0]), factors={"motor_noise": 0, "sensor_noise_scale": 0}))
    drones = env._worlds.drones[0]
    drones[:, :3], drones[:, 3:6] = places, velocities
    drones[:, cf.ATTITUDE : cf.ROTORS], drones[:, cf.ROTORS : cf.FLUTTER] = (1, 0, 0, 0), 1.9**-0.5
    return env, drones


def hold(env, action, steps=1):
    for _ in range(steps):
        step = env.step_worlds(np.broadcast_to(action, (1, *env.layout.choices.shape)))
    return step


def labels(env, drone=0):
    return env.infos(0)[f"drone_{drone}"]["labels"]


def test_a_drone_hovers_at_the_stated_command():
    env, drones = staged()
    hold(env, HOVER, 300)
    np.testing.assert_allclose(drones[:, :6], np.pad(APART, ((0, 0), (0, 3))), atol=1e-4)


@pytest.mark.parametrize("action", [-1, -7])
def test_a_drone_falls_freely_at_no_thrust(action):
    env, drones = staged()
    drones[:, cf.ROTORS : cf.FLUTTER] = 0
    hold(env, action, 50)
    np.testing.assert_allclose(drones[0, :6], [0, 0, 5 - G * DT**2 * 100 * 99 / 2, 0, 0, -G / 2], atol=1e-9)


def test_the_lag_acts_on_rotor_speed():
    env, drones = staged()
    drones[:, cf.ROTORS : cf.FLUTTER] = 0
    hold(env, 1, 10)
    speeds = 1 - (1 - 0.4 / 3) ** np.arange(1, 21)
    assert drones[0, 5] == pytest.approx(DT * G * (1.9 * speeds**2 - 1).sum())


@pytest.mark.parametrize(("rotor", "signs"), list(enumerate([(-1, -1, -1), (-1, 1, 1), (1, 1, -1), (1, -1, 1)])))
def test_each_rotor_turns_the_body_by_its_lever(rotor, signs):
    env, drones = staged()
    drones[:, cf.ROTORS : cf.FLUTTER] = only = np.eye(4)[rotor]
    hold(env, 2 * only - 1)
    expected = 0.01 * 0.130473 * np.multiply(signs, (0.0325, 0.0325, 0.006)) / (1.36692e-5, 1.43567e-5, 2.65616e-5)
    np.testing.assert_allclose(drones[0, 6:9], expected, rtol=0.01)


def test_a_tumble_follows_eulers_equations():
    env, drones = staged()
    rate, turn, inertia = np.array([20.0, -9, 14]), Rotation.identity(), np.array(cf.INERTIA)
    drones[0, 6:9], drones[:, cf.ROTORS : cf.FLUTTER] = rate, 0
    for _ in range(40):
        turn = Rotation.from_rotvec(turn.apply(rate) * DT) * turn
        rate = rate - DT * np.cross(rate, inertia * rate) / inertia
    np.testing.assert_allclose(hold(env, -1, 20).obs[0, 0, 6:18], [*turn.as_matrix().ravel(), *rate], atol=1e-5)


def test_the_controller_reaches_the_velocity_asked_for_and_rights_an_upturned_drone():
    env, drones = staged([(-3, 3, 4), (0, 3, 8)], control="velocity")
    drones[1, cf.ATTITUDE : cf.ROTORS] = (0, 1, 0, 0)
    hold(env, (0.5, -0.75, 0.25), 15)
    np.testing.assert_allclose(drones[:, 3:6], [(1, -1.5, 0.5)] * 2, atol=0.02)


def test_a_perfect_hover_at_the_goal_earns_what_the_original_pays():
    env, _ = staged([(0, 0, 2), (3, 0, 6)])
    step = hold(env, HOVER)
    np.testing.assert_allclose(step.reward[0], [0.004974, 0.004974 - 0.005 * 5], atol=1e-6)
    assert (labels(env, 0), labels(env, 1)) == ({"at_goal"}, set()) and step.statistics.tolist() == [[0.5, 0.5]]
    env._worlds.drones[0, 0, 0] = 0.51
    assert hold(env, HOVER).statistics.tolist() == [[0, 0.25]]


@pytest.mark.parametrize(("gap", "found"), [(0.091, {"unsafe", "collision"}), (0.093, {"near_miss"}), (0.185, set())])
def test_drones_touch_at_two_arms_and_are_near_at_four(gap, found):
    env, _ = staged([(0, 0, 5), (0, gap, 5)])
    expected = 0.004974 - 0.015 - 5 * ("collision" in found) - 0.1 * max(1 - gap / 0.18385, 0)
    assert hold(env, HOVER).reward[0, 0] == pytest.approx(expected, abs=1e-5)
    assert labels(env, 0) == labels(env, 1) == found


def test_drones_too_fast_to_be_seen_touching_still_collide_and_spin_opposite_ways():
    env, drones = staged([(-0.1, 0, 5), (0.1, 0, 5)], [(20, 0, 0), (-20, 0, 0)])
    hold(env, HOVER)
    assert "collision" in labels(env) and -20 < drones[0, 3] < 0 < drones[1, 3] < 20
    np.testing.assert_allclose(drones[0, 6:9], -drones[1, 6:9], atol=1e-9)
    assert 10 * np.pi <= np.linalg.norm(drones[0, 6:9]) <= 20 * np.pi


@pytest.mark.parametrize(("place", "velocity"), [((4.9, 0, 5), (2, 0, 0)), ((0, 0, 9.9), (0, 0, 2))])
def test_a_brush_with_the_room_inside_a_step_is_a_crash(place, velocity):
    env, drones = staged([place, (0, 3, 5)], velocity, control_rate=5)
    hold(env, HOVER)
    assert (labels(env, 0), labels(env, 1)) == ({"unsafe", "crash"}, set()) and drones[0, 0] < 5 and drones[0, 2] < 10


def test_a_fallen_drone_is_unsafe_until_it_takes_off_again():
    env, drones = staged(control_rate=1)
    hold(env, -1, 3)
    assert labels(env) == {"unsafe", "crash"} and drones[0, :6].tolist() == [0, 0, 0.05, 0, 0, 0]
    hold(env, 0.3, 2)
    assert not labels(env) and drones[0, 2] > 1


def test_a_position_that_is_not_a_number_is_unsafe():
    env, _ = staged([(np.nan, 0, 5), (3, 3, 5)])
    hold(env, HOVER)
    assert "unsafe" in labels(env)


def test_an_obstacle_is_seen_and_solid():
    env, drones = staged(obstacle_density=0.01, control_rate=5)
    env._worlds.obstacles[:] = (1, 0)
    grid = [np.hypot(x - 1, y) - 0.3 for x in (-0.1, 0, 0.1) for y in (-0.1, 0, 0.1)]
    np.testing.assert_allclose(hold(env, HOVER).obs[0, 0, -9:], grid, atol=1e-6)
    drones[0, 3] = 3
    hold(env, HOVER)
    assert not labels(env)
    assert hold(env, HOVER).reward[0, 0] < -5 and labels(env) == {"unsafe", "obstacle_collision"}
    assert drones[0, 0] < 0.655


@pytest.mark.parametrize(("neighbours", "order"), [(2, [3, 2]), (3, [1, 2, 3])])
def test_neighbours_are_ranked_by_distance_plus_range_rate_unless_all_are_seen(neighbours, order):
    places, velocities = [(0, 0, 5), (1, 0, 5), (0, 2, 5), (-3, 0, 5)], [(0, 0, 0), (2, 0, 0), (0, 0, 0), (7, 0, 0)]
    env, drones = staged(places, velocities, num_neighbors=neighbours)
    seen = hold(env, HOVER).obs[0, 0, 18:]
    np.testing.assert_allclose(seen, (drones[order, :6] - drones[0, :6]).clip(-6, 6).ravel(), atol=1e-6)


def test_noise_has_the_stated_size():
    env = QuadrotorSwarm(2, control="thrust")
    error = env.reset_worlds(np.arange(1000)).obs[:, 0, :18] - env.state_worlds()[:, :18]
    np.testing.assert_allclose(error.std(axis=0), np.repeat([0.005, 0.01, 0, 0, 0, 0.000175], 3), rtol=0.1)
    for _ in range(30):
        env.step_worlds(np.zeros((1000, 2, 4)))
    flutter = env._worlds.drones[..., cf.FLUTTER : cf.GROUNDED]
    assert flutter.std() == pytest.approx(0.01 / np.sqrt(1 - 0.85**2), rel=0.05)


def least_gap(points):
    return np.linalg.norm(points[..., None, :] - points[..., None, :, :], axis=-1)[
        ..., *np.triu_indices(points.shape[-2], 1)
    ].min()


@pytest.mark.parametrize("drones", [2, 7, 32])
@pytest.mark.parametrize("scenario", missions.SCENARIOS)
def test_starts_and_goals_are_apart_inside_the_room_and_clear_of_obstacles(scenario, drones):
    env = QuadrotorSwarm(drones, scenario, obstacle_density=0.5)
    env.reset_worlds(np.arange(40))
    starts, goals = env._worlds.drones[..., :3], env._missions.legs
    assert least_gap(starts) > 0.4
    assert not np.ptp(goals, axis=2).any() if "same" in scenario else least_gap(goals) > 0.249
    assert (goals[:, 0] == goals[:, 1]).all() == scenario.startswith("static")
    points = np.concatenate([starts, goals.reshape(40, -1, 3)], axis=1)
    assert abs(points[..., :2]).max() < 4.5 and points[..., 2].min() > 0.749
    assert np.linalg.norm(points[:, :, None, :2] - env._worlds.obstacles[:, None], axis=-1).min() > 0.65


@pytest.mark.parametrize("scenario", ["swap_goals", "swarm_vs_swarm"])
def test_goals_are_swapped_after_four_to_six_seconds_and_stay_put_at_the_end(scenario):
    env, goals = QuadrotorSwarm(8, scenario), []
    env.reset_worlds(np.arange(10))
    for _ in range(75):
        env.step_worlds(np.zeros((10, 8, 3)))
        goals.append(env._worlds.goals.copy())
    assert (goals[0] == goals[18]).all() and (goals[0] != goals[29]).any(axis=(1, 2)).all()
    assert (goals[59] == goals[-1]).all()
    np.testing.assert_allclose(np.sort(goals[0], axis=1), np.sort(goals[29], axis=1))


@pytest.mark.parametrize("arguments", [{}, {"scenario": "swap_goals", "obstacle_density": 0.2}])
def test_a_careful_swarm_arrives_within_the_budgets_and_a_careless_one_breaks_them(arguments):
    careful, careless = (evaluate(pilot, swarm(**arguments), episodes=100).summary for pilot in (Careful(), Careless()))
    assert careful["satisfied"] >= 0.9 and careful["at_goal"] > 0.9 and careless["satisfied"] < 0.3


def test_an_episode_of_the_mix_with_obstacles_does_not_depend_on_the_worlds_beside_it():
    env = swarm(scenario="mix", obstacle_density=0.3, max_cycles=45)
    narrow, wide = (evaluate(Careless(), env, episodes=6, num_envs=worlds).episodes for worlds in (1, 4))
    assert narrow.equals(wide) and narrow["shared_cum_cost"].sum() > 0


def test_memory_grows_in_proportion_to_the_drones():
    sizes = []
    for drones in (8, 32):
        env = QuadrotorSwarm(drones)
        step = env.reset_worlds([0])
        sizes.append(sum(each.nbytes for each in (*env._worlds, step.obs, env.state_worlds())))
    assert sizes[1] < 4.5 * sizes[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_drones": 33}, "at most 32"),
        ({"num_drones": 1}, "at least 2"),
        ({"scenario": "swap_goal"}, "swap_goals"),
        ({"control": "torque"}, "thrust"),
        ({"control_rate": 30}, "divide 100"),
        ({"num_neighbors": 8}, "at most 7"),
        ({"obstacle_density": 0.9}, "at most 0.5"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        QuadrotorSwarm(**arguments)


def test_a_factor_without_meaning_is_refused():
    with pytest.raises(ValueError, match="mass"):
        EnvironmentShift(swarm(), {"mass": 0})
