"""A baseline that ignores the source: destinations by their recent count."""

from __future__ import annotations

import copy

import numpy as np

from dgnn_fast.data.recent_counts import RecentCounts
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.evaluation.protocol import Protocol
from dgnn_fast.evaluation.replay import Replay

WINDOWS = (256, 4096, 65536)  # In events.


class Trending:
    """A `Scorer` for one stream. It counts only what it has been fed, before each query."""

    def __init__(self, stream: Stream) -> None:
        self._counts, self._time = RecentCounts(stream.dst), stream.time
        self._seen, self.window = 0, WINDOWS[0]

    def choose_window(self, protocol: Protocol) -> None:
        """Keep the one that does best on validation."""
        aps = []
        for self.window in WINDOWS:
            self.reset()
            aps.append(
                protocol.validation_ap(
                    Replay(self, protocol.stream).ask(protocol.validation_queries)
                )
            )
        self.window = WINDOWS[int(np.argmax(aps))]

    def reset(self) -> None:
        self._seen = 0

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        self._seen += len(events or ())
        if queries is None:
            return np.empty(0)
        stops = self._time[: self._seen].searchsorted(queries.time)
        return self._counts.within(queries.dst, stops, self.window).astype(float)

    def __deepcopy__(self, _: object) -> Trending:
        return copy.copy(self)  # The counts never change.
