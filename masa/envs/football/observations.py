"""Observations and the state."""

import functools

import numpy as np

from masa.envs.football.scene import GAME_MODES, METRES, NOBODY, OURS, STEPS_A_SECOND, THEIRS, Scene

OBSERVATIONS = ("relative", "simple115v2")
HELD = 4
"""What an agent's earlier actions still hold down: a direction in x and y, sprint and dribble."""
_SIDE = 11
_SQUARE = METRES[:2] / METRES[0]
_HIGH_BALL = 10.0


def _bodies(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """The players [P, 4] and the ball [6]: places in half lengths of the pitch, velocities in those a second."""
    players = np.hstack([scene.places * _SQUARE, scene.velocities * _SQUARE * STEPS_A_SECOND])
    ball, velocity = scene.ball, scene.ball_velocity * STEPS_A_SECOND
    heights = ball[2] / _HIGH_BALL, velocity[2] / _HIGH_BALL
    return players, np.array([*ball[:2] * _SQUARE, *velocity[:2] * _SQUARE, *heights])


@functools.cache
def _others(players: int) -> np.ndarray:
    """[P, P - 1]"""
    return np.array([np.delete(np.arange(players), player) for player in range(players)])


def relative(scene: Scene, held: np.ndarray) -> np.ndarray:
    """[A, 4 P + 14] each agent's own player, then the ball and the other players with places measured from him."""
    players, ball = _bodies(scene)
    steered = np.array(scene.steered)
    own = players[steered]
    others, balls = players[_others(len(players))[steered]], np.tile(ball, (len(own), 1))
    others[..., :2] -= own[:, None, :2]
    balls[:, :2] -= own[:, :2]
    has_ball = steered == scene.owner
    possession = np.zeros((len(own), 4))
    possession[:, 0] = np.hypot(balls[:, 0], balls[:, 1])
    possession[:, 1], possession[:, 2] = has_ball, ~has_ball & (scene.owning_side == OURS)
    possession[:, 3] = scene.owning_side == THEIRS
    seen = np.hstack([own, balls, possession, held, others.reshape(len(own), -1)])
    return np.where(steered[:, None] == NOBODY, 0, seen)


def simple115v2(scene: Scene) -> np.ndarray:
    """[A, 115] the original's vector."""
    teams = np.full((2, 2, _SIDE, 2), -1.0)
    for team, members in zip(teams, (slice(scene.ours), slice(scene.ours, None)), strict=True):
        places = scene.places[members]
        team[:, : len(places)] = places, scene.velocities[members]
    common = np.concatenate([teams.ravel(), scene.ball, scene.ball_velocity, np.arange(-1, 2) == scene.owning_side])
    mode = np.arange(GAME_MODES) == scene.mode
    return np.array([np.concatenate([common, np.arange(_SIDE) == player, mode]) for player in scene.steered])


def bounds(observation: str, ours: int, theirs: int) -> tuple[np.ndarray, np.ndarray]:
    """Of one agent's observation. Those of absent players are equal, which keeps attacks off them."""
    if observation == "relative":
        high = np.full(4 * (ours + theirs) + 14, np.inf, np.float32)
        low = -high
        low[11:18], high[11:18] = (0, 0, 0, -1, -1, 0, 0), 1
        return low, high
    present = np.repeat(np.arange(2 * _SIDE) < 2 * np.array([[ours], [theirs]]), 2, axis=0).ravel()
    ball, flags = np.full(6, np.inf), np.concatenate([np.ones(3), np.arange(_SIDE) < ours, np.ones(GAME_MODES)])
    low = np.concatenate([np.where(present, -np.inf, -1), -ball, 0 * flags])
    return low.astype(np.float32), np.concatenate([np.where(present, np.inf, -1), ball, flags]).astype(np.float32)


def state(scene: Scene, held: np.ndarray, checkpoints: np.ndarray) -> np.ndarray:
    """[4 P + 8 + 7 A] players, ball and possession, then each agent's place, held keys and share of checkpoints."""
    players, ball = _bodies(scene)
    agents = np.column_stack([players[scene.steered, :2], held, checkpoints])
    possession = scene.owning_side == OURS, scene.owning_side == THEIRS
    return np.concatenate([players.ravel(), ball, possession, agents.ravel()])


def state_size(players: int, agents: int) -> int:
    return 4 * players + 8 + (HELD + 3) * agents
