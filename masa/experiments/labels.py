"""Counting the labels that episodes meet. One that a cost function misspells shows as costing nothing."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from masa.core.labels import ABSENT, LabelTable
from masa.core.step import Step

Counts = dict[str, list[float]]
"""For each label: the steps of single agents that had it, and the summed cost of those steps."""

_MOST_LABELS, _BUFFERED = 100, 200_000


def merged(parts: Iterable[Mapping[str, Sequence[float]]]) -> Counts:
    """The sums, for as many labels as a page can show: those that cost most, and then those met most often."""
    total: Counts = {}
    for part in parts:
        for label, (steps, cost) in part.items():
            before = total.get(label, (0, 0.0))
            total[label] = [before[0] + steps, before[1] + cost]
    return dict(sorted(total.items(), key=lambda item: (-item[1][1], -item[1][0], item[0]))[:_MOST_LABELS])


def labels_of(records: Iterable[Mapping[str, Any]]) -> Counts:
    """Over all that these trials played."""
    return merged(record.get(name, {}) for record in records for name in ("labels", "random_labels"))


class LabelCounter:
    """Watches play. It counts many steps at once, since counting each alone would slow a single world down."""

    def __init__(self) -> None:
        self._counts: Counts = {}
        self._table: LabelTable | None = None
        self._waiting: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def __call__(self, step: Step, before: Step | None) -> None:
        if step.labels is None or step.cost is None:
            return
        if step.label_table is not self._table or len(self._waiting) * (step.labels.size + 100) > _BUFFERED:
            self.counts()
            self._table = step.label_table
        # A reset of some worlds shows the latest step of the others again.
        present = step.present if before else step.present & (step.t == 0)[:, None]
        self._waiting.append((step.labels, step.cost, present))

    def counts(self) -> Counts:
        if self._waiting and self._table:
            ids, cost, present = map(np.concatenate, zip(*self._waiting, strict=True))
            steps, costs = np.bincount(ids[present]), np.bincount(ids[present], cost[present])
            sets = ((self._table.sets[i], [int(steps[i]), float(costs[i])]) for i in np.flatnonzero(steps))
            self._counts = merged([self._counts, *(dict.fromkeys(labels - ABSENT, own) for labels, own in sets)])
            self._waiting.clear()
        return self._counts
