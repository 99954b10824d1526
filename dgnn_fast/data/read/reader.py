"""The readers that users call."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dgnn_fast.data.events import Events
from dgnn_fast.data.read import node_tables, numbering, sources, summary, times
from dgnn_fast.data.read.assemble import Reading, assemble
from dgnn_fast.data.read.layout import Layout, choose_layout
from dgnn_fast.data.read.options import NAMED_ROLES, Doubt, ReadOptions, as_flags
from dgnn_fast.data.read.table import LEFT_OUT, BadRows, Column, Table
from dgnn_fast.errors import InputError


@dataclass(frozen=True)
class Pairs:
    """Pairs to score, in the file's order and the user's own ids and times."""

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray | None
    summary: str

    def __len__(self) -> int:
        return len(self.src)


def read_events(source: Any, like: Reading | None = None, **options: Any) -> Events:
    """Read a table of who met whom and when, and find out which column is which.

    Rows are sorted by time, and ties keep their order.

    Args:
        source: A file, an archive, a folder, a list of paths, the name of a public data set, a
            DataFrame, an Arrow table, a dict of columns, a list of rows or PyG's `TemporalData`.
        like: Earlier events. The input is then read the same way and onto the same clock, and known
            ids keep their node numbers.
        **options: The fields of `dgnn_fast.data.ReadOptions`, such as `src`, `dst` and `time` to
            name those columns.

    Returns:
        The events. Their `summary` says how the input was read.

    Raises:
        InputError: If a row cannot be used, or the reading is in doubt. One error names every
            option that is needed.

    Examples:
        >>> table = {"from": ["ann", "bob"], "to": ["bob", "cy"], "time": [100, 130]}
        >>> messages = dgnn_fast.read_events(table)
        >>> len(messages), messages.ids.names().tolist()
        (2, ['ann', 'bob', 'cy'])
    """
    events = _read(source, like, options, _events)
    pa.default_memory_pool().release_unused()
    return events


def read_pairs(source: Any, like: Reading, **options: Any) -> Pairs:
    """Read pairs to score by a run's ids and clock. A time is optional; all else is unused."""
    return _read(source, like, options, _pairs)


def _read(source: Any, like: Reading | None, keywords: dict[str, Any], convert: Callable) -> Any:
    """Follow each doubt's likeliest answer to the end, so that one refusal can name them all."""
    options = ReadOptions.from_keywords(keywords, like.options if like else None)
    hints = [options.src, options.dst, options.time, options.label, *(options.features or ())]
    hints += [like.options[role] for role in ("src", "dst", "time")] if like else []
    with ExitStack() as stack:
        opener = sources.Opener(stack, options, [hint for hint in hints if hint])
        whole = opener.source(source)
        node_tables.open_node_tables(whole, opener, like.options if like else {})
        usable, faults = np.ones(len(whole), bool), whole.broken[:1]
        causes: list[str] = []
        answers: dict[str, Any] = {}
        while True:
            table = whole.copy()
            if unusable := len(whole.broken) + len(whole) - int(usable.sum()):
                if unusable >= usable.sum():  # Then the fault is not in a few rows.
                    raise InputError("\n".join([*causes, faults[-1]]))
                table.keep(np.flatnonzero(usable))
                table.leave_out(unusable, faults[0])
            try:
                result = convert(table, replace(options, **answers), like)
                break
            except InputError as error:
                if isinstance(error, BadRows) and error.place == whole.columns[0].place:
                    usable[error.rows] = False
                    faults.append(error.args[0])
                elif isinstance(error, Doubt) and error.likely.keys() - answers.keys():
                    causes.append(error.args[0])
                    answers |= error.likely
                else:
                    raise InputError("\n".join([*causes, error.args[0]])) from None
    if unusable and not options.skip_bad_rows:
        causes.append(
            f"{faults[0]} ({unusable:,} of {len(whole) + len(whole.broken):,} rows cannot be used)"
        )
        answers["skip_bad_rows"] = True
    if causes:
        raise Doubt("\n".join([*causes, f"To read it so, add {as_flags(answers)}"]), **answers)
    for note in table.notes:
        if note.startswith(LEFT_OUT):
            logging.getLogger(__name__).warning(note)
    return result


def _events(table: Table, options: ReadOptions, like: Reading | None) -> Events:
    dated = any(column.kind == "date" for column in table.matches("time"))
    for key in () if like else ("bipartite", "undirected", "time_unit")[: 3 - dated]:
        if getattr(options, key) is None:
            setattr(options, key, table.stated.get(key))
    layout = _lay_out(table, options, like.options if like else None)
    events = assemble(layout, like)
    described = summary.describe(events, layout, len(like.ids) if like else None)
    return replace(events, options=dict(layout.saved or _record(events, layout)), summary=described)


def _pairs(table: Table, options: ReadOptions, like: Reading) -> Pairs:
    if not len(table):
        raise InputError(f"{table.name} holds no pairs")
    three = not table.has_header and len(table.columns) == 3 != len(like.options["columns"])
    if three and options.columns is None and table.columns[0].kind != "date":
        options.columns = [r for r in like.options["columns"] if r in ("src", "dst", "time")]
    roles, ends = choose_layout(table, options, like.options, timed=False).roles, []
    for role, text in zip(("src", "dst"), like.ids.text, strict=True):
        end = numbering.read_ids(roles[role])
        ends.append(np.array(end.keys_as(text), dtype=object)[end.codes])
    time: Any = None
    if "time" in roles:
        time = times.read_times(roles["time"], options, like.clock).exact
        if time.dtype.kind == "M" and like.clock.timezone != "UTC":
            time = pd.DatetimeIndex(time, tz="UTC").to_numpy(object)
    used = ", ".join(f"{r} is {roles[r].title}" for r in ("src", "dst", "time") if r in roles)
    return Pairs(ends[0], ends[1], time, f"Read {len(table):,} pairs from {table.name}: {used}.")


def _lay_out(table: Table, options: ReadOptions, saved: dict[str, Any] | None) -> Layout:
    several = len(table.bounds) > 2
    # A lone file is a snapshot only if its name has a date, or the run was made of such files.
    by_name = table.stamps is not None and (
        several or (saved["time"] is None if saved else table.stamps.kind == "date")
    )
    if not len(table):
        if not saved:
            raise InputError(f"{table.name} holds no events")
        # Nothing may have happened since a run was saved; for a detector that is news.
        table.stamps, nothing = table.stamps if by_name else None, pa.chunked_array([], pa.string())
        table.columns = [Column(end, nothing, str) for end in ("src", "dst")]
        return Layout(table, options, saved, {column.name: column for column in table.columns})
    if (several or (saved and saved["time"] is None)) and not by_name and len(table.columns) < 3:
        raise InputError(
            f"{table.name}: the rows have no time, so the name of every snapshot file needs a date "
            "(2024-01-31 or 20240131) or one number that counts up; move other files away"
        )
    if by_name and not several and not saved and len(table.columns) > 2 and not options.columns:
        by_name = False  # An export that is named after its day has times of its own.
    return choose_layout(table, options, saved, timed=not by_name)


def _record(events: Events, layout: Layout) -> dict[str, Any]:
    """The options as resolved, in JSON values: all that reading later input needs."""
    record, threshold = vars(layout.options).copy(), layout.options.label_threshold
    for role in NAMED_ROLES:
        record[role] = layout.roles[role].name if role in layout.roles else None
    for key in node_tables.OPTIONS:
        given = node_tables.each_source(record[key])
        paths = [
            str(Path(p).expanduser().resolve()) for p in given if isinstance(p, str | os.PathLike)
        ]
        record[key] = (
            None if not paths or len(paths) < len(given) else paths if paths[1:] else paths[0]
        )
    return record | {
        "columns": layout.by_position(),
        "has_header": layout.table.has_header,
        "column_names": [column.name for column in layout.table.columns],
        "features": [column.name for column in layout.features] or list(events.features.names),
        "features_named": layout.options.features is not None
        or "feature" in (layout.options.columns or ()),
        "feature_names": list(events.features.names),
        "categories": list(events.features.levels),
        "named_categories": layout.options.categories,
        "undirected": events.undirected,
        "label_threshold": None if threshold is None else float(threshold),
        "classes": list(events.classes),
        "node_classes": list(events.node_classes),
    }
