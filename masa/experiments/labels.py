"""Counting the labels that episodes meet. One that a cost function misspells shows as costing nothing."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from masa.core.labels import ABSENT, UNLABELLED, LabelTable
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
    """Watches a list of episodes being played `parts` times over, and counts the labels of each part.

    An episode that is played yet again, to check it, does not count. Many steps are counted at once, since counting
    each alone would slow a single world down.
    """

    def __init__(self, parts: int) -> None:
        self._counts: list[Counts] = [{} for _ in range(parts)]
        self.labelled = [0.0] * parts
        """The steps of single agents that were given labels, even if none, as of the last `counts()`."""
        self._begun: Counter[int] = Counter()
        self._parts = np.zeros(0, np.int64)
        """[W] the part that each world is playing."""
        self._table: LabelTable | None = None
        self._waiting: list[tuple[np.ndarray, ...]] = []

    def __call__(self, step: Step, before: Step | None) -> None:
        if step.labels is None or step.cost is None:
            return
        if step.label_table is not self._table or len(self._waiting) * (step.labels.size + 100) > _BUFFERED:
            self.counts()
            self._table = step.label_table
        present = step.present
        if before is None:  # a reset of some worlds shows the latest step of the others again
            present, self._parts = present & (step.t == 0)[:, None], np.resize(self._parts, len(step.t))
            for world, seed in zip(np.flatnonzero(step.t == 0).tolist(), step.seeds[step.t == 0].tolist(), strict=True):
                self._parts[world] = self._begun[seed]
                self._begun[seed] += 1
        self._waiting.append((step.labels, step.cost, present, self._parts))

    def counts(self) -> list[Counts]:
        if self._waiting and self._table:
            ids, cost, present, parts = map(np.concatenate, zip(*self._waiting, strict=True))
            size = len(self._table.sets)
            bins = (ids + size * parts[:, None])[present]
            steps, costs = np.bincount(bins), np.bincount(bins, cost[present])
            met = np.flatnonzero(steps)
            for part, before in enumerate(self._counts):
                own = [(self._table.sets[i % size], [int(steps[i]), float(costs[i])]) for i in met[met // size == part]]
                self.labelled[part] += sum(n[0] for labels, n in own if labels not in (ABSENT, UNLABELLED))
                self._counts[part] = merged(
                    [before, *(dict.fromkeys(labels - ABSENT - UNLABELLED, n) for labels, n in own)]
                )
            self._waiting.clear()
        return self._counts
