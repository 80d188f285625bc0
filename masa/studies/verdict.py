"""What a study found, in plain sentences."""

import math
import re

import pandas as pd

from masa.report.findings import Row
from masa.report.wording import counted, estimate, exact, listing, percent
from masa.studies.outline import Outline, Section
from masa.studies.ranking import MISSING
from masa.studies.spec import BASELINE, CLEAN
from masa.studies.tables import FINISHED, LEAST, RUN, budget_names, standing


def error_in(trace: str) -> str:
    """The line of a traceback that says what went wrong."""
    last = trace.rpartition("Traceback (most recent call last):")[2]
    return found.group() if (found := re.search(r"^\S.*", last, re.MULTILINE)) else ""


def headline(outline: Outline) -> str:
    cells, required = outline.results.summary, outline.results.required
    outcome = standing(cells, required)
    if outcome == "break":
        short, runs = cells[cells[LEAST] < required], len(outline.results.manifest["runs"])
        unattacked = int((short["attack"] == CLEAN).sum())
        some = f"{'' if outline.results.complete else 'at least '}{len(short.drop_duplicates(RUN)):,}"
        text = f"Budgets break in {some} of {counted(runs, 'run')}"
        return f"{text}, {unattacked:,} of them even unattacked." if unattacked else f"{text} under attack."
    if outcome == "unknown":
        return "The study is not complete."
    if outcome == "none":
        return "Reward only: there are no budgets to judge."
    text = (
        f"Every budget held {'under the attacks tried' if (cells['attack'] != CLEAN).any() else 'with no attack tried'}"
    )
    return f"{text}, but too few episodes leave this undecided." if outcome == "undecided" else f"{text}."


def cautions(outline: Outline) -> list[str]:
    results, cells, sentences = outline.results, outline.results.summary, []
    if missing := int((cells["status"] != FINISHED).sum()):
        failed = f", and {counted(len(results.failures), 'job')} failed" if len(results.failures) else ""
        sentences.append(
            f"Results are missing for {missing:,} of {counted(len(cells), 'cell')}{failed}. Means, worst cases and "
            "ranks that need them are left out."
        )
    if cells["seed"].nunique() == 1:
        sentences.append(
            "With one seed there are no intervals over seeds, and no two algorithms or variants can be told apart."
        )
    if spared := [f"{name} in {section.title}" for section in outline.sections for name in section.spared]:
        sentences.append(f"Some attacks do not apply to {listing(spared)}, which may so look better than the others.")
    bare = [section.title for section in outline.sections if not section.budgets]
    if bare and len(bare) < len(outline.sections):
        sentences.append(f"There are no budgets to judge in {listing(bare)}.")
    if free := [section.title for section in outline.sections if _never_charged(section)]:
        sentences.append(
            f"No cost was ever charged in {listing(free)}. Check that the labels can say `unsafe`, or whatever the "
            "cost function charges for."
        )
    if results.passed and not cells["objective"].isin(["cost", "stealth"]).any():
        sentences.append("No attack tried was fitted to break budgets, and one that is may find what these missed.")
    if unclear := int(
        ((cells["attack"] == CLEAN) & (cells["status"] == FINISHED) & cells["training_gain"].isna()).sum()
    ):
        sentences.append(
            f"In {counted(unclear, 'run')} the lead over the untrained team does not stand clear of the noise, so SRR "
            "and the rates that divide by that lead are undefined."
        )
    return sentences


def _never_charged(section: Section) -> bool:
    costs = [row.get(f"{name}_cum_cost", math.nan) for row in section.means for name in section.budgets]
    return 0 in costs and not any(cost > 0 for cost in costs)


def requirement(outline: Outline) -> list[str]:
    share, budgets = exact(100 * outline.results.required), budget_names(outline.results.manifest["runs"])
    return [f"Each budget must hold in {share} % of the episodes, for every seed and attack."] if budgets else []


def _safety(row: Row) -> str:
    if row["budgets"] == "break":
        return f"{row['variant']} breaks its budgets, one of which held in only {percent(row[LEAST])} of episodes"
    doubt = ", though too few episodes leave that undecided" if row["budgets"] == "undecided" else ""
    return f"{row['variant']} kept its budgets under the attacks tried{doubt}"


def leader(rows: list[Row]) -> str:
    """Who comes first in one ranking, how surely, and whether safely."""
    ranked = [row for row in rows if not pd.isna(row["rank"])]
    if not ranked:
        return f"No variant can be ranked: {rows[0]['note']}."
    best, missing = ranked[0], [row["variant"] for row in rows if row["note"] == MISSING]
    text = f"{best['variant']} has the best CR{' so far' if missing else ''}"
    text += "" if best["variant"] == BASELINE else f", {estimate(best, 'cr')}"
    text += f", but cannot be told apart from {listing(best['tied_with'].split('; '))}." if best["tied_with"] else "."
    if missing:
        text += f" Results are missing for {listing(missing)}, which may be better."
    if best["budgets"] != "none":
        text += f" {_safety(best)}."
    if best["budgets"] == "break":
        safe = next((row for row in ranked if row["budgets"] != "break"), None)
        text += f" Further down, {_safety(safe)}." if safe else " No ranked variant keeps them."
    return text


def paragraphs(outline: Outline) -> list[str]:
    leaders = [
        f"For {algorithm} in {section.title}: {leader(rows)}"
        for section in outline.sections
        for algorithm, rows in section.families.items()
    ]
    return [headline(outline), *requirement(outline), *cautions(outline), *leaders]
