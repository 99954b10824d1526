import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgnn_fast.data import read_events
from dgnn_fast.data.snapshots import Edges, Snapshot, Timeline, pair_ends
from dgnn_fast.errors import InputError


def events_at(time):
    src = np.arange(len(time)) % 5
    return read_events(pd.DataFrame({"src": src, "dst": src + 1, "time": time}))


@given(st.lists(st.tuples(*[st.integers(0, 5)] * 3, st.integers(-3, 3)), max_size=30))
def test_a_snapshot_sums_up_its_events(rows):
    src, dst, time, weight = np.array(rows, dtype=np.int64).reshape(-1, 4).T
    snapshot = Snapshot.of(Edges(src, dst, time * 1.0, weight * 1.0), start=0, width=10)
    counts = Counter((min(row[:2]), max(row[:2])) for row in rows)
    assert list(map(tuple, pair_ends(snapshot.keys).T)) == sorted(counts)
    assert np.array_equal(snapshot.nodes[snapshot.ends], pair_ends(snapshot.keys))
    for place, (low, high) in enumerate(sorted(counts)):
        own = [row for row in rows if {*row[:2]} == {low, high}]
        assert snapshot.count[place] == len(own)
        assert snapshot.weight[place] == sum(max(row[3], 0) for row in own)
        assert snapshot.silence[place] == pytest.approx(1 - max(row[2] for row in own) / 10)
        assert snapshot.sent[0, place] == any(row[0] == low for row in own)


def test_a_duration_keeps_to_local_midnight_and_a_number_starts_at_the_first_event():
    time = pd.date_range("2024-01-01 09:30", periods=60, freq="3h").astype(str)
    frame = pd.DataFrame({"src": 1, "dst": 2, "time": time})
    events = read_events(frame, timezone="Asia/Tokyo")
    starts, rows = Timeline.choose(events, "1d", 4).cut(events.time)
    assert events.clock.format(starts[1]).startswith("2024-01-02 00:00:00")
    assert rows[0] == slice(0, 5)
    assert Timeline.choose(events, 86400.0, 4).cut(events.time)[1][0] == slice(0, 8)


def test_fractional_widths_cut_where_they_should():
    events = events_at(np.arange(50) / 10)
    assert len(Timeline.choose(events, 0.1, 4).cut(events.time)[0]) == 50


@pytest.mark.parametrize("first", [0, 1_700_000_000])
@pytest.mark.parametrize("every", [None, 0.0, 1.0, "52w"])
@pytest.mark.usefixtures("flags_in_errors")
def test_a_bad_width_suggests_one_that_works(first, every):
    events = events_at(first + 3000 * np.arange(2000))
    with pytest.raises(InputError, match="try --every") as error:
        Timeline.choose(events, every, 6)
    Timeline.choose(events, re.search(r"try --every (\S+)", str(error.value))[1], 6)
