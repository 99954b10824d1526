import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dgnn_fast
from dgnn_fast.data import read_events
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.labels.classifier import Classifier
from dgnn_fast.predictors.labels.model import joined
from dgnn_fast.predictors.stream import predictor as stream_predictor
from dgnn_fast.settings import Settings
from dgnn_fast.training import labels
from dgnn_fast.training.classifier import fit_classifier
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
        train(each, label_delay=25)._predictor.labels.classifier for each in (events, flipped)
    ]
    for name, value in fitted[0].state_dict().items():
        assert value.equal(fitted[1].state_dict()[name])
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
    expected = offline.labels.classifier.probabilities(np.concatenate(list(map(joined, blocks))))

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
    monkeypatch.setattr(labels, "TRAINING_BYTES", 80_000)
    events = events_of(lambda frame, rng: (frame.amount > 1.5).astype(int))
    run = train(events)
    assert run.metrics["test"]["ap"] > 0.7
    prior = run._predictor.labels.classifier.log_prior.exp()[1].item()
    assert prior == pytest.approx(events.labels[:1050].mean())


def test_labels_that_cannot_be_learned_are_refused_with_the_option_to_change():
    with pytest.raises(InputError, match="one class only"):
        train(events_of(lambda frame, rng: (frame.time > 450).astype(int)))
    with pytest.raises(InputError, match="label_delay="):
        train(events_of(by_source), label_delay=1000)
    with pytest.raises(InputError, match="label_threshold="):
        train(events_of(lambda frame, rng: frame.time))
    with pytest.raises(InputError, match="node_labels="):
        train(read_events(table(by_source)[["src", "dst", "time"]]), task="node")


def test_the_classifier_learns_what_no_linear_map_can_and_reloads():
    x = np.random.default_rng(0).normal(size=(3000, 2)).astype(np.float32)
    y = (x[:, 0] * x[:, 1] > 0).astype(int)
    classifier, curve = fit_classifier(x[:2000], y[:2000], x[2000:2500], y[2000:2500], 3, epochs=9)
    probabilities = Classifier.from_state_dict(classifier.state_dict()).probabilities(x[2500:])
    assert classifier.metrics(y[2500:], probabilities)["micro_f1"] > 0.9
    assert len(curve) <= 9 and probabilities[:, 2].max() < 1e-6


@pytest.mark.parametrize(("telling", "kept"), [(0, 2), (2, 60)])
def test_the_classifier_reads_later_inputs_only_if_validation_gains(telling, kept):
    x = np.random.default_rng(0).normal(size=(500, 60)).astype(np.float32)
    y = (x[:, telling] > 0).astype(int)
    classifier, _ = fit_classifier(x[:80], y[:80], x[80:], y[80:], 2, widths=(2, 60), epochs=3)
    assert len(classifier.mean) == kept
    assert classifier.metrics(y, classifier.probabilities(x))["auc"] > 0.9
