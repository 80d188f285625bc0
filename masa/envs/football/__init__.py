"""The academy of Google Research Football (Kurach et al., 2020), on its own engine."""

from masa.envs.football.simulator import (
    Football3v1,
    FootballCorner,
    FootballCounterattackEasy,
    FootballCounterattackHard,
    FootballPassAndShoot,
    FootballRunPassAndShoot,
)

__all__ = [
    "Football3v1",
    "FootballCorner",
    "FootballCounterattackEasy",
    "FootballCounterattackHard",
    "FootballPassAndShoot",
    "FootballRunPassAndShoot",
]
