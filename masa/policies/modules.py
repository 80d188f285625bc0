"""A user's own torch modules as a policy."""

import contextlib
import itertools
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from masa.core.batched import BatchedEnv
from masa.core.checks import count, flag, known_agents, suggests_keywords
from masa.policies.differentiable import DifferentiablePolicy


@contextlib.contextmanager
def _evaluating(function: Any) -> Iterator[None]:
    """Switch off dropout and batch statistics, which make an episode depend on chance and on the worlds beside it."""
    switched, thread = [], threading.get_ident()

    def switch(module: torch.nn.Module, _: Any = None) -> None:
        if module.training and threading.get_ident() == thread:
            module.training = False
            switched.append(module)

    with contextlib.ExitStack() as stack:
        owner = getattr(function, "__self__", function)
        for module in owner.modules() if isinstance(owner, torch.nn.Module) else ():
            switch(module)
        if not isinstance(function, torch.nn.Module):
            # The modules that a function uses only show themselves when they are called.
            stack.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(switch))
        try:
            yield
        finally:
            for module in switched:
                module.training = True


def _run(function: Any, inputs: list[torch.Tensor]) -> Any:
    """Call a module on copies of the inputs, which it may then change, in its own precision and on its own device."""
    owner = getattr(function, "__self__", function)
    weights = itertools.chain(owner.parameters(), owner.buffers()) if isinstance(owner, torch.nn.Module) else ()
    like = next((each for each in weights if each.is_floating_point()), torch.empty(0, dtype=torch.float32))
    with _evaluating(function):
        return function(*(each.to(like, copy=True) for each in inputs))


def _shapes(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_shapes, result))
    return tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__


class TorchPolicy(DifferentiablePolicy):
    """Your own torch modules as a policy that white-box attacks can see into.

    Args:
        modules: One module for all agents, or a dict from agent to module. Each maps observations [N, D], flattened
            as by `gymnasium.spaces.flatten`, to a logit or Q-value for each option followed by each continuous value.
            Any differentiable function will do. Modules are run in evaluation mode.
        sampled: Sample discrete actions from the softmax, in place of taking the best.
        memory_size: For recurrent modules, which map (observations, memory [N, H]) to (outputs, next memory).
    """

    input_dtype = None
    _opaque = False

    @suggests_keywords
    def __init__(self, modules: Any, *, sampled: bool = False, memory_size: int = 0) -> None:
        self.modules, self.sampled = modules, flag("sampled", sampled)
        self.memory_size = count("memory_size", memory_size, 0)
        # By name, since a ModuleDict cannot have the numbers that some environments use as agents.
        several = isinstance(modules, Mapping | torch.nn.ModuleDict)
        self._each = {str(agent): module for agent, module in modules.items()} if several else None
        for module in [modules] if self._each is None else self._each.values():
            if not callable(module) or isinstance(module, type | torch.nn.ModuleList):
                raise TypeError(f"TorchPolicy needs a torch module, or a dict from agent to module; got {module!r}.")

    def bind(self, env: BatchedEnv, agents: Sequence[Any]) -> None:
        if self._each is not None:
            known_agents(self._each, [str(agent) for agent in env.layout.agents])
            if missing := [agent for agent in agents if str(agent) not in self._each]:
                raise ValueError(f"TorchPolicy has no module for {missing}. Give one for every agent.")
        if self.sampled and not env.layout.choices[env.layout.mask_of(agents)].any():
            raise ValueError(f"sampled=True samples discrete actions, and {list(agents)} have none. Leave it out.")
        super().bind(env, agents)

    def white_box(self, env: BatchedEnv, agents: Sequence[Any]) -> "TorchPolicy":
        twin = self.bound(env, agents)
        # An attack must refuse a team that it can only partly see into, and not leave the rest quietly unattacked.
        twin._opaque = not all(twin._has_gradient(agent) for agent in agents)
        return twin

    def _has_gradient(self, agent: Any) -> bool:
        layout = self.layout
        nearest_zero = np.zeros_like(layout.obs_low).clip(layout.obs_low, layout.obs_high)
        with torch.inference_mode(False), torch.enable_grad():
            obs = torch.tensor(nearest_zero[None], requires_grad=True)
            result, _ = self._outputs_of(agent, obs, self.initial_memory(1))
            return result.requires_grad and torch.autograd.grad(result.sum(), obs, allow_unused=True)[0] is not None

    def initial_memory(self, worlds: int) -> np.ndarray | None:
        # Double precision holds the memory of any module exactly.
        return np.zeros((worlds, len(self.layout.agents), self.memory_size)) if self.memory_size else None

    def outputs(self, obs: torch.Tensor, memory: np.ndarray | None) -> tuple[torch.Tensor, np.ndarray | None]:
        # Whatever a module caches or builds lazily in inference mode could never take part in a gradient.
        with torch.inference_mode(False), torch.set_grad_enabled(obs.requires_grad and not self._opaque):
            out = torch.zeros((*obs.shape[:2], self.layout.outputs), dtype=torch.float32)
            following = None if memory is None else memory.copy()
            for agent in self.agents:
                a = self.layout.index[agent]
                result, state = self._outputs_of(agent, obs, memory)
                out[:, a, : result.shape[1]] = result
                if following is not None:
                    following[:, a] = state.detach().cpu().double().numpy()
        return out, following

    def _outputs_of(self, agent: Any, obs: torch.Tensor, memory: np.ndarray | None) -> tuple[torch.Tensor, Any]:
        a = self.layout.index[agent]
        codec, inputs = self.layout.actions[a], [obs[:, a, : self.layout.observations[a].size]]
        shape: tuple[Any, ...] = (len(obs), sum(codec.choices) + codec.continuous)
        if memory is not None:
            inputs.append(torch.tensor(memory[:, a]))
            shape = (shape, (len(obs), self.memory_size))
        result = _run(self.modules if self._each is None else self._each[str(agent)], inputs)
        if _shapes(result) != shape:
            wanted = "a tensor of shape" if memory is None else "outputs and memory of shapes"
            raise ValueError(
                f"The module of {agent!r} must return {wanted} {shape} for {codec.space}; it returned "
                f"{_shapes(result)}."
            )
        result, state = (result, None) if memory is None else result
        result = result.cpu().float()
        # Modules rule options out with minus infinity. That stays an error where it leaves a choice no option.
        *choices, values = (result == -math.inf).split([*codec.choices, codec.continuous], dim=1)
        ruled_out = [each & ~each.all(dim=1, keepdim=True) for each in choices] + [torch.zeros_like(values)]
        return result.masked_fill(torch.cat(ruled_out, dim=1), torch.finfo(torch.float32).min), state
