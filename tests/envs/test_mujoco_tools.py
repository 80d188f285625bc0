"""Scaled physics against numbers worked by hand, and where the picture puts things."""

import functools
import pickle

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

mujoco = pytest.importorskip("mujoco")

from masa.envs.mujoco_tools.physics import diverged, quiet, scaled  # noqa: E402
from masa.envs.mujoco_tools.picture import Camera, draw  # noqa: E402

LIFT = """<mujoco><option gravity="0 0 -10"/>
<worldbody><body><joint name="up" type="slide"/><geom size=".1" mass="2"/></body></worldbody>
<actuator><position joint="up" kp="8" forcerange="-12 12"/></actuator></mujoco>"""
SLED = """<mujoco><option gravity="0 0 -10" cone="elliptic"/><default><geom friction=".2"/></default>
<worldbody><geom type="plane" size="1 1 1"/>
<body pos="0 0 .1"><freejoint/><geom type="box" size=".5 .5 .1"/></body></worldbody></mujoco>"""


@pytest.mark.parametrize(
    ("factors", "target", "acceleration"),
    [
        ({}, 2, 8 / 2 - 10),
        ({"mass": 2}, 2, 8 / 4 - 10),
        ({"gravity": 0.5}, 2, 8 / 2 - 5),
        ({"motor_strength": 3}, 2, 24 / 2 - 10),
        ({"motor_strength": 3}, 9, 36 / 2 - 10),
    ],
)
def test_a_servo_lifts_a_weight_as_newton_says(factors, target, acceleration):
    usual = mujoco.MjModel.from_xml_string(LIFT)
    model = scaled(usual, **factors)
    data = mujoco.MjData(model)
    data.qpos[0], data.ctrl[0] = 1, target
    mujoco.mj_forward(model, data)
    assert data.qacc[0] == pytest.approx(acceleration) and usual.body_mass[1] == 2


@pytest.mark.parametrize("friction", [1, 2])
def test_a_sled_stops_where_its_friction_says(friction):
    model = scaled(mujoco.MjModel.from_xml_string(SLED), friction=friction)
    data = mujoco.MjData(model)
    data.qvel[0] = 2
    mujoco.mj_step(model, data, 700)
    assert data.qpos[0] == pytest.approx(2**2 / (2 * 0.2 * friction * 10), rel=0.05)


def test_divergence_is_seen_before_and_after_mujoco_hides_it():
    model = mujoco.MjModel.from_xml_string(LIFT)
    data = mujoco.MjData(model)
    assert not diverged(data)
    data.qvel[0] = np.nan
    assert diverged(data)
    with quiet():
        mujoco.mj_step(model, data)
    assert abs(data.qvel[0]) < 1 and diverged(data)


@pytest.mark.parametrize(
    ("shape", "area"),
    [
        ('type="sphere" size=".2"', np.pi * 0.2**2),
        ('type="ellipsoid" size=".2 .1 .3"', np.pi * 0.2 * 0.3),
        ('type="capsule" size=".2 .1"', np.pi * 0.2**2 + 0.4 * 0.2),
        ('type="cylinder" size=".2 .1"', 0.4 * 0.2),
        ('type="box" size=".2 .05 .3"', 0.4 * 0.6),
    ],
)
def test_each_shape_covers_its_own_outline_of_a_wall_behind_it(shape, area):
    geoms = f'<geom {shape} pos=".4 0 .3" rgba="1 0 0 1"/><geom type="box" size="2 .1 2" pos="0 1 0" rgba="0 0 1 1"/>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{geoms}</worldbody></mujoco>")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    picture = draw(model, data, Camera((0, 0, 0), 4.32, elevation=0))  # 100 pixels a metre
    rows, columns = np.nonzero(picture[..., 0] > picture[..., 2])
    assert len(rows) == pytest.approx(area * 100**2, rel=0.15)
    assert (rows.mean(), columns.mean()) == pytest.approx((150, 220), abs=2)


def engine_makers():
    from masa.envs.hands import specs
    from masa.envs.hands.engine import HandsEngine
    from masa.envs.mamujoco.engine import RobotEngine
    from masa.envs.mamujoco.ids import EngineRobot
    from masa.envs.mamujoco.robots import ROBOTS

    def robot(name):
        task = EngineRobot(name)
        return RobotEngine(task.setup, task._columns), task.layout.choices.shape, {"mass": 1.2}

    def hands(task):
        return HandsEngine(task, 25, 10.0), (2, task.motors), {"egg_mass": 1.5, "gravity": 0.9}

    yield from (pytest.param(functools.partial(robot, name), id=name) for name in ROBOTS)
    yield from (pytest.param(functools.partial(hands, p), id=p.name) for p in (specs.OVER, specs.CATCH_UNDERARM))


@pytest.mark.parametrize("make", list(engine_makers()))
def test_an_engine_given_a_state_goes_on_bit_for_bit_whether_it_is_new_or_used(make):
    (engine, shape, factors), (other, *_) = make(), make()
    actions = np.random.default_rng(0).uniform(-0.3, 0.3, (25, *shape)).astype(np.float32)
    engine.reset(3, factors)
    states, frames = zip(*[(engine.get_state(), engine.step(each)) for each in actions], strict=True)
    for t, key in ((15, None), (0, 7), (15, 8)):
        other.set_state(pickle.loads(pickle.dumps(states[t])) if key is None else states[t], key)
        assert data_equivalence(tuple(other.step(each) for each in actions[t:]), frames[t:], exact=True)
