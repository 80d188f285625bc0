"""Traffic signal control on SUMO (Alvarez Lopez et al., 2018)."""

from masa.envs.traffic.scenarios import TrafficGrid

__all__ = ["TrafficGrid"]
