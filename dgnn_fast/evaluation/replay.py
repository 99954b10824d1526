"""Walks a scorer through a stream, asking questions on the way."""

from __future__ import annotations

from typing import Protocol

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

    def feed(self, stop: int) -> None:
        """Take in the events before row `stop`."""
        while self.seen < stop:
            self.scorer.advance(self._take(min(stop, self.seen + EVENTS_PER_CALL)))

    def ask(
        self, queries: Queries, *, ranking: bool = False, stop: int | None = None
    ) -> np.ndarray:
        """Logits for `queries`, which see every earlier event, or only those before row `stop`."""
        logits = []
        step = max(1, min(EVENTS_PER_CALL, PAIRS_PER_CALL // queries.dst.shape[1]))
        for start in range(0, len(queries), step):
            piece = queries[start : start + step]
            # A tie waits until its last query is answered, so it arrives whole.
            older = np.searchsorted(self.stream.time[:stop], piece.time[[0, -1]])
            self.feed(older[0])
            logits.append(self.scorer.advance(self._take(older[1]), piece, ranking=ranking))
            check_scores(logits[-1])
        return np.concatenate(logits) if logits else np.empty(queries.dst.shape)

    def _take(self, stop: int) -> Stream | None:
        start, self.seen = self.seen, max(self.seen, stop)
        return self.stream[start:stop] if start < stop else None
