"""A trained model of a stream: its link scorer, feature encoders and labels, kept in step."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.splits import Split, split_by_time
from dgnn_fast.data.stream import Stream
from dgnn_fast.evaluation.protocol import BATCH, Protocol
from dgnn_fast.evaluation.replay import EVENTS_PER_CALL
from dgnn_fast.models.history_head import HistoryHead
from dgnn_fast.predictors.base import as_stream
from dgnn_fast.predictors.labels.classifier import Inputs
from dgnn_fast.predictors.labels.model import ROWS_PER_BLOCK, LabelModel
from dgnn_fast.predictors.stream.history import History
from dgnn_fast.predictors.stream.label_inputs import label_inputs
from dgnn_fast.predictors.stream.links import LinkScorer, with_spare_nodes
from dgnn_fast.predictors.stream.network import NetworkScorer
from dgnn_fast.runtime.device import CPU, seeded
from dgnn_fast.settings import Settings


@dataclass(kw_only=True)
class StreamPredictor(LinkScorer):
    """See `Predictor`."""

    edge_encoder: FeatureEncoder
    node_encoder: FeatureEncoder | None = None
    labels: LabelModel | None = None
    # Encoded, for the classifier. A network keeps its own.
    node_features: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))

    reads_weights = False
    horizon = -np.inf

    @property
    def reads_features(self) -> bool:
        return self.network is not None and self.edge_encoder.dim > 0

    @property
    def device(self) -> torch.device:
        return CPU if self.network is None else self.network.device

    @property
    def has_embeddings(self) -> bool:
        return self.network is not None and hasattr(self.network.network, "embed")

    def reset(self) -> None:
        super().reset()
        if self.labels:
            self.labels.reset()

    def weights_only(self) -> dict[str, Any]:
        """Forget every event, and give a small `state_dict` from which `retest` works."""
        for part in self._parts():
            part.shrink()
        self.reset()
        return self.state_dict()

    def copy_of_weights(self) -> dict[str, Any]:
        """`weights_only`, for a link task, without losing or copying the state."""
        network = self.network and self.network.copy_to_shrink()
        parts = {"history": copy(self.history), "head": deepcopy(self.head), "network": network}
        return replace(self, **parts).weights_only()  # type: ignore[arg-type]

    def grow(self, num_nodes: int) -> None:
        super().grow(num_nodes)
        if num_nodes > (have := len(self.node_features)):
            extra = max(num_nodes - have, have // 4)
            self.node_features = np.pad(self.node_features, ((0, extra), (0, 0)))

    def take(self, events: Stream, labels: np.ndarray | None, weights: np.ndarray | None) -> None:
        for start in range(0, count := len(events), EVENTS_PER_CALL):
            rows = slice(start, start + EVENTS_PER_CALL)
            self.advance(piece := events if count <= EVENTS_PER_CALL else events[rows])
            if self.labels:
                self.labels.observe(piece, None if labels is None else labels[rows], piece.time[-1])

    def extend(self, events: Events, known: int | None = None) -> None:
        self._introduce(events, known)
        self.take(as_stream(events, self.edge_encoder), events.labels, None)

    def embed(self, nodes: np.ndarray) -> np.ndarray:
        assert self.network is not None
        return self.network.embed(nodes)

    def edit(self, method: str, time: float, *arguments: np.ndarray) -> None:
        super().edit(method, time, *arguments)
        if method == "update_nodes" and self.labels:
            self.node_features[arguments[0]] = arguments[1]

    def label_inputs(self, asked: Stream, events: Stream | None = None) -> Inputs:
        assert self.labels is not None
        return label_inputs(self.labels, self, self.node_features, events, asked)

    def walk_labelled(
        self, events: Events, rows: np.ndarray, known: int | None = None
    ) -> Iterator[Inputs]:
        assert self.labels is not None
        self._introduce(events, known)
        stream = as_stream(events, self.edge_encoder)
        for start in range(0, len(stream), ROWS_PER_BLOCK):
            block = slice(start, start + ROWS_PER_BLOCK)
            first, last = np.searchsorted(rows, [block.start, block.stop])
            labels = None if events.labels is None else events.labels[block]
            self.labels.observe(stream[block], labels, stream.time[start])
            if first < last:
                yield self.label_inputs(stream[rows[first:last]], stream[block])
            else:
                self.advance(stream[block])
        if len(stream):  # Folds the last block, which every later query would search.
            self.labels.observe(stream[:0], None, stream.time[-1])

    def tested_part(self) -> StreamPredictor:
        return self if self.labels or self.network_scores else replace(self, network=None)

    def retest(self, events: Events, settings: Settings) -> dict[str, Any]:
        self.grow(with_spare_nodes(events.num_nodes))
        if self.labels:
            start = split_by_time(events.time, settings.validation, settings.test).validation_end
            self.reset()
            self.extend(events[:start])
            return {"test": self.labels.test(self, events, start, settings)}
        stream = as_stream(events, self.edge_encoder)
        protocol = Protocol(
            stream, events.num_nodes, settings, undirected=events.undirected, clock=events.clock
        )
        return {"test": self.test_links(protocol)}

    def test_links(self, protocol: Protocol) -> dict[str, Any]:
        """Under `dyglib`, EdgeBank learns once a batch, as published."""
        published = self.window is not None and protocol.name == "dyglib"
        return protocol.test(self.for_links(), batch=BATCH if published else None)

    def test_later(
        self, events: Events, settings: Settings, known: int, destinations: np.ndarray
    ) -> dict[str, Any]:
        self._introduce(events, known)
        if self.labels:
            return {"test": self.labels.test_events(self, events)}
        protocol = Protocol(
            as_stream(events, self.edge_encoder),
            events.num_nodes,
            settings,
            undirected=events.undirected,
            split=Split(0, 0, len(events)),
            known=np.arange(events.num_nodes) < known,
            destinations=destinations,
            clock=events.clock,
        )
        return {"test": protocol.test(self, reset=False)}

    def state_dict(self) -> dict[str, Any]:
        parts = vars(self).items()
        return {k: dict(v.state_dict()) if hasattr(v, "state_dict") else v for k, v in parts}

    @classmethod
    def from_state_dict(
        cls, state: dict[str, Any], device: torch.device | str = "cpu", model: Any = None
    ) -> StreamPredictor:
        loaders: dict[str, Any] = {
            "history": History.from_state_dict,
            "head": _load_head,
            "network": lambda saved: NetworkScorer.from_state_dict(saved, device, model),
            "edge_encoder": FeatureEncoder.from_state_dict,
            "node_encoder": FeatureEncoder.from_state_dict,
            "labels": LabelModel.from_state_dict,
        }
        return cls(**state | {k: load(state[k]) for k, load in loaders.items() if state[k]})

    def _introduce(self, events: Events, known: int | None) -> None:
        """A node event for each new node that comes with features, at the file's first time."""
        self.grow(events.num_nodes)
        if known is None or known == events.num_nodes or not self.node_encoder:
            return
        if events.node_features is not None:
            features = self.node_encoder.transform(events.node_features[known:])
            self.edit("update_nodes", events.time[0], np.arange(known, events.num_nodes), features)


def _load_head(state: dict[str, Any]) -> HistoryHead:
    with seeded():
        head = HistoryHead(len(state["mean"]), len(state["first.bias"]))
    head.load_state_dict(state)
    return head
