"""Everything that changes as a model takes in events, and the one way in for them."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.base import Predictor, as_stream
from dgnn_fast.serving.journal import Journal
from dgnn_fast.serving.provenance import Provenance
from dgnn_fast.serving.schema import SPARE_NODES, Schema
from dgnn_fast.serving.watermark import Watermark
from dgnn_fast.settings import LATE_POLICIES, Settings


@dataclass(eq=False, repr=False)
class LiveState:
    """The base of `Model`, whose calls are divided among the files beside this one."""

    settings: Settings
    schema: Schema  # The run's reading options, ids and clock, for the readers' `like=`.
    _watermark: Watermark
    _journal: Journal
    _predictor: Predictor
    _counts: dict[str, int]
    provenance: Provenance

    def __post_init__(self) -> None:
        self._lock = threading.RLock()
        self._room = 0
        self._make_room()

    @property
    def nodes(self) -> np.ndarray:
        """Every known id, in order of first appearance."""
        with self._lock:
            return self.schema.ids.names()

    @property
    def sides(self) -> np.ndarray | None:
        """For a bipartite graph, "src" or "dst" for each of `nodes`."""
        with self._lock:
            ids = self.schema.ids
            return np.where(ids.is_destination(), "dst", "src") if ids.bipartite else None

    @property
    def last_time(self) -> int | float:
        """The newest time observed, as a number in the user's unit; dates as Unix seconds."""
        return self.schema.clock.number(self._watermark.newest)

    @property
    def now(self) -> int | float:
        """The data's next step: one usual gap, or the next snapshot, after the newest time."""
        with self._lock:
            return self._watermark.just_after(self._predictor.horizon)

    @property
    def counts(self) -> dict[str, int]:
        """`events` taken in, training included, and the `late_skipped` and `late_clamped`."""
        return dict(self._counts)

    @property
    def late(self) -> str:
        """What becomes of a time before `last_time` where a call does not say. It is saved."""
        return self._late_policy(None)

    @late.setter
    def late(self, policy: str) -> None:
        self.settings = replace(self.settings, late=policy)

    def read(self, data: Any, **options: Any) -> Events:
        """Read later input as the training data was read, in this model's node numbers."""
        with self._lock:
            return self.schema.read(data, **options)

    def _make_room(self) -> None:
        if (needed := len(self.schema.ids) + SPARE_NODES) > self._room:
            self._predictor.grow(needed)
            self._room = needed

    def _take(
        self, events: Stream, stated_time: np.ndarray, labels: Any, weights: Any, ids: Any
    ) -> None:
        """Take in checked, sorted events. `stated_time` is from before any clamping."""
        self._make_room()
        newest = events.time[-1]
        if self._watermark.anchor is not None:
            events = replace(events, time=self._watermark.model_time(events.time))
        self._predictor.take(events, labels, weights)
        self._record(events, stated_time, newest, ids)

    def _extend(self, events: Events, stated_time: np.ndarray) -> None:
        """`_take` for a file that was read like the run's own. Its new ids join the run's."""
        known, newest = len(self.schema.ids), events.time[-1]
        self.schema.ids = events.ids
        self._make_room()
        events = self._in_model_time(events, self._watermark.model_time(events.time))
        self._predictor.extend(events, known)
        self._record(
            as_stream(events, self._predictor.edge_encoder), stated_time, newest, events.event_ids
        )

    def _in_model_time(self, events: Events, time: np.ndarray) -> Events:
        files = events.snapshot_times
        files = None if files is None else self._watermark.model_time(files)
        return replace(events, time=time, snapshot_times=files)

    def _hashes(self, events: Events) -> np.ndarray:
        return self._journal.hashes(as_stream(events, self._predictor.edge_encoder))

    def _late_policy(self, late: str | None) -> str:
        """A call's own, or else the run's."""
        if (late := late or self.settings.late or "error") not in LATE_POLICIES:
            raise InputError(f"--late must be one of {', '.join(LATE_POLICIES)}, not {late!r}")
        return late

    def _rewind(self, time: float) -> None:
        self._watermark.rewind(time)
        if (labels := self._predictor.labels) and labels.context:  # Its calendar is the user's.
            labels.context.clock_shift = self._watermark.model_time(time) - time

    def _record(self, events: Stream, stated_time: np.ndarray, newest: float, ids: Any) -> None:
        self._journal.add(events, stated_time, ids)
        self._watermark.newest = float(newest)
        self._counts["events"] += len(stated_time)

    def _count_late(self, late: str, count: int) -> None:
        if count:
            self._counts["late_skipped" if late == "skip" else "late_clamped"] += count
