"""Finds a feature that alone all but gives the label away, as a later verdict on an event does."""

from __future__ import annotations

import logging

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.features import FeatureTable
from dgnn_fast.errors import InputError
from dgnn_fast.settings import LABEL_TASKS, Settings
from dgnn_fast.training.label_examples import thin_common_classes

logger = logging.getLogger(__name__)

CELLS = 1 << 21
MOST_ROWS = 20_000
LEAST_OF_A_CLASS = 10
BINS = 64
# The mean over classes of the share that the column alone gets right.
GIVEAWAY = 0.97


def check_leaks(events: Events, settings: Settings, named: bool) -> None:
    """Refuse such a column, or only say so if the user has `named` the features."""
    if settings.task not in LABEL_TASKS:
        return
    if settings.task == "node" and events.node_labels is not None:
        if events.node_features is not None:  # A node table is always the user's own choice.
            _warn(giveaways(events.node_features, events.node_labels))
    elif events.labels is not None and (found := giveaways(events.features, events.labels)):
        if named:
            return _warn(found)
        columns = events.options["features"]
        others = ",".join(name for name in columns if name not in found)
        raise InputError(
            f"{_describe(found)}. If it is filled in after the event, no live model will have it: "
            f"leave it out with --features {others!r}. If it is known at the time, say so with "
            f"--features {','.join(columns)!r}"
        )


def giveaways(features: FeatureTable, labels: np.ndarray) -> dict[str, float]:
    """The columns whose best rule on half of the rows is nearly always right on the others."""
    counts = np.bincount(labels + 1)[1:]
    rows = np.flatnonzero(np.append(counts >= LEAST_OF_A_CLASS, False)[labels])
    if not features.names or len(np.unique(labels[rows])) < 2:
        return {}
    room, rng = min(MOST_ROWS, CELLS // len(features.names)), np.random.default_rng(0)
    rows = thin_common_classes(rows, labels, max(room, 4 * LEAST_OF_A_CLASS * len(counts)), rng)
    _, classes = np.unique(labels[rows], return_inverse=True)
    half = np.empty(len(rows), int)
    half[np.argsort(classes, kind="stable")] = np.arange(len(rows)) % 2
    columns = features[rows].columns().items()
    scores = {name: _accuracy(_codes(values, classes), classes, half) for name, values in columns}
    return {name: score for name, score in scores.items() if score >= GIVEAWAY}


def _codes(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Categories, or bins that resolve every class however rare; a gap has its own."""
    if values.dtype == object:
        return np.unique(values, return_inverse=True)[1]
    groups = [np.sort(values[classes == c]) for c in range(classes.max() + 1)]
    edges = np.unique(np.concatenate([group[:: max(5, len(group) // BINS)] for group in groups]))
    return edges.searchsorted(values, "right")


def _accuracy(codes: np.ndarray, classes: np.ndarray, half: np.ndarray) -> float:
    table = np.zeros((2, codes.max() + 1, classes.max() + 1))
    np.add.at(table, (half, codes, classes), 1)
    shares = table / table.sum(axis=1, keepdims=True)
    # A value that one half lacks gets the commonest class.
    rule = (shares[::-1] + 1e-12 * np.bincount(classes)).argmax(axis=2)
    return float(np.take_along_axis(shares, rule[..., None], 2).sum() / (2 * table.shape[2]))


def _describe(found: dict[str, float]) -> str:
    return "; ".join(
        f"the column {name!r} alone gives away {score:.0%} of each class's labels"
        for name, score in found.items()
    )


def _warn(found: dict[str, float]) -> None:
    if found:
        logger.warning(f"Note: {_describe(found)}. Make sure that it is known at the event's time.")
