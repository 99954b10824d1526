"""Answers small live queries from what was computed since the state last changed."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

# A query with more ids than this goes straight to the network.
MAX_IDS = 64
_ROWS = 2048


class NodeCache:
    """A row for each node asked about."""

    def __init__(self, like: Tensor) -> None:
        with torch.inference_mode(False):
            self.table = like.new_empty(_ROWS, *like.shape)
        self._row_of: dict[int, int] = {}
        self._asked: set[int] = set()
        self._likely: set[int] = set()

    def clear(self) -> None:
        """The nodes asked about lately will likely be again, and cost less all at once."""
        if self._asked:
            self._likely = self._asked if len(self._asked) <= _ROWS // 4 else set()
            self._row_of, self._asked = {}, set()

    def rows(self, nodes: list[int], compute: Callable[[np.ndarray], Tensor]) -> list[int]:
        """The rows of `table` for these nodes; `compute` makes those that it lacks."""
        if len(self._row_of) + MAX_IDS > _ROWS:
            self.clear()
        row_of = self._row_of
        if missing := {node for node in nodes if node not in row_of}:
            new, first = sorted(missing | self._likely), len(row_of)
            self.table[first : first + len(new)] = compute(np.array(new))
            row_of.update(zip(new, range(first, first + len(new)), strict=True))
            self._likely = set()
        self._asked.update(nodes)
        return [row_of[node] for node in nodes]
