"""A column as numbers, categories or labels. A bad cell is named with its line."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.features import category_name
from dgnn_fast.data.ids import PLAIN_INTEGER
from dgnn_fast.data.spelling import WITH_UNIT
from dgnn_fast.data.table import Column, is_gap
from dgnn_fast.errors import InputError

MAX_CLASSES = 1000
_UNKNOWN_LABELS = ("", "unknown", "nan", "null", "n/a", "#n/a", "\\n", "?")
_SPACES = "'’ \u00a0\u202f"


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)"
    return rf"^[+-]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"


NUMBER_PATTERNS = {
    ".": _number_pattern(".", "," + _SPACES),
    ",": _number_pattern(",", "." + _SPACES),
}


def to_numbers(column: Column, decimal: str | None, advice: str = "") -> np.ndarray:
    """int64 if every cell is an integer, else floats with NaN for a gap."""
    if column.is_text:
        codes, words = column.words()
        values = _parse_numbers(column, codes, words, decimal, advice)[codes]
    elif column.kind in ("number", "empty"):
        values = column.data.to_numpy()
        if values.dtype.kind == "u" and len(values) and values.max() >= 2**63:
            values = values.astype(np.float64)
    else:
        column.fail(0, f"is not a number{advice}")
    if values.dtype.kind in "iu":
        return values.astype(np.int64, copy=False)
    column.refuse(np.isinf(values), "is not a finite number")
    return values


def _parse_numbers(
    column: Column, codes: np.ndarray, words: pa.Array, decimal: str | None, advice: str
) -> np.ndarray:
    def marks(pattern: str) -> np.ndarray:
        found = pc.match_substring_regex(words, pattern).fill_null(True)
        return found.to_numpy(zero_copy_only=False)

    words = pc.if_else(is_gap(words), None, words)
    semicolons = column.delimiter == ";"
    if decimal == "." or (decimal is None and not semicolons):
        with suppress(pa.ArrowInvalid):
            return _cast_numbers(words)
    words = pc.replace_substring(pc.utf8_normalize(words, "NFKC"), "−", "-")
    for pattern, replacement in (
        (r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2"),  # As accountants write them.
        (r"(?i)^true$", "1"),
        (r"(?i)^false$", "0"),
    ):
        words = pc.replace_substring_regex(words, pattern, replacement)
    fits = {mark: marks(NUMBER_PATTERNS[mark]) for mark in ([decimal] if decimal else ".,")}
    decimal = max(fits, key=lambda mark: (fits[mark].sum(), (mark == ",") == semicolons))
    column.refuse(~fits[decimal][codes], f"is not a number{advice}")
    if len(fits) == 2 and all(fit.all() for fit in fits.values()):
        # Beside semicolons a comma is the decimal mark, so only a point is in doubt there.
        known = words.is_valid().to_numpy(zero_copy_only=False)
        doubt = marks(r"\." if semicolons else ",") & known
        column.refuse(doubt[codes], "may have a decimal or a thousands mark; give --decimal . or ,")
    thousands = ("," if decimal == "." else ".") + _SPACES
    words = pc.replace_substring_regex(words, f"[{thousands}]", "")
    return _cast_numbers(pc.replace_substring(words, ",", "."))


def _cast_numbers(words: pa.Array) -> np.ndarray:
    numbers = words.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if np.array_equal(numbers, np.floor(numbers)):
        with suppress(pa.ArrowInvalid):  # From the text, so that nanoseconds keep every digit.
            return pc.replace_substring_regex(words, r"\.0*$", "").cast(pa.int64()).to_numpy()
    return numbers


def to_categories(column: Column) -> tuple[np.ndarray, list[str]]:
    """int32 codes, and the values that they stand for, each in its commonest letter case."""
    if column.kind == "vector" and not column.is_text:
        column.fail(0, "is a list, where one value is needed")
    codes, words = column.words()
    encoded = words.dictionary_encode()
    codes = encoded.indices.to_numpy()[codes]
    spellings = [_category(word) for word in encoded.dictionary.to_pylist()]
    places: dict[str, int] = {}
    merged = [places.setdefault(word.casefold(), len(places)) for word in spellings]
    rarest_first = np.argsort(np.bincount(codes, minlength=len(merged)), kind="stable").tolist()
    names = {merged[word]: spellings[word] for word in rarest_first}
    return np.array(merged, np.int32)[codes], [names[place] for place in range(len(places))]


def _category(word: str) -> str:
    """pandas writes the integer 3 as 3.0 in a column that has gaps."""
    whole = word.removesuffix(".0")
    return category_name(whole if PLAIN_INTEGER.fullmatch(whole) else word)


def to_labels(
    column: Column, threshold: float | None, decimal: str | None
) -> tuple[np.ndarray, list[int | str]]:
    """int64 places in the sorted classes, with -1 for an unknown label, and the classes."""
    codes, words = to_categories(column)
    known = [word.lower() not in _UNKNOWN_LABELS for word in words]
    if threshold is not None:
        kept = pa.array([word if keep else "" for word, keep in zip(words, known, strict=True)])
        data = pa.chunked_array([pa.DictionaryArray.from_arrays(codes, kept)])
        blanked = Column(column.name, data, column.place, delimiter=column.delimiter)
        numbers = to_numbers(blanked, decimal, ", which --label-threshold needs")
        return np.where(np.isnan(numbers), -1, numbers > threshold), [0, 1]
    spelled = [{"false": "0", "true": "1"}.get(word.lower(), word) for word in words]
    whole = [bool(re.fullmatch(r"[+-]?(0|[1-9][0-9]{0,17})", word)) for word in spelled]
    # Among numbers NA is a gap; among names it may be a class, as "-" always is.
    odd = [
        keep and not fits and word != "NA"
        for word, keep, fits in zip(words, known, whole, strict=True)
    ]
    values: list[Any]
    if not any(odd):
        values = [int(word) if fits else None for word, fits in zip(spelled, whole, strict=True)]
    else:
        if column.kind == "number" and not is_category(column):
            advice = "--label-threshold makes two classes of numbers"
            column.refuse(np.array(odd)[codes], f"is not a class as the others are; {advice}")
        values = [word if keep else None for word, keep in zip(words, known, strict=True)]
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
    cells = [cell for cell in column.sample(300) if cell]
    if column.kind == "number":
        return any(len(cell) > 1 and cell[0] == "0" and cell.isdigit() for cell in cells)
    return sum(bool(WITH_UNIT.fullmatch(cell)) for cell in cells) <= len(cells) / 2
