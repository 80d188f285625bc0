"""Multi-agent driving on MetaDrive (Li et al., 2022)."""

from masa.envs.driving.scenarios import MetaDriveBottleneck, MetaDriveIntersection, MetaDriveRoundabout

__all__ = ["MetaDriveBottleneck", "MetaDriveIntersection", "MetaDriveRoundabout"]
