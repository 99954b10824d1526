"""The benchmarks reach into the package, so each one's core runs here on a small stream."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from benchmarks import ablations, accuracy, ahead, labels, next_item, ranks, snapshot_accuracy
from benchmarks.workloads import DefaultNetwork, Ours
from dgnn_fast import read_events
from dgnn_fast.data import generate
from python_tests.serving.small_runs import messages

EVENTS = generate.demo_stream(events=1200, nodes=60)
PROTOCOL = next_item.protocol_of(EVENTS, 0)
SCRIPTS = sorted(path.stem for path in Path(accuracy.__file__).parent.glob("*.py"))


@pytest.mark.parametrize("name", SCRIPTS)
def test_every_benchmark_imports(monkeypatch, tmp_path, name):
    pytest.importorskip("torch_geometric")
    monkeypatch.setenv("DGNN_FAST_DATA", str(tmp_path))
    assert import_module(f"benchmarks.{name}").__doc__


def test_stream_accuracy(monkeypatch):
    monkeypatch.setattr(accuracy, "load", lambda _: EVENTS)
    _, _, *figures, _ = accuracy.row("small", "ap", 1, epochs=1)
    assert all(60 < float(figure.split()[0]) <= 100 for figure in figures)


@pytest.mark.parametrize("variant", ablations.VARIANTS)
def test_ablations(variant):
    assert ablations.on_validation(EVENTS, 0, 5, *ablations.VARIANTS[variant])["ap"] > 0.6


def test_the_peers_for_streams():
    assert 0 < next_item.transitions(EVENTS, 0)[0]["mrr"] < 1
    assert ahead.trees(EVENTS, 0) > 0.6


def test_snapshot_accuracy(monkeypatch):
    monkeypatch.setattr(snapshot_accuracy, "load", lambda _: EVENTS)
    figures = snapshot_accuracy.PARTS["uci"](model="gcn", every="8h", epochs=1, width=8)
    assert len(figures) == 3 and all(0 < value < 1 for value in figures.values())


def test_label_accuracy():
    events = read_events(messages(), features="amount")
    (ours,) = labels.our_figures(events, "history", {"task": "edge", "epochs": 1}, [0])
    (trees,) = labels.tree_figures(events, None, [0])
    assert ours["auc"] > 0.9 and trees["auc"] > 0.9


@pytest.mark.parametrize("system", [Ours, DefaultNetwork])
def test_a_timed_epoch_learns(system):
    options = {"preset": "paper"} if system is Ours else {}
    timed = system(PROTOCOL.train, PROTOCOL.num_nodes, device="cpu", **options)
    timed.train_epoch()
    assert np.abs(timed.scorer.embed(PROTOCOL.train.src[:5])).sum() > 0


def test_a_timed_epoch_on_snapshots():
    trainer = ranks.snapshot_trainer(EVENTS, width=30_000, batch_size=2)
    assert np.isfinite(trainer.epoch(0))
