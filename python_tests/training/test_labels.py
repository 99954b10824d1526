import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dgnn_fast
from dgnn_fast.data import read_events
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.stream import predictor as stream_predictor
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings
from dgnn_fast.training import labels
from dgnn_fast.training.stream.pipeline import _label_task

COUNT, NODES = 1500, 90


def table(label):
    """Nodes meet within three groups; `label` is made from the table and a generator."""
    rng = np.random.default_rng(0)
    src = rng.integers(NODES, size=COUNT)
    dst = (src + 3 * rng.integers(1, NODES // 3, size=COUNT)) % NODES
    frame = pd.DataFrame({"src": src, "dst": dst, "time": np.arange(COUNT) // 3})
    frame["amount"] = rng.normal(size=COUNT)
    return frame.assign(label=label(frame, rng))


def events_of(label):
    return read_events(table(label), label="label", features="amount")


def by_source(frame, rng):
    return rng.integers(2, size=NODES)[frame.src]


def train(events, **settings):
    return dgnn_fast.fit(events, **{"model": "history", "task": "edge", "epochs": 4, **settings})


def test_three_classes_are_read_from_an_events_own_features_and_unknown_is_no_class():
    def sizes(frame, rng):
        names = np.array(["low", "middle", "high"])[np.digitize(frame.amount, [-0.5, 0.5])]
        return np.where(rng.random(COUNT) < 0.3, "unknown", names)

    test = train(events_of(sizes)).metrics["test"]
    assert test["macro_f1"] > 0.9 and test["majority_rate"] < 0.5


def test_earlier_labels_help_only_once_they_are_known():
    events = events_of(by_source)
    auc = [train(events, label_delay=d).metrics["test"]["auc"] for d in (None, 0)]
    assert auc[1] > 0.97 > auc[0] + 0.1


def test_a_label_never_reaches_its_own_time():
    frame = table(lambda frame, rng: rng.integers(2, size=COUNT))
    events = read_events(frame.loc[frame.index.repeat(3)], label="label", features="amount")
    test = train(events, task="node", label_delay=0).metrics["test"]
    assert test["auc"] == pytest.approx(0.5, abs=0.1)


def test_training_uses_no_label_that_is_unknown_at_its_cut():
    events = events_of(by_source)
    flipped = replace(events, labels=np.where(events.time >= 400, 1 - events.labels, events.labels))
    fitted = [
        train(each, label_delay=25, refit=False)._predictor.labels for each in (events, flipped)
    ]
    x = np.random.default_rng(0).normal(size=(50, 300)).astype(np.float32)
    np.testing.assert_array_equal(*(model.classifier.fresh.logits(x) for model in fitted))
    train_rows = _label_task(events, Settings(task="edge", label_delay=25)).train
    assert events.time[train_rows].max() == 324


@pytest.mark.parametrize("settings", [{"task": "node"}, {"task": "edge", "preset": "paper"}])
def test_live_classification_equals_evaluation_across_calls_and_a_save(settings, monkeypatch):
    monkeypatch.setattr(stream_predictor, "ROWS_PER_BLOCK", 40)
    frame = table(by_source)
    options = {"width": 8, "epochs": 1, "label_delay": 2, "features": "amount"}
    model = dgnn_fast.fit(frame[:1400], **options, **settings)
    offline = copy.deepcopy(model)._predictor
    blocks = offline.walk_labelled(model.read(frame[1400:]), np.arange(100))
    expected = offline.labels.probabilities(blocks)

    assert model.evaluate(frame[:1400])["test"] == pytest.approx(model.metrics["test"], abs=1e-3)
    for row, wanted in zip(frame[1400:].itertuples(), expected, strict=True):
        event = row.src, row.dst, row.time, [row.amount]
        assert model.classify(*event)[0] == pytest.approx(wanted, abs=1e-4)
        model.observe(*event, labels=row.label)
        model = copy.deepcopy(model) if row.Index % 9 == 0 else model


@pytest.mark.parametrize("follows_groups", [True, False])
def test_fixed_labels_are_learned_from_partners_and_never_memorised(follows_groups, tmp_path):
    ids = np.arange(NODES)
    classes = ids % 3 if follows_groups else np.random.default_rng(0).permutation(ids % 3)
    pd.DataFrame({"node": ids, "label": classes}).to_csv(tmp_path / "labels.csv", index=False)
    frame = table(by_source)[["src", "dst", "time"]]
    events = read_events(frame, node_labels=str(tmp_path / "labels.csv"))
    run = train(events, task="node", test=0.3)
    assert run._predictor.labels.fixed
    f1 = run.metrics["test"]["micro_f1"]
    assert f1 > 0.9 if follows_groups else f1 < 0.6
    with pytest.raises(InputError, match="never inputs"):
        train(events, task="node", label_delay=0)


def test_thinning_keeps_the_rare_class_and_the_true_frequencies(monkeypatch):
    monkeypatch.setattr(labels, "TRAINING_BYTES", 160_000)
    events = events_of(lambda frame, rng: (frame.amount > 1.5).astype(int))
    run = train(events)
    assert run.metrics["test"]["ap"] > 0.7
    chance = run.classify_events(events)[1050:, 1]
    assert chance.mean() == pytest.approx(events.labels[1050:].mean(), rel=0.3)


def test_labels_that_cannot_be_learned_are_refused_with_the_option_to_change():
    with pytest.raises(InputError, match="one class only"):
        train(events_of(lambda frame, rng: (frame.time > 450).astype(int)))
    with pytest.raises(InputError, match="label_delay="):
        train(events_of(by_source), label_delay=1000)
    with pytest.raises(InputError, match="label_threshold="):
        train(events_of(lambda frame, rng: frame.time))
    with pytest.raises(InputError, match="node_labels="):
        train(read_events(table(by_source)[["src", "dst", "time"]]), task="node")


@pytest.mark.parametrize("options", [{}, {"model": "gcn", "every": 25, "width": 4}])
def test_a_refit_learns_a_category_that_only_the_newest_labels_show(options, monkeypatch):
    frame = table(lambda frame, rng: rng.random(COUNT) < 0.05)
    new = (frame.index > 0.87 * COUNT) & (frame.index % 3 == 0)
    frame["channel"] = np.where(new, "crypto", np.where(frame.amount > 0, "web", "app"))
    events = read_events(frame.assign(label=(frame.label | new) * 1), features="channel")

    def chance(model):
        return model.classify(np.arange(9), 10, model.now, {"channel": ["crypto"] * 9})[:, 1].mean()

    tested = train(events, epochs=2, refit=False, **options)
    assert chance(tested) < 0.3 and chance(train(events, epochs=2, refit=True, **options)) > 0.7
    monkeypatch.delattr(labels.BlendTrainer, "search")
    predictor = tested._predictor
    _label_task(events, tested.settings).fit(predictor, Hooks(), COUNT, predictor.labels)
    assert chance(tested) > 0.7
