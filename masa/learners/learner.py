"""What all learners share. A learner trains one team."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from masa.core.batched import BatchedEnv
from masa.core.jit import together
from masa.core.observations import Image, ObservationCodec
from masa.learners import losses
from masa.learners.adam import Adam
from masa.learners.buffers import Batch, Replay, Sample, check_room
from masa.learners.settings import OffPolicySettings, Settings
from masa.policies.actor import Actor, AgentGroup
from masa.policies.networks import Moments, Network
from masa.policies.perceptron import make_network
from masa.policies.trained import columns

_WIDEST_RANGE = 1e12
_BYTES_OF_A_DRAW = 2**23


def _state_codec(env: BatchedEnv) -> ObservationCodec:
    space = getattr(env, "state_space", None)
    return ObservationCodec("the state", space if isinstance(space, spaces.Space) else spaces.Space())


def has_images(env: BatchedEnv) -> bool:
    """Whether the state or any observation holds an image."""
    return any(codec.images for codec in (_state_codec(env), *env.layout.observations))


class Learner(nn.Module):
    """Its parameters and buffers, with the state of its `optimisers`, are all that a checkpoint must keep."""

    kind: ClassVar[type[Settings]]
    defaults: ClassVar[dict[str, Any]] = {}
    """Settings where this algorithm differs from `kind`."""
    steps: ClassVar[int]
    worlds: ClassVar[int]
    """The default length and width of a run on a built-in environment."""
    deploys_sampled = False
    actor_form: ClassVar[dict[str, Any]] = {"squashed": False, "scores": "logits"}

    def __init__(self, env: BatchedEnv, team: Sequence[Any], settings: Any, generator: torch.Generator) -> None:
        super().__init__()
        self.layout = env.layout
        self._state = _state_codec(env)
        settings = settings if has_images(env) else settings.model_copy(update={"convolutional": False})
        self.team, self.settings, self.generator = tuple(team), settings, generator
        self.indices = columns([env.layout.index[agent] for agent in team])
        self.progress = 0.0
        """The share of the run that has been played."""
        self.optimisers: list[Adam] = []
        self.groups: list[tuple[Actor, Any, Any]] = []
        """Each actor, with its agents' columns among all agents and within the team."""
        for agents in self._grouped():
            if not env.layout.actions[env.layout.index[agents[0]]].slots:
                raise ValueError(f"The action space of {agents[0]!r} is empty. Give an onlooker Discrete(1).")
            form = {**env.layout.signature(agents[0]), **self.actor_form, "architecture": settings.architecture}
            if any(None not in pair and pair[1] - pair[0] > _WIDEST_RANGE for pair in form["bounds"]):
                raise ValueError(
                    f"Actions are scaled to their range, and that of {agents[0]!r} is {env.action_space(agents[0])}. "
                    "Give the range that it really has, or infinite bounds."
                )
            group = AgentGroup(agents=tuple(map(str, agents)), images=self._observed_images(agents), **form)
            actor = Actor(group, generator, **self._actor_start())
            indices, places = [env.layout.index[a] for a in agents], [self.team.index(a) for a in agents]
            self.groups.append((actor, columns(indices), columns(places)))
        self.actors = nn.ModuleList(actor for actor, _, _ in self.groups)

    def _actor_start(self) -> dict[str, float]:
        return {}

    def _grouped(self) -> list[list[Any]]:
        groups: dict[str, list[Any]] = {}
        for agent in self.team:
            groups.setdefault(str([self.layout.signature(agent), self._observed_images([agent])]), []).append(agent)
        return list(groups.values())

    def _observed_images(self, agents: Sequence[Any]) -> tuple[Image, ...]:
        """The images to convolve, in a network that reads the observation of any one of these agents."""
        codecs = [self.layout.observations[self.layout.index[agent]] for agent in agents if self.settings.convolutional]
        return tuple(dict.fromkeys(image for codec in codecs for image in codec.images))

    def _state_images(self, example: Batch) -> tuple[Image, ...]:
        """The same for the state, which is as its space says, or else holds all observations side by side."""
        size, width = example["state"].shape[-1], self.layout.obs_size
        if self.settings.convolutional and size == self._state.size:
            return self._state.images
        agents = self.layout.agents if size == len(self.layout.agents) * width else ()
        return tuple(
            image._replace(start=a * width + image.start)
            for a, agent in enumerate(agents)
            for image in self._observed_images([agent])
        )

    def build(self, example: Batch) -> None:
        """Make the critics and optimisers, now that the size of the state and the device are known."""
        raise NotImplementedError

    def update(self, batch: Batch, finished: Any) -> dict[str, float]:
        """Learn from a new batch and the episodes that ended in it. Returns figures for the history."""
        raise NotImplementedError

    def exploring(self, scores: np.ndarray, legal: np.ndarray) -> np.ndarray | None:
        """The outputs [W, A, O] to sample actions from while learning, or None to act greedily."""
        return scores

    def randomness(self) -> float:
        """The chance that an agent acts uniformly at random just now."""
        return 0.0

    def _optimiser(self, parameters: Iterable[nn.Parameter], *, critic: bool) -> Adam:
        rate = (critic and self.settings.critic_learning_rate) or self.settings.learning_rate
        self.optimisers.append(Adam(parameters, rate))
        return self.optimisers[-1]

    def _descend(self, loss: Tensor, *optimisers: Adam) -> None:
        parameters = [each for optimiser in optimisers for each in optimiser.parameters]
        self._apply_gradients(torch.autograd.grad(loss, parameters), *optimisers)

    def _apply_gradients(self, gradients: Sequence[Tensor], *optimisers: Adam) -> None:
        gradients = [each.contiguous() for each in gradients if each.numel()]  # as Adam lists its parameters
        norm = torch.cat([each.view(-1) for each in gradients]).norm()
        divisor = (norm / self.settings.max_gradient_norm).clamp_(min=1)
        decay = 1 - self.progress if self.settings.learning_rate_decay else 1
        for optimiser in optimisers:
            optimiser.step(gradients[: len(optimiser.parameters)], divisor, decay)
            gradients = gradients[len(optimiser.parameters) :]

    def _critic(self, members: int, inputs: int, outputs: int, images: Sequence[Image], **changes: Any) -> Network:
        shape = self.settings.architecture.model_copy(update={"recurrent": False, **changes})
        return make_network(members, inputs, outputs, shape, self.generator, images=images)

    def _central_inputs(self, batch: Batch) -> Tensor:
        """[1, T, W, S + A] the state, and who is still in play."""
        return torch.cat([batch["state"], batch.having_future()], dim=-1)[None]

    def _local_inputs(self, batch: Batch) -> Tensor:
        """[n, T, W, D + 4] what each member knows in training: its observation, and its last two rewards.

        Without the rewards, an agent that sees little of the world could not tell its own effect from the noise.
        """
        # A final observation is never trained on, so it must not show a longer past than the row before it could.
        age = (batch["t"] - (~batch["running"]).long())[..., None].expand_as(batch["alive"])
        recent = batch["recent"] * torch.stack([age > 0, age > 1], dim=-1)
        flags = torch.stack([batch.having_future(), age == 0], dim=-1)
        return torch.cat([batch["obs"], recent, flags], dim=-1)[:, :, self.indices].movedim(2, 0)

    def _local_critic(self, inputs: int) -> Network:
        shared = self.settings.share_parameters and len(self.groups) == 1
        return self._critic(len(self.team), inputs, 1, self._observed_images(self.team), share_parameters=shared)

    def _rewards(self, rewards: Tensor) -> Tensor:
        """[..., C] one channel for the team or one for each member, from all agents' rewards [..., A]."""
        own = rewards[..., self.indices]
        return own.mean(-1, keepdim=True) if self.settings.team_reward else own

    def _bootstrap(self, batch: Batch) -> Tensor:
        """[T, W, C] whether each channel has a future. The team's outlives its members, so a death escapes nothing."""
        if self.settings.team_reward:
            return batch["running"][..., None] | batch["truncated"].any(-1, keepdim=True)
        return batch.having_future()[..., self.indices]

    def observe(self, batch: Batch) -> None:
        """Bring the actors' input statistics up to date."""
        for actor, indices, _ in self.groups:
            actor.network.observe(batch.of("obs", indices, actor.group.inputs), batch.of("alive", indices))


def run_actor(actor: Actor, batch: Batch, indices: Any) -> tuple[Tensor, Tensor | None]:
    """An actor's raw outputs over sequences [n, L, B, O], and the masks that go with them."""
    network = actor.network
    past = (batch.of("memory", indices, network.memory_size)[:, 0], batch["t"] == 0) if network.memory_size else ()
    outputs, _ = network(batch.of("obs", indices, actor.group.inputs), *past)
    return outputs, batch.of("legal", indices, actor.options) if "legal" in batch else None


class OffPolicyLearner(Learner):
    """Learns from a replay buffer, against slowly moving copies of its networks."""

    settings: OffPolicySettings
    owed: Tensor
    steps, worlds = 2_000_000, 128

    def _build_targets(self, example: Batch, critic: nn.Module) -> None:
        settings = self.settings
        self.critic = critic
        self.target_actors = copy.deepcopy(self.actors).requires_grad_(False)
        self.target_critic = copy.deepcopy(critic).requires_grad_(False)
        self.reward_moments = Moments(1, 1)
        self.register_buffer("owed", torch.zeros((), dtype=torch.float64))
        self._length = settings.sequence_length if settings.recurrent else 1
        self.replay = Replay(settings.buffer_size, self._length + settings.n_step)
        self.replay.reserve(example)
        drawn = 2 * settings.batch_size * sum(4 * each[0, 0].numel() for each in example.values())
        check_room(f"An update of {settings.batch_size:,} steps", drawn, example["t"].device, "Lower batch_size.")
        self._updates_of_a_draw = max(_BYTES_OF_A_DRAW // drawn, 1)
        self.to(example["t"].device)

    def _derive(self, batch: Batch, present: Tensor) -> None:
        """Add the columns that updates need and no weight affects. `present` [L, B, A] are the agents in play."""
        raise NotImplementedError

    def _learn(self, sample: Sample) -> None:
        """Make one update."""
        raise NotImplementedError

    def _samples(self, updates: int, scale: float) -> Iterator[Sample]:
        """A sample for each update, with `returns` [L, B, C] by channel and multiplied by `scale`.

        Many are drawn and prepared at once, since a small operation takes torch longer to start than to do.
        """
        settings, sequences = self.settings, -(-self.settings.batch_size // self._length)
        for done in range(0, updates, self._updates_of_a_draw):
            drawn = sequences * min(self._updates_of_a_draw, updates - done)
            sample = self.replay.sample(drawn, self._length, settings.n_step, settings.discount, self.generator)
            now, later = sample.now, sample.later
            now["counted"] = (sample.steps > 0)[..., None].float()
            has_future = sample.pick(self._bootstrap(later))
            now["carried"] = losses.bootstrap_weights(sample.steps, has_future, settings.discount)
            self._derive(now, now["alive"])
            self._derive(later, later.having_future())
            yield from sample._replace(returns=self._rewards(sample.returns) * scale).split(sequences)

    def _later_values(self, later: Batch) -> Tensor:
        """[L, B, C] the target networks' value of each row."""
        raise NotImplementedError

    @torch.no_grad()
    def _targets(self, sample: Sample) -> Tensor:
        """[L, B, C] the n-step targets."""
        return sample.returns + sample.now["carried"] * sample.pick(self._later_values(sample.later))

    def _together(self, *jobs: Callable[[], Any]) -> list[Any]:
        """Run the jobs on threads, unless batches are so small that the jobs are mostly Python."""
        return together(*jobs) if self.settings.batch_size >= 512 else [job() for job in jobs]

    def _observe_critic(self, batch: Batch) -> None:
        raise NotImplementedError

    def update(self, batch: Batch, finished: Any) -> dict[str, float]:
        settings, running = self.settings, batch["running"][:-1]
        self.replay.add(batch)
        self.observe(batch)
        self._observe_critic(batch)
        if running.any():
            self.reward_moments.update(self._rewards(batch["reward"][:-1][running]).reshape(1, -1, 1))
        if self.progress < settings.warmup or not self.replay.ready:
            return {}
        size = float((self.reward_moments.variance + self.reward_moments.mean.square()).sqrt())
        # Rewards are scaled but never shifted, since a shift would change what ending an episode is worth.
        scale = max(1 - settings.discount, 0.01) ** 0.5 / size if settings.value_normalisation and size else 1.0
        pairs = []
        for network, target in zip([*self.actors, self.critic], [*self.target_actors, self.target_critic], strict=True):
            for statistic, copied in zip(network.buffers(), target.buffers(), strict=True):
                copied.copy_(statistic)
            pairs += [(old.data, new.data) for old, new in zip(target.parameters(), network.parameters(), strict=True)]
        self.owed += float(running.sum()) * settings.replay_ratio / settings.batch_size
        for sample in self._samples(int(self.owed), scale):
            self._learn(sample)
            for follower, source in pairs:
                follower.lerp_(source, settings.target_rate)
        self.owed %= 1
        return {}
