"""Showing that a function's result depends on its arguments alone.

A wrong yes mixes up episodes and a wrong no only costs time, so whatever is not understood here counts as state.
"""

import builtins
import dis
import functools
import math
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

_BUILTINS = """abs all any bool dict divmod enumerate filter float frozenset int isinstance iter len list map max min
    next pow print range reversed round set slice sorted str sum tuple zip AssertionError KeyError ValueError"""
_NUMPY = """all allclose any append arange argmax argmin argsort array asarray clip concatenate count_nonzero cross
    cumsum diff dot eye flatnonzero full full_like hstack interp isclose linspace max mean median min nonzero ones
    ones_like outer prod ravel reshape round select sort stack std sum take vstack where zeros zeros_like"""
_STATELESS = {
    id(each): each
    for each in (
        *(getattr(builtins, name) for name in _BUILTINS.split()),
        *(getattr(np, name) for name in _NUMPY.split()),
        *(each for name, each in vars(math).items() if not name.startswith("_")),
        *(each for each in vars(np).values() if isinstance(each, np.ufunc)),
        np.linalg.norm,
    )
}
_SCALARS = {type(None), bool, int, float, complex, str, bytes, range} | {np.dtype(c).type for c in "?bhilqBHILQefd"}

_WRITES = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR")
_UNTRACEABLE = ("IMPORT_NAME", "LOAD_BUILD_CLASS", "LOAD_NAME", "MATCH_CLASS")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
# These lead from harmless values to namespaces, frames, raw memory or files.
_INTERNALS = ("__", "gi_", "cr_", "ag_", "ctypes", "tofile", "dump")
_MARK, _UNDEFINED = "_masa_stateless", object()


def stateless(function: F) -> F:
    """Promise that a function's result depends on its arguments alone, so that many episodes can share it.

    Use it on a policy, a label function or a cost function that reads something which masa cannot show to be constant,
    such as a table of weights. It also takes a method, a class whose instances are called, or such an instance.
    """
    try:
        # The mark names what it is for, since functools.wraps would hand it on to a decorator that may keep state.
        setattr(function, _MARK, function)
    except AttributeError:  # as on a bound method
        return cast(F, stateless(functools.partial(function)))
    return function


def is_vouched_for(function: Any) -> bool:
    """Whether `stateless` has been applied to it, to the function behind it, or to its very class."""
    behind = (function, getattr(function, "__func__", None), type(function), type(function).__call__)
    return any(getattr(each, "__dict__", {}).get(_MARK, behind) is each for each in behind)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def attributes_read(function: Any) -> set[str]:
    """The names of the attributes that a function's own code reads, of whatever objects."""
    code = getattr(function, "__code__", None)
    return set() if code is None else {each.argval for each in _instructions(code) if each.opname in _ATTRIBUTES}


def _uses_self(method: MethodType) -> bool:
    code = method.__code__
    names = (each.argval if isinstance(each.argval, tuple) else (each.argval,) for each in _instructions(code))
    return not code.co_argcount or bool(code.co_freevars) or any(code.co_varnames[0] in each for each in names)


def _value(holder: Any, name: str) -> Any:
    """What a name stands for in a namespace, or in the cell of a closure."""
    if isinstance(holder, dict):
        return holder.get(name, vars(builtins).get(name, _UNDEFINED))
    try:
        return holder.cell_contents
    except ValueError:  # a variable that has not been assigned yet
        return _UNDEFINED


class Purity:
    """What the check finds of one function.

    It passes a Python function that reaches nothing but immutable values, arithmetic, and other such functions. The
    names through which it reaches them can still be given new values, which `rebound` notices.
    """

    def __init__(self, function: Any) -> None:
        self.names: list[tuple[Any, str, Any]] = []
        """The names through which it reaches outside values: each one's holder, itself, and what it stood for."""
        self._seen: set[int] = set()
        self.doubt = self._doubt(function, "is an object that can change")
        """Why the function may keep state, in words that follow "it", or None if it cannot."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle as None, so that the check is made again: a copied function may have other globals."""
        return type(None), ()

    def rebound(self) -> str | None:
        """A name that the function reads and that has another value by now, if there is one."""
        for holder, name, value in self.names:
            if _value(holder, name) is not value:
                return name
        return None

    def restore(self) -> None:
        """Give the names the values that they had when the check was made."""
        for holder, name, value in self.names:
            if isinstance(holder, dict):
                holder[name] = value
            else:
                holder.cell_contents = value

    def _doubt(self, value: Any, otherwise: str) -> str | None:
        # Exact types, since an instance of a subclass can carry attributes.
        kind = type(value)
        if kind in _SCALARS or id(value) in _STATELESS or id(value) in self._seen or is_vouched_for(value):
            return None
        if callable(value) and str(getattr(value, "__module__", "")).startswith("masa.envs.") and kind is not type:
            return None  # the functions that come with built-in environments read only their fixed settings
        if kind is FunctionType:
            self._seen.add(id(value))
            return self._doubt_of_code(value)
        if kind in (tuple, frozenset):
            parts = list(value)
        elif kind is functools.partial:
            parts = [value.func, *value.args, *value.keywords.values()]
        elif kind is MethodType and type(value.__func__) is FunctionType and not _uses_self(value):
            parts = [value.__func__]
        else:
            return None if kind is type and value in _SCALARS else otherwise
        return next(filter(None, (self._doubt(part, otherwise) for part in parts)), None)

    def _doubt_of_code(self, function: FunctionType) -> str | None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        reached, just_loaded = [("a default argument", each) for each in defaults], False
        for instruction in _instructions(function.__code__):
            name, operation = instruction.argval, instruction.opname
            if operation in _WRITES or (operation in ("STORE_DEREF", "DELETE_DEREF") and name in cells):
                return f"assigns to {name}"
            if operation in _UNTRACEABLE or (operation in _ATTRIBUTES and name.startswith(_INTERNALS)):
                return f"uses {name or 'a class'} in a way that cannot be followed"
            if operation == "LOAD_GLOBAL":
                reached.append(self._read(function.__globals__, name))
            elif operation == "LOAD_DEREF" and name in cells:
                reached.append(self._read(cells[name], name))
            elif operation in _ATTRIBUTES and just_loaded and type(reached[-1][1]) in (ModuleType, FunctionType):
                # A module is judged by the part that is used: np.argmax keeps nothing, and np.random does.
                reached.append(self._read(vars(reached.pop()[1]), name))
            else:
                just_loaded = False
                continue
            just_loaded = True
        reached += [(name, each) for name, each in vars(function).items() if name != "__wrapped__"]
        doubts = (self._doubt(value, f"reads {name}, which may change") for name, value in reached)
        return next(filter(None, doubts), None)

    def _read(self, holder: Any, name: str) -> tuple[str, Any]:
        value = _value(holder, name)
        if id(value) not in _STATELESS and type(value) is not ModuleType:
            self.names.append((holder, name, value))
        return name, value
