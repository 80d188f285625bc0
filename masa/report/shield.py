"""What a shield vouched for, what was only tested, what it cost, and what breaks the budgets in spite of it."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from masa.report.findings import Findings, grouped, worst_for
from masa.report.status import BREAKS, HELD, UNDECIDED, Evidence, Row, means_in, worst
from masa.report.wording import counted, estimate, exact, listing, percent, signed, span

_OUTCOMES = {BREAKS: "break all the same under", UNDECIDED: "are undecided under", HELD: "held under"}


def is_above(row: Row) -> bool:
    """Whether nothing acted beneath a shield in this trial."""
    return bool(row.get("beneath_shield") != 1)


class Shielded(NamedTuple):
    """The finished runs of one shielded team: an audit's only one, or one for each seed of a study."""

    runs: Sequence[Evidence]
    episodes: pd.DataFrame
    """`vouched` and `satisfied` for each episode of the trials in which nothing acted beneath the shield."""

    def _kept(self, vouched: bool) -> pd.Series:
        return self.episodes["satisfied"][self.episodes["vouched"] == vouched]

    def broken_promises(self) -> list[str]:
        if not (broken := int((self._kept(True) == 0).sum())):
            return []
        return [
            f"The shield vouched for {counted(broken, 'episode')} that broke a budget, so its promise is void. The "
            "environment or the backup is not deterministic, or a state that was declared safe for ever is not."
        ]

    def promise(self) -> list[str]:
        """A paragraph on what is vouched for, and one on what is only tested. Shares are those of the worst run."""
        shields, clean = [run.shield for run in self.runs if run.shield], [run.rows[0] for run in self.runs]
        keeps, starts = min(each["backup_keeps"] for each in shields), min(row["vouched"] for row in clean)
        alone = f"By itself the backup kept the budgets in {percent(keeps)} of its trial episodes."
        if doubt := shields[0]["doubt"]:
            return [f"The shield vouches for no episode, since {doubt}.", f"Every rate is only tested. {alone}"]
        sure, rest = self._kept(True), self._kept(False)
        vouched = (
            f"The shield vouched for {percent(starts)} of the starts. From those, no policy and no attack above the "
            "shield can break an episode budget, given the true state, unchanged physics and actions that are "
            f"executed. Of {counted(len(sure), 'such episode')} played, {int((sure == 0).sum()):,} broke one."
        )
        tested = ["whatever acts beneath the shield", *(f"the mean budget {name}" for name in means_in(clean[0]))]
        if len(rest):
            tested += [f"the other starts, where the budgets held in {percent(rest.mean())} of the episodes"]
        return [vouched, f"Nothing is promised about {listing(tested, len(tested))}. {alone}"]

    def beneath(self) -> list[Row]:
        """Of each attack beneath the shield: its `name`, `status` and `worst` trial, and the strength that `breaks`."""
        rows = [row for run in self.runs for row in run.rows[1:] if not is_above(row)]
        return [
            {
                "name": name,
                "status": worst(row["verdict"] for row in own),
                "worst": worst_for("budgets", own),
                "breaks": min((row["strength"] for row in own if row["verdict"] == BREAKS), default=None),
            }
            for (name,), own in grouped(rows, "attack").items()
        ]

    def faults(self) -> str:
        tried, parts = self.beneath(), []
        for status, words in _OUTCOMES.items():
            own = [each for each in tried if each["status"] == status]
            names = [each["name"] + (f" from {exact(each['breaks'])}" if status == BREAKS else "") for each in own]
            parts += [f"{words} {listing(names, len(names))}"] if names else []
        if not parts:
            return "No fault or shift beneath the shield was tried, and it cannot foresee any."
        return f"With faults beneath the shield, the budgets {'; they '.join(parts)}."


def of_audit(found: Findings) -> Shielded:
    table, above = found.results.episodes, [row["trial"] for row in found.rows if is_above(row)]
    return Shielded([found.evidence], table.loc[table["trial"].isin(above), ["vouched", "satisfied"]])


def price(found: Findings) -> str:
    most = max(found.rows, key=lambda row: row["overridden"])
    text = f"The shield stepped in at {percent(found.clean['overridden'])} of the steps unattacked"
    text += f", and at up to {percent(most['overridden'])}, under {found.label(most)}." if most["trial"] else "."
    if (without := (found.evidence.shield or {}).get("without")) is None:
        return text
    held = f", and all budgets hold in {estimate(without, 'satisfied')}" if found.rates else ""
    change = f"{signed(without['change'])} ({span(without, 'change') or 'one episode'})"
    bare = estimate(without, "return")
    return f"{text} It changes the unattacked return by {change}: without it that is {bare}{held}."


def account(found: Findings) -> list[str]:
    if not found.evidence.shield:
        return []
    shielded = of_audit(found)
    return [*shielded.promise(), price(found), shielded.faults()]
