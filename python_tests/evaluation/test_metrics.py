import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle

from dgnn_fast.errors import InputError
from dgnn_fast.evaluation import metrics

seeds = st.integers(0, 999)


@given(seeds, st.sampled_from([1, 3, 1000]))
def test_ap_and_auc_match_scikit_learn_with_ties(seed, levels):
    rng = np.random.default_rng(seed)
    truth, scores = rng.permutation(60) < rng.integers(1, 59), rng.integers(levels, size=60) / 7
    ap = oracle.average_precision_score(truth, scores)
    assert metrics.average_precision(truth, scores) == pytest.approx(ap)
    assert metrics.roc_auc(truth, scores) == pytest.approx(oracle.roc_auc_score(truth, scores))
    curve = metrics.precision_recall(truth, scores)
    precision, recall, _ = oracle.precision_recall_curve(truth, scores)
    points = set(zip(precision, recall, strict=True))
    assert set(zip(curve["precision"], curve["recall"], strict=True)) <= points


def test_infinite_scores_tie():
    assert metrics.roc_auc(np.array([1, 0, 0]), np.array([np.inf, np.inf, -np.inf])) == 0.75


@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_ranks_match_tgb_with_ties_and_uneven_negatives(levels):
    evaluator = pytest.importorskip("tgb.linkproppred.evaluate").Evaluator("tgbl-wiki")
    rng = np.random.default_rng(0)
    scores, valid = rng.integers(levels, size=(50, 31)) / 7, rng.random((50, 30)) < 0.7
    ranks = metrics.mean_ranks(scores[:, 0], scores[:, 1:], valid)
    for row, keep, rank in zip(scores, valid, ranks, strict=True):
        theirs = evaluator.eval(
            {"y_pred_pos": row[:1], "y_pred_neg": row[1:][keep], "eval_metric": ["mrr"]}
        )
        assert (1 / rank, rank <= 10) == pytest.approx((theirs["mrr"], theirs["hits@10"]))


@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.1, 0.9], [0.5, 0.1, 0.4]])
def test_label_figures_match_scikit_learn_and_skip_unknown_labels(shares):
    rng = np.random.default_rng(0)
    labels = rng.choice(len(shares), 400, p=shares)
    scores = rng.integers(1, 4, size=(400, len(shares))) + np.eye(len(shares))[labels]
    scores /= scores.sum(axis=1, keepdims=True)
    labels[300:] = -1
    figures = metrics.label_metrics(labels, scores)
    labels, scores, rare = labels[:300], scores[:300], np.argmin(shares)
    guess = scores.argmax(axis=1)
    ranked = scores[:, 1] if len(shares) == 2 else scores
    assert figures == pytest.approx(
        {
            "auc": oracle.roc_auc_score(labels, ranked, multi_class="ovr"),
            "micro_f1": oracle.f1_score(labels, guess, average="micro"),
            "macro_f1": oracle.f1_score(labels, guess, average="macro"),
            "minority_f1": oracle.f1_score(labels == rare, guess == rare),
            "ap": oracle.average_precision_score(labels == rare, scores[:, rare]),
            "precision": oracle.precision_score(labels == rare, guess == rare),
            "recall": oracle.recall_score(labels == rare, guess == rare),
            "majority_rate": max(np.mean(labels == c) for c in range(3)),
        }
    )


def test_one_class_has_no_auc():
    assert metrics.label_metrics(np.zeros(3, dtype=int), np.full((3, 2), 0.5))["auc"] is None


def test_a_cut_is_the_best_for_f1_or_for_a_wanted_precision_or_recall():
    rng = np.random.default_rng(0)
    truth = rng.random(80) < 0.2
    scores = rng.integers(8, size=80) + 3.0 * truth
    f1 = [
        oracle.f1_score(truth, scores > cut, average="macro")
        for cut in [metrics.choose_cut(truth, scores), *np.unique(scores)]
    ]
    assert f1[0] == max(f1)
    precision, recall, _ = oracle.precision_recall_curve(truth, scores)
    flagged = scores > metrics.choose_cut(truth, scores, min_precision=0.5)
    assert oracle.recall_score(truth, flagged) == recall[precision >= 0.5].max()
    flagged = scores > metrics.choose_cut(truth, scores, min_recall=0.9)
    assert oracle.precision_score(truth, flagged) == precision[recall >= 0.9].max()


@pytest.mark.parametrize(
    "figure",
    [
        lambda scores: metrics.average_precision(np.array([1, 0]), scores),
        lambda scores: metrics.roc_auc(np.array([1, 0]), scores),
        lambda scores: metrics.mean_ranks(scores, np.zeros((2, 3))),
        lambda scores: metrics.mean_ranks(np.zeros(1), scores[None]),
        lambda scores: metrics.label_metrics(np.array([1]), scores[None]),
    ],
)
def test_nan_is_an_error(figure):
    with pytest.raises(InputError, match="NaN"):
        figure(np.array([np.nan, 0.5]))
