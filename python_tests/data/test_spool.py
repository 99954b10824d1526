"""Input too large for memory reads as small input does."""

import mmap

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dgnn_fast.data import read_events, spool
from dgnn_fast.data.read import feature_columns, frames, text
from dgnn_fast.data.read.files import file_at

COUNT = 300


def table(width):
    rng = np.random.default_rng(width)
    numbers = rng.normal(size=(COUNT, width)).round(3)
    numbers[rng.random(numbers.shape) < 0.05] = np.nan
    ends = {"src": [f"u{n}" for n in rng.integers(9, size=COUNT)], "dst": "hub"}
    frame = pd.DataFrame({**ends, "time": rng.permutation(COUNT)})
    frame["kind"] = rng.choice(["a", "b"], COUNT)
    return pd.concat([frame, pd.DataFrame(numbers).add_prefix("x")], axis=1), numbers


@pytest.fixture(autouse=True)
def little_memory(monkeypatch, tmp_path):
    monkeypatch.setenv("DGNN_FAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 500)
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 100)
    monkeypatch.setattr(feature_columns, "_BLOCK_CELLS", 100)


@pytest.mark.parametrize("width", [1, 3, 40])
@pytest.mark.parametrize("form", ["csv", "parquet", "lists"])
def test_features_are_mapped_and_keep_their_values(tmp_path, width, form):
    (frame, numbers), file = table(width), tmp_path / "events"
    if form == "lists":
        frame = frame[["src", "dst", "time", "kind"]].assign(x=list(numbers))
    frame.to_csv(file, index=False) if form == "csv" else frame.to_parquet(file, row_group_size=70)
    events, order = read_events(file), np.argsort(frame.time)
    assert isinstance(events.features.numbers.base, mmap.mmap)
    assert_allclose(events.features.load()[0], numbers[order], rtol=1e-6)
    assert_array_equal(events.features.columns()["kind"], frame.kind[order])
    assert_array_equal(events.ids.names(events.src), frame.src[order])
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize("rows", [0, 2])
def test_parquet_read_by_groups_of_columns_is_the_same_table(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(frames, "_COLUMNS_AT_ONCE", 2)
    columns = [1, 2], ["a", "b"], [{"x": 1, "y": 2}] * 2, [0.5, None], [[1], [2]], [7, 8]
    whole = pa.table(list(columns), names=["a", "b", "c", "a", "d", "e.f"])[:rows]
    pq.write_table(whole, file := tmp_path / "table", row_group_size=1)
    assert frames._read_parquet(file_at(file)).equals(pq.ParquetFile(file).read())


def test_a_large_number_among_many_features_keeps_its_digits():
    frame = table(40)[0].sort_values("time").assign(x39=2**40 + 3 * np.arange(COUNT))
    assert_array_equal(read_events(frame).features.columns()["x39"], frame.x39)


def test_without_a_cache_the_data_stays_in_memory(tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    frame, numbers = table(3)
    assert_allclose(read_events(frame).features.load()[0], numbers[np.argsort(frame.time)])
