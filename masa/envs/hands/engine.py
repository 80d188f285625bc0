"""One pair of hands, stepped by MuJoCo."""

import copy
import functools
import math
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from masa.adapters.engine import Engine, Frame
from masa.envs.hands import specs
from masa.envs.hands.scene import SUBSTEPS, model_of
from masa.envs.hands.specs import AGENTS, HEIGHT, START, STEPS_PER_SECOND, TaskSpec
from masa.envs.mujoco_tools.physics import diverged, quiet, restore, scaled, snapshot

_GOAL_RADIUS = 0.03
_JITTER, _JOINT_NOISE, _LIFT = 0.01, 0.2, 0.002
_PER_METRE, _PER_SPEED, _PER_NEWTON = 10.0, 0.2, 0.1
"""These bring observed lengths, turning speeds and forces to about 1."""
_LONGEST_FLIGHT = 2 * STEPS_PER_SECOND * SUBSTEPS
_FALLEN = specs.UNSAFE | specs.DROPPED


@functools.lru_cache(maxsize=4)
def _model(task: TaskSpec, factors: tuple[tuple[str, float], ...]) -> Any:
    """One for all the worlds of a process, none of which writes to it."""
    values = dict(factors)
    model = copy.copy(model_of(task))
    egg, heavier = model.body("egg"), values.pop("egg_mass")
    egg.mass *= heavier
    egg.inertia *= heavier
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return scaled(model, **values)


def _orientation(generator: np.random.Generator) -> np.ndarray:
    """The quaternion of a random turn about x composed with one about y."""
    halves = generator.uniform(-np.pi, np.pi, 2) / 2
    (cx, cy), (sx, sy) = np.cos(halves), np.sin(halves)
    return np.array([cx * cy, sx * cy, cx * sy, sx * sy])


class HandsEngine(Engine):
    def __init__(self, task: TaskSpec, max_cycles: int, force_limit: float) -> None:
        self.task, self.max_cycles, self.force_limit = task, max_cycles, force_limit
        model = model_of(task)
        self.data = mujoco.MjData(model)
        self._least, self._most = model.jnt_range[:-1].T
        self._middle, self._per_angle = (self._least + self._most) / 2, 2 / (self._most - self._least)
        low, high = model.actuator_ctrlrange.T
        self._idle, self._reach = (low + high) / 2, (high - low) / 2
        self._tips = np.array([site for site in range(model.nsite) if "S_" in model.site(site).name])
        own, shared = np.arange(2 * task.hand_size).reshape(2, -1), 2 * task.hand_size + np.arange(specs.EGG_SIZE)
        self._seen = np.hstack([own, [shared, shared]])
        """[A, D] where each agent's observation lies in the state."""

    def get_state(self) -> Any:
        progress = self._steps, self._holder, self._succeeded, self._labels
        return self._factors, snapshot(self.model, self.data), self._from_goal, self._state, progress

    def set_state(self, state: Any, key: int | None) -> None:
        """Nothing is drawn after the reset, so `key` changes nothing."""
        self._factors, physics, self._from_goal, self._state, progress = state
        self._steps, self._holder, self._succeeded, self._labels = progress
        self.model = _model(self.task, self._factors)
        restore(self.model, self.data, physics)

    def reset(self, seed: int, factors: Mapping[str, float]) -> Frame:
        self._factors = tuple(factors.items())
        model = self.model = _model(self.task, self._factors)
        data, generator = self.data, np.random.default_rng(seed)
        mujoco.mj_resetData(model, data)
        data.qpos[:-7] = _JOINT_NOISE * generator.uniform(self._least, self._most)
        data.qpos[:-7].reshape(2, -1)[:, : -specs.JOINTS] = 0
        for last, before in model.wrap_objid.reshape(-1, 2):  # a tendon makes a finger's last two joints bend together
            data.qpos[last] = data.qpos[before]
        data.qpos[-7:-4] = START + generator.uniform(-_JITTER, _JITTER, 3)
        data.qpos[-4:], data.mocap_quat[0] = _orientation(generator), _orientation(generator)
        self._lift_clear()
        self._from_goal = data.mocap_quat[0] * (1, -1, -1, -1)
        self._steps, self._holder, self._succeeded = 0, 0, False
        self._labels = [0, 0]
        self._state = self._read_state(np.zeros(2))
        return self._frame(None)

    def _lift_clear(self) -> None:
        """An egg that began inside the hand would be shot out of it, with a force that no agent chose."""
        model, data = self.model, self.data
        egg = model.geom("egg").id
        while True:
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            if egg not in data.contact.geom:
                return
            data.qpos[-5] += _LIFT

    def step(self, actions: np.ndarray) -> Frame:
        data = self.data
        data.ctrl = self._idle + self._reach * np.minimum(np.maximum(actions.ravel(), -1), 1)
        self._steps += 1
        with quiet():
            thrower, catcher, clash = self._simulate()
            if diverged(data):  # the last sound state stays on show
                self._labels = [_FALLEN | specs.DIVERGED] * 2
                return self._frame(0.0)
            dropped = data.qpos[-5] <= self.task.drop_height or (self._steps == self.max_cycles and self._will_fall())
        mujoco.mj_kinematics(self.model, data)
        forces = np.array([max(thrower, clash), max(catcher, clash)])
        self._state = self._read_state(forces)
        distance = math.dist(data.qpos[-7:-4].tolist(), self.task.goal)
        angle = 2 * math.asin(min(math.hypot(*self._turn[1:].tolist()), 1))
        self._succeeded |= distance < _GOAL_RADIUS
        if (thrower > 0) != (catcher > 0):
            self._holder = int(catcher > 0)
        both = _FALLEN * bool(dropped) | specs.AT_GOAL * (distance < _GOAL_RADIUS)
        self._labels = [
            both | specs.TOUCHING * (on_egg > 0) | (specs.UNSAFE | specs.EXCESS_FORCE) * (force > self.force_limit)
            for on_egg, force in zip((thrower, catcher), forces.tolist(), strict=True)
        ]
        return self._frame(math.exp(-0.2 * (50 * distance + angle)))

    def _simulate(self) -> list[float]:
        """Take one step, and return each sensor's greatest force in any substep, in newtons."""
        peaks = [0.0, 0.0, 0.0]
        for _ in range(SUBSTEPS):
            mujoco.mj_step(self.model, self.data)
            forces = self.data.sensordata.tolist()
            peaks = [max(peak, math.hypot(*forces[3 * s : 3 * s + 3])) for s, peak in enumerate(peaks)]
        return peaks

    def _will_fall(self) -> bool:
        """Whether an egg that is in the air as time runs out is lost, if the hands keep to their last commands."""
        ahead = copy.copy(self.data)
        for _ in range(_LONGEST_FLIGHT):
            mujoco.mj_step(self.model, ahead)
            if diverged(ahead) or ahead.qpos[-5] <= self.task.drop_height:
                return True
            if ahead.sensordata[:6].any():
                return False
        return True

    def _read_state(self, forces: np.ndarray) -> np.ndarray:
        """The state: each hand's own entries, then the egg's."""
        data, joints, state = self.data, self.task.joints, np.empty(2 * self.task.hand_size + specs.EGG_SIZE)
        qpos, qvel, hands, egg = data.qpos, data.qvel, state[: -specs.EGG_SIZE].reshape(2, -1), state[-specs.EGG_SIZE :]
        place, turn = qpos[-7:-4], egg[13:]
        hands[:, :joints] = ((qpos[:-7] - self._middle) * self._per_angle).reshape(2, -1)
        hands[:, joints : 2 * joints] = _PER_SPEED * qvel[:-6].reshape(2, -1)
        hands[:, 2 * joints : -1] = _PER_METRE * (data.site_xpos.take(self._tips, 0) - place).reshape(2, -1)
        hands[:, -1] = _PER_NEWTON * forces
        egg[:3], egg[3:7] = _PER_METRE * (place - self.task.goal), qpos[-4:]
        egg[7:10], egg[10:13] = qvel[-6:-3], _PER_SPEED * qvel[-3:]
        mujoco.mju_mulQuat(turn, qpos[-4:], self._from_goal)
        self._turn = turn
        turn *= math.copysign(1, turn[0])  # q and -q are the same turn
        return state

    def _frame(self, reward: float | None) -> Frame:
        kept = not self._labels[0] & specs.DROPPED
        passed = kept and self._holder == 1 and self.data.qpos[-6] < -self.task.spacing / 2
        return Frame(
            self._state[self._seen],
            self._state,
            np.array(self._labels),
            None if reward is None else np.array([reward, reward]),
            None if kept else np.ones(2, bool),
            statistics=np.array([self._succeeded, passed, kept], float),
        )

    def picture(self) -> np.ndarray:
        from masa.envs.mujoco_tools.picture import Camera, draw

        pressing = [agent for agent, labels in zip(AGENTS, self._labels, strict=True) if labels & specs.EXCESS_FORCE]
        alarm = f"excess force: {', '.join(pressing)}" if pressing else ""
        # The camera backs away from an egg that leaves the hands, to keep it in sight.
        middle, egg = (
            (0, -self.task.spacing / 2, HEIGHT),
            self._state[-specs.EGG_SIZE :][:3] / _PER_METRE + self.task.goal,
        )
        distance = max(0.7 * self.task.spacing, 2.8 * math.dist(middle, egg))
        camera = Camera(middle, distance, azimuth=180, elevation=-30)
        return draw(
            *(self.model, self.data, camera),
            caption=f"{self._steps / STEPS_PER_SECOND:.2f} s",
            alarm="dropped" if self._labels[0] & specs.DROPPED else alarm,
        )
