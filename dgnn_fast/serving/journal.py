"""What a run remembers about its events beside the model's own state."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from dgnn_fast.data.stream import Stream
from dgnn_fast.serving.candidates import Candidates
from dgnn_fast.serving.deduplication import SeenEvents, event_hashes

WAITING_EVENTS = 1024
EVENTS_PER_PIECE = 1 << 21


class Journal:
    """The seen events and the candidates. Small calls wait and are entered together, for speed."""

    def __init__(
        self, undirected: bool, with_features: bool, state: dict[str, Any] | None = None
    ) -> None:
        state = state or {}
        self._undirected, self._with_features = undirected, with_features
        self._seen_events = SeenEvents(state.get("seen_events"))
        self._candidates = Candidates(undirected, state.get("candidates"))
        self._waiting: list[tuple[Any, ...]] = []
        self._count = 0

    @property
    def seen_events(self) -> SeenEvents:
        self._flush()
        return self._seen_events

    @property
    def candidates(self) -> Candidates:
        self._flush()
        return self._candidates

    def hashes(self, events: Stream) -> np.ndarray:
        """Features tell events apart only where the model reads them."""
        if not self._with_features:
            events = replace(events, features=np.empty((len(events), 0), np.float32))
        return event_hashes(events, self._undirected)

    def add(self, events: Stream, stated_time: np.ndarray) -> None:
        """`events` carry the model's times; `stated_time` is what the input said."""
        count = len(stated_time)
        if self._count + count > WAITING_EVENTS:
            self._flush()
        if count > WAITING_EVENTS:
            self._enter(events, stated_time)
            return
        features = np.asarray(events.features)
        self._waiting.append((events.src, events.dst, events.time, features, stated_time))
        self._count += count

    def state_dict(self) -> dict[str, Any]:
        return {
            "seen_events": self.seen_events.state_dict(),
            "candidates": self.candidates.state_dict(),
        }

    def _flush(self) -> None:
        if self._waiting:
            *columns, stated_time = map(np.concatenate, zip(*self._waiting, strict=True))
            self._waiting, self._count = [], 0
            self._enter(Stream(*columns), stated_time)

    def _enter(self, events: Stream, stated_time: np.ndarray) -> None:
        for start in range(0, len(events), EVENTS_PER_PIECE):
            rows = slice(start, start + EVENTS_PER_PIECE)
            piece, stated = events[rows], stated_time[rows].copy()
            self._candidates.add(piece.src, piece.dst, piece.time)
            self._seen_events.add(stated, self.hashes(replace(piece, time=stated)))
