import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from dgnn_fast.predictors.labels.classifier import Blend, log_softmax
from dgnn_fast.runs.archive import read_archive, write_archive
from dgnn_fast.training.classifier import BlendTrainer
from dgnn_fast.training.perceptron import Labelled
from dgnn_fast.training.trees import as_arrays, as_bins, bin_edges


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def search(x, y, cut, classes, widths, epochs):
    counts = np.bincount(y[:cut], minlength=classes)
    trainer = BlendTrainer(counts, np.ones(x.shape[1], bool), widths, epochs=epochs)
    return trainer.search(Labelled(x[:cut], y[:cut]), Labelled(x[cut:], y[cut:]))


@pytest.mark.parametrize("classes", [[0, 1], [0, 2, 3]])
def test_trees_as_arrays_answer_as_scikit_learns_and_their_effects_add_up(classes):
    x = noise(1500, 5)
    y = np.take(classes, (x[:, 0] * x[:, 1] > 0) + (x[:, 2] > 1) * (len(classes) - 2))
    edges = bin_edges(Labelled(x[:1000], y[:1000]))
    bins = as_bins(x, edges)
    booster = HistGradientBoostingClassifier(max_iter=12).fit(bins[:1000], y[:1000])
    trees = as_arrays(booster, edges, slice(None))
    logits = trees.logits(x, 4)
    # They differ by the prior alone, which is the same for every row.
    apart = logits[:, trees.classes] - booster.decision_function(bins).reshape(1500, -1)
    assert np.ptp(apart, axis=0).max() < 1e-9
    contrast = np.tile([-1.0, 1, 1, 0], (1500, 1))
    effects = trees.effects(x, contrast)
    assert np.ptp(effects.sum(axis=1) - (logits * contrast).sum(axis=1)) < 1e-9
    assert np.abs(effects[:, :2]).mean() > 3 * np.abs(effects[:, 3:]).mean()


def test_a_blend_learns_what_no_linear_map_can_and_reloads(tmp_path):
    x = noise(3000, 2)
    y = (x[:, 0] * x[:, 1] > 0).astype(int)
    blend, curve = search(x[:2500], y[:2500], 2000, 3, [2], epochs=9)
    write_archive(tmp_path / "blend", blend.state_dict())
    logits = Blend.from_state_dict(read_archive(tmp_path / "blend")).logits(x[2500:])
    np.testing.assert_array_equal(logits, blend.logits(x[2500:]))
    assert (logits.argmax(axis=1) == y[2500:]).mean() > 0.9
    assert len(curve) <= 9 and log_softmax(logits)[:, 2].max() < -9


@pytest.mark.parametrize(("telling", "kept"), [(0, 2), (2, 60)])
def test_a_blend_reads_later_inputs_only_if_validation_gains(telling, kept):
    x = noise(500, 60)
    y = (x[:, telling] > 0).astype(int)
    blend, _ = search(x, y, 80, 2, [2, 60], epochs=3)
    assert len(blend.columns) == kept
    assert (blend.logits(x).argmax(axis=1) == y).mean() > 0.8
