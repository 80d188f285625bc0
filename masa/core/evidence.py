"""What label and cost functions are shown of a step, with NaN kept from them.

Every comparison with NaN is false, so a simulator that has blown up would otherwise look safe.
"""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

_DEPTH = 8


def holds_nan(value: Any, attributes: Collection[str] = (), depth: int = _DEPTH) -> bool:
    """Whether a number, an array or a container holds NaN. Of other objects, only these `attributes` count."""
    if isinstance(value, float):
        return value != value
    if isinstance(value, str | int | None) or not depth:
        return False
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return bool(np.count_nonzero(value != value))
    if hasattr(type(value), "isnan"):  # a tensor
        return bool(value.isnan().any())
    if isinstance(value, Mapping):
        parts: Any = value.values()
    elif isinstance(value, np.ndarray | list | tuple | set):
        parts = value.flat if isinstance(value, np.ndarray) else value
    elif isinstance(value, SimpleNamespace) or (dataclasses.is_dataclass(value) and not attributes):
        parts = getattr(value, "__dict__", {}).values()
    else:
        parts = [each for name, each in getattr(value, "__dict__", {}).items() if name in attributes]
    return any(holds_nan(part, attributes, depth - 1) for part in parts)


def screened(value: Any, what: str, attributes: Collection[str] = ()) -> Any:
    """`value` if it holds no NaN. A dict that holds some is refused only where that entry is read."""
    if not holds_nan(value, attributes):
        return value
    if isinstance(value, Mapping):
        return _Screened(value, what, attributes)
    raise ValueError(
        f"{what} holds NaN, so it cannot be labelled or charged: every comparison with it would look safe. Where a "
        "value is missing on purpose, use None or infinity."
    )


class _Screened(Mapping[Any, Any]):
    def __init__(self, entries: Mapping[Any, Any], what: str, attributes: Collection[str]) -> None:
        self._entries, self._what, self._attributes = entries, what, attributes

    def __getitem__(self, key: Any) -> Any:
        return screened(self._entries[key], f"{self._what}, under {key!r},", self._attributes)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
