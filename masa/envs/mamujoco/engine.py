"""One world of any robot, on gymnasium-robotics' own environment."""

import math
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from masa.adapters.engine import Engine, Frame
from masa.envs.mamujoco import safety
from masa.envs.mamujoco.original import original
from masa.envs.mamujoco.robots import ROBOTS, Setup
from masa.envs.mujoco_tools.physics import diverged, quiet, restore, scaled, snapshot


class RobotEngine(Engine):
    def __init__(self, setup: Setup, columns: np.ndarray) -> None:
        """`columns` are the entries of the record that are reported as statistics."""
        self._setup, self._kind, self._columns = setup, ROBOTS[setup.robot], columns
        self._env = original(*setup[:3])
        self._robot = self._env.single_agent_env
        self._usual_model = self._robot.model
        self._factors: dict[str, float] = {}
        self._watched = self._robot.data.body(self._kind.watched).xpos
        self._spaces = self._env.action_spaces

    def _set_factors(self, factors: Mapping[str, float]) -> None:
        if factors != self._factors:
            self._robot.model, self._factors = scaled(self._usual_model, **factors), dict(factors)

    def get_state(self) -> Any:
        physics = snapshot(self._robot.model, self._robot.data)
        return self._factors, physics, self._record.copy(), self._obs, self._state, self._qpos

    def set_state(self, state: Any, key: int | None) -> None:
        """Nothing is drawn after the reset, so `key` changes nothing."""
        factors, physics, record, self._obs, self._state, self._qpos = state
        self._set_factors(factors)
        restore(self._robot.model, self._robot.data, physics)
        self._record = record.copy()

    def reset(self, seed: int, factors: Mapping[str, float]) -> Frame:
        self._set_factors(factors)
        self._record = safety.NEW_RECORD.copy()
        with quiet():
            self._keep(self._env.reset(seed=seed)[0])
        return self._frame(0)

    def step(self, actions: np.ndarray) -> Frame:
        chosen = {
            agent: own[: len(space.low)].clip(space.low, space.high)
            for (agent, space), own in zip(self._spaces.items(), actions.astype(float), strict=True)
        }
        data, before = self._robot.data, self._watched.copy()
        try:
            with quiet(), np.errstate(all="ignore"):
                observations, rewards, endings, _, infos = self._env.step(chosen)
            broken = diverged(data)
        except mujoco.FatalError:
            broken = True
        if broken:
            return self._frame(safety.judge(self._record, 0, 0, 0, 0, True, True), 0.0, True)
        self._keep(observations)
        forwards, speed = self._motion(infos["agent_0"], before)
        upright = min((data.xmat[body, 8] for body in self._kind.torsos), default=1.0)
        ended = bool(endings["agent_0"])
        labels = safety.judge(self._record, forwards, speed, self._setup.speed_limit, upright, ended, False)
        return self._frame(labels, rewards["agent_0"], ended)

    def _motion(self, info: Mapping[str, Any], before: np.ndarray) -> tuple[float, float]:
        """The metres moved forwards in this step, and the speed that is limited."""
        seconds = self._robot.dt
        if not self._kind.travels:
            return 0.0, math.dist(self._watched, before) / seconds
        along = [value for name, value in info.items() if name.startswith("x_velocity")]  # two for coupled cheetahs
        speed = along[0] if self._kind.signed else math.hypot(max(map(abs, along)), info.get("y_velocity", 0))
        return seconds * sum(along) / len(along), speed

    def _keep(self, observations: Mapping[str, np.ndarray]) -> None:
        """Remember a sound moment, which is shown again if the next step diverges."""
        self._obs = np.zeros((len(observations), max(map(len, observations.values()))), np.float32)
        for row, own in zip(self._obs, observations.values(), strict=True):
            row[: len(own)] = own
        self._state, self._qpos = self._env.state(), self._robot.data.qpos.copy()

    def _frame(self, labels: int, reward: float | None = None, ended: bool = False) -> Frame:
        agents = len(self._obs)
        rewards = None if reward is None else np.full(agents, reward, float)
        statistics = self._record[self._columns]
        return Frame(self._obs, self._state, np.full(agents, labels), rewards, np.full(agents, ended), None, statistics)

    def picture(self) -> np.ndarray:
        from masa.envs.mamujoco.picture import picture

        return picture(self._setup, self._usual_model, self._qpos, self._record, self._robot.dt)
