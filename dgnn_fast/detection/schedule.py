"""A detector's view of time: every period, empty ones too, and those that never arrived."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.snapshots import Edges, Timeline
from dgnn_fast.predictors.snapshots.state import Period


def given_periods(timeline: Timeline, events: Events) -> list[Period]:
    """Each period that an event or a file falls in."""
    places, files = events.time, events.snapshot_times
    starts = places[:1] if files is None else files
    if timeline.width:
        places = timeline.start_of(events.time)
        starts = np.union1d(timeline.start_of(starts), places[np.diff(places, prepend=np.nan) != 0])
    bounds, edges = [*np.searchsorted(places, starts).tolist(), len(events)], Edges.of(events)
    parts = map(slice, bounds[:-1], bounds[1:])
    return [
        Period(start, timeline.width, edges[rows], rows)
        for start, rows in zip(starts.tolist(), parts, strict=True)
    ]


def periods_since(
    first: float, given: list[Period], timeline: Timeline, events: Events
) -> list[Period]:
    """Those from the start `first` on, with a log's empty periods but no absent file's."""
    periods = {period.start: period for period in given if period.start >= first}
    if periods and timeline.width and events.snapshot_times is None:
        numbers = timeline.period(np.array([first, given[-1].start]))
        for start in (timeline.origin + np.arange(*numbers) * timeline.width).tolist():
            periods.setdefault(start, Period(start, timeline.width, given[0].edges[:0], slice(0)))
    return [periods[start] for start in sorted(periods)]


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
