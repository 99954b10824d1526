"""A detector's view of time: every period, empty ones too, and those that never arrived."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.snapshots import MAX_SNAPSHOTS, Edges, Timeline
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.snapshots.state import Period


def all_periods(timeline: Timeline, events: Events) -> list[Period]:
    """Each period that a file falls in; for a log, each from the first event's to the last's."""
    places, files = events.time, events.snapshot_times
    starts = places[:1] if files is None else files
    if timeline.width:
        places = timeline.start_of(events.time)
        if files is not None:
            starts = np.union1d(timeline.start_of(files), places)
        elif len(events):
            first, last = timeline.period(events.time[[0, -1]])
            check_gap(last - first, events.clock.format(events.time[-1]))
            starts = timeline.origin + np.arange(first, last + 1) * timeline.width
    bounds, edges = [*np.searchsorted(places, starts).tolist(), len(events)], Edges.of(events)
    parts = map(slice, bounds[:-1], bounds[1:])
    return [
        Period(start, timeline.width, edges[rows], rows)
        for start, rows in zip(starts.tolist(), parts, strict=True)
    ]


def check_gap(periods: float, time: str) -> None:
    """One wild time would put every true one in the past for good."""
    if periods > MAX_SNAPSHOTS:
        raise InputError(
            f"the time {time} is {periods:,.0f} snapshots on, and the limit is {MAX_SNAPSHOTS:,}; "
            "check that it is right"
        )


def skipped(earlier: float, later: float, step: float) -> list[float]:
    """When snapshots were due between two that came, if one is due every `step`."""
    return [earlier + step * k for k in range(1, round((later - earlier) / step))]


def amended(known: Period, again: Period) -> Period | None:
    """The newest snapshot after it has been given again, or None if nothing is new.

    A file replaces the earlier one. In a log, each known event accounts for one equal row, and
    the other rows are added.
    """
    if known.width is None:
        old, new = known.snapshot.state_dict(), again.snapshot.state_dict()
        return None if all(np.array_equal(old[name], new[name]) for name in old) else again
    edges = again.edges
    unmatched = Counter(_rows(known.edges))
    fresh = np.empty(len(edges), bool)
    for place, row in enumerate(_rows(edges)):
        unmatched[row] -= 1
        fresh[place] = unmatched[row] < 0
    added = edges[fresh]
    return replace(known, edges=added.after(known.edges)) if len(added) else None


def _rows(edges: Edges) -> Iterator[tuple[int, int, float]]:
    return zip(edges.src.tolist(), edges.dst.tolist(), edges.time.tolist(), strict=True)
