"""What a path or an object holds: one table, a published layout, or a file per snapshot."""

import os
import re
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from dgnn_fast.data.features import list_names
from dgnn_fast.data.formats import layouts
from dgnn_fast.data.formats.public import locate
from dgnn_fast.data.formats.snapshot_files import name_stamps
from dgnn_fast.data.read.feature_columns import matrix_features
from dgnn_fast.data.read.files import File, file_at, list_files
from dgnn_fast.data.read.frames import frame_table, parquet_table, temporal_data_parts
from dgnn_fast.data.read.table import Column, Source, Table, concatenate
from dgnn_fast.data.read.text import text_table
from dgnn_fast.errors import InputError

_DOCUMENT = re.compile(
    r"(readme|licen[sc]e|meta\.|_success|thumbs\.db|desktop\.ini).*|.*\.(md|pdf|html)", re.I
)


@dataclass(frozen=True)
class Opener:
    """`stack` keeps archives open, so that a later error can still look up its line."""

    stack: ExitStack
    encoding: str | None
    hints: Collection[str] = ()

    def source(self, source: Any) -> Source:
        if type(source).__name__ == "TemporalData":
            table, messages = temporal_data_parts(source)
            if messages is not None and (messages.ndim != 2 or len(messages) != len(table)):
                raise InputError(f"msg has the shape {messages.shape}, for {len(table):,} events")
            return Source(table, None if messages is None else matrix_features("msg", messages))
        if not isinstance(source, (str, os.PathLike)):
            return Source(frame_table(source))
        path = locate(source)
        files = list_files(path, self.stack)
        if len(files) == 1 and files[0].path == path:
            beside = map(path.with_name, layouts.dgb_arrays(files[0]))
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
        if layouts.ELLIPTIC[0] in named and len(files) > 1:
            return layouts.elliptic(
                *(self.table(named[n]) if n in named else None for n in layouts.ELLIPTIC)
            )
        if len(found := list(filter(layouts.dgb_arrays, files))) == 1:
            return layouts.dgb(self.table(found[0]), *map(named.get, layouts.dgb_arrays(found[0])))
        konect = [file for file in files if file.base.startswith("out.")]
        main = konect or [file for file in files if file.base == "edges.csv"]
        if len(main) != 1:
            return None
        table = self.table(main[0])
        if others := [file.base for file in files if file is not main[0]]:
            table.notes.append(f"not read: {list_names(others)}")
        return Source(table)

    def _parts(self, name: str, files: list[File]) -> Source:
        stamps = name_stamps(files)
        if stamps is not None:
            order = np.argsort(stamps, kind="stable")
            files, stamps = [files[place] for place in order], stamps[order]
        tables = [self.table(file) for file in files]
        filled = [table for table in tables if len(table)]
        if len(files) == 1 or not filled:
            source = Source(tables[0])
            layouts.darpa(source.table)
        else:
            source = Source(concatenate(f"{name} ({len(files):,} files)", filled))
        source.sizes = [len(table) for table in tables]
        if stamps is not None:
            source.stamps = Column(
                "file name", pa.chunked_array([stamps]), lambda row: files[row].name
            )
        return source
