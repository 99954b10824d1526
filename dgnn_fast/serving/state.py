"""Everything that changes as a model takes in events, and the one way in for them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from dgnn_fast.data import Events
from dgnn_fast.data.stream import Stream
from dgnn_fast.serving.engine import Engine, as_stream
from dgnn_fast.serving.journal import Journal
from dgnn_fast.serving.schema import SPARE_NODES, Schema
from dgnn_fast.serving.watermark import Watermark


@dataclass
class LiveState:
    schema: Schema
    watermark: Watermark
    journal: Journal
    engine: Engine
    counts: dict[str, int]
    _room: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self.make_room()

    @classmethod
    def after_training(cls, events: Events, watermark: Watermark, engine: Engine) -> LiveState:
        journal = Journal(events.undirected, engine.reads_features)
        journal.add(as_stream(events, engine.edge_encoder), events.time)
        journal.seen_events.add_file(journal.seen_events.total)
        counts = {"events": len(events), "late_skipped": 0, "late_clamped": 0}
        return cls(Schema.of(events), watermark, journal, engine, counts)

    def make_room(self) -> None:
        if (needed := len(self.schema.ids) + SPARE_NODES) > self._room:
            self.engine.grow(needed)
            self._room = needed

    def take(
        self,
        events: Stream,
        stated_time: np.ndarray,
        labels: np.ndarray | None,
        weights: np.ndarray | None,
    ) -> None:
        """Take in checked, sorted events. `stated_time` is from before any clamping."""
        self.make_room()
        newest = events.time[-1]
        if self.watermark.anchor is not None:
            events = replace(events, time=self.watermark.model_time(events.time))
        self.engine.take(events, labels, weights)
        self._record(events, stated_time, newest)

    def extend(self, events: Events, stated_time: np.ndarray) -> None:
        """`take` for a file that was read like the run's own. Its new ids join the run's."""
        known, newest = len(self.schema.ids), events.time[-1]
        self.schema.ids = events.ids
        self.make_room()
        events = self.in_model_time(events)
        self.engine.extend(events, known)
        self._record(as_stream(events, self.engine.edge_encoder), stated_time, newest)

    def in_model_time(self, events: Events) -> Events:
        convert, files = self.watermark.model_time, events.snapshot_times
        files = None if files is None else convert(files)
        return replace(events, time=convert(events.time), snapshot_times=files)

    def _record(self, events: Stream, stated_time: np.ndarray, newest: float) -> None:
        self.journal.add(events, stated_time)
        self.watermark.newest = float(newest)
        self.counts["events"] += len(stated_time)

    def state_dict(self) -> dict[str, Any]:
        parts = {
            "terms": self.schema,
            "present": self.watermark,
            "journal": self.journal,
            "engine": self.engine,
        }
        return {name: part.state_dict() for name, part in parts.items()} | {"counts": self.counts}

    @classmethod
    def from_state_dict(cls, kind: str, state: dict[str, Any], device: torch.device) -> LiveState:
        engine: Engine
        if kind == "stream":
            from dgnn_fast.serving.stream_engine import StreamEngine

            engine = StreamEngine.from_state_dict(state["engine"], device)
        else:
            from dgnn_fast.serving.snapshot_engine import SnapshotEngine

            engine = SnapshotEngine.from_state_dict(state["engine"], device)
        schema = Schema.from_state_dict(state["terms"])
        journal = Journal(schema.undirected, engine.reads_features, state["journal"])
        watermark = Watermark(schema.clock, **state["present"])
        return cls(schema, watermark, journal, engine, dict(state["counts"]))
