"""Keeps the nodes' memory from one read to the next, for a network whose weights stand still."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

MOST_SLOTS = 1 << 17
EMPTY = -1


class MemoryCache:
    """A memory is costly to compute, and changes only with its own node's events. CPU only.

    Nodes share `slots` by the remainder of their number, so its size does not follow the graph.
    """

    def __init__(self, slots: int) -> None:
        self._owners = np.full(int(np.clip(slots, 1, MOST_SLOTS)), EMPTY)
        self._tables: list[np.ndarray] = []

    def __deepcopy__(self, memo: Any) -> MemoryCache:
        return MemoryCache(len(self._owners))

    def read(self, nodes: Tensor, compute: Callable[[Tensor], Sequence[Tensor]]) -> list[Tensor]:
        """`compute(nodes)`, which gives matrices with a row for each node."""
        ids, owners = nodes.numpy(), self._owners
        slots = ids % len(owners)
        missing = np.flatnonzero(owners[slots] != ids)
        computed = [rows.numpy() for rows in compute(torch.from_numpy(ids[missing]))]
        self._tables = self._tables or [
            np.empty((len(owners), rows.shape[1]), rows.dtype) for rows in computed
        ]
        found = [table.take(slots, 0) for table in self._tables]
        changed = slots[missing]
        owners[changed] = EMPTY  # In case of an interrupt.
        for rows, table, values in zip(found, self._tables, computed, strict=True):
            rows[missing] = table[changed] = values
        owners[changed] = ids[missing]
        return list(map(torch.from_numpy, found))

    def forget(self, *nodes: np.ndarray) -> None:
        for ids in nodes:
            self._owners[ids % len(self._owners)] = EMPTY
