"""Many worlds of a HalfCheetah or an Ant, near the speed of MuJoCo itself."""

import contextlib
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from masa.core.jit import over_worlds
from masa.core.simulator import Outcome
from masa.envs.mamujoco import kernels, safety
from masa.envs.mamujoco.task import RobotTask, template
from masa.envs.mujoco_tools.physics import FASTEST, quiet, scaled

NANOSECONDS = {"HalfCheetah": 25_000, "Ant": 140_000}
"""The robots that can be played here, with a rough time for one step."""
_SLOTS = 32
_START_NOISE = 0.1


class _Slots:
    """A MuJoCo batch that worlds are put in for one step. It keeps nothing of them, and serves one thread at a time."""

    def __init__(self, model: Any, slots: int, with_forces: bool) -> None:
        self.batch = batch = Batch(model, slots, nthread=1, persistent=with_forces)
        self._data = mujoco.MjData(model) if with_forces else None
        self._forces = np.zeros((slots, model.nbody * with_forces, 6))
        self.arrays = (batch.state, batch.xpos, batch.xmat, self._forces, batch.warning, batch.status)

    def step(self, used: int, substeps: int) -> None:
        batch, data = self.batch, self._data
        with contextlib.suppress(SimulationError):  # it shows in `status`
            batch.step(None if used == len(self._forces) else np.arange(used), substeps)
        if data is not None:
            for slot in range(used):
                if not batch.status[slot]:
                    mujoco.mj_rnePostConstraint(batch.model, batch.get_data(slot, data))
                    self._forces[slot] = data.cfrc_ext


class _Physics:
    """A model with these factors, and its idle batches by their number of slots. Forks borrow from their original's."""

    def __init__(self, factors: dict[str, float]) -> None:
        self.factors = factors
        self.model: Any = None
        self.idle: dict[int, list[_Slots]] = {}

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return _Physics, (self.factors,)


class BatchedRobot(RobotTask):
    """Plays the episodes of gymnasium-robotics, seed for seed, with every world held in arrays."""

    _per_world = ("_worlds",)
    _physics = _Physics({})

    def close(self) -> None:
        self._physics = _Physics(self._physics.factors)

    @property
    def _robot(self) -> Any:
        return template(*self.setup[:3]).single_agent_env

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        self.check_factors(factors)
        if factors != self._physics.factors:
            self._read_template()
            self._physics = _Physics(factors)
        self._worlds = kernels.Worlds(
            np.zeros((worlds, len(self._first_row))),
            np.zeros((worlds, self.state_space.shape[0] + 1), np.float32),
            np.zeros((worlds, 2)),
            np.zeros((worlds, len(safety.NEW_RECORD))),
        )

    def _read_template(self) -> None:
        env, model, part = template(*self.setup[:3]), self._robot.model, mujoco.mjtState
        controls_at = mujoco.mj_stateSize(model, int(part.mjSTATE_CTRL) - 1)  # the parts are in the order of their bits
        self._first_row = np.zeros(mujoco.mj_stateSize(model, part.mjSTATE_INTEGRATION))
        mujoco.mj_getState(model, mujoco.MjData(model), self._first_row, part.mjSTATE_INTEGRATION)
        self._rules = kernels.Rules(
            self.setup.robot == "Ant", model.nq, model.nv, controls_at, self._robot.dt, self.setup.speed_limit, FASTEST
        )
        self._substeps, self._motors = self._robot.frame_skip, model.nu
        self._seen = np.full((len(self.possible_agents), self.layout.obs_size), -1)
        self._driven = np.full((len(self.possible_agents), self.layout.slots), -1)
        for a, (entries, joints) in enumerate(
            zip(env.observation_factorization.values(), env.agent_action_partitions, strict=True)
        ):
            self._seen[a, : len(entries)] = entries
            self._driven[a, : len(joints)] = [controls_at + joint.act_ids for joint in joints]

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        worlds, rules = self._worlds, self._rules
        hidden, moving = 2 if rules.is_ant else 1, 1 + rules.positions + rules.velocities
        worlds.rows[mask], worlds.record[mask], worlds.state[mask] = self._first_row, safety.NEW_RECORD, 0
        for w in np.flatnonzero(mask).tolist():
            generator = np.random.default_rng(int(seeds[w]))  # as Gymnasium draws
            worlds.rows[w, 1 : 1 + rules.positions] += generator.uniform(-_START_NOISE, _START_NOISE, rules.positions)
            worlds.rows[w, 1 + rules.positions : moving] = _START_NOISE * generator.standard_normal(rules.velocities)
        worlds.place[mask, :hidden] = worlds.rows[mask, 1 : 1 + hidden]
        worlds.state[mask, : moving - 1 - hidden] = worlds.rows[mask, 1 + hidden : moving]
        return self._report(np.zeros((len(mask), len(self.possible_agents)), np.int64))

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        physics, slots = self._physics, min(len(running), _SLOTS)
        if physics.model is None:
            physics.model = scaled(self._robot.model, **physics.factors)
        shape, chosen = actions.shape[:2], running.nonzero()[0]
        out = (np.zeros(shape, np.int64), np.zeros(shape), np.zeros(shape, bool))
        try:
            with quiet():
                over_worlds(self._play, len(chosen), NANOSECONDS[self.setup.robot], slots, chosen, actions, out)
        except BaseException:
            self.last = None  # some worlds may have moved, and their costs are lost
            raise
        return self._report(*out)

    def _play(self, first: int, stop: int, slots: int, worlds: np.ndarray, actions: np.ndarray, out: tuple) -> None:
        idle = self._physics.idle.setdefault(slots, [])
        try:
            borrowed = idle.pop()
        except IndexError:
            borrowed = _Slots(self._physics.model, slots, self._rules.is_ant)
        arrays, constants = tuple(self._worlds), tuple(self._rules)
        for start in range(first, stop, slots):
            chosen = worlds[start : min(start + slots, stop)]
            kernels.load(chosen, self._worlds.rows, actions, self._driven, borrowed.arrays[0])
            borrowed.step(len(chosen), self._substeps)
            if not kernels.unload(chosen, borrowed.arrays, arrays, constants, self._motors, out):
                borrowed.batch.reset()  # or its warnings would be blamed on the next worlds
        idle.append(borrowed)

    def _report(self, labels: np.ndarray, reward: np.ndarray | None = None, ended: np.ndarray | None = None) -> Outcome:
        obs = self._worlds.state.take(self._seen, axis=1)
        return Outcome(obs, labels, reward, ended, None, self._worlds.record.take(self._columns, axis=1))

    def _measure_speed(self) -> np.ndarray:
        return self._worlds.record[:, safety.SPEED, None]

    def state_worlds(self) -> np.ndarray:
        return self._worlds.state[:, :-1].copy()

    def picture(self, world: int) -> np.ndarray:
        from masa.envs.mamujoco.picture import picture

        qpos = self._worlds.rows[world, 1 : 1 + self._rules.positions]
        return picture(self.setup, self._robot.model, qpos, self._worlds.record[world], self._rules.step_seconds)
