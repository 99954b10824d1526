"""What raises an alarm, and what does not."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.detection import INCIDENTS, office_log
from dgnn_fast import Detector, read_events
from python_tests.snapshots.graphs import backbone

SMALL = {"window": 3, "width": 16, "epochs": 2}
OFFICE = office_log(days=49, people=100)
DAY = (OFFICE.time - pd.Timestamp("2024-01-01")).dt.days
QUIET = 1000


def burst(day, past, rng):
    rows = day.sample(100, replace=True, random_state=rng)
    return pd.concat([day, rows.assign(src=QUIET, dst=np.arange(100))])


def planted(days):
    """The office's log with an incident on each of these days, and a sender who writes once."""
    plants, rng = INCIDENTS | {"a quiet account writes to many": burst}, np.random.default_rng(0)
    changed = [
        plant(OFFICE[day == DAY], None, rng)
        for day, plant in zip(days, list(plants.values()) * 2, strict=False)
    ]
    log = pd.concat([OFFICE[:1].assign(src=QUIET), OFFICE[~DAY.isin(days)], *changed])
    return log.sort_values("time", kind="stable")


def alarms(detector):
    return {v["index"]: v["reasons"] for v in detector.snapshots if v["anomalous"]}


LATER = [29, 32, 37, 42, 45]


@pytest.mark.parametrize("in_training", [[], [8, 11, 16, 21, 24]], ids=["clean", "incidents"])
def test_each_incident_is_found_and_explained_whatever_training_held(in_training):
    found = alarms(Detector.fit(planted(in_training + LATER), 28, every="1d", **SMALL))
    assert list(found) == LATER
    lost, thin, shuffled, quiet, repeated = found.values()
    assert lost[0].startswith("no events, against a usual 3")
    assert thin[0].startswith(f"only {round((DAY == 32).sum() / 20)} events, against a usual 2")
    assert shuffled[0].startswith("unexpected pairs")
    assert quiet[0].startswith(f"a burst from {QUIET}: 100 events with 100 partners")
    assert repeated[0].startswith(f"{(DAY == 45).sum() * 10:,} events, against a usual")
    assert repeated[1].startswith("repeated events")


def test_a_verdict_agrees_with_itself_and_sensitivity_only_scales_it():
    usual, keen = (
        Detector.fit(planted(LATER), 28, every="1d", sensitivity=value, **SMALL).snapshots
        for value in (1, 4)
    )
    assert [v["severity"] for v in keen] == pytest.approx([4 * v["severity"] for v in usual])
    assert sum(v["anomalous"] for v in keen) > len(LATER)
    for v in usual + keen:
        low, high = v["expected_events"]
        assert v["anomalous"] == bool(v["reasons"]) == (v["severity"] > 1)
        assert (v["signals"]["volume"] > 1) == (not low <= v["events"] <= high)
        assert (v["signals"]["score"] > 1) == (v["score"] < v["threshold"])


@pytest.mark.parametrize(
    ("time", "every"),
    [
        (OFFICE.time, "1d"),
        (DAY, 1),
        ((OFFICE.time - pd.Timestamp("1970-01-01")) // pd.Timedelta("1ms"), 86_400_000),
    ],
    ids=["dates", "day numbers", "milliseconds"],
)
def test_an_empty_day_is_an_alarm_only_when_it_is_usually_busy(time, every):
    lost = [21, 22, 23, 24, 25]
    log = OFFICE.assign(time=time)[(DAY < 35) & (DAY % 7 < 5) & ~DAY.isin(lost)]
    detector = Detector.fit(log, 15, every=every, **SMALL)
    assert list(alarms(detector)) == lost
    assert len(detector.everything().missing) == len(lost)


def test_hours_keep_to_the_wall_clock_when_it_changes():
    """Paris goes to summer time on 31 March. The office is open from 9 to 17 on weekdays."""
    hours = pd.date_range("2024-03-11", "2024-04-03 23:00", freq="h")
    hours = hours[(hours.day_of_week < 5) & (hours.hour >= 9) & (hours.hour < 17)]
    log = backbone(len(hours), nodes=20, edges=40)
    log["time"] = hours[log.time].tz_localize("Europe/Paris")
    lost = pd.Timestamp("2024-04-03 11:00", tz="Europe/Paris")
    events = read_events(log[log.time != lost], timezone="Europe/Paris")
    verdicts = Detector.fit(events, 14 * 24, every="1h", **SMALL).snapshots
    assert [v["time"] for v in verdicts if v["anomalous"]] == [lost.timestamp()]


def test_a_lasting_fall_in_volume_alarms_for_three_days_and_its_recovery_does_not():
    log = backbone(days=50)
    log = log[~log.time.between(30, 39) | (log.index % 4 == 0)]
    detector = Detector.fit(log, 28, every=1, **SMALL)
    volume = [v["index"] for v in detector.snapshots if v["signals"]["volume"] > 1]
    assert volume == [30, 31, 32]


def test_a_burst_that_comes_every_day_becomes_usual():
    log = backbone(days=34)
    bot = pd.DataFrame(
        {"src": QUIET, "dst": np.tile(np.arange(80), 10), "time": 24 + np.arange(800) // 80}
    )
    verdicts = Detector.fit(pd.concat([log, bot]), 21, every=1, **SMALL).snapshots
    assert [v["index"] for v in verdicts if v["signals"]["burst"] > 1] == [24, 25]


def test_a_log_in_which_no_pair_repeats_has_no_unexpected_pairs():
    pairs = np.random.default_rng(0).permutation(200 * 200)[:12_000]
    log = pd.DataFrame(
        {"src": pairs // 200, "dst": 200 + pairs % 200, "time": np.arange(12_000) // 400}
    )
    assert alarms(Detector.fit(log, 10, every=1, **SMALL)) == {}


def test_the_model_sees_a_rewiring_that_no_count_shows():
    log = backbone(days=26)
    chosen = log.index[log.time == 22][:40]
    log.loc[chosen, "dst"] = np.roll(log.dst[chosen], 1)
    found = alarms(Detector.fit(log, 18, every=1, **SMALL))
    assert list(found) == [22]
    assert [reason.split(";")[0] for reason in found[22]] == [
        "the pattern of links changed more than usual"
    ]


def test_a_network_that_never_changed_may_lose_an_edge():
    detector = Detector.fit(backbone(days=14, churn=0)[:-1], 12, every=1, **SMALL)
    assert not detector.everything().alarm
    assert detector.snapshots[1]["score"] != detector.snapshots[0]["score"]


def test_the_shortest_training_is_enough_for_an_outage():
    log = backbone(days=8)
    assert list(alarms(Detector.fit(log[log.time != 5], 5, every=1, **SMALL))) == [5]
