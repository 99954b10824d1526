"""Results as CSV, Parquet or NumPy files."""

from __future__ import annotations

import csv
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.errors import InputError

SUFFIXES = (".csv", ".parquet", ".npz")
# What a spreadsheet would run. Apostrophes before it count too, so that the change can be undone.
_FORMULA = r"^('*[=+\-@\t\r\n＝＋－＠])"

Columns = Mapping[str, np.ndarray]


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"--out must end in {', '.join(SUFFIXES)}; got {path}")
    if path.is_dir():
        raise InputError(f"--out {path} is a folder")


def write_table(path: Path, columns: Columns, *, overwrite: bool = False) -> None:
    """Write in one step. Without `overwrite`, only a file of the same columns is replaced.

    A two-dimensional column stays whole in `.npz`, and becomes `name_0`, `name_1`, … elsewhere.
    """
    check_destination(path)
    suffix = path.suffix.lower()
    table = None if suffix == ".npz" else _as_table(columns)
    names = list(columns) if table is None else table.column_names
    if not overwrite and path.exists() and path.stat().st_size and _names_in(path) != names:
        raise InputError(f"{path} holds something else; choose another name, or add --overwrite")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(4)}-{path.name}")
    try:
        with partial.open("wb") as file:
            if suffix == ".npz":
                arrays = {k: v.astype(str) if v.dtype == object else v for k, v in columns.items()}
                np.savez(file, **arrays)  # type: ignore[arg-type]
            elif suffix == ".csv":
                write_csv(file, columns)
            else:
                from pyarrow import parquet

                parquet.write_table(table, file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_csv(file: BinaryIO, columns: Columns) -> None:
    """Text is quoted, and gets an apostrophe in front where a spreadsheet would run it."""
    from pyarrow.csv import write_csv as write

    table = _as_table(columns)
    safe = [
        pc.replace_substring_regex(column, _FORMULA, r"'\1")
        if column.type == pa.string()
        else column
        for column in table.columns
    ]
    write(pa.table(safe, names=table.column_names), file)


def _as_table(columns: Columns) -> pa.Table:
    flat: dict[str, Any] = {}
    for name, values in columns.items():
        if values.ndim == 2:
            flat |= {f"{name}_{place}": column for place, column in enumerate(values.T)}
        elif values.dtype.kind in "OU":
            flat[name] = pa.array(map(str, values.tolist()), pa.string())
        else:
            flat[name] = values
    return pa.table(flat)


def _names_in(path: Path) -> list[str] | None:
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                return list(archive)
        if path.suffix.lower() == ".csv":
            with path.open(encoding="utf-8", newline="") as file:
                return next(csv.reader(file))
        from pyarrow import parquet

        return parquet.read_schema(path).names
    except (ValueError, TypeError, BadZipFile, csv.Error):
        return None
