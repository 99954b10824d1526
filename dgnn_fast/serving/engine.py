"""What live use asks of a trained model, of a stream or of snapshots, in node numbers."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.settings import Settings


class Engine(Protocol):
    """Input is checked and in order of time. A method that does not apply raises `InputError`."""

    edge_encoder: FeatureEncoder

    @property
    def node_encoder(self) -> FeatureEncoder | None: ...

    @property
    def reads_features(self) -> bool:
        """Whether the features of observed events change later results."""

    @property
    def reads_labels(self) -> bool: ...

    @property
    def reads_weights(self) -> bool: ...

    @property
    def has_embeddings(self) -> bool: ...

    @property
    def fixed_labels(self) -> bool:
        """Whether labels belong to nodes for good."""

    @property
    def horizon(self) -> float:
        """The time that a query must reach to see every event, beside being after the newest."""

    def grow(self, num_nodes: int) -> None: ...

    def take(
        self, events: Stream, labels: np.ndarray | None, weights: np.ndarray | None
    ) -> None: ...

    def extend(self, events: Events, known: int) -> None:
        """`take` for a file, which may bring features for the nodes numbered `known` and up."""

    def logits(self, queries: Queries, ranking: bool = False) -> np.ndarray: ...

    def embed(self, nodes: np.ndarray) -> np.ndarray: ...

    def classify(self, asked: Stream) -> np.ndarray: ...

    def decide(self, probabilities: np.ndarray) -> np.ndarray: ...

    def delete_edges(self, src: np.ndarray, dst: np.ndarray, time: float) -> None: ...

    def delete_nodes(self, nodes: np.ndarray, time: float) -> None: ...

    def update_nodes(self, nodes: np.ndarray, features: np.ndarray, time: float) -> None: ...

    def tested_part(self) -> Engine:
        """What the two tests below need, sharing this engine's state. They use that state up."""

    def retest(self, events: Events, settings: Settings) -> dict[str, Any]:
        """`test` metrics for the training data, replayed from its start."""

    def test_later(
        self, events: Events, settings: Settings, known: int, destinations: np.ndarray
    ) -> dict[str, Any]:
        """`test` metrics for later events, after `known` nodes."""

    def state_dict(self) -> dict[str, Any]: ...


def as_stream(events: Events, encoder: FeatureEncoder) -> Stream:
    return Stream(events.src, events.dst, events.time, encoder.view(events.features))
