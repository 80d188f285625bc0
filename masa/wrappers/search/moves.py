"""Plans, and the random changes from which a search builds them.

A *move* is what the attacker does to one agent at one step: a row of `KIND`, `TAG` and then the slots of an action. A
*plan* [L, A, 2 + M] has a move for each agent in each of L stretches of an episode.
"""

import numpy as np
from scipy import special

from masa.core.agent_spaces import AgentSpaces
from masa.core.draws import Draws

STRETCHES = 25
KIND, TAG, ACTION = 0, 1, slice(2, None)
"""`TAG` is a random number from 0 to 1, from which an attack derives whatever else it must choose."""
LEAVE, FORCE, JOLT, SHAKE, SWING = range(5)
"""The kinds of move: leave the agent alone, make it take the action, push it steadily in a direction that the tag
decides, push it in another direction at every step, which feedback cannot make up for, or make it take the action and
its opposite by turns, at a pace that the tag decides."""
_SWINGS, _FARTHEST = 0.1, 1e6


def tag_draws(moves: np.ndarray, t: np.ndarray, size: int) -> np.ndarray:
    """[N, A, size] uniform numbers that follow from the tags of `moves` [N, A, ...] and, where they shake, from `t`."""
    tags, steps = (moves[..., TAG] * 2**24).astype(np.int64), t[:, None] * (moves[..., KIND] == SHAKE)
    return Draws(tags.ravel(), steps.ravel(), 0).uniform(size).reshape(*tags.shape, size)


class Moves:
    """Draws plans for an attacker that acts at about `density` of the steps, and jolts at `jolts` of those.

    With `together`, a change to a plan covers all agents and leaves their tags alone.
    """

    stride = 1
    """The steps of a stretch. A swing turns at least that often, since a plan can spell out a slower one."""

    def __init__(self, layout: AgentSpaces, *, density: float = 1, jolts: float = 0, together: bool = False) -> None:
        self.layout, self.density, self.jolts, self.together = layout, density, jolts, together
        self._shakes = 0.3 if layout.continuous.any() else 0.05
        low, high = layout.action_low, layout.action_high
        self.bounded = np.isfinite(low) & np.isfinite(high)
        self._low, self._high = (np.where(self.bounded, each, 0) for each in (low, high))
        self.middle = np.where(self.bounded, self._low / 2 + self._high / 2, np.clip(0, low, high))
        """[A, M] the centre of each continuous value's range or, where that has no end, its point nearest to 0."""

    def idle(self, *shape: int) -> np.ndarray:
        """[*shape, A, 2 + M] moves that leave everybody alone."""
        return np.zeros((*shape, len(self.layout.agents), 2 + self.layout.slots), np.float32)

    def shaking(self) -> np.ndarray:
        """[A, 2 + M] the moves that shake everybody, as the attacks that do not search would."""
        moves = self.idle()
        moves[:, KIND], moves[:, TAG] = SHAKE, np.linspace(0.9, 0.1, len(moves))
        return moves

    def actions(self, u: np.ndarray) -> np.ndarray:
        """Actions from uniform draws [..., A, M]. Most continuous values are at a bound, where the worst usually is.

        Those that have none spread over many orders of magnitude.
        """
        layout = self.layout
        if not layout.continuous.any():
            return np.floor(u * layout.choices)
        share = (3 * u - 1).clip(0, 1)
        values = self._low * (1 - share) + self._high * share
        if not self.bounded.all():
            far = np.sinh(5 * special.ndtri(u)).clip(-_FARTHEST, _FARTHEST)
            values = np.where(self.bounded, values, self.middle + far)
        return np.where(layout.continuous, values, np.floor(u * layout.choices))

    def at(self, moves: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kinds [N, A] of these moves at the steps `t`, with a swing as a `FORCE`, and the actions they want."""
        layout, kinds = self.layout, moves[..., KIND]
        actions, shaken, swung = moves[..., ACTION].astype(layout.action_dtype), kinds == SHAKE, kinds == SWING
        if (rows := shaken.any(axis=1)).any():
            drawn = self.actions(tag_draws(moves[rows], t[rows], layout.slots))
            actions[rows] = np.where(shaken[rows, :, None], drawn, actions[rows])
        w, a = np.nonzero(swung)
        if len(w):
            u = tag_draws(moves[w, a, None], t[w], 2)[:, 0]
            is_back = t[w] // (self.stride ** (u[:, 0] ** 2)).astype(np.int64) % 2 == 1
            w, a, u = w[is_back], a[is_back], u[is_back]
            own, choices = actions[w, a], layout.choices[a]
            other = (own + 1 + np.floor(u[:, 1:] * (choices - 1))) % choices.clip(1)
            actions[w, a] = np.where(layout.continuous[a], 2 * self.middle[a] - own, other)
        return np.where(swung, FORCE, kinds), actions

    def fresh(self, draws: Draws, length: int) -> np.ndarray:
        """[N, L, A, 2 + M] plans in which each agent holds a move for a while, from one step to the whole episode."""
        agents = len(self.layout.agents)
        pace, density, is_joint, style = draws.uniform(4, 1, 1).swapaxes(0, 1)
        u = draws.uniform(length, agents, 4 + self.layout.slots)
        # In a quarter of the plans all agents make the same moves, as when every inverter pushes the voltage up.
        joint = np.flatnonzero(is_joint < 0.25)
        u[joint, :, 1:, 2:] = u[joint, :, :1, 2:]
        starts = np.where(u[..., 2] < (1.25 * pace - 0.25) ** 3 * 0.6, np.arange(length)[:, None], 0)
        held = np.maximum.accumulate(starts, axis=1) + length * np.arange(len(u))[:, None, None]
        u = u.reshape(-1, u.shape[3]).take(held * agents + np.arange(agents), axis=0)
        plans = self.idle(len(u), length)
        acts = u[..., 3] < np.minimum(self.density * (0.3 + 2 * density), 1)
        # Most plans keep to one kind of move, and the rest mix them.
        style = np.where(style < 0.7, style / 0.7, u[..., 0])
        kinds = np.select(
            [style < self.jolts, style > 1 - self._shakes, style < self.jolts + _SWINGS], [JOLT, SHAKE, SWING], FORCE
        )
        plans[..., KIND], plans[..., TAG] = acts * kinds, u[..., 1]
        plans[..., ACTION] = self.actions(u[..., 4:])
        return plans

    def varied(self, parents: np.ndarray, draws: Draws, first: int) -> np.ndarray:
        """Plans [N, L, A, 2 + M] with a run of stretches from `first` on replaced, for one agent or for all."""
        (count, length, agents, _), stretches = parents.shape, np.arange(parents.shape[1])
        where, size, who, way = draws.uniform(4, 1).swapaxes(0, 1)
        size = np.floor((length - first + 1) ** size)
        start = first + np.floor(where * (length - first + size - 1)) - size + 1
        chosen = (np.floor(who * 2 * agents) == np.arange(agents)) | (who >= 0.5) | self.together
        changed = ((stretches >= start) & (stretches < start + size))[:, :, None] & chosen[:, None]
        # The new moves are random ones, or the plan's own a stretch earlier or later, which retimes a manoeuvre.
        shifted = (stretches + np.where(way < 0.1, -1, 1)).clip(0, length - 1)
        retimed, new = parents[np.arange(count)[:, None], shifted], self.fresh(draws, length)
        children = np.where(changed[..., None], np.where(way[:, :, None, None] < 0.2, retimed, new), parents)
        if self.together:
            children[..., TAG] = parents[..., TAG]
        return children
