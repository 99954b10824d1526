"""Who sent how much to whom in one period."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dgnn_fast.data.snapshots import Edges, pair_ends


@dataclass(frozen=True)
class Traffic:
    """The distinct directed pairs, sorted. In an undirected network both ends send."""

    src: np.ndarray
    dst: np.ndarray
    events: np.ndarray

    @classmethod
    def of(cls, edges: Edges, undirected: bool) -> Traffic:
        keys = edges.src << 32 | edges.dst
        if undirected:
            keys = np.append(keys, (edges.dst << 32 | edges.src)[edges.src != edges.dst])
        keys, events = np.unique(keys, return_counts=True)
        src, dst = pair_ends(keys)
        return cls(src, dst, events)

    def __len__(self) -> int:
        return len(self.events)

    def by_sender(self) -> tuple[np.ndarray, np.ndarray]:
        """The sorted senders, and for each its events and its partners, [senders, 2]."""
        senders, firsts, partners = np.unique(self.src, return_index=True, return_counts=True)
        return senders, np.column_stack([np.add.reduceat(self.events, firsts), partners])
