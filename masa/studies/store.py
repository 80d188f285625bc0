"""A study's folder. A job is finished once its archive is there, and that is written last and in one piece."""

import contextlib
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from masa.core.files import Location, json_bytes, parse_json, read_json, write_files
from masa.report.storage import INDEX, PAGE, tagged, untagged
from masa.studies.jobs import Product, digest, key_of

FORMAT_VERSION = 2
MANIFEST, ARCHIVE, _RECORD = "study.json", "archive", "job.json"
DERIVED = (
    PAGE,
    "summary.csv",
    "means.csv",
    "comparisons.csv",
    "ranking.csv",
    "tables.md",
    "tables.tex",
    "marl_eval.json",
)
"""What is made from the results alone, with the files in `runs` and `figures` that `_OURS` matches."""
_OURS = re.compile(r"([\w-]+-)?[0-9a-f]{20}\.(html|pdf)(\.\w+\.part)?")
_KEY = re.compile(r"[0-9a-f]{20}")
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)


def packed(record: dict[str, Any], tables: Mapping[str, pd.DataFrame], policy: Mapping[str, bytes]) -> Product:
    record = record | {
        "tables": {name: [[key, str(kind)] for key, kind in table.dtypes.items()] for name, table in tables.items()},
        "policy": {name: digest(content) for name, content in policy.items()},
    }
    members = {_RECORD: json_bytes("job", FORMAT_VERSION, tagged(record))}
    for name, table in tables.items():
        np.save(file := io.BytesIO(), table.to_numpy(np.float64))
        members[f"{name}.npy"] = file.getvalue()
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return {**policy, ARCHIVE: file.getvalue()}


def _record(archive: zipfile.ZipFile) -> dict[str, Any]:
    content = archive.read(_RECORD)
    parse_json(content, archive.filename or "A result", "job", FORMAT_VERSION)
    return dict(json.loads(content, object_hook=untagged))


def unpacked(product: Product) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    with zipfile.ZipFile(io.BytesIO(product[ARCHIVE])) as archive:
        record, tables = _record(archive), {}
        for name, columns in record["tables"].items():
            values = np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
            tables[name] = pd.DataFrame({key: values[:, i].astype(kind) for i, (key, kind) in enumerate(columns)})
    return record, tables


class Store:
    def __init__(self, location: Location) -> None:
        path = Path(location).expanduser().absolute()
        self.folder = path.parent if path.name in (MANIFEST, *DERIVED) and path.is_file() else path

    @property
    def holds_study(self) -> bool:
        """Results mark a folder as a study's even with `study.json` damaged or gone. That name alone does not."""
        if (self.folder / INDEX).exists():
            return False
        return self._says_study() or any(_KEY.fullmatch(path.stem) for path in self.folder.glob("jobs/*.zip"))

    def _says_study(self) -> bool:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            return bool(json.loads((self.folder / MANIFEST).read_bytes()).get("format") == "masa-study")
        return False

    def check_usable(self) -> None:
        if self._says_study():
            read_json(self.folder / MANIFEST, "study", FORMAT_VERSION)  # a newer one's results would count as damaged
        if self.holds_study:
            return
        for name in (INDEX, MANIFEST, *DERIVED, ".unfinished"):
            if (self.folder / name).exists():
                raise ValueError(f"{self.folder} holds {name}, which is not a study's. Choose another folder.")

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for one run. The system lets go of the lock however the run ends."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.folder / ".study.lock").acquire(blocking=False)
        except Timeout:
            raise ValueError(f"Another run is at work in {self.folder}. Wait for it, or choose another.") from None
        except OSError as error:
            raise ValueError(f"Cannot write in {self.folder}: {error.strerror}. Choose another folder.") from error
        with held:
            self.check_usable()
            for pattern in ("jobs/*.zip.*.part", "policies/*/policy.*.part", f"{MANIFEST}.*.part"):
                for leftover in self.folder.glob(pattern):
                    leftover.unlink()
            yield

    def reporting(self) -> FileLock:
        """Held from reading the results to writing the page, so that an older page never replaces a newer one."""
        return FileLock(self.folder / ".report.lock")

    def begin(self, manifest: dict[str, Any], keys: Sequence[str] = ()) -> None:
        """Say which jobs make up the study now. Pages of an earlier one must not outlast that."""
        content, path = (
            json_bytes("study", FORMAT_VERSION, manifest | {"seal": key_of(manifest)}),
            self.folder / MANIFEST,
        )
        with self.reporting():
            if not (path.exists() and path.read_bytes() == content):
                self.replace_derived({})
                write_files(self.folder, {MANIFEST: content}, overwrite=True)
        for key in keys:
            self._path("failures", key, ".txt").unlink(missing_ok=True)

    def replace_derived(self, files: Mapping[str, bytes]) -> None:
        write_files(self.folder, files, overwrite=True)
        below = (path for name in ("runs", "figures") for path in self.folder.glob(f"{name}/*"))
        for path in (*(self.folder / name for name in DERIVED), *(p for p in below if _OURS.fullmatch(p.name))):
            if path.relative_to(self.folder).as_posix() not in files:
                path.unlink(missing_ok=True)

    def manifest(self) -> dict[str, Any]:
        try:
            document = read_json(self.folder / MANIFEST, "study", FORMAT_VERSION)
        except ValueError as error:
            if self.holds_study and not self._says_study():
                raise ValueError(f"{error} Run the study again to mend it, which keeps its results.") from error
            raise
        manifest = {key: each for key, each in document.items() if key not in ("format", "version", "seal")}
        # A list that had lost its worst cells would still parse.
        if document.get("seal") != key_of(manifest):
            raise ValueError(f"{self.folder / MANIFEST} is damaged or has been edited. Run the study again to mend it.")
        # Format 1 told skipped attacks from skipped algorithms only by their wording, and not by run.
        skipped = [pairing.partition(" against ")[0] for pairing, _ in manifest["skipped"] if " against " in pairing]
        return manifest | {"runs": [{"skipped": skipped} | run for run in manifest["runs"]]}

    def _path(self, folder: str, key: str, suffix: str = "") -> Path:
        if not _KEY.fullmatch(key):
            raise ValueError(f"{self.folder / MANIFEST} is damaged: {key!r} is not a job's key.")
        return self.folder / folder / f"{key}{suffix}"

    def keep(self, key: str, product: Product) -> None:
        policy = {name: content for name, content in product.items() if name != ARCHIVE}
        write_files(self._path("policies", key), policy, overwrite=True)
        write_files(self.folder / "jobs", {f"{key}.zip": product[ARCHIVE]}, overwrite=True)

    def keep_failure(self, key: str, trace: str) -> None:
        write_files(self.folder / "failures", {f"{key}.txt": trace.encode(errors="replace")}, overwrite=True)

    def failure(self, key: str) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return self._path("failures", key, ".txt").read_text("utf-8", "replace")
        return None

    def record(self, key: str) -> dict[str, Any] | None:
        """What a job found, or None unless all of its files are there and whole."""
        path = self._path("jobs", key, ".zip")
        with contextlib.suppress(*_DAMAGE), zipfile.ZipFile(path) as archive:
            record = _record(archive)
            digests = {name: digest(each) for name, each in self._policy(key, record).items()}
            if record["key"] == key and digests == record["policy"] and archive.testzip() is None:
                return record
        return None

    def _policy(self, key: str, record: dict[str, Any]) -> Product:
        return {name: (self._path("policies", key) / Path(name).name).read_bytes() for name in record["policy"]}

    def product(self, key: str) -> Product:
        content = self._path("jobs", key, ".zip").read_bytes()
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return {ARCHIVE: content, **self._policy(key, _record(archive))}
