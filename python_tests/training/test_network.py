"""DGNN-MN's batches, scorer, steps and training."""

import copy
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from torch.testing import assert_close

from dgnn_fast.data.batches import SeenDestinations, batch_ends
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError
from dgnn_fast.models import embedding, memory_cache
from dgnn_fast.predictors.stream import cache
from dgnn_fast.predictors.stream.network import NetworkScorer
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings
from dgnn_fast.training.optimizer import FlatAdam
from dgnn_fast.training.stream import epochs as network_epochs
from dgnn_fast.training.stream.network import new_epochs, new_network, train_network
from dgnn_fast.training.stream.step import GraphedSteps, PaddedSteps, Steps
from python_tests.gpu.mock import mock_gpu

NODES, BATCH = 12, 4
SMALL = Settings(preset="paper", width=8, mails=3, neighbors=3, batch_size=BATCH, dropout=0.0)
SMALL = replace(SMALL, learning_rate=3e-3, device="cpu")


def make_stream(count=60, seed=0, long_tie=False):
    rng = np.random.default_rng(seed)
    gaps = (rng.random(count) < 0.6).astype(float)
    if long_tie:
        gaps[20:60] = 0
    ends = rng.integers(NODES, size=(2, count))
    return Stream(*ends, np.cumsum(gaps), rng.standard_normal((count, 2), np.float32))


def prepare(stream, device="cpu", **changes):
    node_features = np.random.default_rng(0).standard_normal((NODES, 3), np.float32)
    settings = replace(SMALL, device=str(device), **changes)
    scorer = new_network(stream, NODES, node_features, settings)
    return scorer, new_epochs(scorer, stream, settings)


def probes(stream):
    return Queries(stream.src, np.column_stack((stream.dst, (stream.dst + 1) % NODES)), stream.time)


def by_hand(network, stream, edit_time=None):
    """Closes each batch by the rule, event by event, on the model alone."""
    queries, logits, start = probes(stream), [], 0
    network.memory_cache = None
    with torch.no_grad():
        for row, time in enumerate(stream.time):
            edited = row and edit_time is not None and stream.time[row - 1] <= edit_time < time
            if edited or (row - start >= BATCH and time > stream.time[row - 1]):
                batch = stream[start:row]
                network.observe(*map(torch.tensor, vars(batch).values()))
                start = row
            if edited:
                network.update_nodes(torch.tensor([1]), torch.ones(1, 3), torch.tensor([edit_time]))
                network.delete_edges(torch.tensor([2, 3]), torch.tensor([4, 5]))
                network.delete_nodes(torch.tensor([0]), torch.tensor([edit_time]))
            asked = queries[row : row + 1]
            logits.append(network(torch.tensor(asked.src), torch.tensor(asked.dst))[0])
    return torch.cat(logits).numpy()


def test_batches_never_split_a_timestamp():
    assert batch_ends(np.array([0, 1, 1, 1, 2, 3, 4, 4, 5.0]), 2) == [4, 6, 8]


def test_negatives_come_from_the_destinations_seen_so_far():
    dst = np.repeat([5, 2, 9], 200)
    stream = Stream(dst, dst, np.arange(600.0), np.zeros((600, 0)))
    drawn = SeenDestinations(stream, 12, list(range(100, 601, 100))).draw(np.random.default_rng(0))
    pools = [{5}, {5}, {2}, {5, 2}, {9}, {5, 2, 9}]  # a new destination draws among the new
    assert [set(part) for part in drawn.reshape(6, -1)] == pools


@given(seed=st.integers(0, 99), cuts=st.sets(st.integers(1, 59), max_size=25), edit=st.booleans())
def test_any_cutting_peeking_and_saving_gives_the_same_scores(device, seed, cuts, edit):
    stream = make_stream(seed=seed)
    edit_time = stream.time[30] if edit else None
    wanted = by_hand(prepare(stream)[0].network, stream, edit_time)
    scorer, got = prepare(stream, device)[0], []
    for turn, (start, stop) in enumerate(pairwise([0, *sorted(cuts | {31}), 60])):
        part = stream[start:stop]
        if edit and start == 31:
            scorer.edit("update_nodes", edit_time, np.array([1]), np.ones((1, 3), np.float32))
            scorer.edit("delete_edges", edit_time, np.array([2, 3]), np.array([4, 5]))
            scorer.edit("delete_nodes", edit_time, np.array([0]))
        if (turn + seed) % 2:
            scorer.advance(None, replace(probes(part), time=part.time + 1000))
        if (turn + seed) % 3 == 0:
            scorer.embed(np.arange(NODES))
        if (turn + seed) % 5 == 0:
            scorer = NetworkScorer.from_state_dict(copy.deepcopy(scorer.state_dict()), device)
        got.append(scorer.advance(part, probes(part)))
    assert_allclose(np.concatenate(got), wanted, atol=1e-5)


@given(seed=st.integers(0, 99), row=st.integers(0, 59))
def test_events_at_or_after_a_time_change_no_score_at_that_time(device, seed, row):
    stream, other = make_stream(seed=seed), make_stream(seed=seed + 1)
    first, last = (
        np.searchsorted(stream.time, stream.time[row], side) for side in ("left", "right")
    )
    changed = copy.deepcopy(stream)
    for name in ("src", "dst", "features"):
        getattr(changed, name)[first:] = getattr(other, name)[first:]
    usual, after = (
        prepare(stream, device)[0].advance(s, probes(stream)) for s in (stream, changed)
    )
    assert_allclose(usual[:last], after[:last], atol=1e-6)
    assert row > 30 or not np.allclose(usual, after, atol=1e-6)


def test_one_event_at_a_time_through_a_small_cache_gives_the_same_scores(device, monkeypatch):
    stream = make_stream()
    monkeypatch.setattr(cache, "_ROWS", cache.MAX_IDS + 6)
    scorer, got = prepare(stream, device)[0], []
    for event in (stream[row : row + 1] for row in range(len(stream))):
        scorer.advance(None, replace(probes(event), time=event.time + 1))
        got.append(scorer.advance(None, probes(event)))
        scorer.advance(event)
    assert_allclose(np.concatenate(got), by_hand(prepare(stream)[0].network, stream), atol=1e-5)


@pytest.mark.parametrize("slots", [1, 5, 64])
@pytest.mark.parametrize("model", [{}, {"model": "tgn", "preset": "default", "mails": None}])
def test_cached_memory_changes_no_score_and_is_computed_less(monkeypatch, model, slots):
    stream, got, computed = make_stream(), [], []
    monkeypatch.setattr(memory_cache, "MOST_SLOTS", slots)
    scorer = prepare(stream, **model)[0]
    gates = scorer.network.hidden_gates if model else scorer.network.memory.gates
    gates.register_forward_hook(lambda _, __, output: computed.append(len(output)))
    for start in range(0, len(stream), 3):
        part = stream[start : start + 3]
        scorer.advance(None, replace(probes(part), time=part.time + np.arange(3) + 1000))
        got.append(scorer.advance(part, probes(part)))
    plain = prepare(stream, **model)[0].network
    assert_allclose(np.concatenate(got), by_hand(plain, stream), atol=1e-5)

    scorer.embed(np.arange(NODES))
    computed.clear()
    scorer.embed(np.arange(NODES))
    assert sum(computed) == max(NODES - slots, 0)


def test_a_copy_goes_on_by_itself():
    stream = make_stream()
    scorer, later = prepare(stream)[0], stream[30:]
    scorer.advance(stream[:30])
    assert_allclose(
        copy.deepcopy(scorer).advance(later, probes(later)), scorer.advance(later, probes(later))
    )


def test_encoding_in_pieces_changes_nothing(monkeypatch):
    stream = make_stream(90, long_tie=True)
    wanted = by_hand(prepare(stream)[0].network, stream)
    monkeypatch.setattr(embedding, "NODES_PER_PIECE", 5)
    assert_allclose(prepare(stream)[0].advance(stream, probes(stream)), wanted, atol=1e-5)


def two_epochs(device, steps=None):
    stream = make_stream(120, long_tie=True)
    _, epochs = prepare(stream, device)
    parts = epochs.network, epochs.steps.optimizer
    epochs.steps = steps(*parts, "float32", BATCH, epochs.max_rows, 2) if steps else Steps(*parts)
    offsets = np.random.default_rng(0).standard_normal((120, 2), np.float32)
    losses = [epochs.run(probes(stream).dst[:, 1], offsets) for _ in range(2)]
    state = [rows[:NODES] for part in epochs.network.states() for rows in part.rows()]
    return epochs.steps, (losses, epochs.steps.optimizer.weights, state)


def test_padded_steps_in_small_chunks_match_plain_ones(device, monkeypatch):
    _, wanted = two_epochs(device)
    monkeypatch.setattr(network_epochs, "CHUNK_VALUES", 1)
    for steps in (None, PaddedSteps):
        assert_close(two_epochs(device, steps)[1], wanted, atol=2e-4, rtol=1e-3)


@pytest.fixture(params=["mock", "cuda"] if torch.cuda.is_available() else ["mock"])
def a_gpu(request):
    return mock_gpu if request.param == "mock" else nullcontext


def test_replayed_graphs_match_plain_steps(a_gpu):
    with a_gpu():
        steps, got = two_epochs("cuda", GraphedSteps)
        assert len(steps.graphs.captured) > 1
        assert_close(got, two_epochs("cuda")[1], atol=2e-4, rtol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_training_goes_on_after_a_failed_capture(monkeypatch, caplog):
    wanted, differentiate = two_epochs("cuda")[1], FlatAdam.differentiate

    def read_on_the_host(optimizer, output, *rest):
        output.sum().item()
        return differentiate(optimizer, output, *rest)

    monkeypatch.setattr(FlatAdam, "differentiate", read_on_the_host)
    assert_close(two_epochs("cuda", GraphedSteps)[1], wanted, atol=2e-4, rtol=1e-3)
    assert caplog.text.count("could not capture") == 1
    assert torch.rand(1, device="cuda") < 1


def trained(figures, device="cpu", **changes):
    stream, weights, remaining = make_stream(), [], iter(figures)

    def validate(scorer):
        weights.append(scorer.network.norm.weight.detach().clone())
        return next(remaining)

    settings = replace(SMALL, patience=2, device=str(device), **changes)
    scorer = new_network(stream, NODES, None, settings)
    return scorer, train_network(scorer, stream, settings, Hooks(), validate), weights


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_training_stops_early_and_keeps_the_best_weights(device, precision):
    if (str(device), precision) == ("cpu", "bfloat16"):
        with pytest.raises(InputError, match="is for a GPU"):
            trained([], device, precision=precision)
        return
    scorer, log, weights = trained([0.5, 0.5, 0.7, 0.7, 0.6, 0.7, 0.9], device, precision=precision)
    assert (log["epochs"], log["best_epoch"]) == (4, 2)
    assert log["curve"][-1]["loss"] < log["curve"][0]["loss"]
    assert torch.equal(scorer.network.norm.weight, weights[2])


def test_a_gain_that_a_replay_does_not_keep_slows_the_rate_and_is_not_chosen():
    """An epoch that beats the best is validated twice: on training's state, and after a replay."""
    scorer, log, weights = trained([0.8, 0.8, *[0.9, 0.6] * 3, 0.7, 0.7])
    assert (log["epochs"], log["best_epoch"]) == (6, 1)
    assert log["curve"][-1]["rate"] == pytest.approx(SMALL.learning_rate * 0.7**3)
    assert torch.equal(scorer.network.norm.weight, weights[0])
