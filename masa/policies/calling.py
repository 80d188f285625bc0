"""Giving a user's torch module its inputs in the shape, number, precision and place that it takes them in."""

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch.nn.functional import pad

from masa.policies.isolation import owners_of

Form = tuple[torch.device, torch.dtype]


def unflattened(space: Any, flat: torch.Tensor) -> Any:
    """Observations [N, D] in their own shape: a dict, a tuple, or a tensor [N, ...]. Discrete parts are integers."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = list(space.values() if isinstance(space, spaces.Dict) else space)
        values = map(unflattened, parts, flat.split([spaces.flatdim(part) for part in parts], dim=1))
        return dict(zip(space, values, strict=True)) if isinstance(space, spaces.Dict) else tuple(values)
    if isinstance(space, spaces.Discrete):
        return flat.argmax(dim=1) + int(space.start)
    if isinstance(space, spaces.MultiDiscrete):
        chosen = [each.argmax(dim=1) for each in flat.split(space.nvec.ravel().tolist(), dim=1)]
        return torch.stack(chosen, dim=1).reshape(-1, *space.shape) + torch.tensor(space.start, device=flat.device)
    return flat.reshape(-1, *space.shape)


def as_arrays(space: Any, flat: np.ndarray) -> Any:
    """`unflattened` for NumPy, on a copy."""
    return map_parts(torch.Tensor.numpy, unflattened(space, torch.tensor(flat)))


def map_parts(function: Callable[[Any], Any], obs: Any) -> Any:
    if isinstance(obs, dict):
        return {key: map_parts(function, each) for key, each in obs.items()}
    return tuple(map_parts(function, each) for each in obs) if isinstance(obs, tuple) else function(obs)


def _forms(function: Any) -> list[Form]:
    """The device and the precision that a module takes its inputs in, or those that a function might."""
    owner = getattr(function, "__self__", function)
    weights = itertools.chain(owner.parameters(), owner.buffers()) if isinstance(owner, torch.nn.Module) else ()
    own = next(([(each.device, each.dtype)] for each in weights if each.is_floating_point()), None)
    devices = map(torch.device, ["cpu", "cuda"][: 1 + torch.cuda.is_available()])
    return own or list(itertools.product(devices, [torch.float32, torch.float64, torch.bfloat16, torch.float16]))


def _batch_size(module: torch.nn.Module) -> int | None:
    """The number of rows that a deployed module must be given, if there is one."""
    # Dynamic quantisation takes its scale from the whole batch, so each world would sway the others.
    script = (
        str(module.inlined_graph) if isinstance(module, torch.jit.ScriptModule) and hasattr(module, "graph") else ""
    )
    if ".quantized.dynamic" in type(module).__module__ or "_dynamic(" in script or "aten::quantized_" in script:
        return 1
    if isinstance(module, torch.fx.GraphModule):  # torch.export keeps the example's size unless told otherwise
        sizes = [
            size for x in module.graph.find_nodes(op="placeholder") for size in getattr(x.meta.get("val"), "shape", ())
        ]
        return sizes[0] if sizes and isinstance(sizes[0], int) else None
    return None


class Caller:
    """Calls a module, or a function, on copies of flat observations [N, D] and of any memory [N, H].

    Args:
        space: The observations are unflattened into this space, if it is given.
        batch_size: How many rows each call must have. By default, what an exported or quantised module needs.
    """

    def __init__(self, function: Any, space: spaces.Space | None, batch_size: int | None) -> None:
        self.function, self.space = function, space
        self.forms = _forms(function)
        """The devices and precisions to try in turn. Once one has worked, the others are dropped."""
        modules = [part for each in owners_of(function) if isinstance(each, torch.nn.Module) for part in each.modules()]
        self.batch_size = batch_size or next(filter(None, map(_batch_size, modules)), None)
        hidden = torch.nn.RNNBase | torch.jit.ScriptModule | torch.fx.GraphModule
        self._may_recur = not isinstance(function, torch.nn.Module) or any(isinstance(x, hidden) for x in modules)

    def __call__(self, *inputs: torch.Tensor) -> Any:
        rows, size = len(inputs[0]), self.batch_size
        if size is None:
            return self._in_a_form(inputs)
        batches = zip(*(pad(each, (0, 0, 0, -rows % size)).split(size) for each in inputs), strict=True)
        results = [self._in_a_form(batch) for batch in batches]
        if isinstance(results[0], tuple):
            return tuple(torch.cat(each)[:rows] for each in zip(*results, strict=True))
        return torch.cat(results)[:rows]

    def _in_a_form(self, inputs: tuple[torch.Tensor, ...]) -> Any:
        errors = []
        for form in self.forms:
            obs, *memory = (each.to(*form, copy=True) for each in inputs)
            try:
                with plainly(without_cudnn=self._may_recur and obs.requires_grad):
                    result = self.function(obs if self.space is None else unflattened(self.space, obs), *memory)
            except RuntimeError as error:
                errors.append(error)
            else:
                self.forms = [form]
                return result
        raise errors[0]


@contextlib.contextmanager
def plainly(*, without_cudnn: bool = False) -> Iterator[None]:
    """Run compiled code as it was written. cuDNN's recurrent layers have no backward pass in evaluation mode."""
    with contextlib.ExitStack() as stack:
        # torch.compile would trace the hook that watches modules, and start again for each width of batch.
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if without_cudnn and torch.backends.cudnn.enabled:
            stack.callback(setattr, torch.backends.cudnn, "enabled", True)
            torch.backends.cudnn.enabled = False
        yield
