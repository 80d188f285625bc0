"""Changing a MuJoCo model's physics, saving a simulation's state, and noticing when a simulation has broken down."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

FASTEST = 1e4
"""In m/s or rad/s. A faster joint has blown up, though MuJoCo itself objects only at 1e10."""
_INTEGRATION = mujoco.mjtState.mjSTATE_INTEGRATION


def scaled(
    model: Any, *, mass: float = 1.0, friction: float = 1.0, gravity: float = 1.0, motor_strength: float = 1.0
) -> Any:
    """A copy of `model` in which each of these is so many times as great.

    Mass scales every body's inertia too. Friction is that of contacts. Strength scales each motor's force and its
    limit, so a position servo aims at the same angle.
    """
    model = copy.copy(model)
    model.body_mass[:] *= mass
    model.body_inertia[:] *= mass
    model.geom_friction[:] *= friction
    model.pair_friction[:] *= friction
    model.opt.gravity[:] *= gravity
    for forces in (model.actuator_gainprm, model.actuator_biasprm, model.actuator_forcerange):
        forces *= motor_strength
    if mass != 1:  # the solver's weights were worked out from the masses
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def snapshot(model: Any, data: Any) -> tuple[np.ndarray, ...]:
    """What `restore` needs to go on bit for bit: the integration state, which has the solver's warm start.

    The bodies' places are kept too. A step leaves them one substep behind the joints, and Gymnasium measures from them.
    """
    state = np.empty(mujoco.mj_stateSize(model, _INTEGRATION))
    mujoco.mj_getState(model, data, state, _INTEGRATION)
    return state, data.xpos.copy(), data.xipos.copy()


def restore(model: Any, data: Any, saved: tuple[np.ndarray, ...]) -> None:
    """Put `data` in the state of a `snapshot`, whatever it held before."""
    mujoco.mj_resetData(model, data)
    mujoco.mj_setState(model, data, saved[0], _INTEGRATION)
    mujoco.mj_kinematics(model, data)
    data.xpos, data.xipos = saved[1:]


def diverged(data: Any) -> bool:
    """Whether anything since the last `mj_resetData` makes this simulation untrustworthy.

    On meeting a huge or NaN value, MuJoCo goes back to the model's first pose and carries on, leaving only a count of
    warnings. It looks at the start of a step, so the values that the last step gave are checked here.
    """
    sound = np.abs(data.qpos).max() < mujoco.mjMAXVAL and np.abs(data.qvel).max() < FASTEST
    return not sound or bool(data.warning.number.any())


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Keep MuJoCo from printing its warnings and from writing them to MUJOCO_LOG.TXT. `diverged` still sees them."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(_ignore)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)


def _ignore(message: str) -> None:
    pass
