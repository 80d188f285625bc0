"""What the engine shows of one moment, as arrays."""

from typing import Any, NamedTuple

import numpy as np

METRES = np.array([54.4, 83.6, 1.0])
"""In one of the engine's units of x, y and z. The agents attack towards x = 1, and y grows to their right."""
STEPS_A_SECOND = 10
NOBODY, OURS, THEIRS = -1, 0, 1
OPEN_PLAY, GAME_MODES = 0, 7


class Scene(NamedTuple):
    """Places are in the engine's units, and velocities in those a step. Our players are numbered before theirs."""

    places: np.ndarray
    """[P, 2]"""
    velocities: np.ndarray
    """[P, 2]"""
    ours: int
    """How many of the players are."""
    ball: np.ndarray
    """[3]"""
    ball_velocity: np.ndarray
    """[3]"""
    owning_side: int
    owner: int
    """The player with the ball at his feet, or NOBODY."""
    steered: list[int]
    """[A] each agent's player, or NOBODY."""
    mode: int
    lead: int
    """Our goals less theirs."""

    @classmethod
    def of(cls, info: Any, agents: int) -> "Scene":
        left, side = list(info.left_team), info.ball_owned_team
        vectors = [(player.position, player.direction) for player in (*left, *info.right_team)]
        players = np.array([(place[0], place[1], velocity[0], velocity[1]) for place, velocity in vectors])
        ball, velocity, controllers = info.ball_position, info.ball_direction, info.left_controllers
        return cls(
            places=players[:, :2],
            velocities=players[:, 2:],
            ours=len(left),
            ball=np.array([ball[0], ball[1], ball[2]]),
            ball_velocity=np.array([velocity[0], velocity[1], velocity[2]]),
            owning_side=side,
            owner=info.ball_owned_player + len(left) * (side == THEIRS),
            steered=[controllers[a].controlled_player for a in range(agents)],
            mode=int(info.game_mode),
            lead=info.left_goals - info.right_goals,
        )

    def metres_to_ball(self) -> np.ndarray:
        """[P] along the ground."""
        return np.hypot(*((self.places - self.ball[:2]) * METRES[:2]).T)
