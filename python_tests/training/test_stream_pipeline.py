import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch

from benchmarks.accuracy import random_triplicates
from dgnn_fast.data import generate, read_events
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.nn import PairHistory
from dgnn_fast.predictors.stream import history as history_scorer
from dgnn_fast.predictors.stream.history import History
from dgnn_fast.predictors.stream.links import LinkScorer
from dgnn_fast.predictors.stream.predictor import StreamPredictor
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings
from dgnn_fast.training.stream import examples as history_examples
from dgnn_fast.training.stream.pipeline import train_stream

SMALL = {"width": 16, "epochs": 2}
CORRECTED = {**SMALL, "preset": "paper", "history": True}
HISTORY = {"model": "history", "epochs": 2}
MODELS = {
    "corrected": CORRECTED,
    "default": SMALL,
    "paper": {**SMALL, "preset": "paper"},
    "history": {"model": "history"},
    "edgebank": {"model": "edgebank"},
}


@pytest.fixture(scope="module")
def events():
    return generate.demo_stream(2000, 80)


class Run(NamedTuple):
    predictor: StreamPredictor
    metrics: dict


def train(events, hooks=None, **settings):
    return Run(*train_stream(events, Settings(**settings), hooks))


def as_stream(events):
    return Stream(events.src, events.dst, events.time, np.empty((len(events), 0), np.float32))


def final_scores(predictor, events):
    nodes = np.arange(events.num_nodes)
    time = np.full(len(nodes), events.time[-1] + 1)
    return predictor.advance(None, Queries(nodes, np.tile(nodes, (len(nodes), 1)), time))


class Checkpoints(Hooks):
    def __init__(self, interrupt_after=None):
        self.kept, self.interrupt_after = {}, interrupt_after

    def save_checkpoint(self, stage, state):
        self.kept[stage] = copy.deepcopy(state)
        if stage == self.interrupt_after:
            self.interrupt_after = None
            raise KeyboardInterrupt

    def load_checkpoint(self, stage):
        return self.kept.get(stage)


@pytest.mark.parametrize("model", MODELS)
def test_a_run_has_seen_every_event_and_survives_saving(events, model):
    run = train(events, **MODELS[model])
    assert run.metrics["baselines"]["edgebank"]["ap"] > 0.6
    scores = final_scores(run.predictor, events)
    loaded = StreamPredictor.from_state_dict(copy.deepcopy(run.predictor.state_dict()))
    np.testing.assert_allclose(final_scores(loaded, events), scores, atol=1e-5)
    loaded.reset()
    for start in range(0, len(events), 333):
        loaded.advance(as_stream(events)[start : start + 333])
    np.testing.assert_allclose(final_scores(loaded, events), scores, atol=1e-4)
    assert loaded.recent_partners(events.src[-1:])[0, 0] == events.dst[-1]


def test_history_beats_edgebank_at_both_outputs(events):
    metrics = train(events, model="history", protocol="tgb").metrics
    for figure in ("ap", "mrr"):
        assert metrics["test"][figure] > metrics["baselines"]["edgebank"][figure] + 0.05


def test_edge_profiles_tell_what_only_edge_features_tell():
    events = generate.feature_stream(3000, 60)
    alone, default = train(events, model="history"), train(events, refit=True, **CORRECTED)
    assert default.metrics["edge_features_kept"]
    assert default.metrics["test"]["ap"] > alone.metrics["test"]["ap"] + 0.05
    loaded = StreamPredictor.from_state_dict(default.predictor.state_dict())
    assert np.array_equal(final_scores(loaded, events), final_scores(default.predictor, events))


def test_features_that_are_noise_leave_the_history_head(events):
    noisy = events.to_frame().assign(
        **{f"f{i}": torch.randn(len(events)).numpy() for i in range(8)}
    )
    noisy = read_events(noisy)
    alone, default = (train(noisy, refit=False, **model) for model in (HISTORY, CORRECTED))
    assert default.metrics["edge_features_kept"] is False
    heads = (run.predictor.head.state_dict() for run in (alone, default))
    torch.testing.assert_close(*heads, rtol=0, atol=0)


def test_embeddings_are_trained_whole_and_leave_the_scores_to_history(events):
    alone = train(events, refit=False, **HISTORY)
    run = train(events, task="embed", refit=False, **CORRECTED)
    assert np.array_equal(*(final_scores(r.predictor, events) for r in (alone, run)))
    assert run.predictor.network.embed(np.arange(10)).std(axis=0).min() > 0


@pytest.mark.parametrize("protocol", ["default", "dyglib", "tgb"])
def test_random_pairs_logged_three_times_cannot_be_predicted(protocol):
    metrics = train(random_triplicates(2500), protocol=protocol, test=0.4, **SMALL).metrics
    assert metrics["test"]["auc"] == pytest.approx(0.5, abs=0.04)


def test_the_weights_do_not_depend_on_the_test_part(events):
    changed = replace(events, dst=np.append(events.dst[:-200], events.dst[-200:][::-1]))
    heads = [train(e, model="history", refit=False).predictor.head for e in (events, changed)]
    torch.testing.assert_close(*(head.state_dict() for head in heads), rtol=0, atol=0)


@pytest.mark.parametrize("stage", ["history", "dgnn-mn", "refit-history"])
def test_a_resumed_run_ends_as_an_unbroken_one(events, stage):
    hooks, settings = Checkpoints(stage), {**CORRECTED, "refit": True}
    with pytest.raises(KeyboardInterrupt):
        train(events, hooks, **settings)
    resumed, unbroken = train(events, hooks, **settings), train(events, **settings)
    assert resumed.metrics["test"] == unbroken.metrics["test"]
    assert np.array_equal(*(final_scores(run.predictor, events) for run in (resumed, unbroken)))


def test_refit_changes_the_weights_and_not_the_figures(events):
    plain, refitted = (train(events, model="history", refit=refit) for refit in (False, True))
    assert plain.metrics["test"] == refitted.metrics["test"]
    scores = [final_scores(run.predictor, events).ravel() for run in (plain, refitted)]
    assert 0.9 < np.corrcoef(scores)[0, 1] < 0.9999


@pytest.mark.parametrize(
    "setting", [{"max_pairs": 20}, {"batch_size": 100}, {"learning_rate": 1e-3}, {"epochs": 1}]
)
def test_each_setting_of_the_head_acts(events, setting):
    usual, changed = (train(events, model="history", **given) for given in ({}, setting))
    assert usual.metrics["test"]["ap"] != changed.metrics["test"]["ap"]


def test_a_long_stream_is_sampled(events, monkeypatch):
    monkeypatch.setattr(history_examples, "MAX_EVENTS", 500)
    metrics = train(events, model="history").metrics
    assert metrics["test"]["ap"] > metrics["baselines"]["edgebank"]["ap"]


def test_pieces_give_the_features_of_one_call(events, monkeypatch):
    stream = as_stream(replace(events, time=events.time // 5000))
    asked = stream[np.r_[3:40, 700:1500:3]]
    queries = Queries(asked.src, np.column_stack([asked.dst, asked.src]), asked.time)
    whole, cut = (LinkScorer(History(PairHistory(80, span=100))) for _ in range(2))
    expected = whole.features(stream, queries)
    monkeypatch.setattr(history_scorer, "PAIRS_PER_PIECE", 22)
    monkeypatch.setattr(history_scorer, "EVENTS_PER_UPDATE", 50)
    assert np.array_equal(cut.features(stream, queries), expected)
    later = Queries(queries.src, queries.dst, queries.time + stream.time[-1])
    assert np.array_equal(cut.features(None, later), whole.features(None, later))


@pytest.mark.parametrize("window", [1.0, 0.15])
def test_edgebank_remembers_the_pairs_in_its_window(events, window):
    queries = Queries(events.src, events.dst[:, None], events.time)
    logits = LinkScorer(History(PairHistory(80)), window=window).advance(as_stream(events), queries)
    pairs = list(zip(events.src, events.dst, strict=True))
    remembered = [pair in pairs[row - int(window * row) : row] for row, pair in enumerate(pairs)]
    assert (logits[:, 0] > 0).tolist() == remembered


@pytest.mark.parametrize(("file", "published"), [("CollegeMsg.txt", 76.20), ("enron.zip", 83.53)])
def test_edgebank_lands_on_its_published_figure(data_dir, file, published):
    metrics = train(read_events(data_dir / file), model="edgebank", protocol="dyglib").metrics
    assert 100 * metrics["test"]["ap"] == pytest.approx(published, abs=1)


@pytest.mark.parametrize("times", [[0, 1, 2, 3, 4, 5], [0, 0, 0, 0, 1, 2]])
def test_a_handful_of_events_trains(times):
    columns = {"src": [0, 1, 2, 0, 1, 2], "dst": [1, 2, 0, 2, 0, 1], "time": times}
    events = read_events({**columns, "amount": [3.5, 1.5, 4.5, 1.5, 5.5, 9.5]})
    assert np.isfinite(final_scores(train(events, **SMALL).predictor, events)).all()
