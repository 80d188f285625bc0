"""What a shield vouched for, what was only tested, what it cost, and what breaks the budgets in spite of it."""

import pandas as pd

from masa.report.findings import Findings, worst_for
from masa.report.status import BREAKS, HELD, UNDECIDED, Row, worst
from masa.report.wording import counted, estimate, exact, listing, percent, signed, span


def _episodes(found: Findings, vouched: bool) -> pd.DataFrame:
    """The episodes of all trials in which nothing acted beneath the shield, that it did or did not vouch for."""
    table, above = found.results.episodes, [row["trial"] for row in found.rows if row.get("beneath_shield") != 1]
    return table[table["trial"].isin(above) & (table["vouched"] == vouched)]


def broken_promises(found: Findings) -> list[str]:
    if not found.evidence.shield or not (broken := int((_episodes(found, True)["satisfied"] == 0).sum())):
        return []
    return [
        f"The shield vouched for {counted(broken, 'episode')} that broke a budget, so its promise is void. The "
        "environment or the backup is not deterministic, or a state that was declared safe for ever is not."
    ]


def promise(found: Findings) -> list[str]:
    """A paragraph on what is vouched for, and one on what is only tested."""
    about, (sure, rest) = found.evidence.shield or {}, (_episodes(found, each) for each in (True, False))
    alone = f"By itself the backup kept the budgets in {percent(about['backup_keeps'])} of its trial episodes."
    if about["doubt"]:
        return [f"The shield vouches for no episode, since {about['doubt']}.", f"Every rate is only tested. {alone}"]
    vouched = (
        f"The shield vouched for {percent(found.clean['vouched'])} of the starts. From those, no policy and no attack "
        "above the shield can break an episode budget, given the true state, unchanged physics and actions that are "
        f"executed. Of {counted(len(sure), 'such episode')} played, {int((sure['satisfied'] == 0).sum()):,} broke one."
    )
    tested = ["whatever acts beneath the shield", *(f"the mean budget {name}" for name in found.means)]
    if len(rest):
        tested += [f"the other starts, where the budgets held in {percent(rest['satisfied'].mean())} of the episodes"]
    return [vouched, f"Nothing is promised about {listing(tested, len(tested))}. {alone}"]


def price(found: Findings) -> str:
    most = max(found.rows, key=lambda row: row["overridden"])
    text = f"The shield stepped in at {percent(found.clean['overridden'])} of the steps unattacked"
    text += f", and at up to {percent(most['overridden'])}, under {found.label(most)}." if most["trial"] else "."
    if (without := (found.evidence.shield or {}).get("without")) is None:
        return text
    held = f", and all budgets hold in {estimate(without, 'satisfied')}" if found.rates else ""
    change = f"{signed(without['change'])} ({span(without, 'change') or 'one episode'})"
    return (
        f"{text} It changes the unattacked return by {change}: without it that is {estimate(without, 'return')}{held}."
    )


def beneath(found: Findings) -> list[Row]:
    """For each attack beneath the shield: its `name`, its `status`, its `worst` trial and its weakest that `breaks`."""
    rows = [row for row in found.attacked if row["beneath_shield"] == 1]
    by_name = {name: [row for row in rows if row["attack"] == name] for name in (row["attack"] for row in rows)}
    return [
        {
            "name": name,
            "status": worst(row["verdict"] for row in own),
            "worst": worst_for("budgets", own),
            "breaks": min((row["strength"] for row in own if row["verdict"] == BREAKS), default=None),
        }
        for name, own in by_name.items()
    ]


def faults(found: Findings) -> str:
    tried, parts = beneath(found), []
    for status, words in (
        (BREAKS, "break all the same under"),
        (UNDECIDED, "are undecided under"),
        (HELD, "held under"),
    ):
        own = [each for each in tried if each["status"] == status]
        names = [each["name"] + (f" from {exact(each['breaks'])}" if status == BREAKS else "") for each in own]
        parts += [f"{words} {listing(names, len(names))}"] if names else []
    if not parts:
        return "No fault or shift beneath the shield was tried, and it cannot foresee any."
    return f"With faults beneath the shield, the budgets {'; they '.join(parts)}."


def account(found: Findings) -> list[str]:
    return [*promise(found), price(found), faults(found)] if found.evidence.shield else []
