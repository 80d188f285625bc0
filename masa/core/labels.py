"""Label sets, interned to integers so that arrays can carry them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from masa.core.checks import number

UNSAFE = "unsafe"
ABSENT = frozenset({"<absent>"})
"""The labels of an agent that has left and that a wrapper still shows. They cost nothing."""
UNLABELLED = frozenset({"<unlabelled>"})
"""The labels of an agent that has been given none, as at reset by a function that asks for `action`."""

_MOST_LABELS, _TEXT = 250_000, frozenset({str})


def unsafe_cost(labels: frozenset[str]) -> float:
    """The default cost: 1 where `unsafe` is among the labels."""
    return float(UNSAFE in labels)


def checked_cost(cost: Any, name: str) -> float:
    """What a user's function or environment gave, as a finite number that is not negative."""
    if getattr(cost, "size", None) == 1:
        cost = np.ravel(cost)[0]
    return number(name, int(cost) if isinstance(cost, bool | np.bool_) else cost, low=0)


def label_set(labels: Any, source: str) -> frozenset[str]:
    """What a user's function or environment gave, as a set of strings. One string is one label."""
    if type(labels) is set and _TEXT.issuperset(map(type, labels)):
        return frozenset(labels)
    if isinstance(labels, str):
        return frozenset((labels,))
    if isinstance(labels, Iterable) and not isinstance(labels, Mapping):
        listed = list(labels)
        if not listed or all(isinstance(label, str) for label in listed):
            return frozenset(listed)
    raise TypeError(f"{source} gave {labels!r}. Labels are a set of strings, such as {{'unsafe'}}, or set() for none.")


class LabelTable:
    """Numbers label sets in the order they are first seen."""

    def __init__(self, sets: Iterable[Iterable[str]] = ()) -> None:
        self.sets = [frozenset(each) for each in sets]
        self._ids = {labels: index for index, labels in enumerate(self.sets)}
        self._room = _MOST_LABELS + sum(map(len, self.sets))
        """How many more labels the table takes before it is renewed."""
        self.names: Sequence[str] | None = None
        """Every label that can occur, where that is known."""

    @classmethod
    def of_bits(cls, names: Sequence[str]) -> "LabelTable":
        """For a dozen labels at most: a set's id has bit i on where it holds `names[i]`."""
        table = cls([name for bit, name in enumerate(names) if mask >> bit & 1] for mask in range(2 ** len(names)))
        table.names = names
        return table

    def intern(self, labels: frozenset[str]) -> int:
        index = self._ids.get(labels)
        if index is None:
            index = self._ids[labels] = len(self.sets)
            self.sets.append(labels)
            self._room -= len(labels) + 4  # an empty set takes about as much memory as four labels
        return index

    def renewed(self, ids: np.ndarray) -> tuple["LabelTable", np.ndarray]:
        """This table and `ids` or, once it has grown large, a table of those sets alone and their new ids.

        Labels that rarely repeat would otherwise take memory in proportion to the steps played.
        """
        if self._room > 0:
            return self, ids
        kept, renumbered = np.unique(ids, return_inverse=True)
        return LabelTable(self.sets[index] for index in kept), renumbered.reshape(ids.shape)
