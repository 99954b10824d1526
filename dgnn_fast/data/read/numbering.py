"""Two columns of ids as dense node numbers, with Python touching each distinct id only once."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.ids import Id, NodeIds
from dgnn_fast.data.read.table import Column
from dgnn_fast.data.values import clean_text, spelled_integer


@dataclass
class IdColumn:
    """The id of each row is `keys[codes]`."""

    column: Column
    codes: np.ndarray
    keys: list[Id]
    words: Any = None  # The keys as they were written, unless they are plain integers.

    @property
    def is_text(self) -> bool:
        return bool(self.keys) and isinstance(self.keys[0], str)

    def keys_as(self, text: bool) -> list[Id]:
        if self.is_text == text:
            return self.keys
        keys: list[Any] = [str(key) if text else spelled_integer(str(key)) for key in self.keys]
        odd = np.array([key is None for key in keys], bool)
        self.column.refuse(odd[self.codes], "is text, but the run's ids are integers")
        return keys


def read_ids(column: Column) -> IdColumn:
    """Integers if every id is spelled as one, and its source does not call it text."""
    if not column.is_text and column.kind in ("number", "empty"):
        if column.data.null_count:
            column.refuse(column.data.is_null().to_numpy(), "is not an id")
        values = column.data.to_numpy()
        if values.dtype.kind == "f":
            column.refuse(values != np.floor(values), "is not an id: ids are integers or text")
            rounded = ~(np.abs(np.spacing(values)) <= 1)
            column.refuse(rounded, "has been rounded by a float; read ids as integers or text")
            values = values.astype(np.int64)
        codes, distinct = pd.factorize(values)
        return IdColumn(column, codes.astype(np.int32), distinct.tolist())
    codes, words = column.words()
    with suppress(pa.ArrowInvalid):  # The usual case, without a look at each id.
        if not column.declared_text and words[:1].cast(pa.int64()):
            integers = words.cast(pa.int64())
            if integers.cast(pa.string()).equals(words):
                return IdColumn(column, codes, integers.to_numpy().tolist())
    texts: list[Any] = words.to_numpy(zero_copy_only=False).tolist()
    texts = texts if pc.all(pc.string_is_ascii(words)).as_py() else list(map(clean_text, texts))
    if "" in texts:
        column.refuse(codes == texts.index(""), "is not an id")
    if column.declared_text:
        return IdColumn(column, codes, texts, words)
    for place in np.flatnonzero(pc.match_substring_regex(words, r"^-?\d+\.\d+([eE]|$)")).tolist():
        try:
            spelled_integer(texts[place])
        except ValueError:
            column.refuse(codes == place, "has been rounded by a float; export ids as text")
    if all(spelled_integer(text) is not None for text in texts):
        texts = list(map(spelled_integer, texts))
    return IdColumn(column, codes, texts, words)


def new_ids(src: IdColumn, dst: IdColumn, bipartite: bool) -> NodeIds:
    either = src.is_text or dst.is_text
    return NodeIds(bipartite, (src.is_text, dst.is_text) if bipartite else (either, either))


def number_nodes(ids: NodeIds, src: IdColumn, dst: IdColumn, order: Any) -> list[np.ndarray]:
    """Node numbers of the rows that `order` picks. New ids join `ids` as they first appear."""
    keys, split = src.keys_as(ids.text[0]) + dst.keys_as(ids.text[1]), len(src.keys)
    sources, destinations = src.codes[order], dst.codes[order]
    rows = np.arange(len(sources), dtype=np.uint32)
    first, numbers = np.full(len(keys), len(rows), np.uint32), np.empty(len(keys), np.int64)
    np.minimum.at(first[:split], sources, rows)
    np.minimum.at(first[split:], destinations, rows)
    fresh = np.argsort(first, kind="stable")[: (first < len(rows)).sum()]
    spaces = ((fresh >= split) & ids.bipartite).tolist()
    numbers[fresh] = ids.extend(np.array(keys, object)[fresh].tolist(), spaces)
    return [numbers[sources], numbers[split:][destinations]]
