"""The figures of docs/hands.md, in CPU time. Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1."""

import argparse
import copy
import time
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image

from masa import evaluate, load_policy, make_marl_env, train
from masa.envs.hands.plans import OVER
from masa.envs.hands.scene import model_of
from masa.envs.mujoco_tools.physics import diverged, quiet
from masa.policies.base import UniformPolicy
from masa.rollout import play

IDS = ("hands_over", "hands_catch_underarm")


def trained(id, options):
    folder = options.policies / f"{id}_mappo_{options.seed}"
    if not folder.exists():
        began = time.process_time()
        train("mappo", make_marl_env(id), seed=options.seed).save(folder)
        print(f"{id}: trained in {time.process_time() - began:.0f} s")
    return load_policy(folder)


def learning(options):
    for id in options.ids:
        env = make_marl_env(id)
        for title, policy in (("random", UniformPolicy()), ("MAPPO", trained(id, options))):
            row = evaluate(policy, env, episodes=200).summary
            names = ("return", *env.statistics, "satisfied")
            shown = (
                f"{name} {row[name]:.3g} ({row[f'{name}_low']:.3g} to {row[f'{name}_high']:.3g})" for name in names
            )
            print(f"{id}, {title}:", ", ".join(shown), flush=True)


def speed(options):
    for id in options.ids:
        env = make_marl_env(id)
        evaluate(UniformPolicy(), env, episodes=2)
        began = time.process_time()
        steps = evaluate(UniformPolicy(), env, episodes=64).episodes["length"].sum()
        print(f"{id}: {steps / (time.process_time() - began):,.0f} steps/s")


def substeps(options):
    """Bare MuJoCo, with every motor thrown to a random end of its range each tenth of a second."""
    for count in (1, 2, 4, 8):
        model, generator = copy.copy(model_of(OVER)), np.random.default_rng(0)
        model.opt.timestep = 1 / (60 * count)
        data, (low, high) = mujoco.MjData(model), model.jnt_range[:-1].T
        seconds, beyond, broken = 0.0, 0.0, 0
        for _ in range(30):
            mujoco.mj_resetData(model, data)
            data.qpos[-5] += 0.01
            for t in range(75):
                if t % 6 == 0:
                    data.ctrl = model.actuator_ctrlrange[range(model.nu), generator.integers(2, size=model.nu)]
                began = time.process_time()
                with quiet():
                    mujoco.mj_step(model, data, count)
                seconds += time.process_time() - began
                beyond = max(beyond, (data.qpos[:-7] - high).max(), (low - data.qpos[:-7]).max())
            broken += diverged(data)
        print(f"{count} substeps: {30 * 75 / seconds:,.0f} steps/s, {beyond:.3f} rad past a limit, {broken} diverged")


def picture(options):
    """The start, the middle and the end of a trained policy's first successful pass."""
    env, policy = make_marl_env(IDS[0]), trained(IDS[0], options)
    seed = evaluate(policy, env, episodes=4).episodes.query("passed > 0")["seed"].iloc[0]
    frames = []

    def watch(step, _):
        frames.append((abs(step.obs[0, 0, -16] / 10 + OVER.goal[1] + OVER.spacing / 2), env.picture(0)[:260]))

    play(policy, env, np.array([seed]), 1, watch)
    chosen = [frames[0], min(frames, key=lambda frame: frame[0]), frames[-1]]
    gap = ((0, 0), (6, 6), (0, 0))
    image = Image.fromarray(np.hstack([np.pad(frame, gap, constant_values=255) for _, frame in chosen]))
    image.save(Path(__file__).parents[1] / "docs/images/hands.png", optimize=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (learning, speed, substeps, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--ids", nargs="+", choices=IDS, default=IDS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--policies", type=Path, default=Path("runs/hands"), help="where trained ones are kept")
    options = parser.parse_args()
    parts[options.part](options)
