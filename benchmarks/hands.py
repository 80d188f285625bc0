"""The figures of docs/environments/hands.md, in CPU time. Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1."""

import copy
import time

import mujoco
import numpy as np
from figures import learning, random, run, save_picture

from masa import evaluate, load_policy, make_marl_env, train
from masa.envs.hands.scene import model_of
from masa.envs.hands.specs import OVER
from masa.envs.mujoco_tools.physics import diverged, quiet
from masa.policies.base import UniformPolicy
from masa.rollout import play

IDS = ("hands_over", "hands_catch_underarm")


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
    """The start, the middle and the end of a trained policy's first successful pass.

    The policy is the one that `learning` left in the folder `--save`, or else a new one.
    """
    env, name = make_marl_env(IDS[0]), f"{IDS[0]}_{options.algorithm}_{options.seeds[0]}"
    policy = load_policy(options.save / name) if options.save else train(options.algorithm, env, seed=options.seeds[0])
    seed = evaluate(policy, env, episodes=4).episodes.query("passed > 0")["seed"].iloc[0]
    frames = []

    def watch(step, _):
        frames.append((abs(step.obs[0, 0, -16] / 10 + OVER.goal[1] + OVER.spacing / 2), env.picture(0)[:260]))

    play(policy, env, np.array([seed]), 1, watch)
    chosen = [frames[0], min(frames, key=lambda frame: frame[0]), frames[-1]]
    gap = ((0, 0), (6, 6), (0, 0))
    save_picture("hands", np.hstack([np.pad(frame, gap, constant_values=255) for _, frame in chosen]))


if __name__ == "__main__":
    run(__doc__, IDS, [random, learning, speed, substeps, picture], episodes=200)
