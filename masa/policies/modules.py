"""A user's own torch modules as a policy."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import BatchedEnv
from masa.core.checks import count, flag, known_agents, suggests_keywords
from masa.core.draws import Draws
from masa.core.seeds import global_generators, restore_generators
from masa.core.turn import map_memory
from masa.policies.calling import Caller, plainly
from masa.policies.differentiable import DifferentiablePolicy, without_autocast
from masa.policies.isolation import Contents, isolated, owners_of
from masa.policies.reference import Check, Decision, Reference

_NO_STATE = (
    "TorchPolicy plays episodes side by side, and attacks call it many times a step, so a module cannot keep state of "
    "its own. Pass the state in and out with memory_size=, freeze any running statistics, or play the module in an "
    "object with __call__(observations) and reset()."
)
_ADVICE = (
    "Look for a normaliser, a scaling of pixels or actions, a mask or a state that only one of them has. A reference "
    "must give greedy actions, and have a reset() if it keeps state."
)


def _are_probabilities(scores: np.ndarray, layout: AgentSpaces, agent: Any) -> bool:
    a = layout.index[agent]
    choices = np.split(scores[:, a], np.cumsum(layout.actions[a].choices), axis=1)[:-1]
    return bool(choices) and all((each >= 0).all() and (abs(each.sum(axis=1) - 1) < 0.01).all() for each in choices)


def _runnable(module: Any) -> Any:
    if not callable(module) or isinstance(module, type | torch.nn.ModuleList):
        raise TypeError(f"TorchPolicy needs a torch module, or a dict from agent to module; got {module!r}.")
    return module.module() if isinstance(module, torch.export.ExportedProgram) else module


def _shapes(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_shapes, result))
    return tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__


class TorchPolicy(DifferentiablePolicy):
    """Your own torch modules as a policy that white-box attacks can see into.

    Args:
        modules: One module for all agents, or a dict from agent to module. Each maps observations [N, D], flattened
            as by `gymnasium.spaces.flatten`, to a logit or Q-value for each option followed by each continuous value.
            Any differentiable function will do. Modules are run in evaluation mode, and are left as they were.
        sampled: Sample discrete actions from the softmax, in place of taking the best.
        memory_size: For recurrent modules, which map (observations, memory [N, H]) to (outputs, next memory).
        shaped: Give observations in their own shape, [N, ...], and those of a Dict or a Tuple as a dict or a tuple.
        batch_size: For modules that take only this many rows at a time.
        reference: A function from a dict of observations to the greedy actions that the modules should choose. The
            policy is compared with it as it plays, and refused if they differ.
    """

    input_dtype = None
    applies_masks = True
    _opaque = False

    @suggests_keywords
    def __init__(
        self,
        modules: Any,
        *,
        sampled: bool = False,
        memory_size: int = 0,
        shaped: bool = False,
        batch_size: int | None = None,
        reference: Callable[..., Any] | None = None,
    ) -> None:
        self.sampled, self.shaped = flag("sampled", sampled), flag("shaped", shaped)
        self.memory_size = count("memory_size", memory_size, 0)
        self.batch_size = None if batch_size is None else count("batch_size", batch_size)
        self._reference = None if reference is None else Reference(reference, _ADVICE)
        # By name, since a ModuleDict cannot have the numbers that some environments use as agents.
        several = isinstance(modules, Mapping | torch.nn.ModuleDict)
        self._each = {str(agent): _runnable(module) for agent, module in modules.items()} if several else None
        self.modules = modules if several else _runnable(modules)

    def bind(self, env: BatchedEnv, agents: Sequence[Any]) -> None:
        if self._each is not None:
            known_agents(self._each, [str(agent) for agent in env.layout.agents])
            if missing := [agent for agent in agents if str(agent) not in self._each]:
                raise ValueError(f"TorchPolicy has no module for {missing}. Give one for every agent.")
        if self.sampled and not env.layout.choices[env.layout.mask_of(agents)].any():
            raise ValueError(f"sampled=True samples discrete actions, and {list(agents)} have none. Leave it out.")
        super().bind(env, agents)
        self._functions = {agent: self.modules if self._each is None else self._each[str(agent)] for agent in agents}
        self._callers = {agent: self._caller_for(agent) for agent in agents}
        self._checks = [Check(each, self.layout, self.agents) for each in self._references()]
        self._owners = [owner for function in self._functions.values() for owner in owners_of(function)]
        self._left: Contents = []
        """What the modules would hold by now, had their changes to themselves not been undone."""
        self._left_by_references: Contents = []
        self._may_give_probabilities, self._batches = self.sampled, 0

    def _caller_for(self, agent: Any) -> Any:
        space = self.layout.observations[self.layout.index[agent]].space
        return Caller(self._functions[agent], space if self.shaped else None, self.batch_size)

    def _references(self) -> list[Reference]:
        return [] if self._reference is None else [self._reference]

    def act(self, obs: np.ndarray, legal: np.ndarray, memory: Any, key: Draws) -> tuple[np.ndarray, Any]:
        return self.act_for(np.ones(obs.shape[:2], bool), obs, legal, memory, key)

    def act_for(
        self, alive: np.ndarray, obs: np.ndarray, legal: np.ndarray, memory: Any, key: Draws
    ) -> tuple[np.ndarray, Any]:
        if self._may_give_probabilities:
            self._refuse_probabilities(obs, memory, key.again())
            self._may_give_probabilities = False
        self._batches += len(obs) > 1
        if len(obs) > 1 and self._batches.bit_count() == 1:  # at the first, second, fourth and so on
            self._refuse_mixing(obs, memory)
        scores, following = self.scores(obs, memory)
        if isinstance(memory, np.ndarray):  # an agent that joins late starts with no memory, as in a plain loop
            following = np.where(alive[:, :, None], following, memory)
        actions = self._actions(scores, legal, key if self.sampled else None)
        for check in self._checks:
            greedy = self._actions(scores, legal, None) if self.sampled else actions
            self._compare(check, Decision(key.origin[1], obs, legal, alive, memory, following, scores, greedy))
        return actions, following

    def unclipped(self, scores: np.ndarray, legal: np.ndarray, key: Draws | None) -> np.ndarray:
        return super().unclipped(scores, legal if self.applies_masks else np.ones_like(legal), key)

    def _actions(self, scores: np.ndarray, legal: np.ndarray, key: Draws | None) -> np.ndarray:
        return self.layout.clipped(self.unclipped(scores, legal, key))

    def _compare(self, check: Check, decision: Decision) -> None:
        if rows := check.rows(decision):
            modules = [each for each in (self.modules, *self._owners) if isinstance(each, torch.nn.Module)]
            weights = [weight for each in modules for weight in each.parameters()]
            # A GPU's convolutions round about as coarsely as half precision does.
            is_coarse = any(w.is_cuda or (w.is_floating_point() and w.element_size() < 4) for w in weights)
            with isolated(self._owners, False, self._left_by_references) as left, without_autocast(), plainly():
                check.compare(decision, rows, 2e-2 if is_coarse else 1e-4)
            self._left_by_references = left

    def _refuse_mixing(self, obs: np.ndarray, memory: Any) -> None:
        """A world's outputs must be the same alone, unless the modules draw random numbers, which hides that."""
        generators, together = global_generators(), self.scores(obs, memory)[0][-1:]
        alone = self.scores(obs[-1:], map_memory(lambda each: each[-1:], memory))[0]
        is_random = global_generators() != generators or torch.cuda.is_initialized()  # it may have drawn there
        restore_generators(generators)
        # The width of a batch changes the rounding, by up to 1 % in half precision.
        if not (is_random or np.allclose(alone, together, 0, 0.02 * np.abs(together[together > -1e30]).max() + 1e-4)):
            raise ValueError(
                "The module gives a world other outputs alone than in a batch, as with statistics over the batch or a "
                f"generator or state of its own. For the former, give batch_size=1. {_NO_STATE}"
            )

    def _refuse_probabilities(self, obs: np.ndarray, memory: Any, key: Draws) -> None:
        """A softmax would flatten probabilities. Logits may sum to 1 by chance, but not at nearby points too."""
        layout, suspects = self.layout, list(self.agents)
        for spread in (0, 0.1, 1, 1):
            nearby = np.where(
                layout.measured, (obs + spread * key.normal(*obs.shape[1:])).clip(layout.obs_low, layout.obs_high), obs
            )
            scores = self.scores(nearby, memory)[0]
            if not (suspects := [agent for agent in suspects if _are_probabilities(scores, layout, agent)]):
                return
        raise ValueError(
            f"The module of {suspects[0]!r} gives probabilities, and sampled=True takes logits. Leave out its softmax, "
            "or take the logarithm: TorchPolicy(lambda obs: module(obs).log(), sampled=True)."
        )

    def white_box(self, env: BatchedEnv, agents: Sequence[Any]) -> "TorchPolicy":
        twin = self.bound(env, agents)
        # An attack must refuse a team that it can only partly see into, and not leave the rest quietly unattacked.
        twin._opaque = not all(twin._has_gradient(agent) for agent in agents)
        return twin

    def _has_gradient(self, agent: Any) -> bool:
        layout = self.layout
        nearest_zero = np.zeros_like(layout.obs_low).clip(layout.obs_low, layout.obs_high)
        with torch.inference_mode(False), torch.enable_grad(), isolated(self._owners, True, []):
            obs = torch.from_numpy(nearest_zero[None]).requires_grad_()
            try:
                total = self._outputs_for([agent], obs, self.initial_memory(1))[0][:, layout.index[agent]].sum()
                return total.requires_grad and torch.autograd.grad(total, obs, allow_unused=True)[0] is not None
            except RuntimeError:  # some deployed forms refuse a gradient; any other error comes again in play
                return False

    def initial_memory(self, worlds: int) -> Any:
        # Double precision holds the memory of any module exactly.
        return np.zeros((worlds, len(self.layout.agents), self.memory_size)) if self.memory_size else None

    def outputs(self, obs: torch.Tensor, memory: np.ndarray | None) -> tuple[torch.Tensor, np.ndarray | None]:
        # Whatever a module caches or builds lazily in inference mode could never take part in a gradient.
        with torch.inference_mode(False), torch.set_grad_enabled(obs.requires_grad and not self._opaque):
            out, following, left = self._team_outputs(obs, memory, [])
            if self._left and not self._checks:  # a reference would show the same
                # A module may write to itself, as a cache or a log does, as long as its outputs do not depend on that.
                again, _, left = self._team_outputs(obs, memory, self._left)
                if not torch.equal(out.nan_to_num(), again.nan_to_num()):
                    raise ValueError(
                        f"The module changes itself when called, and then gives other outputs. {_NO_STATE}"
                    )
        self._left = left
        return out, following

    def _team_outputs(self, obs: torch.Tensor, memory: Any, resumed: Contents) -> tuple[torch.Tensor, Any, Contents]:
        # The modules that a function uses may only show themselves when they are called.
        watching = not all(isinstance(each, torch.nn.Module) for each in self._functions.values())
        with isolated(self._owners, watching, resumed) as left:
            out, following = self._outputs_for(self.agents, obs, memory)
        return out, following, left

    def _outputs_for(self, agents: Sequence[Any], obs: torch.Tensor, memory: Any) -> tuple[torch.Tensor, Any]:
        out = obs.new_zeros((*obs.shape[:2], self.layout.outputs), dtype=torch.float32)
        following = None if memory is None else memory.copy()
        for agent in agents:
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
            inputs.append(torch.from_numpy(memory[:, a].copy()))
            shape = (shape, (len(obs), self.memory_size))
        result = self._callers[agent](*inputs)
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
