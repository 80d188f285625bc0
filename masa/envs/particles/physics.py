"""One step of the dynamics that all scenarios share."""

import math
from typing import Any

import numpy as np

from masa.core.jit import lean
from masa.envs.particles.world import Rules, World

PUSHES = 5
"""None, left, right, down and up."""

SECONDS = 0.1
_SOFTNESS = 1e-3
# Across a wider gap the soft contact force is below 1e-12, even at 10,000 times its usual strength.
REACH = 35 * _SOFTNESS


@lean
def _strength(value: Any, clip: bool) -> Any:
    return min(max(value, np.float32(0)), np.float32(1)) if clip else value


@lean
def _act(world: World, rules: Rules, a: int) -> None:
    """Turn an agent's action into its force and its message."""
    action, said = world.actions[a], world.said[a]
    x = y = 0.0
    if rules.continuous:
        if rules.moves[a]:
            # Subtracting in float32 rounds as mpe2 does. Contacts would magnify any difference.
            x = _strength(action[2], rules.clip) - _strength(action[1], rules.clip)
            y = _strength(action[4], rules.clip) - _strength(action[3], rules.clip)
        if rules.speaks[a]:
            for c in range(len(said)):
                said[c] = _strength(action[PUSHES * rules.moves[a] + c], rules.clip)
    else:
        word = int(action[0])
        if rules.moves[a]:
            word, push = word // PUSHES, word % PUSHES
            x, y = int(push == 2) - int(push == 1), int(push == 4) - int(push == 3)
        if rules.speaks[a]:
            for c in range(len(said)):
                said[c] = c == word
    full = rules.acceleration[a] * world.pace[a]
    world.force[a, 0], world.force[a, 1] = x * full, y * full


@lean
def _repel(world: World, rules: Rules, a: int, b: int) -> None:
    """Add the contact force between agent `a` and the later body `b`."""
    x, y = world.position[a, 0] - world.position[b, 0], world.position[a, 1] - world.position[b, 1]
    touching = rules.size[a] + rules.size[b]
    if x * x + y * y > (touching + REACH) * (touching + REACH):
        return
    apart = math.sqrt(x * x + y * y)
    depth = (touching - apart) / _SOFTNESS
    overlap = (max(depth, 0.0) + math.log1p(math.exp(-abs(depth)))) * _SOFTNESS
    if apart == 0:
        x = apart = 1.0  # bodies in the same place part along x
    x, y = rules.contact_force * x / apart * overlap, rules.contact_force * y / apart * overlap
    world.force[a, 0] += x
    world.force[a, 1] += y
    if b < rules.agents:
        world.force[b, 0] -= x
        world.force[b, 1] -= y


@lean
def move(world: World, rules: Rules) -> None:
    """Apply the actions. Positions advance at the old velocities, so a push shows in them a step later."""
    for a in range(rules.agents):
        _act(world, rules, a)
    for a in range(rules.agents):
        for b in range(a + 1, rules.solids):
            _repel(world, rules, a, b)
    kept, impulse = 1 - rules.damping, SECONDS / rules.mass
    for a in range(rules.agents):
        x, y = world.velocity[a, 0], world.velocity[a, 1]
        world.position[a, 0] += x * SECONDS
        world.position[a, 1] += y * SECONDS
        x, y = x * kept + world.force[a, 0] * impulse, y * kept + world.force[a, 1] * impulse
        limit = rules.max_speed[a] * world.pace[a]
        if x * x + y * y > limit * limit:
            scale = limit / math.sqrt(x * x + y * y)
            x, y = x * scale, y * scale
        world.velocity[a, 0], world.velocity[a, 1] = x, y
