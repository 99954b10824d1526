"""Where a stream is cut into batches, and their training negatives."""

import numpy as np

from .scorer import Stream


def batch_ends(time: np.ndarray, batch_size: int, start: int = 0) -> list[int]:
    """The end of each full batch: the first change of time after `batch_size` events."""
    ends = []
    while start + batch_size <= len(time):
        start = int(time.searchsorted(time[start + batch_size - 1], "right"))
        ends.append(start)
    return ends


class SeenDestinations:
    """Draws each event's negative from the destinations seen up to the first of `ends` after it."""

    def __init__(self, stream: Stream, num_nodes: int, ends: list[int]) -> None:
        first = np.full(num_nodes, len(stream))
        np.minimum.at(first, stream.dst, np.arange(len(stream)))
        self._in_order = np.argsort(first, kind="stable")
        self._seen = np.searchsorted(first[self._in_order], ends)
        self._sizes = np.diff(ends, prepend=0)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        pools = np.repeat(self._seen, self._sizes)
        return self._in_order[(rng.random(len(pools)) * pools).astype(np.int64)]
