"""The report as plain text."""

import io
import math
import textwrap

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from masa.report import verdict
from masa.report.breaking import BreakingPoints
from masa.report.findings import Findings, Row
from masa.report.wording import counted, exact, figure, percent, printable

WIDTH = 100


def _worst_cells(found: Findings, rows: list[Row]) -> list[str]:
    row = found.lowest_return(rows)
    half = row["return_high"] - row["return"]
    cells = [figure(row["return"]), "" if math.isnan(half) else figure(half, 2 if half < 99 else 3)]
    cells.append("n/a" if math.isnan(row["srr"]) else f"{round(row['srr'], 2) + 0.0:.2f}")
    if found.budgets:
        row, name = found.lowest_held(rows)
        cells += [name, percent(row[f"{name}_satisfied"])]
    return cells


def _table(found: Findings) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    titles = ["Attack", "Up to", "Return", "+/-", "SRR"]
    for title in titles + (["Weakest budget", "Held in", "First break"] if found.budgets else []):
        is_name = title in ("Attack", "Weakest budget")
        table.add_column(title, justify="left" if is_name else "right", overflow="fold", no_wrap=not is_name)
    failing, points = found.short([found.clean]), BreakingPoints(found)
    lines = [["none", "", *_worst_cells(found, [found.clean]), "unattacked" if failing else ""]]
    for attack in found.attacks:
        name = f"{attack.name} ({attack.objective})" if attack.objective else attack.name
        lines.append([name, exact(attack.largest), *_worst_cells(found, attack.rows)])
        if found.budgets:
            cell = points.cell(attack, list(found.budgets))
            words = {"fails": "unattacked", "breaks": cell.text.removeprefix("breaks ")}
            lines[-1].append(words.get(cell.kind, cell.kind))
    for line in lines:
        table.add_row(*(Text(printable(cell)) for cell in line[: len(table.columns)]))
    return table


def text(found: Findings) -> str:
    """A row for each attack and objective, and then the verdict."""
    console = Console(file=(drawn := io.StringIO()), width=WIDTH, color_system=None, force_jupyter=False)
    console.print(_table(found))
    title = (
        f"{found.environment['name']}, {counted(found.episodes, 'episode')} a trial. "
        "Each figure is the worst over the strengths tried."
    )
    first, *rest = (
        textwrap.fill(printable(each), WIDTH, subsequent_indent="  ") for each in (title, *verdict.paragraphs(found))
    )
    return "\n".join([first, "", *(line.rstrip() for line in drawn.getvalue().splitlines()), "", *rest])
