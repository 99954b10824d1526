"""Typed sources as tables: DataFrames, Arrow tables, Parquet files and PyG's TemporalData."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.features import category_name
from dgnn_fast.data.files import File
from dgnn_fast.data.ids import from_tensor
from dgnn_fast.data.spool import hold
from dgnn_fast.data.table import Column, Table, as_text, join_chunks, position_names
from dgnn_fast.errors import InputError

# pandas' names for object columns that Arrow takes without a guess.
_UNIFORM = ("string", "integer", "floating", "boolean", "empty")


def frame_table(source: Any, name: str = "the table") -> Table:
    """From a DataFrame, a mapping of columns, rows, or anything that exports to Arrow."""
    if isinstance(source, Mapping) and all(np.ndim(values) == 1 for values in source.values()):
        if len({len(values) for values in source.values()}) > 1:
            raise InputError(f"the columns of {name} differ in length")
        source = pd.DataFrame({key: _positional(v) for key, v in source.items()}, copy=False)
    elif isinstance(source, np.ndarray) and (source.ndim == 2 or source.dtype.names):
        source = pd.DataFrame(source)
    elif isinstance(source, list) and all(isinstance(r, (tuple, list, dict)) for r in source):
        source = pd.DataFrame(source, dtype=object)
    if isinstance(source, pd.DataFrame):
        if any(source.index.names) or isinstance(source.index, pd.DatetimeIndex):
            repeats = any(level in source.columns for level in source.index.names)
            source = source.reset_index(drop=repeats)
        titles = list(source.columns)
        arrays = [_to_arrow(source.iloc[:, place]) for place in range(len(titles))]
    elif isinstance(source, pa.Table) or hasattr(source, "__arrow_c_stream__"):
        table = pa.table(source)
        titles, arrays = table.column_names, table.columns
    else:
        raise InputError(
            f"cannot read a {type(source).__name__}; give a path, a DataFrame or a TemporalData"
        )
    has_header = titles != list(range(len(titles)))
    titles = [str(title).strip() for title in titles] if has_header else position_names(len(titles))
    columns = []
    for place, (title, array) in enumerate(zip(titles, arrays, strict=True)):
        coded = pa.types.is_dictionary(array.type)
        kind = array.type.value_type if coded else array.type
        columns.append(
            Column(
                title,
                _normalise(array),
                lambda row: f"{name}, row {row}",
                alias=None if has_header else str(place),
                declared_text=pa.types.is_string(kind) or pa.types.is_large_string(kind),
                declared_category=coded,
            )
        )
    return Table(name, columns, has_header)


def parquet_table(file: File) -> Table:
    """A column at a time, since a row group may be larger than memory."""
    import pyarrow.parquet as pq

    def blocks(name: str, earlier: int) -> Iterator[list[pa.Array]]:
        for batch in parquet.iter_batches(rows, columns=[name], use_threads=False):
            yield [batch.column(batch.schema.get_all_field_indices(name)[earlier])]

    try:
        parquet = pq.ParquetFile(pa.BufferReader(file.buffer()))
        schema = parquet.schema_arrow
        # A row of lists may hold thousands of numbers.
        rows = 1 << (12 if any(map(pa.types.is_nested, schema.types)) else 20)
        sources = (blocks(n, schema.names[:place].count(n)) for place, n in enumerate(schema.names))
        chunks = (chunk for (chunk,) in hold(chain.from_iterable(sources)))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file.name} is a damaged Parquet file: {error}") from None
    columns = []
    for kind in schema.types:
        parts, missing = [], parquet.metadata.num_rows
        while missing > 0:
            parts.append(next(chunks))
            missing -= len(parts[-1])
        columns.append(pa.chunked_array(parts, kind))
    return frame_table(pa.table(columns, names=schema.names), file.name)


def temporal_data_parts(data: Any) -> tuple[Table, np.ndarray | None]:
    """The events of a TemporalData, and its messages as a matrix."""
    for key in ("src", "dst", "t"):
        if key not in data:
            raise InputError(f"the TemporalData has no {key!r}")
    columns = {key: from_tensor(data[key]) for key in ("src", "dst", "t")}
    unused = [key for key in data.keys() if key not in (*columns, "msg")]  # noqa: SIM118
    if "y" in data and data["y"].numel() == len(columns["t"]):
        columns["y"] = from_tensor(data["y"]).reshape(-1)
        unused.remove("y")
    table = frame_table(columns, "the TemporalData")
    table.notes += [f"unused: {', '.join(unused)}"] if unused else []
    if "msg" not in data:
        return table, None
    messages = from_tensor(data["msg"])
    return table, messages[:, None] if messages.ndim == 1 else messages


def _positional(values: Any) -> Any:
    """A list keeps its Python values: pandas would round large integers beside a None."""
    if isinstance(values, (list, tuple)):
        return pd.Series(values, dtype=object)
    return values.array if isinstance(values, pd.Series) else values


def _to_arrow(series: pd.Series) -> Any:
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    mixed = series.dtype == object and pd.api.types.infer_dtype(series) not in _UNIFORM
    if not mixed or isinstance(series.iloc[0], (list, np.ndarray)):
        try:
            return pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            if pd.api.types.infer_dtype(series) == "integer":  # Past 64 bits: digits, not text.
                return pa.array([category_name(cell).encode() for cell in series], pa.binary())
    return pa.array(["" if cell is pd.NaT else category_name(cell) for cell in series], pa.string())


def _normalise(array: Any) -> pa.ChunkedArray:
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    return join_chunks([_normalise_chunk(chunk) for chunk in chunks if len(chunk)])


def _normalise_chunk(chunk: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(chunk.type):
        chunk = chunk.dictionary_decode()
    kind, types = chunk.type, pa.types
    if types.is_boolean(kind):
        return chunk.cast(pa.int8())
    if types.is_float16(kind):
        return pa.array(chunk.to_numpy(zero_copy_only=False).astype(np.float32))
    if types.is_date(kind):
        return chunk.cast(pa.timestamp("ms"))
    if types.is_duration(kind):
        return pa.array(chunk.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if types.is_integer(kind) or types.is_floating(kind) or types.is_timestamp(kind):
        return chunk
    listed = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if listed and (types.is_integer(kind.value_type) or types.is_floating(kind.value_type)):
        return chunk
    try:
        text = chunk.cast(pa.string())
    except pa.ArrowException:
        text = pa.array([category_name(cell) for cell in chunk.to_pylist()], pa.string())
    return as_text(pc.utf8_trim_whitespace(text))
