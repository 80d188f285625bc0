"""Reading a study's tables, with errors that name the key at fault."""

import contextlib
import os
import re
import tomllib
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from masa.core.checks import count, one_of, plain
from masa.core.files import Location

Reader = Callable[[str, Any], Any]
"""From a key's path and its value to the checked value."""

_OURS = str(Path(__file__).parents[1]) + os.sep
_SLASHES = "In a path, write / between folders: in double quotes a backslash begins an escape."


class StudyError(ValueError):
    """A mistake in a study."""


def in_brief(error: BaseException) -> str:
    """The message and, unless masa raised it, where it came from."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    own = last.filename.startswith(_OURS)
    return f"{error}" if own else f"{type(error).__name__}: {error} (at {last.filename}, line {last.lineno})"


@contextlib.contextmanager
def at(key: str) -> Iterator[None]:
    """Blame `key` for the bad values met inside."""
    try:
        yield
    except StudyError as error:
        if str(error).startswith(re.split(r"[.\[]", key)[0]):
            raise
        raise StudyError(f"{key}: {error}") from error.__cause__  # its own key says only where it is within this one
    except (ValueError, TypeError) as error:
        message = " ".join([in_brief(error), *getattr(error, "__notes__", ())])
        raise StudyError(message if message.startswith(key) else f"{key}: {message}") from error


def document_in(location: Location) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(location).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StudyError(f"Cannot read the study {location}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise StudyError(f"{location} is not UTF-8 text, which TOML must be. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        hint = f" {_SLASHES}" * bool(re.search(r"Unescaped|hex value", str(error)))
        raise StudyError(f"{location} is not valid TOML: {error}.{hint}") from error


def as_data(key: str, value: Any) -> Any:
    """`value` as TOML would give it, so that a study written in Python can be keyed and sent like one from a file."""
    if isinstance(value, Mapping):
        return {str(name): as_data(_below(key, name), each) for name, each in value.items() if each is not None}
    if isinstance(value, range) and key.endswith(".steps"):
        return {"start": value.start, "stop": value.stop, "step": value.step}
    if isinstance(value, list | tuple | range):
        if len(value) > 1_000_000:
            raise StudyError(f"{key} has {len(value):,} entries, and a million is the most.")
        return [as_data(key, each) for each in value]
    if isinstance(value, np.ndarray | np.generic):
        return as_data(key, value.tolist())
    if isinstance(value, str | int | float | os.PathLike):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    raise StudyError(f"{key} must be text, a number, a list or a table, not {value!r}. Name code as 'module:name'.")


def _below(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


def table(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise StudyError(f"{key} must be a table, as in {{ name = value }}; got {value!r}.")
    return value


def entries(key: str, value: Any, readers: Mapping[str, Reader], rest: str | None = None) -> dict[str, Any]:
    """A table's checked values, whatever the case of its keys. Those with no reader go under `rest`, if given."""
    found: dict[str, Any] = {rest: {}} if rest else {}
    known = set(map(plain, readers))
    for name, each in table(key, value).items():
        # make_marl_env's name for the same thing
        meant = "arguments" if plain(name) == "envkwargs" and "arguments" in readers else name
        with at(_below(key, name)):
            if rest and plain(meant) not in known:
                found[rest][name] = each
            elif (proper := one_of("key", meant, readers)) in found:
                raise ValueError(f"{proper} is given twice. Keep one.")
            else:
                found[proper] = readers[proper](_below(key, name), each)
    return found


def text(key: str, value: Any) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise StudyError(f"{key} must be text in quotes that is not empty, not {value!r}.")
    return value.strip()


def path(key: str, value: Any) -> str:
    """Text that may be a path, also one that was typed on Windows."""
    if isinstance(value, str) and re.search(r"[\b\t\n\f\r]", value):
        raise StudyError(f"{key} is {value!r}. {_SLASHES}")
    if re.match(r"[A-Za-z]:[\\/]", given := text(key, value)):
        raise StudyError(f"{key}: {given} is on a Windows drive. Give the path from the study's folder.")
    return given.replace("\\", "/")


def name(key: str, value: Any) -> str:
    """Of an agent or a team, which may be a number."""
    return str(value) if type(value) is int else text(key, value)


def whole(low: int, high: float) -> Reader:
    return lambda key, value: count(key, value, low, high)


def several(reader: Reader, *, empty: bool = False) -> Reader:
    """A list, or one value in place of a list. Entries are counted from 1 in messages."""

    def read(key: str, value: Any) -> list[Any]:
        if not isinstance(value, list):
            return [reader(key, value)]
        if not (value or empty):
            raise StudyError(f"{key} is empty. Give at least one entry, or leave it out.")
        return [reader(f"{key}[{index}]", each) for index, each in enumerate(value, 1)]

    return read


def listed(reader: Reader, *, empty: bool = False) -> Reader:
    """Named things, as `several` takes them or as `[key.NAME]` tables. In one with its own name, NAME is the label."""

    def read(key: str, value: Any) -> list[Any]:
        if not (isinstance(value, dict) and value and all(isinstance(each, dict) for each in value.values())):
            return list(several(reader, empty=empty)(key, value))
        return [
            reader(f"{key}.{name}", {"label" if "name" in map(plain, each) else "name": name} | each)
            for name, each in value.items()
        ]

    return read


def by_name(key: str, value: Any) -> dict[str, Any]:
    """A table from names to values, also where it is written as tables that each have a `name`."""
    if not (isinstance(value, list) or isinstance(table(key, value).get("name"), str)):
        return dict(value)
    found: dict[str, Any] = {}
    for each in several(lambda key, own: named(key, table(key, own), {}, rest="rest"), empty=True)(key, value):
        if (label := each.get("label", each["name"])) in found:
            raise StudyError(f"{key} has two called {label!r}. Rename one.")
        found[label] = each["rest"]
    return found


def named(key: str, value: Any, readers: Mapping[str, Reader], rest: str | None = None) -> dict[str, Any]:
    """A table with a `name` and perhaps a `label`, or a name alone."""
    given = value if isinstance(value, dict) else {"name": text(key, value)}
    found = entries(key, given, {"name": text, "label": text, **readers}, rest)
    if "name" not in found:
        raise StudyError(f'{key} has no name. Add name = "..." to it.')
    return found
