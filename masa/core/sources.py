"""Telling the user's own source files from those of libraries."""

import sysconfig
from pathlib import Path

OURS = Path(__file__).parents[1]
_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def is_library(file: str) -> bool:
    return any(map(Path(file).is_relative_to, [OURS, *_LIBRARIES]))


def is_users(file: str) -> bool:
    return Path(file).is_file() and not is_library(file)
