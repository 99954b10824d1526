"""Delimited text as a table of strings, parsed by Arrow a block at a time."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dgnn_fast.data.read.dialect import COMMENT, Row, sniff, split_rows
from dgnn_fast.data.read.files import File
from dgnn_fast.data.read.table import Column, Table, position_names
from dgnn_fast.data.spool import hold
from dgnn_fast.errors import InputError

MAX_LINE = 4 << 20
_BLOCK_CHARACTERS = 1 << 17  # For each column, so that a block stays in the processor's cache.
_QUOTED_OR_COMMENT = re.compile(rf'("[^"]*")|{COMMENT.pattern}.*', re.MULTILINE)


def text_table(file: File, encoding: str | None, hints: Collection[str] = ()) -> Table:
    text = _Text(file, encoding, hints)
    dialect = text.dialect
    cells = hold(map(text.parse, text.blocks())).columns if dialect.width else []
    columns = [
        Column(name, data, text.place, dialect.group if name.startswith("feature_") else None)
        for name, data in zip(dialect.header or position_names(len(cells)), cells, strict=True)
    ]
    for column in columns:
        column.delimiter = dialect.delimiter
    return Table(file.name, columns, dialect.header is not None, dialect.comments, dialect.notes)


class _Text:
    def __init__(self, file: File, encoding: str | None, hints: Collection[str]) -> None:
        self.file, self.encoding = file, "utf-8-sig" if encoding in (None, "utf-8") else encoding
        self.dialect = sniff(self.lines(), hints)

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
                f"{self.file.name}, line {number}: not {str(self.encoding).removesuffix('-sig')} "
                "text; save it as UTF-8, or give --encoding (such as cp1252 or utf-16)"
            ) from None

    def rows(self, strict: bool = False) -> Iterator[Row]:
        """Slow, but it knows line numbers, which Arrow does not."""
        lines = islice(self.lines(), self.dialect.skip, None)
        return split_rows(lines, self.dialect.delimiter, strict)

    def place(self, row: int) -> str:
        with suppress(StopIteration):
            return f"{self.file.name}, line {next(islice(self.rows(), row, None))[0]}"
        return f"{self.file.name}, row {row + 1} of the data"

    def check_lines(self) -> None:
        """Fail at the first line that is not text, leaves a quote open or has the wrong width."""
        try:
            for line, cells in self.rows(strict=True):
                if not self.dialect.fits(cells):
                    raise InputError(
                        f"{self.file.name}, line {line}: {len(cells)} fields where "
                        f"{self.dialect.width} are expected: "
                        f"{self.dialect.delimiter.join(cells)[:80]!r}"
                    )
        except csv.Error as error:
            raise InputError(f"{self.file.name}, {error}") from None

    @cached_property
    def checked(self) -> None:
        self.check_lines()

    def blocks(self) -> Iterator[str]:
        """Runs of whole rows. The last is empty."""
        size = _BLOCK_CHARACTERS * min(self.dialect.width, 64)
        with self.open() as text:
            for _ in range(self.dialect.skip):
                text.readline()
            while block := text.read(size):
                lines, quotes = [block], block.count('"') if '"' in block else 0
                while len(lines) == 1 or (quotes % 2 and lines[-1] and len(lines) < 10_000):
                    lines.append(text.readline(MAX_LINE))
                    quotes += lines[-1].count('"')
                if len(lines[-1]) == MAX_LINE:
                    self.check_lines()
                yield "".join(lines)
        yield ""

    def parse(self, block: str) -> pa.Table:
        delimiter, width, quoted = self.dialect.delimiter, self.dialect.width, '"' in block
        if "\0" in block or not (block.isascii() or _is_text(block)):
            self.check_lines()
        block, titles = _tidy(block, delimiter) or "\n", position_names(width)
        ragged: list[arrow_csv.InvalidRow] = []

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        data = block.encode()
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=titles, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=quoted, invalid_row_handler=set_aside
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(titles, pa.string()), check_utf8=False
            ),
        )
        if ragged:
            table = self._put_back(table, ragged)
        columns = table.columns
        if quoted and any(pc.any(pc.match_substring(cells, "\n")).as_py() for cells in columns):
            self.checked  # noqa: B018 (a quote left open would swallow the rows below it)
        if quoted or not block.isascii() or any(s in block for s in {" ", "\t"} - {delimiter}):
            columns = [pc.utf8_trim_whitespace(cells) for cells in columns]
        table = pa.table(columns, titles)
        if pc.min(pc.binary_length(columns[0])).as_py() == 0:
            return table.filter(reduce(pc.or_, (pc.not_equal(cells, "") for cells in columns)))
        return table

    def _put_back(self, table: pa.Table, ragged: list[arrow_csv.InvalidRow]) -> pa.Table:
        """Rows that differ only in empty cells at their end return to their places."""
        width, rows = self.dialect.width, []
        for row in ragged:
            cells = next(split_rows([(0, row.text)], self.dialect.delimiter), (0, []))[1]
            if cells and not self.dialect.fits(cells):
                self.check_lines()
            rows.append((cells + [""] * width)[:width])
        mended = pa.table(list(map(list, zip(*rows, strict=True))), schema=table.schema)
        places = np.array([row.number - 1 for row in ragged])
        others = np.delete(np.arange(len(table) + len(rows)), places)
        return pa.concat_tables([table, mended]).take(np.argsort(np.append(others, places)))


def _is_text(block: str) -> bool:
    return not re.search("[\udc80-\udcff]", block)


def _tidy(block: str, delimiter: str) -> str:
    """Without comments, and without padding that Arrow would take for cells or for text."""
    if any(mark in block for mark in "#%`") and COMMENT.search(block):
        block = _QUOTED_OR_COMMENT.sub(r"\1", block)
    if delimiter != " " and not ('"' in block and ' "' in block):
        return block
    parts = block.split('"')
    bare = "\0".join(parts[::2])  # What stands outside quotes.
    if delimiter == " ":
        bare = bare.replace("\t", " ")
        while "  " in bare:
            bare = bare.replace("  ", " ")
        bare = bare.replace(" \n", "\n").replace("\n ", "\n").strip(" ")
    else:
        bare = re.sub(rf"(?m)(^|{re.escape(delimiter)}) +\0", "\\1\0", bare)
    parts[::2] = bare.split("\0")
    return '"'.join(parts)
