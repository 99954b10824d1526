"""The label task: fits a classifier on a frozen predictor, of a stream or of snapshots."""

from __future__ import annotations

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.splits import Split, split_by_node
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.base import Predictor
from dgnn_fast.predictors.labels.classifier import MAX_CLASSES, Classifier
from dgnn_fast.predictors.labels.history import LabelHistory
from dgnn_fast.predictors.labels.model import LabelModel, after, ask, joined
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings
from dgnn_fast.training.classifier import fit_classifier

TRAINING_BYTES = 256 << 20
MAX_PAIR_SLOTS = 1 << 22


class LabelTask:
    """Made before any training, so that labels which cannot be learnt are refused at once.

    `starts` has the times at which validation and the test begin. A row counts only if its label is
    known when the next part does.
    """

    def __init__(
        self, events: Events, settings: Settings, split: Split, starts: list[float]
    ) -> None:
        self.events, self.settings, self.split = events, settings, split
        self.kind, self.delay = settings.task, events.clock.duration(settings.label_delay or 0)
        if settings.task == "node" and events.node_labels is not None:
            if settings.label_delay is not None:
                raise InputError("fixed node labels are never inputs; leave out --label-delay")
            self.kind, self.labels, self.classes = "fixed", events.node_labels, events.node_classes
            parts = split_by_node(self.labels, settings.validation, settings.test, settings.seed)
        elif events.labels is None:
            other = ", or give --node-labels FILE" if settings.task == "node" else ""
            raise InputError(f"--task {self.kind} needs labels: name a column with --label{other}")
        else:
            self.labels, self.classes = events.labels, events.classes
            cuts = [*starts, np.inf, np.inf]
            parts = tuple(map(self._known, (split.train, split.validation, split.test), cuts))  # type: ignore[assignment]
        self.train, self.validation, self.test = parts
        _check_classes(self.labels[self.train], len(self.classes))

    def fit(self, predictor: Predictor, hooks: Hooks, end: int) -> list[dict[str, float]]:
        """Give the predictor its labels, and return the curve. It ends having seen `end` rows."""
        events, settings, labels, classes = self.events, self.settings, self.labels, self.classes
        earlier = None
        if settings.label_delay is not None:
            slots = min(MAX_PAIR_SLOTS, max(1 << 14, 4 * len(events)))
            earlier = LabelHistory(events.num_nodes, len(classes), self.delay, slots)
        predictor.labels = model = LabelModel(self.kind, earlier, Classifier(1, 1, 0))

        predictor.reset()
        first = next(predictor.walk_labelled(events[:1], np.arange(1))) if not model.fixed else None
        predictor.reset()
        if first is None:
            predictor.extend(events[:end])
            first = predictor.label_inputs(after(events, self.train[:1]))
        widths = np.cumsum([sum(part.shape[1] for part in group) for group in first]).tolist()
        room, rng = TRAINING_BYTES // (4 * widths[-1]), np.random.default_rng(settings.seed)
        train = _thin_common_classes(self.train, labels[self.train], room, rng)
        validation = np.sort(rng.permutation(self.validation)[: room // 2])

        rows = np.union1d(train, validation)
        blocks = (
            ask(predictor, after(events, rows))
            if model.fixed
            else predictor.walk_labelled(events[:end], rows)
        )
        x, filled = np.empty((len(rows), widths[-1]), dtype=np.float32), 0
        for block in map(joined, blocks):
            x[filled : filled + len(block)] = block
            filled += len(block)
            hooks.progress("label inputs", filled, len(rows))
        x_train, x_validation = (x[np.searchsorted(rows, part)] for part in (train, validation))
        del x
        model.classifier, curve = fit_classifier(
            x_train,
            labels[train],
            x_validation,
            labels[validation],
            len(classes),
            widths=widths,
            class_counts=np.bincount(labels[self.train], minlength=len(classes)),
            seed=settings.seed,
            epochs=settings.epochs,
            hooks=hooks,
        )
        return curve

    @property
    def seen_before_test(self) -> int:
        """Fixed labels are split by node, so their inputs may read every event."""
        return self.split.end if self.kind == "fixed" else self.split.validation_end

    def _known(self, part: slice, cut: float) -> np.ndarray:
        rows = part.start + np.flatnonzero(self.labels[part] >= 0)
        return rows[self.events.time[rows] + self.delay < cut]


def _check_classes(labels: np.ndarray, num_classes: int) -> None:
    if num_classes > MAX_CLASSES:
        raise InputError(
            f"the labels have {num_classes:,} classes and the limit is {MAX_CLASSES}; "
            "--label-threshold turns a number into two classes"
        )
    if (found := len(np.unique(labels))) < 2:
        raise InputError(
            f"the training part has {'labels of one class only' if found else 'no label'}, and a "
            "classifier needs two classes; check --label, --label-threshold and --label-delay"
        )


def _thin_common_classes(
    rows: np.ndarray, labels: np.ndarray, room: int, rng: np.random.Generator
) -> np.ndarray:
    """At most `room` of the rows, in order, taken from the classes in turn."""
    if len(rows) <= room:
        return np.sort(rows)
    counts, kept = np.bincount(labels), []
    for done, label in enumerate(np.argsort(counts)):
        share = min(counts[label], room // (len(counts) - done))
        kept.append(rng.choice(rows[labels == label], share, replace=False))
        room -= share
    return np.sort(np.concatenate(kept))
