"""Metrics for links, rankings and labels. Equal scores are ties, and a NaN score is an error."""

from __future__ import annotations

import numpy as np

from dgnn_fast.errors import InputError

RARE_CLASS_SHARE = 0.2
CURVE_POINTS = 100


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


def best_f1_threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    """The cut at which `scores > cut` has the best mean F1 over both classes."""
    true, false = _counts_at_thresholds(truth, scores)
    if len(true) == 1:
        return float(scores[0])
    errors = false + true[-1] - true
    true_negative = false[-1] - false
    f1 = true / (2 * true + errors) + true_negative / (2 * true_negative + errors)
    best = f1[:-1].argmax()
    return float(np.unique(scores)[::-1][best : best + 2].mean())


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

    With more than two classes `auc` is the mean of each against the rest. `minority_f1` is for
    the rarest class present, and so is `ap`, which is given where that class is rare.
    """
    check_scores(probabilities)
    known = labels >= 0
    predicted = (probabilities.argmax(axis=1) if predicted is None else predicted)[known]
    labels, probabilities = labels[known], probabilities[known]
    if not len(labels):
        return dict.fromkeys(["auc", "micro_f1", "macro_f1", "minority_f1", "majority_rate"])

    actual, claimed, right = (
        np.bincount(values, minlength=probabilities.shape[1])
        for values in (labels, predicted, labels[labels == predicted])
    )
    f1 = 2 * right / np.maximum(actual + claimed, 1)
    present = np.flatnonzero(actual)
    minority = present[::-1][actual[present][::-1].argmin()]
    metrics: dict[str, float | None] = {
        "auc": None,
        "micro_f1": float(right.sum() / len(labels)),
        "macro_f1": float(f1[actual + claimed > 0].mean()),
        "minority_f1": None,
        "majority_rate": float(actual.max() / len(labels)),
    }
    if len(present) > 1:
        ranked = [minority] if probabilities.shape[1] == 2 else present.tolist()
        metrics["auc"] = float(np.mean([roc_auc(labels == c, probabilities[:, c]) for c in ranked]))
        metrics["minority_f1"] = float(f1[minority])
        if actual[minority] < RARE_CLASS_SHARE * len(labels):
            metrics["ap"] = average_precision(labels == minority, probabilities[:, minority])
    return metrics
