"""The kernel that flies, labels and rewards a swarm for one step."""

import math

import numpy as np

from masa.core.draws import key_of
from masa.core.jit import lean, lean_kernel
from masa.core.labels import UNSAFE
from masa.core.seeds import stream_id
from masa.envs.parts import bits
from masa.envs.quadrotors import contacts
from masa.envs.quadrotors import crazyflie as cf
from masa.envs.quadrotors.controller import raw_thrust, track_velocity
from masa.envs.quadrotors.vectors import dot, get, length, matrix, minus

LABELS = (UNSAFE, "collision", "obstacle_collision", "crash", "near_miss", "at_goal")
IS_UNSAFE, _COLLISION, _OBSTACLE, _CRASH, _NEAR_MISS, AT_GOAL = bits(LABELS)
CONTACTS = IS_UNSAFE | _COLLISION | _OBSTACLE | _CRASH
NEARLY = len(LABELS)
"""The labels of a contact that was only within the margin are shifted left by so many bits."""
GOAL_RADIUS = 0.5

_BOUNCES = stream_id("quadrotor bounces")


@lean
def _bounce_key(key: int, tick: int, a: int, b: int) -> np.uint64:
    """For drone `a` against drone `b`. `b = a` stands for the room, and `b = a + 64` for an obstacle."""
    return key_of(key, _BOUNCES + 128 * a + b, tick)


@lean
def _flying_loss(drone: np.ndarray, goal: np.ndarray, command: cf.Command) -> float:
    """What a tick costs in distance, effort, spin and tilt. Being upright pays, and lying on the floor is dear."""
    effort = 0.0
    for k in range(4):
        effort += (2 * command[k] - 1) ** 2
    distance = length(minus(get(drone, cf.POSITION), get(goal, 0)))
    posture = 2.0 if drone[cf.GROUNDED] else -matrix(cf.attitude(drone))[2][2]
    return 0.005 * (distance + 0.05 * math.sqrt(effort) + 0.1 * length(get(drone, cf.RATE)) + posture)


@lean
def _meet(
    drones: np.ndarray,
    touching: np.ndarray,
    reward: np.ndarray,
    labels: np.ndarray,
    penalties: tuple[float, float],
    margin: float,
    key: int,
    tick: int,
) -> None:
    """Find the drones that came close during a tick, charge them, and bounce the pairs that have just met."""
    longest = 0.0
    for a in range(len(drones)):
        moved = minus(get(drones[a], cf.POSITION), get(drones[a], cf.BEFORE))
        longest = max(longest, dot(moved, moved))
    out_of_reach = (contacts.NEAR + margin + 2 * math.sqrt(longest)) ** 2
    colliding = 0  # a bit for each drone
    for a in range(len(drones)):
        for b in range(a):
            gap, touches = minus(get(drones[a], cf.POSITION), get(drones[b], cf.POSITION)), False
            if not dot(gap, gap) > out_of_reach:
                least = contacts.closest_approach(drones[a], drones[b])
                touches = not least > contacts.TOUCHING
                found = IS_UNSAFE | _COLLISION if touches else _NEAR_MISS * (least < contacts.NEAR)
                found |= ((IS_UNSAFE | _COLLISION) << NEARLY) * (margin > max(least - contacts.TOUCHING, 0.0))
                loss = 0.01 * penalties[1] * max(1 - length(gap) / contacts.NEAR, 0.0)
                for each in (a, b):
                    labels[each] |= found
                    reward[each] -= loss
                    colliding |= touches << each
                if touches and not touching[a, b]:
                    contacts.collide(drones[a], drones[b], _bounce_key(key, tick, a, b))
            touching[a, b] = touches
    for a in range(len(drones)):
        collides = colliding >> a & 1
        if collides and not drones[a, cf.ON_DRONE]:
            reward[a] -= penalties[0]
        drones[a, cf.ON_DRONE] = collides


@lean_kernel
def play(
    first: int,
    stop: int,
    worlds: tuple,
    running: np.ndarray,
    keys: np.ndarray,
    t: np.ndarray,
    actions: np.ndarray,
    noise: np.ndarray,
    factors: tuple,
    penalties: tuple[float, float],
    margin: float,
    reward: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Hold `actions` for as many ticks as `noise` [W, ticks, A, 4] has, adding to `reward` and `labels` [W, A].

    Actions of three values are velocities and those of four are thrusts. `penalties` are for collision and proximity.
    A drone `NEARLY` touches what is within `margin` metres, and the room at twice that.
    """
    swarms, goals, obstacles, touching = worlds
    physics, ticks = cf.Physics(*factors), noise.shape[1]
    reach = physics.obstacle_radius + cf.ARM
    for w in range(first, stop):
        if not running[w]:
            continue
        drones = swarms[w]
        for i in range(ticks):
            tick = t[w] * ticks + i
            for a in range(len(drones)):
                drone, action = drones[a], actions[w, a]
                command = track_velocity(drone, action) if len(action) == 3 else raw_thrust(action)
                if cf.fly(drone, command, noise[w, i, a], physics):
                    labels[w, a] |= IS_UNSAFE | _CRASH
                reward[w, a] -= _flying_loss(drone, goals[w, a], command)
                if not contacts.in_room(drone):
                    labels[w, a] |= IS_UNSAFE | _CRASH
                    contacts.hit_room(drone, _bounce_key(keys[w], tick, a, a))
                offset = contacts.from_nearest(obstacles[w], drone[cf.POSITION], drone[cf.POSITION + 1])
                hits = not dot(offset, offset) > reach * reach
                if hits:
                    new = not drone[cf.ON_OBSTACLE]
                    labels[w, a] |= IS_UNSAFE | _OBSTACLE
                    reward[w, a] -= new * penalties[0]
                    contacts.hit_obstacle(drone, offset, reach, new, _bounce_key(keys[w], tick, a, a + 64))
                drone[cf.ON_OBSTACLE] = hits
                if margin:
                    labels[w, a] |= ((IS_UNSAFE | _CRASH) << NEARLY) * (contacts.room_to_spare(drone) < 2 * margin)
                    labels[w, a] |= ((IS_UNSAFE | _OBSTACLE) << NEARLY) * (length(offset) < reach + margin)
            _meet(drones, touching[w], reward[w], labels[w], penalties, margin, keys[w], tick)
        for a in range(len(drones)):
            if length(minus(get(drones[a], cf.POSITION), get(goals[w, a], 0))) < GOAL_RADIUS:
                labels[w, a] |= AT_GOAL
