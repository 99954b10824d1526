import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgnn_fast.data.stream import Stream
from dgnn_fast.predictors.labels.history import LabelHistory


def make(seed):
    rng = np.random.default_rng(seed)
    src, dst = rng.integers(5, size=(2, 60))
    time = np.sort(rng.integers(20, size=60)).astype(float)
    return Stream(src, dst, time, np.empty((60, 0))), rng.integers(-1, 3, size=60)


def replayed(stream, labels, delay, step, pair_slots):
    history, rows = LabelHistory(0, 3, delay, pair_slots), []
    for start in range(0, len(stream), step):
        piece = stream[start : start + step]
        history.grow(5)
        history.add(piece, labels[start : start + step])
        rows.append(history.features(piece.src, piece.dst, piece.time))
        history.settle(piece.time[-1])
        history = LabelHistory.from_state_dict(history.state_dict())
    return np.concatenate(rows)


@given(st.integers(0, 999), st.sampled_from([0, 2.5, 3]), st.sampled_from([1, 7, 60]))
def test_features_are_those_of_the_labels_known_strictly_before(seed, delay, step):
    stream, labels = make(seed)
    features = replayed(stream, labels, delay, step, 1 << 10).reshape(60, 7, 2, 3)
    for i, ends in enumerate(zip(stream.src, stream.dst, strict=True)):
        known = (labels >= 0) & (stream.time + delay < stream.time[i])
        for side, node in enumerate(ends):
            expected = []
            for column in (stream.src, stream.dst):
                own = labels[known & (column == node)]
                counts = np.bincount(own, minlength=3)
                latest = np.bincount(own[-1:], minlength=3)
                expected += [np.log1p(counts), counts / (len(own) + 1), latest]
            pair = labels[known & (stream.src == node) & (stream.dst == ends[1 - side])]
            expected.append(np.bincount(pair[-1:], minlength=3))
            assert features[i, :, side] == pytest.approx(np.array(expected))


def test_displacement_in_a_full_pair_table_does_not_depend_on_the_calls():
    stream, labels = make(0)
    whole = replayed(stream, labels, 0, 60, 4)
    np.testing.assert_array_equal(whole, replayed(stream, labels, 0, 1, 4))
    roomy = replayed(stream, labels, 0, 60, 1 << 10)
    assert (whole <= roomy).all() and (whole < roomy).any()
