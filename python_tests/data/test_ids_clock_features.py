"""The conversions that live calls make, and the encoding of features."""

import json
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dgnn_fast.data import (
    Clock,
    FeatureEncoder,
    FeatureTable,
    NodeIds,
    encoder,
    features,
    read_events,
)
from dgnn_fast.errors import InputError

ROWS = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 5)), min_size=1)


@given(ROWS, st.booleans())
def test_nodes_are_numbered_as_they_appear_in_time(rows, bipartite):
    events = read_events(pd.DataFrame(rows, columns=["src", "dst", "t"]), bipartite=bipartite)
    rows, seen = sorted(rows, key=lambda row: row[2]), {}
    expected = [
        [seen.setdefault(key, len(seen)) for key in ((src, False), (dst, bipartite))]
        for src, dst, _ in rows
    ]
    assert np.stack([events.src, events.dst], axis=1).tolist() == expected
    live = NodeIds(bipartite).add_pairs([row[0] for row in rows], [row[1] for row in rows])
    assert np.stack(live, axis=1).tolist() == expected
    restored = NodeIds.from_state_dict(events.ids.state_dict())
    assert list(zip(restored.names(), restored.is_destination(), strict=True)) == list(seen)


def test_ids_convert_without_loss_and_all_or_nothing():
    ids = NodeIds()
    assert ids.add([7, "7", 7.0, np.int32(8), 2**70]).tolist() == [0, 0, 0, 1, 2]
    for bad in ("007", "bob", 1.5, 2.0**60, None, True, float("nan"), np.float32(2**25), [1]):
        with pytest.raises(InputError, match="row 1, dst"):
            ids.add_pairs([50, 51], [52, bad])
    assert ids.lookup([8, 50]).tolist() == [1, -1]
    ids.truncate(1)
    assert ids.lookup([7, 8]).tolist() == [0, -1]
    text = NodeIds(text=(True, True))
    assert text.add(["007", 7, " 7"]).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    "time",
    [
        1719835200,
        "1719835200",
        "2024-07-01 14:00",
        "2024-07-01T12:00:00Z",
        "01/07/2024 14:00",
        datetime(2024, 7, 1, 14),
        datetime(2024, 7, 1, 21, tzinfo=ZoneInfo("Asia/Tokyo")),
        pd.Timestamp("2024-07-01 12:00", tz="UTC"),
        np.datetime64("2024-07-01T14:00", "ns"),
    ],
)
def test_every_spelling_of_a_time_agrees(time):
    clock = Clock(1719835100, True, "s", "Europe/Paris", "%d/%m/%Y %H:%M")
    assert clock.offsets(time).tolist() == [100]
    for many in ([time] * 20, pd.Series([time] * 20)):
        assert clock.offsets(many).tolist() == [100] * 20


@given(st.lists(st.integers(10**18, 10**18 + 10**17), min_size=9, max_size=12), st.booleans())
def test_live_times_equal_the_files_bit_for_bit(times, dates):
    column = pd.to_datetime(sorted(times)) if dates else np.sort(times)
    events = read_events({"src": [1] * len(times), "dst": [2] * len(times), "time": column})
    clock = Clock.from_state_dict(json.loads(json.dumps(events.clock.state_dict())))
    assert clock.offsets(column).tolist() == events.time.tolist()
    assert [clock.offsets(time)[0] for time in column] == events.time.tolist()


@pytest.mark.parametrize(
    ("clock", "bad"),
    [
        (Clock(), float("nan")),
        (Clock(), None),
        (Clock(), "soon"),
        (Clock(), date(2024, 1, 1)),
        (Clock(), np.float32(1.7e9)),
        (Clock(10**9, True), pd.NaT),
        (Clock(10**9, True), 1.7e12),
        (Clock(10**9, True, timezone=None), datetime(2024, 1, 1)),
        (Clock(10**9, True, timezone="Europe/Paris"), datetime(2024, 3, 31, 2, 30)),
    ],
)
def test_a_bad_time_names_its_row(clock, bad):
    with pytest.raises(InputError, match="row 1, time"):
        clock.offsets([10**9, bad])


def test_tensors_are_sequences_too():
    assert Clock(5).offsets(torch.arange(20)).tolist() == list(range(-5, 15))
    assert NodeIds().add(torch.tensor([4, 2, 4])).tolist() == [0, 1, 0]
    with pytest.raises(InputError, match="rounded by float32"):
        Clock().offsets(torch.tensor([1.7e9]))


def test_dates_on_a_clock_of_unix_milliseconds():
    moment = datetime(2023, 11, 14, 22, 13, 21, 500, tzinfo=UTC)
    assert Clock(1_700_000_000_250, unit="ms").offsets(moment).tolist() == [750.5]


def test_durations():
    lengths = ["90s", "1d 12h", "2 weeks", "1.5h", "250", 7, timedelta(minutes=1)]
    assert [Clock().duration(length) for length in lengths] == [
        90,
        129600,
        1209600,
        5400,
        250,
        7,
        60,
    ]
    assert Clock(unit="ms").duration("2h") == 7_200_000
    for bad in ("1M", "-1", "soon", float("inf")):
        with pytest.raises(InputError):
            Clock().duration(bad)
    with pytest.raises(InputError, match="time_unit='ms'"):
        Clock(1_700_000_000_000).duration("1d")


@pytest.fixture
def events():
    columns = {
        "amount": [1.0, 3.0, None, 2.0, 1000.0],
        "kind": ["a", "b", "a", "a", "late"],
        "constant": [5, 5, 5, 5, 6],
    }
    return read_events(
        {"src": [1] * 5, "dst": [2] * 5, "t": range(5), **columns}, features=list(columns)
    )


def test_encoding_knows_only_the_training_rows(events):
    fitted = FeatureEncoder.fit(events.features[:4])
    fitted = FeatureEncoder.from_state_dict(json.loads(json.dumps(fitted.state_dict())))
    unit = 1 / np.std([1, 3, 2])
    expected = [
        [-unit, 0, 1, 0, 0],
        [unit, 0, 0, 1, 0],
        [0, 1, 1, 0, 0],
        [0, 0, 1, 0, 0],
        [10, 0, 0, 0, 1],
    ]
    np.testing.assert_allclose(fitted.transform(events.features), expected, rtol=1e-6)


def test_live_features_come_raw_in_any_shape(events):
    fitted = FeatureEncoder.fit(events.features[:4])
    expected = fitted.transform(events.features[1:3])
    rows = [[3, "b", 5], [None, "a", 5]]
    frame = pd.DataFrame(rows, columns=fitted.names).iloc[:, ::-1]
    for raw in (rows, frame, frame.to_dict("list"), frame.to_dict("records")):
        assert np.array_equal(fitted.transform(raw, 2), expected)
    for raw in (rows[0], frame.iloc[0], frame.iloc[0].to_dict()):
        assert np.array_equal(fitted.transform(raw), expected[:1])
    for raw, message in (
        ([rows[0], ["much", "a", 5]], "row 1, feature 'amount'"),
        ([rows[0], [np.inf, "a", 5]], "row 1, feature 'amount'"),
        ([1, 2], "3 values"),
        ({"amount": 1}, "'kind' is missing"),
        (rows * 2, "4 rows for 2"),
    ):
        with pytest.raises(InputError, match=message):
            fitted.transform(raw, 2)


def test_blocks_and_lazy_views_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    values = np.stack([1e9 + rng.normal(size=2000), rng.lognormal(0, 3, 2000)], axis=1)
    table = FeatureTable.from_matrix(values)[rng.permutation(2000)]
    whole = FeatureEncoder.fit(table).transform(table)
    np.testing.assert_allclose([whole.mean(axis=0), whole.std(axis=0)], [[0, 0], [1, 1]], atol=1e-4)
    # The heavy tail is compressed.
    assert np.subtract(*np.quantile(whole[:, 1], [0.75, 0.25])) > 0.5
    monkeypatch.setattr(features, "_BLOCK_CELLS", 64)
    monkeypatch.setattr(encoder, "_EAGER_BYTES", 0)
    view = FeatureEncoder.fit(table).view(table)[100:][np.array([5, 0, 5])]
    assert not isinstance(view, np.ndarray) and view.shape == (3, 2)
    np.testing.assert_allclose(np.asarray(view), whole[[105, 100, 105]], atol=1e-5)


def test_the_fingerprint_follows_the_content(events, tmp_path):
    frame = events.to_frame()
    frame.to_csv(tmp_path / "same.csv", index=False)
    assert (
        read_events(tmp_path / "same.csv", features=events.features.names).fingerprint()
        == events.fingerprint()
    )
    for column, value in (("dst", 3), ("time", 9), ("amount", 7), ("kind", "b")):
        changed = frame.copy()
        changed.loc[4, column] = value
        assert (
            read_events(changed, features=events.features.names).fingerprint()
            != events.fingerprint()
        )


def test_letter_case_does_not_split_a_category_or_a_class_but_does_an_id():
    ends = {"src": list("aAaaaa"), "dst": list("bbbbbb"), "time": range(6)}
    kinds = ["App", "app", "web", "app", "WEB", "web"]
    events = read_events({**ends, "kind": kinds, "label": kinds})
    assert events.num_nodes == 3
    assert events.classes == ("app", "web")
    assert events.labels.tolist() == [0, 0, 1, 0, 1, 1]
    encoder = FeatureEncoder.fit(events.features)
    assert encoder.transform({"kind": ["APP", "Web"]}).tolist() == [[1, 0, 0], [0, 1, 0]]
    later = read_events({**ends, "kind": kinds, "label": ["Web"] * 6}, like=events)
    assert later.labels.tolist() == [1] * 6
