"""`read_events` beside a bare `pandas.read_csv`, which neither checks, sorts nor numbers nodes."""

import os
from pathlib import Path

import pandas as pd
import pytest

from dgnn_fast.data import generate, read_events

SYSTEMS = pytest.mark.parametrize("system", ["dgnn_fast", "pandas"])


def compare(benchmark, case, system, path, read_with_pandas):
    benchmark.group = f"reading: {case}"
    benchmark.extra_info["system"] = system
    read = read_events if system == "dgnn_fast" else read_with_pandas
    benchmark.extra_info["events"] = len(benchmark.pedantic(read, (path,), rounds=3))


@SYSTEMS
def test_darpa(benchmark, system):
    path = Path(os.environ.get("DGNN_FAST_DATA", "")) / "darpa_original.zip"
    if not path.exists():
        pytest.skip("set DGNN_FAST_DATA to the folder of public data sets")

    def read_with_pandas(path):
        frame = pd.read_csv(path, header=None)
        # Ten rows are dated July 32nd, at which `parse_dates` would leave the column as text.
        frame[2] = pd.to_datetime(frame[2], format="%m/%d/%Y-%H:%M", errors="coerce")
        return frame

    compare(benchmark, "DARPA, 4.6 million rows", system, path, read_with_pandas)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    frame = generate.large_stream(1_000_000, 100_000, features=1).to_frame()
    for end in ("src", "dst"):
        frame[end] = "user" + frame[end].astype(str)
    frame["time"] = pd.to_datetime(frame["time"], unit="s")
    path = tmp_path_factory.mktemp("reading") / "export.csv"
    frame.to_csv(path, index=False, float_format="%.4f")
    return path


@SYSTEMS
def test_export(benchmark, system, export):
    case = "text ids and ISO dates, 1 million rows"
    compare(benchmark, case, system, export, lambda path: pd.read_csv(path, parse_dates=["time"]))


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    path = tmp_path_factory.mktemp("reading") / "wide.csv"
    frame = generate.large_stream(50_000, 5000, features=172).to_frame()
    frame.round(4).to_csv(path, index=False)
    return path


@SYSTEMS
def test_wide(benchmark, system, wide):
    compare(benchmark, "172 features, 50,000 rows", system, wide, pd.read_csv)
