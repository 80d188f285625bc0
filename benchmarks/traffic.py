"""The figures of docs/environments/traffic.md, in CPU time. Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1."""

import numpy as np
from figures import learning, random, run, save_picture, show

from masa import make_marl_env
from masa.policies.base import Policy

ID = "traffic_grid"


class FixedTime(Policy):
    """The four phases in turn, with so many steps for going straight on and so many for turning left."""

    def __init__(self, straight, left):
        self.cycle = np.repeat(range(4), [straight, left] * 2)

    def initial_memory(self, worlds):
        return np.zeros(worlds, int)

    def act(self, obs, legal, memory, key):
        return np.broadcast_to(self.cycle[memory % len(self.cycle), None], obs.shape[:2]), memory + 1


def baselines(options):
    random(options)
    for straight in (3, 4, 5):
        show(f"fixed cycle of {10 * straight + 20} s", FixedTime(straight, 2), ID, options.episodes)


def picture(options):
    env = make_marl_env(ID, env_kwargs={"render_mode": "rgb_array"})
    env.reset(seed=0)
    for phases in np.random.default_rng(0).integers(4, size=(70, 4)):
        env.step(dict(zip(env.agents, phases, strict=True)))
    save_picture("traffic", env.render())


if __name__ == "__main__":
    run(__doc__, [ID], [baselines, learning, picture], episodes=20)
