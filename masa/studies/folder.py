"""A study's folder: its store, the record of which result belongs where, its failures, and what is made of them."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from masa.core.files import Location, json_bytes, read_json, write_files
from masa.experiments.jobs import key_of
from masa.experiments.store import UNFINISHED, Store, holds_results
from masa.report.storage import INDEX, PAGE

FORMAT_VERSION = 2
MANIFEST, TABLES = "study.json", ("summary", "means", "comparisons", "ranking", "threats")
DERIVED = (PAGE, *(f"{name}.csv" for name in TABLES), "tables.md", "tables.tex", "marl_eval.json")
"""The files that can be made again from the results. So can those in `runs` and `figures` that `_is_ours` knows."""
_OURS = re.compile(r"([\w-]+-)?[0-9a-f]{20}\.(html|pdf)|[\w-]+\.(html|pdf)\.[0-9a-f]{8}\.part")


def signature(figure: Path) -> str:
    """What a figure has among its keywords. It depends on the file's name, so a user's copy is never taken for ours."""
    return key_of("masa", figure.name)


def _is_ours(path: Path) -> bool:
    is_figure = path.suffix == ".pdf" and path.is_file()
    return bool(_OURS.fullmatch(path.name)) or (is_figure and signature(path).encode() in path.read_bytes())


class StudyFolder(Store):
    def __init__(self, location: Location) -> None:
        path = Path(location).expanduser().absolute()
        self.folder = path.parent if path.name in (MANIFEST, *DERIVED) and path.is_file() else path
        super().__init__(self.folder)

    @property
    def holds_study(self) -> bool:
        """Whether the folder has a study's `study.json`, or has jobs' results although that file is damaged or gone."""
        if (self.folder / INDEX).exists():
            return False
        return self._says_study() or holds_results(self.folder)

    def _says_study(self) -> bool:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            return bool(json.loads((self.folder / MANIFEST).read_bytes()).get("format") == "masa-study")
        return False

    def check_usable(self) -> None:
        if self._says_study():
            read_json(self.folder / MANIFEST, "study", FORMAT_VERSION)  # a newer one's results would count as damaged
        if self.holds_study:
            return
        theirs = [self.folder / name for name in (INDEX, MANIFEST, *DERIVED, "trials/jobs")]
        for path in (*theirs, *self.folder.glob(f"{UNFINISHED}/*/*")):
            if path.exists():
                name = path.relative_to(self.folder)
                raise ValueError(f"{self.folder} holds {name}, which is not a study's. Choose another folder.")

    def begin(self, manifest: dict[str, Any], keys: Sequence[str] = ()) -> None:
        """Write `study.json`, and remove the pages of an earlier plan and the failures of the jobs in `keys`."""
        content = json_bytes("study", FORMAT_VERSION, manifest | {"seal": key_of(manifest)})
        if not ((path := self.folder / MANIFEST).exists() and path.read_bytes() == content):
            self.replace_derived({})
            write_files(self.folder, {MANIFEST: content}, overwrite=True)
        for key in keys:
            self.path("failures", key, ".txt").unlink(missing_ok=True)

    def replace_derived(self, files: Mapping[str, bytes]) -> None:
        write_files(self.folder, files, overwrite=True)
        below = (path for name in ("runs", "figures") for path in self.folder.glob(f"{name}/*"))
        for path in (*(self.folder / name for name in DERIVED), *filter(_is_ours, below)):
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

    def keep_failure(self, key: str, trace: str) -> None:
        write_files(self.folder / "failures", {f"{key}.txt": trace.encode(errors="replace")}, overwrite=True)

    def failure(self, key: str) -> str | None:
        with contextlib.suppress(FileNotFoundError):
            return self.path("failures", key, ".txt").read_text("utf-8", "replace")
        return None
