"""VMAS, and BenchMARL's learners on it."""

import itertools

import torch
import vmas
from timing import BATCH, EPISODE, EPOCHS, HIDDEN, MINIBATCHES, WORLDS, serve


@torch.inference_mode()
def particles(tick, task, worlds):
    """Random discrete actions, whose choice is not timed."""
    env = vmas.make_env(task, worlds, continuous_actions=False, seed=0)
    for step in itertools.count(1):
        actions = env.get_random_actions()
        tick(0)
        env.step(actions)
        if step % EPISODE == 0:
            env.reset()
        tick(worlds)


def _experiment(task, algorithm, activation, **hooks):
    from benchmarl.algorithms import algorithm_config_registry
    from benchmarl.environments import VmasTask
    from benchmarl.experiment import Callback, Experiment, ExperimentConfig
    from benchmarl.models import MlpConfig

    config, steps = ExperimentConfig.get_from_yaml(), WORLDS * EPISODE
    # By default it logs to Weights & Biases.
    config.loggers, config.create_json, config.evaluation, config.render = [], False, False, False
    config.prefer_continuous_actions = False  # MADDPG, which has no discrete form here, ignores this
    config.on_policy_n_envs_per_worker = config.off_policy_n_envs_per_worker = WORLDS
    config.on_policy_collected_frames_per_batch = config.off_policy_collected_frames_per_batch = steps
    config.on_policy_n_minibatch_iters, config.on_policy_minibatch_size = EPOCHS, steps // MINIBATCHES
    config.off_policy_train_batch_size, config.off_policy_memory_size = BATCH, 50_000
    game = VmasTask[task.upper()].get_from_yaml()
    game.config["max_steps"] = EPISODE
    model = MlpConfig(num_cells=list(HIDDEN), layer_class=torch.nn.Linear, activation_class=activation)
    callback = Callback()
    vars(callback).update(hooks)
    experiment = Experiment(game, algorithm_config_registry[algorithm].get_from_yaml(), model, 0, config)
    experiment.callbacks = [callback]  # given later, because an experiment pickles those that it is made with
    return experiment


def mappo(tick, task):
    _experiment(task, "mappo", torch.nn.Tanh, on_train_end=lambda *_: tick(WORLDS * EPISODE)).run()


def off_policy(tick, task, algorithm):
    """Updates alone: the play between them is not timed."""
    hooks = {"on_batch_collected": lambda _: tick(0), "on_train_step": lambda *_: tick(1)}
    _experiment(task, algorithm, torch.nn.ReLU, **hooks).run()


if __name__ == "__main__":
    serve([particles, mappo, off_policy], ["vmas", "benchmarl", "torchrl", "torch"])
