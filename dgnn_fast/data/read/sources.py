"""What paths or an object hold: one table, a published layout, or a table in several files."""

import codecs
import os
import re
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from dgnn_fast.data.features import list_names
from dgnn_fast.data.formats import layouts, public, snapshot_files
from dgnn_fast.data.read import frames, names
from dgnn_fast.data.read.files import File, file_at, list_files
from dgnn_fast.data.read.options import ReadOptions
from dgnn_fast.data.read.table import Column, Table, as_text
from dgnn_fast.data.read.text import text_table
from dgnn_fast.errors import InputError

_NO_TABLE = re.compile(
    r"(readme|licen[sc]e|(meta|metadata|notes?)\.|_(success|.*metadata|started|committed)|thumbs\.db).*"
    r"|.*\.(md|rst|pdf|html|ini|ya?ml|toml|xml|py|r|sh|ipynb|docx?|pptx?|png|jpe?g|gif|svg)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Opener:
    """`stack` keeps archives open, so that a later error can still look up its line."""

    stack: ExitStack
    options: ReadOptions
    hints: Collection[str] = ()

    def source(self, source: Any) -> Table:
        paths = source if isinstance(source, list | tuple) and source else [source]
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            return self.prepare(frames.object_table(source))
        paths = list(map(public.locate, paths))
        files = [file for path in paths for file in list_files(path, self.stack)]
        if len(files) == 1 and files[0].path == paths[0]:
            beside = map(paths[0].with_name, layouts.dgb_arrays(files[0]))
            files += [file_at(other) for other in beside if other.exists()]
        tables = [file for file in files if file.path in paths or self._may_be_table(file)]
        tables = files if len(files) == 1 else tables
        if not tables:
            raise InputError(f"{paths[0]} holds no data files")
        if published := layouts.published(tables, self.table):
            return published
        table = self._parts(list_names([path.resolve().name for path in paths], 2), tables)
        if unread := sorted(file.base for file in {*files} - {*tables}):
            table.notes.append(f"not read: {list_names(unread)}")
        return table

    def table(self, file: File) -> Table:
        table = frames.typed_table(file, self.options.encoding)
        if table is None:
            table = text_table(file, self.options, self.hints)
        for key, value in re.findall(r"([^/=]+)=([^/]*)/", file.name):  # A partition's folder.
            if len(table) and not table.matches(key):
                value = unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
                cells = pa.chunked_array([pa.repeat(value, len(table))])
                table.columns.append(Column(unquote(key), cells, table.columns[0].place))
        return self.prepare(table)

    def prepare(self, table: Table) -> Table:
        for column in table.columns:
            column.decimal = self.options.decimal
        for quirk in layouts.QUIRKS if len(table) else ():
            quirk(table)
        return table

    def _may_be_table(self, file: File) -> bool:
        known = (b"PAR1", b"ARROW1", b"\x93NUMPY", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        binary = b"\0" in (start := file.start()) and not start.startswith(known)
        meant_as_text = re.search(r"(?i)\.(csv|tsv|txt|jsonl?)\b", file.base)
        return not _NO_TABLE.fullmatch(file.base) and bool(meant_as_text or not binary)

    def _parts(self, name: str, files: list[File]) -> Table:
        stamps = snapshot_files.name_stamps(files)
        if stamps is not None:
            order = np.argsort(stamps, kind="stable")
            files, stamps = [files[place] for place in order], stamps[order]
        tables = [self.table(file) for file in files]
        main = max(tables, key=len)
        others = [table for table in tables if stamps is None and _is_another_table(table, main)]
        tables = [table for table in tables if table not in others]
        filled = [table for table in tables if len(table)]
        several = len(tables) > 1 and filled
        whole = _concatenate(f"{name} ({len(tables):,} files)", filled) if several else tables[0]
        whole.notes += [f"not read: {table.name} ({len(table):,} rows)" for table in others]
        whole.bounds = np.cumsum([0, *map(len, tables)])
        whole.broken = [fault for table in tables for fault in table.broken]
        if stamps is not None:
            cells = pa.chunked_array([stamps])
            whole.stamps = Column("file name", cells, lambda place: files[place].name)
        return whole


def _is_another_table(table: Table, events: Table) -> bool:
    """Such as a list of the nodes: it names hardly a column of the events', nor any end or time."""
    titles = [column.name for column in table.columns]
    unlike = len(events.matches(*titles)) < 2 and sum(map(names.is_known, titles)) < 3
    narrow = 0 < len(titles) < 3 <= len(events.columns)
    return events.has_header and unlike and table is not events and (narrow or table.has_header)


def _concatenate(name: str, tables: list[Table]) -> Table:
    """One below the other: by name, or by position where a file has no header."""
    first = max(tables, key=lambda table: (table.has_header, len(table.columns)))
    keys = [names.plain(column.name) for column in first.columns]
    notes = [f"{table.name}: {note}" for table in tables for note in table.notes]
    parts = []
    for table in tables:
        own = [names.plain(column.name) for column in table.columns] if table.has_header else keys
        found = dict(zip(own, table.columns, strict=False))
        among = own == keys or 2 <= len(own) == len(found.keys() & keys)
        if len(own) != len(table.columns) or not among:
            raise InputError(
                f"{table.name} has the columns {table.listing()}, but {first.name} has "
                f"{first.listing()}; give only the files of events"
            )
        notes += [f"{table.name} has no column {key}" for key in keys if key not in found]
        parts.append(table.columns if own == keys else [found.get(key) for key in keys])
    starts, places = np.cumsum([0, *map(len, tables)]), [table.columns[0].place for table in tables]

    def place(row: int) -> str:
        part = int(np.searchsorted(starts, row, side="right")) - 1
        return places[part](row - int(starts[part]))

    columns = []
    for column, *below in zip(first.columns, *parts, strict=True):
        kind = column.data.type
        gaps = (pa.chunked_array([pa.nulls(len(table), kind)]) for table in tables)
        cells = [gap if c is None else c.data for c, gap in zip(below, gaps, strict=True)]
        if kind == pa.string() or len({part.type for part in cells}) > 1:  # Text holds anything.
            cells = list(map(as_text, cells))
        data = pa.chunked_array([chunk for part in cells for chunk in part.chunks])
        columns.append(replace(column, data=data, place=place))
    notes[3:] = [f"and {len(notes) - 3:,} more notes on single files"] * (len(notes) > 3)
    return replace(first, name=name, columns=columns, notes=notes)
