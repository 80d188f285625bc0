"""Q-learning: IQL, VDN and QMIX, which differ only in their mixer."""

from collections.abc import Sequence
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from masa.core.batched import BatchedEnv
from masa.learners import losses, mixers
from masa.learners.buffers import Batch, Sample
from masa.learners.learner import OffPolicyLearner, run_actor
from masa.learners.settings import QSettings
from masa.policies.actor import Actor
from masa.policies.networks import Network


class QLearner(OffPolicyLearner):
    kind = QSettings
    settings: QSettings
    actor_form: ClassVar[dict[str, Any]] = {"squashed": False, "scores": "values"}
    independent = False

    def __init__(self, env: BatchedEnv, team: Sequence[Any], settings: Any, generator: torch.Generator) -> None:
        name = type(self).__name__
        for agent in team:
            if env.layout.actions[env.layout.index[agent]].continuous:
                raise ValueError(
                    f"{name} needs discrete actions, and those of {agent!r} are {env.action_space(agent)}. "
                    "Use maddpg, mappo or happo."
                )
        if not self.independent and not settings.team_reward:
            raise ValueError(f"{name} learns one value for the whole team. Use iql for team_reward=False.")
        super().__init__(env, team, settings, generator)

    def build(self, example: Batch) -> None:
        self._build_targets(example, self._mixer(self._context(example).shape[-1]))
        self._optimiser(self.actors.parameters(), critic=False)
        self._optimiser(self.critic.parameters(), critic=True)

    def _mixer(self, context: int) -> nn.Module:
        raise NotImplementedError

    def _context(self, batch: Batch) -> Tensor:
        return self._local_inputs(batch)

    def exploring(self, scores: np.ndarray, legal: np.ndarray) -> np.ndarray | None:
        # Trying the nearly best more often than the bad lets agents leave conventions that are only half right.
        if not (temperature := self.settings.boltzmann * (1 - self.progress)):
            return None
        shares = legal / np.maximum(legal.sum(axis=2, keepdims=True, dtype=np.float32), 1)
        values = scores[..., : legal.shape[2]]
        centred = values - np.einsum("wak,wak->wa", shares, values)[..., None]
        deviation = np.sqrt(np.einsum("wak,wak,wak->wa", shares, centred, centred))[..., None]
        return np.pad(
            centred / (temperature * deviation + 1e-12), ((0, 0), (0, 0), (0, scores.shape[2] - legal.shape[2]))
        )

    def randomness(self) -> float:
        settings = self.settings
        falling = 1 - (1 - settings.final_epsilon) * self.progress / settings.exploration
        return 1.0 if self.progress < settings.warmup else max(falling, settings.final_epsilon)

    def _observe_critic(self, batch: Batch) -> None:
        for network in self.critic.children():
            cast(Network, network).observe(self._context(batch))

    def _later_values(self, later: Batch) -> Tensor:
        """[L, B, C] the target networks' value of the best actions that are legal in those very rows."""
        values = later["state"].new_zeros((*later["t"].shape, len(self.team)))
        for (actor, indices, places), target in zip(self.groups, self.target_actors, strict=True):
            scores, legal = run_actor(cast(Actor, target), later, indices)
            choosing = run_actor(actor, later, indices)[0] if self.settings.double_q else scores
            best = losses.best_actions(choosing, legal, actor.group.choices)
            values[:, :, places] = losses.chosen_value(scores, best, actor.group.choices).movedim(0, 2)
        return self.target_critic(values * later.having_future()[..., self.indices], self._context(later))

    @torch.no_grad()
    def _targets(self, sample: Sample, rewards: Tensor) -> Tensor:
        later, bootstrap = sample.pick(self._later_values(sample.later)), sample.pick(self._bootstrap(sample.later))
        return losses.td_target(rewards, sample.steps, later, bootstrap, self.settings.discount)

    def _values(self, now: Batch, alive: Tensor) -> Tensor:
        values = now["state"].new_zeros(alive.shape)
        for actor, indices, places in self.groups:
            actions = now.of("actions", indices, len(actor.group.choices))
            chosen = losses.chosen_value(run_actor(actor, now, indices)[0], actions, actor.group.choices)
            values[:, :, places] = chosen.movedim(0, 2)
        return self.critic(values * alive, self._context(now))

    def _learn(self, sample: Sample, rewards: Tensor) -> None:
        alive = sample.now["alive"][..., self.indices]
        targets, values = self._together(
            lambda: self._targets(sample, rewards), lambda: self._values(sample.now, alive)
        )
        error = values - targets
        counted = (sample.steps > 0)[..., None] & (True if self.settings.team_reward else alive)
        self._descend(losses.weighted_mean(error.square(), counted), *self.optimisers)


class IQL(QLearner):
    independent = True
    defaults: ClassVar[dict[str, Any]] = {"team_reward": False}

    def _mixer(self, context: int) -> nn.Module:
        return mixers.Independent(self._local_critic(context))


class VDN(QLearner):
    def _mixer(self, context: int) -> nn.Module:
        return mixers.Additive(self._local_critic(context))


class QMIX(QLearner):
    def _context(self, batch: Batch) -> Tensor:
        return self._central_inputs(batch)

    def _mixer(self, context: int) -> nn.Module:
        return mixers.Monotonic(len(self.team), context, self.settings.mixer_width, self.generator)
