"""A record of how a stack was built, for saved results."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def _simple(value: Any) -> Any:
    """`value` as JSON, by way of its `described_as` if it has one, or its name where it has no such form."""
    if hasattr(type(value), "described_as") and not isinstance(value, type):
        return _simple(value.described_as)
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
        self._arguments_given = described(dict(zip(names, args, strict=False)) | kwargs)

    return recording


def described(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that were given, as JSON."""
    return {
        name: _simple(value)
        for name, value in arguments.items()
        if name not in ("env", "budgets") and value is not None
    }
