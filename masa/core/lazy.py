"""Imports put off until first use, so that stepping an environment does not wait for torch."""

import ast
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any


def typed_names(package: str) -> dict[str, str]:
    """Each name that `package` imports under `if TYPE_CHECKING:`, with the module that it comes from."""
    statements = ast.parse(inspect.getsource(sys.modules[package])).body
    (block,) = (each.body for each in statements if isinstance(each, ast.If))
    return {alias.name: str(each.module) for each in block if isinstance(each, ast.ImportFrom) for alias in each.names}


def exports(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A module-level `__getattr__` that finds each name in the module that `homes` gives for it."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(homes[name])
        return module if homes[name] == f"{package}.{name}" else getattr(module, name)

    return find
