"""An audit's results, and the questions that the verdict, the table and the page all ask of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import pandas as pd

from masa.report.counterexamples import COLUMNS, Steps
from masa.report.status import BREAKS, Evidence, Row, judge, means_in, severity, used
from masa.report.threats import threat_rows
from masa.report.wording import exact


@dataclass(repr=False, eq=False)
class Results:
    summary: pd.DataFrame
    """A row for each trial, with 95 % intervals in the columns that end in `_low` and `_high`."""
    episodes: pd.DataFrame
    """A row for each episode of each trial."""
    breaking_points: pd.DataFrame
    """A row for each attack and budget."""
    recovery: pd.DataFrame
    """Mean reward and cost at each step, with the worst attacks stopped partway."""
    history: pd.DataFrame
    """The policy's learning curve; empty if it was trained elsewhere."""
    details: dict[str, Any]
    """Settings, versions, the untrained baseline, the weakest link, recovery times and the attacks skipped."""
    replay: dict[str, Any] | None
    """The counterexample that the page shows, or else the worst attacked episode, and its clean twin."""
    threats: pd.DataFrame = field(default_factory=pd.DataFrame)
    """A row for each threat and strength, with the worst that any attack within it did."""
    counterexamples: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=COLUMNS))
    """A row for each broken episode that was kept: its first `budget` to break, and the `step` that took it over."""
    recordings: dict[int, Steps] = field(default_factory=dict)
    """The steps of those episodes by trial, which `trace` and `attack` read."""


def records(table: pd.DataFrame) -> list[Row]:
    return cast(list[Row], table.to_dict("records"))


def grouped(rows: Sequence[Row], *keys: str) -> dict[tuple[str, ...], list[Row]]:
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def _means_used(row: Row) -> float:
    return sum(used(row, name) for name in means_in(row))


def worst_for(aim: str, rows: Sequence[Row]) -> Row:
    """The trial that is worst for the `return` or, if there are any, for all the `budgets` together."""
    if aim == "return" or "team_cost" not in rows[0]:
        return min(rows, key=lambda row: row["return"])
    return min(rows, key=lambda row: (row["satisfied"], -_means_used(row), -row["team_cost"], row["return"]))


@dataclass
class Tried:
    """One attack with one objective. It has a sweep of strengths for each set of agents that it was tried on."""

    name: str
    objective: str
    unit: str
    sweeps: list[list[Row]]

    @property
    def rows(self) -> list[Row]:
        return [row for sweep in self.sweeps for row in sweep]

    @property
    def largest(self) -> float:
        return float(max(row["strength"] for row in self.rows))


class Findings:
    def __init__(self, results: Results) -> None:
        self.results, details = results, results.details
        self.trials = {row["trial"]: row for row in records(results.summary)}
        self.rows = list(self.trials.values())
        self.clean, self.attacked = self.trials[0], [row for row in self.rows if row["trial"]]
        self.required: float = details["settings"]["require"]
        self.environment: Row = details["environment"]
        self.team: list[str] = next(iter(self.environment["teams"].values()))
        self.everybody = [agent for team in self.environment["teams"].values() for agent in team]
        self.budgets: dict[str, Row] = {budget["name"]: budget for budget in self.environment["budgets"]}
        self.means = means_in(self.clean)
        self.rates = [name for name in self.budgets if name not in self.means]
        """The mean budgets, and the episode budgets."""
        self._units = {trial: sweep["unit"] for sweep in details["sweeps"] for trial in sweep["trials"]}
        attacks: dict[tuple[str, str], Tried] = {}
        for sweep in details["sweeps"]:
            rows = [self.trials[trial] for trial in sweep["trials"]]
            key = rows[0]["attack"], rows[0]["objective"]
            attacks.setdefault(key, Tried(*key, sweep["unit"], [])).sweeps.append(rows)
        self.attacks = list(attacks.values())
        self.evidence = Evidence(
            self.rows,
            list(self.budgets),
            details["settings"].get("looks", [1]),
            sampled=details["policy"]["sampled"],
            paired=details["baseline"].get("paired", True),
            remembers=details["policy"].get("remembers", False),
            skipped=details.get("out_of_reach", ()),
        )
        self.evidence.uncharged = details.get("uncharged", self.evidence.never_charged)
        self.evidence.unseen = details.get("unseen", {})
        self.evidence.threats = details.get("threats", [])
        self.evidence.shield = details.get("shield")
        self.status = judge([self.evidence], self.required)
        self.threats = {threat["name"]: threat_rows(self.evidence, threat) for threat in self.evidence.threats}
        self.threat_rows = [row for rows in self.threats.values() for row in rows]

    def having(self, status: str, rows: Sequence[Row]) -> list[str]:
        """The budgets that have this status in any of `rows`."""
        return [name for name in self.budgets if any(row[f"{name}_verdict"] == status for row in rows)]

    @property
    def failing(self) -> list[str]:
        """The budgets that break with no attack."""
        return self.having(BREAKS, [self.clean])

    @property
    def baseline_name(self) -> str:
        return "uniform random" if self.results.details["baseline"]["kind"] == "uniform" else "untrained"

    def lowest_held(self, rows: Sequence[Row], budgets: Sequence[str] = ()) -> tuple[Row, str]:
        """The trial and the budget that fare worst: by status, then by rate, then by cost."""
        pairs = ((row, name) for row in rows for name in budgets or self.budgets)
        return min(pairs, key=lambda pair: severity(*pair))

    def worst_by_budget(self) -> dict[str, Row]:
        """Each budget's worst attacked trial, the budget that fares worst first."""
        worst = {name: self.lowest_held(self.attacked or self.rows, [name])[0] for name in self.budgets}
        lowest = {name: min(severity(row, name)[:2] for row in self.rows) for name in worst}
        return {name: worst[name] for name in sorted(worst, key=lowest.__getitem__)}

    def label(self, row: Row) -> str:
        """A trial in words, such as `traitor for cost on agent_2 at probability 0.5`."""
        if not row["trial"]:
            return "no attack"
        objective = f" for {row['objective']}" if row["objective"] else ""
        objective += f" to {row['aim']}" if row.get("aim") else ""
        agents = f" on {row['agents']}" if row["agents"] not in ("", "team") else ""
        return f"{row['attack']}{objective}{agents} at {self._units[row['trial']]} {exact(row['strength'])}"
