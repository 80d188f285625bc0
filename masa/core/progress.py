"""Progress bars."""

import sys
from typing import Never

from tqdm import tqdm


def progress_bar(total: int, title: str, unit: str, show: bool | None) -> "tqdm[Never]":
    """With `show=None` it appears in terminals and notebooks. A log file gets a line only now and then."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        total=total,
        desc=title,
        unit=unit,
        unit_scale=total > 10_000,
        disable=not (watched if show is None else show),
        mininterval=0.2 if watched else 10,
        maxinterval=30,
        dynamic_ncols=True,
    )
