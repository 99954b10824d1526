import json
import shutil

import pandas as pd
import pytest

from dgnn_fast import Detector
from dgnn_fast.cli import main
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
     "days --run nowhere", "days --train-snapshots 10 --out run",
     "days --run run --sensitivity 0", "days --train-snapshots 10 --sensitivity nan"],
)  # fmt: skip
def test_mistakes_exit_with_status_2(learned, monkeypatch, line):
    monkeypatch.chdir(learned)
    assert detect(*line.split()) == 2


def test_an_alarm_says_what_happened(cron, tmp_path):
    path = write_day(tmp_path, 20, DAYS[DAYS.src == DAYS.src[0]])
    status, out, _ = cron(path)
    events = len(path.read_text().splitlines())
    assert status == 3 and "Sun 2024-01-21" in out
    assert f"only {events} events, against a usual 200" in out


def test_the_sensitivity_is_kept_for_later_calls(cron, tmp_path):
    assert cron(write_day(tmp_path, 20), "--sensitivity", 0.001)[0] == 0
    assert cron(write_day(tmp_path, 21, outage(DAYS, 21)))[0] == 0
    assert cron(write_day(tmp_path, 22, outage(DAYS, 22)), "--sensitivity", 1)[0] == 3


def test_a_file_with_a_wrong_date_is_refused_unless_the_pause_is_allowed(cron, tmp_path):
    typo = write_day(tmp_path, 20).rename(tmp_path / "net-2024-02-21.txt")
    status, _, message = cron(typo)
    assert status == 2 and "2024-02-21" in message and "--max-gap" in message
    assert cron(typo, "--max-gap", "31d")[0] == 0


def test_a_day_without_a_file_is_missing_and_not_empty(tmp_path):
    for day in set(range(16)) - {13}:
        write_day(tmp_path, day)
    found = Detector.fit(tmp_path, 12, every="1d", **SMALL).everything()
    assert [verdict["index"] for verdict in found.snapshots] == [12, 14, 15]
    assert found.missing == [pd.Timestamp("2024-01-14").timestamp()]
    assert not found.alarm
