"""Q-learning: IQL, VDN and QMIX, which differ only in their mixer."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from masa.core.layer import Layer
from masa.learners import losses, mixers
from masa.learners.buffers import Batch, Sample
from masa.learners.learner import OffPolicyLearner, run_actor
from masa.learners.settings import QSettings


class QLearner(OffPolicyLearner):
    kind = QSettings
    settings: QSettings
    samples = False
    actor_form: ClassVar[dict[str, Any]] = {"squashed": False, "scores": "values"}
    mixer: ClassVar[type[mixers.Independent]]
    critic: mixers.Independent

    def __init__(self, env: Layer, team: Sequence[Any], settings: Any, generator: torch.Generator) -> None:
        name = type(self).__name__
        for agent in team:
            if env.layout.actions[env.layout.index[agent]].continuous:
                raise ValueError(
                    f"{name} needs discrete actions, and those of {agent!r} are {env.action_space(agent)}. "
                    "Use maddpg, mappo or happo."
                )
        if self.mixer is not mixers.Independent and not settings.team_reward:
            raise ValueError(f"{name} learns one value for the whole team. Use iql for team_reward=False.")
        super().__init__(env, team, settings, generator)

    def build(self, example: Batch) -> None:
        state = self._central_inputs(example).shape[-1]
        self._build_targets(example, self.mixer(len(self.team), state, self.settings.mixer_width, self.generator))
        self._optimiser(self.actors.parameters(), critic=False)
        if list(self.critic.parameters()):
            self._optimiser(self.critic.parameters(), critic=True)

    def randomness(self) -> float:
        settings = self.settings
        falling = 1 - (1 - settings.final_epsilon) * self.progress / settings.exploration
        return 1.0 if self.progress < settings.warmup else max(falling, settings.final_epsilon)

    def _observe_critic(self, batch: Batch) -> None:
        self.critic.observe(self._central_inputs(batch))

    def _later_values(self, later: Batch) -> Tensor:
        """[L, B, C] the target networks' value of the best actions that are legal in those very rows."""
        values = later["state"].new_zeros((*later["t"].shape, len(self.team)))
        for (actor, seats, places), target in zip(self.squads, self.target_actors, strict=True):
            scores, legal = run_actor(target, later, seats)
            choosing = run_actor(actor, later, seats)[0] if self.settings.double_q else scores
            best = losses.best_actions(choosing, legal, actor.squad.choices)
            values[:, :, places] = losses.chosen_value(scores, best, actor.squad.choices).movedim(0, 2)
        return self.target_critic(values * later.having_future()[..., self.seats], self._central_inputs(later))

    def _learn(self, sample: Sample, rewards: Tensor) -> None:
        now, alive = sample.now, sample.now["alive"][..., self.seats]
        with torch.no_grad():
            later, bootstrap = sample.pick(self._later_values(sample.later)), sample.pick(self._bootstrap(sample.later))
            targets = losses.td_target(rewards, sample.steps, later, bootstrap, self.settings.discount)
        values = rewards.new_zeros(alive.shape)
        for actor, seats, places in self.squads:
            actions = now.of("actions", seats, len(actor.squad.choices))
            chosen = losses.chosen_value(run_actor(actor, now, seats)[0], actions, actor.squad.choices)
            values[:, :, places] = chosen.movedim(0, 2)
        error = self.critic(values * alive, self._central_inputs(now)) - targets
        counted = (sample.steps > 0)[..., None] & (alive if self.mixer is mixers.Independent else True)
        self._descend(losses.weighted_mean(error.square(), counted), *self.optimisers)


class IQL(QLearner):
    mixer = mixers.Independent
    defaults: ClassVar[dict[str, Any]] = {"team_reward": False}


class VDN(QLearner):
    mixer = mixers.Additive


class QMIX(QLearner):
    mixer = mixers.Monotonic
