"""A snapshot run in live use: a time stands for the snapshot that holds it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.snapshots.run import SnapshotRun
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings
from dgnn_fast.training.snapshots.pipeline import train_snapshots


@dataclass
class SnapshotEngine:
    """See `Engine`."""

    run: SnapshotRun
    edge_encoder: FeatureEncoder

    reads_features = False
    has_embeddings = True

    @classmethod
    def train(
        cls, events: Events, settings: Settings, hooks: Hooks
    ) -> tuple[SnapshotEngine, dict[str, Any]]:
        run = train_snapshots(events, settings, hooks)
        # Without labels no weight reads a feature; the encoder then only checks later input.
        encoder = run.labels.edge_encoder if run.labels else FeatureEncoder.fit(events.features)
        return cls(run, encoder), run.metrics

    @property
    def node_encoder(self) -> NoReturn:
        raise InputError("node events are for stream models; here a node keeps its first features")

    @property
    def reads_labels(self) -> bool:
        return self.run.labels is not None and self.run.labels.reads_labels

    @property
    def reads_weights(self) -> bool:
        return self.run.encoder.inputs.weight_unit is not None

    @property
    def fixed_labels(self) -> bool:
        return self.run.labels is not None and self.run.labels.fixed

    @property
    def horizon(self) -> float:
        return float(self.run.state.starts(None, 1)[0])

    def grow(self, num_nodes: int) -> None:
        """A snapshot run takes any node number."""

    def take(self, events: Stream, labels: np.ndarray | None, weights: np.ndarray | None) -> None:
        sides = self.run.universe.sides
        if sides is not None:
            missing = max(events.src.max(), events.dst.max()) + 1 - len(sides)
            if missing > 0:
                sides = np.pad(sides, (0, missing))
                sides[events.dst] = True
        self.run.observe(events.src, events.dst, events.time, labels, weights, sides)

    def extend(self, events: Events, known: int) -> None:
        self.run.extend(events)

    def logits(self, queries: Queries, ranking: bool = False) -> np.ndarray:
        count = queries.dst.shape[1]
        pairs = queries.src.repeat(count), queries.dst.ravel(), queries.time.repeat(count)
        chance = self.run.score(*pairs).clip(1e-300, 1 - 1e-16)
        return (np.log(chance) - np.log1p(-chance)).reshape(queries.dst.shape)

    def embed(self, nodes: np.ndarray) -> np.ndarray:
        return self.run.embed(nodes)

    def classify(self, asked: Stream) -> np.ndarray:
        return self.run.classify(asked.src, asked.dst, asked.time, np.asarray(asked.features))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        assert self.run.labels is not None
        return self.run.labels.decide(probabilities)

    def delete_edges(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("deletions are for stream models; a snapshot just lacks what is gone")

    delete_nodes = update_nodes = delete_edges

    def tested_part(self) -> SnapshotEngine:
        return self

    def retest(self, events: Events, settings: Settings) -> dict[str, Any]:
        return self.run.evaluate(events)

    def test_later(
        self, events: Events, settings: Settings, known: int, destinations: np.ndarray
    ) -> dict[str, Any]:
        if events.time[-1] <= self.run.newest_time:
            raise InputError("none of these events is later than the run's newest")
        return self.run.evaluate(events)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in vars(self).items()}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], device: torch.device) -> SnapshotEngine:
        encoder = FeatureEncoder.from_state_dict(state["edge_encoder"])
        return cls(SnapshotRun.from_state_dict(state["run"], device), encoder)
