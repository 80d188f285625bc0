"""A report's tables as CSV and the rest as JSON, in a form that reads back exactly."""

import io
import json
import math
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from masa.core.files import Location, digest, json_bytes, read_json
from masa.report.findings import Results

FORMAT_VERSION = 3
TABLES = ("summary", "episodes", "breaking_points", "recovery", "history", "threats", "counterexamples")
INDEX, PAGE, STEPS = "report.json", "report.html", "counterexamples.npz"
FILES = (*(f"{name}.csv" for name in TABLES), STEPS, INDEX, PAGE)

# A spreadsheet runs a cell that starts like this. The apostrophe is here so that the guard can always be taken off.
_NEEDS_GUARD = re.compile(r"\s*[=+@-]|['\t\r]")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_NOT_FINITE = "$float"


def _is_text(dtype: Any) -> bool:
    return not pd.api.types.is_numeric_dtype(dtype)


def _field(value: Any) -> str:
    text = "" if pd.isna(value) else str(value)
    if isinstance(value, str) and _NEEDS_GUARD.match(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _fields(column: pd.Series) -> list[str]:
    """A column as CSV fields. Most columns repeat a few values, so each distinct one is formatted once."""
    if column.dtype == np.float64:
        places, bits = pd.factorize(column.to_numpy().view(np.int64))  # as floats, 0.0 and -0.0 would be one
        texts = ["" if math.isnan(each) else repr(each) for each in bits.view(np.float64).tolist()]
    else:
        places, values = pd.factorize(column, use_na_sentinel=False)
        texts = list(map(_field, values.array))
    return np.array(texts, object)[places].tolist()


def csv_bytes(table: pd.DataFrame) -> bytes:
    """The table as `to_csv` writes it, but with formulas guarded, and about three times as fast for many episodes."""
    columns = ([_field(name), *_fields(column)] for name, column in table.items())
    # A row of one empty field must not be taken for a blank line.
    return ("\r\n".join(",".join(row) or '""' for row in zip(*columns, strict=True)) + "\r\n").encode()


def _table(content: bytes, dtypes: dict[str, str]) -> pd.DataFrame:
    if not dtypes:
        return pd.DataFrame()
    table = pd.read_csv(
        io.BytesIO(content),
        header=0,
        names=list(dtypes),
        # Python parses floats exactly, which the parser of older pandas does not.
        dtype={name: "object" if dtype == "float64" else dtype for name, dtype in dtypes.items()},
        keep_default_na=False,
        na_values={name: [""] for name, dtype in dtypes.items() if not _is_text(dtype)},
    )
    for name, dtype in dtypes.items():
        if _is_text(dtype):
            table[name] = table[name].str.removeprefix("'")
    return table.astype(dtypes)


def _digest(content: bytes) -> str:
    # Version control may change line endings on the way to a colleague.
    return digest(content.replace(b"\r\n", b"\n"))


def tagged(value: Any) -> Any:
    """`value` with NaN and the infinities, which JSON lacks, as `{"$float": "nan"}`."""
    if isinstance(value, dict):
        return {key: tagged(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [tagged(each) for each in value]
    return {_NOT_FINITE: str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def untagged(entry: dict[str, Any]) -> Any:
    return float(entry[_NOT_FINITE]) if list(entry) == [_NOT_FINITE] else entry


def zipped(members: Mapping[str, bytes]) -> bytes:
    """At the lowest level of compression, since higher ones take several times as long and gain little on floats."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return file.getvalue()


def npy_files(arrays: Mapping[str, np.ndarray]) -> dict[str, bytes]:
    files = {f"{name}.npy": io.BytesIO() for name in arrays}
    for file, array in zip(files.values(), arrays.values(), strict=True):
        np.save(file, array)
    return {name: file.getvalue() for name, file in files.items()}


def unpacked(content: bytes) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return dict(arrays)


def _seal(document: dict[str, Any]) -> str:
    return _digest(json.dumps([document.get(key) for key in ("tables", "details", "replay")], sort_keys=True).encode())


def to_files(results: Results) -> dict[str, bytes]:
    files, tables = {}, {}
    for name in TABLES:
        table = getattr(results, name)
        content = files[f"{name}.csv"] = csv_bytes(table)
        tables[name] = {"sha256": _digest(content), "columns": [[key, str(t)] for key, t in table.dtypes.items()]}
    steps = {f"{trial}.{name}": each for trial, own in results.recordings.items() for name, each in own.items()}
    files[STEPS] = zipped(npy_files(steps))
    tables[STEPS] = {"sha256": _digest(files[STEPS])}
    document = tagged({"details": results.details, "tables": tables, "replay": results.replay})
    seal = _seal(json.loads(json_bytes("report", FORMAT_VERSION, document)))
    return files | {INDEX: json_bytes("report", FORMAT_VERSION, {"sha256": seal, **document})}


def folder_of(location: Location) -> Path:
    """A report's folder, given that or one of its files."""
    path = Path(location).expanduser()
    return path.parent if path.name in FILES and path.is_file() else path


def _checked(path: Path, entry: dict[str, Any]) -> bytes:
    content = path.read_bytes() if path.is_file() else b""
    if _digest(content) != entry["sha256"]:
        raise ValueError(f"{path} is missing, damaged, edited or from another report. Copy it again.")
    return content


def from_files(folder: Path) -> dict[str, Any]:
    """The fields of `Results`. A table that lost its worst rows would still parse, so everything has a checksum."""
    document = read_json(folder / INDEX, "report", FORMAT_VERSION)
    if document.get("sha256") != _seal(document):
        raise ValueError(f"{folder / INDEX} is damaged or has been edited. Copy it again, or repeat the audit.")
    fields = {key: json.loads(json.dumps(document[key]), object_hook=untagged) for key in ("details", "replay")}
    saved = document["tables"]  # formats before 3 have fewer
    for name in (name for name in TABLES if name in saved):
        fields[name] = _table(_checked(folder / f"{name}.csv", saved[name]), dict(saved[name]["columns"]))
    if STEPS in saved:
        for key, array in unpacked(_checked(folder / STEPS, saved[STEPS])).items():
            trial, _, part = key.partition(".")
            fields.setdefault("recordings", {}).setdefault(int(trial), {})[part] = array
    return fields
