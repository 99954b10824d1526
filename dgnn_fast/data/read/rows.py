"""Rows that are not one event each: lists of destinations, and repeats."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.read import names
from dgnn_fast.data.read.layout import Layout
from dgnn_fast.data.read.numbering import IdColumn
from dgnn_fast.data.read.table import as_text

_LIST_PADDING = " []'\""


def ask_about_lists(src: IdColumn, dst: IdColumn) -> None:
    """Cells are lists if their parts are ids elsewhere too, and no source is written that way."""
    for mark in ";,| " if dst.words is not None else "":
        listed = np.asarray(pc.match_substring(dst.words, mark))
        if listed.any() and not any(mark in str(key) for key in src.keys):
            parts = pc.split_pattern(dst.words.filter(listed), mark).flatten()
            parts = pc.utf8_trim(parts, _LIST_PADDING).to_pandas()
            known = parts.isin(list(map(str, src.keys + dst.keys))) | parts.str.contains("@")
            if (known | (parts.duplicated(keep=False) & (mark != " ")))[parts != ""].mean() > 0.8:
                problem = "seems to list several nodes; if it is one, give --dst-separator ''"
                dst.column.ask(listed[dst.codes], problem, dst_separator=mark)


def split_lists(layout: Layout, mark: str) -> None:
    """An event for each destination in a row's list."""
    table, dst = layout.table, layout.roles["dst"]
    lists = pc.split_pattern(as_text(dst.data), mark).combine_chunks()
    ids, rows = (
        pc.utf8_trim(lists.flatten(), _LIST_PADDING),
        lists.value_parent_indices().to_numpy(),
    )
    filled = np.asarray(pc.not_equal(ids, ""))
    dst.refuse(np.bincount(rows[filled], minlength=len(table)) == 0, "is not an id")
    table.notes.append(f"{len(table):,} rows list {filled.sum():,} destinations")
    table.keep(rows[filled])
    dst.data = pa.chunked_array([ids.filter(filled)])


def find_repeats(layout: Layout, content: list[np.ndarray]) -> tuple[np.ndarray | None, np.ndarray]:
    """A hash of each row's event id, if there is such a column, and the rows that repeat one.

    `content` is the rows' src, time and dst. The hash of a blank id is 0.
    """
    table, name = layout.table, layout.options.event_id
    if name is None:
        found = [c for c in layout.free if names.is_event_id(c.name) and c.kind != "empty"]
    elif layout.saved and name == layout.saved.get("event_id"):
        found = table.matches(name)[: bool(name)]  # Later input need not have it.
    else:
        found = [table.find(name, "--event-id")] if name else []
    for column in found:
        codes, words = column.words()
        hashes = pd.util.hash_array(words.to_numpy(zero_copy_only=False), categorize=False)
        hashes = np.where(pc.equal(words, ""), np.uint64(0), hashes)[codes]
        if (again := _again(codes) & (hashes != 0)).any():
            # A list's destinations share their row's id.
            others = again & ~_again(codes, *content[: 2 if layout.options.dst_separator else 3])
            if name:
                column.refuse(others, "is also the id of an earlier event, which differs")
            elif others.mean() > 0.02:
                continue  # It is the id of a group of events, such as an order.
            again &= _again(codes, *content)
        if again.any():
            table.leave_out(int(again.sum()), column.describe(again.argmax(), "repeats an event"))
        layout.reasons[column] = "the event id"
        return hashes, np.flatnonzero(again)
    spans = [content[1][a:b] for a, b in pairwise(table.bounds) if a < b]
    if any(a.max() >= b.min() for a, b in pairwise(spans)):
        files = np.repeat(np.arange(len(table.bounds) - 1), np.diff(table.bounds))
        if count := (_again(*content) & ~_again(files, *content)).sum():
            table.notes.append(f"{count:,} events stand in an earlier file too, and count again")
    return None, np.empty(0, int)


def _again(*columns: np.ndarray) -> np.ndarray:
    return pd.DataFrame(dict(enumerate(columns)), copy=False).duplicated().to_numpy()
