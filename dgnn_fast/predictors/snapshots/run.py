"""A trained snapshot model: what it answers, how it takes in more, and how it is tested."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from dgnn_fast.data import Events
from dgnn_fast.data.snapshots import Edges, pair_keys
from dgnn_fast.data.splits import split_by_node
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.clusters import cluster_agreement
from dgnn_fast.predictors.labels.classifier import MAX_CLASSES
from dgnn_fast.predictors.labels.targets import labels_of
from dgnn_fast.predictors.snapshots.encoder import Encoder
from dgnn_fast.predictors.snapshots.labels import SnapshotLabels
from dgnn_fast.predictors.snapshots.link_head import LinkHead
from dgnn_fast.predictors.snapshots.link_ranking import Universe, link_metrics
from dgnn_fast.predictors.snapshots.state import Period, SnapshotState
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings

Report = dict[str, dict[str, Any]]


@dataclass
class SnapshotRun:
    """Takes node numbers and time offsets. A number past those known is a node with no past."""

    settings: Settings
    state: SnapshotState
    links: LinkHead
    labels: SnapshotLabels | None
    universe: Universe
    test_start: float | None  # When the first snapshot that no weight has seen starts.
    metrics: dict[str, Any] = field(default_factory=dict)

    @property
    def encoder(self) -> Encoder:
        return self.state.encoder

    @property
    def newest_time(self) -> float:
        return self.state.newest_time

    def embed(self, nodes: np.ndarray) -> np.ndarray:
        """Each node's mean direction over the snapshots where it is active, as a unit vector."""
        history = self.state.everything()
        vectors = history.embeddings(nodes, "total")
        if len(unseen := np.flatnonzero(~history.seen(nodes))):
            vectors[unseen] = self.encoder.embed_isolated(nodes[unseen])
        return vectors

    def score(self, src: np.ndarray, dst: np.ndarray, time: np.ndarray | None = None) -> np.ndarray:
        """The chance that each pair meets, either way, in the snapshot of `time` or the next."""
        keys, logits = pair_keys(src, dst), np.empty(len(src))
        for history, rows in self.state.pasts(self.state.starts(time, len(src))):
            possible = self.universe.possible(history, keys[rows])
            logits[rows] = np.where(possible, self.links.logits(history, keys[rows]), -np.inf)
        return self.links.probabilities(logits)

    def classify(
        self,
        src: np.ndarray,
        dst: np.ndarray,
        time: np.ndarray | None = None,
        features: np.ndarray | None = None,
    ) -> np.ndarray:
        """Probabilities [n, classes], from encoded `features`. Fixed labels need only `src`."""
        if (labels := self.labels) is None:
            raise InputError("this run was not trained on labels; train with --task node or edge")
        if labels.fixed:
            return labels.classifier.probabilities(labels.node_rows(self.embed(src), src))
        if features is None:
            features = labels.edge_encoder.transform(None, len(src))
        starts = self.state.starts(time, len(src))
        probabilities = np.empty((len(src), len(labels.classifier.log_prior)))
        for history, rows in self.state.pasts(starts):
            inputs = labels.event_rows(history, src[rows], dst[rows], starts[rows], features[rows])
            probabilities[rows] = labels.classifier.probabilities(inputs)
        return probabilities

    def observe(
        self,
        src: np.ndarray,
        dst: np.ndarray,
        time: np.ndarray,
        labels: np.ndarray | None = None,
        weight: np.ndarray | None = None,
        sides: np.ndarray | None = None,
    ) -> None:
        """Take in later events, in order of time. `sides` is `ids.is_destination()`."""
        weight = np.ones(len(src)) if weight is None else weight
        periods = self.state.cut(Edges(src.copy(), dst.copy(), time.copy(), weight.copy()))
        if len(src):
            self._grow(int(max(src.max(), dst.max())) + 1, sides)
        self.take(periods, labels)

    def extend(self, events: Events) -> None:
        """Take in later events, read by this run's ids and clock. The weights stay."""
        self.take(self._prepare(events), events.labels)

    def take(self, periods: list[Period], labels: np.ndarray | None) -> None:
        for period in self.state.walk(periods):
            if self.labels:
                self.labels.observe(period, labels)

    def evaluate(self, events: Events, hooks: Hooks | None = None) -> Report:
        """`test` and `baselines`, on the events that are newer than all it has seen.

        If none is, `events` are replayed from their start, and tested on the snapshots that
        training left out. Either way the run ends where `events` do.
        """
        newer = int(np.searchsorted(events.time, self.newest_time, side="right"))
        if newer < len(events):
            events = events[newer:]
            return self.test(events, self._prepare(events), hooks or Hooks())
        if self.test_start is None or self.test_start > events.time.max(initial=-np.inf):
            raise InputError("the run was trained on all these snapshots; give it newer data")
        self.state = SnapshotState(self.encoder, self.state.timeline)
        self.labels = self.labels and self.labels.blank()
        self.universe = Universe.of(events)
        periods = self._prepare(events)
        cut = sum(period.start < self.test_start for period in periods)
        self.take(periods[:cut], events.labels)
        return self.test(events, periods[cut:], hooks or Hooks())

    def test(self, events: Events, periods: list[Period], hooks: Hooks) -> Report:
        """Take in these periods of `events`, and test the task on each from its past alone."""
        if self.settings.task == "link" and periods:
            return link_metrics(self.links, self.state, self.universe, periods, hooks)
        if self.labels and not self.labels.fixed and periods:
            return {"test": self._test_events(self.labels, events, periods), "baselines": {}}
        self.take(periods, events.labels)
        return {"test": self.test_nodes(events), "baselines": {}}

    def test_nodes(self, events: Events) -> dict[str, Any]:
        """How well clusters match the fixed labels, and the classifier on held-out nodes."""
        if events.node_labels is None or self.settings.task not in ("node", "embed"):
            return {}
        figures, labels, settings = {}, events.node_labels, self.settings
        if self.labels and settings.test:
            nodes = split_by_node(labels, settings.validation, settings.test, settings.seed)[2]
            figures = self.labels.classifier.metrics(labels[nodes], self.classify(nodes, nodes))
        nodes = np.flatnonzero(labels >= 0)
        if len(nodes) and len(events.node_classes) <= MAX_CLASSES:
            figures["nmi"] = cluster_agreement(self.embed(nodes), labels[nodes], settings.seed)
        return figures

    def state_dict(self) -> dict[str, Any]:
        return {
            "settings": asdict(self.settings),
            "encoder": self.encoder.state_dict(),
            "state": self.state.state_dict(),
            "links": dict(self.links.state_dict()),
            "labels": self.labels and self.labels.state_dict(),
            "universe": asdict(self.universe),
            "test_start": self.test_start,
        }

    @classmethod
    def from_state_dict(cls, saved: dict[str, Any], device: torch.device | str) -> SnapshotRun:
        encoder = Encoder.from_state_dict(saved["encoder"], torch.device(device))
        return cls(
            Settings(**saved["settings"]),
            SnapshotState.from_state_dict(saved["state"], encoder),
            LinkHead.from_state_dict(saved["links"]),
            saved["labels"] and SnapshotLabels.from_state_dict(saved["labels"], encoder.inputs),
            Universe(**saved["universe"]),
            saved["test_start"],
        )

    def _prepare(self, events: Events) -> list[Period]:
        periods = self.state.cut(Edges.of(events), events.snapshot_times)
        self.encoder.inputs.take_features(events)
        self._grow(events.num_nodes, Universe.of(events).sides)
        return periods

    def _grow(self, count: int, sides: np.ndarray | None) -> None:
        if count > self.universe.count:
            known = self.universe.sides
            kept = known if known is None or sides is None else sides
            self.universe = replace(self.universe, count=count, sides=kept)

    def _test_events(
        self, model: SnapshotLabels, events: Events, periods: list[Period]
    ) -> dict[str, Any]:
        labels, first = labels_of(events, self.settings)[0], periods[0].rows.start
        rows = first + np.flatnonzero(labels[first:] >= 0)
        probabilities: list[np.ndarray] = []
        for period in self.state.walk(periods):
            model.observe(period, labels)
            blocks = model.period_rows(self.state.history, events, period, rows)
            probabilities += map(model.classifier.probabilities, blocks)
        return model.classifier.metrics(labels[rows], np.concatenate(probabilities))
