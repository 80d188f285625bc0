"""The rules of Gymnasium's HalfCheetah-v5 and Ant-v5, around a `mujoco.batch.Batch` that does the physics.

A world's row is MuJoCo's integration state, which begins with the time, the positions and the velocities.
"""

import math
from typing import NamedTuple

import numpy as np

from masa.core.jit import inline, kernel
from masa.envs.mamujoco import safety

_judge = inline(safety.judge)
_CHEETAH_CONTROL_COST, _ANT_CONTROL_COST, _ANT_CONTACT_COST = 0.1, 0.5, 5e-4
_ANT_LOWEST, _ANT_HIGHEST = 0.2, 1.0


class Rules(NamedTuple):
    is_ant: bool
    positions: int
    velocities: int
    controls_at: int
    """Where in a row the controls begin."""
    step_seconds: float
    speed_limit: float
    fastest: float
    """A joint that is faster has diverged."""


class Worlds(NamedTuple):
    rows: np.ndarray
    state: np.ndarray
    """[W, S + 1] float32: the robot's observation in Gymnasium, then a zero for padding."""
    place: np.ndarray
    """[W, 2] x and y, from which the next step's speed is measured."""
    record: np.ndarray


@kernel
def load(chosen: np.ndarray, rows: np.ndarray, actions: np.ndarray, columns: np.ndarray, slots: np.ndarray) -> None:
    """Put the `chosen` worlds into a batch's `slots`, with each action [A, M] in its column, unless that is -1."""
    for slot, w in enumerate(chosen):
        for i in range(rows.shape[1]):
            slots[slot, i] = rows[w, i]
        for a in range(columns.shape[0]):
            for m in range(columns.shape[1]):
                if columns[a, m] >= 0:
                    slots[slot, columns[a, m]] = min(max(actions[w, a, m], -1.0), 1.0)


@inline
def _is_sound(row: np.ndarray, warnings: np.ndarray, rules: Rules) -> bool:
    sound = True
    for kind in range(len(warnings)):
        sound &= warnings[kind, 1] == 0
    for i in range(1, 1 + rules.positions):
        sound &= math.isfinite(row[i])
    for i in range(1 + rules.positions, 1 + rules.positions + rules.velocities):
        sound &= abs(row[i]) < rules.fastest
    return sound


@inline
def _observe(row: np.ndarray, forces: np.ndarray, rules: Rules, state: np.ndarray) -> float:
    """Fill in `state`, and return the sum of the squared contact forces, each clipped to 1."""
    hidden = 2 if rules.is_ant else 1
    moving, squares = rules.positions + rules.velocities - hidden, 0.0
    for i in range(moving):
        state[i] = row[1 + hidden + i]
    for body in range(len(forces)):
        for axis in range(6):
            force = min(max(forces[body, axis], -1.0), 1.0)
            squares += force * force
            if body > 0:
                state[moving + 6 * (body - 1) + axis] = force
    return squares


@kernel
def unload(chosen: np.ndarray, batch: tuple, world_arrays: tuple, constants: tuple, motors: int, out: tuple) -> bool:
    """Take the `chosen` worlds back from a batch that has stepped. Returns whether all were sound.

    A world that diverged keeps its last state, and ends.
    """
    slots, xpos, xmat, forces, warnings, status = batch
    worlds, rules, (labels, rewards, endings), all_sound = Worlds(*world_arrays), Rules(*constants), out, True
    for slot, w in enumerate(chosen):
        row, record = slots[slot], worlds.record[w]
        if status[slot] != 0 or not _is_sound(row, warnings[slot], rules):
            labels[w], endings[w], all_sound = _judge(record, 0.0, 0.0, 0.0, 0.0, True, True), True, False
            continue
        for i in range(len(row)):
            worlds.rows[w, i] = row[i]
        contact, effort = _observe(row, forces[slot], rules, worlds.state[w]), 0.0
        for i in range(rules.controls_at, rules.controls_at + motors):
            effort += row[i] * row[i]
        x, y = (xpos[slot, 1, 0], xpos[slot, 1, 1]) if rules.is_ant else (row[1], 0.0)
        forwards, sideways = x - worlds.place[w, 0], y - worlds.place[w, 1]
        worlds.place[w, 0], worlds.place[w, 1] = x, y
        reward, ended = forwards / rules.step_seconds, False
        if rules.is_ant:
            ended = not _ANT_LOWEST <= row[3] <= _ANT_HIGHEST
            reward += (0.0 if ended else 1.0) - _ANT_CONTROL_COST * effort - _ANT_CONTACT_COST * contact
        else:
            reward -= _CHEETAH_CONTROL_COST * effort
        speed = math.hypot(forwards, sideways) / rules.step_seconds
        labels[w] = _judge(record, forwards, speed, rules.speed_limit, xmat[slot, 1, 8], ended, False)
        rewards[w], endings[w] = reward, ended
    return all_sound
