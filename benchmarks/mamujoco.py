"""The figures of docs/mamujoco.md, in CPU time. Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1."""

import argparse
import time
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image
from scipy import stats

from masa import evaluate, make_marl_env, train
from masa.envs.mamujoco.original import original
from masa.policies.base import UniformPolicy

IDS = ("mamujoco_halfcheetah_6x1", "mamujoco_ant_4x2")


def show(title, policy, env, episodes):
    table = evaluate(policy, env, episodes=episodes).episodes
    margin = stats.t.ppf(0.975, episodes - 1) * table["return"].sem()
    held = stats.binomtest(int(table["satisfied"].sum()), episodes).proportion_ci()
    means = table[["agent_0_cum_cost", *env.statistics, "length", "satisfied"]].mean()
    print(
        f"{env.metadata['name']}, {title}: return {table['return'].mean():.0f} +- {margin:.0f},",
        ", ".join(f"{name} {value:.4g}" for name, value in means.items()),
        f"({held.low:.3f} to {held.high:.3f})",
        flush=True,
    )


def random(options):
    for id in options.ids:
        show("random", UniformPolicy(), make_marl_env(id), options.episodes)


def learning(options):
    for seed in options.seeds:
        for id in options.ids:
            env, began = make_marl_env(id), time.process_time()
            policy = train(options.algorithm, env, seed=seed, steps=options.steps)
            title = f"{options.algorithm}, seed {seed}, {policy.training['steps']:,} steps"
            seconds = time.process_time() - began
            if options.save:
                policy.save(options.save / f"{id}_{options.algorithm}_{seed}")
            show(f"{title}, {seconds:.0f} s", policy, env, options.episodes)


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
    Image.fromarray(np.hstack(pictures)).save(Path(__file__).parents[1] / "docs/images/mamujoco.png", optimize=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (random, learning, speed, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--ids", nargs="+", choices=IDS, default=IDS)
    parser.add_argument("--algorithm", default="mappo")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--save", type=Path, help="a folder for the trained policies")
    options = parser.parse_args()
    parts[options.part](options)
