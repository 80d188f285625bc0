"""From the text of options to values. Nothing here is run as code."""

import ast
import contextlib
import json
from collections.abc import Iterable
from typing import Any

from masa.core.checks import count


def value(text: str) -> Any:
    """JSON, or else a Python literal, or else the text itself."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(text.strip())
    return text


def whole(option: str, text: str | None, most: float = 1e13) -> int | None:
    if text is not None and not isinstance(value(text), int | float):
        raise ValueError(f"{option} must be a number, such as 2000, 2_000 or 2e3; got {text!r}.")
    return None if text is None else count(option, value(text), 1, most)


def items(text: str) -> list[str]:
    return [each.strip() for each in text.split(",")]


def pairs(option: str, texts: Iterable[str] | None, form: str = "NAME=VALUE", *, bare: bool = False) -> dict[str, str]:
    """Repeated `NAME=TEXT` by name. With `bare` a name may stand alone, and its text is then empty."""
    found: dict[str, str] = {}
    for text in texts or ():
        name, equals, rest = (part.strip() for part in text.partition("="))
        if not name or not (rest or (bare and not equals)):
            raise ValueError(f"{option} takes {form}, not {text!r}.")
        if name in found:
            raise ValueError(f"{option} is given twice for {name!r}. Keep one.")
        found[name] = rest
    return found


def values(option: str, texts: Iterable[str] | None) -> dict[str, Any]:
    return {name: value(text) for name, text in pairs(option, texts).items()}
