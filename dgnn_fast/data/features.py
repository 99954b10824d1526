"""Features as the user gave them: numbers with gaps, and categories."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dgnn_fast.data.ids import as_list, from_tensor
from dgnn_fast.data.spool import maps
from dgnn_fast.data.values import category_name, parse_number
from dgnn_fast.errors import InputError

_BLOCK_CELLS = 1 << 20


@dataclass(frozen=True)
class FeatureTable:
    """Raw columns, in the order of `names`. Selecting rows copies no values.

    A name in `levels` is a category, held in `codes` as a place in its levels. Any other is a
    column of `numbers` (NaN is a gap), which may be memory-mapped. `rows` picks and orders the
    stored rows; -1 is a row of gaps.
    """

    names: tuple[str, ...]
    numbers: np.ndarray
    codes: np.ndarray
    levels: Mapping[str, list[str]] = field(default_factory=dict)
    rows: np.ndarray | None = None
    decimal: str | None = None  # The mark that the user named, which live calls follow too.

    @classmethod
    def from_matrix(cls, numbers: np.ndarray) -> FeatureTable:
        names = tuple(f"feature_{column}" for column in range(numbers.shape[1]))
        return cls(names, numbers, np.empty((len(numbers), 0), np.int32))

    @classmethod
    def empty(cls, count: int) -> FeatureTable:
        return cls.from_matrix(np.empty((count, 0)))

    @classmethod
    def gaps(cls, count: int, names: list[str], categories: list[str]) -> FeatureTable:
        """Rows in which nothing is known."""
        row = cls.from_values([[None] * len(names)], tuple(names), dict.fromkeys(categories))
        return row[np.zeros(count, np.int64)]

    @classmethod
    def from_values(
        cls,
        values: Any,
        names: tuple[str, ...],
        categories: Mapping[str, Any],
        decimal: str | None = None,
    ) -> FeatureTable:
        """From what a live call brings: a row, rows, a mapping of columns, or a DataFrame."""
        cells = _cells(values, names)
        if not categories:
            return cls(names, _numbers(cells, names, decimal), np.empty((len(cells), 0), np.int32))
        numeric = [place for place, name in enumerate(names) if name not in categories]
        numbers = _numbers(cells[:, numeric], tuple(names[place] for place in numeric), decimal)
        levels = {
            name: [category_name(value) for value in cells[:, place]]
            for place, name in enumerate(names)
            if name in categories
        }
        codes = np.arange(len(cells))[:, None].repeat(len(levels), axis=1)
        return cls(names, numbers, codes, levels)

    def __len__(self) -> int:
        return len(self.numbers if self.rows is None else self.rows)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.names)

    def __getitem__(self, rows: slice | np.ndarray) -> FeatureTable:
        if self.rows is not None:
            return replace(self, rows=self.rows[rows])
        if isinstance(rows, slice) or not self.names:
            return replace(self, numbers=self.numbers[rows], codes=self.codes[rows])
        rows = np.asarray(rows)
        return replace(self, rows=np.flatnonzero(rows) if rows.dtype == bool else rows)

    def stored(self) -> np.ndarray:
        """The selected rows of `numbers`, not to be written to. A row -1 holds anything."""
        numbers = self.numbers if self.rows is None else self.numbers[self.rows]
        maps.note_read(numbers.nbytes)
        return numbers

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """The selected rows: a float64 copy of the numbers, and the codes with -1 for no row."""
        numbers = np.array(self.stored(), dtype=np.float64)
        if self.rows is None:
            return numbers, self.codes
        codes, absent = self.codes[self.rows], self.rows < 0
        numbers[absent], codes[absent] = np.nan, -1
        return numbers, codes

    def blocks(self) -> Iterator[FeatureTable]:
        """Runs of rows, each small enough to load."""
        step = max(1, _BLOCK_CELLS // max(1, len(self.names)))
        for start in range(0, len(self), step):
            yield self if len(self) <= step else self[start : start + step]

    def columns(self) -> dict[str, np.ndarray]:
        """Each column by name: float64, or objects for a category."""
        numbers, codes = self.load()
        numeric, coded = iter(numbers.T), iter(codes.T)
        return {
            name: np.array([*self.levels[name], ""], dtype=object)[next(coded)]
            if name in self.levels
            else next(numeric)
            for name in self.names
        }


def _cells(values: Any, names: tuple[str, ...]) -> np.ndarray:
    """[rows, len(names)], of objects unless the caller gave a numeric array."""
    if isinstance(values, (list, tuple)) and values and isinstance(values[0], Mapping):
        return np.concatenate([_cells(row, names) for row in values])
    unnamed_series = getattr(values, "ndim", 0) == 1 and not any(
        isinstance(key, str) for key in getattr(values, "index", ())
    )
    if hasattr(values, "keys") and not unnamed_series:
        keys = {str(key): key for key in values.keys()}  # noqa: SIM118 (a Series iterates values)
        if missing := [name for name in names if name not in keys]:
            raise InputError(f"features: {missing[0]!r} is missing; give None for a gap")
        columns = [as_list(values[keys[name]]) for name in names]
        if len({len(column) for column in columns}) > 1:
            raise InputError("features: the columns differ in length")
        return np.array(columns, dtype=object).T
    values = from_tensor(values)
    cells = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    if cells.ndim < 2 and (len(names) == 1 or cells.size in (0, len(names))):
        cells = cells.reshape(-1, len(names))
    if cells.ndim != 2 or cells.shape[1] != len(names):
        raise InputError(
            f"features: each row needs {len(names)} values ({list_names(names)}), "
            f"but the shape is {cells.shape}"
        )
    return cells


def _numbers(cells: np.ndarray, names: tuple[str, ...], decimal: str | None) -> np.ndarray:
    try:  # NumPy agrees with the rules on all that it takes, unless the decimal mark is a comma.
        if decimal != "," or not any(isinstance(cell, str) for cell in cells.flat):
            numbers = cells.astype(np.float64)
            if not np.isinf(numbers).any():
                return numbers
    except (TypeError, ValueError, OverflowError):
        pass
    numbers = np.empty(cells.shape)
    for (row, column), value in np.ndenumerate(cells):
        try:
            numbers[row, column] = parse_number(value, decimal)
        except ValueError as error:
            raise InputError(f"row {row}, feature {names[column]!r}: {error}") from None
    return numbers


def list_names(names: Any, limit: int = 8) -> str:
    """Names for a message, cut short if there are many."""
    names = [str(name) for name in names]
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
