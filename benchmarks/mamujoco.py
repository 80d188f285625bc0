"""The figures of docs/environments/mamujoco.md, in CPU time. Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1."""

import time

import mujoco
import numpy as np
from figures import learning, random, run, save_picture

from masa import make_marl_env
from masa.envs.mamujoco.original import original

IDS = ("mamujoco_halfcheetah_6x1", "mamujoco_ant_4x2")


def through_pettingzoo(env, steps):
    """Like the other loops, it plays small random actions, under which an ant stays up."""
    env.reset(seed=0)
    shape = (steps, len(env.agents), *env.action_space("agent_0").shape)
    for actions in np.random.default_rng(0).uniform(-0.3, 0.3, shape).astype(np.float32):
        env.step(dict(zip(env.agents, actions, strict=True)))
    return steps


def many_worlds(env, steps, worlds=64):
    env.reset_worlds(np.arange(worlds))
    for actions in np.random.default_rng(0).uniform(-0.3, 0.3, (steps // 5, worlds, *env.layout.choices.shape)):
        env.step_worlds(actions)
    return env.current.t.sum()


def bare(env, steps):
    robot = env.single_agent_env
    robot.reset(seed=0)
    model, data = robot.model, robot.data
    for control in np.random.default_rng(0).uniform(-0.3, 0.3, (steps, model.nu)):
        data.ctrl = control
        mujoco.mj_step(model, data, robot.frame_skip)
    return steps


def speed(options):
    """The best of five turns each. With more threads, the figure by the clock shows the gain."""
    for id in options.ids:
        ours = make_marl_env(id)
        theirs = original(*ours.unwrapped.setup[:3])
        loops = {
            "bare mj_step": (bare, theirs),
            "gymnasium-robotics": (through_pettingzoo, theirs),
            "1 world": (through_pettingzoo, ours),
            "64 worlds": (many_worlds, ours),
        }
        rates = {title: [] for title in loops}
        for title, (loop, env) in list(loops.items()) * 5:
            began = np.array([time.process_time(), time.perf_counter()])
            rates[title].append(loop(env, 500) / ([time.process_time(), time.perf_counter()] - began))
        for title, measured in rates.items():
            print("{}, {}: {:,.0f} steps a CPU second, {:,.0f} by the clock".format(id, title, *np.max(measured, 0)))


def picture(options):
    """Random play: the cheetah after a second, and the ant as it passes the limit."""
    pictures = []
    for id in IDS:
        env = make_marl_env(id, env_kwargs={"render_mode": "rgb_array"})
        generator, labels = np.random.default_rng(0), set()
        env.reset(seed=0)
        while "speeding" not in labels and (id != IDS[0] or env.current.t[0] < 20):
            if not env.agents:
                env.reset()
            actions = {agent: generator.uniform(-1, 1, env.action_space(agent).shape) for agent in env.agents}
            labels = env.step(actions)[4]["agent_0"]["labels"]
        pictures.append(env.render())
    save_picture("mamujoco", np.hstack(pictures))


if __name__ == "__main__":
    run(__doc__, IDS, [random, learning, speed, picture], episodes=100)
