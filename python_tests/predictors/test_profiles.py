import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.nn import PairHistory
from dgnn_fast.predictors.stream.history import History
from dgnn_fast.predictors.stream.links import LinkScorer
from dgnn_fast.predictors.stream.profiles import MAX_DIM, EdgeProfiles, fit_projection

NODES, DIM = 4, 2


def new_reader():
    return LinkScorer(History(PairHistory(NODES, span=10), EdgeProfiles(NODES, torch.eye(DIM))))


def random_stream(seed, count=60):
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(NODES, size=(2, count))
    time = np.sort(rng.integers(15, size=count)).astype(float)
    return Stream(src, dst, time, rng.normal(size=(count, DIM)).astype(np.float32))


def all_pairs(reader, time):
    nodes = np.arange(NODES)
    queries = Queries(nodes, np.tile(nodes, (NODES, 1)), np.full(NODES, float(time)))
    return reader.features(None, queries)[..., PairHistory.dim :]


def expected(events, src, dst, now):
    def rows(ends, node, before):
        return np.flatnonzero((ends == node) & (events.time < before))

    def last(ends, node, before=now):
        return events.features[rows(ends, node, before)[-1:]].sum(axis=0)

    def average(values):
        mean = np.zeros(DIM)
        for count, value in enumerate(values, start=1):
            mean += max(0.05, 1 / count) * (value - mean)
        return mean

    arrivals = rows(events.dst, dst, now)
    leads = [
        average(last(ends, events.src[row], events.time[row]) for row in arrivals)
        for ends in (events.src, events.dst)
    ]
    sent, usual = last(events.src, src), average(events.features[arrivals])
    usually_sent = average(events.features[rows(events.src, src, now)])
    pairs = (
        (sent, leads[0]),
        (last(events.dst, src), leads[1]),
        (sent, usual),
        (usually_sent, usual),
    )
    matches = [(np.arcsinh(a @ b), np.log1p((a - b) @ (a - b))) for a, b in pairs]
    return np.concatenate([*matches, sent, leads[0], usual, last(events.dst, dst)])


@given(st.integers(0, 1000), st.integers(1, 60))
def test_profiles_match_their_definition_however_the_calls_are_cut(seed, step):
    events, reader = random_stream(seed), new_reader()
    for start in range(0, len(events), step):
        piece = events[start : start + step]
        found = reader.features(piece, Queries(piece.dst, piece.src[:, None], piece.time))
        wanted = [
            expected(events, *row) for row in zip(piece.dst, piece.src, piece.time, strict=True)
        ]
        np.testing.assert_allclose(found[:, 0, PairHistory.dim :], wanted, atol=1e-5)


def test_a_deleted_node_has_no_profile_after_that_time():
    events, reader = random_stream(0), new_reader()
    reader.advance(events)
    before = all_pairs(reader, 20)
    reader.edit("delete_nodes", 20.0, np.array([1]))
    assert np.array_equal(all_pairs(reader, 20), before) and before[1, 1].any()
    assert not all_pairs(reader, 21)[1, 1].any()


def test_bad_nodes_change_nothing():
    profiles = EdgeProfiles(NODES, torch.eye(DIM))
    src, time = torch.tensor([0, NODES]), torch.zeros(2, dtype=torch.float64)
    with pytest.raises(ValueError, match="out of range"):
        profiles.advance((src, src, time), torch.ones(2, DIM), (src[:0], src[:0, None], time[:0]))
    assert not profiles.profiles.any()


def test_wide_features_keep_their_main_direction():
    rng, events = np.random.default_rng(0), random_stream(0, 500)
    direction = np.full(100, 0.1)
    features = rng.normal(size=(500, 100)) + 5 * rng.normal(size=(500, 1)) * direction
    wide = Stream(events.src, events.dst, events.time, features.astype(np.float32))
    projection = fit_projection(wide).numpy()
    assert projection.shape == (100, MAX_DIM)
    assert np.linalg.norm(direction @ projection) > 0.95
