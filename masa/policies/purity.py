"""Telling whether a plain function could remember earlier calls."""

import dis
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

_WRITES_OUTSIDE = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "IMPORT_NAME"}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def remembers_nothing(value: Any, seen: tuple[int, ...] = ()) -> bool:
    """True only for a constant, or a Python function that reaches nothing but constants, libraries and its like."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0] in ("math", "numpy", "scipy", "torch")
    if isinstance(value, tuple | frozenset):
        return all(remembers_nothing(each, seen) for each in value)
    if not isinstance(value, FunctionType):
        return value is None or isinstance(value, bool | int | float | str | range)
    if id(value) in seen:
        return True
    reached = [cell.cell_contents for cell in value.__closure__ or ()]
    reached += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values(), *vars(value).values()]
    for instruction in _instructions(value.__code__):
        name, operation = instruction.argval, instruction.opname
        if operation in _WRITES_OUTSIDE or (operation == "STORE_DEREF" and name in value.__code__.co_freevars):
            return False
        if operation == "LOAD_GLOBAL" and name in value.__globals__:
            reached.append(value.__globals__[name])
    return all(remembers_nothing(each, (*seen, id(value))) for each in reached)
