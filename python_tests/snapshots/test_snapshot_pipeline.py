import copy
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from dgnn_fast.data import read_events
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.clusters import cluster
from dgnn_fast.predictors.base import as_stream
from dgnn_fast.predictors.snapshots import link_ranking
from dgnn_fast.predictors.snapshots.encoder import Encoder
from dgnn_fast.predictors.snapshots.predictor import SnapshotPredictor
from dgnn_fast.runs.archive import read_archive, write_archive
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import SNAPSHOT_MODELS
from dgnn_fast.training.snapshots import links as link_training
from dgnn_fast.training.snapshots import windows
from python_tests.snapshots.graphs import GROUPS, NODES, backbone, communities, train

PAIRS = np.arange(NODES + 2), np.roll(np.arange(NODES + 2), 3)


@pytest.fixture(autouse=True)
def short_link_epochs(monkeypatch):
    monkeypatch.setattr(link_training, "STEPS_PER_EPOCH", 8)
    monkeypatch.setattr(link_training, "SAMPLE_SIZE", 256)


def weights(run):
    return torch.cat([p.detach().flatten() for p in run.encoder.model.parameters()])


def with_node_labels(frame):
    table = pd.DataFrame({"node": range(NODES), "label": np.arange(NODES) % GROUPS})
    return read_events(frame.drop(columns="label"), node_labels=table)


def test_communities_are_found_without_labels(device):
    run = train(with_node_labels(communities()), task="node", epochs=12, device=str(device))
    assert run.metrics["test"]["nmi"] > 0.9
    assert run.metrics["test"]["micro_f1"] > 0.85
    vectors = run.embed(np.arange(NODES))
    cosines = (vectors @ vectors.T)[~np.eye(NODES, dtype=bool)]
    assert run.metrics["mean_cosine"] == pytest.approx(cosines.mean(), abs=1e-5)
    assert cosines.mean() < 0.4


def test_the_published_loss_collapses():
    assert train(communities(), preset="paper", epochs=8).metrics["mean_cosine"] > 0.99


@pytest.mark.parametrize("model", SNAPSHOT_MODELS)
def test_every_weight_trains(model):
    run = train(communities(), model=model, window=None)
    fresh = Encoder.untrained(run.encoder.inputs, run.settings, torch.device("cpu"))
    for before, after in zip(fresh.model.parameters(), run.encoder.model.parameters(), strict=True):
        assert not torch.equal(before, after)


def test_lasting_links_are_predicted_with_honest_chances():
    frame = backbone(days=14, churn=0.2)
    run = train(frame, epochs=8)
    assert run.metrics["test"]["map"] > 0.7
    events = read_events(frame)
    apart = events.src != events.dst
    assert run.score(events.src[apart], events.dst[apart]).mean() == pytest.approx(0.8, abs=0.1)


def test_independent_random_snapshots_score_at_chance():
    src, dst = np.random.default_rng(0).integers(60, size=(2, 4000))
    frame = pd.DataFrame({"src": src, "dst": dst, "time": np.arange(4000) // 200})
    chance = 1 - np.exp(-2 * 200 / 60**2)
    assert train(frame, epochs=4).metrics["test"]["map"] == pytest.approx(chance, rel=0.15)


def test_the_test_part_changes_no_weight():
    frame = communities()
    changed = frame.assign(dst=frame.dst.where(frame.time < 13, frame.src + 500))
    first, second = train(frame, refit=False), train(changed, refit=False)
    assert torch.equal(weights(first), weights(second))
    torch.testing.assert_close(first.links.state_dict(), second.links.state_dict(), atol=0, rtol=0)


def test_edge_labels_follow_from_embeddings():
    run = train(communities(inside=0.8, per_day=150), task="edge", epochs=8)
    assert run.metrics["test"]["auc"] > 0.9


@pytest.mark.parametrize(("lasting", "delay", "learned"), [(1, 0, 1), (1, None, 0), (0, 0, 0)])
def test_labels_are_inputs_only_when_asked_and_never_from_the_same_snapshot(
    lasting, delay, learned
):
    """Sources stay for four days, and have one label in all or a new one each day."""
    rng, frame = np.random.default_rng(0), communities(per_day=200)
    day = frame.time.astype(int)
    frame["src"] = 100 + frame.src % 60 + 60 * (day // 4)
    frame["label"] = rng.integers(2, size=(2000, 16))[frame.src, day * (1 - lasting)]
    auc = train(frame, task="edge", label_delay=delay, epochs=6).metrics["test"]["auc"]
    assert auc > 0.9 if learned else auc < 0.7


@pytest.mark.parametrize("options", [{}, {"task": "edge", "label_delay": 0.5}])
def test_live_use_is_the_same_however_events_are_cut_or_saved(tmp_path, options):
    events = read_events(communities())
    whole = train(events[:1000], **options)
    pieces = copy.deepcopy(whole)
    whole.extend(events[1000:])
    for start, stop in [(1000, 1001), (1001, 1130), (1130, 1279), (1279, 1280)]:
        pieces.score(*PAIRS)
        part = events[start:stop]
        pieces.take(as_stream(part, pieces.edge_encoder), part.labels, None)
        write_archive(tmp_path / "run", pieces.state_dict())
        pieces = SnapshotPredictor.from_state_dict(
            read_archive(tmp_path / "run"), torch.device("cpu")
        )
    np.testing.assert_allclose(whole.score(*PAIRS), pieces.score(*PAIRS), atol=1e-6)
    np.testing.assert_array_equal(whole.embed(PAIRS[0]), pieces.embed(PAIRS[0]))
    if options:
        asked = Stream(*PAIRS, np.full(NODES + 2, 16.0), np.empty((NODES + 2, 0)))
        found = (run.labels.probabilities([run.label_inputs(asked)]) for run in (whole, pieces))
        np.testing.assert_allclose(*found, atol=1e-6)
    with pytest.raises(InputError, match="before the newest"):
        whole.extend(events[:10])


def test_a_score_never_sees_its_own_snapshot():
    events = read_events(communities())
    run, time = train(events[:1200]), np.full(NODES + 2, 15.99)
    before = run.score(*PAIRS, time)
    run.extend(events[1200:1270])
    np.testing.assert_array_equal(run.score(*PAIRS, time), before)
    assert not np.allclose(run.score(*PAIRS), before)


@pytest.mark.parametrize("options", [{}, {"task": "edge", "label_delay": 0}, {"preset": "paper"}])
def test_evaluate_repeats_the_test_or_takes_the_newer_events(options):
    events = read_events(communities())
    run = train(events[:1040], refit=False, **options)
    again = copy.deepcopy(run).retest(events[:1040], run.settings)["test"]
    whole, later = (
        copy.deepcopy(run).test_later(part, run.settings)["test"]
        for part in (events, events[1040:])
    )
    assert again == run.metrics["test"] != whole == later


def test_refit_keeps_the_test_figures_and_learns_from_the_test_part():
    frame = communities()
    changed = frame.assign(dst=frame.dst.where(frame.time < 15, frame.src))
    refitted = train(frame, refit=True)
    assert refitted.metrics["test"] == train(frame).metrics["test"]
    assert not torch.equal(weights(refitted), weights(train(changed, refit=True)))


@pytest.mark.parametrize("stop", [2, 4, 7])
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, stop):
    class Interrupted(Hooks):
        saves = 0

        def save_checkpoint(self, stage, state):
            write_archive(tmp_path / stage, state)
            self.saves += 1
            if self.saves == stop:
                raise KeyboardInterrupt

        def load_checkpoint(self, stage):
            return read_archive(tmp_path / stage) if (tmp_path / stage).exists() else None

    options, hooks = {"epochs": 3, "dropout": 0.2, "refit": True}, Interrupted()
    with pytest.raises(KeyboardInterrupt):
        train(communities(), hooks, **options)
    resumed, unbroken = train(communities(), hooks, **options), train(communities(), **options)
    assert hooks.saves == 12
    assert torch.equal(weights(resumed), weights(unbroken))
    np.testing.assert_array_equal(resumed.score(*PAIRS), unbroken.score(*PAIRS))


def test_two_ranks_match_one_process(tmp_path):
    """Nine windows an epoch, so that one rank has no share of the last step."""
    script = f"""
import torch
from dgnn_fast.runtime import ranks
from python_tests.snapshots.graphs import communities, train
with ranks.session(torch.device("cpu")):
    run = train(communities(days=14), epochs=2, dropout=0.1)
    if ranks.world_size() == 2 and ranks.is_writer():
        torch.save(run.encoder.model.state_dict(), {str(tmp_path / "weights")!r})
"""
    launch = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *launch.split(), "--no-python", sys.executable, "-c", script]
    subprocess.run(command, check=True, env=environment, timeout=180)
    alone = train(communities(days=14), epochs=2, dropout=0.1).encoder.model.state_dict()
    torch.testing.assert_close(torch.load(tmp_path / "weights"), alone, atol=1e-5, rtol=1e-4)


def test_weights_count_unless_they_are_signed():
    frame = communities().drop(columns="label")
    amount = np.random.default_rng(0).random(len(frame)) * 10

    def trained(values):
        return weights(train(read_events(frame.assign(amount=values), weight="amount")))

    assert not torch.equal(trained(amount), weights(train(frame)))
    assert torch.equal(trained(amount - 5), weights(train(frame)))


def test_empty_snapshots_change_nothing():
    frame = backbone(days=12)
    assert train(frame.assign(time=3 * frame.time)).metrics["test"] == train(frame).metrics["test"]


def test_large_graphs_are_sampled_and_say_so(monkeypatch):
    monkeypatch.setattr(link_ranking, "MAX_EXACT_NODES", 10)
    monkeypatch.setattr(link_ranking, "SAMPLED_PAIRS", 2000)
    monkeypatch.setattr(windows, "MAX_NODES", 40)
    monkeypatch.setattr(windows, "MAX_EDGES", 16)
    monkeypatch.setattr(windows, "CACHE_BYTES", 0)
    figures = train(backbone(days=12), epochs=8).metrics["test"]
    assert figures["sampled"]
    assert figures["map"] > 0.9


def test_patience_stops_early_and_keeps_the_best_weights():
    kept = []

    class Recording(Hooks):
        def save_checkpoint(self, stage, state):
            if stage == "encoder":
                kept.append(state["optimizer"]["weights"].clone())

    run = train(communities(inside=0), Recording(), epochs=200, patience=1, refit=False)
    losses = [point["validation"] for point in run.metrics["curves"]["encoder"]]
    assert len(losses) < 30 and np.argmin(losses) == len(losses) - 2
    assert torch.equal(weights(run), kept[-2])


def test_clusters_are_numbered_by_size():
    vectors = np.eye(3)[[2, 0, 0, 1, 1, 1]] * np.arange(1, 7)[:, None]
    assert cluster(vectors, 3).tolist() == [2, 1, 1, 0, 0, 0]
    with pytest.raises(InputError, match="clusters must"):
        cluster(vectors, 7)
