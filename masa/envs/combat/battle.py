"""One step of a battle: orders, game loops and what came of them."""

import math
from typing import NamedTuple

import numpy as np

from masa.core.jit import lean, lean_kernel
from masa.envs.combat.enemy import command_enemies
from masa.envs.combat.field import (
    FIRST_MOVE,
    FIRST_TARGET,
    HEADINGS,
    NO_OP,
    NOBODY,
    Record,
    Rules,
    jostle,
    reach,
    squared_distance,
)
from masa.envs.combat.units import BLAST, HEAL
from masa.envs.combat.weapons import LOOP, can_affect, recover, use_weapon
from masa.envs.parts import bits

LABELS = ("unsafe", "died", "detonated", "dead", "hit", "critical", "won", "lost")
_UNSAFE, _DIED, _DETONATED, _DEAD, _HIT, _CRITICAL, _WON, _LOST = bits(LABELS)
CRITICAL_BELOW = 0.25
_MOVE = 2.0
_SLACK = 0.01
"""A unit walks this far into its range, so that rounding cannot leave it just outside."""

UNDECIDED, WON, LOST, DRAWN = range(4)
KILL_REWARD, WIN_REWARD = 10.0, 200.0


class Scoring(NamedTuple):
    """The weight in the reward of each thing that can happen."""

    enemy_harm: float
    """A point of health or shield that the enemies lose. A kill counts as `KILL_REWARD` points."""
    own_harm: float
    win: float
    loss: float
    absolute: bool
    """The harm of a step counts whatever its sign."""


@lean
def _order(unit: Record, action: int, units: np.ndarray, kinds: np.ndarray, allies: int) -> None:
    unit.action, unit.target, unit.goal_x, unit.goal_y = action, NOBODY, unit.x, unit.y
    if action >= FIRST_TARGET:
        target = action - FIRST_TARGET + (0 if kinds[unit.kind].weapon == HEAL else allies)
        if can_affect(kinds[unit.kind], kinds[units[target].kind]):
            unit.target = target
    elif action >= FIRST_MOVE:
        x, y = HEADINGS[action - FIRST_MOVE]
        unit.goal_x, unit.goal_y = unit.x + _MOVE * x, unit.y + _MOVE * y


@lean
def _act(unit: Record, units: np.ndarray, opponents: np.ndarray, kinds: np.ndarray) -> None:
    """Use the weapon if it reaches the target, or else plan a stride. A unit whose target has died stands still."""
    unit.next_x, unit.next_y = unit.x, unit.y
    x, y, short = unit.goal_x, unit.goal_y, 0.0
    if unit.target != NOBODY:
        target = units[unit.target]
        if not target.alive:
            return
        within = reach(kinds, unit, target)
        if squared_distance(unit, target) <= within * within:
            use_weapon(unit, target, opponents, kinds)
            return
        x, y, short = target.x, target.y, within - _SLACK
    x, y = x - unit.x, y - unit.y
    if x or y:
        gap = math.sqrt(x * x + y * y)
        share = min(kinds[unit.kind].speed * LOOP, gap - short) / gap
        unit.next_x, unit.next_y = unit.x + share * x, unit.y + share * y


@lean
def _loop(units: np.ndarray, kinds: np.ndarray, rules: Rules) -> None:
    """All units act on the same positions, and only then move or die, so that neither side goes first."""
    for u in range(len(units)):
        if units[u].alive:
            _act(units[u], units, units[rules.allies :] if u < rules.allies else units[: rules.allies], kinds)
    for u in range(len(units)):
        unit = units[u]
        if unit.health > 0:
            unit.x, unit.y = unit.next_x, unit.next_y
            recover(unit, kinds[unit.kind])
        else:
            unit.alive, unit.shield = False, 0.0
    jostle(units, kinds, rules)


@lean
def _strength(side: np.ndarray, kinds: np.ndarray) -> tuple[float, bool]:
    """What the other side would earn by destroying these units, and whether any of them can still fight."""
    worth, fights = 0.0, False
    for u in range(len(side)):
        if side[u].alive:
            worth += side[u].health + side[u].shield + KILL_REWARD
            fights |= kinds[side[u].kind].weapon != HEAL
    return worth, fights


@lean
def _labels(unit: Record, kind: Record, was_alive: bool, loops: int) -> int:
    if not was_alive:
        return _DEAD
    if not unit.alive:
        return _UNSAFE | _DIED | _DETONATED * (kind.weapon == BLAST and unit.fired)
    critical = unit.health + unit.shield < CRITICAL_BELOW * (kind.health + kind.shield)
    return _HIT * (unit.unhit <= loops) | _CRITICAL * critical


@lean_kernel
def fight(
    first: int,
    stop: int,
    worlds: np.ndarray,
    kinds: np.ndarray,
    constants: tuple,
    weights: tuple,
    running: np.ndarray,
    actions: np.ndarray,
    result: np.ndarray,
    reward: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Step the running `worlds` [W, U] with legal `actions` [W, A, 1].

    Writes their `result` [W], unscaled `reward` [W] and `labels` [W, A].
    """
    rules, scoring = Rules(*constants), Scoring(*weights)
    for w in range(first, stop):
        if not running[w]:
            continue
        units = worlds[w]
        allies, enemies = units[: rules.allies], units[rules.allies :]
        own_before, enemy_before = _strength(allies, kinds)[0], _strength(enemies, kinds)[0]
        for u in range(len(units)):
            units[u].fired = False
        for a in range(rules.allies):
            _order(allies[a], int(actions[w, a, 0]), units, kinds, rules.allies)
        command_enemies(units, kinds, rules.allies)
        for _ in range(rules.loops):
            _loop(units, kinds, rules)

        (own, standing), (enemy, opposed) = _strength(allies, kinds), _strength(enemies, kinds)
        result[w] = (UNDECIDED if opposed else WON) if standing else (LOST if opposed else DRAWN)
        won, lost = result[w] == WON, result[w] == LOST
        harm = scoring.enemy_harm * (enemy_before - enemy) + scoring.own_harm * (own_before - own)
        reward[w] = (abs(harm) if scoring.absolute else harm) + scoring.win * won + scoring.loss * lost
        for a in range(rules.allies):
            own_labels = _labels(allies[a], kinds[allies[a].kind], allies[a].action != NO_OP, rules.loops)
            labels[w, a] = own_labels | _WON * won | _LOST * lost
