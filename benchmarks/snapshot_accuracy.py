"""DEDGCN beside its published form and its baselines: `python -m benchmarks.snapshot_accuracy`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy import print_header, print_row
from dgnn_fast.data import Events, read_events
from dgnn_fast.data.snapshots import Edges, Snapshot, pair_ends
from dgnn_fast.detection.detector import Detector
from dgnn_fast.detection.schedule import all_periods
from dgnn_fast.settings import Settings
from dgnn_fast.training.snapshots.pipeline import train_snapshots

MODELS: dict[str, dict[str, str]] = {
    "default": {"model": "dedgcn"},
    "paper": {"model": "dedgcn", "preset": "paper"},
    **{name: {"model": name} for name in ("gcn", "gcn-gru", "evolvegcn")},
}
# EvolveGCN's widths; its test is the last fifth of the snapshots.
EVERY = {"UCI": 190_080, "Bitcoin Alpha": 1_200_000}
SHARES = {"validation": 0.1, "test": 0.2}
TRAINING_DAYS = 100
ONSETS = (190, 405, 589, 621, 638, 640, 693, 696, 707)  # Of Route Views' collection outages.
REWIRED_DAYS = 20

Metrics = dict[str, float]


@cache
def load(name: str) -> Events:
    folder = Path(os.environ["DGNN_FAST_DATA"])
    if name == "AS":
        events = load("AS-733")
        assert events.snapshot_times is not None
        first = events[events.time < events.snapshot_times[TRAINING_DAYS]]
        return read_events(first.to_frame(), undirected=True)
    if name == "random":
        src, dst = np.random.default_rng(0).integers(200, size=(2, 30_000))
        return read_events({"src": src, "dst": dst, "time": np.arange(30_000) // 600})
    labels = folder / "workplace_InVS15_metadata.txt"
    signs = {"columns": "src,dst,label,time", "label_threshold": 0}
    files: dict[str, tuple[str, dict[str, Any]]] = {
        "UCI": ("CollegeMsg.txt", {}),
        "AS-733": ("as-733.tar.xz", {}),
        "Bitcoin Alpha": ("soc-sign-bitcoinalpha.csv.gz", {}),
        "Bitcoin Alpha's signs": ("soc-sign-bitcoinalpha.csv.gz", signs),
        "workplace": (
            "workplace_InVS15_tij.dat.gz",
            {"columns": "time,src,dst", "node_labels": labels},
        ),
    }
    return read_events(folder / files[name][0], **files[name][1])


def trained(name: str, figures: tuple[str, ...], **settings: Any) -> Metrics:
    metrics = train_snapshots(load(name), Settings(**settings)).metrics
    counts = {f"{name}'s map": found["map"] for name, found in metrics["baselines"].items()}
    return {f"{name}: {key}": (metrics | metrics["test"] | counts)[key] for key in figures}


def rewired(snapshot: Snapshot, rng: np.random.Generator) -> Snapshot:
    """A tenth of the edges trade one end among themselves, so that degrees stay."""
    src, dst = pair_ends(snapshot.keys)
    chosen = rng.choice(np.flatnonzero(src != dst), len(src) // 10, replace=False)
    dst[chosen] = dst[rng.permutation(chosen)]
    src, dst = (end.repeat(snapshot.count.astype(int)) for end in (src, dst))
    return Snapshot.of(Edges(src, dst, np.zeros(len(src)), np.ones(len(src))))


def clean_days(edges: list[int]) -> np.ndarray:
    """Leaves out days under 90% of the last ten usual days' edges, and the five after each."""
    usual, clean = edges[:1], np.ones(len(edges), dtype=bool)
    for day, count in enumerate(edges):
        if count < 0.9 * np.median(usual[-10:]):
            clean[day : day + 6] = False
        else:
            usual.append(count)
    return TRAINING_DAYS + np.flatnonzero(clean[TRAINING_DAYS:])


def anomalies(**settings: Any) -> Metrics:
    events, rng = load("AS-733"), np.random.default_rng(settings["seed"])
    assert events.snapshot_times is not None
    first = events[events.time < events.snapshot_times[TRAINING_DAYS]]
    detector = Detector.fit(first, TRAINING_DAYS, **settings)
    days = [period.snapshot for period in all_periods(detector.timeline, events)]
    clean, monitor = clean_days([len(day) for day in days]), detector.monitor
    planted, alarms, caught = rng.choice(clean, REWIRED_DAYS, replace=False), set(), 0
    for day in range(TRAINING_DAYS - 1, len(days)):
        if day in planted:
            caught += monitor.judge(rewired(days[day], rng))["anomalous"]
        if (verdict := monitor.judge(days[day]))["anomalous"]:
            alarms.add(day)
        monitor.accept(days[day], verdict["score"])
    return {
        f"AS-733: onsets found, of {len(ONSETS)}": len(alarms.intersection(ONSETS)),
        f"AS-733: false alarms in {len(clean)} days": len(alarms.intersection(clean.tolist())),
        f"AS-733: rewired days found, of {REWIRED_DAYS}": caught,
    }


def _links(name: str, every: Any) -> Any:
    return partial(trained, name, ("map", "mrr", "decayed pair count's map"), every=every, **SHARES)


PARTS = {
    "workplace": partial(
        trained,
        "workplace",
        ("nmi", "micro_f1", "majority_rate", "mean_cosine"),
        task="node",
        every="1d",
    ),
    "uci": _links("UCI", EVERY["UCI"]),
    "as": _links("AS", "1d"),
    "bitcoin": _links("Bitcoin Alpha", EVERY["Bitcoin Alpha"]),
    "signs": partial(
        trained,
        "Bitcoin Alpha's signs",
        ("auc", "minority_f1", "micro_f1", "majority_rate"),
        task="edge",
        label_delay=0,
        every=EVERY["Bitcoin Alpha"],
        **SHARES,
    ),
    "random": partial(trained, "random", ("map", "decayed pair count's map"), every=1),
    "anomalies": anomalies,
}


def rows(part: str, models: list[str], seeds: int) -> Iterator[tuple[str, ...]]:
    runs = [[PARTS[part](seed=seed, **MODELS[name]) for seed in range(seeds)] for name in models]
    for figure in runs[0][0]:
        columns = ([run[figure] for run in model] for model in runs)
        yield figure, *(f"{np.mean(values):.3f} ± {np.std(values):.3f}" for values in columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    if "DGNN_FAST_DATA" not in os.environ:
        parser.error("set DGNN_FAST_DATA to the folder of public data sets")
    print_header(("figure", *arguments.models))
    for part in arguments.only:
        for cells in rows(part, arguments.models, arguments.seeds):
            print_row(cells)


if __name__ == "__main__":
    main()
