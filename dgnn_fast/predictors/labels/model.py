"""A classifier over any predictor's state: live answers, and the test."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.splits import split_by_node
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.base import Predictor
from dgnn_fast.predictors.labels.classifier import Classifier
from dgnn_fast.predictors.labels.history import LabelHistory
from dgnn_fast.settings import Settings

ROWS_PER_BLOCK = 1 << 13

# Groups of arrays [n, columns]. A classifier may leave out the later groups.
Inputs = list[list[np.ndarray]]
Metrics = dict[str, float | None]


@dataclass
class LabelModel:
    """Labels are class numbers, and -1 is unknown."""

    kind: str  # "edge", "node" for a source's label at each event, or "fixed" for one a node.
    earlier: LabelHistory | None  # Under `--label-delay`, earlier labels are inputs.
    classifier: Classifier

    @property
    def fixed(self) -> bool:
        return self.kind == "fixed"

    def classify(self, predictor: Predictor, asked: Stream) -> np.ndarray:
        """Probabilities [n, classes] for events in order of time. Changes nothing."""
        return self._probabilities(ask(predictor, asked))

    def test_events(self, predictor: Predictor, events: Events) -> Metrics:
        """Classify later events, each from its past, and take them in."""
        if events.labels is None or self.fixed:
            raise InputError("newer events can test this run only if each carries a label")
        rows = np.flatnonzero(events.labels >= 0)
        probabilities = self._probabilities(predictor.walk_labelled(events, rows))
        return self.classifier.metrics(events.labels[rows], probabilities)

    def test(self, predictor: Predictor, events: Events, start: int, settings: Settings) -> Metrics:
        """For a predictor that has seen the events before row `start`. It goes on to see all."""
        if not self.fixed:
            return self.test_events(predictor, events[start:]) if start < len(events) else {}
        predictor.extend(events[start:])
        if not settings.test or (labels := events.node_labels) is None:
            return {}
        nodes = split_by_node(labels, settings.validation, settings.test, settings.seed)[2]
        return self.classifier.metrics(
            labels[nodes], self.classify(predictor, after(events, nodes))
        )

    def observe(self, events: Stream, labels: np.ndarray | None, now: float) -> None:
        """Take in events' labels. No later query is before `now`."""
        if self.earlier is not None and len(events):
            self.earlier.grow(int(max(events.src.max(), events.dst.max())) + 1)
            if labels is not None:
                self.earlier.add(events, labels)
            self.earlier.settle(now)

    def reset(self) -> None:
        if self.earlier is not None:
            self.earlier.reset()

    def state_dict(self) -> dict[str, Any]:
        earlier, weights = self.earlier and self.earlier.state_dict(), self.classifier.state_dict()
        return {"kind": self.kind, "earlier": earlier, "classifier": dict(weights)}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> LabelModel:
        earlier = state["earlier"] and LabelHistory.from_state_dict(state["earlier"])
        return cls(state["kind"], earlier, Classifier.from_state_dict(state["classifier"]))

    def _probabilities(self, blocks: Iterable[Inputs]) -> np.ndarray:
        none = np.empty((0, len(self.classifier.log_prior)))
        return np.concatenate([none, *(self.classifier.probabilities(joined(b)) for b in blocks)])


def ask(predictor: Predictor, asked: Stream) -> Iterator[Inputs]:
    for start in range(0, len(asked), ROWS_PER_BLOCK):
        yield predictor.label_inputs(asked[start : start + ROWS_PER_BLOCK])


def after(events: Events, nodes: np.ndarray) -> Stream:
    """Asks about nodes once all of `events` have happened."""
    time = np.full(len(nodes), np.nextafter(events.time[-1], np.inf))
    return Stream(nodes, nodes, time, np.empty((len(nodes), 0)))


def joined(inputs: Inputs) -> np.ndarray:
    return np.concatenate([part for group in inputs for part in group], axis=1, dtype=np.float32)
