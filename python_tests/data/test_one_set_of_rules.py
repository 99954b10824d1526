"""A value means the same in a later file as in a live call."""

import csv
import math

import pytest

from dgnn_fast.data import FeatureEncoder, read_events
from dgnn_fast.errors import InputError
from dgnn_fast.serving.schema import Schema

FIRST = {"src": [1, 2], "dst": [2, 3], "time": [5, 6], "x": [-1.0, 1.0], "label": [0, 1]}
DATES = ["13/01/2024", "14/01/2024"]


@pytest.fixture
def both(tmp_path):
    """One cell through a file and through the live conversions, each as a call."""

    def both(column, cell, first=None, **options):
        events = read_events(FIRST | ({column: first} if first else {}), **options)
        schema = Schema.from_state_dict(Schema.of(events).state_dict())
        encoder = FeatureEncoder.from_state_dict(FeatureEncoder.fit(events.features).state_dict())
        row = {name: values[0] for name, values in FIRST.items()} | {column: cell}
        with (tmp_path / "later.csv").open("w") as file:
            csv.writer(file).writerows([row, row.values()])

        def from_file():
            later = schema.read(tmp_path / "later.csv")
            x = encoder.transform(later.features)[0]
            src = later.ids.names(later.src)
            return {"src": src, "time": later.time, "x": x, "label": later.labels}[column][0]

        live = {
            "src": lambda: schema.ids.convert(cell)[0],
            "time": lambda: schema.clock.offsets(cell)[0],
            "x": lambda: encoder.transform({"x": cell})[0, 0],
            "label": lambda: schema.class_numbers(cell, 1)[0],
        }
        return from_file, live[column]

    return both


@pytest.mark.parametrize(
    ("column", "cell", "setting", "meaning"),
    [
        ("x", "1,5", {}, 1.5),
        ("x", "(2.5)", {}, -2.5),
        ("x", "1,250", {"decimal": ","}, 1.25),
        ("x", "0.002,5", {}, None),
        ("x", "1,250", {}, None),
        ("x", "1.5", {"decimal": ","}, None),
        ("x", "TRUE", {}, 1),
        ("x", "#N/A", {}, 0),
        ("x", math.inf, {}, None),
        ("label", "?", {}, -1),
        ("label", "NA", {}, -1),
        ("label", True, {}, 1),
        ("label", "1.0", {}, 1),
        ("label", "0,7", {"label_threshold": 0.5}, 1),
        ("src", "7.0", {}, 7),
        ("src", "1,007", {}, 1007),
        ("src", "007", {}, None),
        ("src", "1.23457E+18", {}, None),
        ("time", 45307.5, {"first": [45306, 45307], "time_format": "excel"}, 1.5 * 86400),
        ("time", 20240201, {"first": [20240130, 20240131], "time_format": "%Y%m%d"}, 2 * 86400),
        ("time", "Jan 14, 2024 1:00 AM", {"first": DATES}, 90_000),
        ("time", "01/02/2024 00:00", {"first": DATES}, 19 * 86400),
        ("time", "01/02/2024", {"first": ["2024-01-01", "2024-01-02"]}, None),
    ],
)
def test_a_file_and_a_live_call_agree(both, column, cell, setting, meaning):
    for read in both(column, cell, **setting):
        if meaning is None:
            with pytest.raises(InputError):
                read()
        else:
            assert read() == meaning
