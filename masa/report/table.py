"""The report as plain text."""

import io
import math
import textwrap
from collections.abc import Collection, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from masa.report import breaking, verdict
from masa.report.findings import Findings, worst_for
from masa.report.status import BREAKS, HELD, UNDECIDED, Row, measure
from masa.report.wording import exact, figure, level, printable, span

WIDTH = 100


def _weakest(found: Findings, rows: list[Row]) -> list[str]:
    """The name, the figure and the interval of the budget that fares worst in these rows."""
    row, name = found.lowest_held(rows)
    return [name, level(row, measure(row, name)), span(row, measure(row, name))]


def _worst_cells(found: Findings, rows: list[Row]) -> list[str]:
    row = worst_for("return", rows)
    half = row["return_high"] - row["return"]
    cells = [figure(row["return"]), "" if math.isnan(half) else figure(half, 2 if half < 99 else 3)]
    cells.append("n/a" if math.isnan(row["srr"]) else f"{round(row['srr'], 2) + 0.0:.2f}")
    return cells + _weakest(found, rows) if found.budgets else cells


def drawn(titles: Sequence[str], names: Collection[str], lines: Sequence[Sequence[str]]) -> list[str]:
    """A table's lines. The columns titled `names` hold words, and the others numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for title in titles:
        may_wrap = title in names and title != "Attack"
        table.add_column(title, justify="left" if title in names else "right", overflow="fold", no_wrap=not may_wrap)
    for line in lines:
        table.add_row(*(Text(printable(cell)) for cell in line[: len(titles)]))
    Console(file=(file := io.StringIO()), width=WIDTH, color_system=None, force_jupyter=False).print(table)
    return [line.rstrip() for line in file.getvalue().splitlines()]


def wrapped(paragraphs: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(printable(each), WIDTH, subsequent_indent="  ") for each in paragraphs)


def _table(found: Findings) -> list[str]:
    titles = ["Attack", "Up to", "Return", "+/-", "SRR"]
    titles += ["Weakest budget", "Held in", "Interval", "First break"] if found.budgets else []
    unattacked = {BREAKS: "unattacked", HELD: ""}.get(found.clean["verdict"], UNDECIDED)
    lines = [["none", "", *_worst_cells(found, [found.clean]), unattacked]]
    for attack in found.attacks:
        name = f"{attack.name} ({attack.objective})" if attack.objective else attack.name
        lines.append([name, exact(attack.largest), *_worst_cells(found, attack.rows)])
        if found.budgets:
            cell = breaking.summary(found, attack, list(found.budgets))
            words = {"fails": "unattacked", "breaks": cell.text.removeprefix("breaks ")}
            lines[-1].append(words.get(cell.kind, cell.kind))
    return drawn(titles, ("Attack", "Weakest budget"), lines)


def _threats(found: Findings) -> list[str]:
    titles = ["Threat", "Strength", "Return"]
    titles += ["Weakest budget", "Held in", "Interval", "Status"] if found.budgets else []
    lines = []
    for row in found.threat_rows:
        lines.append([row["threat"], exact(row["strength"]), figure(row["return"])])
        if found.budgets:
            lines[-1] += [*_weakest(found, [row]), row["status"]]
    return [*drawn(titles, ("Threat", "Weakest budget", "Status"), lines), ""] if lines else []


def text(found: Findings) -> str:
    """A row for each threat and strength, one for each attack and objective, and then the verdict."""
    title = (
        f"{found.environment['name']}, {verdict.episodes_text([found.evidence])} a trial. "
        "Each figure is the worst over the strengths tried."
    )
    return "\n".join([wrapped([title]), "", *_threats(found), *_table(found), "", wrapped(verdict.paragraphs(found))])
