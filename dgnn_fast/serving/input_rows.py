"""An input's rows as they stand in it, beside the events that were read from them."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from dgnn_fast.data import Events, read_pairs
from dgnn_fast.data.read.options import ReadOptions
from dgnn_fast.data.read.sources import Opener
from dgnn_fast.data.read.table import Column
from dgnn_fast.data.stream import Stream
from dgnn_fast.serving.deduplication import event_hashes, pair_off


@dataclass
class InputRows:
    columns: list[Column]
    events: np.ndarray  # The event of each row.

    @classmethod
    def of(cls, source: Any, events: Events, **options: Any) -> InputRows | None:
        """None unless each row has a time and stands for one event."""
        pairs = read_pairs(source, events, **options)
        with ExitStack() as stack:
            hints = filter(None, (events.options[role] for role in ("src", "dst", "time")))
            reading = ReadOptions.from_keywords(options, events.options)
            table = Opener(stack, reading, list(hints)).source(source)
        if pairs.time is None or len(pairs) != len(table):
            return None
        ends = events.ids.lookup(pairs.src, "src"), events.ids.lookup(pairs.dst, "dst")
        asked = _hashes(*ends, events.clock.offsets(pairs.time))
        held = _hashes(events.src, events.dst, events.time)
        # The reader leaves out a row that repeats an event, and that gets the event's place.
        distinct, first = np.unique(held, return_index=True)
        places = distinct.searchsorted(asked).clip(max=len(distinct) - 1)
        if (distinct[places] != asked).any():
            return None
        paired = pair_off(held, asked)
        return cls(table.columns, np.where(paired < 0, first[places], paired))


def place_of(event: int, source: Any, events: Events, **options: Any) -> str:
    """Where an event stands in the input that `events` were read from, for a message."""
    if not isinstance(source, Events) and (rows := InputRows.of(source, events, **options)):
        return rows.columns[0].place(int((rows.events == event).argmax()))
    src, dst = events.ids.names([events.src[event], events.dst[event]])
    return f"the event from {src} to {dst}"


def _hashes(src: np.ndarray, dst: np.ndarray, time: np.ndarray) -> np.ndarray:
    return event_hashes(Stream(src, dst, time, np.empty((len(time), 0))), undirected=False)
