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
from masa.policies.actor import NO_ROOM
from masa.policies.networks import Network


class _JointCritic(nn.Module):
    """Q for each of C channels. Only the state is standardised, since the actions' statistics follow the policy."""

    def __init__(self, states: Network, values: Network) -> None:
        super().__init__()
        self.states, self.values = states, values

    def forward(self, state: Tensor, actions: Tensor) -> Tensor:
        """[L, B, C] from a state [1, L, B, S] and each channel's joint action [C or 1, L, B, A, O]."""
        parts = [each.expand(self.values.members, -1, -1, -1) for each in (state, actions.flatten(-2))]
        return self.values(torch.cat(parts, dim=-1))[0][..., 0].movedim(0, -1)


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
        steered = functional.one_hot(team, len(layout.agents)).bool().to(example["t"].device)
        self._steered = steered.any(0, keepdim=True) if self.settings.team_reward else steered
        """[C, A] the agents whose actors climb each channel."""
        inputs = state + len(layout.agents) * layout.outputs
        values = self._critic(len(self._steered), inputs, 1, share_parameters=False, input_normalisation="none")
        self._build_targets(example, _JointCritic(self._critic(1, state, 1), values))
        self._actor_optimiser = self._optimiser(self.actors.parameters(), critic=False)
        self._critic_optimiser = self._optimiser(self.critic.values.parameters(), critic=True)

    def randomness(self) -> float:
        return float(self.progress < self.settings.warmup)

    def _observe_critic(self, batch: Batch) -> None:
        self.critic.states.observe(self._central_inputs(batch))

    def _joint(self, actors: Iterable[Any], batch: Batch, played: Tensor) -> tuple[Tensor, Tensor]:
        """`played` [L, B, A, O] with the team's actions chosen afresh by `actors`, and their mean squared output."""
        joint, size = played.clone(), played.new_zeros(())
        for actor, (_, indices, _) in zip(actors, self.groups, strict=True):
            outputs, legal = run_actor(actor, batch, indices)
            *logits, values = losses.slots(losses.masked(outputs, legal), actor.group.choices)
            parts = [losses.gumbel_softmax(each, self.settings.temperature, self.generator) for each in logits]
            parts.append(torch.where(actor.bounded, torch.tanh(values), values) * actor.free)
            joint[:, :, indices, : outputs.shape[-1]] = torch.cat(parts, dim=-1).movedim(0, 2)
            size = size + outputs.square().mean()
        return joint * batch.having_future()[..., None], size

    @torch.no_grad()
    def _targets(self, sample: Sample, rewards: Tensor) -> Tensor:
        later = sample.later
        following, _ = self._joint(self.target_actors, later, self._encoded(later["actions"]))
        values = self.target_critic(self.critic.states.prepare(self._central_inputs(later)), following[None])
        bootstrap = sample.pick(self._bootstrap(later))
        return losses.td_target(rewards, sample.steps, sample.pick(values), bootstrap, self.settings.discount)

    def _valued(self, now: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The state and the joint action as the critic takes them, and its value of them."""
        state = self.critic.states.prepare(self._central_inputs(now))
        played = self._encoded(now["actions"]) * now["alive"][..., None]
        return state, played, self.critic(state, played[None])

    def _learn(self, sample: Sample, rewards: Tensor) -> None:
        now, counted = sample.now, (sample.steps > 0)[..., None]
        # Of two jobs that run together, only one draws random numbers.
        targets, (state, played, values) = self._together(
            lambda: self._targets(sample, rewards), lambda: self._valued(now)
        )
        error = losses.weighted_mean((values - targets).square(), counted)
        (fresh, size), _ = self._together(
            lambda: self._joint(self.actors, now, played), lambda: self._descend(error, self._critic_optimiser)
        )
        climbed = self.critic(state, torch.where(self._steered[:, None, None, :, None], fresh, played))
        self._descend(
            self.settings.output_penalty * size - losses.weighted_mean(climbed, counted), self._actor_optimiser
        )
