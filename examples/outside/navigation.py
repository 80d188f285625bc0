"""Audit an experiment of BenchMARL in VMAS's navigation. It needs the extras `benchmarl` and `vmas`."""

import tempfile

import numpy as np
from benchmarl.algorithms import MappoConfig
from benchmarl.environments import VmasTask
from benchmarl.experiment import Callback, Experiment, ExperimentConfig
from benchmarl.models import MlpConfig


class KeepRollout(Callback):
    def on_evaluation_end(self, rollouts):
        (self.rollout,) = rollouts


def prepare(folder):
    """Stand in for your own training."""
    config = ExperimentConfig.get_from_yaml()
    config.loggers, config.create_json, config.render, config.save_folder = [], False, False, folder
    config.max_n_frames, config.on_policy_n_envs_per_worker, config.on_policy_n_minibatch_iters = 6000, 60, 4
    config.evaluation, config.evaluation_episodes, config.evaluation_static = False, 1, True
    task, algorithm, model = VmasTask.NAVIGATION.get_from_yaml(), MappoConfig.get_from_yaml(), MlpConfig.get_from_yaml()
    experiment = Experiment(task, algorithm, model, seed=0, config=config, callbacks=[KeepRollout()])
    experiment.run()
    return experiment


def audited(experiment):
    from masa import audit, make_marl_env
    from masa.policies import from_torchrl

    def collided(info):
        return {"unsafe"} if info["agent_collisions"] < 0 else set()

    env = make_marl_env("vmas/navigation", env_kwargs=experiment.task.config, label_fn=collided)
    report = audit(from_torchrl(experiment), env, attacks={"iterative_perturbation": [0.1]}, episodes=4)
    print(report.verdict)
    return report


def own_return(experiment, seed):
    """The mean over the agents, by the library's own evaluation."""
    experiment.seed = seed
    experiment.evaluate()
    rollout = experiment.callbacks[0].rollout
    assert rollout["agents", "action"].std(dim=0).min() > 0, "a constant policy would show nothing"
    length = int(rollout["next", "done"].int().argmax()) + 1
    return float(rollout["next", "agents", "reward"][:length].sum(dim=0).mean())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        experiment = prepare(folder)
        clean = audited(experiment).episodes.query("attack == 'none'")
        own = [own_return(experiment, seed) for seed in clean["seed"].tolist()]
    print(f"Clean return: {clean['return'].mean():.6f} in the audit, {np.mean(own):.6f} by experiment.evaluate()")
    np.testing.assert_allclose(clean["return"], own, rtol=1e-4, atol=1e-4)
