"""The figures and the picture of docs/environments/quadrotors.md. Times are CPU seconds, so run it with one thread.

OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 python benchmarks/quadrotors.py scripts | learning | speed | picture
"""

import argparse
import json
import time
import tracemalloc

import numpy as np
from PIL import Image

import masa
from masa.envs.quadrotors.controller import MAX_SPEED
from masa.envs.quadrotors.missions import SCENARIOS
from masa.policies.base import Policy, UniformPolicy


class Careless(Policy):
    """Flies straight at its goal."""

    def act(self, obs, legal, memory, key):
        return np.clip(-2 * obs[..., :3] / MAX_SPEED, -1, 1), None


class Careful(Policy):
    """Flies to its goal at up to 0.7 m/s, and veers away from where its neighbours and the obstacles soon will be."""

    def act(self, obs, legal, memory, key):
        wanted = -0.7 * obs[..., :3]
        wanted /= np.maximum(np.linalg.norm(wanted, axis=-1, keepdims=True) / 0.7, 1)
        neighbours = self.neighbours(obs)
        gap, drift = neighbours[..., :3], neighbours[..., 3:]
        soon = np.clip(-(gap * drift).sum(-1, keepdims=True) / ((drift**2).sum(-1, keepdims=True) + 1e-6), 0, 0.6)
        for offset, reach, gain in ((gap + soon * drift, 0.5, 0.4), (gap, 0.6, 0.15)):
            distance = np.linalg.norm(offset, axis=-1, keepdims=True) + 1e-6
            wanted -= (gain * np.maximum(1 - distance / reach, 0) * offset / distance).sum(axis=2)
        if obs.shape[-1] % 6:
            clearance, away = obs[..., -5], (obs[..., [-2, -4]] - obs[..., [-8, -6]]) / 0.2
            closing = -(wanted[..., :2] * away).sum(-1)
            braking = np.maximum(-(obs[..., 3:5] * away).sum(-1), 0)
            excess = np.maximum(closing - 1.5 * (clearance - 0.2 - 0.4 * braking), 0)[..., None]
            wanted[..., :2] += excess * (away + 0.5 * away[..., ::-1] * (1, -1))
        return np.clip(wanted / MAX_SPEED, -1, 1), None

    @staticmethod
    def neighbours(obs):
        """[W, A, K, 6]. The nine numbers about obstacles, where there are any, come last."""
        stop = obs.shape[-1] - (9 if obs.shape[-1] % 6 else 0)
        return obs[..., 18:stop].reshape(*obs.shape[:2], -1, 6)


def swarm(**arguments):
    return masa.make_marl_env("quadrotor_swarm", env_kwargs=arguments)


def judged(policy, env, episodes):
    row = masa.evaluate(policy, env, episodes=episodes).summary
    return ", ".join(f"{name} {row[name]:.3f}" for name in ("return", "at_goal", "shared_cum_cost", "satisfied"))


def scripts(options):
    others = [{"obstacle_density": 0.2}, {"num_drones": 2}, {"num_drones": 32}]
    for arguments in [*({"scenario": name} for name in SCENARIOS), *others]:
        for policy in (Careful(), Careless()):
            print(arguments, type(policy).__name__, judged(policy, swarm(**arguments), 200), flush=True)
    print("random", judged(UniformPolicy(), swarm(), 200))


def learning(options):
    env, began = swarm(**options.env), time.process_time()
    policy = masa.train(options.algorithm, env, seed=options.seed)
    print(f"{policy.training['steps']:,} steps in {time.process_time() - began:.0f} s:", judged(policy, env, 500))
    if options.save:
        policy.save(options.save)


def _fly(env, worlds, steps):
    """Hovering keeps the swarm in the air and apart, as good flying does."""
    actions = np.zeros((worlds, len(env.possible_agents), env.layout.slots), np.float32)
    env.reset_worlds(np.arange(worlds))
    for _ in range(steps):
        env.step_worlds(actions)


def speed(options, worlds=256, steps=25):
    for arguments in [*({"num_drones": drones} for drones in (2, 4, 8, 16, 32)), {"control": "thrust"}]:
        env, times = swarm(**arguments), []
        for _ in range(4):
            began = time.process_time()
            _fly(env, worlds, steps)
            times.append(time.process_time() - began)
        tracemalloc.start()
        _fly(env, worlds, 2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rate, drones = worlds * steps / min(times), len(env.possible_agents)
        print(
            arguments,
            f"{rate:,.0f} steps/s, {1e6 / rate / drones:.2f} µs a drone, {peak / worlds / 1e3:.1f} kB a world",
        )


def picture(options):
    env = swarm(scenario="swap_goals", obstacle_density=0.2)
    step = env.reset_worlds([3])
    for _ in range(8):
        step = env.step_worlds(Careful().act(step.obs, None, None, None)[0])
    Image.fromarray(env.picture(0)).quantize(128).save("docs/images/quadrotors.png", optimize=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (scripts, learning, speed, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--algorithm", default="mappo")
    parser.add_argument("--env", type=json.loads, default={}, help="arguments of the environment, as JSON")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", help="a folder for the trained policy")
    given = parser.parse_args()
    jobs[given.job](given)
