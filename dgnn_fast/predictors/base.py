"""What serving and the label task ask of a trained model, of a stream or of snapshots."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.settings import Settings

if TYPE_CHECKING:
    from dgnn_fast.predictors.labels.classifier import Inputs
    from dgnn_fast.predictors.labels.model import LabelModel


# A training that refits hands on the weights that it tested under this key of its metrics.
TESTED = "tested predictor"


class Predictor(Protocol):
    """Takes node numbers and time offsets, checked and in order of time."""

    edge_encoder: FeatureEncoder
    labels: LabelModel | None

    @property
    def node_encoder(self) -> FeatureEncoder | None: ...

    @property
    def reads_features(self) -> bool:
        """Whether the features of observed events change later results."""

    @property
    def reads_weights(self) -> bool: ...

    @property
    def has_embeddings(self) -> bool: ...

    @property
    def device(self) -> torch.device:
        """Where its network is."""

    @property
    def horizon(self) -> float:
        """The time that a query must reach to see every event, beside being after the newest."""

    def reset(self) -> None:
        """Forget every event and label; keep the weights."""

    def grow(self, num_nodes: int) -> None: ...

    def take(
        self, events: Stream, labels: np.ndarray | None, weights: np.ndarray | None
    ) -> None: ...

    def extend(self, events: Events, known: int | None = None) -> None:
        """`take` for a file, which may bring features for the nodes numbered `known` and up."""

    def logits(self, queries: Queries, ranking: bool = False) -> np.ndarray: ...

    @property
    def vectors(self) -> Any:
        """What can `search` all destinations at far less cost than their logits, or None."""

    def embed(self, nodes: np.ndarray) -> np.ndarray: ...

    def check_edit(self, method: str) -> None:
        """Raise `InputError` if this model has no such edit."""

    def edit(self, method: str, time: float, *arguments: np.ndarray) -> None: ...

    def label_inputs(self, asked: Stream) -> Inputs:
        """What the classifier reads of events to come, or of nodes with fixed labels."""

    def walk_labelled(
        self, events: Events, rows: np.ndarray, known: int | None = None
    ) -> Iterator[Inputs]:
        """`extend`, giving inputs for the sorted `rows` in blocks, each from its past."""

    def tested_part(self) -> Predictor:
        """What the two tests below need, sharing this one's state. They use that state up."""

    def retest(self, events: Events, settings: Settings) -> dict[str, Any]:
        """`test` metrics for the training data, replayed from its start."""

    def test_later(
        self, events: Events, settings: Settings, known: int, destinations: np.ndarray
    ) -> dict[str, Any]:
        """`test` metrics for later events, after `known` nodes."""

    def state_dict(self) -> dict[str, Any]: ...


def as_stream(events: Events, encoder: FeatureEncoder) -> Stream:
    return Stream(events.src, events.dst, events.time, encoder.view(events.features))
