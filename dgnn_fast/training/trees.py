"""Grows boosted trees with scikit-learn, and takes them out as plain arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from dgnn_fast.predictors.labels.classifier import log_softmax
from dgnn_fast.predictors.labels.trees import Trees
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.training.label_examples import thin_common_classes
from dgnn_fast.training.perceptron import Labelled

ROUNDS_PER_EPOCH = 10
ROUNDS_PER_STEP = 50  # Each step sorts the inputs into bins again, so it is not shorter.
MOST_TREES = 1000
SHAPE: dict[str, Any] = {
    "learning_rate": 0.06,
    "max_depth": 6,
    "max_leaf_nodes": 16,
    "l2_regularization": 1.0,
    "max_features": 0.3,
}
LEAF_SHARE, LEAF_ROWS = 0.002, (20, 100)  # The fewest rows in a leaf.
EDGES, ROWS_FOR_EDGES = 254, (4000, 20_000)
# Edges lie halfway between multiples of this, so that rounding errors cross none.
GRID = 2.0**-10


def grow_trees(
    train: Labelled,
    validation: Labelled | None,
    num_classes: int,
    rounds: int,
    seed: int,
    hooks: Hooks,
) -> Trees:
    """At most so many `rounds`: with `validation`, as many as lower its balanced loss."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    leaf = int(np.clip(len(train.y) * LEAF_SHARE, *LEAF_ROWS))
    booster = HistGradientBoostingClassifier(
        early_stopping=False, warm_start=True, random_state=seed, min_samples_leaf=leaf
    ).set_params(**SHAPE)
    classes = len(np.unique(train.y))
    edges, rounds = bin_edges(train), min(rounds, MOST_TREES // classes)
    x = as_bins(train.x, edges)
    if validation is None:
        return as_arrays(booster.set_params(max_iter=rounds).fit(x, train.y), edges, slice(None))

    best, least, done = 1, np.inf, 0
    prior = np.maximum(np.bincount(train.y, minlength=num_classes), 1e-9)
    weights = (prior / np.maximum(np.bincount(validation.y, minlength=num_classes), 1))[
        validation.y
    ]
    logits: Any = 0
    while done < min(rounds, best + ROUNDS_PER_STEP // 2):
        start, done = done, min(rounds, done + ROUNDS_PER_STEP)
        booster.set_params(max_iter=done).fit(x, train.y)
        for first in range(start, done, ROUNDS_PER_EPOCH):
            last = min(done, first + ROUNDS_PER_EPOCH)
            logits += as_arrays(booster, edges, slice(first, last)).logits(
                validation.x, num_classes
            )
            chances = log_softmax(logits + np.log(prior))
            if (loss := -chances[np.arange(len(weights)), validation.y] @ weights) < least:
                best, least = last, loss
        hooks.progress("trees", done, rounds)
    hooks.progress("trees", rounds, rounds)
    return as_arrays(booster, edges, slice(best))


def bin_edges(train: Labelled) -> np.ndarray:
    """[columns, EDGES]: quantiles with the classes evened out, as a rare one may lie in a tail."""
    counts, rng = np.unique(train.y, return_counts=True)[1], np.random.default_rng(0)
    room = int(np.clip(len(counts) * counts.min(), *ROWS_FOR_EDGES))
    ordered = np.sort(train.x[thin_common_classes(np.arange(len(train.y)), train.y, room, rng)].T)
    places = np.linspace(0, ordered.shape[1] - 1, EDGES + 1).astype(int)[:-1]
    return ((np.round(ordered[:, places] / GRID) + 0.5) * GRID).astype(np.float32)


def as_bins(x: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many of its column's edges lie below each input."""
    return np.array(list(map(np.searchsorted, edges, x.T)), np.float64).T


def as_arrays(booster: Any, edges: np.ndarray, rounds: slice) -> Trees:
    """Some rounds of a booster that was fitted on bins. Their logits lack the classes' prior."""
    grown = booster._predictors[rounds]  # scikit-learn has no public view of its trees.
    tables = [tree.nodes for trees in grown for tree in trees]
    sizes = [len(table) for table in tables]
    nodes, roots = np.concatenate(tables), np.cumsum([0, *sizes[:-1]])
    leaf, depth = nodes["is_leaf"].astype(bool), int(nodes["depth"].max())
    children = np.stack((nodes["left"], nodes["right"]), axis=1) + roots.repeat(sizes)[:, None]
    children[leaf] = np.flatnonzero(leaf)[:, None]
    value, counts = nodes["value"], nodes["count"][children]
    for _ in range(depth):
        value = np.where(leaf, value, np.average(value[children], axis=1, weights=counts))
    column = np.where(leaf, 0, nodes["feature_idx"]).astype(np.int64)
    return Trees(
        roots.reshape(len(grown), -1),
        column,
        edges[column, np.where(leaf, 0, nodes["num_threshold"]).astype(int)],
        children.ravel(),
        value,
        booster.classes_[-len(grown[0]) :].astype(np.int64),
        depth,
    )
