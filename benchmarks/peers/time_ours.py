"""Our side of each row: the whole stack (labels, costs and budgets), through the public API."""

import numpy as np
from timing import BATCH, EPISODE, EPOCHS, HIDDEN, MINIBATCHES, WORLDS, mpe2, mpe2_env, one_world, serve

import masa


def pettingzoo(tick, task):
    one_world(tick, masa.make_marl_env(task))


def _noisy(env):
    stack = masa.make_marl_env(env, label_fn=lambda obs: {"unsafe"} if obs[2] > 1 else set())
    return masa.wrappers.ObservationNoise(stack, 0.1)


def around_mpe2(tick, task):
    one_world(tick, _noisy(mpe2_env(task)))


def evaluating_mpe2(tick, task):
    """Random play, in which the episodes that are played again as a check take time and do not count."""
    from masa.policies.base import UniformPolicy

    env = _noisy(lambda: mpe2_env(task))
    while True:
        tick(masa.evaluate(UniformPolicy(), env, episodes=100).episodes["length"].sum())


def many_worlds(tick, task, worlds):
    """Random legal actions, whose choice is not timed. Each world is reset when it finishes."""
    from masa.policies.base import Player, UniformPolicy

    env, seeds = masa.make_marl_env(task), np.arange(worlds)
    player = Player(UniformPolicy(), env)
    env.reset_worlds(seeds)
    while True:
        actions = player.actions()
        tick(0)
        running = env.step_worlds(actions).running
        if not running.all():
            seeds = seeds + worlds
            env.reset_worlds(seeds, ~running)
        tick(worlds)


def _trainings(algorithm, env, batches, **settings):
    """The steps of one `train` after another, set-up included. The first is one batch, to mark the start-up."""
    # A rollout has a row for the end of each episode, so this one holds 25 steps.
    settings |= {"num_envs": WORLDS, "rollout": EPISODE + 1, "hidden": HIDDEN, "progress": False}
    steps = WORLDS * EPISODE
    while True:
        yield masa.train(algorithm, env, steps=steps, **settings).training["steps"]
        steps = WORLDS * EPISODE * batches


def ppo(tick, task, algorithm):
    for steps in _trainings(algorithm, masa.make_marl_env(task), 40, epochs=EPOCHS, minibatches=MINIBATCHES):
        tick(steps)


def off_policy(tick, task, algorithm):
    """Updates. The time also holds the play that feeds them, 64 steps to an update."""
    env = masa.make_marl_env(task, env_kwargs={"continuous_actions": algorithm == "maddpg"})
    # With no warm-up, every step is owed its share of an update from the first batch on.
    for steps in _trainings(algorithm, env, 1, batch_size=BATCH, replay_ratio=BATCH / 64, warmup=0):
        tick(steps // 64)


def evaluation(tick, task, attack, worlds):
    """A 2 x 128 victim with all of its agents attacked. The start-up includes making it."""
    env = masa.make_marl_env(task)
    victim = masa.train("mappo", env, steps=128, hidden=(128, 128), activation="relu", progress=False)
    if attack == "noise":
        env = masa.wrappers.ObservationNoise(env, 0.2)
    else:
        env = masa.wrappers.IterativePerturbation(env, victim, 0.2, iterations=10)
    while True:
        tick(masa.evaluate(victim, env, episodes=worlds, num_envs=worlds).episodes["length"].sum())


def search(tick, task, attack):
    """The steps of rehearsals, without those of the survey. A search for reward always uses all its effort."""
    env = masa.make_marl_env(task)
    victim = masa.train("mappo", env, steps=128, progress=False)
    victim.sampled = False
    attacked = getattr(masa.wrappers, attack)(env, victim, objective="reward", effort=10_000)
    while True:
        tick(len(masa.evaluate(victim, attacked, episodes=100).episodes) * attacked.effort)


def shielded(tick, task):
    env = masa.make_marl_env(task)
    victim, env = masa.train("mappo", env, steps=500_000, progress=False), masa.Shield(env)
    while True:
        tick(masa.evaluate(victim, env, episodes=2000).episodes["length"].sum())


if __name__ == "__main__":
    jobs = [pettingzoo, mpe2, around_mpe2, evaluating_mpe2, many_worlds, ppo, off_policy, evaluation, search, shielded]
    serve(jobs, ["masa-marl", "numpy", "numba", "torch", "mujoco"])
