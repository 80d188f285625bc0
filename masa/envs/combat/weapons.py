"""What units do to each other's health, and how it comes back."""

import math

import numpy as np

from masa.core.jit import lean
from masa.envs.combat.field import Record, squared_distance
from masa.envs.combat.units import BEAM, BLAST, GUN, HEAL, LOOPS_PER_SECOND

START_ENERGY = 50.0
_MOST_ENERGY, _ENERGY_RATE, _HEALTH_PER_ENERGY, _HEAL_RATE = 200.0, 0.5625, 3.0, 9.0
_SHIELD_DELAY, _SHIELD_RATE = 10.0, 2.0
_BLAST_RADIUS, _BEAM_LENGTH, _BEAM_WIDTH = 2.2, 2.8, 0.3
LOOP = 1 / LOOPS_PER_SECOND


@lean
def can_affect(kind: Record, target_kind: Record) -> bool:
    return kind.hits_air or not target_kind.flies


@lean
def _hurt(kind: Record, victim: Record, victim_kind: Record) -> None:
    damage = kind.damage + kind.bonus * (victim_kind.build == kind.bonus_against)
    for _ in range(kind.hits):
        absorbed = min(victim.shield, damage)
        victim.shield -= absorbed
        victim.health = max(victim.health - max(damage - absorbed - victim_kind.armour, 0.0), 0.0)
    victim.unhit = 0


@lean
def _in_splash(unit: Record, weapon: int, target: Record, victim: Record, radius: float) -> bool:
    """A blast is a disc around the unit. A beam is a strip through the target, across the line of fire."""
    if weapon == BLAST:
        return squared_distance(unit, victim) <= (_BLAST_RADIUS + radius) ** 2
    gap = max(math.sqrt(squared_distance(unit, target)), 1e-9)
    ahead_x, ahead_y = (target.x - unit.x) / gap, (target.y - unit.y) / gap
    x, y = victim.x - target.x, victim.y - target.y
    along = max(abs(x * ahead_x + y * ahead_y) - _BEAM_WIDTH / 2, 0.0)
    across = max(abs(x * ahead_y - y * ahead_x) - _BEAM_LENGTH / 2, 0.0)
    return along * along + across * across <= radius * radius


@lean
def use_weapon(unit: Record, target: Record, opponents: np.ndarray, kinds: np.ndarray) -> None:
    """One game loop of attacking or healing a target that is within reach."""
    kind = kinds[unit.kind]
    if kind.weapon == HEAL:
        healed = min(_HEAL_RATE * LOOP, kinds[target.kind].health - target.health, unit.energy * _HEALTH_PER_ENERGY)
        if healed > 0 and target.health > 0:
            target.health += healed
            unit.energy = max(unit.energy - healed / _HEALTH_PER_ENERGY, 0.0)
            unit.fired = True
    elif unit.cooldown == 0:
        unit.cooldown, unit.fired = kind.cooldown * LOOPS_PER_SECOND, True
        if kind.weapon == GUN:
            _hurt(kind, target, kinds[target.kind])
            return
        for v in range(len(opponents)):
            victim, victim_kind = opponents[v], kinds[opponents[v].kind]
            if can_affect(kind, victim_kind) and _in_splash(unit, kind.weapon, target, victim, victim_kind.radius):
                _hurt(kind, victim, victim_kind)
        if kind.weapon != BEAM:
            unit.health = 0.0


@lean
def recover(unit: Record, kind: Record) -> None:
    """One game loop of cooling down and regrowing."""
    unit.cooldown = max(unit.cooldown - 1, 0.0)
    unit.health = min(unit.health + kind.regeneration * LOOP, kind.health)
    unit.unhit += 1
    if unit.unhit > _SHIELD_DELAY * LOOPS_PER_SECOND:
        unit.shield = min(unit.shield + _SHIELD_RATE * LOOP, kind.shield)
    if kind.weapon == HEAL:
        unit.energy = min(unit.energy + _ENERGY_RATE * LOOP, _MOST_ENERGY)
