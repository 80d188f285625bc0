"""Telling whether a plain function could remember earlier calls.

A wrong yes mixes up episodes and a wrong no only costs time, so whatever is not listed here counts as remembering.
"""

import builtins
import dis
import math
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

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

_REACHES_OUTSIDE = {
    *("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"),
    *("IMPORT_NAME", "LOAD_BUILD_CLASS", "LOAD_NAME", "MATCH_CLASS"),
}
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
# These lead from harmless values to namespaces, frames, raw memory or files.
_INTERNALS = ("_", "gi_", "cr_", "ag_", "ctypes", "tofile", "dump")
_UNKNOWN = object()


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _reached(function: FunctionType) -> list[Any]:
    """Every outside value that the function's own code can touch, with `_UNKNOWN` for anything untraceable."""
    try:
        closure = dict(
            zip(function.__code__.co_freevars, (c.cell_contents for c in function.__closure__ or ()), strict=True)
        )
    except ValueError:  # a variable that has not been assigned yet
        return [_UNKNOWN]
    reached = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values(), *vars(function).values()]
    just_loaded = False
    for instruction in _instructions(function.__code__):
        name, operation = instruction.argval, instruction.opname
        if (
            operation in _REACHES_OUTSIDE
            or (operation in ("STORE_DEREF", "DELETE_DEREF") and name in closure)
            or (operation in _ATTRIBUTES and name.startswith(_INTERNALS))
        ):
            return [_UNKNOWN]
        if operation == "LOAD_GLOBAL":
            reached.append(function.__globals__.get(name, vars(builtins).get(name, _UNKNOWN)))
        elif operation == "LOAD_DEREF" and name in closure:
            reached.append(closure[name])
        elif operation in _ATTRIBUTES and just_loaded and type(reached[-1]) is ModuleType:
            # A library is judged by the part that is used: np.argmax keeps nothing, and np.random does.
            module = reached.pop()
            reached.append(vars(module).get(name, _UNKNOWN) if module in (math, np, np.linalg) else _UNKNOWN)
        else:
            just_loaded = False
            continue
        just_loaded = True
    return reached


def remembers_nothing(value: Any, seen: tuple[int, ...] = ()) -> bool:
    """True only for a constant, or a Python function that reaches nothing but constants, arithmetic and its like."""
    # Exact types, since an instance of a subclass can carry attributes.
    if type(value) in _SCALARS or id(value) in _STATELESS or id(value) in seen:
        return True
    if type(value) is type:
        return value in _SCALARS
    if type(value) in (tuple, frozenset):
        return all(remembers_nothing(each, seen) for each in value)
    return type(value) is FunctionType and all(remembers_nothing(each, (*seen, id(value))) for each in _reached(value))
