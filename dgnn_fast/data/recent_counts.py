"""How often each node has lately been a destination."""

import numpy as np


class RecentCounts:
    def __init__(self, dst: np.ndarray) -> None:
        self._dst, self._stride = dst, len(dst) + 1
        self._keys = np.sort(dst * self._stride + np.arange(len(dst)))

    def within(self, nodes: np.ndarray, stops: np.ndarray, window: int) -> np.ndarray:
        """For `nodes` [n, c], their events among the `window` before each row of `stops` [n]."""
        starts = np.maximum(stops - window, 0)
        if nodes.shape[1] > 64 + window // 64:  # Counting the window costs less than searching.
            size = nodes.max(initial=0) + 1
            spans = zip(starts, stops, nodes, strict=True)
            return np.array(
                [np.bincount(self._dst[a:b], minlength=size)[row] for a, b, row in spans]
            )
        last, first = ((nodes * self._stride + rows[:, None]).ravel() for rows in (stops, starts))
        order = last.argsort()  # In order, searches hit the cache.
        counts = np.empty(nodes.size, np.int64)
        counts[order] = self._keys.searchsorted(last[order]) - self._keys.searchsorted(first[order])
        return counts.reshape(nodes.shape)
