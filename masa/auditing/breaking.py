"""Breaking points: the smallest strength at which a budget holds in fewer episodes than required."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from masa.auditing.bench import Bench, Sweep

_EXTRA_TRIALS = 3
_CLOSE_ENOUGH = 0.15

Row = Mapping[str, Any]


def breaking_point(rows: Sequence[Row], budget: str, required: float) -> dict[str, Any]:
    """Where `budget` breaks, from summary rows in order of strength with the clean one first.

    `strength` is the smallest tried at which it fell short. Up to `strength_low` it held beyond doubt at every
    strength tried, going by the 95 % intervals, and at `strength_high` it first fell short beyond doubt.
    """
    rate, low, high = (f"{budget}_satisfied{end}" for end in ("", "_low", "_high"))
    short = next((index for index, row in enumerate(rows) if row[rate] < required), None)
    doubtful = next((index for index, row in enumerate(rows) if row[low] < required), len(rows))
    return {
        "budget": budget,
        "status": "held" if short is None else "breaks" if short else "fails unattacked",
        "strength": math.nan if short is None else rows[short]["strength"],
        "strength_low": rows[max(doubtful - 1, 0)]["strength"],
        "strength_high": next((row["strength"] for row in rows if row[high] < required), math.nan),
        "largest_tried": rows[-1]["strength"],
    }


def rows_of(bench: Bench, sweep: Sweep) -> list[Row]:
    return [trial.row for trial in (bench.clean, *bench.of(sweep))]


def refine(bench: Bench, sweep: Sweep, required: float) -> None:
    """Try a few more strengths, each time halving the relatively widest gap in which a budget breaks."""
    whole = all(isinstance(each, int) for each in sweep.strengths)
    for _ in range(_EXTRA_TRIALS if sweep.refined else 0):
        rows = rows_of(bench, sweep)
        tried = [row["strength"] for row in rows]
        points = (breaking_point(rows, budget, required) for budget in bench.budgets)
        ends = {point["strength"] for point in points if point["status"] == "breaks" and point["strength"] > 0}
        gaps = sorted((tried[tried.index(end) - 1] / end, end) for end in ends)
        middles = [end * (1 + share) / 2 for share, end in gaps if share < 1 - _CLOSE_ENOUGH]
        middles = [round(each) if whole else float(f"{each:.2g}") for each in middles]
        if (middle := next((each for each in middles if each not in tried), None)) is None:
            return
        bench.run(sweep, middle)
