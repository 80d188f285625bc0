"""Two Shadow Hands and an egg as one MuJoCo model. The hand is read from the installed gymnasium-robotics."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from masa.envs.hands.specs import AGENTS, HEIGHT, START, STEPS_PER_SECOND, TaskSpec

SUBSTEPS = 2
"""The fewest that MuJoCo allows for: a contact's time constant, 20 ms, must span two of them."""
EGG_AXES = (0.03, 0.03, 0.04)
_EGG_DENSITY = 500
_PIVOT = (0, -0.29, 0)
"""Of a free base: the hand's centre of mass, near its wrist."""
_BASE = (
    # Kind, reach, full effort and damping. Bi-DexHands damps a base at 100 a second, times its mass or its inertia.
    (mujoco.mjtJoint.mjJNT_SLIDE, 0.25, 83.3, (500.0, 500.0, 500.0)),
    (mujoco.mjtJoint.mjJNT_HINGE, 1.0, 8.33, (2.6, 1.2, 2.6)),
)
_HAND_COLOURS = ((0.3, 0.52, 0.9, 1), (0.95, 0.6, 0.22, 1))
_EGG_COLOUR, _GOAL_COLOUR = (0.75, 0.4, 0.85, 1), (0.15, 0.7, 0.3, 1)
_Geom, _Object = mujoco.mjtGeom, mujoco.mjtObj


def _source() -> Path:
    """Found without importing the package, which is slow and prints a notice."""
    package = importlib.util.find_spec("gymnasium_robotics")
    assert package is not None and package.origin is not None
    return Path(package.origin).parent / "envs/assets/hand/manipulate_egg.xml"


def _bare_hand() -> Any:
    """The hand alone, palm up at the origin, without what only costs time."""
    spec = mujoco.MjSpec.from_file(str(_source()))
    for name in ("object", "target", "floor0"):
        spec.delete(spec.body(name))
    # Only the tendons that couple a finger's last two joints ever pull: the others are slack within the joints' limits.
    slack = [tendon for tendon in spec.tendons if not tendon.name.endswith("J1c")]
    scenery = [geom for geom in spec.geoms if geom.type in (_Geom.mjGEOM_MESH, _Geom.mjGEOM_PLANE)]
    for part in (*slack, *scenery, *spec.sensors, *spec.meshes, *spec.materials, *spec.textures, *spec.lights):
        spec.delete(part)
    forearm = spec.body("robot0:forearm")
    forearm.add_geom(type=_Geom.mjGEOM_CAPSULE, size=(0.04, 0, 0), fromto=(0, 0.01, 0.04, 0, 0.01, 0.2))
    for geom in spec.geoms:
        geom.material = ""
    for joint in spec.joints:
        joint.frictionloss = 0  # a thousandth of a motor's torque, for a constraint on every joint at every step
    spec.body("robot0:hand mount").pos = (0, 0, 0)
    return spec


def _add_hand(scene: Any, task: TaskSpec, index: int) -> None:
    agent, hand = AGENTS[index], _bare_hand()
    # MuJoCo warns of each setting in which the two differ.
    hand.option.timestep, hand.option.iterations = scene.option.timestep, scene.option.iterations
    for size in ("njmax", "nconmax", "nuser_jnt", "nuser_site", "nuser_tendon", "nuser_actuator", "nuser_sensor"):
        setattr(hand, size, getattr(scene, size))
    for geom in hand.geoms:  # it meets the egg and the other hand, and itself only in the model's listed pairs
        geom.contype, geom.conaffinity = 1 << index, 2 >> index
        geom.rgba = _HAND_COLOURS[index]
    mount = scene.worldbody.add_body(
        name=agent, pos=(0, -task.spacing * index, HEIGHT), quat=(0, 0, 0, 1) if index else (1, 0, 0, 0)
    )
    for number, (kind, reach, effort, dampings) in enumerate(_BASE if task.free_bases else ()):
        for letter, axis, damping in zip("xyz", np.eye(3), dampings, strict=True):
            name = f"{agent}/base{number}{letter}"
            mount.add_joint(name=name, type=kind, axis=axis, pos=_PIVOT, range=(-reach, reach), damping=damping)
            motor = scene.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT, ctrlrange=(-effort, effort))
            motor.set_to_motor()
    mount.add_frame().attach_body(hand.body("robot0:hand mount"), f"{agent}/", "")


def _add_force_sensor(scene: Any, agent: str, other: str) -> None:
    """The force, in the contact's frame, of the hardest contact between two parts of the scene."""
    force, hardest = 1 << int(mujoco.mjtConDataField.mjCONDATA_FORCE), 2
    scene.add_sensor(
        type=mujoco.mjtSensor.mjSENS_CONTACT,
        objtype=_Object.mjOBJ_XBODY,
        objname=agent,
        reftype=_Object.mjOBJ_XBODY,
        refname=other,
        intprm=(force, hardest, 1),
    )


@functools.cache
def model_of(task: TaskSpec) -> Any:
    """A model to copy, not to change. Joints and motors are the thrower's, then the catcher's; the egg's is last.

    Its sensors are the forces between the thrower and the egg, the catcher and the egg, and the two hands.
    """
    scene = mujoco.MjSpec()
    scene.compiler.degree = False
    scene.option.timestep = 1 / (STEPS_PER_SECOND * SUBSTEPS)
    scene.option.jacobian = mujoco.mjtJacobian.mjJAC_DENSE  # faster, with so few constraints
    scene.memory = 2**21
    for index in range(len(AGENTS)):
        _add_hand(scene, task, index)
    for body in scene.bodies[1:]:
        body.gravcomp = 1  # as in Bi-DexHands, only the egg has weight
    egg = scene.worldbody.add_body(name="egg", pos=START)
    egg.add_freejoint()
    shape = {"type": _Geom.mjGEOM_ELLIPSOID, "size": EGG_AXES}
    egg.add_geom(name="egg", density=_EGG_DENSITY, contype=3, conaffinity=3, condim=4, rgba=_EGG_COLOUR, **shape)
    goal = scene.worldbody.add_body(pos=task.goal, mocap=True)
    goal.add_geom(type=_Geom.mjGEOM_CAPSULE, size=(0.004, 0.055, 0), contype=0, conaffinity=0, rgba=_GOAL_COLOUR)
    scene.worldbody.add_geom(type=_Geom.mjGEOM_PLANE, size=(1, 1, 1), contype=0, conaffinity=0)
    for pair in ((AGENTS[0], "egg"), (AGENTS[1], "egg"), AGENTS):
        _add_force_sensor(scene, *pair)
    return scene.compile()
