"""Reading a study's tables, with errors that name the key at fault."""

import contextlib
import os
import re
import tomllib
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ValidationError, WrapValidator, model_validator

from masa.core.checks import plain, unknown
from masa.core.files import Location
from masa.core.sources import OURS

_SLASHES = "In a path, write / between folders: in double quotes a backslash begins an escape."


class StudyError(ValueError):
    """A mistake in a study."""


def _in_brief(error: BaseException) -> str:
    """Return the error's message and, unless masa raised it, the file and line where it was raised."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    own = OURS in Path(last.filename).parents
    return f"{error}" if own else f"{type(error).__name__}: {error} (at {last.filename}, line {last.lineno})"


@contextlib.contextmanager
def at(key: str) -> Iterator[None]:
    """Turn a ValueError or TypeError in the block into a StudyError whose message starts with the study's `key`."""
    try:
        yield
    except StudyError as error:
        if str(error).startswith(re.split(r"[.\[]", key)[0]):
            raise
        raise StudyError(f"{key}: {error}") from error.__cause__  # its own key says only where it is within this one
    except (ValueError, TypeError) as error:
        message = " ".join([_in_brief(error), *getattr(error, "__notes__", ())])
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
    """Convert `value` to the types that TOML has, so that a study written in Python behaves like one from a file."""
    if isinstance(value, Mapping):
        return {str(name): as_data(below(key, name), each) for name, each in value.items() if each is not None}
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


def below(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f" must be a table, as in {{ name = value }}; got {value!r}.")
    return value


def _text(value: Any) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise ValueError(f" must be text in quotes that is not empty, not {value!r}.")
    return value.strip()


def _path(value: Any) -> str:
    """Check text that may be a path, and turn its backslashes into slashes."""
    if isinstance(value, str) and re.search(r"[\b\t\n\f\r]", value):
        raise ValueError(f" is {value!r}. {_SLASHES}")
    if re.match(r"[A-Za-z]:[\\/]", given := _text(value)) and not Path(given).is_absolute():
        raise ValueError(f"{given} is on a Windows drive. Give the path from the study's folder.")
    return given.replace("\\", "/")


def _several(value: Any) -> list[Any]:
    """Accept a single value where a list is expected, and refuse an empty list."""
    if value == []:
        raise ValueError(" is empty. Give at least one entry, or leave it out.")
    return value if isinstance(value, list) else [value]


def checked(check: Callable[..., Any], *limits: float) -> BeforeValidator:
    """Make a pydantic validator from one of the package's own checks, whose messages show the bad value."""

    def validate(value: Any) -> Any:
        try:
            return check("", value, *limits)
        except TypeError as error:
            raise ValueError(error) from None  # pydantic takes no other error for a mistake

    return BeforeValidator(validate)


def _entries(value: Any, handler: Callable[[Any], list[Any]], *, by_name: bool) -> list[Any]:
    """Read entries given as a list, singly, or as `[key.NAME]` tables, where NAME is the name or else the label.

    With `by_name`, a table without a `name` maps names to entries, and a bare value in it is that entry's `amount`.
    """
    places = {f"[{index}]": each for index, each in enumerate(value, 1)} if isinstance(value, list) else {"": value}
    has_tables = isinstance(value, dict) and value and all(isinstance(each, dict) for each in value.values())
    if has_tables or (by_name and isinstance(value, dict) and not isinstance(value.get("name"), str)):
        tables = {name: each if isinstance(each, dict) else {"amount": each} for name, each in value.items()}
        places = {f".{k}": {"label" if "name" in map(plain, own) else "name": k} | own for k, own in tables.items()}
    found = []
    for place, each in places.items():
        try:
            found += handler([each])
        except ValidationError as error:
            raise StudyError(place + _explained(error, 1)) from None
        found[-1].key = place
    return found


def _explained(error: ValidationError, skipped: int = 0) -> str:
    """Say where the first mistake is and what is wrong. A nested StudyError supplies the rest of the path."""
    first = error.errors()[0]
    path = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in first["loc"][skipped:])
    cause = first.get("ctx", {}).get("error") or (" is missing." if first["type"] == "missing" else first["msg"])
    return f"{path}{'' if isinstance(cause, StudyError) or str(cause).startswith(' ') else ': '}{cause}"


T = TypeVar("T")
Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) in (int, float) else _text(value))]
"""Text that may be typed as a number, such as an agent or a version."""
FileName = Annotated[str, BeforeValidator(_path)]
Values = Annotated[dict[str, Any], BeforeValidator(_table)]
Several = Annotated[list[T], BeforeValidator(_several)]
Listed = Annotated[list[T], WrapValidator(lambda value, handler: _entries(value, handler, by_name=False))]
ByName = Annotated[list[T], WrapValidator(lambda value, handler: _entries(value, handler, by_name=True))]


class Table(BaseModel):
    """A table of a study, whose keys match whatever their case."""

    key: str = ""
    """Where it stands in the study, for messages."""
    rest: dict[str, Any] = {}
    """The keys that are not fields, in the kinds of table that accept such keys."""

    @classmethod
    def names(cls) -> list[str]:
        return [name for name in cls.model_fields if name not in Table.model_fields]

    @classmethod
    def in_rest(cls, name: str) -> str | None:
        """Return the name under which `rest` keeps a key that is not a field, or None to refuse the key."""
        return None

    @model_validator(mode="before")
    @classmethod
    def _spelled(cls, value: Any) -> dict[str, Any]:
        found: dict[str, Any] = {"rest": {}}
        fields = {plain(name): name for name in cls.names()}
        fields |= {"envkwargs": "arguments"} if "arguments" in fields else {}  # make_marl_env's name for the same
        for name, each in _table({"name": value} if "name" in fields and isinstance(value, str) else value).items():
            where = found if plain(name) in fields else found["rest"]
            if not (proper := fields.get(plain(name)) or cls.in_rest(name)):
                raise StudyError(f".{name}: {unknown('key', name, cls.names())}")
            if proper in where:
                raise StudyError(f".{name}: {proper} is given twice. Keep one.")
            where[proper] = each
        return found

    @classmethod
    def read(cls, document: Any) -> Self:
        try:
            table = cls.model_validate(document)
        except ValidationError as error:
            raise StudyError(_explained(error).lstrip(".: ")) from None
        table._locate()
        return table

    def _locate(self) -> None:
        for name, value in self:
            for each in value if isinstance(value, list) else ():
                if isinstance(each, Table):
                    each.key = below(self.key, name) + each.key
                    each._locate()
