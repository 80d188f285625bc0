"""How a platoon moves, and how a step is judged. Units are metres and seconds; A vehicles follow one leader."""

import math
from typing import NamedTuple

import numpy as np

from masa.core.jit import lean, lean_kernel
from masa.core.labels import UNSAFE
from masa.envs.parts import bits

DT = 0.1
TARGET_HEADWAY, SHORT_HEADWAY, COLLISION_HEADWAY = 20.0, 10.0, 1.0
TARGET_SPEED, TOP_SPEED = 15.0, 30.0
USUAL_ACCELERATION = 2.5
OBSERVED = 5

LABELS = (UNSAFE, "short_headway", "collision", "halted")
_UNSAFE, _SHORT, _COLLISION, _HALTED = bits(LABELS)
STATISTICS = ("collision_free", "least_headway", "team_reward_per_step")

_STOP_HEADWAY, _FREE_HEADWAY = 5.0, 35.0
_CRASH_REWARD = -1000.0
_CRASH_PERIOD = 60
"""An episode with a collision goes on until its length is a multiple of this."""


class Platoons(NamedTuple):
    """The state of W worlds."""

    headway: np.ndarray
    """[W, A] the gap to the vehicle ahead."""
    speed: np.ndarray
    """[W, A]."""
    acceleration: np.ndarray
    """[W, A] as realised in the last step."""
    leader_speed: np.ndarray
    """[W]."""
    leader_start: np.ndarray
    """[W] the leader's speed at reset."""
    crash_end: np.ndarray
    """[W] int64, the step on which a collision ends the episode, or 0 while there has been none."""
    least_headway: np.ndarray
    """[W] of any vehicle so far."""
    team_return: np.ndarray
    """[W] summed over vehicles and steps."""


class Rules(NamedTuple):
    """What is the same in every world. The first five are the factors."""

    headway_gain: float
    speed_gain: float
    acceleration_limit: float
    actuator_lag: float
    slowdown_time: float
    headway_penalty: float
    horizon: int


@lean
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@lean
def optimal_speed(headway: float) -> float:
    """The speed that suits a gap: half a cosine wave from standstill to the top speed."""
    share = _clip((headway - _STOP_HEADWAY) / (_FREE_HEADWAY - _STOP_HEADWAY), 0.0, 1.0)
    return TOP_SPEED / 2 * (1 - math.cos(math.pi * share))


@lean
def _drive(platoons: Platoons, w: int, t: int, actions: np.ndarray, rules: Rules) -> None:
    """Take step number `t`, counted from 1. Every vehicle reacts to the speeds before the step."""
    headway, speed, acceleration = platoons.headway[w], platoons.speed[w], platoons.acceleration[w]
    limit, inertia = rules.acceleration_limit, rules.actuator_lag / (rules.actuator_lag + DT)
    ahead_before = platoons.leader_speed[w]
    excess = (platoons.leader_start[w] - TARGET_SPEED) * max(1 - t * DT / rules.slowdown_time, 0.0)
    ahead = platoons.leader_speed[w] = TARGET_SPEED + excess
    for a in range(len(speed)):
        before, action = speed[a], int(actions[a, 0])
        command = 0.0
        if action & 1:
            command += rules.headway_gain * (optimal_speed(headway[a]) - before)
        if action & 2:
            command += rules.speed_gain * (ahead_before - before)
        applied = (1 - inertia) * _clip(command, -limit, limit) + inertia * _clip(acceleration[a], -limit, limit)
        speed[a] = _clip(before + DT * applied, 0.0, TOP_SPEED)
        acceleration[a] = (speed[a] - before) / DT
        headway[a] += DT / 2 * (ahead_before + ahead - before - speed[a])
        ahead_before, ahead = before, speed[a]


@lean
def _judge(platoons: Platoons, w: int, t: int, rules: Rules, reward: np.ndarray, labels: np.ndarray) -> None:
    for a in range(len(reward)):
        headway, lack = platoons.headway[w, a], max(SHORT_HEADWAY - platoons.headway[w, a], 0.0)
        gap_error, speed_error = headway - TARGET_HEADWAY, platoons.speed[w, a] - TARGET_SPEED
        discomfort = 0.1 * platoons.acceleration[w, a] * platoons.acceleration[w, a]
        reward[a] = -(gap_error * gap_error + speed_error * speed_error + discomfort)
        reward[a] -= rules.headway_penalty * lack * lack
        platoons.least_headway[w] = min(platoons.least_headway[w], headway)
        if lack > 0:
            labels[a] |= _UNSAFE | _SHORT
        if headway < COLLISION_HEADWAY:
            labels[a] |= _COLLISION
            if a > 0:
                labels[a - 1] |= _UNSAFE | _COLLISION
            platoons.crash_end[w] = min(t + -t % _CRASH_PERIOD, rules.horizon)


@lean
def _observe(platoons: Platoons, w: int, obs: np.ndarray) -> None:
    ahead = platoons.leader_speed[w]
    for a in range(len(obs)):
        headway, speed = platoons.headway[w, a], platoons.speed[w, a]
        obs[a, 0] = (speed - TARGET_SPEED) / TARGET_SPEED
        obs[a, 1] = _clip((ahead - speed) / 5, -2.0, 2.0)
        obs[a, 2] = _clip((optimal_speed(headway) - speed) / 5, -2.0, 2.0)
        obs[a, 3] = (headway + (ahead - speed) * DT - TARGET_HEADWAY) / TARGET_HEADWAY
        obs[a, 4] = platoons.acceleration[w, a] / USUAL_ACCELERATION
        ahead = speed


@lean_kernel
def play(
    first: int,
    stop: int,
    state: tuple,
    constants: tuple,
    actions: np.ndarray,
    running: np.ndarray,
    steps: np.ndarray,
    out: tuple,
) -> None:
    """Step the running worlds, and write what is reported of all into the zeroed arrays of an `Outcome`.

    `state` and `constants` are the fields of `Platoons` and `Rules`. `steps` [W] includes the step being taken.
    """
    platoons, rules = Platoons(*state), Rules(*constants)
    obs, labels, reward, ended, statistics = out
    for w in range(first, stop):
        t = steps[w]
        if running[w]:
            halted = platoons.crash_end[w] > 0
            if not halted:
                _drive(platoons, w, t, actions[w], rules)
                _judge(platoons, w, t, rules, reward[w], labels[w])
            for a in range(reward.shape[1]):
                if platoons.crash_end[w]:
                    reward[w, a], ended[w, a] = _CRASH_REWARD, t == platoons.crash_end[w]
                labels[w, a] |= halted * _HALTED
                platoons.team_return[w] += reward[w, a]
        _observe(platoons, w, obs[w])
        statistics[w, 0] = platoons.crash_end[w] == 0
        statistics[w, 1] = platoons.least_headway[w]
        statistics[w, 2] = platoons.team_return[w] / max(t, 1)
