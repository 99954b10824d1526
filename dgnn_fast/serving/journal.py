"""What a run remembers about its events beside the model's own state."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from dgnn_fast.data.stream import Stream
from dgnn_fast.predictors.base import Predictor
from dgnn_fast.serving.candidates import Candidates
from dgnn_fast.serving.deduplication import SeenEvents, event_hashes

WAITING_EVENTS = 1024
EVENTS_PER_PIECE = 1 << 21
UNSORTED_IDS = 1 << 16
_NO_IDS = np.zeros(WAITING_EVENTS, np.uint64)


class Journal:
    """The seen events and the candidates. Small calls wait and are entered together, for speed."""

    def __init__(
        self, undirected: bool, predictor: Predictor, state: dict[str, Any] | None = None
    ) -> None:
        state, labels = state or {}, predictor.labels
        self._undirected, self._earlier = undirected, labels.earlier if labels else None
        self._with_features = predictor.reads_features or bool(labels and labels.reads_features)
        self._seen_events = SeenEvents(state.get("seen_events"))
        self._candidates = Candidates(undirected, state.get("candidates"))
        self._waiting: list[tuple[Any, ...]] = []
        self._count = 0
        # Made when `observe` first brings an id: those held in order, and the newer ones.
        self._sorted_ids: tuple[np.ndarray, np.ndarray] | None = None
        self._newer_ids: dict[int, int] = {}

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

    def add(self, events: Stream, stated_time: np.ndarray, ids: np.ndarray | None) -> None:
        """`events` carry the model's times; `stated_time` is what the input said."""
        count = len(stated_time)
        if ids is not None and self._sorted_ids is not None:
            self._index(ids)
        if self._count + count > WAITING_EVENTS:
            self._flush()
        if count > WAITING_EVENTS:
            self._enter(events, stated_time, ids)
            return
        features, ids = np.asarray(events.features), _NO_IDS[:count] if ids is None else ids
        self._waiting.append((events.src, events.dst, events.time, features, stated_time, ids))
        self._count += count

    def numbers_of(self, ids: np.ndarray) -> np.ndarray:
        """The number of the remembered event with each id, or -1."""
        if self._sorted_ids is None:
            held = self.seen_events.recent()
            order = np.argsort(held.ids)[np.count_nonzero(held.ids == 0) :]
            # The first entry answers for the id 0, and for those below all others.
            self._sorted_ids = (
                np.append(_NO_IDS[0], held.ids[order]),
                np.append(-1, held.numbers[order]),
            )
            self._newer_ids = {}
        held_ids, numbers = self._sorted_ids
        places = held_ids.searchsorted(ids, "right") - 1
        older = np.where(held_ids[places] == ids, numbers[places], -1)
        return np.array(list(map(self._newer_ids.get, ids.tolist(), older.tolist())), np.int64)

    def relabel(self, numbers: np.ndarray, labels: np.ndarray | None) -> tuple[int, int]:
        """Give labels to seen events. Counts those that are news, and those too old to take."""
        if self._earlier is None or labels is None:
            return 0, 0
        places = numbers - (self._seen_events.count + self._count - len(self._earlier.log))
        held = (numbers >= 0) & (places >= 0)
        # Of two labels for one event, the later counts.
        rows = np.flatnonzero(held & (labels >= 0))[::-1]
        rows = rows[np.unique(places[rows], return_index=True)[1]]
        return self._earlier.relabel(places[rows], labels[rows]), int((labels[~held] >= 0).sum())

    def state_dict(self) -> dict[str, Any]:
        return {
            "seen_events": self.seen_events.state_dict(),
            "candidates": self.candidates.state_dict(),
        }

    def _index(self, ids: np.ndarray) -> None:
        if len(self._newer_ids) + len(ids) > UNSORTED_IDS:
            self._sorted_ids = None
            return
        first = self._seen_events.count + self._count
        self._newer_ids.update(zip(ids.tolist(), range(first, first + len(ids)), strict=True))
        self._newer_ids.pop(0, None)

    def _flush(self) -> None:
        if self._waiting:
            *columns, stated_time, ids = map(np.concatenate, zip(*self._waiting, strict=True))
            self._waiting, self._count = [], 0
            self._enter(Stream(*columns), stated_time, ids)

    def _enter(self, events: Stream, stated_time: np.ndarray, ids: np.ndarray | None) -> None:
        # An event must be recognised for as long as it can be given a label.
        keep = len(self._earlier.log) if self._earlier else 0
        for start in range(0, len(events), EVENTS_PER_PIECE):
            rows = slice(start, start + EVENTS_PER_PIECE)
            piece, stated = events[rows], stated_time[rows].copy()
            self._candidates.add(piece.src, piece.dst, piece.time)
            hashes = self.hashes(replace(piece, time=stated))
            self._seen_events.add(stated, hashes, None if ids is None else ids[rows].copy(), keep)
