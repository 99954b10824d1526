"""Typed sources as tables: DataFrames, Parquet, Feather and JSON files, and PyG's TemporalData."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.events import FRAME_KEY
from dgnn_fast.data.ids import from_tensor
from dgnn_fast.data.read.feature_columns import matrix_features
from dgnn_fast.data.read.files import File
from dgnn_fast.data.read.table import Column, Table, position_names
from dgnn_fast.data.spool import hold
from dgnn_fast.data.values import category_name
from dgnn_fast.errors import InputError

# pandas' names for object columns that Arrow takes without a guess.
_UNIFORM = ("string", "integer", "floating", "boolean", "empty")
_COLUMNS_AT_ONCE = 32  # Parquet's decoder takes some megabytes for each.


def object_table(source: Any) -> Table:
    if type(source).__name__ != "TemporalData":
        return frame_table(source)
    if missing := [key for key in ("src", "dst", "t") if key not in source]:
        raise InputError(f"the TemporalData has no {missing[0]!r}")
    labelled = "y" in source and source["y"].numel() == len(source["t"])
    keys = ("src", "dst", "t", "y")[: 3 + labelled]
    columns = {key: from_tensor(source[key]).ravel() for key in keys}
    table = frame_table(columns, "the TemporalData")
    table.stated["bipartite"] = False  # Its ids index one table.
    if unused := sorted(set(source.keys()) - {*columns, "msg"}):
        table.notes.append(f"unused: {', '.join(unused)}")
    if "msg" in source:
        messages = from_tensor(source["msg"])
        if messages.ndim > 2 or len(messages) != len(table):
            raise InputError(f"msg has the shape {messages.shape}, for {len(table):,} events")
        table.edge_features = matrix_features("msg", np.atleast_2d(messages.T).T)
    return table


def typed_table(file: File, encoding: str | None) -> Table | None:
    """None for a file that is not Parquet, Feather or JSON."""
    start = file.start()
    try:
        if start.startswith(b"PAR1\x15"):
            return frame_table(_read_parquet(file), file.name)
        if start.startswith(b"ARROW1"):
            return frame_table(pa.ipc.open_file(pa.py_buffer(file.buffer())).read_all(), file.name)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file.name} is a damaged Parquet or Feather file: {error}") from None
    if re.search(r'(?m)^\W?\s*\[?\s*\{\s*"[^"]', start.decode(encoding or "utf-8", "ignore")):
        return _json_table(file, "utf-8-sig" if encoding in (None, "utf-8") else encoding)
    return None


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
        titles, attrs = list(source.columns), source.attrs
        arrays = [_to_arrow(source.iloc[:, place]) for place in range(len(titles))]
    elif isinstance(source, pa.Table) or hasattr(source, "__arrow_c_stream__"):
        table = pa.table(source)
        titles, arrays = table.column_names, table.columns
        attrs = json.loads((table.schema.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
    else:
        raise InputError(
            f"cannot read a {type(source).__name__}; give a path, a DataFrame or a TemporalData"
        )
    has_header = titles != list(range(len(titles)))
    titles = [str(title).strip() for title in titles] if has_header else position_names(len(titles))
    stated, where = dict(attrs.get(FRAME_KEY, {})), partial("{}, row {}".format, name)
    columns = []
    for place, (title, array) in enumerate(zip(titles, arrays, strict=True)):
        coded = pa.types.is_dictionary(array.type)
        cells = array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])
        cells = cells.cast(cells.type.value_type) if coded else cells
        column = Column(title, _normalise(cells), where, None if has_header else str(place))
        column.declared_text = cells.type in (pa.string(), pa.large_string())
        column.declared_category = coded or title in stated.get("categories", ())
        columns.append(column)
    return Table(name, columns, has_header, stated=stated)


def _read_parquet(file: File) -> pa.Table:
    """A few rows and columns at a time, since a row group may be larger than memory."""
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(pa.BufferReader(file.buffer()))
    schema = parquet.schema_arrow
    names = list(dict.fromkeys(schema.names))
    # A row of lists may hold thousands of numbers.
    rows = 1 << (12 if any(map(pa.types.is_nested, schema.types)) else 16)
    parts = (
        pa.table(batch)
        for start in range(0, len(names), _COLUMNS_AT_ONCE)
        for batch in parquet.iter_batches(
            rows, columns=names[start : start + _COLUMNS_AT_ONCE], use_threads=False
        )
    )
    chunks: dict[tuple[str, int], list[pa.Array]] = defaultdict(list)
    for part in hold(parts):
        for key, column in zip(_numbered(part.column_names), part.columns, strict=True):
            chunks[key] += column.chunks
    columns = map(pa.chunked_array, (chunks[key] for key in _numbered(schema.names)), schema.types)
    return pa.Table.from_arrays(list(columns), schema=schema)


def _numbered(names: list[str]) -> list[tuple[str, int]]:
    """Tells apart the columns that share a name."""
    counters: dict[str, Iterator[int]] = defaultdict(count)
    return [(name, next(counters[name])) for name in names]


def _json_table(file: File, encoding: str | None) -> Table:
    """An object a line, or one array of objects. Nested keys are joined by points."""
    records: list[dict] = []
    numbers: list[int] = []
    broken = []
    with file.open() as stream:
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape")
        is_array = file.start().lstrip(b"\xef\xbb\xbf \r\n").startswith(b"[")
        for number, line in enumerate([text.read()] if is_array else text, 1):
            place = f"{file.name}, line {number}"
            try:
                found = json.loads(line.encode()) if line.strip() else []
                records += map(dict, found if isinstance(found, list) else [found])
            except UnicodeError:
                raise InputError(f"{place}: not UTF-8; give --encoding") from None
            except (ValueError, TypeError) as error:
                broken.append(f"{place}: not a JSON object ({error})")
            numbers += [number] * (len(records) - len(numbers))
    table = frame_table(pd.json_normalize(records), file.name)
    table.broken, where = broken, lambda row: f"{file.name}, line {numbers[row]}"
    for column in () if is_array else table.columns:
        column.place = where
    return table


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


def _normalise(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """In one of the types that a `Column` holds."""
    kind, types = cells.type, pa.types
    if types.is_boolean(kind):
        return cells.cast(pa.int8())
    if types.is_float16(kind):
        return pa.chunked_array([cells.to_numpy().astype(np.float32)])
    if types.is_date(kind):
        return cells.cast(pa.timestamp("ms"))
    if types.is_duration(kind):
        return pa.chunked_array([cells.to_numpy() / np.timedelta64(1, "s")])
    listed = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    entry = kind.value_type if listed else kind
    if types.is_integer(entry) or types.is_floating(entry) or types.is_timestamp(kind):
        return cells
    try:
        text = cells.cast(pa.string())
    except pa.ArrowException:
        text = pa.chunked_array([list(map(category_name, cells.to_pylist()))], pa.string())
    return pc.utf8_trim_whitespace(text).fill_null("")
