"""Which labels a task learns, for streams and snapshots alike."""

from __future__ import annotations

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.splits import Split, split_by_node
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.labels.history import LabelHistory
from dgnn_fast.settings import Settings

MAX_PAIR_SLOTS = 1 << 22

Parts = tuple[np.ndarray, np.ndarray, np.ndarray]


def label_kind(events: Events, settings: Settings) -> str:
    """`edge`, `node` for a source's label at each event, or `fixed` for one label a node."""
    if settings.task != "node" or events.node_labels is None:
        return settings.task
    if settings.label_delay is not None:
        raise InputError("fixed node labels are never inputs; leave out --label-delay")
    return "fixed"


def labels_of(events: Events, settings: Settings) -> tuple[np.ndarray, int]:
    if settings.task == "node" and events.node_labels is not None:
        return events.node_labels, len(events.node_classes)
    if events.labels is None:
        other = ", or give --node-labels FILE" if settings.task == "node" else ""
        raise InputError(f"--task {settings.task} needs labels: name a column with --label{other}")
    return events.labels, len(events.classes)


def label_parts(events: Events, settings: Settings, split: Split, starts: np.ndarray) -> Parts:
    """The labelled nodes, or rows, for training, validation and test.

    A row counts only if its label is known when the next part starts. `starts` has the times at
    which validation and the test do, where they exist.
    """
    labels = labels_of(events, settings)[0]
    if label_kind(events, settings) == "fixed":
        return split_by_node(labels, settings.validation, settings.test, settings.seed)
    delay = events.clock.duration(settings.label_delay or 0)

    def known(part: slice, cut: float) -> np.ndarray:
        rows = part.start + np.flatnonzero(labels[part] >= 0)
        return rows[events.time[rows] + delay < cut]

    cuts = [*starts, np.inf, np.inf]
    return known(split.train, cuts[0]), known(split.validation, cuts[1]), known(split.test, np.inf)


def earlier_labels(events: Events, settings: Settings) -> LabelHistory | None:
    """An empty history of labels, if `--label-delay` makes them inputs."""
    if settings.label_delay is None:
        return None
    delay = events.clock.duration(settings.label_delay)
    slots = min(MAX_PAIR_SLOTS, max(1 << 14, 4 * len(events)))
    return LabelHistory(events.num_nodes, labels_of(events, settings)[1], delay, slots)


def thin_common_classes(
    rows: np.ndarray, labels: np.ndarray, room: int, rng: np.random.Generator
) -> np.ndarray:
    """At most `room` of the rows, in order, taken from the classes in turn."""
    if len(rows) <= room:
        return rows
    counts, kept = np.bincount(labels), []
    for done, label in enumerate(np.argsort(counts)):
        share = min(counts[label], room // (len(counts) - done))
        kept.append(rng.choice(rows[labels == label], share, replace=False))
        room -= share
    return np.sort(np.concatenate(kept))
