"""Writing results without losing any, and reading them back with clear errors."""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import Any

import masa

Location = str | os.PathLike[str]
_MOST_FILES, _MOST_BYTES = 20_000, 4e9


class WouldOverwriteError(FileExistsError, ValueError):
    """Something is already stored where a result would go."""


def check_free(folder: Location, names: Iterable[str]) -> None:
    for name in names:
        if (path := Path(folder, name)).exists():
            raise WouldOverwriteError(
                f"{path} already exists. Choose another folder, or ask to replace it with overwrite=True (--overwrite)."
            )


def _write(path: Path, content: bytes) -> None:
    try:
        with path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        error.filename = str(path.parent)  # a full disk does not say which it is
        raise


def write_files(folder: Location, files: Mapping[str, bytes], *, overwrite: bool) -> None:
    """Write every file in full before any takes its name, so a full disk leaves the folder as it was."""
    if not overwrite:
        check_free(folder, files)
    drafts = {Path(folder, name): Path(folder, f"{name}.{secrets.token_hex(4)}.part") for name in files}
    try:
        for draft, content in zip(drafts.values(), files.values(), strict=True):
            draft.parent.mkdir(parents=True, exist_ok=True)
            _write(draft, content)
        try:
            _rename(drafts)
        except KeyboardInterrupt:
            _rename(drafts)  # half old and half new, the files would be of use to nobody
            raise
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()


def _rename(drafts: Mapping[Path, Path]) -> None:
    for path, draft in drafts.items():
        if draft.exists():
            draft.replace(path)


def json_bytes(kind: str, version: int, content: Mapping[str, Any]) -> bytes:
    """A versioned document. Values that JSON has no form for are kept as their text."""
    document = {"format": f"masa-{kind}", "version": version, **content}
    return json.dumps(document, indent=1, allow_nan=False, default=_as_json).encode()


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def parse_json(text: str | bytes, source: Location, kind: str, newest: int) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{source} is damaged: {error}.") from error
    if not isinstance(document, dict) or document.get("format") != f"masa-{kind}":
        raise ValueError(f"{source} is not a masa {kind}.")
    if document.get("version") not in range(1, newest + 1):
        raise ValueError(
            f"{source} has format version {document.get('version')!r}, but {newest} is the newest known. Upgrade masa."
        )
    return document


def read_json(path: Path, kind: str, newest: int) -> dict[str, Any]:
    if not path.is_file():
        raise ValueError(f"There is no {kind} in {path.parent}: it has no {path.name}.")
    return parse_json(path.read_bytes(), path, kind, newest)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def json_digest(value: Any) -> str:
    """A digest of plain data that does not depend on the order of its dicts."""
    return digest(json.dumps(value, sort_keys=True, default=repr).encode())


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_named(
    name: Location, is_output: Callable[[Path], bool] = lambda _: False, *, limited: bool = True
) -> list[Path] | None:
    """The file of this name, or all in the folder, if there is one. None if they would take too long to read."""
    path = Path(os.path.expanduser(name))
    found = [path] if os.path.isfile(path) else []
    for folder, inner, names in os.walk(path, followlinks=True) if name and os.path.isdir(path) else ():
        if is_output(Path(folder)) or Path(folder).name in ("__pycache__", ".git"):
            inner.clear()
        else:
            found += filter(Path.is_file, (Path(folder, each) for each in names))
        if limited and len(found) > _MOST_FILES:
            return None
    return None if limited and sum(each.stat().st_size for each in found) > _MOST_BYTES else sorted(found)


def versions() -> dict[str, str]:
    """The software that a result depends on."""
    libraries = {name: metadata.version(name) for name in ("numpy", "numba", "torch", "pettingzoo", "gymnasium")}
    return {"masa": masa.__version__, "python": python_version(), **libraries}
