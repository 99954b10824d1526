"""Boosted trees as plain arrays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_WALKS_PER_BLOCK = 1 << 15  # Few enough to stay in the cache.


@dataclass
class Trees:
    """All trees share one numbering of nodes. A leaf is its own child, so every walk is as long."""

    roots: np.ndarray  # [rounds, outputs]. Two classes have one output, for the second.
    column: np.ndarray
    threshold: np.ndarray
    children: np.ndarray  # Node n goes to entry 2n, or to 2n + 1 above its threshold.
    value: np.ndarray  # Of an inner node, the mean of its leaves over the training rows.
    classes: np.ndarray  # The class of each output.
    depth: int

    def logits(self, x: np.ndarray, num_classes: int) -> np.ndarray:
        logits = np.zeros((len(x), num_classes))
        for rows in self._blocks(len(x)):
            *_, leaves = self._walk(x[rows])
            logits[rows, self.classes] = self.value.take(leaves).sum(axis=1)
        return logits

    def effects(self, x: np.ndarray, contrast: np.ndarray) -> np.ndarray:
        """[n, columns]: how the splits on each column moved `logits @ contrast` (Saabas 2014)."""
        effects = np.zeros(x.shape)
        for rows in self._blocks(len(x)):
            block, path = effects[rows].reshape(-1), np.stack(list(self._walk(x[rows])))
            moves = np.diff(self.value[path], axis=0) * contrast[rows][:, None, self.classes]
            cells = self.column[path[:-1]] + _row_starts(x[rows])
            block += np.bincount(cells.ravel(), moves.ravel(), len(block))
        return effects

    def _blocks(self, count: int) -> Iterator[slice]:
        step = max(1, _WALKS_PER_BLOCK // self.roots.size)
        return (slice(start, start + step) for start in range(0, count, step))

    def _walk(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """Where each row stands in each tree [n, rounds, outputs], from the roots to the leaves."""
        cells, starts, nodes = x.ravel(), _row_starts(x), self.roots[None].repeat(len(x), axis=0)
        yield nodes
        for _ in range(self.depth):
            above = cells.take(starts + self.column.take(nodes)) > self.threshold.take(nodes)
            nodes = self.children.take(2 * nodes + above)
            yield nodes


def _row_starts(x: np.ndarray) -> np.ndarray:
    return np.arange(0, x.size, x.shape[1])[:, None, None]
