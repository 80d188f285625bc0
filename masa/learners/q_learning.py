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
from masa.learners.settings import IQLSettings, QMIXSettings, QSettings, VDNSettings
from masa.policies.actor import Actor


class QLearner(OffPolicyLearner):
    settings: QSettings
    actor_form: ClassVar[dict[str, Any]] = {"squashed": False, "scores": "values"}
    critic: mixers.Independent | mixers.Monotonic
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
        self._build_targets(example, self._mixer(example, self._context(example).shape[-1]))
        self._optimiser(self.actors.parameters(), critic=False)
        self._optimiser(self.critic.parameters(), critic=True)
        places = torch.cat([torch.arange(len(self.team))[places] for _, _, places in self.groups])
        self._order = places.argsort().to(example["t"].device)
        """Where each member of the team stands when the groups are put end to end."""

    def _mixer(self, example: Batch, context: int) -> nn.Module:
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
        padding = (0, 0), (0, 0), (0, scores.shape[2] - legal.shape[2])
        return np.pad(centred / (temperature * deviation + 1e-12), padding)

    def randomness(self) -> float:
        settings = self.settings
        falling = 1 - (1 - settings.final_epsilon) * self.progress / settings.exploration
        return 1.0 if self.progress < settings.warmup else max(falling, settings.final_epsilon)

    def _observe_critic(self, batch: Batch) -> None:
        self.critic.network.observe(self._context(batch))

    def _derive(self, batch: Batch, present: Tensor) -> None:
        batch["context"], batch["present"] = self._context(batch).movedim(0, 2), present[..., self.indices].float()

    def _mixed(self, mixer: nn.Module, chosen: list[Tensor], batch: Batch) -> Tensor:
        """[L, B, C] from the Q-values [n, L, B] of each group's agents."""
        values = chosen[0] if len(chosen) == 1 else torch.cat(chosen)[self._order]
        return mixer(values.movedim(0, 2) * batch["present"], batch["context"].movedim(2, 0))

    def _later_values(self, later: Batch) -> Tensor:
        """[L, B, C] the target networks' value of the best actions that are legal in those very rows."""
        chosen = []
        for (actor, indices, _), target in zip(self.groups, self.target_actors, strict=True):
            scores, legal = run_actor(cast(Actor, target), later, indices)
            choosing = run_actor(actor, later, indices)[0] if self.settings.double_q else scores
            best = losses.best_actions(choosing, legal, actor.group.choices)
            chosen.append(losses.chosen_value(scores, best, actor.group.choices))
        return self._mixed(self.target_critic, chosen, later)

    def _values(self, now: Batch) -> Tensor:
        chosen = []
        for actor, indices, _ in self.groups:
            actions = now.of("actions", indices, len(actor.group.choices))
            chosen.append(losses.chosen_value(run_actor(actor, now, indices)[0], actions, actor.group.choices))
        return self._mixed(self.critic, chosen, now)

    def _learn(self, sample: Sample) -> None:
        now = sample.now
        targets, values = self._together(lambda: self._targets(sample), lambda: self._values(now))
        counted = now["counted"] if self.settings.team_reward else now["counted"] * now["present"]
        self._descend(losses.squared_error(values, targets, counted), *self.optimisers)


class IQL(QLearner):
    kind = IQLSettings
    independent = True
    defaults: ClassVar[dict[str, Any]] = {"team_reward": False}

    def _mixer(self, example: Batch, context: int) -> nn.Module:
        return mixers.Independent(self._local_critic(context))


class VDN(QLearner):
    kind = VDNSettings
    settings: VDNSettings

    def _context(self, batch: Batch) -> Tensor:
        return self._central_inputs(batch) if self.settings.central_baseline else self._local_inputs(batch)

    def _mixer(self, example: Batch, context: int) -> nn.Module:
        if self.settings.central_baseline:
            return mixers.Additive(self._critic(1, context, 1, self._state_images(example)))
        return mixers.Additive(self._local_critic(context))


class QMIX(QLearner):
    kind = QMIXSettings

    def _context(self, batch: Batch) -> Tensor:
        return self._central_inputs(batch)

    def _mixer(self, example: Batch, context: int) -> nn.Module:
        images = self._state_images(example)
        return mixers.Monotonic(len(self.team), context, images, self.settings.mixer_width, self.generator)
