"""The study's page, and a page for each run."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from masa.experiments.labels import labels_of
from masa.report.charts import Chart
from masa.report.findings import grouped, records
from masa.report.page import rendered
from masa.report.status import Row
from masa.report.storage import PAGE
from masa.report.wording import unused
from masa.studies import verdict
from masa.studies.charts import Charts
from masa.studies.figures import drawn
from masa.studies.outline import Outline, Section, model_name, page_of
from masa.studies.tables import RUN

_MOST_POINTS, _MOST_SWEEPS = 200, 12


def _curve(outline: Outline, run: Row) -> Row | None:
    """A learning curve as points in a box of 100 by 100. matplotlib would take long over hundreds of them."""
    if not outline.results.records.get(run["training"]):
        return None
    history = outline.results.tables_of(run["training"])["history"].dropna()
    if len(history) < 2:
        return None
    parts = np.array_split(history[["steps", "return"]].to_numpy(), min(len(history), _MOST_POINTS))
    x, y = np.transpose([part.mean(axis=0) for part in parts])
    points = zip(100 * x / x[-1], 100 * (y.max() - y) / (np.ptp(y) or 1), strict=True)
    return {"points": " ".join(f"{a:.2f},{b:.2f}" for a, b in points), "low": y.min(), "high": y.max(), "steps": x[-1]}


def _warnings(found: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(text for record in found for text in (*record.get("cautions", ()), *record["warnings"])))


def _about(outline: Outline, section: Section, run: Row, cells: list[Row]) -> dict[str, Any]:
    found = outline.results.records
    clean, training = found[run["cells"][0][1]], found.get(run["training"])
    own = [training, *(found[key] for _, key in run["cells"])]
    return {
        "run": run,
        "name": f"{model_name(run)} in {section.title}, seed {run['seed']}",
        "sheet": section.of_run(run, cells, clean["statistics"] if clean else []),
        "clean": clean,
        "training": training["training"] if training else None,
        "labels": labels_of(filter(None, own)) if run["budgets"] and clean and "labels" in clean else None,
        "curve": _curve(outline, run),
        "shifts": [
            (cell, record["factors"]) for cell in cells if (record := found[cell["job"]]) and record.get("factors")
        ],
        "warnings": _warnings(filter(None, own)),
    }


def _pictures(folder: Path, files: dict[str, bytes], place: str, charts: Iterable[Chart]) -> list[Row]:
    """What the page shows of each chart. Its PDF is added to `files`, under a name made of the words of its title."""
    pictures = []
    for chart in charts:
        words = "-".join(re.findall(r"[a-z0-9_]+", f"{place} {chart.title}".lower()))[:100]
        file = unused(f"figures/{words}", {each.removesuffix(".pdf") for each in files}) + ".pdf"
        image, files[file] = drawn(chart, folder / file)
        pictures.append({"title": chart.title, "note": chart.note, "image": image, "file": file})
    return pictures


def files(outline: Outline) -> dict[str, bytes]:
    results = outline.results
    cells, pages, sections = grouped(records(results.summary), *RUN), {}, []
    figures: dict[str, bytes] = {}
    for section in outline.sections:
        for run in section.runs:
            about = _about(outline, section, run, cells[tuple(run[name] for name in RUN)])
            pages[page_of(run)] = rendered("run.html", "masa.studies", **about, title=results.manifest["title"])
        charts = Charts(section, results)
        pictures = functools.partial(_pictures, results.folder, figures, section.title)
        shown, left_out = pictures([*charts.leading, *charts.sweeps[:_MOST_SWEEPS]]), len(charts.sweeps[_MOST_SWEEPS:])
        ranks = {name: pictures([chart]) for name, chart in charts.ranks.items()}
        links = [
            [(run["seed"], page_of(run)) for run in runs]
            for runs in grouped(section.runs, "algorithm", "variant").values()
        ]
        sections.append({"own": section, "charts": shown, "ranks": ranks, "links": links, "left_out": left_out})
    finished = [record for record in results.records.values() if record]
    versions = (f"{name} {each}" for record in finished for name, each in record["versions"].items())
    pages[PAGE] = rendered(
        "study.html",
        "masa.studies",
        outline=outline,
        manifest=results.manifest,
        verdict=verdict,
        cells=len(results.summary),
        sections=sections,
        failures=records(results.failures),
        warnings=_warnings(finished),
        versions=list(dict.fromkeys(versions)),
    )
    return figures | {name: page.encode(errors="replace") for name, page in pages.items()}
