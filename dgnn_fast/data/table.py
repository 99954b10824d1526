"""Columns as they stand in a file or a frame, before any has a role."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data import names
from dgnn_fast.data.features import GAPS, list_names
from dgnn_fast.data.spelling import looks_like
from dgnn_fast.errors import InputError

# Past this many columns, fractions are parsed at once, and held as float32.
WIDE = 32


@dataclass(eq=False)
class Column:
    """Numbers, timestamps, lists, or text: dictionary-encoded and trimmed, with "" for a blank."""

    name: str
    data: pa.ChunkedArray
    place: Callable[[int], str]  # Where a row is, for messages: "a.csv, line 7".
    alias: str | None = None
    delimiter: str | None = None
    declared_text: bool = False  # A typed source says so, even if every cell is digits.
    declared_category: bool = False

    def __len__(self) -> int:
        return len(self.data)

    @property
    def is_text(self) -> bool:
        return pa.types.is_dictionary(self.data.type)

    def words(self) -> tuple[np.ndarray, pa.Array]:
        """Text as `words[codes]`, so that work is done once a word. Words may repeat."""
        chunks = self.data.chunks if self.is_text else [as_text(c) for c in self.data.chunks]
        codes, start, count = np.empty(len(self), np.int32), 0, 0
        for chunk in chunks:
            np.add(chunk.indices.to_numpy(), count, out=codes[start : start + len(chunk)])
            start, count = start + len(chunk), count + len(chunk.dictionary)
        parts = [chunk.dictionary.cast(pa.large_string()) for chunk in chunks]
        return codes, pa.chunked_array(parts, pa.large_string()).combine_chunks()

    def sample(self, count: int) -> list[Any]:
        """Values from evenly spaced rows."""
        step, start, values = max(1, len(self) // count) | 1, 0, []
        for chunk in self.data.chunks:
            values += chunk.take(np.arange(-start % step, len(chunk), step)).to_pylist()
            start += len(chunk)
        return values

    @cached_property
    def kind(self) -> str:
        """What most cells are: number, date, clock, vector, text or empty."""
        kind = self.data.type
        if self.data.null_count == len(self):
            return "empty"
        if not self.is_text:
            nested = pa.types.is_nested(kind)
            return "date" if pa.types.is_timestamp(kind) else "vector" if nested else "number"
        cells = [cell for cell in self.sample(300) if cell.lower() not in GAPS]
        if not cells:
            words = self.words()[1]
            cells = words.filter(pc.invert(is_gap(words)))[:300].to_pylist()
        if cells and all(cell.lower() in ("true", "false") for cell in cells):
            return "number"
        kinds = Counter(looks_like(cell) for cell in cells)
        return max(kinds, key=lambda kind: (kinds[kind], kind != "text"), default="empty")

    def fail(self, row: Any, problem: str) -> NoReturn:
        value = self.data[int(row)].as_py()
        shown = "a blank" if value in (None, "") else repr(str(value)[:60])
        raise InputError(f"{self.place(int(row))}, {self.title}: {shown} {problem}")

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Fail at the first row marked in `bad`, if there is one."""
        if bad.any():
            self.fail(bad.argmax(), problem)

    @property
    def title(self) -> str:
        return self.name if self.name.startswith("column ") else f"column {self.name!r}"


@dataclass
class Table:
    name: str
    columns: list[Column]
    has_header: bool
    comments: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def matches(self, name: str) -> list[Column]:
        """The columns of this name: exactly, else by alias, else in any case and spacing."""
        return (
            [column for column in self.columns if column.name == name]
            or [column for column in self.columns if column.alias == name]
            or [c for c in self.columns if names.plain(c.name) == (names.plain(name) or None)]
        )

    def find(self, name: str, option: str) -> Column:
        found = self.matches(name)
        if len(found) != 1:
            raise InputError(
                f"{option}: {self.name} has {len(found) or 'no'} columns named {name!r}; "
                f"its columns are {self.listing()}. --columns gives roles by position"
            )
        return found[0]

    def listing(self) -> str:
        return list_names([column.name or "(unnamed)" for column in self.columns], limit=12)


def position_names(count: int) -> list[str]:
    return [f"column {place + 1}" for place in range(count)]


def is_gap(words: pa.Array) -> pa.Array:
    return pc.is_in(pc.utf8_lower(words), pa.array(GAPS, words.type))


def as_text(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return cells
    return cells.cast(pa.string()).fill_null("").dictionary_encode()


def join_chunks(chunks: Sequence[pa.Array]) -> pa.ChunkedArray:
    """One column from parts that may differ in type. Text holds anything without loss."""
    if not chunks or len({chunk.type for chunk in chunks}) > 1:
        return pa.chunked_array(map(as_text, chunks), pa.dictionary(pa.int32(), pa.string()))
    return pa.chunked_array(chunks)


def concatenate(name: str, tables: list[Table]) -> Table:
    """Tables with the same columns, one below the other."""
    first = tables[0]
    for table in tables:
        same = [c.name for c in table.columns] == [c.name for c in first.columns]
        # Names that stand only in a comment need not stand in every file.
        named = [part for part in (first, table) if part.has_header]
        optional = (
            len(named) == 1 and named[0].comments and len(table.columns) == len(first.columns)
        )
        if not (same or optional):
            raise InputError(
                f"{table.name} has the columns {table.listing()}, "
                f"but {first.name} has {first.listing()}"
            )
    starts = np.cumsum([0, *map(len, tables)])
    place = partial(_place_among, starts, [table.columns[0].place for table in tables])
    columns = []
    for position, column in enumerate(first.columns):
        chunks = [chunk for table in tables for chunk in table.columns[position].data.chunks]
        columns.append(replace(column, data=join_chunks(chunks), place=place))
    notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    return Table(name, columns, first.has_header, first.comments, notes[:3])


def _place_among(starts: np.ndarray, places: list[Callable[[int], str]], row: int) -> str:
    part = int(np.searchsorted(starts, row, side="right")) - 1
    return places[part](row - int(starts[part]))
