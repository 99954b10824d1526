"""What `detect` finds: `python -m benchmarks.detection`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy import print_header, print_row
from benchmarks.snapshot_accuracy import MODELS, load
from dgnn_fast import Detector, read_events
from dgnn_fast.data.snapshots import Edges, pair_ends
from dgnn_fast.detection.schedule import given_periods
from dgnn_fast.detection.signals import SIGNALS
from dgnn_fast.detection.verdict import verdict_on
from dgnn_fast.predictors.snapshots.state import Period

DAY = pd.Timedelta(days=1)
FILES = {
    "Online Retail": "online-retail.parquet",
    "UCI": "CollegeMsg.txt",
    "Enron": "enron.zip",
}
LOGS = ("Online Retail", "UCI", "office")
COLUMNS = ["all", *SIGNALS]
TRAINING_DAYS = 35
FEWEST_RECIPIENTS = 150
TRAINING_HOURS = 200
FEWEST_ATTACK_EVENTS = 50
AS_TRAINING_DAYS = 100
ONSETS = (190, 405, 589, 621, 638, 640, 693, 696, 707)  # Of Route Views' collection outages.
REWIRED_DAYS = 20

Plant = Callable[[pd.DataFrame, pd.DataFrame, np.random.Generator], pd.DataFrame]


def office_log(days: int = 180, people: int = 200, seed: int = 0) -> pd.DataFrame:
    """Mail in teams of ten, from a Monday: office hours, quiet Saturdays and empty Sundays."""
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(sigma=0.9, size=people)
    team = np.arange(people) // 10
    liking = rng.lognormal(size=(people, people)) * np.where(team[:, None] == team, 60, 1)
    np.fill_diagonal(liking, 0)
    chances = activity[:, None] * liking / liking.sum(axis=1, keepdims=True) / activity.sum()
    weekdays = np.resize([1.1, 1, 1, 1, 0.8, 0.03, 0], days)
    counts = rng.poisson(3 * people * weekdays * rng.lognormal(sigma=0.15, size=days))
    src, dst = np.divmod(rng.choice(people**2, counts.sum(), p=chances.ravel()), people)
    hours = np.arange(days).repeat(counts) * 24 + rng.triangular(7, 11, 20, counts.sum())
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(hours * 3600).astype(int), "s")
    return pd.DataFrame({"src": src, "dst": dst, "time": time})


def quiet_account_writes(
    day: pd.DataFrame, past: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """A sender from the quietest quarter writes once to each of a fifth of the recipients."""
    sent, known = past.src.value_counts(), past.dst.unique()
    account = rng.choice(np.sort(sent.index[sent <= sent.quantile(0.25)]))
    count = min(max(len(known) // 5, FEWEST_RECIPIENTS), len(known))
    rows = day.sample(count, replace=True, random_state=rng)
    return pd.concat([day, rows.assign(src=account, dst=rng.choice(known, count, replace=False))])


INCIDENTS: dict[str, Plant] = {
    "a lost day": lambda day, past, rng: day[:0],
    "95% lost": lambda day, past, rng: day.sample(frac=0.05, random_state=rng),
    "shuffled recipients": lambda day, past, rng: day.assign(dst=rng.permutation(day.dst)),
    "a quiet account writes to many": quiet_account_writes,
    "logged ten times": lambda day, past, rng: pd.concat([day] * 10),
}


def plant(
    log: pd.DataFrame, seed: int, training_days: int
) -> tuple[pd.DataFrame, dict[pd.Timestamp, str]]:
    """The log with each incident on an ordinary day after training, a week or more apart.

    An ordinary day is a weekday within a factor of 1.5 of the median of the 15 days around it, of
    which none had under a tenth of that median's events unless it was empty.
    """
    rng, dates = np.random.default_rng(seed), log.time.dt.floor("D")
    counts = dates.value_counts().sort_index()
    counts = counts[counts.index.day_of_week < 5]
    around = counts.rolling(15, center=True)
    ordinary = (np.abs(np.log(counts / around.median())) < np.log(1.5)) & (
        around.min() > around.median() / 10
    )
    free = counts.index[ordinary & (counts.index >= dates.min() + training_days * DAY)]
    planted = {}
    for name in INCIDENTS:
        planted[date := free[rng.integers(len(free))]] = name
        free = free[abs(free - date) >= 7 * DAY]
    changed = [
        INCIDENTS[name](log[dates == date], log[dates < date], rng)
        for date, name in planted.items()
    ]
    log = pd.concat([log[~dates.isin(list(planted))], *changed])
    return log.sort_values("time", kind="stable"), planted


@cache
def load_log(name: str) -> pd.DataFrame:
    """Times that are plain seconds become dates, which start in 1970 if the seconds start at 0."""
    if name == "office":
        return office_log()
    log = read_events(Path(os.environ["DGNN_FAST_DATA"], FILES[name])).to_frame()
    return log[["src", "dst"]].assign(time=pd.to_datetime(log.time, unit="s", utc=True))


def verdicts_on(log: pd.DataFrame, name: str, training_days: int) -> pd.DataFrame:
    """A row for each day after training, with a column for each signal's severity."""
    events = read_events(log, bipartite=name == "Online Retail")
    table = verdict_table(Detector.fit(events, training_days, every="1d").snapshots)
    return table.set_index(pd.to_datetime(table.time, unit="s").dt.tz_localize(log.time.dt.tz))


def verdict_table(verdicts: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame([v | v["signals"] | {"all": v["severity"]} for v in verdicts])


def planted_logs(arguments: argparse.Namespace) -> None:
    print_header(("log", "alarms on", *COLUMNS))
    for name in arguments.logs:
        tables = []
        for seed in arguments.seeds:
            log, planted = plant(load_log(name), seed, arguments.training_days)
            table = verdicts_on(log, name, arguments.training_days)
            tables.append(table.assign(incident=table.index.map(planted)))
        days = pd.concat(tables)
        for incident in INCIDENTS:
            found = (days[days.incident == incident][COLUMNS] > 1).sum()
            print_row((name, f"{incident}, of {len(tables)}", *map(str, found)))
        others = (days[days.incident.isna()][COLUMNS] > 1).mean()
        print_row((name, "other days", *(f"{share:.1%}" for share in others)))


def real_alarms(arguments: argparse.Namespace) -> None:
    for name in arguments.logs:
        table = verdicts_on(load_log(name), name, arguments.training_days)
        print(f"{name}, with nothing planted: {table.anomalous.sum()} of {len(table)} days")
        for date, reasons in table.reasons[table.anomalous].items():
            print(f"  {date:%a %Y-%m-%d}: {' | '.join(reasons)}")


def darpa(arguments: argparse.Namespace) -> None:
    events = read_events(Path(os.environ["DGNN_FAST_DATA"], "darpa_original.zip"))
    detector = Detector.fit(events, TRAINING_HOURS, every="1h")
    table, hours = verdict_table(detector.snapshots), detector.timeline.period(events.time)
    attacks = np.bincount(hours.astype(int), events.labels != events.classes.index("-"))
    attacked, busy = attacks[table["index"]] >= FEWEST_ATTACK_EVENTS, table.events > 0
    alarms = table[COLUMNS] > 1

    def auc(column: str) -> str:
        return f"{roc_auc_score(attacked[busy], table[column][busy]):.3f}"

    print_header((f"DARPA, {len(table):,} hours", *COLUMNS))
    print_row(
        (
            f"AUC over the {busy.sum()} with events (their count: {auc('events')})",
            *map(auc, COLUMNS),
        )
    )
    print_row(("alarms", *map(str, alarms.sum())))
    print_row((f"alarms in the {attacked.sum()} with attacks", *map(str, alarms[attacked].sum())))
    print_row(("alarms in empty hours", *map(str, alarms[~busy].sum())))


def rewired(day: Period, rng: np.random.Generator) -> Period:
    """A tenth of the edges trade one end among themselves, so that degrees stay."""
    low, high = pair_ends(day.snapshot.keys)
    chosen = rng.choice(np.flatnonzero(low != high), len(low) // 10, replace=False)
    high[chosen] = high[rng.permutation(chosen)]
    src, dst = np.append(low, high[low != high]), np.append(high, low[low != high])
    return replace(day, edges=Edges(src, dst, np.zeros(len(src)), np.ones(len(src))))


def clean_days(edges: list[int]) -> np.ndarray:
    """Leaves out days under 90% of the last ten usual days' edges, and the five after each."""
    usual, clean = edges[:1], np.ones(len(edges), dtype=bool)
    for day, count in enumerate(edges):
        if count < 0.9 * np.median(usual[-10:]):
            clean[day : day + 6] = False
        else:
            usual.append(count)
    return AS_TRAINING_DAYS + np.flatnonzero(clean[AS_TRAINING_DAYS:])


def routes(arguments: argparse.Namespace) -> None:
    """A rewired day is judged in the real one's place, and then forgotten."""
    events, rng = load("AS-733"), np.random.default_rng(0)
    assert events.snapshot_times is not None
    first = events[events.time < events.snapshot_times[AS_TRAINING_DAYS]]
    detector = Detector.fit(first, AS_TRAINING_DAYS, **MODELS[arguments.model])
    days, monitor = given_periods(detector.timeline, events), detector.monitor
    clean = clean_days([len(day.snapshot) for day in days])
    planted, real, false = rng.choice(clean, REWIRED_DAYS, replace=False), {}, {}
    for number in range(AS_TRAINING_DAYS - 1, len(days)):
        day, row = days[number], round(days[number].start / detector.training["step"])
        if number in planted:
            found = monitor.assess(rewired(day, rng), row)
            false[number] = verdict_on(found, number, None, 1.0, events.ids)
        found = monitor.assess(day, row)
        real[number] = verdict_on(found, number, None, 1.0, events.ids)
        monitor.accept(found)
    print_header((f"AS-733, `{arguments.model}`: alarms on", *COLUMNS))
    for name, verdicts in (
        ("onsets of outages", [real[number] for number in ONSETS]),
        ("rewired days", list(false.values())),
        ("clean days", [real[number] for number in clean]),
    ):
        alarms = (verdict_table(verdicts)[COLUMNS] > 1).sum()
        print_row((f"{len(verdicts)} {name}", *map(str, alarms)))


def main() -> None:
    parts = {"planted": planted_logs, "real": real_alarms, "darpa": darpa, "as": routes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--logs", nargs="+", choices=["office", *FILES], default=LOGS)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(10, 20), help="of planting")
    parser.add_argument("--training-days", type=int, default=TRAINING_DAYS)
    parser.add_argument("--model", choices=MODELS, default="default", help="for AS-733")
    arguments = parser.parse_args()
    if "DGNN_FAST_DATA" not in os.environ:
        parser.error("set DGNN_FAST_DATA to the folder of public data sets")
    for part in arguments.only:
        parts[part](arguments)
        print()


if __name__ == "__main__":
    main()
