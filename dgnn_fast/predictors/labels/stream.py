"""Node and edge labels on a stream: fitting, testing and live classification."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.splits import split_by_time
from dgnn_fast.data.stream import Stream
from dgnn_fast.evaluation.protocol import Protocol
from dgnn_fast.evaluation.replay import Replay
from dgnn_fast.predictors.labels.classifier import Classifier, check_classes, fit_classifier
from dgnn_fast.predictors.labels.stream_inputs import LabelInputs
from dgnn_fast.predictors.labels.targets import (
    Parts,
    earlier_labels,
    label_kind,
    label_parts,
    labels_of,
    thin_common_classes,
)
from dgnn_fast.predictors.stream.predictor import StreamPredictor
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import LABEL_TASKS, Settings

TRAINING_BYTES = 256 << 20

Metrics = dict[str, float | None]


class LabelModel:
    """A classifier over a predictor's state. Labels are class numbers, and -1 is unknown."""

    def __init__(self, inputs: LabelInputs, classifier: Classifier, curve: list[Any]) -> None:
        self.inputs, self.classifier, self.curve = inputs, classifier, curve

    @property
    def fixed(self) -> bool:
        """Whether labels belong to nodes for good; `dst` and edge features then play no part."""
        return self.inputs.kind == "fixed"

    @property
    def reads_labels(self) -> bool:
        """Whether earlier labels are inputs, as under `--label-delay`."""
        return self.inputs.earlier is not None

    def classify(self, predictor: StreamPredictor, asked: Stream) -> np.ndarray:
        """Probabilities [n, classes] for events in order of time. Changes nothing."""
        return self._probabilities(self.inputs.ask(predictor, asked))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        return self.classifier.decide(probabilities)

    def observe(self, events: Stream, labels: np.ndarray | None) -> None:
        """Take in the labels of events that the predictor takes in."""
        if self.inputs.earlier is not None and len(events):
            if labels is not None:
                self.inputs.earlier.add(events, labels)
            self.inputs.earlier.settle(events.time[-1])

    def evaluate(self, predictor: StreamPredictor, events: Stream, labels: np.ndarray) -> Metrics:
        """Classify later events, each from its past, and take them in."""
        rows = np.flatnonzero(labels >= 0)
        probabilities = self._probabilities(self.inputs.walk(predictor, events, labels, rows))
        return self.classifier.metrics(labels[rows], probabilities)

    def test(
        self, predictor: StreamPredictor, events: Events, stream: Stream, settings: Settings
    ) -> Metrics:
        """Replay the data of training from its start, for the test metrics that it gave."""
        predictor.reset()
        if self.fixed:
            Replay(predictor, stream).feed(len(stream))
            return self._test_nodes(predictor, events, stream, settings)
        if self.inputs.earlier is not None:
            self.inputs.earlier.reset()
        labels = labels_of(events, settings)[0]
        cut = split_by_time(stream.time, settings.validation, settings.test).validation_end
        Replay(predictor, stream).feed(cut)
        self.observe(stream[:cut], labels[:cut])
        return self.evaluate(predictor, stream[cut:], labels[cut:]) if settings.test else {}

    def grow(self, num_nodes: int) -> None:
        self.inputs.grow(num_nodes)

    def update_nodes(self, nodes: np.ndarray, features: np.ndarray) -> None:
        self.inputs.node_features[nodes] = features

    def state_dict(self) -> dict[str, Any]:
        classifier = dict(self.classifier.state_dict())
        return {"inputs": self.inputs.state_dict(), "classifier": classifier, "curve": self.curve}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> LabelModel:
        inputs = LabelInputs.from_state_dict(state["inputs"])
        return cls(inputs, Classifier.from_state_dict(state["classifier"]), state["curve"])

    def _test_nodes(
        self, predictor: StreamPredictor, events: Events, stream: Stream, settings: Settings
    ) -> Metrics:
        labels, nodes = labels_of(events, settings)[0], _parts(events, settings)[2]
        if not settings.test:
            return {}
        probabilities = self.classify(predictor, _at_the_end(nodes, stream))
        return self.classifier.metrics(labels[nodes], probabilities)

    def _probabilities(self, blocks: Iterator[np.ndarray]) -> np.ndarray:
        none = np.empty((0, len(self.classifier.log_prior)))
        return np.concatenate([none, *map(self.classifier.probabilities, blocks)])


def check_labels(events: Events, settings: Settings) -> None:
    """Refuse, before any training, labels that cannot be learned and options that would not act."""
    if settings.task not in LABEL_TASKS:
        return
    labels, num_classes = labels_of(events, settings)
    check_classes(labels[_parts(events, settings)[0]], num_classes)


def fit_labels(
    predictor: StreamPredictor,
    events: Events,
    stream: Stream,
    protocol: Protocol,
    settings: Settings,
    hooks: Hooks,
    node_features: np.ndarray | None = None,
) -> tuple[LabelModel, Metrics]:
    """Replay the stream, fit on the frozen predictor, and test. It ends having seen every event."""
    labels, num_classes = labels_of(events, settings)
    if node_features is None:
        node_features = np.empty((events.num_nodes, 0))
    inputs = LabelInputs(label_kind(events, settings), np.array(node_features, dtype=np.float32))
    inputs.earlier = earlier_labels(events, settings)

    predictor.reset()
    train, validation, _ = _parts(events, settings)
    class_counts = np.bincount(labels[train], minlength=num_classes)
    dim = next(inputs.ask(predictor, stream[:1])).shape[1]
    room, rng = TRAINING_BYTES // (4 * dim), np.random.default_rng(settings.seed)
    train = thin_common_classes(train, labels[train], room, rng)
    validation = np.sort(rng.permutation(validation)[: room // 2])

    rows, cut = np.append(train, validation), protocol.split.validation_end
    if inputs.kind == "fixed":
        Replay(predictor, stream).feed(len(stream))
        blocks = inputs.ask(predictor, _at_the_end(rows, stream))
    else:
        blocks = inputs.walk(predictor, stream[:cut], labels, rows)
    x, filled = np.empty((len(rows), dim), dtype=np.float32), 0
    for block in blocks:
        x[filled : filled + len(block)] = block
        filled += len(block)
        hooks.progress("label inputs", filled, len(rows))

    fit = partial(fit_classifier, seed=settings.seed, epochs=settings.epochs, hooks=hooks)
    parts = x[: len(train)], labels[train], x[len(train) :], labels[validation]
    widths = dim - inputs.optional_width(predictor), dim
    model = LabelModel(inputs, *fit(*parts, num_classes, widths=widths, class_counts=class_counts))
    if model.fixed:
        return model, model._test_nodes(predictor, events, stream, settings)
    return model, model.evaluate(predictor, stream[cut:], labels[cut:]) if settings.test else {}


def _parts(events: Events, settings: Settings) -> Parts:
    split = split_by_time(events.time, settings.validation, settings.test)
    starts = [row for row in (split.train_end, split.validation_end) if row < split.end]
    return label_parts(events, settings, split, events.time[starts])


def _at_the_end(nodes: np.ndarray, stream: Stream) -> Stream:
    time = np.full(len(nodes), np.nextafter(stream.time[-1], np.inf))
    return Stream(nodes, nodes, time, np.empty((len(nodes), 0)))
