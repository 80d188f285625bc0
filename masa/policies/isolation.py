"""Calling a user's torch modules in evaluation mode, and undoing whatever that changes in them."""

import contextlib
import copy
import functools
import inspect
import operator
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

Contents = list[tuple[Any, Any]]
"""Tensors, arrays and containers, each with a copy of what it held at some moment."""

_HOOKS = frozenset(name for name in vars(torch.nn.Module()) if "hook" in name)


def owners_of(function: Any) -> list[Any]:
    """The modules and other callable objects that a function is, belongs to, or names."""
    if isinstance(function, functools.partial):
        return [
            each for part in (function.func, *function.args, *function.keywords.values()) for each in owners_of(part)
        ]
    named = [function]
    if inspect.isfunction(function):
        named = [each for scope in inspect.getclosurevars(function)[:2] for each in scope.values()]
    owners = (each.__self__ if inspect.ismethod(each) else each for each in named if callable(each))
    return [each for each in owners if not (inspect.isroutine(each) or inspect.isclass(each))]


def _copy(thing: Any) -> Any:
    return thing.detach().clone() if isinstance(thing, torch.Tensor) else copy.copy(thing)


def _holds(thing: Any, held: Any) -> bool:
    if isinstance(thing, torch.Tensor):
        return torch.equal(thing, held)
    if isinstance(thing, np.ndarray):
        return thing.tobytes() == held.tobytes()
    now, then = (thing.values(), held.values()) if isinstance(thing, dict) else (thing, held)
    return len(now) == len(then) and all(map(operator.is_, now, then))


def _put(thing: Any, held: Any) -> None:
    if isinstance(thing, torch.Tensor):
        thing.data = held
    elif isinstance(thing, np.ndarray):
        thing[...] = held
    else:
        thing.clear()
        (thing.update if isinstance(thing, dict | set) else thing.extend)(held)


def _save(thing: Any, saved: dict[int, tuple[Any, Any]], depth: int) -> None:
    """Copy what `thing` holds and, to this depth, what its parts hold. Other modules are saved in their own turn."""
    if isinstance(thing, torch.Tensor | np.ndarray | dict | set | list | deque):
        is_opaque = isinstance(thing, torch.Tensor) and (thing.is_meta or thing.layout != torch.strided)
        if id(thing) not in saved and not is_opaque:
            saved[id(thing)] = thing, _copy(thing)
    elif hasattr(thing, "__dict__") and not (isinstance(thing, torch.nn.Module | type) or inspect.ismodule(thing)):
        _save(vars(thing), saved, depth)
    if depth and isinstance(thing, dict | list | tuple):
        for part in [each for key, each in thing.items() if key not in _HOOKS] if isinstance(thing, dict) else thing:
            _save(part, saved, depth - 1)


@contextlib.contextmanager
def isolated(owners: list[Any], watching: bool, resumed: Contents) -> Iterator[Contents]:
    """Run a block from the state `resumed`, then put everything back, and list what the block had left different.

    Dropout and batch statistics are off in it. With `watching`, that covers any module that it calls.
    """
    saved: dict[int, tuple[Any, Any]] = {}
    met: set[int] = set()
    switched, thread = [], threading.get_ident()

    def enter(root: Any, _: Any = None) -> None:
        if id(root) in met or threading.get_ident() != thread:
            return
        modules = [each for each in root.modules() if id(each) not in met]
        training = [each for each in modules if getattr(each, "training", False)]  # a frozen script has no flag
        switched.extend(training)
        met.update(map(id, modules))
        for module in training:
            module.training = False
        for module in modules:
            # A lazy module makes its weights at its first call, and has none to go back to.
            weights = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
            for part in [] if any(map(torch.nn.parameter.is_lazy, weights)) else [vars(module), *weights]:
                _save(part, saved, 2)
        for module in training:
            if type(module).train is not torch.nn.Module.train:
                module.eval()
            module.training = False

    left: Contents = []
    try:
        for owner in owners:
            enter(owner) if isinstance(owner, torch.nn.Module) else _save(owner, saved, 2)
        for thing, held in resumed:
            _save(thing, saved, 0)
            _put(thing, held)
        with torch.nn.modules.module.register_module_forward_pre_hook(enter) if watching else contextlib.nullcontext():
            yield left
    finally:
        for thing, held in saved.values():
            if not _holds(thing, held):
                left.append((thing, _copy(thing)))
                _put(thing, held)
        for module in switched:
            module.training = True
