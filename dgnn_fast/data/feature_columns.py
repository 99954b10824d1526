"""Columns as a table of features, through a spool, so that they need not fit in memory."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.cells import NUMBER_PATTERNS, to_categories, to_numbers
from dgnn_fast.data.features import FeatureTable
from dgnn_fast.data.spool import Spool
from dgnn_fast.data.table import WIDE, Column, is_gap
from dgnn_fast.errors import InputError

_BLOCK_CELLS = 1 << 19
_EXACT_IN_FLOAT32 = 2**24


def to_features(
    columns: Sequence[Column], categories: Collection[Column], decimal: str | None, count: int
) -> FeatureTable:
    """Columns in `categories` are coded, the others are numbers. A list gives one an entry."""
    coded = [column for column in columns if column in categories]
    widths = {c: _length(c) if c.kind == "vector" else 1 for c in columns if c not in coded}
    names = []
    for column in columns:
        entries = [f"{column.name}_{entry}" for entry in range(widths.get(column, 1))]
        names += entries if column in widths and column.kind == "vector" else [column.name]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"two feature columns are named {twice!r}; rename one")
    codes, levels = np.empty((count, len(coded)), np.int32), {}
    for place, column in enumerate(coded):
        codes[:, place], levels[column.name] = to_categories(column)
    numbers = _side_by_side(_matrices(widths, decimal, count), count)
    return FeatureTable(tuple(names), numbers, codes, levels)


def _matrices(widths: dict[Column, int], decimal: str | None, count: int) -> list[np.ndarray]:
    """[count, width] for each column. Many features are float32, but for those that are large."""
    spool, places = Spool(), []
    for column, width in widths.items():
        start, dtype = len(spool), np.dtype(np.float32 if width > WIDE else np.float64)
        if column.kind == "vector":
            for block in _vectors(column, width):
                spool.write(block.astype(dtype))
        else:
            advice = "; mend it, leave the column out of --features, or give --categories "
            values = to_numbers(column, decimal, advice + repr(column.name))
            if values.dtype == np.float32 or (sum(widths.values()) > WIDE and _is_small(values)):
                dtype = np.dtype(np.float32)
            spool.write(np.ascontiguousarray(values, dtype))
        places.append((start, dtype, width))
    whole = spool.finish()
    return [np.ndarray((count, width), dtype, whole, start) for start, dtype, width in places]


def _is_small(values: np.ndarray) -> bool:
    return np.fmax.reduce(np.abs(values), initial=0) <= _EXACT_IN_FLOAT32


def _side_by_side(matrices: list[np.ndarray], count: int) -> np.ndarray:
    if len(matrices) < 2:
        return matrices[0] if matrices else np.empty((count, 0))
    width, dtype = sum(m.shape[1] for m in matrices), np.result_type(*{m.dtype for m in matrices})
    spool, step, turned = Spool(), _BLOCK_CELLS // width + 1, [matrix.T for matrix in matrices]
    for start in range(0, count, step):
        block = np.concatenate([matrix[:, start : start + step] for matrix in turned])
        spool.write(np.ascontiguousarray(block.T))
    return np.ndarray((count, width), dtype, spool.finish())


def _lists(column: Column, step: int) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Runs of `step` rows as lists, also where they are numbers joined by commas; and lengths."""
    for chunk in column.data.chunks:
        for start in range(0, len(chunk), step):
            lists = chunk.slice(start, step)
            if column.is_text:
                text = pc.utf8_trim(lists.dictionary_decode(), "[] ")
                lists = pc.split_pattern(pc.if_else(is_gap(text), None, text), ",")
            yield lists, pc.list_value_length(lists).fill_null(0).to_numpy()


def _length(column: Column) -> int:
    """That of the first list."""
    return next((int(n[n > 0][0]) for _, n in _lists(column, 1024) if n.any()), 0)


def _vectors(column: Column, width: int) -> Iterator[np.ndarray]:
    """Blocks [rows, width] of a column of lists. A blank is a row of gaps."""
    start = 0
    for lists, lengths in _lists(column, _BLOCK_CELLS // (width + 1) + 1):
        rows = np.flatnonzero(lengths)
        if len(odd := rows[lengths[rows] != width]):
            column.fail(start + odd[0], f"does not have {width} numbers as the first does")
        entries = lists.flatten()
        try:
            entries = pc.utf8_trim_whitespace(entries) if column.is_text else entries
            values = entries.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            values = np.where(pc.match_substring_regex(entries, NUMBER_PATTERNS["."]), 0, np.inf)
        if len(bad := np.flatnonzero(np.isinf(values))):
            column.fail(start + rows[bad[0] // width], "is not a list of finite numbers")
        block = np.full((len(lists), width), np.nan)
        block[rows] = values.reshape(len(rows), width)
        yield block
        start += len(lists)
