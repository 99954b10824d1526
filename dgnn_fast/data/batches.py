"""Where a stream is cut into batches, and their training negatives."""

import numpy as np

from dgnn_fast.data.stream import Stream


def batch_ends(time: np.ndarray, batch_size: int, start: int = 0) -> list[int]:
    """The end of each full batch: the first change of time after `batch_size` events."""
    ends = []
    while start + batch_size <= len(time):
        start = int(time.searchsorted(time[start + batch_size - 1], "right"))
        ends.append(start)
    return ends


class SeenDestinations:
    """Draws each event's negative from the destinations seen up to the first of `ends` after it.

    An event whose destination is new since the last end draws among those new ones. Otherwise a
    node with no past would hardly ever be a negative, and would learn to score as a sure partner.
    """

    def __init__(self, stream: Stream, num_nodes: int, ends: list[int]) -> None:
        first = np.full(num_nodes, len(stream))
        np.minimum.at(first, stream.dst, np.arange(len(stream)))
        self._in_order = np.argsort(first, kind="stable")
        seen = np.searchsorted(first[self._in_order], [0, *ends]).astype(np.int32)
        sizes = np.diff(ends, prepend=0)
        is_new = first[stream.dst] >= np.repeat([0, *ends[:-1]], sizes)
        self._lowest = np.repeat(seen[:-1], sizes) * is_new
        self._choices = np.repeat(seen[1:], sizes) - self._lowest

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        steps = rng.random(len(self._choices)) * self._choices
        return self._in_order[self._lowest + steps.astype(np.int64)]
