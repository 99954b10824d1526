"""A stream run's predictor, encoders and labels, kept in step."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.splits import Split
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.protocol import Protocol
from dgnn_fast.evaluation.replay import EVENTS_PER_CALL, Replay
from dgnn_fast.predictors.labels.stream import LabelModel
from dgnn_fast.predictors.stream.predictor import StreamPredictor
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.serving.engine import as_stream
from dgnn_fast.settings import Settings
from dgnn_fast.training.stream.pipeline import evaluate_links, train_stream


@dataclass
class StreamEngine:
    """See `Engine`."""

    predictor: StreamPredictor
    edge_encoder: FeatureEncoder
    node_encoder: FeatureEncoder | None
    labels: LabelModel | None

    reads_weights = False
    horizon = -np.inf

    @classmethod
    def train(
        cls, events: Events, settings: Settings, hooks: Hooks
    ) -> tuple[StreamEngine, dict[str, Any]]:
        run = train_stream(events, settings, hooks)
        return cls(run.predictor, run.edge_encoder, run.node_encoder, run.labels), run.metrics

    @property
    def reads_features(self) -> bool:
        return self.has_embeddings and self.edge_encoder.dim > 0

    @property
    def reads_labels(self) -> bool:
        return self.labels is not None and self.labels.reads_labels

    @property
    def has_embeddings(self) -> bool:
        return self.predictor.network is not None

    @property
    def fixed_labels(self) -> bool:
        return self.labels is not None and self.labels.fixed

    def grow(self, num_nodes: int) -> None:
        self.predictor.grow(num_nodes)
        if self.labels is not None:
            self.labels.grow(num_nodes)

    def take(self, events: Stream, labels: np.ndarray | None, weights: np.ndarray | None) -> None:
        if len(events) <= EVENTS_PER_CALL:
            self.predictor.advance(events)
        else:
            Replay(self.predictor, events).feed(len(events))
        if self.labels is not None:
            self.labels.observe(events, labels)

    def extend(self, events: Events, known: int) -> None:
        self._introduce(events, known)
        self.take(as_stream(events, self.edge_encoder), events.labels, None)

    def logits(self, queries: Queries, ranking: bool = False) -> np.ndarray:
        if len(queries) <= EVENTS_PER_CALL:
            return self.predictor.advance(None, queries, ranking=ranking)
        starts = range(0, len(queries), EVENTS_PER_CALL)
        pieces = (queries[start : start + EVENTS_PER_CALL] for start in starts)
        return np.concatenate([self.logits(piece, ranking) for piece in pieces])

    def embed(self, nodes: np.ndarray) -> np.ndarray:
        assert self.predictor.network is not None
        return self.predictor.network.embed(nodes)

    def classify(self, asked: Stream) -> np.ndarray:
        assert self.labels is not None
        return self.labels.classify(self.predictor, asked)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        assert self.labels is not None
        return self.labels.decide(probabilities)

    def delete_edges(self, src: np.ndarray, dst: np.ndarray, time: float) -> None:
        self.predictor.delete_edges(src, dst, time)

    def delete_nodes(self, nodes: np.ndarray, time: float) -> None:
        self.predictor.delete_nodes(nodes, time)

    def update_nodes(self, nodes: np.ndarray, features: np.ndarray, time: float) -> None:
        self.predictor.update_nodes(nodes, features, time)
        if self.labels is not None:
            self.labels.update_nodes(nodes, features)

    def tested_part(self) -> StreamEngine:
        return self if self.labels else replace(self, predictor=self.predictor.for_links())

    def retest(self, events: Events, settings: Settings) -> dict[str, Any]:
        stream = as_stream(events, self.edge_encoder)
        self.grow(events.num_nodes)
        if self.labels is not None:
            return {"test": self.labels.test(self.predictor, events, stream, settings)}
        protocol = Protocol(stream, events.num_nodes, settings, undirected=events.undirected)
        return {"test": evaluate_links(self.predictor, protocol, settings)}

    def test_later(
        self, events: Events, settings: Settings, known: int, destinations: np.ndarray
    ) -> dict[str, Any]:
        stream = as_stream(events, self.edge_encoder)
        self._introduce(events, known)
        if self.labels is not None:
            if events.labels is None or self.labels.fixed:
                raise InputError("newer events can test this run only if each carries a label")
            return {"test": self.labels.evaluate(self.predictor, stream, events.labels)}
        protocol = Protocol(
            stream,
            events.num_nodes,
            settings,
            undirected=events.undirected,
            split=Split(0, 0, len(stream)),
            known=np.arange(events.num_nodes) < known,
            destinations=destinations,
        )
        return {"test": protocol.test(self.predictor, reset=False)}

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in vars(self).items() if part is not None}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], device: torch.device) -> StreamEngine:
        return cls(
            StreamPredictor.from_state_dict(state["predictor"], device),
            FeatureEncoder.from_state_dict(state["edge_encoder"]),
            state.get("node_encoder") and FeatureEncoder.from_state_dict(state["node_encoder"]),
            state.get("labels") and LabelModel.from_state_dict(state["labels"]),
        )

    def _introduce(self, events: Events, known: int) -> None:
        """A node event for each new node that comes with features, at the file's first time."""
        self.grow(events.num_nodes)
        if self.node_encoder and events.node_features is not None and events.num_nodes > known:
            features = self.node_encoder.transform(events.node_features[known:])
            self.update_nodes(np.arange(known, events.num_nodes), features, float(events.time[0]))
