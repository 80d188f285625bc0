"""The PPO family: MAPPO (Yu et al., 2022), IPPO (de Witt et al., 2020) and HAPPO (Kuba et al., 2022)."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from masa.core.jit import together
from masa.learners import losses
from masa.learners.adam import Adam
from masa.learners.buffers import Batch
from masa.learners.fused import Descent
from masa.learners.learner import Learner
from masa.learners.settings import PPOSettings
from masa.learners.surrogate import Decisions, Objective, objective, surrogate
from masa.policies.actor import Actor
from masa.policies.networks import Moments, Network


class ValueFunction(nn.Module):
    """A critic of C channels that learns in units of its targets' running mean and deviation."""

    def __init__(self, network: Network, channels: int, normalised: bool) -> None:
        super().__init__()
        self.network, self.moments, self.normalised = network, Moments(1, channels), normalised

    @property
    def deviation(self) -> Tensor:
        return self.moments.variance.sqrt().clamp(min=1e-6)

    def forward(self, inputs: Tensor) -> Tensor:
        """[T, W, C] in the network's units, from [n, T, W, F]."""
        return self.network(inputs)[0].movedim(0, -2).flatten(-2)

    def values(self, inputs: Tensor) -> Tensor:
        return self(inputs) * self.deviation + self.moments.mean if self.normalised else self(inputs)

    def in_own_units(self, targets: Tensor) -> Tensor:
        """Take in targets [1, N, C], and return them as the network should give them."""
        self.moments.update(targets, keep=0.95)
        return (targets - self.moments.mean) / self.deviation if self.normalised else targets


def _in_sequences(values: Tensor, length: int) -> Tensor:
    """[n, T, W, ...] as [n, L, B, ...] with L at most `length`, padding the end of time with zeros."""
    pieces = -(-values.shape[1] // length)
    length = -(-values.shape[1] // pieces)
    if missing := pieces * length - values.shape[1]:
        values = torch.cat([values, values.new_zeros((len(values), missing, *values.shape[2:]))], dim=1)
    return values.unflatten(1, (pieces, length)).transpose(1, 2).flatten(2, 3)


def _rows(values: Tensor, sequences: np.ndarray) -> np.ndarray:
    """Where `values[:, :, sequences]` lies once the first three axes are flattened."""
    members, length, total = values.shape[:3]
    return (np.arange(0, members * length * total, total)[:, None] + sequences).ravel()


def _chosen(values: Tensor, rows: np.ndarray) -> Tensor:
    """Those rows as [n, L, B, ...]. Selecting along the first axis is several times quicker than along the third."""
    selected = values.flatten(0, 2).index_select(0, torch.from_numpy(rows).to(values.device))
    return selected.unflatten(0, (*values.shape[:2], -1))


class MAPPO(Learner):
    """PPO with a critic that sees the whole state."""

    kind: ClassVar[type[PPOSettings]] = PPOSettings
    settings: PPOSettings
    steps, worlds = 2_000_000, 256
    sequential = False

    def _actor_start(self) -> dict[str, float]:
        return {"deviation": self.settings.initial_deviation}

    def build(self, example: Batch) -> None:
        channels = self._rewards(example["reward"]).shape[-1]
        self.critic = self._value_function(example, self._critic_inputs(example), channels)
        self.to(example["t"].device)
        self._actor_optimisers = [self._optimiser(actor.parameters(), critic=False) for actor in self.actors]
        self._critic_optimiser = self._optimiser(self.critic.parameters(), critic=True)

    def _value_function(self, example: Batch, inputs: Tensor, channels: int) -> ValueFunction:
        network = self._critic(1, inputs.shape[-1], channels, self._state_images(example))
        return ValueFunction(network, channels, self.settings.value_normalisation)

    def _critic_inputs(self, batch: Batch) -> Tensor:
        return self._central_inputs(batch)

    def update(self, batch: Batch, finished: Any) -> dict[str, float]:
        if not batch["running"][:-1].any():
            return {}
        self._fits: list[Callable[[], None]] = []
        advantage = self._advantage(batch, finished)
        valid = batch["running"][:-1, :, None]
        advantage = advantage - losses.weighted_mean(advantage, valid)
        advantage = advantage / (losses.weighted_mean(advantage.square(), valid).sqrt() + 1e-8)
        fits, self._fits = self._fits, []
        together(functools.partial(self._improve_all, batch, advantage.expand(-1, -1, len(self.team))), *fits)
        return {}

    def _improve_all(self, batch: Batch, advantage: Tensor) -> None:
        self.observe(batch)
        order = torch.randperm(len(self.groups), generator=self.generator).tolist()
        for index in order:
            actor, indices, places = self.groups[index]
            ratio = self._improve(actor, self._actor_optimisers[index], batch, indices, advantage[:, :, places])
            if self.sequential:
                advantage = advantage * ratio

    def _advantage(self, batch: Batch, finished: Any) -> Tensor:
        """[T, W, C] what the actors should raise. It also lists the critics' own updates."""
        stream = (self._rewards(batch["reward"][:-1]), self._bootstrap(batch), self.settings.discount)
        return self._fit(self.critic, self._critic_optimiser, self._critic_inputs(batch), batch, *stream)

    def _fit(
        self,
        critic: ValueFunction,
        optimiser: Adam,
        inputs: Tensor,
        batch: Batch,
        rewards: Tensor,
        bootstrap: Tensor,
        discount: float,
    ) -> Tensor:
        """Estimate advantages with `critic`, and list the job of moving it towards the returns that they imply."""
        running, network = batch["running"], critic.network
        with torch.no_grad():
            network.observe(inputs)
            values = critic.values(inputs)
            advantage = losses.advantages(
                rewards, values, bootstrap, running[..., None], discount, self.settings.gae_lambda
            )
            rows = running[:-1].ravel().nonzero()[:, 0]
            targets = torch.zeros_like(values).flatten(0, 1)
            targets[rows] = critic.in_own_units((advantage + values[:-1]).flatten(0, 1)[rows][None])[0]
            targets = targets.unflatten(1, (len(inputs), -1)).transpose(0, 1)[:, None].contiguous()
            inputs = inputs.flatten(1, 2)[:, None].contiguous()
        # They are drawn now, so that threads share no generator.
        minibatches = [_rows(inputs, chosen) for chosen in map(rows.cpu().numpy().take, self._minibatches(len(rows)))]

        def fit() -> None:
            descent = Descent(network, inputs) if network.is_compiled else None
            for own in minibatches:
                if descent:
                    self._apply_gradients(descent.gradients(own, targets), optimiser)
                else:
                    error = functional.mse_loss(network(_chosen(inputs, own))[0], _chosen(targets, own))
                    self._descend(error / 2, optimiser)

        self._fits.append(fit)
        return advantage

    def _minibatches(self, samples: int) -> Iterator[np.ndarray]:
        """The indices of each minibatch of each epoch. They are sorted, since memory is then read more quickly."""
        for _ in range(self.settings.epochs):
            for chosen in torch.randperm(samples, generator=self.generator).chunk(self.settings.minibatches):
                yield np.sort(chosen.numpy())

    def _improve(self, actor: Actor, optimiser: Adam, batch: Batch, indices: Any, advantage: Tensor) -> Tensor:
        """PPO's epochs for one group. If `sequential`, returns the new-to-old probability ratio [T, W, 1]."""
        settings, group, network = self.settings, actor.group, actor.network
        length = settings.sequence_length if network.memory_size else 1

        def played(name: str, width: int | None = None) -> Tensor:
            return _in_sequences(batch.of(name, indices, width)[:, :-1], length).contiguous()

        def flat(values: Tensor) -> np.ndarray:
            return values.detach().flatten(0, 2).cpu().contiguous().numpy()

        inputs, alive = played("obs", group.inputs), played("alive")
        starts, memory = _in_sequences(batch["t"][None, :-1] == 0, length)[0], None
        if network.memory_size:  # as it was at the start of each sequence
            memory = batch.of("memory", indices, network.memory_size)[:, : -1 : len(starts)].flatten(1, 2)
        decisions = Decisions(
            flat(alive),
            flat(played("legal", actor.options)) if "legal" in batch else np.empty((0, actor.options), bool),
            flat(played("actions", len(group.choices) + len(group.bounds))),
            flat(_in_sequences(advantage.movedim(2, 0), length).float()),
            np.zeros(alive.numel(), np.float32),
        )
        every_row = np.arange(alive.numel())

        def loss_on(rows: np.ndarray, centre: Any = 0, reach: Any = 1) -> Objective:
            gaussians = (actor.deviation().numpy(force=True)[:, 0, 0], centre, reach)
            return objective(decisions, rows, group.choices, gaussians, settings.clip, settings.entropy)

        def log_ratios(outputs: Tensor) -> np.ndarray:
            surrogate(loss := loss_on(every_row), flat(outputs))
            return loss.log_ratio

        decisions.old[:] = log_ratios(played("scores", actor.options + len(group.bounds)))
        descent = Descent(network, inputs) if network.is_compiled else None
        units = (actor.centre.cpu().numpy(), actor.reach.cpu().numpy())
        for chosen in self._minibatches(alive.shape[2]):
            rows = _rows(inputs, chosen)
            if descent and network.groups == 1 and (living := rows[decisions.alive[rows]]).size:
                rows = living  # the others count for nothing
            loss = loss_on(rows, *units)
            if descent:
                gradients = descent.gradients(rows, loss)
            else:
                past = () if memory is None else (memory[:, chosen], starts[:, chosen])
                outputs = network(_chosen(inputs, rows), *past)[0]
                slopes = torch.from_numpy(surrogate(loss, flat(outputs))).to(outputs.device)
                # This sum has the loss's own gradient.
                gradients = list(torch.autograd.grad(outputs.ravel() @ slopes.ravel(), list(network.parameters())))
            by_deviation = torch.from_numpy(loss.by_deviation.sum(1)[:, None, None]).to(inputs.device)
            self._apply_gradients([by_deviation, *gradients], optimiser)
        if not self.sequential:
            return advantage.new_ones(())
        with torch.no_grad():
            log_ratio = torch.from_numpy(log_ratios(actor(inputs, memory, starts)[0])).to(advantage.device)
        in_time = log_ratio.view(*alive.shape[:2], -1, advantage.shape[1]).sum(0).transpose(0, 1).flatten(0, 1)
        return in_time[: len(advantage)].clamp(max=5).exp()[..., None]


class IPPO(MAPPO):
    """PPO where each agent's critic sees only what that agent does."""

    def _critic_inputs(self, batch: Batch) -> Tensor:
        return self._local_inputs(batch)

    def _value_function(self, example: Batch, inputs: Tensor, channels: int) -> ValueFunction:
        return ValueFunction(self._local_critic(inputs.shape[-1]), len(self.team), self.settings.value_normalisation)


class HAPPO(MAPPO):
    """MAPPO where agents update one at a time, each weighting its advantage by the ratios of those before it."""

    defaults: ClassVar[dict[str, Any]] = {"share_parameters": False}
    sequential = True

    def _grouped(self) -> list[list[Any]]:
        if self.settings.share_parameters:
            raise ValueError("HAPPO updates agents one at a time, so they cannot share parameters. Use mappo for that.")
        return [[agent] for agent in self.team]
