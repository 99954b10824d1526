"""Node and edge labels from frozen embeddings."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.snapshots import pair_keys
from dgnn_fast.data.stream import Stream
from dgnn_fast.predictors.labels.classifier import Classifier, fit_classifier
from dgnn_fast.predictors.labels.history import LabelHistory
from dgnn_fast.predictors.labels.targets import earlier_labels, label_kind, labels_of
from dgnn_fast.predictors.snapshots.history import History
from dgnn_fast.predictors.snapshots.inputs import NodeInputs
from dgnn_fast.predictors.snapshots.state import Period
from dgnn_fast.settings import Settings

ROWS_PER_BLOCK = 1 << 15

Labelled = tuple[np.ndarray, np.ndarray]  # Inputs, and their labels.


@dataclass
class SnapshotLabels:
    """A classifier and its inputs. An event's inputs come from the snapshots before its own."""

    kind: str  # "edge", "node" for a source's label at each event, or "fixed".
    node_inputs: NodeInputs
    edge_encoder: FeatureEncoder
    earlier: LabelHistory | None
    classifier: Classifier
    _widths: list[int] = field(default_factory=list)  # Where each group of inputs ends.

    @classmethod
    def untrained(
        cls, events: Events, train: slice, settings: Settings, node_inputs: NodeInputs
    ) -> SnapshotLabels:
        kind, num_classes = label_kind(events, settings), labels_of(events, settings)[1]
        earlier = earlier_labels(events, settings)
        encoder = FeatureEncoder.fit(events.features[train])
        return cls(kind, node_inputs, encoder, earlier, Classifier(1, num_classes))

    @property
    def fixed(self) -> bool:
        return self.kind == "fixed"

    @property
    def reads_labels(self) -> bool:
        return self.earlier is not None

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return self.classifier.decide(probabilities)

    def blank(self) -> SnapshotLabels:
        """The same classifier, having seen no label."""
        if (known := self.earlier) is None:
            return self
        slots = len(known.pair_keys)
        return replace(self, earlier=LabelHistory(0, known.num_classes, known.delay, slots))

    def observe(self, period: Period, labels: np.ndarray | None) -> None:
        """Take in the labels of the period's new events; only later snapshots see them."""
        if self.earlier is not None:
            edges = period.edges[len(period.edges) - (period.rows.stop - period.rows.start) :]
            self.earlier.grow(int(max(edges.src.max(), edges.dst.max())) + 1)
            if labels is not None:
                stream = Stream(edges.src, edges.dst, edges.time, np.empty((len(edges), 0)))
                self.earlier.add(stream, labels[period.rows])
            self.earlier.settle(period.start)

    def node_rows(self, embeddings: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Inputs for fixed labels."""
        return self._joined([self.node_inputs.features_of(nodes)], [], [embeddings])

    def event_rows(
        self,
        history: History,
        src: np.ndarray,
        dst: np.ndarray,
        starts: np.ndarray,
        features: np.ndarray,
    ) -> np.ndarray:
        """Inputs for events, whose snapshots begin at `starts`."""
        given, counts, embeddings = [features], [], history.embeddings(src)
        if self.earlier is not None:
            self.earlier.grow(int(np.maximum(src, dst).max(initial=0)) + 1)
            given.append(self.earlier.features(src, dst, starts))
        if self.kind == "edge":
            embeddings *= history.embeddings(dst)
        if not self.node_inputs.literal:
            given += [self.node_inputs.features_of(src), self.node_inputs.features_of(dst)]
            pair = history.pair_features(history.pair_rows(pair_keys(src, dst)))
            counts = [history.activity(src), history.activity(dst), pair]
            counts.append(embeddings.sum(axis=1, keepdims=True))
        return self._joined(given, counts, [embeddings])

    def fit(self, train: Labelled, validation: Labelled, **options: Any) -> list[dict[str, float]]:
        """Fit on more and more groups of inputs, and keep the best on validation."""
        widths = () if self.node_inputs.literal else self._widths
        classes = len(self.classifier.log_prior)
        self.classifier, curve = fit_classifier(
            *train, *validation, classes, widths=widths, **options
        )
        return curve

    def _joined(self, *groups: list[np.ndarray]) -> np.ndarray:
        self._widths = np.cumsum([sum(part.shape[1] for part in g) for g in groups]).tolist()
        return np.hstack([part for group in groups for part in group], dtype=np.float32)

    def period_rows(
        self, history: History, events: Events, period: Period, rows: np.ndarray
    ) -> list[np.ndarray]:
        """Blocks of inputs for those of the sorted `rows` that lie in the period."""
        rows = rows[slice(*np.searchsorted(rows, [period.rows.start, period.rows.stop]))]
        return [
            self.event_rows(
                history,
                events.src[block],
                events.dst[block],
                np.full(len(block), period.start),
                self.edge_encoder.transform(events.features[block]),
            )
            for block in np.array_split(rows, len(rows) // ROWS_PER_BLOCK + 1)
        ]

    def state_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "edge_encoder": self.edge_encoder.state_dict(),
            "earlier": self.earlier and self.earlier.state_dict(),
            "classifier": dict(self.classifier.state_dict()),
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], node_inputs: NodeInputs) -> SnapshotLabels:
        return cls(
            state["kind"],
            node_inputs,
            FeatureEncoder.from_state_dict(state["edge_encoder"]),
            state["earlier"] and LabelHistory.from_state_dict(state["earlier"]),
            Classifier.from_state_dict(state["classifier"]),
        )
