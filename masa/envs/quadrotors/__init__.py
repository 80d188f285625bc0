"""A swarm of Crazyflie quadrotors, after QuadSwarm (Zhehui-Huang/quad-swarm-rl)."""

from masa.envs.quadrotors.swarm import QuadrotorSwarm

__all__ = ["QuadrotorSwarm"]
