"""What a program has set on modules and classes, which a worker that imports them afresh would not see."""

import argparse
import io
import sys
import sysconfig
import types
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

import cloudpickle
import numpy as np

from masa.core.batched import chain

OURS = Path(__file__).parents[1]
_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_DEPTH = 5


def is_library(file: str) -> bool:
    return any(map(Path(file).is_relative_to, [OURS, *_LIBRARIES]))


def is_users(file: str) -> bool:
    return Path(file).is_file() and not is_library(file)


def modules_behind(env: Any) -> set[str]:
    """The user's own modules that are loaded, and those that define the parts of `env`."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    defining = {kind.__module__ for part in chain(env) for kind in type(part).__mro__} - sys.stdlib_module_names
    return {name for name, file in files.items() if file and (name in defining or is_users(file))} - {"__main__"}


def settings_of(modules: Iterable[str]) -> dict[str, Any]:
    """The globals of these modules and the attributes of their classes, in a form that compares between processes."""
    names = set(modules)
    return {name: _attributes(sys.modules[name], names, _DEPTH) for name in names if name in sys.modules}


def _attributes(owner: Any, modules: set[str], depth: int) -> dict[str, Any]:
    return {
        name: _summary(value, modules, depth - 1)
        for name, value in getattr(owner, "__dict__", {}).items()
        if not isinstance(value, types.ModuleType) and (callable(value) or not name.startswith("__"))
    }


def _summary(value: Any, modules: set[str], depth: int) -> Any:
    if isinstance(value, int | float | str | bytes | np.generic | PurePath):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.shape, zlib.crc32(value.tobytes())
    if isinstance(value, types.FunctionType):
        return value.__module__, value.__qualname__, value.__code__.co_firstlineno
    kind = value if isinstance(value, type) else type(value)
    if depth and isinstance(value, dict):
        return [(_summary(key, modules, 0), _summary(each, modules, depth - 1)) for key, each in value.items()]
    if depth and isinstance(value, list | tuple | set | frozenset):
        parts = [_summary(each, modules, depth - 1) for each in value]
        return parts if isinstance(value, list | tuple) else sorted(map(repr, parts))
    if depth and (kind.__module__ in modules or kind in (types.SimpleNamespace, argparse.Namespace)):
        return _attributes(value, modules, depth)
    return kind.__qualname__


def single_values(summary: Any, path: str = "") -> dict[str, str]:
    """The numbers, texts and arrays in `settings_of`, by their dotted names. Lists are left out: most are logs."""
    if isinstance(summary, str | tuple):
        return {path: str(summary)}
    pairs = summary.items() if isinstance(summary, dict) else summary
    named = [pair for pair in pairs if isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[0], str)]
    return {key: value for name, each in named for key, value in single_values(each, f"{path}.{name}").items()}


def sent_and_kept(make: Any, env: Any) -> tuple[bytes, bool]:
    """`make` as a worker gets it, with the script's globals that it reads, and whether it keeps a part of `env`."""
    parts, kept = {id(part) for part in chain(env)}, []

    class Watchful(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if id(value) in parts:
                kept.append(value)
                return 0
            return None

    Watchful(sent := io.BytesIO()).dump(make)
    return sent.getvalue(), bool(kept)


def is_global(env: Any) -> bool:
    """Whether a module of the user's holds a part of `env` under a name."""
    parts = {id(part) for part in chain(env)}
    return any(id(value) in parts for name in modules_behind(env) for value in vars(sys.modules[name]).values())
