"""How often each node has lately been a destination."""

import numpy as np


class RecentCounts:
    def __init__(self, dst: np.ndarray) -> None:
        self._dst, self._stride = dst, len(dst) + 1
        self._keys = np.sort(dst * self._stride + np.arange(len(dst)))

    def within(self, nodes: np.ndarray, stops: np.ndarray, window: int) -> np.ndarray:
        """For `nodes` [n, c], their events among the `window` before each row of `stops` [n]."""
        starts = np.maximum(stops - window, 0)
        if (
            nodes.shape[1] > 64 + window // 64
        ):  # Then counting the window costs less than searching.
            size = nodes.max(initial=0) + 1
            spans = zip(starts, stops, nodes, strict=True)
            return np.array(
                [np.bincount(self._dst[a:b], minlength=size)[row] for a, b, row in spans]
            )
        keys = nodes * self._stride
        first, last = (self._keys.searchsorted(keys + rows[:, None]) for rows in (starts, stops))
        return last - first
