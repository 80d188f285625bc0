"""Cooperative adaptive cruise control, after the Network System Control benchmark of Chu, Chinchali and Katti."""

from masa.envs.platoon.scenarios import PlatoonCatchup, PlatoonSlowdown

__all__ = ["PlatoonCatchup", "PlatoonSlowdown"]
