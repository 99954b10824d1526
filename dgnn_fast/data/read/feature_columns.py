"""Columns as a table of features, through a spool, so that they need not fit in memory."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.features import FeatureTable
from dgnn_fast.data.read.cells import to_categories, to_numbers
from dgnn_fast.data.read.table import Column, without_gaps
from dgnn_fast.data.spool import spool
from dgnn_fast.data.values import number_readings
from dgnn_fast.errors import InputError

_BLOCK_CELLS = 1 << 19
_WIDE = 32  # More numbers than this in a row are held as float32, but for those that are large.
_EXACT_IN_FLOAT32 = 2**24


def to_features(
    columns: Sequence[Column], categories: Collection[Column], count: int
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
    numbers = _side_by_side(_matrices(widths, count), count)
    return FeatureTable(
        tuple(names), numbers, codes, levels, decimal=columns[0].decimal if columns else None
    )


def matrix_features(name: str, matrix: np.ndarray) -> FeatureTable:
    features, start = FeatureTable.from_matrix(matrix), 0
    for block in features.blocks():
        if (infinite := np.isinf(block.stored())).any():
            raise InputError(f"{name}, row {start + infinite.any(axis=1).argmax()}: not finite")
        start += len(block)
    return features


def _matrices(widths: dict[Column, int], count: int) -> list[np.ndarray]:
    """[count, width] for each column."""
    dtypes, wide = [], sum(widths.values()) > _WIDE

    def blocks() -> Iterator[np.ndarray]:
        for column, width in widths.items():
            if column.kind == "vector":
                dtypes.append(np.dtype(np.float32 if width > _WIDE else np.float64))
                yield from (block.astype(dtypes[-1]) for block in _vectors(column, width))
            else:
                advice = "; mend it, leave the column out of --features, or give --categories "
                values = to_numbers(column, advice + repr(column.name))
                narrow = values.dtype == np.float32 or (wide and _is_small(values))
                dtypes.append(np.dtype(np.float32 if narrow else np.float64))
                yield np.ascontiguousarray(values, dtypes[-1])

    whole, start = spool(blocks()) if widths else b"", 0
    matrices: list[np.ndarray] = []
    for dtype, width in zip(dtypes, widths.values(), strict=True):
        matrices.append(np.ndarray((count, width), dtype, whole, start))
        start += matrices[-1].nbytes
    return matrices


def _is_small(values: np.ndarray) -> bool:
    return np.fmax.reduce(np.abs(values), initial=0) <= _EXACT_IN_FLOAT32


def _side_by_side(matrices: list[np.ndarray], count: int) -> np.ndarray:
    if len(matrices) < 2:
        return matrices[0] if matrices else np.empty((count, 0))
    width, dtype = sum(m.shape[1] for m in matrices), np.result_type(*{m.dtype for m in matrices})
    step, turned = _BLOCK_CELLS // width + 1, [matrix.T for matrix in matrices]
    blocks = (
        np.concatenate([matrix[:, start : start + step] for matrix in turned]).T.copy()
        for start in range(0, count, step)
    )
    return np.ndarray((count, width), dtype, spool(blocks))


def _lists(column: Column, step: int) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Runs of `step` rows as lists, also where they are numbers joined by commas; and lengths."""
    for chunk in column.data.chunks:
        for start in range(0, len(chunk), step):
            lists = chunk.slice(start, step)
            if column.is_text:
                lists = pc.split_pattern(without_gaps(pc.utf8_trim(lists, "[] ")), ",")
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
            values = np.array([number_readings(e).get(".", np.inf) for e in entries.to_pylist()])
        if len(bad := np.flatnonzero(np.isinf(values))):
            column.fail(start + rows[bad[0] // width], "is not a list of finite numbers")
        block = np.full((len(lists), width), np.nan)
        block[rows] = values.reshape(len(rows), width)
        yield block
        start += len(lists)
