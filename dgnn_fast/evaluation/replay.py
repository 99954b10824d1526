"""Walks a scorer through a stream, asking questions on the way."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from typing import Any, Protocol

import numpy as np

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.evaluation.metrics import check_scores

EVENTS_PER_CALL = 1 << 16
PAIRS_PER_CALL = 1 << 20


class Scorer(Protocol):
    """Temporal state that moves forward through a stream."""

    def reset(self) -> None:
        """Forget every event; keep the weights."""

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        """Take in `events`, and give logits shaped as `queries.dst` (empty without queries).

        Each query sees only what is strictly older than itself, and changes nothing. The result
        does not depend on how a stream is cut into calls. `ranking` asks for the output that
        orders one source's candidates best, where the model has one.
        """


class Replay:
    """Feeds `stream` to a scorer that has seen its first `seen` events."""

    def __init__(self, scorer: Scorer, stream: Stream, seen: int = 0) -> None:
        self.scorer, self.stream, self.seen = scorer, stream, seen
        self._stops: list[tuple[int, int, Callable[[], Any]]] = []
        self._order = count()

    def stop_before(self, time: float, visit: Callable[[], Any]) -> None:
        """Call `visit` on the way, once the scorer has seen just the events before `time`."""
        heappush(self._stops, (int(self.stream.time.searchsorted(time)), next(self._order), visit))

    def feed(self, stop: int) -> None:
        """Take in the events before row `stop`."""
        while (next_stop := self._visit()) and self.seen < stop:
            self.scorer.advance(self._take(min(stop, next_stop, self.seen + EVENTS_PER_CALL)))

    def ask(
        self, queries: Queries, *, ranking: bool = False, stop: int | None = None
    ) -> np.ndarray:
        """Answers to `queries`, which see every earlier event, or only those before row `stop`."""
        answers, start = None, 0
        step = max(1, min(EVENTS_PER_CALL, PAIRS_PER_CALL // queries.dst.shape[1]))
        # A tie waits until its last query is answered, so it arrives whole.
        older = np.searchsorted(self.stream.time[:stop], queries.time)
        while start < len(queries):
            self.feed(older[start])
            end = min(start + step, int(older.searchsorted(self._visit(), "right")))
            piece = self.scorer.advance(
                self._take(older[end - 1]), queries[start:end], ranking=ranking
            )
            if piece.ndim == 2:
                check_scores(piece)
            if answers is None:
                answers = np.empty((len(queries), *piece.shape[1:]), piece.dtype)
            answers[start:end], start = piece, end
        return np.empty(queries.dst.shape) if answers is None else answers

    def _visit(self) -> int:
        """Make the visits that are due, and give the row of the next."""
        while self._stops and self._stops[0][0] <= self.seen:
            heappop(self._stops)[2]()
        return self._stops[0][0] if self._stops else len(self.stream) + 1

    def _take(self, stop: int) -> Stream | None:
        start, self.seen = self.seen, max(self.seen, stop)
        return self.stream[start:stop] if start < stop else None
