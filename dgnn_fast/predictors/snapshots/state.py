"""Where a model stands in time: the snapshots that are closed, and the newest, which is open."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dgnn_fast.data.snapshots import Edges, Snapshot, Timeline
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.snapshots.encoder import Encoder
from dgnn_fast.predictors.snapshots.history import History

EMBEDDING_MEMORY = 0.8


@dataclass(frozen=True)
class Period:
    """The events of one snapshot. `rows` is where the new ones lay in the input."""

    start: float
    width: float | None
    edges: Edges
    rows: slice

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot.of(self.edges, self.start, self.width)

    def state_dict(self) -> dict[str, Any]:
        return {"start": self.start, "width": self.width, "edges": self.edges.state_dict()}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Period:
        return cls(state["start"], state["width"], Edges(**state["edges"]), slice(0))


def cut_periods(timeline: Timeline, edges: Edges, file_times: np.ndarray | None) -> list[Period]:
    """One for each snapshot that holds events."""
    starts, parts = timeline.cut(edges.time, file_times)
    return [
        Period(start, timeline.width, edges[rows], rows)
        for start, rows in zip(starts.tolist(), parts, strict=True)
    ]


class SnapshotState:
    """More events may come for the newest snapshot, so it joins the history only when it ends."""

    def __init__(self, encoder: Encoder, timeline: Timeline) -> None:
        self.encoder, self.timeline = encoder, timeline
        self.history = History(
            encoder.width, 0.0 if encoder.inputs.paper_variant else EMBEDDING_MEMORY
        )
        self.open: Period | None = None
        self._everything: History | None = None

    @property
    def newest_time(self) -> float:
        return -np.inf if self.open is None else float(self.open.edges.time[-1])

    def cut(self, edges: Edges, file_times: np.ndarray | None = None) -> list[Period]:
        """The periods of later events. The first may continue the open one."""
        if len(edges) and edges.time[0] < self.newest_time:
            raise InputError("row 0: its time is before the newest event that the run has seen")
        periods = cut_periods(self.timeline, edges, file_times)
        if self.open and periods and (first := periods[0]).start <= self.newest_time:
            joined = first.edges.after(self.open.edges)
            periods[0] = Period(self.open.start, first.width, joined, first.rows)
        return periods

    def walk(self, periods: list[Period]) -> Iterator[Period]:
        """Open each period in turn; while it is open, `history` holds all before it."""
        ending = periods[:-1]
        if self.open and periods and periods[0].start > self.open.start:
            ending.insert(0, self.open)
        if ending:
            self.history.reserve([period.snapshot for period in ending])
        for period in periods:
            if self.open and period.start > self.open.start:
                self._close(self.history, self.open)
            self.open, self._everything = period, None
            yield period

    def everything(self) -> History:
        """The history as it would be if the open snapshot ended now."""
        if self._everything is None:
            history = History.from_state_dict(self.history.state_dict())
            if self.open:
                history.reserve([self.open.snapshot])
                self._close(history, self.open)
            self._everything = history
        return self._everything

    def starts(self, time: np.ndarray | None, count: int) -> np.ndarray:
        """When the snapshot of each query starts. With no time, it is the next one."""
        assert self.open is not None
        if time is None:
            after = self.open.start + (self.open.width or 0)
            return np.full(count, max(after, np.nextafter(self.newest_time, np.inf)))
        starts = self.timeline.start_of(time)
        if len(past := np.flatnonzero(starts < self.open.start)):
            raise InputError(f"row {past[0]}: its snapshot is before the newest one of the run")
        return np.where(starts <= self.newest_time, self.open.start, starts)

    def pasts(self, starts: np.ndarray) -> Iterator[tuple[History, np.ndarray]]:
        """Each history that queries with these starts may see, and those queries' rows."""
        later = starts > self.newest_time
        if not later.all():
            yield self.history, np.flatnonzero(~later)
        if later.any():
            yield self.everything(), np.flatnonzero(later)

    def state_dict(self) -> dict[str, Any]:
        return {
            "timeline": asdict(self.timeline),
            "history": self.history.state_dict(),
            "open": self.open and self.open.state_dict(),
        }

    @classmethod
    def from_state_dict(cls, saved: dict[str, Any], encoder: Encoder) -> SnapshotState:
        state = cls(encoder, Timeline(**saved["timeline"]))
        state.history = History.from_state_dict(saved["history"])
        state.open = saved["open"] and Period.from_state_dict(saved["open"])
        return state

    def _close(self, history: History, period: Period) -> None:
        history.advance(period.snapshot, self.encoder.embed(period.snapshot))
