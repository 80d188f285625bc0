"""What an audit found."""

from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass
class Report:
    """A trial is one attack, with one objective, on one set of agents, at one strength. Trial 0 is the clean run."""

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
    """The worst attacked episode and its clean twin."""
