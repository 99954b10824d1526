"""A classifier over any predictor's state: live answers, and the test."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.splits import split_by_node
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.metrics import label_report
from dgnn_fast.predictors.base import Predictor
from dgnn_fast.predictors.labels.classifier import Classifier, Inputs
from dgnn_fast.predictors.labels.context import Context
from dgnn_fast.predictors.labels.history import LabelHistory
from dgnn_fast.settings import Settings

ROWS_PER_BLOCK = 1 << 13
EMBEDDINGS = ("source embedding", "destination embedding", "joint embedding")


@dataclass
class LabelModel:
    """Labels are class numbers, and -1 is unknown."""

    kind: str  # "edge", "node" for a source's label at each event, or "fixed" for one a node.
    earlier: LabelHistory | None  # Under `--label-delay`, earlier labels are inputs.
    context: Context | None
    classifier: Classifier = field(init=False)  # Set once it is trained on the other parts.

    @property
    def fixed(self) -> bool:
        return self.kind == "fixed"

    @property
    def reads_features(self) -> bool:
        """Whether the features of observed events change later answers."""
        return self.context is not None and len(self.context.watched) > 0

    @property
    def reads_embeddings(self) -> bool:
        parts = self.classifier.parts if hasattr(self, "classifier") else None
        return parts is None or parts[-1] in EMBEDDINGS

    def inputs(self, asked: Stream, until: np.ndarray) -> Inputs:
        """The inputs that this keeps itself, from the events before `until`."""
        self._grow_for(asked)
        inputs = self.earlier.inputs(asked.src, asked.dst, until) if self.earlier else {}
        return inputs | (self.context.inputs(asked, until) if self.context else {})

    def probabilities(self, blocks: Iterable[Inputs]) -> np.ndarray:
        none = np.empty((0, len(self.classifier.decision_bias)))
        return np.concatenate([none, *map(self.classifier.probabilities, blocks)])

    def test_events(self, predictor: Predictor, events: Events) -> dict[str, Any]:
        """Classify later events, each from its past, and take them in."""
        if events.labels is None or self.fixed:
            raise InputError("newer events can test this run only if each carries a label")
        rows = np.flatnonzero(events.labels >= 0)
        blocks = predictor.walk_labelled(events, rows)
        return self._report(events.labels[rows], blocks, events.classes)

    def test(
        self, predictor: Predictor, events: Events, start: int, settings: Settings
    ) -> dict[str, Any]:
        """For a predictor that has seen the events before row `start`. It goes on to see all."""
        if not self.fixed:
            return self.test_events(predictor, events[start:]) if start < len(events) else {}
        predictor.extend(events[start:])
        if not settings.test or (labels := events.node_labels) is None:
            return {}
        nodes = split_by_node(labels, settings.validation, settings.test, settings.seed)[2]
        blocks = ask(predictor, after(events, nodes))
        return self._report(labels[nodes], blocks, events.node_classes)

    def observe(self, events: Stream, labels: np.ndarray | None, now: float) -> None:
        """Take in events and any labels. No later query is before `now`."""
        self._grow_for(events)
        if self.earlier:
            self.earlier.add(events, labels, now)
        if self.context:
            self.context.add(events, now)

    def reset(self) -> None:
        for memory in self._memories():
            memory.reset()

    def state_dict(self) -> dict[str, Any]:
        parts = vars(self).items()
        return {k: v.state_dict() if hasattr(v, "state_dict") else v for k, v in parts}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> LabelModel:
        earlier, context = state["earlier"], state["context"]
        model = cls(state["kind"], earlier and LabelHistory(earlier), context and Context(context))
        model.classifier = Classifier.from_state_dict(state["classifier"])
        return model

    def _memories(self) -> list[LabelHistory | Context]:
        return [memory for memory in (self.earlier, self.context) if memory is not None]

    def _grow_for(self, events: Stream) -> None:
        num_nodes = int(np.maximum(events.src, events.dst).max(initial=0)) + 1
        for memory in self._memories():
            memory.grow(num_nodes)

    def _report(
        self, labels: np.ndarray, blocks: Iterable[Inputs], classes: tuple[int | str, ...]
    ) -> dict[str, Any]:
        probabilities = self.probabilities(blocks)
        return label_report(labels, probabilities, self.classifier.decide(probabilities), classes)


def ask(predictor: Predictor, asked: Stream) -> Iterator[Inputs]:
    """Inputs for events in order of time, from the predictor's present state."""
    for start in range(0, len(asked), ROWS_PER_BLOCK):
        whole = len(asked) <= ROWS_PER_BLOCK
        yield predictor.label_inputs(asked if whole else asked[start : start + ROWS_PER_BLOCK])


def after(events: Events, nodes: np.ndarray) -> Stream:
    """Asks about nodes once all of `events` have happened."""
    time = np.full(len(nodes), np.nextafter(events.time[-1], np.inf))
    return Stream(nodes, nodes, time, np.empty((len(nodes), 0)))
