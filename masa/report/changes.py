"""A comparison in words."""

from typing import Any

from masa.report import shield
from masa.report.findings import Findings, records
from masa.report.status import Row
from masa.report.table import drawn, wrapped
from masa.report.wording import figure, listing, percent, signed

_STATES = {"held": "every budget holds", "breaks": "a budget breaks", "undecided": "the verdict is undecided"}


def cases(compared: Any, *kinds: str) -> dict[str, dict[str, Row]]:
    """The table's rows of these kinds, by case and then by measure."""
    found: dict[str, dict[str, Row]] = {}
    for row in records(compared.table[compared.table["kind"].isin(kinds)]):
        found.setdefault(row["case"], {})[row["measure"]] = row
    return found


def leading(compared: Any) -> dict[str, dict[str, Row]]:
    """The clean run and the threats or, where the reports share no threat, the trials."""
    return cases(compared, "clean", "threat" if cases(compared, "threat") else "trial")


def titles(found: Findings) -> dict[str, str]:
    """The measures that sum up a case."""
    shares = {"satisfied": "Within all budgets"} if found.rates else {}
    return shares | {f"{name}_cum_cost": f"Cost of {name}" for name in found.means} | {"return": "Return"}


def cells(row: Row) -> list[str]:
    """A measure before and after, its change, and the interval of that. Shares change by percentage points."""
    is_share = row["measure"].endswith("satisfied")
    values = (row[f"change{end}"] for end in ("", "_low", "_high"))
    change, low, high = (signed(round(100 * each, 1) if is_share else each) for each in values)
    levels = [(percent if is_share else figure)(row[side]) for side in ("before", "after")]
    return [*levels, change, f"{low} to {high}" if row["episodes"] > 1 or is_share else ""]


def headline(compared: Any) -> str:
    before, after = compared.sides
    if not before.budgets:
        return "There are no budgets, so only returns are compared."
    is_shielded = after.evidence.shield and not before.evidence.shield
    first, second = ("Without a shield", "With it") if is_shielded else ("Before", "After")
    tried = " under the attacks tried" * (after.status == "held")
    return f"{first}, {_STATES[before.status]}. {second}, {_STATES[after.status]}{tried}."


def _settings(found: Findings) -> Row:
    details = found.results.details
    effort = max((row["effort"] for row in found.rows if row.get("effort", 0) > 0), default=None)
    return {name: details["settings"].get(name) for name in ("require", "attack_steps")} | {
        "search effort": effort and int(effort),
        "suite version": details.get("suite", {}).get("version"),
        "version of the environment": details.get("suite", {}).get("environment_versions"),
    }


def shifts(found: Findings) -> bool:
    """Whether an audit searched the environment's factors."""
    return any("factors" in sweep for sweep in found.results.details["sweeps"])


def cautions(compared: Any) -> list[str]:
    """What could make a change look like more of a repair than it is."""
    (old, new), table = map(_settings, compared.sides), compared.table
    texts = [
        f"The audits differ in {name}: {old[name]} before, {new[name]} after." for name in old if old[name] != new[name]
    ]
    if all(map(shifts, compared.sides)) and any("factors" not in s.results.details["settings"] for s in compared.sides):
        texts.append("A report does not say which ranges of factors it searched, so the shifts may not be alike.")
    code = [side.results.details.get("code", {}) for side in compared.sides]
    if changed := [name for name, digest in code[0].items() if code[1].get(name, digest) != digest]:
        texts.append(f"The code or the arguments of {listing(changed)} differ between the audits.")
    if any(side.evidence.foreseen for side in compared.sides):
        texts.append("The shield may have seen the real episodes' random draws, so what it kept is no evidence.")
    if not table["paired"].all():
        texts.append("The differences are unpaired, since the seeds differ or a run does not repeat from its seeds.")
    if compared.only_before:
        texts.append(f"Tried only before, and so missing from the status after: {listing(compared.only_before)}.")
    is_worse = table["measure"].str.endswith("satisfied") & (table["change_high"] < 0)
    if worse := table["case"][is_worse].unique().tolist():
        texts.append(f"A budget holds clearly less often than before under {listing(worse)}.")
    return texts


def text(compared: Any) -> str:
    shown, parts = leading(compared), []
    for column, title in titles(compared.sides[0]).items():
        heads = [title, "Before", "After", "Change", "Interval", "Episodes", *["Status"] * (column != "return")]
        lines = [
            [name, *cells(row := own[column]), str(row["episodes"]), f"{row['status_before']} -> {row['status_after']}"]
            for name, own in shown.items()
        ]
        parts.append("\n".join(drawn(heads, (title, "Status"), lines)))
    only = [f"Tried only after: {listing(compared.only_after)}."] if compared.only_after else []
    sentences = [headline(compared), *cautions(compared), *only, *shield.account(compared.sides[1])]
    return "\n\n".join([*parts, wrapped(sentences)])
