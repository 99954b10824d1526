import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from benchmarks.detection import office_log
from dgnn_fast import Detector, InputError, read_events
from dgnn_fast.cli.export import write_table
from dgnn_fast.report.page import render_report
from dgnn_fast.report.plots import EmbeddingMap
from dgnn_fast.report.profile import profile_events

MARKUP = '<script>alert("$x")</script>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def profile():
    columns = {"src": list("aaabc"), "dst": list("bbaab"), "time": [1, 1, 1, 2, 9]}
    frame = pd.DataFrame(columns | {"label": [MARKUP, "b", "b", None, "b"], MARKUP: range(5)})
    return profile_events(read_events(frame, features=[MARKUP]))


def test_the_profile_counts_what_is_there(profile):
    expected = {"events": 5, "nodes": 3, "pairs": 4, "self_loops": 1, "busiest_node_events": 4}
    expected |= {"distinct_times": 3, "largest_tie": 3, "activity": [4, 0, 1], "feature_dim": 1}
    assert {name: profile[name] for name in expected} == expected
    assert profile["labels"] == {MARKUP: 1, "b": 3, "(unknown)": 1}


def test_the_report_is_self_contained_and_shows_markup_as_text(profile):
    metrics = {
        "test": {"ap": 0.91234, "new_node_ap": None},
        "baselines": {"edgebank": {"ap": 0.75}},
        "curves": {"history": [{"epoch": 1, "loss": 0.5, "validation": None}]},
        "precision_recall": {"recall": [0.1, 1], "precision": [1, 0.5]},
    }
    embedding = EmbeddingMap(np.eye(3), np.array([0, 1, -1]), [MARKUP, "b"])
    page = Page(render_report(profile, {}, metrics, embedding=embedding))
    assert "script" not in {tag for tag, _ in page.tags}
    assert page.text.count(MARKUP) >= 3 and "0.91230.7500" in page.text
    links = [
        value for _, found in page.tags for name, value in found.items() if name in ("src", "href")
    ]
    assert len(links) == 4 and all(link.startswith("data:image/png") for link in links)


def test_the_report_names_the_data_its_dates_and_each_curves_metric(tmp_path):
    (file := tmp_path / "calls.csv").write_text("src,dst,time\na,b,1700000000\nb,a,1700086400\n")
    curve = [{"epoch": 1, "loss": 0.5, "validation": 0.7}]
    metrics = {"curves": {"tgn": curve, "labels": curve}}
    profile = profile_events(read_events(file, timezone="Europe/Paris"))
    text = Page(render_report(profile, {"model": "tgn", "task": "edge"}, metrics)).text
    assert "Edge labels in calls.csv, by tgn" in text
    assert "2023-11-14 23:13:20 to 2023-11-15 23:13:20 (Europe/Paris)" in text
    assert re.search(r"Training tgn: .*validation AP \(dashed; higher is better", text)
    assert re.search(r"Learning the labels: .*validation loss \(dashed; lower is better", text)


@pytest.mark.parametrize("times, unit", [([5, 9], None), ([1_700_000_000, 1_700_000_001], "ms")])
def test_times_that_are_no_dates_stay_numbers(times, unit):
    events = read_events({"src": ["a", "b"], "dst": ["b", "a"], "time": times}, time_unit=unit)
    assert profile_events(events)["period"] == f"{times[0]} to {times[1]}"


def test_a_detectors_report_dates_and_explains_each_alarm(tmp_path):
    log = office_log(days=19, people=40)
    log[["src", "dst"]] = "n" + log[["src", "dst"]].astype(str)
    burst = log[-1:].merge(pd.Series(range(200), name="n"), how="cross")
    burst = burst.assign(src=MARKUP, dst="m" + burst.n.astype(str))[log.columns]
    log = pd.concat([log[log.time.dt.day != 17], burst])
    Detector.fit(log, 15, every="1d", window=2, width=8, epochs=1).save(tmp_path / "run")
    page = Page((tmp_path / "run" / "report.html").read_text())
    assert "script" not in {tag for tag, _ in page.tags}
    assert "Alarms in 2 of 4 days" in page.text
    assert re.search(r"Wed 2024-01-17[\d.]+No events, against a usual 1\d0\.", page.text)
    assert f"A burst from {MARKUP}: 200 events with 200 partners" in page.text


NAMES = ["=1+1", "+x", "-x", "@x", "'=x", "007", 'a,"b"', "O'Neil"]
COLUMNS = {
    "node": np.array(NAMES, dtype=object),
    "embedding": -np.ones((len(NAMES), 2), np.float32),
}


def test_a_csv_holds_no_formula(tmp_path):
    write_table(tmp_path / "a.csv", COLUMNS)
    frame = pd.read_csv(tmp_path / "a.csv", dtype={"node": str})
    assert frame.node.tolist() == [f"'{name}" for name in NAMES[:5]] + NAMES[5:]
    assert frame.columns.tolist() == ["node", "embedding_0", "embedding_1"]
    assert (frame.embedding_0 == -1).all()


def test_other_formats_keep_ids_exactly(tmp_path):
    write_table(tmp_path / "a.parquet", COLUMNS)
    write_table(tmp_path / "a.npz", COLUMNS)
    assert pd.read_parquet(tmp_path / "a.parquet").node.tolist() == NAMES
    with np.load(tmp_path / "a.npz") as archive:
        assert archive["node"].tolist() == NAMES and archive["embedding"].shape == (8, 2)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.npz"])
def test_only_an_earlier_result_is_replaced_unasked(tmp_path, name):
    (path := tmp_path / name).write_text("src,dst,time\n")
    with pytest.raises(InputError, match="overwrite="):
        write_table(path, COLUMNS)
    write_table(path, COLUMNS, overwrite=True)
    write_table(path, COLUMNS)
    assert list(tmp_path.iterdir()) == [path]
