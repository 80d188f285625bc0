"""From what jobs recorded to the rows that are judged, shown and exported."""

import math
from collections.abc import Mapping, Sequence

import pandas as pd

from masa.report.status import Evidence, Row

NAMES = ("attack", "strength", "objective", "aim")


def evidence_of(run: Row, conditions: Sequence[Row], records: Mapping[str, Row | None]) -> Evidence:
    """A trial with no result keeps its row, with no numbers, so that nothing is taken for complete that is not."""
    own = [record if (record := records[key]) and "row" in record else None for _, key in run["cells"]]
    clean, repetitions = own[0] or {}, {record.get("repetition", "repeats") for record in own if record}
    paired = repetitions <= {"repeats"} and clean.get("baseline", {}).get("paired", True)
    rows = []
    for (index, _), record in zip(run["cells"], own, strict=True):
        numbers = record["row"] | ({} if paired else record.get("unpaired", {})) if record and clean else {}
        names = {name: conditions[index].get(name, "") for name in NAMES}  # format 1 has no aim
        rows.append(names | numbers | names)
    budgets = [budget["name"] for budget in run["budgets"]]
    evidence = Evidence(
        rows,
        budgets,
        run.get("looks", [1]),
        sampled=clean.get("sampled"),
        paired=paired,
        remembers="policy_remembers" in repetitions,
        skipped=run["skipped"],
        shield=clean.get("shield"),
        threats=run.get("threats", ()),
    )
    evidence.uncharged = clean.get("uncharged", evidence.never_charged) if clean else []
    unseen = [record.get("unseen", {}) for record in own if record]
    evidence.unseen = {name: text for name, text in clean.get("unseen", {}).items() if all(name in u for u in unseen)}
    if clean and (baseline_of(evidence, clean))["no_srr"]:
        rows[0] |= dict.fromkeys(("srr", "srr_low", "srr_high"), math.nan)
    return evidence


def baseline_of(evidence: Evidence, clean: Row) -> Row:
    """The untrained team's return and what training gained, from the record of the clean trial."""
    return dict(clean["baseline" if evidence.paired or "unpaired_baseline" not in clean else "unpaired_baseline"])


def stacked(names: pd.DataFrame, parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The parts one below the other, each with its row of `names` in front of all its rows."""
    names = names.reset_index(drop=True)
    repeated = names.loc[names.index.repeat([len(each) for each in parts])].reset_index(drop=True)
    return pd.concat([repeated, pd.concat(parts, ignore_index=True)], axis=1) if parts else names
