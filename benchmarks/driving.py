"""The figures of docs/metadrive.md, in CPU time. Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1."""

from pathlib import Path

import numpy as np
from engine_figures import learn, run, show
from PIL import Image

from masa import make_marl_env
from masa.policies.base import UniformPolicy

IDS = ("metadrive_intersection", "metadrive_roundabout", "metadrive_bottleneck")


def baselines(id, options):
    show("random", UniformPolicy(), id, options.episodes)


def picture(id, options):
    env = make_marl_env(id, env_kwargs={"num_vehicles": 12, "render_mode": "rgb_array"})
    env.reset(seed=2)
    for _ in range(60):
        env.step({agent: np.array([0, 0.6], np.float32) for agent in env.agents})
    Image.fromarray(env.render()).save(Path(__file__).parents[1] / "docs/images/metadrive.png", optimize=True)


if __name__ == "__main__":
    run(__doc__, IDS, [baselines, learn, picture], episodes=10)
