"""Delimited text as a table of strings, parsed by Arrow a block at a time."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dgnn_fast.data.read.dialect import COMMENT, Row, is_comment, one_byte, sniff, split_rows
from dgnn_fast.data.read.files import File
from dgnn_fast.data.read.options import ReadOptions
from dgnn_fast.data.read.table import Column, Table, position_names
from dgnn_fast.data.spool import hold
from dgnn_fast.errors import InputError

MAX_LINE = 4 << 20
_BLOCK_CHARACTERS = 1 << 17  # For each column, so that a block stays in the processor's cache.
_QUOTED_OR_COMMENT = re.compile(rf'("[^"]*")|{COMMENT.pattern}.*', re.MULTILINE)
# The apostrophe that our own CSV puts before text that a spreadsheet would run.
_GUARDED = r"^'('*[=+\-@\t\r\n＝＋－＠])"


def text_table(file: File, options: ReadOptions, hints: Collection[str]) -> Table:
    text = _Text(file, options, hints)
    dialect, columns = text.dialect, []
    parts = map(text.parse, text.blocks())
    cells = pa.concat_tables(hold(parts)).columns if dialect.width else []
    for name, data in zip(dialect.header or position_names(len(cells)), cells, strict=True):
        alias = dialect.group if name.startswith("feature_") else None
        columns.append(Column(name, data, text.place, alias, dialect.delimiter))
    table = Table(file.name, columns, dialect.header is not None, dialect.comments, dialect.notes)
    if text.remarks:
        table.notes.append(f"{text.remarks:,} comments or repeated headers were skipped")
    table.broken = text.broken_lines() if text.suspect else []
    return table


class _Text:
    def __init__(self, file: File, options: ReadOptions, hints: Collection[str]) -> None:
        utf8 = options.encoding in (None, "utf-8") or file.start().startswith(codecs.BOM_UTF8)
        self.file, self.encoding = file, "utf-8-sig" if utf8 else str(options.encoding)
        self.dialect = sniff(self.lines(), hints, options.separator)
        self.remarks, self.suspect = 0, False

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

    def rows(self, strict: bool = False) -> Iterator[Row]:
        """Slow, but it knows line numbers, which Arrow does not."""
        lines = islice(self.lines(), self.dialect.skip, None)
        rows = split_rows(lines, self.dialect.delimiter, strict)
        return (row for row in rows if not self.dialect.is_remark(row[1]))

    def place(self, row: int) -> str:
        numbers = (number for number, cells in self.rows() if self.dialect.fits(cells))
        return f"{self.file.name}, line {next(islice(numbers, row, None), 'unknown')}"

    def broken_lines(self) -> list[str]:
        """Those of the wrong width. It fails at a line that is no text or leaves a quote open."""
        try:
            return [
                f"{self.file.name}, line {number}: {len(cells)} fields where {self.dialect.width} "
                f"are expected: {self.dialect.delimiter.join(cells)[:80]!r}"
                for number, cells in self.rows(strict=True)
                if not self.dialect.fits(cells)
            ]
        except csv.Error as error:
            raise InputError(f"{self.file.name}, {error}") from None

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
                    self.broken_lines()
                yield "".join(lines)
        yield ""

    def parse(self, block: str) -> pa.Table:
        dialect, quoted, titles = self.dialect, '"' in block, position_names(self.dialect.width)
        if "\0" in block or not (block.isascii() or not re.search("[\udc80-\udcff]", block)):
            self.broken_lines()
        if any(mark in block for mark in "#%`") and COMMENT.search(block):
            block = _QUOTED_OR_COMMENT.sub(self._without_comment, block)
        data, ragged = (_tidy(block, dialect.delimiter) or "\n").encode(), []

        as_strings = dict.fromkeys(titles, pa.string())

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            ragged.append(row)
            return "skip"

        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=titles, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=one_byte(dialect.delimiter),
                newlines_in_values=quoted,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=as_strings),
        )
        guarded = "'" in block and re.search(_GUARDED[1:], block) is not None
        table = self._put_back(table, ragged) if ragged else table
        table = pa.table([self._clean(cells, guarded) for cells in table.columns], titles)
        for unwanted in ([""] * dialect.width, dialect.heading or []):
            if len(unwanted) == dialect.width and table[-1].index(unwanted[-1]).as_py() >= 0:
                columns = [pc.utf8_ltrim(table[0], "\ufeff"), *table.columns[1:]]
                kept = table.filter(reduce(pc.or_, map(pc.not_equal, columns, unwanted)))
                self.remarks += (len(table) - len(kept)) * any(unwanted)
                table = kept
        return table

    def _clean(self, cells: pa.ChunkedArray, guarded: bool) -> pa.Array:
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
        # The least byte shows whether there is any space, line break or text beyond ASCII.
        least = np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=127)
        if least <= ord("\n"):  # A quote that is left open would swallow the rows below it.
            self.suspect |= bool(pc.any(pc.match_substring(cells, "\n")).as_py())
        if least <= ord(" "):
            cells = (pc.utf8_trim_whitespace if least < 0 else pc.ascii_trim_whitespace)(cells)
        return pc.replace_substring_regex(cells, _GUARDED, r"\1") if guarded else cells

    def _without_comment(self, match: re.Match[str]) -> str:
        comment = is_comment(match[0], self.dialect.delimiter)
        self.remarks += comment
        return "" if comment else match[0]

    def _put_back(self, table: pa.Table, ragged: list[arrow_csv.InvalidRow]) -> pa.Table:
        """Rows that differ only in empty cells at their end return; others become blank rows."""
        dialect, rows = self.dialect, []
        for row in ragged:
            cells = next(split_rows([(0, row.text)], one_byte(dialect.delimiter)), (0, []))[1]
            remark = bool(cells) and dialect.is_remark(cells)
            broken = bool(cells) and not remark and not dialect.fits(cells)
            self.remarks += remark
            self.suspect |= broken or "\n" in row.text
            padded = ([] if remark or broken else cells) + [""] * dialect.width
            rows.append(padded[: dialect.width])
        mended = pa.table(list(map(list, zip(*rows, strict=True))), schema=table.schema)
        places = np.array([row.number - 1 for row in ragged])
        others = np.delete(np.arange(len(table) + len(rows)), places)
        return pa.concat_tables([table, mended]).take(np.argsort(np.append(others, places)))


def _tidy(block: str, delimiter: str) -> str:
    """With one byte between cells, and no padding that Arrow would take for cells or for text."""
    mark = one_byte(delimiter)
    if mark == delimiter != " " and not ('"' in block and ' "' in block):
        return block
    parts = block.split('"')
    bare = "\0".join(parts[::2])  # What stands outside quotes.
    if delimiter == " ":
        bare = bare.replace("\t", " ")
        while "  " in bare:
            bare = bare.replace("  ", " ")
        bare = bare.replace(" \n", "\n").replace("\n ", "\n").strip(" ")
    else:
        bare = re.sub(rf"(?m)(^|{re.escape(mark)}) +\0", "\\1\0", bare.replace(delimiter, mark))
    parts[::2] = bare.split("\0")
    return '"'.join(parts)
