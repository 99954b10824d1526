"""However the data arrives, the verdicts are the same, and a wrong date changes nothing."""

import pandas as pd
import pytest

from dgnn_fast import Detector, InputError
from python_tests.detection.test_incidents import DAY, LATER, OFFICE, SMALL, alarms, planted
from python_tests.fixtures.make_runs import FOLDER, events

WEEKDAYS = OFFICE[DAY % 7 < 5]


def day_of(log, number):
    return log[(log.time - pd.Timestamp("2024-01-01")).dt.days == number]


@pytest.fixture
def detector():
    """It has seen three weeks, up to Friday 19 January, which is day 18."""
    return Detector.fit(WEEKDAYS[WEEKDAYS.time < "2024-01-20"], 19, every="1d", **SMALL)


def test_a_daily_job_gives_the_verdicts_of_one_call(tmp_path, monkeypatch):
    monkeypatch.setattr("dgnn_fast.report.detector_page.detector_files", lambda *_: {})
    log = planted(LATER)
    whole = Detector.fit(log, 28, every="1d", **SMALL)
    Detector.fit(log[log.time < "2024-01-30"], 28, every="1d", **SMALL).save(tmp_path / "run")
    alarmed = []
    for number in range(29, 48):
        daily, day = Detector.load(tmp_path / "run"), day_of(log, number)
        if number == 35:
            assert daily.update(day[:10]).alarm  # The rest of the day amends this.
        alarmed += [number] * daily.update(day).alarm
        daily.save(tmp_path / "run")
    assert alarmed == LATER
    assert daily.snapshots == whole.snapshots


def test_empty_inputs_are_quiet_over_a_weekend_and_an_alarm_on_monday(detector):
    found = [detector.update(OFFICE[:0]) for _ in range(4)]
    assert [day.alarm for day in found] == [False, False, True, True]
    assert [day.snapshots[0]["index"] for day in found] == [19, 20, 21, 21]
    assert not detector.update(day_of(OFFICE, 21)).alarm


def test_only_a_busy_day_between_two_inputs_is_missing(detector):
    found = detector.update(day_of(OFFICE, 22))
    assert ([verdict["index"] for verdict in found.snapshots], found.alarm) == ([22], False)
    assert found.missing == [pd.Timestamp("2024-01-22").timestamp()]


@pytest.mark.parametrize(
    ("rows", "days"), [(1, 18 * 365), (1, 10), (3, 31), (None, 31), (None, 60_000)]
)
def test_a_wrong_date_is_refused_and_changes_nothing(detector, rows, days):
    day = day_of(OFFICE, 21)
    wrong = day.assign(src=day.src + 500)
    wrong.iloc[:rows, 2] += pd.Timedelta(days=days)
    nodes = len(detector.schema.ids)
    with pytest.raises(InputError, match=rf"to {wrong.time.iloc[0]:%Y-%m-%d}.*check that it is"):
        detector.update(wrong, sensitivity=9)
    assert (detector.snapshots, len(detector.schema.ids), detector.sensitivity) == ([], nodes, 1)
    found = detector.update(day)
    assert (len(found.snapshots), found.alarm, found.late) == (1, False, [])


def test_a_true_pause_is_allowed_by_name_or_borne_out_by_what_follows(detector):
    later = WEEKDAYS[WEEKDAYS.time > "2024-01-22"]
    later = later.assign(time=later.time + pd.Timedelta(weeks=10))
    assert not detector.update(day_of(later, 91), max_gap="80d").alarm
    whole = Detector.fit(
        pd.concat([WEEKDAYS[WEEKDAYS.time < "2024-01-20"], later]), 19, every="1d", **SMALL
    )
    assert whole.snapshots[-1]["index"] == 116


def test_a_date_long_past_is_late(detector):
    day = day_of(OFFICE, 21).copy()
    day.iloc[0, 2] = pd.Timestamp("1924-01-22")
    found = detector.update(day)
    assert (found.late, found.alarm) == ([pd.Timestamp("1924-01-22").timestamp()], False)


@pytest.mark.parametrize("date", ["2042-01-15", "2004-01-15", "1924-01-15"])
def test_a_wrong_date_in_training_is_named(date):
    log = WEEKDAYS.copy()
    log.iloc[100, 2] = pd.Timestamp(date)
    with pytest.raises(InputError, match=date):
        Detector.fit(log, 19, every="1d", **SMALL)


def test_a_detector_of_format_1_finds_an_outage_and_saves(tmp_path):
    detector = Detector.load(FOLDER / "format-1" / "detector")
    detector.update(pd.concat([events(200, 240), events(260, 280)]))
    detector.save(tmp_path / "run")
    detector = Detector.load(tmp_path / "run")
    assert alarms(detector) == {12: ["no events, against a usual 20"]}
    assert len({frozenset(verdict) for verdict in detector.snapshots}) == 1
