"""MADDPG (Lowe et al., 2017): deterministic actors that climb a critic of the state and everybody's actions."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from masa.core.agent_spaces import AgentSpaces
from masa.learners import losses
from masa.learners.buffers import Batch, Sample
from masa.learners.learner import OffPolicyLearner, run_actor
from masa.learners.settings import DDPGSettings
from masa.policies.actor import NO_ROOM, Actor
from masa.policies.networks import Network
from masa.policies.perceptron import fixed_weights


class _JointCritic(nn.Module):
    """K critics' Q for C channels. Only the state is standardised, since the actions' statistics follow the policy."""

    def __init__(self, states: Network, values: Network, critics: int) -> None:
        super().__init__()
        self.states, self.values, self.critics = states, values, critics

    def forward(self, state: Tensor, actions: Tensor) -> Tensor:
        """[K, L, B, C] from a state [L, B, S] and each channel's joint action [C, L, B, A, O], or one for all."""
        shape = (self.critics, self.values.members // self.critics, -1, -1, -1)
        inputs = torch.cat([state.expand(shape), actions.flatten(-2).expand(shape)], dim=-1)
        return self.values(inputs.flatten(0, 1))[0].view(inputs.shape[:-1]).movedim(1, -1)


class _Encoder:
    """[..., A, O] one-hot choices, then continuous values on [-1, 1] where they have bounds, from [..., A, M]."""

    def __init__(self, layout: AgentSpaces, device: torch.device) -> None:
        # For each output: its slot, the option that it stands for or else NaN, and a value's bounds, scale and shift.
        table = np.zeros((len(layout.agents), layout.outputs, 6)) + np.array([0, np.nan, 0, 0, 0, 0])
        for a, codec in enumerate(layout.actions):
            rows = [(slot, option, 0, 0, 0, 0) for slot, size in enumerate(codec.choices) for option in range(size)]
            table[a, : len(rows)] = np.reshape(rows, (-1, 6))
            for place, slot in enumerate(range(len(codec.choices), codec.slots), len(rows)):
                low, high = codec.low[slot], codec.high[slot]
                span = high - low if high - low > NO_ROOM * abs(high) or np.isinf(high) else 0
                scaling = (1, 0) if np.isinf(span) else (2 / span, -(low + high) / span) if span else (0, 0)
                table[a, place] = (slot, np.nan, low, high, *scaling)
        slots, *columns = torch.tensor(table, dtype=torch.float32, device=device).movedim(2, 0).contiguous()
        self._slots, self._columns = slots.long(), columns

    def __call__(self, actions: Tensor) -> Tensor:
        option, low, high, scale, shift = self._columns
        values = actions.gather(-1, self._slots.expand(*actions.shape[:-1], -1))
        return torch.addcmul(shift, values.clamp(low, high), scale).add_(values == option)


class MADDPG(OffPolicyLearner):
    kind = DDPGSettings
    settings: DDPGSettings
    actor_form: ClassVar[dict[str, Any]] = {"squashed": True, "scores": "logits"}
    critic: _JointCritic

    def build(self, example: Batch) -> None:
        layout, state = self.layout, self._central_inputs(example).shape[-1]
        for actor, _, _ in self.groups:
            actor.log_deviation.requires_grad_(False).fill_(np.log(self.settings.action_noise))
        self._encoded = _Encoder(layout, example["t"].device)
        team = torch.tensor([layout.index[agent] for agent in self.team])
        self._members = functional.one_hot(team, len(layout.agents)).bool().to(example["t"].device)
        """[n, A] which agent each member of the team is."""
        inputs = state + len(layout.agents) * layout.outputs
        critics = 2 if self.settings.twin_critics else 1
        members, images = critics * (1 if self.settings.team_reward else len(team)), self._state_images(example)
        values = self._critic(members, inputs, 1, images, share_parameters=False, input_normalisation="none")
        self._build_targets(example, _JointCritic(self._critic(1, state, 1, images), values, critics))
        self._actor_optimiser = self._optimiser(self.actors.parameters(), critic=False)
        self._critic_optimiser = self._optimiser(self.critic.values.parameters(), critic=True)

    def randomness(self) -> float:
        return float(self.progress < self.settings.warmup)

    def _observe_critic(self, batch: Batch) -> None:
        self.critic.states.observe(self._central_inputs(batch))

    def _derive(self, batch: Batch, present: Tensor) -> None:
        batch["context"] = self.critic.states.prepare(self._central_inputs(batch))[0]
        batch["played"] = self._encoded(batch["actions"]) * present[..., None]
        batch["acting"] = batch.having_future()[..., None].expand_as(batch["played"]).float()

    def _joint(self, actors: Iterable[Any], batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """The joint action [L, B, A, O] with the team's part chosen afresh by `actors`, and their raw outputs."""
        joint, raw = batch["played"].clone(), []
        for actor, (_, indices, _) in zip(actors, self.groups, strict=True):
            outputs, legal = run_actor(actor, batch, indices)
            joint[:, :, indices, : outputs.shape[-1]] = self._actions(actor, outputs, legal).movedim(0, 2)
            raw.append(outputs)
        return joint * batch["acting"], raw

    def _actions(self, actor: Actor, outputs: Tensor, legal: Tensor | None) -> Tensor:
        """An actor's actions as the critic takes them."""
        if not actor.options:
            return _squashed(actor, outputs)
        *logits, values = losses.slots(losses.masked(outputs, legal), actor.group.choices)
        parts = [losses.gumbel_softmax(each, self.settings.temperature, self.generator) for each in logits]
        return torch.cat([*parts, _squashed(actor, values)] if actor.group.bounds else parts, dim=-1)

    def _later_values(self, later: Batch) -> Tensor:
        return self.target_critic(later["context"], self._joint(self.target_actors, later)[0]).amin(0)

    def _learn(self, sample: Sample) -> None:
        now = sample.now
        state, played, counted = now["context"], now["played"], now["counted"]
        # Of two jobs that run together, only one draws random numbers.
        targets, values = self._together(lambda: self._targets(sample), lambda: self.critic(state, played))
        error = losses.squared_error(values, targets, counted)
        (fresh, raw), _ = self._together(
            lambda: self._joint(self.actors, now), lambda: self._descend(error, self._critic_optimiser)
        )
        if not self.settings.team_reward:  # each actor climbs its own channel, where the others act as they did
            fresh = torch.where(self._members[:, None, None, :, None], fresh, played)
        with fixed_weights():
            climbed = losses.weighted_mean(self.critic(state, fresh), counted)
        size = sum((outputs * outputs).sum() / outputs.numel() for outputs in raw)
        self._descend(self.settings.output_penalty * size - climbed, self._actor_optimiser)


def _squashed(actor: Actor, values: Tensor) -> Tensor:
    """Continuous outputs on [-1, 1] where they have bounds, and 0 where the bounds leave no room."""
    squashed = values.tanh() if actor.bounded.all() else torch.where(actor.bounded, values.tanh(), values)
    return squashed if actor.free.all() else squashed * actor.free
