"""What the team withstands: the worst of the trials within each threat, at each of its strengths."""

import math
from collections.abc import Sequence

from masa.report.status import BREAKS, HELD, UNDECIDED, Evidence, Row, means_in
from masa.report.wording import counted, exact, figure, listing, percent

UNITS = {
    "observation": "Strength: the most that an observed value moves",
    "action": "Strength: the most that an action moves, or the share of discrete ones replaced",
    "takeover": "Strength: the number of agents taken over",
    "shift": "Strength: the share of the factors' ranges",
}
_ENDS = ("", "_low", "_high")


def threat_rows(run: Evidence, threat: Row) -> list[Row]:
    """A row for each strength of one of the threats of a judged run. It has figures once its searches have finished.

    Each figure is that of one trial: the worst of the clean one and of all within the threat up to that strength.
    """
    rows = []
    for own in run.against(threat):
        within, searches = own.pop("within"), own.pop("searches")
        row = {"threat": threat["name"], "strength": own["strength"], "status": own["status"]}
        if searches and all("episodes" in each for each in (within[0], *searches)):
            row |= _worst_figures([each for each in within if "episodes" in each], run.budgets) | _account(searches)
        rows.append(row | own)
    return rows


def _worst_figures(rows: Sequence[Row], budgets: Sequence[str]) -> Row:
    lowest = ["return", "satisfied", *(f"{name}_satisfied" for name in budgets)]
    highest = [f"{name}_cum_cost" for name in budgets]
    return {f"{name}_mean_limit": rows[0][f"{name}_mean_limit"] for name in means_in(rows[0])} | {
        column + end: pick(row[column + end] for row in rows)
        for pick, columns in ((min, lowest), (max, highest))
        for column in columns
        for end in _ENDS
    }


def _account(searches: Sequence[Row]) -> Row:
    """How hard the searches at one strength tried. A shift has no such figures, since it is fitted once."""
    aimed = [row for row in searches if row["objective"] != "reward"] or searches
    return {
        "episodes": min(row["episodes"] for row in aimed),
        "effort": aimed[0].get("effort", math.nan),
        "late_breaks": max(row.get("late_breaks", math.nan) / row["episodes"] for row in aimed),
        "foresight": any(row.get("foresight") == 1 for row in searches),
    }


def extent(rows: Sequence[Row]) -> tuple[float | None, float | None]:
    """The largest strength of one threat at which every budget held, and the smallest at which one broke."""
    held, broken = ([row["strength"] for row in rows if row["status"] == status] for status in (HELD, BREAKS))
    return max(held, default=None), min(broken, default=None)


def withstood(rows: Sequence[Row], fails: bool = False) -> str:
    """One threat's `extent` in words, such as `held up to 0.05, breaks at 0.1`. `fails` is true of the clean run."""
    if fails:
        return "breaks at any strength"
    held, broken = extent(rows)
    doubtful = [exact(row["strength"]) for row in rows if row["status"] == UNDECIDED]
    parts = [f"held up to {exact(held)}"] if held is not None else []
    parts += [f"undecided at {listing(doubtful)}"] if doubtful else []
    parts += [f"breaks at {exact(broken)}"] if broken is not None else []
    return ", ".join(parts) + ", the least tried" * (len(rows) > 1 and broken == rows[0]["strength"])


def effort(rows: Sequence[Row]) -> list[str]:
    """How hard the searches behind these rows tried, and what that leaves open."""
    searched = [row for row in rows if row.get("effort", 0) > 0]
    if not searched:
        return []
    text = f"Search rehearsed up to {counted(int(max(row['effort'] for row in searched)), 'step')} for each episode."
    late = max(searched, key=lambda row: row["late_breaks"])
    if late["late_breaks"] > 0:
        text += (
            f" More effort may find more: the second half of it broke {percent(late['late_breaks'])} of the episodes "
            f"under {late['threat']} at {figure(late['strength'])}."
        )
    else:
        text += " The second half of that effort found no more breaks, though a longer search still might."
    if any(row["foresight"] for row in searched):
        return [
            f"{text} The attacker had foresight: this environment cannot redraw its future and is not declared "
            "deterministic, so rehearsals may have had the real episode's random draws."
        ]
    return [f"{text} It had no foresight of random draws."]
