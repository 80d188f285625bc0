"""Multi-agent policies of TorchRL, and BenchMARL's experiments, as policies."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from masa.core.batched import BatchedEnv
from masa.core.checks import suggests_keywords
from masa.policies.calling import plainly, unflattened
from masa.policies.modules import TorchPolicy
from masa.policies.reference import Reference

_ADVICE = (
    "from_torchrl follows recurrent modules, and transforms that keep no state from step to step. Put any other "
    "transform into the environment that is audited."
)


@suggests_keywords
def from_torchrl(policy: Any, env: Any = None, *, sampled: bool = False) -> TorchPolicy:
    """A white-box policy that acts as TorchRL's does under deterministic exploration, and is checked against it.

    Args:
        policy: A `TensorDictModule` that acts for groups of agents, or a BenchMARL `Experiment`. It is copied.
        env: The TorchRL environment that the module was trained in; an experiment has its own. It gives the groups
            and the transforms, whose statistics are frozen as they are now. It is neither reset nor stepped.
        sampled: Sample a stochastic actor's discrete actions, in place of taking the likeliest.
    """
    if hasattr(policy, "test_env"):
        policy, env = policy.policy, policy.test_env if env is None else env
    if not (isinstance(policy, torch.nn.Module) and hasattr(policy, "in_keys")):
        raise TypeError(f"from_torchrl needs a TensorDictModule or a BenchMARL experiment; got {policy!r}.")
    from torchrl.envs import ParallelEnv, SerialEnv, TensorDictPrimer, ToTensorImage, TransformedEnv

    given: list[Any] = []
    while isinstance(env, TransformedEnv):
        given, env = [env.transform, *given], env.base_env
    if isinstance(env, SerialEnv | ParallelEnv) or not hasattr(env, "group_map"):
        raise TypeError(
            "from_torchrl(policy, env) needs the multi-agent TorchRL environment that the policy was trained in, with "
            f"its transforms. Of a SerialEnv or a ParallelEnv, give one copy. Got {type(env).__name__}."
        )
    transforms = [each.frozen_copy() if hasattr(each, "frozen_copy") else each.clone() for each in _singly(given)]
    for each in transforms:
        if isinstance(each, TensorDictPrimer) and env.batch_size and not each.expand_specs:
            raise ValueError(
                f"The shapes of a TensorDictPrimer include the environment's batch, {list(env.batch_size)}, and masa "
                "plays other numbers of worlds. Give it the shapes of one world, with expand_specs=True."
            )
        if isinstance(each, ToTensorImage) and each.from_int is None:
            # It scales only integers, and pixels that can be attacked are given as floats.
            specs = [env.full_observation_spec.get(key, None) for key in each.in_keys]
            each.from_int = any(spec is not None and not spec.dtype.is_floating_point for spec in specs) or None
    return TorchRLPolicy(policy, _replay_of(env, transforms), dict(env.group_map), sampled)


def _singly(transforms: Iterable[Any]) -> Iterator[Any]:
    for each in transforms:
        yield from _singly(each.transforms) if hasattr(each, "transforms") else [each]


def _replay_of(source: Any, transforms: list[Any]) -> Any:
    """A single world with the specs of `source`, beneath the transforms. It shows whatever its `shown` is set to."""
    from torchrl.envs import Compose, EnvBase, TransformedEnv

    class Replay(EnvBase):
        def _reset(self, tensordict: Any) -> Any:
            return self.full_observation_spec.zero().update(self.full_done_spec.zero()).update(self.shown)

        def _step(self, tensordict: Any) -> Any:
            self.taken = tensordict
            return self._reset(None).update(self.full_reward_spec.zero())

        def _set_seed(self, seed: int | None) -> None:
            """It draws nothing."""

    env = Replay(device=source.device)
    for name in ("full_observation_spec", "full_action_spec", "full_reward_spec", "full_done_spec"):
        setattr(env, name, getattr(source, f"{name}_unbatched").clone())
    env.shown = {}
    return TransformedEnv(env, Compose(*transforms))


def _leaves(value: Any, key: tuple[str, ...]) -> dict[tuple[str, ...], Any]:
    if isinstance(value, Mapping):
        return {path: leaf for name, each in value.items() for path, leaf in _leaves(each, (*key, name)).items()}
    return {key: value}


def _greedily() -> Any:
    from torchrl.envs import ExplorationType, set_exploration_type

    return set_exploration_type(ExplorationType.DETERMINISTIC)


class _Rollout:
    """TorchRL's own loop, with its own transforms and recurrent state, over the observations of one episode."""

    def __init__(self, policy: "TorchRLPolicy") -> None:
        self.policy, self.decided = policy, None
        self.env = _replay_of(policy.env.base_env, [each.clone() for each in policy.env.transform])

    def reset(self) -> None:
        self.decided = None

    def __call__(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> dict[Any, Any]:
        from torchrl.envs import step_mdp

        policy, world = self.policy, self.env.base_env
        layout, blank, world.shown = policy.layout, world.full_observation_spec.zero(), {}
        for group, indices in policy.groups.items():
            for place, agent in enumerate(layout.agents[a] for a in indices):
                seen = _leaves(observations.get(agent, {}), (group, "observation"))
                seen |= {(group, "action_mask"): infos[agent]["action_mask"] if agent in infos else True}
                for key in filter(blank.__contains__, seen):
                    value, rows = torch.as_tensor(seen[key]), world.shown.setdefault(key, blank[key])
                    if value.is_floating_point() and not rows.is_floating_point():  # attacked pixels
                        rows = world.shown[key] = rows.float()
                    rows[place] = value.reshape(rows[place].shape) if value.ndim else value
        with torch.no_grad(), _greedily():
            now = self.env.reset() if self.decided is None else step_mdp(self.env.step(self.decided))
            self.decided = policy.referee(now)
            executed = self.env.transform.inv(self.decided.clone())
        return {
            layout.agents[a]: action.cpu().numpy()
            for group, indices in policy.groups.items()
            if (group, "action") in executed
            for a, action in zip(indices, policy.actions_in(executed, group), strict=True)
        }


class TorchRLPolicy(TorchPolicy):
    """What `from_torchrl` gives. Its memory is whatever the module writes under `next`, and `is_init`."""

    def __init__(self, module: Any, env: Any, group_map: dict[str, list[Any]], sampled: bool) -> None:
        from tensordict.nn import ProbabilisticTensorDictModule
        from torchrl.modules import QValueModule

        super().__init__(copy.deepcopy(module).eval().requires_grad_(False), sampled=sampled)
        # TorchRL's modules swap their weights in and out, which cannot be undone from outside, so copies are played.
        self._player, self.referee = copy.deepcopy(self.modules), copy.deepcopy(self.modules)
        self.env, self.group_map = env, group_map
        self._transforms = [*_singly(getattr(x, "to_observation_norm", lambda x=x: x)() for x in env.transform)]
        self.applies_masks = any("action_mask" in key for key in module.in_keys)
        heads = [
            each for each in self._player.modules() if isinstance(each, ProbabilisticTensorDictModule | QValueModule)
        ]
        self._heads = {group: head for head in heads for group in group_map if (group, "action") in head.out_keys}
        if sampled and not (self._heads and all(hasattr(head, "get_dist") for head in self._heads.values())):
            raise ValueError("sampled=True needs a ProbabilisticActor, and this policy has none. Leave it out.")

    @property
    def described_as(self) -> Any:
        transforms = [(type(each), vars(each) | {"_parent": None, "_container": None}) for each in self._transforms]
        return SimpleNamespace(__name__="TorchRLPolicy", parts=(self.modules, transforms, self.group_map, self.sampled))

    def bind(self, env: BatchedEnv, agents: Sequence[Any]) -> None:
        from torchrl.data import Categorical, OneHot

        index = {str(agent): a for a, agent in enumerate(env.layout.agents)}
        known = [str(agent) for members in self.group_map.values() for agent in members]
        if not {*map(str, agents)} <= {*known} <= index.keys():
            raise ValueError(f"The policy is for the agents {known}, and the environment has {list(index)}.")
        self.groups = {group: [index[str(each)] for each in members] for group, members in self.group_map.items()}
        for group, indices in self.groups.items():
            spec = self.env.base_env.full_action_spec.get((group, "action"), None)
            codec = env.layout.actions[indices[0]]
            if spec is not None and isinstance(spec, Categorical | OneHot) != bool(codec.choices):
                raise ValueError(
                    f"The policy was trained for {'continuous' if codec.choices else 'discrete'} actions, and "
                    f"{codec.agent!r} acts in {codec.space}. Make the environment with the arguments of training."
                )
        super().bind(env, agents)
        self._owners = []
        with torch.no_grad(), _greedily():
            first = self.env.reset()
            written = self._player(first.clone()).get("next", None)
        self._start = {"is_init": np.ones(1, bool)}
        for key, each in () if written is None else written.items(include_nested=True, leaves_only=True):
            self._start[key] = first.get(key, torch.zeros_like(each)).cpu().numpy()

    def initial_memory(self, worlds: int) -> Any:
        return {key: each[None].repeat(worlds, axis=0) for key, each in self._start.items()}

    def _references(self) -> list[Reference]:
        return [Reference(_Rollout(self), _ADVICE, sees_everyone=True)]

    def _actions(self, scores: np.ndarray, legal: np.ndarray, key: Any) -> np.ndarray:
        return self.unclipped(scores, legal, key)  # TorchRL leaves the bounds to the module or the environment

    def actions_in(self, data: Any, group: str) -> torch.Tensor:
        """A group's actions, with indices in place of one-hot vectors."""
        from torchrl.data import OneHot

        spec, actions = self.env.base_env.full_action_spec[group, "action"], data[group, "action"]
        return spec.to_categorical(actions) if isinstance(spec, OneHot) else actions

    def _inputs(self, obs: torch.Tensor, memory: dict[Any, np.ndarray]) -> Any:
        """The observations as the module gets them. Every option is left open, since masks are applied later."""
        from tensordict import TensorDict

        specs, rows = self.env.base_env.full_observation_spec, len(obs)
        data = TensorDict({}, [rows], device=self.env.device)
        for group, indices in self.groups.items():
            codec = self.layout.observations[indices[0]]
            data[group] = TensorDict({}, [rows, len(indices)])
            shaped = unflattened(codec.space, obs[:, indices, : codec.size].flatten(0, 1))
            for key, spec in specs.items(include_nested=True, leaves_only=True):
                if key == (group, "action_mask"):
                    data[key] = torch.ones(rows, *spec.shape, dtype=torch.bool)
                elif key[:2] == (group, "observation"):
                    value = _leaves(shaped, key[:2]).get(key)
                    if value is None or value.numel() != rows * spec.shape.numel():
                        raise ValueError(f"The policy takes {key} of shape {list(spec.shape)}, not {codec.space}.")
                    value = value.to(spec.dtype) if spec.dtype.is_floating_point else value
                    data[key] = value.reshape(rows, *spec.shape)
        for transform in self._transforms:
            if any(key in data for key in transform.in_keys or ()):
                try:
                    data = transform(data)
                except Exception as error:
                    raise ValueError(f"{type(transform).__name__} cannot be applied to a step. {_ADVICE}") from error
        return data.update({key: torch.tensor(each) for key, each in memory.items()})

    def _outputs_for(self, agents: Sequence[Any], obs: torch.Tensor, memory: Any) -> tuple[torch.Tensor, Any]:
        data = self._inputs(obs, memory)
        with _greedily(), plainly(without_cudnn=obs.requires_grad and len(memory) > 1):
            data = self._player(data)
        executed = self.env.transform.inv(data.clone(recurse=False))
        out = obs.new_zeros((*obs.shape[:2], self.layout.outputs), dtype=torch.float32)
        for group, indices in self.groups.items():
            if any(self.layout.agents[a] in agents for a in indices):
                scores = self._scores(data, executed, group)
                out[:, indices, : scores.shape[2]] = scores.float().cpu()
        following = {key: data["next"][key].detach().cpu().numpy() for key in memory if key != "is_init"}
        return out, {"is_init": np.zeros((len(obs), 1), bool)} | following

    def _scores(self, data: Any, executed: Any, group: str) -> torch.Tensor:
        """[N, G, O] a group's continuous actions, logits or action values, or else its choices as one-hot vectors."""
        codec, head = self.layout.actions[self.groups[group][0]], self._heads.get(group)
        if codec.choices and head is not None:
            scores = head.get_dist(data).logits if hasattr(head, "get_dist") else data[head.action_value_key]
        elif codec.choices:
            chosen = self.actions_in(executed, group).reshape(*data[group].shape, -1).unbind(2)
            scores = torch.cat([*map(torch.nn.functional.one_hot, chosen, codec.choices)], dim=2)
        else:
            scores = executed[group, "action"]
        scores = scores.reshape(*data[group].shape, -1)
        if scores.shape[2] != sum(codec.choices) + codec.continuous:
            raise ValueError(f"The policy gives {scores.shape[2]} values an agent, which do not fit {codec.space}.")
        return scores
