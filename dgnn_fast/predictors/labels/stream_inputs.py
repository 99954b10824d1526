"""What the classifier is shown about an event, or about a node whose label is fixed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn.functional import embedding_bag, normalize

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.nn import PairHistory
from dgnn_fast.predictors.labels.history import LabelHistory
from dgnn_fast.predictors.stream.predictor import StreamPredictor

# A fixed label must not drift as the clock runs, so it is read from counters that do not age.
AGELESS = [
    PairHistory.feature_names.index(f"src_{name}")
    for name in ("sent_count", "received_count", "degree", "novelty")
]
ROWS_PER_BLOCK = 1 << 13
SKETCH_WIDTH = 128
SKETCH_CODES = 8191


class LabelInputs:
    """`kind` is "edge", "node" (an event's label is its source's) or "fixed" (one a node)."""

    def __init__(
        self, kind: str, node_features: np.ndarray, earlier: LabelHistory | None = None
    ) -> None:
        self.kind, self.node_features, self.earlier = kind, node_features, earlier

    def ask(self, predictor: StreamPredictor, asked: Stream) -> Iterator[np.ndarray]:
        """Blocks of float32 rows, one for each of `asked`. Changes nothing."""
        for start in range(0, len(asked), ROWS_PER_BLOCK):
            yield self._rows(predictor, None, asked[start : start + ROWS_PER_BLOCK])

    def walk(
        self, predictor: StreamPredictor, events: Stream, labels: np.ndarray, rows: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Take in `events`, and give blocks of inputs for the sorted `rows`, each from its past."""
        for start in range(0, len(events), ROWS_PER_BLOCK):
            block = slice(start, min(start + ROWS_PER_BLOCK, len(events)))
            first, last = np.searchsorted(rows, [block.start, block.stop])
            if self.earlier is not None:
                self.earlier.add(events[block], labels[block])
            if first < last:
                yield self._rows(predictor, events[block], events[rows[first:last]])
            else:
                predictor.advance(events[block])
            if self.earlier is not None:
                self.earlier.settle(events.time[block.stop - 1])

    def optional_width(self, predictor: StreamPredictor) -> int:
        """How many of the last inputs a classifier may do without: embeddings, beside history."""
        if predictor.network is None or predictor.history is None:
            return 0
        return predictor.network.network.width * (3 if self.kind == "edge" else 1)

    def grow(self, num_nodes: int) -> None:
        have = len(self.node_features)
        if num_nodes > have:
            extra = max(num_nodes - have, have // 4)
            self.node_features = np.pad(self.node_features, ((0, extra), (0, 0)))
        if self.earlier is not None:
            self.earlier.grow(num_nodes)

    def state_dict(self) -> dict[str, Any]:
        earlier = self.earlier.state_dict() if self.earlier else None
        return {"kind": self.kind, "node_features": self.node_features, "earlier": earlier}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> LabelInputs:
        earlier = LabelHistory.from_state_dict(state["earlier"]) if state["earlier"] else None
        return cls(state["kind"], np.asarray(state["node_features"]).copy(), earlier)

    def _rows(self, predictor: StreamPredictor, events: Stream | None, asked: Stream) -> np.ndarray:
        fixed = self.kind == "fixed"
        ends = np.column_stack([asked.src, asked.dst][: 2 if self.kind == "edge" else 1])
        parts = [self.node_features[end] for end in ends.T]
        if predictor.history is not None:
            other = asked.src if fixed else asked.dst
            queries = Queries(asked.src, other[:, None], asked.time)
            counters = predictor.history.features(events, queries)[:, 0]
            parts.append(counters[:, AGELESS] if fixed else counters)
        if fixed:
            parts += self._neighbourhood(predictor, asked.src)
        else:
            parts.append(np.asarray(asked.features))
        if self.earlier is not None:
            parts.append(self.earlier.features(asked.src, asked.dst, asked.time))
        if predictor.network is not None:
            vectors = predictor.network.embeddings(events, ends, asked.time)
            parts += list(vectors.swapaxes(0, 1))
            if self.kind == "edge":
                parts.append(vectors[:, 0] * vectors[:, 1])
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _neighbourhood(self, predictor: StreamPredictor, nodes: np.ndarray) -> list[np.ndarray]:
        """Means over one and two steps along recent partners, of their features and their codes.

        Nodes with the same partners get the same mean code, which an embedding without ids cannot
        express.
        """

        def mean_after(steps: int, centres: np.ndarray) -> torch.Tensor:
            if not steps:
                own = _codes()[centres % SKETCH_CODES], self.node_features[centres]
                return torch.as_tensor(np.hstack(own))
            partners = predictor.recent_partners(centres)
            distinct, index = np.unique(partners[partners >= 0], return_inverse=True)
            sizes = np.count_nonzero(partners >= 0, axis=1)
            starts = torch.as_tensor(np.cumsum(sizes) - sizes)
            return embedding_bag(torch.as_tensor(index), mean_after(steps - 1, distinct), starts)

        parts = []
        for means in (mean_after(1, nodes), mean_after(2, nodes)):
            parts += [normalize(means[:, :SKETCH_WIDTH]).numpy(), means[:, SKETCH_WIDTH:].numpy()]
        return parts


@cache
def _codes() -> np.ndarray:
    """Vectors of -1 and 1. A bit generator's raw output is the same in every NumPy release."""
    bits = np.random.PCG64(0).random_raw((SKETCH_CODES, SKETCH_WIDTH)) & 1
    return 2 * bits.astype(np.float32) - 1
