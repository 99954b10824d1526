"""Columns as they stand in a file or a frame, before any has a role."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.features import FeatureTable, list_names
from dgnn_fast.data.read import names, spelling
from dgnn_fast.data.read.options import Doubt
from dgnn_fast.data.spool import maps
from dgnn_fast.data.values import GAPS
from dgnn_fast.errors import InputError

LEFT_OUT = "rows left out: "
_GAPS = pa.array(GAPS)


class BadRows(InputError):
    """Rows that cannot be used, by their first places in the table that `place` describes."""

    rows: np.ndarray
    place: Callable[[int], str]


@dataclass(eq=False)
class Column:
    """Numbers, timestamps, lists, or trimmed text with "" for a blank."""

    name: str
    data: pa.ChunkedArray
    place: Callable[[int], str]  # Where a row is, for messages: "a.csv, line 7".
    alias: str | None = None
    delimiter: str | None = None
    decimal: str | None = None  # The mark that the user named.
    declared_text: bool = False  # A typed source says so, even if every cell is digits.
    declared_category: bool = False
    rows: np.ndarray | None = None  # Each row's first place, once rows have been left out.

    def __len__(self) -> int:
        return len(self.data)

    @property
    def is_text(self) -> bool:
        return pa.types.is_string(self.data.type)

    @property
    def title(self) -> str:
        return self.name if self.name.startswith("column ") else f"column {self.name!r}"

    def words(self) -> tuple[np.ndarray, pa.Array]:
        """The cells as text `words[codes]`, so that work is done once for each distinct word."""
        chunks = as_text(self.data).dictionary_encode().chunks
        maps.note_read(self.data.nbytes)
        codes = pa.chunked_array([chunk.indices for chunk in chunks], pa.int32()).to_numpy()
        return codes, chunks[-1].dictionary if chunks else pa.array([], pa.string())

    @cached_property
    def sample(self) -> pa.Array:
        return self._evenly_spaced(5000)

    def _evenly_spaced(self, count: int) -> pa.Array:
        """Some cells, from the same rows for each column of a table."""
        step, start, parts = len(self) // count | 1, 0, []
        for chunk in self.data.chunks:
            parts.append(chunk.take(np.arange(-start % step, len(chunk), step)))
            start += len(chunk)
            maps.note_read(chunk.nbytes)
        return pa.chunked_array(parts, self.data.type).combine_chunks()

    @cached_property
    def examples(self) -> pa.Array:
        """A few cells of text that are not gaps, if there are any."""
        cells = without_gaps(self._evenly_spaced(200)).drop_null()
        return cells if len(cells) else without_gaps(self.words()[1]).drop_null()[:200]

    @cached_property
    def kind(self) -> str:
        """What most cells are: number, date, clock, vector, text or empty."""
        if self.data.null_count == len(self):
            return "empty"
        if not self.is_text:
            other = "vector" if pa.types.is_nested(self.data.type) else "number"
            return "date" if pa.types.is_timestamp(self.data.type) else other
        with suppress(pa.ArrowInvalid):
            if pc.all(pc.is_finite(self.examples.cast(pa.float64()))).as_py():
                return "number"
        cells = self.examples.to_pylist()
        if cells and all(cell.lower() in ("true", "false") for cell in cells):
            return "number"
        kinds = Counter(map(spelling.looks_like, cells))
        return max(kinds, key=lambda kind: (kinds[kind], kind != "text"), default="empty")

    def describe(self, row: Any, problem: str) -> str:
        value = self.data[int(row)].as_py()
        shown = "a blank" if value in (None, "") else repr(str(value)[:60])
        place = self.place(int(row if self.rows is None else self.rows[row]))
        return f"{place}, {self.title}: {shown} {problem}"

    def fail(self, row: Any, problem: str) -> NoReturn:
        raise InputError(self.describe(row, problem))

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Fail at the first row marked in `bad`, if there is one."""
        if bad.any():
            error = BadRows(self.describe(bad.argmax(), problem))
            error.rows = np.flatnonzero(bad) if self.rows is None else self.rows[bad]
            error.place = self.place
            raise error

    def ask(self, doubtful: np.ndarray, problem: str, **likely: Any) -> None:
        if doubtful.any():
            raise Doubt(self.describe(doubtful.argmax(), problem), **likely)


@dataclass(eq=False)
class Table:
    """Columns, and what came with them. An array about nodes has a row for each id from 0."""

    name: str
    columns: list[Column]
    has_header: bool
    comments: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stated: dict[str, Any] = field(default_factory=dict)  # Options that the source itself gives.
    broken: list[str] = field(default_factory=list)  # What is wrong with each line that is no row.
    edge_features: FeatureTable | None = None
    node_features: list[Any] = field(default_factory=list)
    node_labels: Any = None
    stamps: Column | None = None  # The time in each file's name, if every file has one.
    bounds: np.ndarray = field(default_factory=lambda: np.zeros(2, int))  # Of each file's rows.

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def copy(self) -> Self:
        return replace(self, columns=list(map(replace, self.columns)), notes=self.notes.copy())

    def keep(self, rows: np.ndarray) -> None:
        """Only these rows, which rise and may repeat."""
        first_places = rows if self.columns[0].rows is None else self.columns[0].rows[rows]
        for column in self.columns:
            column.data, column.rows = column.data.take(rows), first_places
        self.edge_features = None if self.edge_features is None else self.edge_features[rows]
        self.bounds = np.searchsorted(rows, self.bounds)

    def leave_out(self, count: int, first: str) -> None:
        self.notes.append(f"{LEFT_OUT}{count:,} (the first: {first})")

    def matches(self, *wanted: str) -> list[Column]:
        """The columns of each name: exactly, else by alias, else in any case and spacing."""
        return [
            column
            for name in wanted
            for column in [c for c in self.columns if c.name == name]
            or [c for c in self.columns if c.alias == name]
            or [c for c in self.columns if names.plain(c.name) == (names.plain(name) or None)]
        ]

    def find(self, name: str, option: str) -> Column:
        if len(found := self.matches(name)) != 1:
            raise InputError(
                f"{option}: {self.name} has {len(found) or 'no'} columns named {name!r}; "
                f"its columns are {self.listing()}. --columns gives roles by position"
            )
        return found[0]

    def listing(self) -> str:
        return list_names([column.name or "(unnamed)" for column in self.columns], limit=12)


def position_names(count: int) -> list[str]:
    return [f"column {place + 1}" for place in range(count)]


def without_gaps(cells: Any) -> Any:
    """Text with a null for each gap."""
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), _GAPS), None, cells)


def as_text(cells: Any) -> Any:
    if pa.types.is_nested(cells.type):
        cells = pc.binary_join(cells.cast(pa.list_(pa.string())), ",")
    return cells.cast(pa.string()).fill_null("")
