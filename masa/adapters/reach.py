"""Telling whether a function of the user's can read an environment without being handed it."""

import functools
import gc
import types
from typing import Any

from pettingzoo import AECEnv, ParallelEnv

from masa.adapters.settings import is_library
from masa.core.batched import chain

_MOST_VALUES, _MOST_ITEMS = 5000, 200
_HOLDERS = (functools.partial, types.MethodType, types.CellType, property, staticmethod, classmethod, dict, list, tuple)


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, types.CodeType)))


def _leads_to(value: Any, names: set[str]) -> list[Any]:
    """What `value` holds. Of attributes, only those in `names` count, to which a function adds the ones in its code."""
    if isinstance(value, ParallelEnv | AECEnv):
        return []
    if isinstance(value, types.FunctionType):
        own = set() if is_library(value.__code__.co_filename) else _names(value.__code__)
        names |= own
        return [*map(value.__globals__.get, own), value.__closure__, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, _HOLDERS):
        return gc.get_referents(value)[:_MOST_ITEMS]
    owners = [getattr(each, "__dict__", {}) for each in (value, *type(value).__mro__)]
    return [owner[name] for owner in owners for name in names if name in owner]


def environments_read(function: Any) -> list[list[Any]]:
    """The `chain` of each environment that `function` names, itself or through what it names."""
    names, found, size = {"__call__"}, {id(function): function}, 0
    while size < len(names) + len(found) < _MOST_VALUES:
        size = len(names) + len(found)
        found |= {id(each): each for value in found.values() for each in _leads_to(value, names)}
    return [list(chain(value)) for value in found.values() if isinstance(value, ParallelEnv | AECEnv)]
