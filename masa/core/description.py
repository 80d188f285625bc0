"""What a stack, or any other object, was made from: as a record for saved results, and as live values."""

import copyreg
import functools
import inspect
import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

_GENERATORS = random.Random | np.random.Generator | np.random.RandomState


def _simple(value: Any) -> Any:
    """`value` as JSON, by way of its `described_as` if it has one, or its name where it has no such form."""
    if hasattr(type(value), "described_as") and not isinstance(value, type):
        return _simple(value.described_as)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":  # in one go, since a recorded attack has millions
        entries = value.astype(object)
        entries[np.isnan(value)], entries[value == np.inf], entries[value == -np.inf] = "nan", "inf", "-inf"
        return entries.tolist()
    if isinstance(value, np.generic | np.ndarray):
        return _simple(value.tolist())
    if value is None or isinstance(value, bool | int | str) or (isinstance(value, float) and np.isfinite(value)):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return {str(key): _simple(each) for key, each in value.items()}
    if isinstance(value, functools.partial):
        return {"function": _simple(value.func), **_simple(value.keywords)}
    if isinstance(value, set | frozenset):
        return sorted(map(_simple, value), key=repr)
    if isinstance(value, list | tuple):
        return [_simple(each) for each in value]
    return repr(value) if isinstance(value, range | float) else getattr(value, "__name__", type(value).__name__)


def records_arguments(constructor: Callable[..., None]) -> Callable[..., None]:
    """Make a constructor keep what it was called with for `BatchedEnv.describe`."""
    names = list(inspect.signature(constructor).parameters)[1:]

    @functools.wraps(constructor)
    def recording(self: Any, *args: Any, **kwargs: Any) -> None:
        constructor(self, *args, **kwargs)
        # The outermost constructor returns last, so its arguments are the ones that stay.
        given = dict(zip(names, args, strict=False)) | kwargs
        self._arguments_given = described(given)
        self._arguments = {
            name: list(value) if isinstance(value, KeysView | ValuesView) else value
            for name, value in given.items()
            if name in self._arguments_given and not isinstance(value, Iterator)  # which would not pickle
        }

    return recording


def described(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that were given, as JSON."""
    return {
        name: _simple(value)
        for name, value in arguments.items()
        if name not in ("env", "budgets") and value is not None
    }


def own_arguments(layers: Iterable[Any]) -> dict[str, Any]:
    """The numbers and texts that somebody's environment keeps under the names of its constructor's parameters."""
    foreign = [layer for layer in layers if not hasattr(type(layer), "reset_batch") and hasattr(layer, "__dict__")]
    kept = {name: vars(each).get(name) for each in foreign for name in inspect.signature(each.__init__).parameters}
    plain = {name: each for name, each in kept.items() if isinstance(each, int | float | str | os.PathLike | np.number)}
    return described(plain)


def contents(value: Any) -> tuple[dict[str, Any], tuple[Any, ...]]:
    """The values that decide how an object behaves, apart from its class: the named ones, and the others."""
    kind, own = type(value), getattr(value, "__dict__", {})
    if hasattr(kind, "reset_batch") and hasattr(kind, "describe"):
        # A layer is known by its arguments, since playing changes what it holds. A user's instance, by its state.
        arguments = own.get("_arguments", {})
        inner = own.get("inner", own.get("env"))
        if "make" in arguments and "make" in own:  # the user may have changed a setting of the one that was made
            inner = type(inner), own_arguments([inner, own["env"].unwrapped])
        return arguments | {"budgets": value.budgets, "teams": [*value.teams.items()]}, (repr(sorted(arguments)), inner)
    if hasattr(kind, "described_as"):
        return {}, (value.described_as,)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        content = b"" if value.is_meta else value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
        return {}, (repr((value.dtype, value.shape)).encode(), content)
    if isinstance(value, property | functools.cached_property):
        return {}, tuple(getattr(value, name, None) for name in ("fget", "fset", "func"))
    if kind.__module__.partition(".")[0] in ("builtins", "functools", "numba") and hasattr(value, "__wrapped__"):
        return {}, (value.__wrapped__,)
    if isinstance(value, _GENERATORS):
        return {}, ()
    # What pickle would store, though nothing is pickled.
    reduced = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return {}, (reduced.encode(),)
    _, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    rest = (arguments, list(items or ()), dict(pairs or ()))
    if not isinstance(state, dict):
        return {}, (*rest, state)
    # Caches and random generators come into being on first use, and say nothing of how the object was set up.
    cached = [name for name in state if isinstance(getattr(kind, name, None), functools.cached_property)]
    unset = [name for name, each in state.items() if each is None or isinstance(each, _GENERATORS)]
    return {name: each for name, each in state.items() if name not in cached + unset}, rest
