"""Breaking points: the smallest strength at which a budget holds in fewer episodes than required."""

from masa.auditing.bench import Bench, Sweep
from masa.report.breaking import breaking_point
from masa.report.status import Row

_EXTRA_TRIALS = 3
_CLOSE_ENOUGH = 0.15


def rows_of(bench: Bench, sweep: Sweep) -> list[Row]:
    return [trial.row for trial in (bench.clean, *bench.of(sweep))]


def refine(bench: Bench, sweep: Sweep, required: float) -> None:
    """Try a few more strengths, each time halving the relatively widest gap in which a budget breaks."""
    whole = all(isinstance(each, int) for each in sweep.strengths)
    for _ in range(_EXTRA_TRIALS if sweep.refined else 0):
        bench.settle()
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
