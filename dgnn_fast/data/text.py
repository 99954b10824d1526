"""Delimited text as a table.

Arrow parses regular files block by block. At anything irregular the file is read again with the
csv module, which knows line numbers, and so either copes or says where the fault is.
"""

from __future__ import annotations

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dgnn_fast.data.dialect import COMMENT, Dialect, Row, sniff, split_rows
from dgnn_fast.data.files import File
from dgnn_fast.data.ids import PLAIN_INTEGER
from dgnn_fast.data.spool import hold
from dgnn_fast.data.table import WIDE, Column, Table, as_text, join_chunks, position_names
from dgnn_fast.errors import InputError

MAX_LINE = 4 << 20
_BLOCK_CHARACTERS = 8 << 20


class _Irregular(Exception):
    pass


def text_table(file: File, encoding: str | None, hints: Collection[str] = ()) -> Table:
    text = _Text(file, "utf-8-sig" if encoding in (None, "utf-8") else str(encoding), Dialect())
    dialect = text.dialect = sniff(text.lines(), hints)
    try:
        parts = hold(map(_compact, text.regular_blocks())) if dialect.width else []
    except (_Irregular, pa.ArrowInvalid, UnicodeError):
        parts = hold(map(_compact, text.checked_blocks()))
    columns = []
    for place, name in enumerate(dialect.header or position_names(dialect.width)):
        data = join_chunks([part[place] for part in parts if len(part[place])])
        alias = dialect.group if name.startswith("feature_") else None
        columns.append(Column(name, data, text.place, alias, dialect.delimiter))
    return Table(file.name, columns, dialect.header is not None, dialect.comments, dialect.notes)


@dataclass
class _Text:
    file: File
    encoding: str
    dialect: Dialect

    @contextmanager
    def open(self) -> Iterator[io.TextIOWrapper]:
        # A byte that does not decode is kept, so that `lines` can say where it is.
        with self.file.open() as stream:
            yield io.TextIOWrapper(stream, self.encoding, errors="surrogateescape")

    def lines(self) -> Iterator[tuple[int, str]]:
        number = 1
        try:
            with self.open() as text:
                while line := text.readline(MAX_LINE):
                    line.encode()
                    if "\0" in line or len(line) == MAX_LINE:
                        raise InputError(
                            f"{self.file.name}, line {number}: holds a NUL or is over "
                            f"{MAX_LINE:,} characters; is this text, in another --encoding?"
                        )
                    yield number, line
                    number += 1
        except UnicodeError:
            raise InputError(
                f"{self.file.name}, line {number}: not {self.encoding.removesuffix('-sig')} "
                "text; save it as UTF-8, or give --encoding (such as cp1252 or utf-16)"
            ) from None

    def rows(self) -> Iterator[Row]:
        lines = islice(self.lines(), self.dialect.skip, None)
        return split_rows(lines, self.dialect.delimiter, strict=True)

    def place(self, row: int) -> str:
        with suppress(csv.Error, StopIteration):
            return f"{self.file.name}, line {next(islice(self.rows(), row, None))[0]}"
        return f"{self.file.name}, row {row + 1} of the data"

    def regular_blocks(self) -> Iterator[list[pa.Array]]:
        with self.open() as text:
            for _ in range(self.dialect.skip):
                text.readline()
            while block := text.read(_BLOCK_CHARACTERS):
                block += text.readline(MAX_LINE)
                if not block.endswith("\n") and text.read(1):
                    raise _Irregular
                if not block.isspace():
                    yield self._parse(block)

    def checked_blocks(self) -> Iterator[list[pa.Array]]:
        width, rows = self.dialect.width, self.rows()
        try:
            while block := list(islice(rows, 1 + 500_000 // width)):
                cells = [row if len(row) == width else self._fit(line, row) for line, row in block]
                yield [pa.array(column, pa.string()) for column in zip(*cells, strict=True)]
        except csv.Error as error:
            raise InputError(f"{self.file.name}, {error}") from None

    def _fit(self, line: int, cells: list[str]) -> list[str]:
        """A row may end in extra empty cells, or lack those of unnamed columns."""
        width, header = self.dialect.width, self.dialect.header
        if any(cells[width:]) or (len(cells) < width and (not header or any(header[len(cells) :]))):
            raise InputError(
                f"{self.file.name}, line {line}: {len(cells)} fields where {width} are expected: "
                f"{self.dialect.delimiter.join(cells)[:80]!r}"
            )
        return (cells + [""] * width)[:width]

    def _parse(self, block: str) -> list[pa.Array]:
        delimiter, quoted = self.dialect.delimiter, '"' in block
        if "\0" in block or (any(mark in block for mark in "#%`") and COMMENT.search(block)):
            raise _Irregular
        if delimiter == " ":
            block = _single_spaces(block, quoted)
        elif quoted and f'{delimiter} "' in block:
            raise _Irregular
        data, titles = block.encode(), position_names(self.dialect.width)
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=titles, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=quoted),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(titles, pa.string()), check_utf8=False
            ),
        )
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
        if quoted and any(pc.any(pc.match_substring(cells, "\n")).as_py() for cells in columns):
            raise _Irregular  # A line break in quotes, or a quote left open.
        if (
            quoted
            or not block.isascii()
            or any(space in block for space in {" ", "\t"} - {delimiter})
        ):
            columns = [pc.utf8_trim_whitespace(cells) for cells in columns]
        if pc.min(pc.binary_length(columns[0])).as_py() == 0:
            filled = reduce(pc.or_, (pc.not_equal(cells, "") for cells in columns))
            columns = [cells.filter(filled) for cells in columns]
        return columns


def _single_spaces(block: str, quoted: bool) -> str:
    block = block.replace("\t", " ")
    while "  " in block:
        if quoted:
            raise _Irregular
        block = block.replace("  ", " ")
    return block.replace(" \n", "\n").replace("\n ", "\n").strip(" ")


def _compact(block: list[pa.Array]) -> list[pa.Array]:
    return [_compact_cells(cells, len(block) > WIDE) for cells in block]


def _compact_cells(cells: pa.Array, wide: bool) -> pa.Array:
    """Integers only where that loses nothing: "007" stays text."""
    first = cells[0].as_py() if len(cells) else ""
    with suppress(pa.ArrowInvalid):
        if PLAIN_INTEGER.fullmatch(first):
            integers = cells.cast(pa.int64())
            if integers.cast(pa.string()).equals(cells):
                return integers
    with suppress(pa.ArrowInvalid):
        if wide and pc.any(pc.match_substring(cells, ".")).as_py():
            return cells.cast(pa.float64())
    return as_text(cells)
