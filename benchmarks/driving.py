"""The figures of docs/environments/metadrive.md, in CPU time. Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1."""

import numpy as np
from figures import learning, random, run, save_picture

from masa import make_marl_env

IDS = ("metadrive_intersection", "metadrive_roundabout", "metadrive_bottleneck")


def picture(options):
    env = make_marl_env(options.ids[0], env_kwargs={"num_vehicles": 12, "render_mode": "rgb_array"})
    env.reset(seed=2)
    for _ in range(60):
        env.step({agent: np.array([0, 0.6], np.float32) for agent in env.agents})
    save_picture("metadrive", env.render())


if __name__ == "__main__":
    run(__doc__, IDS, [random, learning, picture], episodes=10)
