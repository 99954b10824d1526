"""Columns as they stand in a file or a frame, before any has a role."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.features import FeatureTable, list_names
from dgnn_fast.data.read import names
from dgnn_fast.data.read.spelling import looks_like
from dgnn_fast.data.spool import maps
from dgnn_fast.data.values import GAPS
from dgnn_fast.errors import InputError

_GAPS = pa.array(GAPS)


@dataclass(eq=False)
class Column:
    """Numbers, timestamps, lists, or trimmed text with "" for a blank."""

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
        return pa.types.is_string(self.data.type)

    def words(self) -> tuple[np.ndarray, pa.Array]:
        """The cells as text `words[codes]`, so that work is done once for each distinct word."""
        chunks = as_text(self.data).dictionary_encode().chunks
        maps.note_read(self.data.nbytes)
        codes = pa.chunked_array([chunk.indices for chunk in chunks], pa.int32()).to_numpy()
        return codes, chunks[-1].dictionary if chunks else pa.array([], pa.string())

    def sample(self, count: int) -> pa.Array:
        """Cells from evenly spaced rows."""
        step, start, parts = max(1, len(self) // count) | 1, 0, []
        for chunk in self.data.chunks:
            parts.append(chunk.take(np.arange(-start % step, len(chunk), step)))
            start += len(chunk)
            maps.note_read(chunk.nbytes)
        return pa.chunked_array(parts, self.data.type).combine_chunks()

    @cached_property
    def examples(self) -> pa.Array:
        """Some cells of text that are not gaps, if there are any."""
        cells = without_gaps(self.sample(300)).drop_null()
        return cells if len(cells) else without_gaps(self.words()[1]).drop_null()[:300]

    @cached_property
    def kind(self) -> str:
        """What most cells are: number, date, clock, vector, text or empty."""
        kind = self.data.type
        if self.data.null_count == len(self):
            return "empty"
        if not self.is_text:
            nested = pa.types.is_nested(kind)
            return "date" if pa.types.is_timestamp(kind) else "vector" if nested else "number"
        with suppress(pa.ArrowInvalid):
            if pc.all(pc.is_finite(self.examples.cast(pa.float64()))).as_py():
                return "number"
        cells = self.examples.to_pylist()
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


@dataclass
class Source:
    """A table of events, and what came with it. An array about nodes has a row for each id."""

    table: Table
    edge_features: FeatureTable | None = None
    node_features: list[Table | np.ndarray] = field(default_factory=list)
    node_labels: Table | np.ndarray | None = None
    stamps: Column | None = None  # The time in each file's name, if every file has one.
    sizes: list[int] = field(default_factory=list)  # The rows of each file.
    stepped: bool = False  # Whether each distinct time is a snapshot.


def position_names(count: int) -> list[str]:
    return [f"column {place + 1}" for place in range(count)]


def without_gaps(cells: Any) -> Any:
    """Text with a null for each gap."""
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), _GAPS), None, cells)


def as_text(cells: Any) -> Any:
    return cells if cells.type == pa.string() else cells.cast(pa.string()).fill_null("")


def join_chunks(chunks: Sequence[pa.Array]) -> pa.ChunkedArray:
    """One column from parts that may differ in type. Text holds anything without loss."""
    if not chunks or len({chunk.type for chunk in chunks}) > 1:
        return pa.chunked_array(map(as_text, chunks), pa.string())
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
