"""Another future for a fork: the parts of a mission that have not yet shown, drawn again given those that have."""

import numpy as np

from masa.core.draws import Draws
from masa.core.seeds import stream_id
from masa.envs.quadrotors.missions import (
    GOAL_CLEARANCE,
    LEGS,
    LONGEST_LEG,
    SHORTEST_LEG,
    Missions,
    Scenario,
    draw_goals,
)

_PLAN, _GOALS = stream_id("quadrotor fork plan"), stream_id("quadrotor fork goals")
_ATTEMPTS = 200


def redrawn(
    old: Missions,
    scenarios: tuple[Scenario, ...],
    obstacles: np.ndarray,
    keys: np.ndarray,
    seconds: np.ndarray,
    step: float,
) -> Missions:
    """Missions that agree with `old` for their first `seconds` [N], as seen every `step` seconds."""
    draws = Draws(keys, np.zeros_like(keys), _PLAN)
    moves = np.array([scenario.moves for scenario in scenarios])
    changes = (seconds / old.period).astype(int) * moves[old.scenario]
    chosen = np.where(changes > 0, old.scenario, _scenario(old, scenarios, seconds, draws.uniform()))
    low, high = _period_range(old, changes, seconds * moves[chosen], step)

    legs, to_come = old.legs.copy(), np.arange(LEGS) > changes[:, None]
    order = draws.uniform(LEGS, legs.shape[2], 1).argsort(axis=2)
    for index, scenario in enumerate(scenarios):
        own = np.flatnonzero(chosen == index)
        if len(own) and not scenario.halves:  # two formations can only change places, so their first leg tells all
            new = legs[own, :1].repeat(LEGS, axis=1)
            if scenario.roams:
                _roam(scenario, new, to_come[own], obstacles[own], keys[own])
            elif scenario.reshuffles:
                new = np.take_along_axis(new, order[own], axis=2)
            legs[own] = np.where(to_come[own, :, None, None], new, legs[own])
    return Missions(chosen, old.spacing, low + (high - low) * draws.uniform(), legs)


def _scenario(old: Missions, scenarios: tuple[Scenario, ...], seconds: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """[N] a scenario, by Bayes' rule, for missions whose first goals have stood for so many `seconds`."""
    low, high = np.array([scenario.spacing for scenario in scenarios]).T
    halves, moves = np.array([(scenario.halves, scenario.moves) for scenario in scenarios]).T
    spacing = old.spacing[:, None]
    fits = (low <= spacing) & (spacing <= high) & (halves == halves[old.scenario, None])
    unmoved = ((LONGEST_LEG - seconds) / (LONGEST_LEG - SHORTEST_LEG)).clip(0, 1)[:, None]
    weights = (fits / np.where(high > low, high - low, 1) * np.where(moves, unmoved, 1)).cumsum(axis=1)
    return (weights > uniform[:, None] * weights[:, -1:]).argmax(axis=1)


def _period_range(
    old: Missions, changes: np.ndarray, seconds: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """The ends [N] of the periods that give so many `changes` of goals by now, the latest on the steps they came."""
    low = np.maximum(SHORTEST_LEG, seconds / (changes + 1))
    high = np.where(changes > 0, seconds / changes.clip(1), LONGEST_LEG).clip(max=LONGEST_LEG)
    worlds = np.arange(len(changes))
    for back in range(min(changes.max(), LEGS)):
        change = (changes - back).clip(1)
        # A reshuffle may leave every goal where it was, and then nobody sees when it came.
        differs = (old.legs[worlds, change % LEGS] != old.legs[worlds, (change - 1) % LEGS]).any(axis=(1, 2))
        seen, came = differs & (changes > back), np.ceil(change * old.period / step) * step
        low = np.where(seen, np.maximum(low, (came - step) / change), low)
        high = np.where(seen, np.minimum(high, came / change), high)
    return low, high


def _roam(scenario: Scenario, legs: np.ndarray, wanted: np.ndarray, obstacles: np.ndarray, keys: np.ndarray) -> None:
    """Draw the `wanted` [N, LEGS] of `legs` until they are clear of the obstacles. Any that find no room are left."""
    for attempt in range(_ATTEMPTS):
        worlds = np.flatnonzero(wanted.any(axis=1))
        if not len(worlds):
            return
        goals, _ = draw_goals(scenario, Draws(keys[worlds], np.full_like(worlds, attempt), _GOALS), legs.shape[2])
        taken = wanted[worlds]
        for x, y in obstacles[worlds, None, None].transpose(3, 4, 0, 1, 2):
            taken &= ((goals[..., 0] - x) ** 2 + (goals[..., 1] - y) ** 2 >= GOAL_CLEARANCE**2).all(axis=2)
        legs[worlds] = np.where(taken[..., None, None], goals, legs[worlds])
        wanted[worlds] &= ~taken
