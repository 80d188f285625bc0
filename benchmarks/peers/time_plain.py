"""The peers that hold one world: mpe2, gymnasium-robotics' MaMuJoCo, and pandapower."""

import numpy as np
from timing import mpe2, one_world, serve

_ROBOTS = {"mamujoco_halfcheetah_6x1": ("HalfCheetah", "6x1"), "mamujoco_ant_4x2": ("Ant", "4x2")}


def mamujoco(tick, task):
    from gymnasium_robotics import mamujoco_v1

    one_world(tick, mamujoco_v1.parallel_env(*_ROBOTS[task]))


def power_flow(tick, task, recycle):
    """The 33-bus feeder with new loads each time. To `recycle` keeps its matrices and starts from the last solution."""
    import pandapower
    import pandapower.networks

    net, generator = pandapower.networks.case33bw(), np.random.default_rng(0)
    kept = {"bus_pq": True, "trafo": False, "gen": False} if recycle else None
    while True:
        net.load["scaling"] = generator.uniform(0.5, 1, len(net.load))
        tick(0)
        pandapower.runpp(net, recycle=kept)
        tick(1)


if __name__ == "__main__":
    serve([mpe2, mamujoco, power_flow], ["mpe2", "gymnasium-robotics", "mujoco", "pandapower"])
