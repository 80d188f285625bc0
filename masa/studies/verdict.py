"""What a study found, in plain sentences."""

import pandas as pd

from masa.experiments.conditions import CLEAN
from masa.experiments.labels import labels_of
from masa.report import threats
from masa.report.findings import grouped, records
from masa.report.status import BREAKS, HELD, Row, worst
from masa.report.verdict import doubts, labels, terms, unbroken_headline
from masa.report.wording import counted, estimate, listing, percent
from masa.studies.outline import Outline, model_name
from masa.studies.ranking import MISSING
from masa.studies.schema import BASELINE
from masa.studies.tables import FINISHED, LEAST, MODEL


def headline(outline: Outline) -> str:
    results = outline.results
    if results.status != BREAKS:
        return unbroken_headline(results.status, results.evidence) if results.complete else "The study is not complete."
    broken = [run for run in results.evidence if run.status == BREAKS]
    unattacked = sum(run.rows[0]["verdict"] == BREAKS for run in broken)
    some = f"{'' if results.complete else 'at least '}{len(broken):,} of {counted(len(results.evidence), 'run')}"
    when = f", {unattacked:,} of them even unattacked" if unattacked else " under attack"
    return f"Budgets break in {some}{when}."


def figures(outline: Outline) -> str:
    """Say what the numbers in the tables and charts are averaged over."""
    runs = outline.results.manifest["runs"]
    if len({run["seed"] for run in runs}) == 1:
        return "Figures are of one seed, with 95 % intervals over its episodes."
    sources = grouped([run for run in runs if not run["training"]], "algorithm")
    single = [name for (name,), own in sources.items() if len({run["source"] for run in own}) == 1]
    over = "training seeds" if any(run["algorithm"] not in single for run in runs) else "repeated evaluations"
    fixed = f" For {listing(single)} the policy is fixed, and seeds vary only the episodes and the attackers."
    return f"Figures are means over {over}, with 95 % intervals.{fixed if single else ''}"


def cautions(outline: Outline) -> list[str]:
    results = outline.results
    cells, sentences = results.summary, doubts(results.evidence, results.status)
    for section in outline.sections:
        for name, shielded in section.shields.items():
            sentences += [f"For {name} in {section.title}: {text}" for text in shielded.broken_promises()]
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
    clean = cells[(cells["attack"] == CLEAN) & (cells["status"] == FINISHED)]
    if unclear := int(clean["training_gain"].isna().sum()):
        sentences.append(
            f"In {counted(unclear, 'run')} the lead over the untrained team does not stand clear of the noise, so SRR "
            "and the rates that divide by that lead are undefined."
        )
    return sentences


def requirement(outline: Outline) -> list[str]:
    return terms(outline.results.evidence, outline.results.required)


def _safety(row: Row) -> str:
    if row["budgets"] == "break":
        share = f", one of which held in only {percent(row[LEAST])} of episodes" if row[LEAST] < 1 else ""
        return f"{row['variant']} breaks its budgets{share}"
    kept = "kept its budgets under the attacks tried" if row["budgets"] == HELD else "is undecided on its budgets"
    return f"{row['variant']} {kept}"


def leader(rows: list[Row]) -> str:
    """Say which variant ranks first, which ones it cannot be told apart from, and whether it keeps its budgets."""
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


def withstands(outline: Outline) -> list[str]:
    """For each model, what all its seeds withstand of each threat, and then how hard the search tried."""
    results, sentences = outline.results, []
    table, judged = results.threats, [run["environment"] for run in results.manifest["runs"] if run["budgets"]]
    runs = zip(results.manifest["runs"], results.evidence, strict=True)
    failing = grouped([run for run, evidence in runs if evidence.rows[0]["verdict"] == BREAKS], *MODEL)
    for model, own in table[table["environment"].isin(judged)].groupby(MODEL):
        statuses = own.groupby(["threat", "strength"], sort=False)["status"].agg(worst).reset_index()
        by_threat = grouped(records(statuses), "threat")
        each = [f"{name} {threats.withstood(rows, model in failing)}" for (name,), rows in by_threat.items()]
        row = dict(zip(MODEL, model, strict=True))
        place = f"{row['environment']} ({row['team']})"
        sentences.append(f"Against each threat, {model_name(row)} in {place}: {'; '.join(each)}.")
    return sentences + threats.effort(records(table))


def paragraphs(outline: Outline) -> list[str]:
    leaders = [
        f"For {algorithm} in {section.title}: {leader(rows)}"
        for section in outline.sections
        for algorithm, rows in section.families.items()
    ]
    found = [outline.results.records[key] for run in outline.results.manifest["runs"] for _, key in run["cells"]]
    counted_labels = [record for record in found if record and "satisfied" in record["row"] and "labels" in record]
    has_budgets = any(run.budgets for run in outline.results.evidence)
    met = labels(labels_of(counted_labels)) if has_budgets and counted_labels else []
    return [headline(outline), *withstands(outline), " ".join(requirement(outline)), *cautions(outline), *leaders, *met]
