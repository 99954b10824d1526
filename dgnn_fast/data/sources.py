"""What a path or an object holds: one table, a published layout, or a file per snapshot."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dgnn_fast.data.cells import to_numbers
from dgnn_fast.data.features import FeatureTable, list_names
from dgnn_fast.data.files import File, file_at, list_files
from dgnn_fast.data.frames import frame_table, parquet_table, temporal_data_parts
from dgnn_fast.data.numbering import read_ids
from dgnn_fast.data.public import locate
from dgnn_fast.data.table import Column, Table, concatenate
from dgnn_fast.data.text import text_table
from dgnn_fast.errors import InputError

_DOCUMENT = re.compile(
    r"(readme|licen[sc]e|meta\.|_success|thumbs\.db|desktop\.ini).*|.*\.(md|pdf|html)", re.I
)
_NAME_DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)"
    r"(?:[-_T ]?(\d\d)(?:[-_:h]?(\d\d)(?:[-_:]?(\d\d))?)?)?(?!\d)"
)
# Day and month in an order that nothing here can prove.
_OTHER_DATE = re.compile(r"(?<!\d)(\d{4}(19|20)\d\d|\d\d?[-_.]\d\d?[-_.]\d{2,4})(?!\d)")
_NAME_MONTH = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.](\d\d)(?![-_.]?\d)")


@dataclass
class Source:
    table: Table
    edge_features: FeatureTable | None = None
    node_features: Table | np.ndarray | None = None  # An array has a row for each id from 0.
    node_labels: Table | np.ndarray | None = None
    stamps: Column | None = None  # The time in each file's name, if every file has one.
    sizes: list[int] = field(default_factory=list)  # The rows of each file.
    stepped: bool = False  # Whether each distinct time is a snapshot.


@dataclass(frozen=True)
class Opener:
    """`stack` keeps archives open, so that a later error can still look up its line."""

    stack: ExitStack
    encoding: str | None
    hints: Collection[str] = ()

    def source(self, source: Any) -> Source:
        if type(source).__name__ == "TemporalData":
            table, messages = temporal_data_parts(source)
            return Source(
                table, None if messages is None else _edge_features("msg", messages, table)
            )
        if not isinstance(source, (str, os.PathLike)):
            return Source(frame_table(source))
        path = locate(source)
        files = list_files(path, self.stack)
        if len(files) == 1 and files[0].path == path and _dgb_name(files[0]):
            stem = f"ml_{_dgb_name(files[0])}"
            beside = (path.with_name(f"{stem}.npy"), path.with_name(f"{stem}_node.npy"))
            files += [file_at(other) for other in beside if other.exists()]
        if len(files) > 1:
            files = [file for file in files if not _DOCUMENT.fullmatch(file.base)]
        if not files:
            raise InputError(f"{path} holds no data files")
        return self._published(files) or self._parts(path.resolve().name, files)

    def table(self, file: File) -> Table:
        if file.start().startswith(b"PAR1\x15"):
            return parquet_table(file)
        return text_table(file, self.encoding, self.hints)

    def _published(self, files: list[File]) -> Source | None:
        named = {re.sub(r"\.(gz|bz2|xz|zst)$", "", file.base): file for file in files}
        if "elliptic_txs_edgelist.csv" in named and len(files) > 1:
            return self._elliptic(named)
        dgb = [file for file in files if _dgb_name(file)]
        if len(dgb) == 1:
            return self._dgb(dgb[0], named)
        konect = [file for file in files if file.base.startswith("out.")]
        main = konect or [file for file in files if file.base == "edges.csv"]
        if len(main) != 1:
            return None
        table = self.table(main[0])
        if others := [file.base for file in files if file is not main[0]]:
            table.notes.append(f"not read: {list_names(others)}")
        return Source(table)

    def _dgb(self, events: File, named: dict[str, File]) -> Source:
        table, stem = self.table(events), f"ml_{_dgb_name(events)}"
        source = Source(table)
        if edges := named.get(f"{stem}.npy"):
            matrix, index = edges.matrix(), table.find("idx", "the edge features")
            rows = to_numbers(index, None)
            bad = ~((rows >= 0) & (rows < len(matrix)) & (rows == np.floor(rows)))
            index.refuse(bad, f"is no row of {edges.name}, which has {len(matrix):,}")
            source.edge_features = _edge_features(edges.name, matrix, table, rows.astype(np.int64))
        if nodes := named.get(f"{stem}_node.npy"):
            source.node_features = nodes.matrix()
        return source

    def _elliptic(self, named: dict[str, File]) -> Source:
        """An edge's time is the one step in which its two transactions live."""
        parts = [f"elliptic_txs_{part}.csv" for part in ("edgelist", "features", "classes")]
        if parts[1] not in named:
            raise InputError(f"{parts[1]} is missing, and it holds the time steps")
        edges, features = self.table(named[parts[0]]), self.table(named[parts[1]])
        if not len(edges) or len(edges.columns) != 2 or len(features.columns) < 2:
            raise InputError(f"{parts[0]} needs rows of two ids, and {parts[1]} an id and a step")
        nodes, steps = read_ids(features.columns[0]), to_numbers(features.columns.pop(1), None)
        step_of = pd.Series(steps).groupby(nodes.codes).first().set_axis(nodes.keys)
        ends = []
        for column in edges.columns:
            end = read_ids(column)
            ends.append(step_of.reindex(end.keys).to_numpy()[end.codes])
            column.refuse(np.isnan(ends[-1]), f"is not in {parts[1]}")
        time = pa.chunked_array([np.maximum(*ends)])
        edges.columns.append(Column("time", time, edges.columns[0].place))
        labels = self.table(named[parts[2]]) if parts[2] in named else None
        if labels and len(labels.columns) == 2:
            # Illicit becomes class 1, the one that figures are about.
            codes, words = labels.columns[1].words()
            meaning = [{"1": "1", "2": "0"}.get(word, word) for word in words.to_pylist()]
            data = pa.chunked_array([pa.DictionaryArray.from_arrays(codes, meaning)])
            labels.columns[1] = replace(labels.columns[1], data=data)
            edges.notes.append("node class 1 is illicit and 0 is licit")
        return Source(edges, node_features=features, node_labels=labels, stepped=True)

    def _parts(self, name: str, files: list[File]) -> Source:
        stamps = _name_stamps(files)
        if stamps is not None:
            order = np.argsort(stamps, kind="stable")
            files, stamps = [files[place] for place in order], stamps[order]
        tables = [self.table(file) for file in files]
        filled = [table for table in tables if len(table)]
        if len(files) == 1 or not filled:
            source = Source(tables[0])
        else:
            source = Source(concatenate(f"{name} ({len(files):,} files)", filled))
        source.sizes = [len(table) for table in tables]
        if stamps is not None:
            source.stamps = Column(
                "file name", pa.chunked_array([stamps]), lambda row: files[row].name
            )
        return source


def _dgb_name(file: File) -> str | None:
    match = re.fullmatch(r"ml_(.+)\.csv(\.\w+)?", file.base)
    return match[1] if match else None


def _edge_features(
    name: str, matrix: np.ndarray, table: Table, rows: np.ndarray | None = None
) -> FeatureTable:
    if matrix.ndim != 2 or (rows is None and len(matrix) != len(table)):
        raise InputError(f"{name} has the shape {matrix.shape}, for {len(table):,} events")
    features = FeatureTable.from_matrix(matrix)
    start = 0
    for block in features.blocks():
        if (infinite := np.isinf(block.stored())).any():
            raise InputError(f"{name}, row {start + infinite.any(axis=1).argmax()}: not finite")
        start += len(block)
    return features if rows is None else features[rows]


def _name_stamps(files: list[File]) -> np.ndarray | None:
    """Each file's date, or else the one number in which the names differ."""
    dates = [_name_date(file.base) or _name_date(file.name) for file in files]
    if all(dates):
        return np.array(dates, dtype="datetime64[s]")
    numbers = [re.findall(r"\d{1,18}", file.name.removesuffix(".bz2")) for file in files]
    if any(dates) or len({len(found) for found in numbers}) > 1:
        return None
    columns = [np.array(column, dtype=np.int64) for column in zip(*numbers, strict=True)]
    varying = [column for column in columns if column.min() < column.max() or len(files) == 1]
    unordered = any(_OTHER_DATE.search(file.base) for file in files)
    return varying[0] if len(varying) == 1 and not unordered else None


def _name_date(name: str) -> datetime | None:
    try:
        if day := _NAME_DATE.search(name):
            parts: Any = (int(part or 0) for part in day.group(1, 3, 4, 5, 6, 7))
            return datetime(*parts)
        month = _NAME_MONTH.search(name)
        return datetime(int(month[1]), int(month[2]), 1) if month else None
    except ValueError:
        return None
