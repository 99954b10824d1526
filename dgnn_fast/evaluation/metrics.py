"""Metrics for links, rankings and labels. Equal scores are ties, and a NaN score is an error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dgnn_fast.errors import InputError

CURVE_POINTS = 100
LABEL_METRICS = (
    *("auc", "ap", "precision", "recall"),
    *("micro_f1", "macro_f1", "minority_f1", "majority_rate"),
)
PLOTTED = ("precision_recall", "confusion")  # Entries of a test that are for plots, not tables.


def check_scores(scores: np.ndarray) -> None:
    bad = np.count_nonzero(np.isnan(scores))
    if bad:
        raise InputError(
            f"the model gave NaN for {bad} of {np.size(scores)} scores, so no figure can be "
            "computed; if training diverged, lower --learning-rate"
        )


def _counts_at_thresholds(truth: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """True and false positives at each distinct score, from the highest down."""
    check_scores(scores)
    order = np.argsort(scores)[::-1]
    ranked = scores[order]
    last_of_tie = np.append(np.flatnonzero(ranked[1:] != ranked[:-1]), len(ranked) - 1)
    true = np.cumsum(truth[order] != 0)[last_of_tie]
    return true, last_of_tie + 1 - true


def average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    """As scikit-learn's `average_precision_score`. Needs a positive."""
    true, false = _counts_at_thresholds(truth, scores)
    return float(np.diff(true, prepend=0) @ (true / (true + false)) / true[-1])


def roc_auc(truth: np.ndarray, scores: np.ndarray) -> float:
    """As scikit-learn's `roc_auc_score`. Needs a positive and a negative."""
    true, false = _counts_at_thresholds(truth, scores)
    mean_height = true - np.diff(true, prepend=0) / 2
    return float(np.diff(false, prepend=0) @ mean_height / true[-1] / false[-1])


def precision_recall(truth: np.ndarray, scores: np.ndarray) -> dict[str, list[float]]:
    """Points of the curve, about evenly spaced in recall, for a plot."""
    true, false = _counts_at_thresholds(truth, scores)
    kept = np.unique(np.searchsorted(true, np.linspace(1, true[-1], CURVE_POINTS)))
    return {
        "recall": (true[kept] / true[-1]).tolist(),
        "precision": (true[kept] / (true[kept] + false[kept])).tolist(),
    }


def choose_cut(
    truth: np.ndarray,
    scores: np.ndarray,
    min_precision: float | None = None,
    min_recall: float | None = None,
) -> float:
    """The cut at which `scores > cut` has the best mean F1 over both classes.

    With `min_precision` it has the most recall at that precision, or else the best precision. With
    `min_recall` it has the best precision at that recall.
    """
    true, false = _counts_at_thresholds(truth, scores)
    precision, recall = true / (true + false), true / true[-1]
    if min_precision is not None:
        merit = np.where(precision >= min(min_precision, precision.max()), recall, -1)
    elif min_recall is not None:
        merit = np.where(recall >= min_recall, precision, -1)
    else:
        errors, true_negative = false + true[-1] - true, false[-1] - false
        merit = true / (2 * true + errors) + true_negative / (2 * true_negative + errors)
        if not len(merit := merit[:-1]):  # Flagging every row decides nothing.
            return float(scores[0])
    distinct, best = np.unique(scores)[::-1], merit.argmax()
    return float(np.append(distinct, distinct[-1] - 1)[best : best + 2].mean())


def rarest_class(labels: np.ndarray) -> int:
    """Of those present; the last of equals."""
    present, counts = np.unique(labels, return_counts=True)
    return int(present[::-1][counts[::-1].argmin()])


def mean_ranks(
    positive: np.ndarray, negatives: np.ndarray, valid: np.ndarray | bool = True
) -> np.ndarray:
    """The rank of each positive [n] among its valid negatives [n, k]; a tie gets the mean rank."""
    check_scores(positive)
    check_scores(negatives)
    above = np.count_nonzero((negatives > positive[:, None]) & valid, axis=1)
    level = np.count_nonzero((negatives == positive[:, None]) & valid, axis=1)
    return 1 + above + level / 2


def label_metrics(
    labels: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray | None = None
) -> dict[str, float | None]:
    """Metrics for class probabilities [n, classes]. Rows labelled -1 are left out.

    With more than two classes `auc` is the mean of each against the rest. `ap`, `precision`,
    `recall` and `minority_f1` are for the rarest class present.
    """
    check_scores(probabilities)
    known = labels >= 0
    predicted = (probabilities.argmax(axis=1) if predicted is None else predicted)[known]
    labels, probabilities = labels[known], probabilities[known]
    metrics: dict[str, float | None] = dict.fromkeys(LABEL_METRICS)
    if not len(labels):
        return metrics

    counts = confusion(labels, predicted, probabilities.shape[1])
    actual, claimed, right = counts.sum(axis=1), counts.sum(axis=0), counts.diagonal()
    f1 = 2 * right / np.maximum(actual + claimed, 1)
    metrics["micro_f1"] = float(right.sum() / len(labels))
    metrics["macro_f1"] = float(f1[actual + claimed > 0].mean())
    metrics["majority_rate"] = float(actual.max() / len(labels))
    if len(present := np.flatnonzero(actual)) > 1:
        rare = rarest_class(labels)
        ranked = [rare] if probabilities.shape[1] == 2 else present.tolist()
        metrics["auc"] = float(np.mean([roc_auc(labels == c, probabilities[:, c]) for c in ranked]))
        metrics["ap"] = average_precision(labels == rare, probabilities[:, rare])
        metrics["precision"] = float(right[rare] / max(claimed[rare], 1))
        metrics["recall"] = float(right[rare] / actual[rare])
        metrics["minority_f1"] = float(f1[rare])
    return metrics


def confusion(labels: np.ndarray, predicted: np.ndarray, num_classes: int) -> np.ndarray:
    """Counts [true class, predicted class]."""
    cells = np.bincount(labels.astype(np.int64) * num_classes + predicted, minlength=num_classes**2)
    return cells.reshape(num_classes, num_classes)


def label_report(
    labels: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray, classes: Sequence[Any]
) -> dict[str, Any]:
    """`label_metrics` for known labels, the class that `ap` is for, and the `PLOTTED` entries."""
    report: dict[str, Any] = label_metrics(labels, probabilities, predicted)
    if report["ap"] is None:
        return report
    rare, names = rarest_class(labels), list(map(str, classes))
    counts = confusion(labels, predicted, len(names))
    return report | {
        "ap_class": names[rare],
        "precision_recall": precision_recall(labels == rare, probabilities[:, rare]),
        "confusion": {"classes": names, "counts": counts.tolist()},
    }
