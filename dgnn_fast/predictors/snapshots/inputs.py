"""What the GCN reads of a snapshot: node features and edge strengths."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgnn_fast.data.encoder import FeatureEncoder
from dgnn_fast.data.events import Events
from dgnn_fast.data.hashing import GOLDEN, mix
from dgnn_fast.data.snapshots import Snapshot
from dgnn_fast.nn.graph_window import Graph

LOG_DEGREES = np.array([0, *(1 << np.arange(11))])
MAX_DEGREES = 512
HASH_WORDS = 2
VECTOR_LENGTH = 1.4  # Of the hashed vector and of the user's features; the degrees' is 1.


@dataclass
class NodeInputs:
    """One-hot degrees, a fixed pseudo-random vector for each node, and the user's features."""

    degrees: np.ndarray  # The lowest degree of each bucket.
    paper_variant: bool  # The paper's input: no direction, no vector, and repeats do not count.
    directed: bool
    weight_unit: float | None  # The median weight of a pair; None where weights are not used.
    count_unit: float
    features: np.ndarray  # Encoded, by node number.
    feature_encoder: FeatureEncoder | None

    @classmethod
    def fit(
        cls, events: Events, train: list[Snapshot], rows: slice, paper_variant: bool
    ) -> NodeInputs:
        """Choose buckets and scales from the training snapshots, whose events are `rows`."""
        degrees = LOG_DEGREES
        if paper_variant:  # A column for a degree that training never saw would never be trained.
            degrees = np.unique(np.concatenate([[0], *(s.degrees() for s in train)]))
            degrees = degrees[:: -(-len(degrees) // MAX_DEGREES)]
        weight_unit = None
        if events.weight is not None and not (events.weight[rows] < 0).any():
            weights = np.concatenate([s.weight[s.weight > 0] for s in train])
            weight_unit = float(np.median(weights)) if len(weights) else None
        count_unit = float(np.median(np.concatenate([s.count for s in train])))
        encoder = None
        if events.node_features is not None:
            seen = np.unique(np.concatenate([s.nodes for s in train]))
            encoder = FeatureEncoder.fit(events.node_features[seen])
        one_way = any(not s.sent[:, s.ends[0] != s.ends[1]].all() for s in train)
        directed = one_way and not paper_variant and not events.undirected
        features = np.empty((0, encoder.dim if encoder else 0), np.float32)
        inputs = cls(degrees, paper_variant, directed, weight_unit, count_unit, features, encoder)
        inputs.take_features(events)
        return inputs

    def take_features(self, events: Events) -> None:
        """Encode the features of nodes that have none yet."""
        if self.feature_encoder and events.node_features is not None:
            new = self.feature_encoder.transform(events.node_features[len(self.features) :])
            self.features = np.concatenate([self.features, new]) if len(self.features) else new

    @property
    def dim(self) -> int:
        return self._degree_dim + self._hash_dim + self.features.shape[1]

    def graph(self, snapshot: Snapshot, device: torch.device) -> Graph:
        x = self.active(snapshot).to(device)
        return Graph(x, snapshot.ends, self.strength(snapshot), snapshot.nodes)

    def active(self, snapshot: Snapshot) -> Tensor:
        """The inputs of the snapshot's nodes."""
        degrees = [snapshot.degrees()]
        if self.directed:
            degrees += [snapshot.degrees(snapshot.sent), snapshot.degrees(snapshot.sent[::-1])]
        return self._rows(snapshot.nodes, np.column_stack(degrees))

    def strength(self, snapshot: Snapshot) -> np.ndarray | None:
        """Each pair's entry in A; the median pair of training has 1."""
        if self.weight_unit:
            return np.log2(1 + snapshot.weight.astype(np.float64) / self.weight_unit)
        return None if self.paper_variant else np.log2(1 + snapshot.count / self.count_unit)

    def isolated(self, nodes: np.ndarray, device: torch.device) -> Tensor:
        """The inputs of nodes in a snapshot that lacks them."""
        degrees = np.zeros((len(nodes), 3 if self.directed else 1), np.int64)
        return self._rows(nodes, degrees).to(device)

    def features_of(self, nodes: np.ndarray) -> np.ndarray:
        """The user's features; a node that has none gets the mean."""
        rows = np.zeros((len(nodes), self.features.shape[1]), np.float32)
        known = nodes < len(self.features)
        rows[known] = self.features[nodes[known]]
        return rows

    def state_dict(self) -> dict[str, Any]:
        encoder = self.feature_encoder
        return vars(self) | {"feature_encoder": encoder and encoder.state_dict()}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> NodeInputs:
        saved = state["feature_encoder"]
        encoder: Any = saved and FeatureEncoder.from_state_dict(saved)
        return cls(**state | {"feature_encoder": encoder})

    @property
    def _degree_dim(self) -> int:
        return len(self.degrees) * (3 if self.directed else 1)

    @property
    def _hash_dim(self) -> int:
        return 0 if self.paper_variant else 64 * HASH_WORDS

    def _rows(self, nodes: np.ndarray, degrees: np.ndarray) -> Tensor:
        rows = np.zeros((len(nodes), self.dim), np.float32)
        buckets = np.searchsorted(self.degrees, degrees, side="right") - 1
        kinds = degrees.shape[1]
        np.put_along_axis(rows, buckets + len(self.degrees) * np.arange(kinds), kinds**-0.5, axis=1)
        end = self._degree_dim + self._hash_dim
        if self._hash_dim:
            size = np.float32(VECTOR_LENGTH * self._hash_dim**-0.5)
            rows[:, self._degree_dim : end] = _hashed_bits(nodes) * (2 * size) - size
        if width := self.features.shape[1]:
            rows[:, end:] = self.features_of(nodes) * (VECTOR_LENGTH * width**-0.5)
        return torch.from_numpy(rows)


def _hashed_bits(nodes: np.ndarray) -> np.ndarray:
    """Bits of SplitMix64. A node's bits depend on no other node, so new nodes have some too."""
    states = (nodes[:, None] * HASH_WORDS + np.arange(HASH_WORDS)).astype(np.uint64) * GOLDEN
    return np.unpackbits(mix(states).astype("<u8").view(np.uint8), axis=1)
