"""Models of Stable-Baselines3 and sb3-contrib as policies."""

import copy
import inspect
import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from masa.core.checks import flag, suggests_keywords
from masa.policies.calling import Caller, as_arrays
from masa.policies.modules import TorchPolicy
from masa.policies.reference import Reference

_ADVICE = (
    "from_sb3 follows VecNormalize, VecFrameStack, VecTransposeImage and the library's own predict(). For anything "
    "else, put the same step into the environment, or give TorchPolicy a module that takes it."
)
_ACTING = ("predict", "_predict", "obs_to_tensor", "unscale_action")


@suggests_keywords
def from_sb3(model: Any, vec_env: Any = None, *, normalised: bool | None = None, sampled: bool = False) -> TorchPolicy:
    """A model as a white-box policy that acts as `model.predict(deterministic=True)` does, and is checked against it.

    Args:
        model: A model of Stable-Baselines3 or sb3-contrib, such as PPO, DQN, SAC, RecurrentPPO or MaskablePPO.
        vec_env: The vector environment that it was trained in, or only its `VecNormalize`; by default, the model's
            own. Observations go through its wrappers as they did in training, with the statistics frozen.
        normalised: Whether it was trained inside a `VecNormalize`, with the statistics that are given. This must be
            said where the model does not show it, as a loaded off-policy model does not.
        sampled: Sample an actor-critic model's discrete actions, in place of taking the likeliest.
    """
    if not any(kind.__name__ == "BaseAlgorithm" for kind in type(model).__mro__):
        raise TypeError(f"from_sb3 needs a model of Stable-Baselines3, such as PPO.load(path) gives; got {model!r}.")
    from stable_baselines3.common import vec_env as vec

    if not (vec_env is None or isinstance(vec_env, vec.VecEnv)):
        raise TypeError(f"vec_env must be a VecEnv of Stable-Baselines3, such as a VecNormalize; got {vec_env!r}.")
    if sampled and not hasattr(model.policy, "get_distribution"):
        raise ValueError(f"sampled=True needs an actor-critic model, and this is a {type(model).__name__}.")
    wrappers: list[Any] = []
    layer = model.get_env() if vec_env is None else vec_env
    # SuperSuit's adapter is a wrapper too, but of another kind of environment. A VecNormalize is saved without any.
    while isinstance(layer, vec.VecEnvWrapper) and isinstance(layer.venv, vec.VecEnv | None):
        if not isinstance(layer, vec.VecMonitor | vec.VecVideoRecorder | vec.VecCheckNan):
            wrappers.insert(0, layer)
        layer = layer.venv
    _check_normaliser(model, [each for each in wrappers if isinstance(each, vec.VecNormalize)], normalised)
    return SB3Policy(model, wrappers, sampled)


def _was_normalised(model: Any) -> bool | None:
    """Whether the model was trained inside a VecNormalize, or None if it does not show."""
    if not hasattr(model, "replay_buffer"):
        return model._last_original_obs is not None  # a file's only trace of one; off-policy models set it regardless
    was_trained_here = model.get_env() is not None and model._last_obs is not None and model.replay_buffer.size()
    return model.get_vec_normalize_env() is not None if was_trained_here else None


def _check_normaliser(model: Any, given: list[Any], normalised: bool | None) -> None:
    how = "from_sb3(model, VecNormalize.load(path, venv), normalised=True), with any other wrappers as in training"
    if normalised is not None:
        if flag("normalised", normalised) != bool(given):
            raise ValueError(f"normalised={normalised}, but vec_env has {'a' if given else 'no'} VecNormalize.")
    elif not model.num_timesteps:
        raise ValueError(
            "The model counts no steps of training, as after set_parameters, so it does not show whether its weights "
            f"expect a VecNormalize. Write {how}, or else from_sb3(model, normalised=False)."
        )
    else:
        was = _was_normalised(model)
        if not given and was is not False:
            known = "The model was" if was else f"A loaded {type(model).__name__} does not show whether it was"
            raise ValueError(
                f"{known} trained inside a VecNormalize, whose statistics are not saved with it. Write {how}. If its "
                "observations were not normalised, write from_sb3(model, normalised=False)."
            )
        if given and was is False:
            raise ValueError("The model was trained without a VecNormalize. Leave it out, or give normalised=True.")
        counts = [x.count for each in given for x in _parts(each.obs_rms if each.norm_obs else each.ret_rms).values()]
        if counts and min(counts) < model.num_timesteps / 2:
            raise ValueError(
                f"The VecNormalize has seen {min(counts):,.0f} steps and the model {model.num_timesteps:,}, so these "
                f"do not look like the statistics that it was trained with. Write {how}."
            )


def _is_the_librarys(thing: Any) -> bool:
    """`functools.wraps` copies the name of the module, so a wrapped method is ruled out apart."""
    home = str(getattr(thing, "__module__", ""))
    return home.startswith(("stable_baselines3.", "sb3_contrib.")) and not hasattr(thing, "__wrapped__")


def _settings(wrapper: Any) -> dict[str, Any]:
    return {name: each for name, each in vars(wrapper).items() if name not in ("venv", "class_attributes")}


def _parts(value: Any) -> dict[Any, Any]:
    """An observation, or whatever is kept for each of its parts, as a dict even where there is a single part."""
    return dict(value) if isinstance(value, Mapping) else {None: value}


def _stacks(wrapper: Any) -> dict[Any, Any]:
    from stable_baselines3.common.vec_env import VecFrameStack

    if not isinstance(wrapper, VecFrameStack):
        return {}
    return _parts(getattr(wrapper.stacked_obs, "sub_stacked_observations", wrapper.stacked_obs))


def _without_mask(obs: Any, space: spaces.Space) -> Any:
    """PettingZoo keeps a mask beside the observation, and a model that masks is given the two apart."""
    is_pair = isinstance(obs, dict) and obs.keys() == {"observation", "action_mask"}
    return obs["observation"] if is_pair and not isinstance(space, spaces.Dict) else obs


class _Actor(torch.nn.Module):
    """All that lies between an observation and `predict`'s action, in torch. Its memory is frames, then LSTM state."""

    def __init__(self, policy: Any, wrappers: list[Any]) -> None:
        super().__init__()
        self.policy, self.wrappers = policy, wrappers
        self.shapes = [stack.stacked_shape for wrapper in wrappers for stack in _stacks(wrapper).values()]
        if lstm := getattr(policy, "lstm_actor", None):
            self.shapes += [(lstm.num_layers, lstm.hidden_size)] * 2
        self.sizes = [math.prod(shape) for shape in self.shapes]

    def forward(self, obs: Any, memory: torch.Tensor | None = None) -> Any:
        pieces = [] if memory is None else memory.split(self.sizes, dim=1)
        old = [each.reshape(-1, *shape) for each, shape in zip(pieces, self.shapes, strict=True)]
        new: list[torch.Tensor] = []
        parts = _parts(_without_mask(obs, self.policy.observation_space))
        for wrapper in self.wrappers:
            parts = self._wrapped(wrapper, parts)
            for key, stack in _stacks(wrapper).items():
                axis, frames = stack.stack_dimension, old.pop(0)
                older = frames.tensor_split([parts[key].shape[axis]], dim=axis)[1]
                parts[key] = torch.cat([older, parts[key]], dim=axis)
                new.append(parts[key])
        outputs, state = self._outputs(self._fitted(parts), old)
        return outputs if memory is None else (outputs, torch.cat([each.flatten(1).cpu() for each in new + state], 1))

    def _wrapped(self, wrapper: Any, parts: dict[Any, Any]) -> dict[Any, Any]:
        from stable_baselines3.common.preprocessing import is_image_space
        from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage

        if isinstance(wrapper, VecNormalize) and wrapper.norm_obs:
            for key, moments in _parts(wrapper.obs_rms).items():
                if key not in parts or parts[key].shape[1:] != moments.mean.shape:
                    raise self._misfit(parts)
                mean, deviation = map(torch.from_numpy, (moments.mean, np.sqrt(moments.var + wrapper.epsilon)))
                parts[key] = ((parts[key] - mean) / deviation).clamp(-wrapper.clip_obs, wrapper.clip_obs)
        if isinstance(wrapper, VecTransposeImage) and not wrapper.skip:
            images = [key for key, space in _parts(wrapper.observation_space).items() if is_image_space(space)]
            parts = {key: each.movedim(-1, 1) if key in images else each for key, each in parts.items()}
        return parts

    def _fitted(self, parts: dict[Any, Any]) -> Any:
        """The observation as `predict` hands it to the networks."""
        from stable_baselines3.common.preprocessing import is_image_space

        fitted, wanted = {}, _parts(self.policy.observation_space)
        if parts.keys() != wanted.keys():
            raise self._misfit(parts)
        for key, space in wanted.items():
            part = parts[key]
            part = part.movedim(-1, 1) if is_image_space(space) and part.shape[1:] != space.shape else part
            if part.shape[1:] != space.shape:
                raise self._misfit(parts)
            fitted[key] = (part.float() if part.is_floating_point() else part).to(self.policy.device)
        return fitted.get(None, fitted)

    def _misfit(self, parts: dict[Any, Any]) -> ValueError:
        shapes = {key: tuple(each.shape[1:]) for key, each in parts.items()}
        return ValueError(
            f"The model observes {self.policy.observation_space}, and these observations have the shape "
            f"{shapes.get(None, shapes)}. Use the wrappers that it was trained with: PettingZoo's around the "
            "environment, and those of Stable-Baselines3 as from_sb3(model, vec_env)."
        )

    def _outputs(self, obs: Any, state: list[torch.Tensor]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        policy, space = self.policy, self.policy.action_space
        if state:
            before = tuple(each.transpose(0, 1).to(policy.device, torch.float32).contiguous() for each in state)
            distribution, after = policy.get_distribution(obs, before, torch.zeros_like(before[0][0, :, 0]))
            state = [each.transpose(0, 1) for each in after]
        else:
            distribution = policy.get_distribution(obs) if hasattr(policy, "get_distribution") else None
        if isinstance(space, spaces.Box):
            values = (distribution.mode() if distribution else policy._predict(obs, deterministic=True)).flatten(1)
            low, high = (values.new_tensor(each.ravel()) for each in (space.low, space.high))
            return low + 0.5 * (values + 1) * (high - low) if policy.squash_output else values, state
        if distribution is None:
            if hasattr(policy, "quantile_net"):
                return policy.quantile_net(obs).mean(dim=1), state
            if hasattr(policy, "q_net"):
                return policy.q_net(obs), state
            return policy.action_net(policy.extract_features(obs, policy.features_extractor)), state
        choices = getattr(distribution, "distributions", None) or distribution.distribution
        logits = torch.cat([each.logits for each in (choices if isinstance(choices, list) else [choices])], dim=1)
        if isinstance(space, spaces.MultiBinary):
            logits = torch.stack([torch.zeros_like(logits), logits], dim=2).flatten(1)
        return logits, state


class _Replay:
    """One agent's observations sent through copies of the library's own wrappers, and its actions sent back."""

    def __init__(self, wrappers: list[Any]) -> None:
        self.top: Any = self
        self.num_envs, self.state, self.is_started = wrappers[0].num_envs if wrappers else 1, None, False
        for wrapper in wrappers:
            twin = object.__new__(type(wrapper))
            vars(twin).update(copy.deepcopy(_settings(wrapper)), venv=self.top, class_attributes={}, training=False)
            for stack in _stacks(twin).values():
                stack.stacked_obs = stack.stacked_obs.astype(float)  # attacked pixels are not whole numbers
            self.top = twin

    def reset(self) -> Any:
        return self._obs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, ...]:
        return self._obs, np.zeros(self.num_envs), np.zeros(self.num_envs, bool), [{} for _ in range(self.num_envs)]

    def act(self, model: Any, obs: Any, **masks: Any) -> Any:
        batch = {key: np.array([each] * self.num_envs) for key, each in _parts(obs).items()}
        self._obs = batch.get(None, batch)
        shown = self.top.step_wait()[0] if self.is_started else self.top.reset()
        first = {key: each[0] for key, each in _parts(shown).items()}
        action, self.state = model.predict(first.get(None, first), self.state, deterministic=True, **masks)
        self.top.step_async(np.array([action] * self.num_envs))
        self.is_started = True
        return self._actions[0]

    def act_on_batch(self, model: Any, obs: Any, **masks: Any) -> np.ndarray:
        """Only for a model and wrappers that remember nothing."""
        self._obs = obs
        return model.predict(self.top.reset(), deterministic=True, **masks)[0]


class _Predict:
    """The library's own actions, for one episode at a time."""

    def __init__(self, policy: "SB3Policy") -> None:
        self.policy, self.replays = policy, dict[Any, _Replay]()

    def reset(self) -> None:
        self.replays.clear()

    def __call__(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> dict[Any, Any]:
        model, actions = self.policy.model, {}
        for agent, obs in observations.items():
            replay = self.replays[agent] = self.replays.get(agent) or _Replay(self.policy.wrappers)
            masks = {"action_masks": infos[agent]["action_mask"]} if self.policy.applies_masks else {}
            actions[agent] = replay.act(model, _without_mask(obs, model.observation_space), **masks)
        return actions

    def in_batches(self, space: spaces.Space, flat: np.ndarray, legal: np.ndarray) -> np.ndarray:
        model, masks = self.policy.model, {"action_masks": legal} if self.policy.applies_masks else {}
        obs = _without_mask(as_arrays(space, flat), model.observation_space)
        return _Replay(self.policy.wrappers).act_on_batch(model, obs, **masks)


class SB3Policy(TorchPolicy):
    """What `from_sb3` gives."""

    def __init__(self, model: Any, wrappers: list[Any], sampled: bool) -> None:
        actor = _Actor(model.policy, wrappers)
        super().__init__(actor, sampled=sampled, memory_size=sum(actor.sizes), shaped=True)
        self.model, self.wrappers = model, wrappers
        self.applies_masks = "action_masks" in inspect.signature(model.predict).parameters

    @property
    def most_worlds(self) -> int | None:  # type: ignore[override]
        """One if the user's own code has a say in the actions, since each decision must then be compared."""
        owners = self.model, self.model.policy, getattr(self.model.policy, "q_net", None)
        methods = [getattr(owner, name) for owner in owners for name in _ACTING if hasattr(owner, name)]
        replaced = [each for wrapper in self.wrappers for each in vars(wrapper).values() if inspect.isroutine(each)]
        return None if all(map(_is_the_librarys, [*methods, *replaced, *map(type, self.wrappers)])) else 1

    @property
    def described_as(self) -> Any:
        wrappers = [(type(each), _settings(each)) for each in self.wrappers]
        kind = type(self.model)
        return SimpleNamespace(__name__=kind.__name__, parts=(kind, self.model.policy, wrappers, self.sampled))

    def _caller_for(self, agent: Any) -> Caller:
        caller = super()._caller_for(agent)
        caller.forms = [(torch.device("cpu"), torch.float64)]  # as VecNormalize computes
        return caller

    def _references(self) -> list[Reference]:
        reference = Reference(source := _Predict(self), _ADVICE)
        reference.is_doubted = self.most_worlds == 1
        if not (reference.is_doubted or self.memory_size):
            reference.reset, reference.in_batches = None, source.in_batches
        return [reference]
