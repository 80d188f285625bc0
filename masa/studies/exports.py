"""A study's tables as plain text, Markdown and LaTeX, and its results as marl-eval's JSON."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from masa.report.findings import grouped, records
from masa.report.table import drawn, wrapped
from masa.report.wording import counted, printable, unused
from masa.studies import verdict
from masa.studies.outline import POINTS, Entry, Outline, Sheet, condition_name, model_name
from masa.studies.tables import CONDITION, FINISHED, STACK

_MARK = "A ! marks a budget that breaks in some seed, and a ? one that is undecided."
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {each: f"{{{each}}}" for each in "[*"}  # after a row's end these would be read as its options
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def _written(cell: Entry) -> str:
    """Write a cell as text, with a sign in place of the colour of a budget that breaks or is undecided."""
    mark = {"breaks": "!", "undecided": "?"}.get(cell.kind)
    return printable(" ".join(filter(None, [cell.text, cell.interval and f"({cell.interval})", mark])))


def _sheets(outline: Outline) -> Iterator[tuple[Sheet, str]]:
    """Each table, with what must be said beneath it."""
    for section in outline.sections:
        yield section.overview(), ""
        yield from ((section.ranks(name), verdict.leader(rows)) for name, rows in section.families.items())
        yield section.details(), ""


def _preface(outline: Outline) -> str:
    marks = f"{verdict.figures(outline)} {_MARK}"
    return " ".join([verdict.headline(outline), *verdict.requirement(outline), *verdict.cautions(outline), marks])


def _in_markdown(text: str) -> str:
    text = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def markdown(outline: Outline) -> str:
    blocks = [f"# {_in_markdown(outline.results.manifest['title'])}", _in_markdown(_preface(outline))]
    for sheet, remark in _sheets(outline):
        rows = (["; ".join(filter(None, (_written(cell), cell.note))) for cell in row] for row in sheet.rows)
        lines = [sheet.header, ["---"] * len(sheet.header), *rows]
        table = "\n".join(f"| {' | '.join(map(_in_markdown, line))} |" for line in lines)
        blocks += [f"## {_in_markdown(sheet.title)}", table, _in_markdown(remark)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _in_latex(text: str) -> str:
    return printable(text).translate(_LATEX)


def _stacked(upper: str, lower: str) -> str:
    """Put a LaTeX cell on two lines, so that the table fits the page."""
    return rf"\shortstack[r]{{{_in_latex(upper)}\\\tiny {_in_latex(lower)}}}" if lower else _in_latex(upper)


def _longtable(sheet: Sheet, remark: str) -> str:
    columns = "".join("l" if cell.kind == "name" else "r" for cell in sheet.rows[0])
    titles = [_stacked(title.removesuffix(POINTS), POINTS.strip() * title.endswith(POINTS)) for title in sheet.header]
    rows = ([_stacked(_written(cell._replace(interval="")), cell.interval) for cell in row] for row in sheet.rows)
    head, *body = (" & ".join(line) + r" \\" for line in (titles, *rows))
    caption = rf"\caption{{{_in_latex(f'{sheet.title}. {remark}'.strip())}}} \\"
    begin = rf"{{\scriptsize\setlength{{\tabcolsep}}{{3pt}}\begin{{longtable}}{{{columns}}}"
    return "\n".join(
        [begin, caption, r"\toprule", head, r"\midrule", r"\endhead", *body, r"\bottomrule\end{longtable}}"]
    )


def latex(outline: Outline) -> str:
    tables = (_longtable(*each) for each in _sheets(outline))
    return "\n\n".join([r"% Needs \usepackage{booktabs,longtable}", _in_latex(_preface(outline)), *tables]) + "\n"


def _in_marl_eval(names: dict[Any, str]) -> dict[Any, str]:
    """marl-eval refuses commas, and would merge names that differ only in case."""
    found: dict[Any, str] = {}
    for key, name in names.items():
        found[key] = unused(name.lower().replace(",", ";"), found.values())
    return found


def marl_eval(outline: Outline) -> dict[str, Any]:
    """Export for marl-eval, with attacks as its tasks. It allows no gaps, so only what all have is kept."""
    results, document = outline.results, dict[str, Any]()
    stacks = grouped(records(results.summary), *STACK)
    for section, rows in zip(outline.sections, stacks.values(), strict=True):
        models = grouped(rows, "algorithm", "variant")
        whole = {key for key, own in models.items() if all(row["status"] == FINISHED for row in own)}
        shared = set.intersection(*({row["seed"] for row in own} for own in models.values()))
        names_of = _in_marl_eval({key: model_name(own[0]) for key, own in models.items()})
        steps = {
            (run["algorithm"], run["variant"], run["seed"]): record["training"]["steps"]
            for run in section.runs
            if (record := results.records.get(run["training"]))
        }
        names = ["return", *(["satisfied"] if section.rates else [])]
        tasks: dict[str, Any] = {}
        conditions = grouped([row for row in rows if row["seed"] in shared], *CONDITION)
        tasks_of = _in_marl_eval({key: condition_name(own[0]) for key, own in conditions.items()})
        for condition, cells in conditions.items():
            for key, seeds in (tried := grouped(cells, "algorithm", "variant")).items():
                if len(tried) == len(models) and key in whole:
                    runs = tasks.setdefault(tasks_of[condition], {})[names_of[key]] = {}
                    for row in seeds:
                        values = {name: [row[name]] for name in names if not math.isnan(row[name])}
                        last = {"step_count": steps.get((*key, row["seed"]), 0), **values}
                        runs[f"seed_{row['seed']}"] = {"step_1": last, "absolute_metrics": values}
        if tasks:
            document[unused(section.title.lower(), document)] = tasks
    return document


def files(outline: Outline) -> dict[str, bytes]:
    texts = {
        "tables.md": markdown(outline),
        "tables.tex": latex(outline),
        "marl_eval.json": json.dumps(marl_eval(outline)),
    }
    return {name: each.encode() for name, each in texts.items()}


def _plain(sheet: Sheet) -> str:
    """Draw a table as text. To save room, only CR and the shares that are judged keep their intervals."""
    lines = [
        [
            _written(cell if title in ("CR", "Weakest budget holds in", "At worst") else cell._replace(interval=""))
            for title, cell in zip(sheet.header, row, strict=True)
        ]
        for row in sheet.rows
    ]
    names = [title for title, cell in zip(sheet.header, sheet.rows[0], strict=True) if cell.kind == "name"]
    return "\n".join([printable(sheet.title), *drawn(sheet.header, names, lines)])


def text(outline: Outline) -> str:
    """Each environment's overview and rankings, and then the verdict."""
    results, blocks = outline.results, []
    for section in outline.sections:
        blocks.append(_plain(section.overview()))
        for sheet in map(section.ranks, section.families):
            width = sheet.header.index("rSRR") + 1
            blocks.append(_plain(Sheet(sheet.title, sheet.header[:width], [row[:width] for row in sheet.rows])))
    sentences = verdict.paragraphs(outline)
    if results.status != "held" and any(run.budgets for run in results.evidence):
        sentences.append(_MARK)
    if skipped := len(results.skipped):
        sentences.append(f"{counted(skipped, 'pairing')} skipped; the page and a dry run give the reasons.")
    blocks.append(wrapped(sentences))
    return "\n\n".join(blocks)
