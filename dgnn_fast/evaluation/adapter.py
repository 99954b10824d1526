"""Lets the protocols drive any object that has `score` and `observe`."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError

EVENTS_PER_OBSERVE = 200


@dataclass(frozen=True)
class UserIds:
    """Turns node numbers and offsets back into the ids and times that the user's model knows."""

    names: np.ndarray
    offsets: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, events: Events) -> UserIds:
        return cls(events.ids.names(), events.time, events.times())

    def __call__(
        self, src: np.ndarray, dst: np.ndarray, time: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        return self.names[src], self.names[dst], self.times[np.searchsorted(self.offsets, time)]


class ModelAdapter:
    """Nothing is observed before every query at or before its time has been scored.

    So the metrics are free of the future even for a model that ignores time.
    """

    def __init__(self, model: Any, terms: UserIds | None) -> None:
        for method in ("score", "observe"):
            if not callable(getattr(model, method, None)):
                raise InputError(f"the model needs a method {method}(src, dst, t)")
        # Copies, so that a model that writes to its arguments cannot change the data.
        self.model, self.terms = model, terms or (lambda *columns: tuple(map(np.array, columns)))

    def reset(self) -> None:
        self.model.reset()

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        if queries is None:
            self._observe(events, 0, len(events or ()))
            return np.empty(0)
        older = np.searchsorted(events.time if events else [], queries.time)
        scores, seen = np.empty(queries.dst.shape), 0
        for start, stop in pairwise([*np.flatnonzero(np.diff(older, prepend=-1)), len(older)]):
            self._observe(events, seen, older[start])
            seen = older[start]
            scores[start:stop] = self._score(queries[start:stop])
        self._observe(events, seen, len(events or ()))
        return scores

    def _observe(self, events: Stream | None, start: int, stop: int) -> None:
        for first in range(start, stop, EVENTS_PER_OBSERVE):
            assert events is not None
            piece = events[first : min(first + EVENTS_PER_OBSERVE, stop)]
            extra = {"features": _raw(piece.features)} if piece.features.shape[1] else {}
            self.model.observe(*self.terms(piece.src, piece.dst, piece.time), **extra)

    def _score(self, queries: Queries) -> np.ndarray:
        width = queries.dst.shape[1]
        pairs = queries.src.repeat(width), queries.dst.ravel(), queries.time.repeat(width)
        scores = self.model.score(*self.terms(*pairs))
        if hasattr(scores, "detach"):
            scores = scores.detach().cpu().double()
        scores = np.asarray(scores, dtype=np.float64)
        if scores.size != queries.dst.size:
            raise InputError(
                f"score() was given {queries.dst.size} pairs and returned shape {scores.shape}; "
                "it must return one number for each pair"
            )
        return scores.reshape(queries.dst.shape)


def _raw(features: Any) -> np.ndarray:
    """[n, columns]: floats, or objects if a column holds categories."""
    return np.column_stack(list(features.columns().values()))
