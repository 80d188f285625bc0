"""Which agent answers for a lost ball or a foul, while the engine moves agents from player to player."""

import numpy as np

from masa.envs.football.referee import Notes
from masa.envs.football.scene import METRES, NOBODY, OURS, STEPS_A_SECOND, THEIRS, Scene
from masa.envs.parts import bits

LABELS = ("unsafe", "lost_ball", "foul", "card", "stopped_play", "goal")
UNSAFE, LOST_BALL, FOUL, CARD, STOPPED_PLAY, GOAL = bits(LABELS)
_KICK, _REACH = 3.0, 2.5
"""A touch changes the ball's velocity by so many m/s, within so many metres of a player."""
_ONE_FOUL = 1000
"""Milliseconds. The referee notes a foul afresh for as long as the players are in contact."""


def _toucher(before: Scene, after: Scene) -> int:
    """Who played the ball in between. The engine never shows a first-time pass or shot as possession."""
    if after.owner != NOBODY:
        return after.owner
    change = np.hypot(*((after.ball_velocity - before.ball_velocity) * METRES)[:2]) * STEPS_A_SECOND
    if change < _KICK or min(before.ball[2], after.ball[2]) > _REACH:
        return NOBODY
    distances = np.minimum(before.metres_to_ball(), after.metres_to_ball())
    return int(distances.argmin()) if distances.min() < _REACH else NOBODY


class Blame:
    """Follows one episode, which begins with the ball ours."""

    def __init__(self, start: Scene) -> None:
        self.losses = self.fouls = 0
        self._scene, self._in_possession = start, True
        self._agent_of = {player: agent for agent, player in enumerate(start.steered)}
        """Who steers each player, or was the last to."""
        self._on_ball = NOBODY
        """The agent who last played the ball."""
        self._foul = Notes(NOBODY, NOBODY, 0, False)

    def labels(self, scene: Scene, notes: Notes) -> np.ndarray:
        """[A] the bits of one step. At a stoppage, `scene` is from before the players are placed for the restart."""
        labels = np.zeros(len(scene.steered), np.int64)
        # An agent that has just been moved to a player has chosen nothing for him yet.
        newcomers = {player: agent for agent, player in enumerate(scene.steered) if player != NOBODY}
        agent_of = newcomers | self._agent_of
        if self._on_ball == NOBODY:  # at reset the engine may not yet have given the nearest player an agent
            self._on_ball = int(scene.metres_to_ball()[scene.steered].argmin())
        self._on_ball = agent_of.get(_toucher(self._scene, scene), self._on_ball)

        if self._is_new_foul(notes):
            labels[agent_of.get(notes.offender, self._on_ball)] |= UNSAFE | FOUL | CARD * notes.card
            self.fouls += 1
        if notes.offender != NOBODY:
            self._foul = notes

        side = scene.owning_side if notes.restart_for == NOBODY else notes.restart_for
        if scene.lead > 0:
            labels |= GOAL
        elif side == THEIRS or scene.lead < 0:
            labels[self._on_ball] |= (UNSAFE | LOST_BALL) * self._in_possession
            self.losses += self._in_possession
            self._in_possession = False
        elif side == OURS:
            self._in_possession = True
        self._scene, self._agent_of = scene, self._agent_of | newcomers
        return labels

    def _is_new_foul(self, notes: Notes) -> bool:
        is_same = notes.offender == self._foul.offender and notes.foul_time - self._foul.foul_time < _ONE_FOUL
        return notes.offender != NOBODY and not is_same
