"""Where results are kept. A job is finished once its archive is there, and that is written last and in one piece."""

import contextlib
import io
import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from masa.core.files import digest, json_bytes, parse_json, write_files
from masa.experiments.jobs import Result
from masa.report.storage import npy_files, tagged, unpacked, untagged, zipped

FORMAT_VERSION = 2
UNFINISHED = ".unfinished"
_RECORD, _STEPS, _KEY = "job.json", "steps.npz", re.compile(r"[0-9a-f]{20}")
_WRITTEN = ("*.csv", "*.json", "*.html", "*.npz", "saved", "jobs/*.zip", "policies/*/policy.*")
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold `folder` for one run of any kind. The system lets go of the lock however the run ends.

    Folders that were made for this go again if nothing else has been put in them.
    """
    lock = folder / UNFINISHED / "lock"
    made = [lock.parent, *(each for each in (folder, *folder.parents) if not each.exists())]
    with contextlib.ExitStack() as stack:
        for each in reversed(made):
            stack.callback(_quietly, each.rmdir)
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock).acquire(blocking=False))
        except Timeout:
            raise ValueError(f"Another run is at work in {folder}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise ValueError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error
        stack.callback(_quietly, lock.unlink)
        for pattern in (f"{store}{name}.{'[0-9a-f]' * 8}.part" for store in ("", "trials/") for name in _WRITTEN):
            for leftover in folder.glob(pattern):  # of a run that was killed as it wrote
                leftover.unlink()
        yield


def _quietly(remove: Callable[[], None]) -> None:
    with contextlib.suppress(OSError):
        remove()


def holds_results(folder: Path) -> bool:
    return any(_KEY.fullmatch(path.stem) for path in folder.glob("jobs/*.zip"))


def _archive(result: Result) -> bytes:
    record = result.record | {
        "tables": {name: [[k, str(kind)] for k, kind in table.dtypes.items()] for name, table in result.tables.items()},
        "policy": {name: digest(content) for name, content in result.files.items()},
    }
    members = {_RECORD: json_bytes("job", FORMAT_VERSION, tagged(record))}
    members |= npy_files({name: table.to_numpy(np.float64) for name, table in result.tables.items()})
    if result.arrays:
        np.savez(file := io.BytesIO(), **result.arrays)
        members[_STEPS] = file.getvalue()
    return zipped(members)


class Store:
    """Results by their jobs' keys: in `jobs` and `policies` of a folder, or with no folder, in memory."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self.memory: dict[str, Result] = {}

    def path(self, part: str, key: str, suffix: str = "") -> Path:
        if not (self._folder and _KEY.fullmatch(key)):
            raise ValueError(f"The results in {self._folder} are damaged: {key!r} is not a job's key.")
        return self._folder / part / f"{key}{suffix}"

    def keep(self, key: str, result: Result) -> None:
        if self._folder:
            write_files(self.path("policies", key), result.files, overwrite=True)
            write_files(self._folder / "jobs", {f"{key}.zip": _archive(result)}, overwrite=True)
        else:
            self.memory[key] = result

    def record(self, key: str) -> dict[str, Any] | None:
        """What a job found, or None unless all of its files are there and whole."""
        if key in self.memory or not self._folder:
            return self.memory[key].record if key in self.memory else None
        path = self.path("jobs", key, ".zip")
        with contextlib.suppress(*_DAMAGE), zipfile.ZipFile(path) as archive:
            record, files = self._opened(key, archive)
            digests = {name: digest(each) for name, each in files.items()}
            if record["key"] == key and digests == record["policy"] and archive.testzip() is None:
                return record
        return None

    def result(self, key: str) -> Result:
        if key in self.memory:
            return self.memory[key]
        with zipfile.ZipFile(self.path("jobs", key, ".zip")) as archive:
            (record, files), tables = self._opened(key, archive), {}
            for name, columns in record["tables"].items():
                values = np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
                tables[name] = pd.DataFrame({own: values[:, i].astype(kind) for i, (own, kind) in enumerate(columns)})
            arrays = unpacked(archive.read(_STEPS)) if _STEPS in archive.namelist() else {}
        return Result(record, tables, files, arrays)

    def _opened(self, key: str, archive: zipfile.ZipFile) -> tuple[dict[str, Any], dict[str, bytes]]:
        parse_json(content := archive.read(_RECORD), str(archive.filename), "job", FORMAT_VERSION)
        record = json.loads(content, object_hook=untagged)
        return record, {name: (self.path("policies", key) / Path(name).name).read_bytes() for name in record["policy"]}

    def keep_only(self, keys: Collection[str]) -> None:
        """Remove the results of all other jobs."""
        for path in self._folder.glob("jobs/*.zip") if self._folder else ():
            if _KEY.fullmatch(path.stem) and path.stem not in keys:
                path.unlink()
                shutil.rmtree(self.path("policies", path.stem), ignore_errors=True)
