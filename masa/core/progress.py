"""Progress bars."""

import os
import sys
from typing import Never

from tqdm import tqdm


def progress_bar(total: int, title: str, unit: str, show: bool | None) -> "tqdm[Never]":
    """With `show=None` it appears in terminals and notebooks. A log file gets a line only now and then.

    MASA_PROGRESS=0 turns every bar off. It is an environment variable, so that it also reaches other processes.
    """
    is_off = os.environ.get("MASA_PROGRESS", "").strip().lower() in ("0", "false", "no", "off")
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        total=total,
        desc=title,
        unit=unit,
        unit_scale=total > 10_000,
        disable=is_off or not (watched if show is None else show),
        mininterval=0.2 if watched else 10,
        maxinterval=30,
        dynamic_ncols=True,
    )
