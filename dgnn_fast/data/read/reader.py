"""The readers that users call."""

import os
import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dgnn_fast.data.events import Events
from dgnn_fast.data.read.assemble import Reading, assemble
from dgnn_fast.data.read.layout import Layout, choose_layout
from dgnn_fast.data.read.node_tables import open_node_table
from dgnn_fast.data.read.numbering import read_ids
from dgnn_fast.data.read.options import NAMED_ROLES, ReadOptions
from dgnn_fast.data.read.sources import Opener
from dgnn_fast.data.read.summary import describe
from dgnn_fast.data.read.table import Column, Source, join_chunks
from dgnn_fast.data.read.times import read_times
from dgnn_fast.errors import InputError

_NODE_OPTIONS = ("node_labels", "node_features")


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
    """Read a file, an archive, a folder, a public set's name, a DataFrame or a TemporalData.

    `options` are the fields of `ReadOptions`. With `like` (earlier events, or a run's record of
    them) the input is read the same way and onto the same clock, and the result's ids are a grown
    copy of the earlier ones. Where the reading is in doubt, an `InputError` names the option that
    settles it.
    """
    settings = _inherit(ReadOptions.from_keywords(options), like)
    with ExitStack() as stack:
        opener = _opener(stack, settings, like)
        opened = opener.source(source)
        layout = _lay_out(opened, settings, like)
        _settle_sides(settings, layout)
        _open_node_tables(opened, settings, opener, like)
        events = assemble(opened, layout, settings, like)
    record = dict(like.options) if like else _record(events, layout, settings)
    events = replace(
        events, options=record, summary=describe(events, layout, len(like.ids) if like else None)
    )
    del opened, layout
    pa.default_memory_pool().release_unused()
    return events


def read_pairs(source: Any, like: Reading, **options: Any) -> Pairs:
    """Read pairs to score by a run's ids and clock. A time is optional; all else is unused."""
    settings = _inherit(ReadOptions.from_keywords(options), like)
    with ExitStack() as stack:
        table = _opener(stack, settings, like).source(source).table
        if not len(table):
            raise InputError(f"{table.name} holds no pairs")
        three = not table.has_header and len(table.columns) == 3 != len(like.options["columns"])
        if three and settings.columns is None and table.columns[0].kind != "date":
            settings.columns = [r for r in like.options["columns"] if r in ("src", "dst", "time")]
        roles = choose_layout(table, settings, like.options, time_needed=False).roles
        ends = []
        for role, text in zip(("src", "dst"), like.ids.text, strict=True):
            end = read_ids(roles[role])
            ends.append(np.array(end.keys_as(text), dtype=object)[end.codes])
        time: Any = None
        if "time" in roles:
            time = read_times(roles["time"], settings, like.clock).exact
            if time.dtype.kind == "M" and like.clock.timezone != "UTC":
                time = pd.DatetimeIndex(time).tz_localize(UTC).to_numpy(object)
    used = {role: roles[role] for role in ("src", "dst", "time") if role in roles}
    summary = f"Read {len(table):,} pairs from {table.name}: "
    summary += ", ".join(f"{role} is {column.title}" for role, column in used.items())
    return Pairs(ends[0], ends[1], time, summary + ".")


def _opener(stack: ExitStack, options: ReadOptions, like: Reading | None) -> Opener:
    hints = [options.src, options.dst, options.time, options.label, *(options.features or ())]
    hints += [like.options[role] for role in ("src", "dst", "time")] if like else []
    return Opener(stack, options.encoding, [hint for hint in hints if hint])


def _inherit(options: ReadOptions, like: Reading | None) -> ReadOptions:
    """A run's options hold for later input. Those that change its meaning cannot be overridden."""
    if like is None:
        return options
    for key in ("bipartite", "undirected", "label_threshold", "categories"):
        given, kept = getattr(options, key), like.options[key]
        if given is not None and (
            sorted(given) != sorted(kept) if key == "categories" else given != kept
        ):
            raise InputError(f"--{key.replace('_', '-')} differs from the run's, which is {kept}")
        setattr(options, key, kept)
    for key in ("decimal", "encoding", "timezone"):
        setattr(options, key, getattr(options, key) or like.options[key])
    return options


def _lay_out(source: Source, options: ReadOptions, like: Reading | None) -> Layout:
    table, saved = source.table, like.options if like else None
    several = len(source.sizes) > 1
    # A lone file is a snapshot only if its name has a date, or the run was made of such files.
    by_name = source.stamps is not None and (
        several or (saved["time"] is None if saved else source.stamps.kind == "date")
    )
    if not len(table):
        if not saved:
            raise InputError(f"{table.name} holds no events")
        # Nothing may have happened since a run was saved; for a detector that is news.
        source.stamps = source.stamps if by_name else None
        table.columns = [Column(end, join_chunks([]), str) for end in ("src", "dst")]
        return Layout(table, {column.name: column for column in table.columns})
    if (several or (saved and saved["time"] is None)) and not by_name and len(table.columns) < 3:
        raise InputError(
            f"{table.name}: the rows have no time, so the name of every snapshot file needs a date "
            "(2024-01-31 or 20240131) or one number that counts up; move other files away"
        )
    if by_name and not several and not saved and len(table.columns) > 2 and not options.columns:
        by_name = False  # An export that is named after its day has times of its own.
    layout = choose_layout(table, options, saved, time_needed=not by_name)
    if saved and "time" in layout.roles and options.time_format is None:
        serial = saved["time_format"] == "excel" and layout.roles["time"].kind == "number"
        options.time_format = "excel" if serial else None
    return layout


def _settle_sides(options: ReadOptions, layout: Layout) -> None:
    comments = "\n".join(layout.table.comments)
    if options.bipartite is None:
        options.bipartite = layout.bipartite or bool(re.search(r"(?m)^%+ *bip\b", comments))
    if options.undirected is None:
        options.undirected = bool(re.search(r"(?m)^%+ *sym\b|^# *Undirected\b", comments))


def _open_node_tables(
    source: Source, options: ReadOptions, opener: Opener, like: Reading | None
) -> None:
    for key in _NODE_OPTIONS:
        given = getattr(options, key)
        if given is None and like and (given := like.options[key]) and not Path(given).exists():
            source.table.notes.append(f"the run's {key.replace('_', ' ')} are no longer at {given}")
        elif given is not None:
            table = open_node_table(given, opener, f"--{key.replace('_', '-')}")
            setattr(source, key, [table] if key == "node_features" else table)


def _record(events: Events, layout: Layout, options: ReadOptions) -> dict[str, Any]:
    """The options as resolved, in JSON values: all that reading later input needs."""
    record = vars(options).copy()
    for role in NAMED_ROLES:
        record[role] = layout.roles[role].name if role in layout.roles else None
    for key in _NODE_OPTIONS:
        is_path = isinstance(record[key], (str, os.PathLike))
        record[key] = str(Path(record[key]).expanduser().resolve()) if is_path else None
    feature_names = list(events.features.names)
    return record | {
        "columns": layout.by_position(),
        "has_header": layout.table.has_header,
        "column_names": [column.name for column in layout.table.columns],
        "features": [column.name for column in layout.features] or feature_names,
        "feature_names": feature_names,
        "categories": list(events.features.levels),
        "label_threshold": None if layout.threshold is None else float(layout.threshold),
        "classes": list(events.classes),
        "node_classes": list(events.node_classes),
    }
