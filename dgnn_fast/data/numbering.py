"""Two columns of ids as dense node numbers, with Python touching each distinct id only once."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from dgnn_fast.data.ids import PLAIN_INTEGER, Id, NodeIds, clean_text
from dgnn_fast.data.table import Column

_FLOAT = re.compile(r"-?(0|[1-9]\d*)\.(0+|\d+[eE]\+\d\d)")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3}){1,6}")  # A spreadsheet's number format.
_BLOCK = 1 << 20


@dataclass
class IdColumn:
    """The id of each row is `keys[codes]`."""

    column: Column
    codes: np.ndarray
    keys: list[Id]

    @property
    def is_text(self) -> bool:
        return bool(self.keys) and isinstance(self.keys[0], str)

    def keys_as(self, text: bool) -> list[Id]:
        if self.is_text and not text:
            odd = np.array([not PLAIN_INTEGER.fullmatch(str(key)) for key in self.keys])
            self.column.refuse(odd[self.codes], "is text, but the run's ids are integers")
        convert = str if text else int
        return self.keys if self.is_text == text else [convert(key) for key in self.keys]


def read_ids(column: Column) -> IdColumn:
    """Integers if every id is spelled as one, and its source does not call it text."""
    if not column.is_text and column.kind != "date":
        if column.data.null_count:
            column.refuse(column.data.is_null().to_numpy(), "is not an id")
        if column.kind == "vector":
            column.fail(0, "is not an id")
        values = column.data.to_numpy()
        if values.dtype.kind == "f":
            column.refuse(values != np.floor(values), "is not an id: ids are integers or text")
            rounded = ~(np.abs(np.spacing(values)) <= 1)
            column.refuse(rounded, "has been rounded by a float; read ids as integers or text")
            values = values.astype(np.int64)
        codes, distinct = pd.factorize(values)
        return IdColumn(column, codes.astype(np.int32), distinct.tolist())
    codes, words = column.words()
    encoded: pa.DictionaryArray = words.dictionary_encode()
    codes = encoded.indices.to_numpy()[codes]
    texts = [clean_text(word) for word in encoded.dictionary.to_pylist()]
    if "" in texts:
        column.refuse(codes == texts.index(""), "is not an id")
    if column.declared_text:
        return IdColumn(column, codes, list(texts))
    if all(PLAIN_INTEGER.fullmatch(text) or _GROUPED.fullmatch(text) for text in texts):
        return IdColumn(column, codes, [int(text.replace(",", "")) for text in texts])
    floats = [_FLOAT.fullmatch(text) for text in texts]
    for place, match in enumerate(floats):
        if match and _lost_digits(Decimal(match[0])):
            column.refuse(codes == place, "has been rounded by a float; export ids as text")
    if all(floats) and all(Decimal(text) == int(Decimal(text)) for text in texts):
        return IdColumn(column, codes, [int(Decimal(text)) for text in texts])
    return IdColumn(column, codes, list(texts))


def _lost_digits(value: Decimal) -> bool:
    """As in a spreadsheet's 1.23457E+18."""
    return abs(value) >= 2**53 or int(value.as_tuple().exponent) > 0


def new_ids(src: IdColumn, dst: IdColumn, bipartite: bool) -> NodeIds:
    either = src.is_text or dst.is_text
    return NodeIds(bipartite, (src.is_text, dst.is_text) if bipartite else (either, either))


def number_nodes(
    ids: NodeIds, src: IdColumn, dst: IdColumn, order: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Node numbers of the rows in `order`. New ids join `ids` as they first appear."""
    keys = src.keys_as(ids.text[0]) + dst.keys_as(ids.text[1])
    split = len(src.keys)
    numbers = np.full(len(keys), -1, np.int64)
    ends = np.empty(len(src.codes), np.int64), np.empty(len(src.codes), np.int64)
    for start in range(0, len(src.codes), _BLOCK):
        block = slice(start, start + _BLOCK)
        rows = block if order is None else order[block]
        codes = np.stack([src.codes[rows], dst.codes[rows] + split], axis=1).ravel()
        fresh = pd.unique(codes[numbers[codes] < 0])
        spaces = ((fresh >= split) & ids.bipartite).tolist()
        numbers[fresh] = ids.extend([keys[code] for code in fresh.tolist()], spaces)
        ends[0][block], ends[1][block] = numbers[codes[0::2]], numbers[codes[1::2]]
    return ends
