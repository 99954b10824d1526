"""Everything that changes as a model takes in events, and the one way in for them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from dgnn_fast.data import Events
from dgnn_fast.data.stream import Stream
from dgnn_fast.tasks.live.engine import Engine, as_stream
from dgnn_fast.tasks.live.journal import Journal
from dgnn_fast.tasks.live.present import Present
from dgnn_fast.tasks.live.terms import SPARE_NODES, Terms


@dataclass
class LiveState:
    terms: Terms
    present: Present
    journal: Journal
    engine: Engine
    counts: dict[str, int]
    _room: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self.make_room()

    @classmethod
    def after_training(cls, events: Events, present: Present, engine: Engine) -> LiveState:
        journal = Journal(events.undirected, engine.reads_features)
        journal.add(as_stream(events, engine.edge_encoder), events.time)
        journal.ledger.add_file(journal.ledger.total)
        counts = {"events": len(events), "late_skipped": 0, "late_clamped": 0}
        return cls(Terms.of(events), present, journal, engine, counts)

    def make_room(self) -> None:
        if (needed := len(self.terms.ids) + SPARE_NODES) > self._room:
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
        if self.present.anchor is not None:
            events = replace(events, time=self.present.model_time(events.time))
        self.engine.take(events, labels, weights)
        self._record(events, stated_time, newest)

    def extend(self, events: Events, stated_time: np.ndarray) -> None:
        """`take` for a file that was read like the run's own. Its new ids join the run's."""
        known, newest = len(self.terms.ids), events.time[-1]
        self.terms.ids = events.ids
        self.make_room()
        events = self.in_model_time(events)
        self.engine.extend(events, known)
        self._record(as_stream(events, self.engine.edge_encoder), stated_time, newest)

    def in_model_time(self, events: Events) -> Events:
        convert, files = self.present.model_time, events.snapshot_times
        files = None if files is None else convert(files)
        return replace(events, time=convert(events.time), snapshot_times=files)

    def _record(self, events: Stream, stated_time: np.ndarray, newest: float) -> None:
        self.journal.add(events, stated_time)
        self.present.newest = float(newest)
        self.counts["events"] += len(stated_time)

    def state_dict(self) -> dict[str, Any]:
        parts = ("terms", "present", "journal", "engine")
        return {name: getattr(self, name).state_dict() for name in parts} | {"counts": self.counts}

    @classmethod
    def from_state_dict(cls, kind: str, state: dict[str, Any], device: torch.device) -> LiveState:
        engine: Engine
        if kind == "stream":
            from dgnn_fast.tasks.live.stream_engine import StreamEngine

            engine = StreamEngine.from_state_dict(state["engine"], device)
        else:
            from dgnn_fast.tasks.live.snapshot_engine import SnapshotEngine

            engine = SnapshotEngine.from_state_dict(state["engine"], device)
        terms = Terms.from_state_dict(state["terms"])
        journal = Journal(terms.undirected, engine.reads_features, state["journal"])
        present = Present(terms.clock, **state["present"])
        return cls(terms, present, journal, engine, dict(state["counts"]))
