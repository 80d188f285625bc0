"""Starting a learner's networks as an imitation of a user's `TorchPolicy`."""

import torch

from masa.core.batched import BatchedEnv
from masa.learners.collector import Collector
from masa.learners.learner import Learner
from masa.learners.ppo import MAPPO
from masa.policies.base import Player, Policy
from masa.policies.imitation import imitate
from masa.policies.trained import TrainedPolicy
from masa.rollout import choose_width, set_victim
from masa.wrappers.takeover import RandomAction


def distil(
    teacher: Policy, student: TrainedPolicy, learners: list[Learner], env: BatchedEnv, steps: int, seed: int
) -> None:
    """Fit the student's actors to the actions that the teacher chooses in about `steps` steps."""
    if student.initial_memory(1) is not None or not all(isinstance(each, MAPPO) for each in learners):
        raise ValueError("To start from a TorchPolicy, use a learner of the PPO family, without recurrent=True.")
    # Random actions show how the teacher recovers from mistakes, which the student will make too.
    env = RandomAction(env, 0.1, agents=student.agents)
    set_victim(teacher, env)
    worlds = choose_width(teacher, env, None, 256 if env.batched else 16)
    collector = Collector(env, student, Player(teacher, env), seed, worlds)
    collector.start()
    batch, _ = collector.collect(max(steps // worlds, 8), [], torch.device("cpu"))
    for learner in learners:
        learner.observe(batch)
    obs, actions, alive = (batch[name][:-1].flatten(0, 1) for name in ("obs", "actions", "alive"))
    acting = alive & torch.from_numpy(env.layout.mask_of(student.agents))
    generator = torch.Generator().manual_seed(seed)

    def outputs_at(rows: torch.Tensor) -> torch.Tensor:
        return student.outputs(obs[rows].float(), None)[0]

    with torch.enable_grad():
        imitate(env.layout, student.actors.parameters(), outputs_at, actions, acting, generator)
