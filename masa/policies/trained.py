"""The policy that `train` returns, and its form on disk."""

import itertools
import json
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import BatchedEnv
from masa.core.checks import flag, known_agents
from masa.core.draws import Draws
from masa.core.files import Location, digest, json_bytes, json_digest, read_json, write_files
from masa.core.seeds import seed_or_random, stream_id
from masa.core.space_json import check_same_spaces, layout_from_json, layout_to_json
from masa.policies.actor import Actor, AgentGroup
from masa.policies.differentiable import DifferentiablePolicy
from masa.policies.networks import torch_on_one_thread
from masa.policies.zoo import located

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 3
FILES = ("policy.safetensors", "policy.json")
# Weights would load under another activation or other bounds and act differently, and audits take recorded budgets.
_SEALS = {"design_sha256": ("squads", "spaces"), "record_sha256": ("training", "history")}


def columns(indices: Sequence[int]) -> slice | list[int]:
    """Indices as a slice where they can be, since a slice selects without copying."""
    return (
        slice(indices[0], indices[-1] + 1) if list(indices) == [*range(indices[0], indices[-1] + 1)] else list(indices)
    )


class TrainedPolicy(DifferentiablePolicy):
    """One actor network for each group of agents.

    Attributes:
        untrained: The same networks before training, the baseline of SRR.
        training: How it was trained: algorithm, steps, seed, settings and versions.
    """

    keyed = True

    def __init__(self, actors: Sequence[Actor], layout: AgentSpaces, *, sampled: bool | Sequence[bool] = False) -> None:
        self.actors: Any = nn.ModuleList(actors).eval()
        self.sampling = [sampled] * len(actors) if isinstance(sampled, bool) else list(sampled)
        """For each actor, whether its actions are sampled."""
        self.untrained: TrainedPolicy | None = None
        self.training: dict[str, Any] = {}
        self.log: dict[str, list[float | None]] = {}
        known = {name for actor in actors for name in actor.group.agents}
        self.bind_spaces(layout, [agent for agent in layout.agents if str(agent) in known])
        self.reset()

    @property
    def sampled(self) -> bool | None:
        """Whether actions are sampled or greedy, or None where teams differ. You may set it."""
        return self.sampling[0] if len(set(self.sampling)) == 1 else None

    @sampled.setter
    def sampled(self, value: bool | None) -> None:
        self.sampling = [flag("sampled", value)] * len(self.sampling)

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each stretch of training: the steps so far, and the mean return and costs of its episodes."""
        import pandas as pd

        return pd.DataFrame(self.log, dtype=float).astype({"steps": int} if self.log else {})

    @property
    def described_as(self) -> str:
        """A name that changes with the weights, so that a checkpoint can tell one opponent from another."""
        weights = b"".join(each.cpu().numpy().tobytes() for each in self.actors.state_dict().values())
        return f"{type(self).__name__} {digest(weights + bytes(self.sampling))[:12]}"

    def bind(self, env: BatchedEnv, agents: Sequence[Any]) -> None:
        known = self.layout
        self.bind_spaces(env.layout, agents)
        check_same_spaces(known, env.layout, agents)

    def bind_spaces(self, layout: AgentSpaces, agents: Sequence[Any]) -> None:
        """`bind`, given only the spaces."""
        index = {str(agent): a for a, agent in enumerate(layout.agents)}
        wanted = {str(agent) for agent in agents}
        known = [name for actor in self.actors for name in actor.group.agents]
        playing = [actor for actor in self.actors if wanted.intersection(actor.group.agents)]
        if wanted.difference(known) or any(name not in index for actor in playing for name in actor.group.agents):
            raise ValueError(
                f"The policy was trained for the agents {known}, but must act for {list(agents)}. Use the environment "
                "and arguments that it was trained with, or give other agents their own policy in a dict."
            )
        for actor in playing:
            for name in actor.group.agents:
                if (found := layout.signature(layout.agents[index[name]])) != actor.group.signature:
                    raise ValueError(
                        f"The policy was trained for other spaces: {name} had {actor.group.signature}, and here has "
                        f"{found}. Use the environment, arguments and wrappers that it was trained with."
                    )
        self.playing = [(actor, columns([index[name] for name in actor.group.agents])) for actor in playing]
        self.layout, self.agents = layout, tuple(agents)

    @property
    def flattens_images(self) -> bool:
        """Whether some agent observes an image, and reads it as a plain vector."""
        seeing = {str(codec.agent) for codec in self.layout.observations if codec.images}
        return any(not actor.group.images and seeing.intersection(actor.group.agents) for actor in self.actors)

    @property
    def is_compiled(self) -> bool:
        return all(actor.network.is_compiled for actor, _ in self.playing)

    @property
    def is_all_kernels(self) -> bool:
        """Whether the kernels alone give `outputs`, which a subclass may have changed."""
        return type(self) is TrainedPolicy and self.is_compiled

    def scores(self, obs: np.ndarray, memory: Any) -> tuple[np.ndarray, Any]:
        """Kernels are called directly where they can be, since the way through torch takes longer for few worlds."""
        if not (self.is_all_kernels and len(obs)):
            return super().scores(obs, memory)
        out = np.zeros((*obs.shape[:2], self.layout.outputs), np.float32)
        for actor, indices in self.playing:
            stack, own = actor.network.stack, np.array(obs[:, indices, : actor.group.inputs], np.float32, order="C")
            form, rows = (stack.form, (len(own), 1, own.shape[1])), own.reshape(own.shape[0] * own.shape[1], -1)
            raw = stack.propagate(form, torch.from_numpy(rows), stack.parameters, keep=False)[0]
            with torch_on_one_thread(bool(actor.group.bounds)):
                out[:, indices, : raw.shape[1]] = actor.in_units(raw).numpy().reshape(*own.shape[:2], -1)
        return (out, None) if np.isfinite(out).all() else super().scores(obs, memory)  # which names the cause

    def initial_memory(self, worlds: int) -> np.ndarray | None:
        size = max((actor.network.memory_size for actor, _ in self.playing), default=0)
        return np.zeros((worlds, len(self.layout.agents), size), np.float32) if size else None

    def outputs(self, obs: torch.Tensor, memory: np.ndarray | None) -> tuple[torch.Tensor, np.ndarray | None]:
        out = obs.new_zeros((*obs.shape[:2], self.layout.outputs))
        following = None if memory is None else memory.copy()
        for actor, indices in self.playing:
            device, size = actor.log_deviation.device, actor.network.memory_size
            is_everybody = indices == slice(0, obs.shape[1])  # then nothing is padded, and copies can be spared
            inputs = (obs if is_everybody else obs[:, indices, : actor.group.inputs]).transpose(0, 1)[:, None]
            state = (
                torch.tensor(memory[:, indices, :size], device=device).transpose(0, 1)
                if size and memory is not None
                else None
            )
            result, state = actor(inputs.to(device), state)
            result = result.squeeze(1).transpose(0, 1).cpu()
            if is_everybody:
                out = result.contiguous()
            else:
                out[:, indices, : result.shape[-1]] = result
            if state is not None and following is not None:
                following[:, indices, :size] = state.detach().transpose(0, 1).cpu().numpy()
        return out, following

    def act(self, obs: np.ndarray, legal: np.ndarray, memory: Any, key: Draws) -> tuple[np.ndarray, Any]:
        if self.sampled is not None:
            return super().act(obs, legal, memory, key)
        scores, memory = self.scores(obs, memory)
        names = {
            name for actor, on in zip(self.actors, self.sampling, strict=True) if on for name in actor.group.agents
        }
        sampling = np.array([[str(agent) in names] for agent in self.layout.agents])
        actions = np.where(sampling, self.unclipped(scores, legal, key), self.unclipped(scores, legal, None))
        return self.layout.clipped(actions), memory

    def deviations(self) -> np.ndarray:
        deviations = np.zeros(self.layout.choices.shape, np.float32)
        for actor, indices in self.playing:
            first = len(actor.group.choices)
            deviations[indices, first : first + len(actor.group.bounds)] = actor.deviation().detach().cpu()[:, 0, 0]
        return deviations

    def reset(self, seed: int | None = None) -> None:
        """Before an episode of your own PettingZoo loop: clear the memory, and seed any sampling."""
        seeds = np.array([seed_or_random(seed)])
        self._episode = SimpleNamespace(memory=self.initial_memory(1), seeds=seeds, t=np.zeros(1, np.int64))

    def __call__(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None) -> dict[Any, Any]:
        """Actions for one step of your own PettingZoo loop. Pass `infos` if the action masks are there."""
        episode, layout = self._episode, self.layout
        known_agents(observations, layout.agents)
        obs, legal = layout.encode_observations(observations, infos or {})
        key = Draws(episode.seeds, episode.t, stream_id("policy"))
        legal = layout.all_legal[None] if legal is None else legal
        actions, episode.memory = self.act(obs, legal, episode.memory, key)
        episode.t = episode.t + 1
        return layout.decode_actions(
            actions[0], [agent in observations and agent in self.agents for agent in layout.agents]
        )

    def files(self) -> dict[str, bytes]:
        """The saved form, by file name."""
        tensors = dict(self.actors.state_dict(prefix="trained."))
        if self.untrained is not None:
            tensors |= self.untrained.actors.state_dict(prefix="untrained.")
        weights = safetensors.torch.save({name: tensor.cpu().clone() for name, tensor in tensors.items()})
        description = {
            "squads": [actor.group.model_dump(mode="json") for actor in self.actors],
            "spaces": layout_to_json(self.layout),
            "sampled": self.sampling,
            "weights_sha256": digest(weights),
            "training": self.training,
            "history": self.log,
        }
        description = json.loads(json_bytes("policy", FORMAT_VERSION, description))  # as it will be read
        description |= {seal: json_digest([description[name] for name in fields]) for seal, fields in _SEALS.items()}
        return dict(zip(FILES, (weights, json_bytes("policy", FORMAT_VERSION, description)), strict=True))

    def save(self, folder: Location, *, overwrite: bool = False) -> None:
        """Write `policy.json` and `policy.safetensors` into `folder`, for `load_policy`."""
        write_files(folder, self.files(), overwrite=overwrite)

    def __repr__(self) -> str:
        agents = [name for actor in self.actors for name in actor.group.agents]
        return f"<TrainedPolicy {json.dumps(self.training.get('algorithm'))} for {', '.join(agents)}>"


def _fewest_weights(group: AgentGroup) -> int:
    """A lower bound. A pixel that is convolved has only its statistics."""
    if any(image.start < 0 or min(image[1:]) < 1 or image.stop > group.inputs for image in group.images):
        raise ValueError("an image lies outside the observation")
    pixels = sum(image.stop - image.start for image in group.images)
    widths = (max(group.inputs - pixels, 0), *group.architecture.hidden, sum(group.choices) + len(group.bounds))
    networks = 1 if group.architecture.share_parameters else len(group.agents)
    return networks * (pixels + sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths)))


def _restored(
    description: Mapping[str, Any], tensors: Mapping[str, torch.Tensor], prefix: str, sampled: Sequence[bool]
) -> TrainedPolicy:
    groups = [AgentGroup(**group) for group in description["squads"]]
    # Checked first, since building networks of absurd sizes would take minutes or all the memory.
    if sum(map(_fewest_weights, groups)) > sum(tensor.numel() for tensor in tensors.values()):
        raise ValueError("its networks are larger than the weights")
    actors = [Actor(group, torch.Generator()) for group in groups]
    policy = TrainedPolicy(actors, layout_from_json(description["spaces"]), sampled=sampled)
    policy.actors.load_state_dict(
        {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
    )
    return policy


def load_policy(folder: Location) -> TrainedPolicy:
    """Read a policy from where `save` or `masa run` put it, or a team of the zoo such as `zoo/simple_spread/mappo`.

    Nothing in the files is run as code.
    """
    path = located(folder)
    path = path.parent if path.name in FILES else path / "policy" if (path / "policy" / FILES[1]).exists() else path
    description = read_json(path / FILES[1], "policy", FORMAT_VERSION)
    weights = (path / FILES[0]).read_bytes() if (path / FILES[0]).is_file() else b""
    if digest(weights) != description.get("weights_sha256"):
        raise ValueError(f"{path / FILES[0]} is missing, truncated or from another policy. Copy it again.")
    try:
        for seal, fields in _SEALS.items():
            if description.get(seal) not in (None, json_digest([description[name] for name in fields])):
                raise ValueError(f"its {' or '.join(fields)} have been edited. If that was meant, remove {seal}")
        tensors = safetensors.torch.load(weights)
        sampled = [flag("sampled", on) for on, _ in zip(description["sampled"], description["squads"], strict=True)]
        policy = _restored(description, tensors, "trained.", sampled)
        if any(name.startswith("untrained.") for name in tensors):
            policy.untrained = _restored(description, tensors, "untrained.", [True] * len(sampled))
        policy.training, policy.log = dict(description["training"]), dict(description["history"])
    except (KeyError, TypeError, RuntimeError, ValueError, safetensors.SafetensorError) as error:
        raise ValueError(f"{path / FILES[1]} is damaged or does not describe its weights: {error!r}") from error
    return policy
