import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgnn_fast.data.splits import Split, hold_out_nodes, split_by_node, split_by_time
from dgnn_fast.errors import InputError


def test_events_at_a_quantile_go_to_the_earlier_part():
    time = np.sort(np.random.default_rng(0).integers(40, size=1000)).astype(float)
    first, second = np.quantile(time, [0.7, 0.85])
    assert split_by_time(time) == Split((time <= first).sum(), (time <= second).sum(), 1000)


@given(st.lists(st.sampled_from([1, 2, 500]), min_size=3, max_size=8), st.sampled_from([0, 0.15]))
def test_huge_ties_are_never_cut_and_leave_no_part_empty(sizes, test):
    time = np.repeat(np.arange(len(sizes), dtype=float), sizes)
    split = split_by_time(time, 0.15, test)
    assert 0 < split.train_end < split.validation_end
    assert (split.validation_end < split.end) == (test > 0)
    for cut in {split.train_end, split.validation_end} - {len(time)}:
        assert time[cut - 1] < time[cut]


def test_two_times_suggest_no_test_part():
    with pytest.raises(InputError, match="test=0"):
        split_by_time(np.array([0.0, 0, 1, 1]))


def test_nodes_are_split_within_each_class_and_unknown_ones_left_out():
    labels = np.random.default_rng(0).permutation(np.repeat([-1, 0, 1, 2], [50, 200, 40, 1]))
    parts = split_by_node(labels)
    assert sorted(np.concatenate(parts)) == list(np.flatnonzero(labels >= 0))
    counts = [np.bincount(labels[part], minlength=3).tolist() for part in parts]
    assert counts == [[140, 28, 1], [30, 6, 0], [30, 6, 0]]
    assert not len(split_by_node(labels, test=0)[2])


def test_a_tenth_of_all_nodes_is_held_out_from_those_active_later():
    rng = np.random.default_rng(0)
    src, dst = rng.integers(100, size=(2, 5000))
    src[3500:] %= 30
    dst[3500:] %= 30
    rows = hold_out_nodes(src, dst, 120, Split(3500, 4000, 5000), rng)
    gone = set(range(100)) - set(src[rows]) - set(dst[rows])
    assert len(gone) == 10 and max(gone) < 30
    assert list(rows) == [i for i in range(3500) if not {src[i], dst[i]} & gone]
