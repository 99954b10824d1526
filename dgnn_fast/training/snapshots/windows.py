"""The windows that DEDGCN trains on."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgnn_fast.data.snapshots import Snapshot
from dgnn_fast.nn.evolving_gcn import Weights
from dgnn_fast.nn.graph_window import Graph, GraphWindow
from dgnn_fast.predictors.snapshots.encoder import Encoder

FOLLOWED = 128
MAX_NODES = 4096
MAX_EDGES = 1024
NEGATIVES = 128
CACHE_BYTES = 512 << 20
RUN_LENGTH = 16


class Windows:
    """The loss at each snapshot, over the nodes active in it or in the one before.

    The prediction term, which costs most, is taken on `FOLLOWED` of them. Past `MAX_NODES` the
    other terms are taken on a sample too, so a step's cost has a bound. Graphs and windows are
    kept for later epochs, within `CACHE_BYTES`.
    """

    def __init__(self, encoder: Encoder, snapshots: list[Snapshot]) -> None:
        self.encoder, self.snapshots = encoder, snapshots
        self._graphs: dict[int, Graph] = {}
        self._windows: dict[int, tuple[GraphWindow, np.ndarray]] = {}
        self._last_graphs: dict[int, Graph] = {}
        self._free = CACHE_BYTES
        self._all_kept = sum(len(s.nodes) for s in snapshots) * encoder.inputs.dim * 4 < CACHE_BYTES

    def shuffled(self, end: int, rng: np.random.Generator) -> np.ndarray:
        """The windows before `end`. If graphs cannot all be kept, in runs that share theirs."""
        if self._all_kept:
            return rng.permutation(np.arange(1, end))
        firsts = rng.permutation(np.arange(1, end, RUN_LENGTH))
        order = (firsts[:, None] + np.arange(RUN_LENGTH)).ravel()
        return order[order < end]

    def loss(self, index: int, weights: Weights, rng: np.random.Generator) -> Tensor:
        edges = sample_edges(self.snapshots[index], rng)
        negatives = rng.integers(1 << 32, size=NEGATIVES)
        window, order = self._windows.get(index) or self._window(index, edges, rng)
        if self.encoder.inputs.paper_variant:
            return self.encoder.model.loss(window, weights=weights)
        places = order[np.searchsorted(window.nodes[order], edges)], negatives % len(order)
        pairs, others = (torch.as_tensor(p, device=self.encoder.device) for p in places)
        return self.encoder.model.loss(window, pairs, others, weights)

    def _window(
        self, index: int, edges: np.ndarray, rng: np.random.Generator
    ) -> tuple[GraphWindow, np.ndarray]:
        """The window, on shuffled nodes, and the order that sorts them."""
        nodes = np.union1d(self.snapshots[index].nodes, self.snapshots[max(index - 1, 0)].nodes)
        sampled = len(nodes) > MAX_NODES
        if sampled:
            nodes = np.union1d(edges, rng.choice(nodes, MAX_NODES - edges.size, replace=False))
        nodes = np.random.default_rng(index).permutation(nodes)
        graphs = self._graphs_before(index + 1)
        found = self.encoder.window(graphs, nodes, FOLLOWED), np.argsort(nodes)
        if not sampled and self._has_room(found[0]):
            self._windows[index] = found
        return found

    def _graphs_before(self, end: int) -> list[Graph]:
        """Those of the window that ends before `end`; the next window may reuse them."""
        found = {}
        for index in range(max(end - self.encoder.model.span, 0), end):
            graph = self._graphs.get(index) or self._last_graphs.get(index)
            found[index] = graph or self.encoder.graph(self.snapshots[index])
            if graph is None and self._has_room(found[index]):
                self._graphs[index] = found[index]
        self._last_graphs = found
        return list(found.values())

    def _has_room(self, item: Any) -> bool:
        if item.nbytes > self._free:
            return False
        self._free -= item.nbytes
        return True


def sample_edges(snapshot: Snapshot, rng: np.random.Generator) -> np.ndarray:
    """[2, n] node numbers: pairs spread evenly over the snapshot's, with either end first."""
    count = min(2 * len(snapshot), MAX_EDGES)
    pairs = (np.arange(count) * len(snapshot) + rng.integers(len(snapshot), size=count)) // count
    side = rng.integers(2, size=count)
    return snapshot.nodes[snapshot.ends[[side, 1 - side], pairs]]
