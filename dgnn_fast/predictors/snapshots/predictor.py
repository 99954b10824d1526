"""A trained snapshot model: what it answers, how it takes in more, and how it is tested."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.snapshots import Edges, pair_keys
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.clusters import cluster_agreement
from dgnn_fast.predictors.base import as_stream
from dgnn_fast.predictors.labels.classifier import Inputs
from dgnn_fast.predictors.labels.history import MAX_CLASSES
from dgnn_fast.predictors.labels.model import ROWS_PER_BLOCK, LabelModel
from dgnn_fast.predictors.snapshots.encoder import Encoder
from dgnn_fast.predictors.snapshots.label_inputs import event_inputs
from dgnn_fast.predictors.snapshots.link_head import LinkHead
from dgnn_fast.predictors.snapshots.link_ranking import Universe, link_metrics
from dgnn_fast.predictors.snapshots.state import Period, SnapshotState
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings

Report = dict[str, dict[str, Any]]


@dataclass
class SnapshotPredictor:
    """A `Predictor` for which a time stands for the snapshot that holds it."""

    state: SnapshotState
    links: LinkHead
    universe: Universe
    edge_encoder: FeatureEncoder  # Without labels it only checks later input.
    test_start: float | None  # When the first snapshot that no weight has seen starts.
    labels: LabelModel | None = None

    reads_features = False
    has_embeddings = True

    @property
    def encoder(self) -> Encoder:
        return self.state.encoder

    @property
    def node_encoder(self) -> FeatureEncoder | None:
        return self.encoder.inputs.feature_encoder

    @property
    def device(self) -> torch.device:
        return self.encoder.device

    @property
    def reads_weights(self) -> bool:
        return self.encoder.inputs.weight_unit is not None

    @property
    def horizon(self) -> float:
        return float(self.state.starts(None, 1)[0])

    def reset(self) -> None:
        self.state = SnapshotState(self.encoder, self.state.timeline)
        if self.labels:
            self.labels.reset()

    def grow(self, num_nodes: int) -> None:
        """A number past those known is a node with no past, so there is no room to make."""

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

    def logits(self, queries: Queries, ranking: bool = False) -> np.ndarray:
        count = queries.dst.shape[1]
        pairs = queries.src.repeat(count), queries.dst.ravel(), queries.time.repeat(count)
        chance = self.score(*pairs).clip(1e-300, 1 - 1e-16)
        return (np.log(chance) - np.log1p(-chance)).reshape(queries.dst.shape)

    @property
    def vectors(self) -> None:
        return None

    def take(self, events: Stream, labels: np.ndarray | None, weights: np.ndarray | None) -> None:
        weights = np.ones(len(events)) if weights is None else weights
        periods = self.state.cut(
            Edges(*map(np.copy, (events.src, events.dst, events.time, weights)))
        )
        count, sides = int(max(events.src.max(), events.dst.max())) + 1, self.universe.sides
        if sides is not None and count > len(sides):
            sides = np.pad(sides, (0, count - len(sides)))
            sides[events.dst] = True
        self._grow(count, sides)
        for _ in self._walk(periods, events, labels):
            pass

    def extend(self, events: Events, known: int | None = None) -> None:
        for _ in self.walk_labelled(events, np.empty(0, np.int64)):
            pass

    def check_edit(self, method: str) -> NoReturn:
        raise InputError("deletions and node events are for stream models, not for snapshots")

    def edit(self, method: str, time: float, *arguments: np.ndarray) -> NoReturn:
        self.check_edit(method)

    def label_inputs(self, asked: Stream) -> Inputs:
        assert self.labels is not None
        nodes = self.encoder.inputs
        if self.labels.fixed:
            features = nodes.features_of(asked.src)
            return {"source features": features, "source embedding": self.embed(asked.src)}
        starts = self.state.starts(asked.time, len(asked))
        blocks = [
            event_inputs(self.labels, nodes, history, asked[rows], starts[rows])
            for history, rows in self.state.pasts(starts)
        ]
        return {part: np.concatenate([block[part] for block in blocks]) for part in blocks[0]}

    def walk_labelled(
        self, events: Events, rows: np.ndarray, known: int | None = None
    ) -> Iterator[Inputs]:
        stream = as_stream(events, self.edge_encoder)
        for period in self._walk(self._prepare(events), stream, events.labels):
            first, last = np.searchsorted(rows, [period.rows.start, period.rows.stop])
            for start in range(first, last, ROWS_PER_BLOCK):
                yield self.label_inputs(stream[rows[start : min(last, start + ROWS_PER_BLOCK)]])

    def tested_part(self) -> SnapshotPredictor:
        return self

    def retest(self, events: Events, settings: Settings) -> Report:
        if self.test_start is None:
            raise InputError("the run was trained on all these snapshots; give it newer data")
        start = int(np.searchsorted(events.time, self.test_start))
        self.reset()
        self.universe = Universe.of(events)
        self.extend(events[:start])
        return self.test(events, start, settings, Hooks())

    def test_later(self, events: Events, settings: Settings, *_: Any, **__: Any) -> Report:
        start = int(np.searchsorted(events.time, self.state.newest_time, side="right"))
        if start == len(events):
            raise InputError("none of these events is later than the run's newest")
        return self.test(events, start, settings, Hooks())

    def test(self, events: Events, start: int, settings: Settings, hooks: Hooks) -> Report:
        """Take in the events from row `start` on, and test the task on each snapshot's past."""
        if settings.task == "link" and start < len(events):
            periods = self._prepare(events[start:])
            return link_metrics(self.links, self.state, self.universe, periods, hooks)
        if self.labels:
            metrics = self.labels.test(self, events, start, settings)
        else:
            metrics = {}
            self.extend(events[start:])
        if (labels := events.node_labels) is not None and settings.task in ("node", "embed"):
            nodes = np.flatnonzero(labels >= 0)
            if len(nodes) and len(events.node_classes) <= MAX_CLASSES:
                metrics["nmi"] = cluster_agreement(self.embed(nodes), labels[nodes], settings.seed)
        return {"test": metrics, "baselines": {}}

    def state_dict(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder.state_dict(),
            "state": self.state.state_dict(),
            "links": dict(self.links.state_dict()),
            "universe": asdict(self.universe),
            "edge_encoder": self.edge_encoder.state_dict(),
            "test_start": self.test_start,
            "labels": self.labels and self.labels.state_dict(),
        }

    @classmethod
    def from_state_dict(cls, saved: dict[str, Any], device: torch.device) -> SnapshotPredictor:
        encoder = Encoder.from_state_dict(saved["encoder"], device)
        return cls(
            SnapshotState.from_state_dict(saved["state"], encoder),
            LinkHead.from_state_dict(saved["links"]),
            Universe(**saved["universe"]),
            FeatureEncoder.from_state_dict(saved["edge_encoder"]),
            saved["test_start"],
            saved["labels"] and LabelModel.from_state_dict(saved["labels"]),
        )

    def _walk(
        self, periods: list[Period], events: Stream, labels: np.ndarray | None
    ) -> Iterator[Period]:
        """Open each period, with its labels; only later snapshots see those."""
        for period in self.state.walk(periods):
            if self.labels:
                given = None if labels is None else labels[period.rows]
                self.labels.observe(events[period.rows], given, period.start)
            yield period

    def _prepare(self, events: Events) -> list[Period]:
        if not len(events):
            return []
        periods = self.state.cut(Edges.of(events), events.snapshot_times)
        self.encoder.inputs.take_features(events)
        self._grow(events.num_nodes, Universe.of(events).sides)
        return periods

    def _grow(self, count: int, sides: np.ndarray | None) -> None:
        if count > self.universe.count:
            known = self.universe.sides
            kept = known if known is None or sides is None else sides
            self.universe = replace(self.universe, count=count, sides=kept)
