import json
import shutil

import numpy as np
import pandas as pd
import pytest

from dgnn_fast import Detector
from dgnn_fast.cli import main
from dgnn_fast.detection.alarm import LEAST_DROP, SETTLING, Threshold
from python_tests.snapshots.graphs import backbone

SMALL = {"window": 3, "width": 16, "epochs": 2}
DAYS = backbone(days=30)
HIT = set(range(30))


def outage(frame, day):
    return frame[(frame.time != day) | ~(frame.src.isin(HIT) | frame.dst.isin(HIT))]


def write_day(folder, day, frame=DAYS):
    path = folder / f"net-2024-01-{day + 1:02}.txt"
    frame[frame.time == day][["src", "dst"]].to_csv(path, sep=" ", header=False, index=False)
    return path


def detect(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["detect", *map(str, arguments)])
    return stopped.value.code or 0


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    (folder / "days").mkdir()
    for day in range(20):
        write_day(folder / "days", day)
    options = [f"--{name}={value}" for name, value in SMALL.items()]
    assert detect(folder / "days", "--train-snapshots=18", "--out", folder / "run", *options) == 0
    return folder


@pytest.fixture
def cron(learned, tmp_path, capsys):
    """Runs the daily job on a copy, and gives its status, its output and its messages."""
    shutil.copytree(learned, tmp_path, dirs_exist_ok=True)

    def job(data, *options):
        capsys.readouterr()
        status = detect(data, "--run", tmp_path / "run", "--fail-on-alarm", *options)
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in options else out, err

    return job


def test_a_normal_day_is_quiet_and_an_outage_alarms_again_on_a_rerun(cron, tmp_path):
    assert cron(write_day(tmp_path / "days", 20)) == (0, "", "")
    write_day(tmp_path / "days", 21, outage(DAYS, 21))
    status, found, _ = cron(tmp_path / "days", "--json")
    (verdict,) = found["snapshots"]
    assert (status, verdict["index"], verdict["anomalous"]) == (3, 21, True)
    assert verdict["time"] == pd.Timestamp("2024-01-22").timestamp()
    assert len(HIT & set(verdict["nodes"])) >= 8
    assert len(HIT & set(verdict["vanished"])) >= 28
    assert cron(tmp_path / "days", "--json")[:2] == (3, found | {"repeated": True})
    assert "2024-01-22" in cron(tmp_path / "days")[1]
    assert (tmp_path / "run" / "scores.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["net-2024-01-21.txt", "today.txt"])
@pytest.mark.parametrize("text", ["", "# no routes\n"])
def test_an_empty_file_is_an_alarm_and_the_real_one_may_follow(cron, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert cron(tmp_path / name)[0] == cron(tmp_path / name)[0] == 3
    status, found, _ = cron(write_day(tmp_path, 20), "--json")
    assert (status, [verdict["index"] for verdict in found["snapshots"]]) == (0, [20])


def test_missing_and_late_days_are_reported(cron, tmp_path):
    status, found, messages = cron(write_day(tmp_path, 22), "--json")
    assert (status, len(found["missing"])) == (0, 2)
    assert "2024-01-21" in messages
    assert len(cron(write_day(tmp_path, 21), "--json")[1]["late"]) == 1


@pytest.mark.parametrize(
    "line",
    ["days", "days --train-snapshots 3", "days --train-snapshots 99", "days --run run --every 1d",
     "days --run nowhere", "days --train-snapshots 10 --out run"],
)  # fmt: skip
def test_mistakes_exit_with_status_2(learned, monkeypatch, line):
    monkeypatch.chdir(learned)
    assert detect(*line.split()) == 2


def test_verdicts_depend_on_the_past_alone_however_it_arrives(tmp_path):
    frame = outage(DAYS, 25)
    frame = frame[frame.time != 22]
    whole = Detector.fit(frame, 18, every=1, **SMALL).snapshots
    alarms = [verdict["index"] for verdict in whole if verdict["anomalous"]]
    assert alarms[:2] == [22, 25]

    Detector.fit(frame[frame.time < 18], 18, every=1, **SMALL).save(tmp_path / "run")
    half_a_day = np.searchsorted(frame.time, 24) + 100
    detector = Detector.load(tmp_path / "run")
    assert detector.update(frame[:half_a_day]).snapshots[-1]["anomalous"]
    detector.save(tmp_path / "run")
    detector = Detector.load(tmp_path / "run")
    detector.update(frame[frame.time >= 24])
    assert [v["index"] for v in detector.snapshots if v["anomalous"]] == alarms
    scores = ([verdict["score"] for verdict in log] for log in (whole, detector.snapshots))
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_a_network_that_never_changed_may_lose_an_edge():
    frame = backbone(days=14, churn=0)
    detector = Detector.fit(frame[:-1], 12, every=1, **SMALL)
    assert not detector.everything().alarm
    assert detector.snapshots[1]["score"] != detector.snapshots[0]["score"]


def test_a_lasting_change_becomes_the_new_normal():
    threshold, alarms = Threshold([0.9] * 60), []
    assert threshold.value == pytest.approx(0.9 - LEAST_DROP)
    for _ in range(SETTLING + 3):
        alarms.append(threshold.value > 0.5)
        threshold.record(0.5)
    assert alarms == [True] * SETTLING + [False] * 3
    assert threshold.value == pytest.approx(0.5 - LEAST_DROP)


def test_a_day_without_a_file_is_missing_and_not_empty(tmp_path):
    for day in set(range(16)) - {13}:
        write_day(tmp_path, day)
    found = Detector.fit(tmp_path, 12, every="1d", **SMALL).everything()
    assert [verdict["index"] for verdict in found.snapshots] == [12, 14, 15]
    assert found.missing == [pd.Timestamp("2024-01-14").timestamp()]
    assert not found.alarm


def test_a_wild_time_is_refused_and_changes_nothing():
    detector = Detector.fit(DAYS[DAYS.time < 12], 12, every=1, **SMALL)
    with pytest.raises(ValueError, match="check that it is right"):
        detector.update(pd.DataFrame({"src": [1], "dst": [2], "time": [10**9]}))
    assert len(detector.update(DAYS[DAYS.time == 12]).snapshots) == 1
