"""A column as numbers, categories or labels. A bad cell is named with its line."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data import values as rules
from dgnn_fast.data.read.spelling import WITH_UNIT
from dgnn_fast.data.read.table import Column, without_gaps
from dgnn_fast.data.spool import maps
from dgnn_fast.errors import InputError

MAX_CLASSES = 1000


def to_numbers(column: Column, advice: str = "") -> np.ndarray:
    """int64 if every cell is an integer, else floats with NaN for a gap."""
    if column.is_text:
        values = _plain_numbers(column)
        values = _spelled_numbers(column, advice) if values is None else values
    elif column.kind in ("number", "empty"):
        values = column.data.to_numpy()
        if values.dtype.kind == "u" and len(values) and values.max() >= 2**63:
            values = values.astype(np.float64)
    else:
        column.fail(0, f"is not a number{advice}")
    maps.note_read(column.data.nbytes)
    if values.dtype.kind in "iu":
        return values.astype(np.int64, copy=False)
    column.refuse(np.isinf(values), "is not a finite number")
    return values


def _plain_numbers(column: Column) -> np.ndarray | None:
    """Arrow's reading, which is quick, if every cell is a gap or has no mark but the decimal."""
    cells, decimal = column.data, column.decimal
    if decimal == "," or (decimal is None and column.delimiter == ";"):
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    for prepare in (pa.chunked_array, without_gaps):
        with suppress(pa.ArrowInvalid):
            numbers = prepare(cells).cast(pa.float64()).to_numpy()
            if not len(numbers) or not all((n == n.round()).all() for n in (numbers[:9], numbers)):
                return numbers
            if np.abs(numbers).max() < 2**53:
                return numbers.astype(np.int64)
            return cells.cast(pa.int64()).to_numpy()  # So that nanoseconds keep every digit.
    return None


def _spelled_numbers(column: Column, advice: str) -> np.ndarray:
    """The column shows its decimal mark by the cells that only one mark fits."""
    codes, words = column.words()
    readings = [rules.number_readings(word) for word in words.to_pylist()]
    fits = {mark: np.array([mark in read for read in readings]) for mark in column.decimal or ".,"}
    usual, other = ",." if column.delimiter == ";" else ".,"
    decimal = max(fits, key=lambda mark: (fits[mark].sum(), mark == usual))
    column.refuse(~fits[decimal][codes], f"is not a number{advice}")
    if len(fits) == 2 and all(fit.all() for fit in fits.values()):
        doubt = np.array(pc.match_substring(words, other))
        column.ask(doubt[codes], f"{rules.DECIMAL_DOUBT}; give --decimal . or ,", decimal=usual)
    units = np.array(["".join(rules.UNIT.findall(word)) for word in words.to_pylist()])
    if len(marked := units[units != ""]):
        bare = (units == "") & np.array([abs(read[decimal]) > 0 for read in readings])
        if (mixed := (units != marked[0]) & (units != "") | (bare & (marked[0] == "%"))).any():
            column.fail(mixed[codes].argmax(), f"is not in {marked[0]} as other cells are{advice}")
    numbers = np.array([read[decimal] for read in readings])
    return (numbers if numbers.dtype == np.int64 else numbers.astype(np.float64))[codes]


def to_categories(column: Column) -> tuple[np.ndarray, list[str]]:
    """int32 codes, and the values that they stand for, each in its commonest letter case."""
    if column.kind == "vector" and not column.is_text:
        column.fail(0, "is a list, where one value is needed")
    codes, words = column.words()
    spellings = [rules.category_name(word) for word in words.to_pylist()]
    places: dict[str, int] = {}
    merged = [places.setdefault(word.casefold(), len(places)) for word in spellings]
    rarest_first = np.argsort(np.bincount(codes, minlength=len(merged)), kind="stable").tolist()
    names = {merged[word]: spellings[word] for word in rarest_first}
    return np.array(merged, np.int32)[codes], [names[place] for place in range(len(places))]


def to_labels(column: Column, threshold: float | None) -> tuple[np.ndarray, list[int | str]]:
    """int64 places in the sorted classes, with -1 for an unknown label, and the classes."""
    codes, words = to_categories(column)
    keys = [rules.label_key(word) for word in words]
    if threshold is not None:
        known = pa.chunked_array([pa.array([key or "" for key in keys], pa.string()).take(codes)])
        numbers = to_numbers(replace(column, data=known), ", which --label-threshold needs")
        return np.where(np.isnan(numbers), -1, numbers > threshold), [0, 1]
    # Among numbers NA is a gap; among names it may be a class.
    odd = [key not in (None, "na") and not rules.PLAIN_INTEGER.fullmatch(str(key)) for key in keys]
    values: list[Any]
    if not any(odd):
        values = [None if key is None or key == "na" else int(key) for key in keys]
    else:
        if column.kind == "number" and not is_category(column):
            problem = "is not a class as the others are; --label-threshold makes two of numbers"
            column.fail(np.array(odd)[codes].argmax(), problem)
        values = [key and word for word, key in zip(words, keys, strict=True)]
    present = {value for value in values if value is not None}
    if len(present) > MAX_CLASSES:
        raise InputError(
            f"{column.title} has {len(present):,} different labels, and the limit is "
            f"{MAX_CLASSES:,}; --label-threshold makes two classes of numbers"
        )
    classes = sorted(present | {0, 1} if present <= {0, 1} else present)
    places = {value: place for place, value in enumerate(classes)}
    return np.array([places.get(value, -1) for value in values], np.int64)[codes], classes


def is_category(column: Column) -> bool:
    """Text, or digits with leading zeros such as postcodes. Amounts such as "12 kg" are not."""
    if column.declared_category or not column.is_text or column.kind in ("vector", "empty"):
        return column.declared_category
    if column.kind == "number":
        return pc.any(pc.match_substring_regex(column.examples, r"^0\d+$")).as_py()
    amounts = [
        rules.number_readings(c) or WITH_UNIT.fullmatch(c) for c in column.examples.to_pylist()
    ]
    return sum(map(bool, amounts)) <= len(amounts) / 2
