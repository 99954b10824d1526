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
from dgnn_fast import Events, fit, read_events

MODELS: dict[str, dict[str, str]] = {
    "default": {"model": "dedgcn"},
    "paper": {"model": "dedgcn", "preset": "paper"},
    **{name: {"model": name} for name in ("gcn", "gcn-gru", "evolvegcn")},
}
# EvolveGCN's widths; its test is the last fifth of the snapshots.
EVERY = {"UCI": 190_080, "Bitcoin Alpha": 1_200_000}
SHARES = {"validation": 0.1, "test": 0.2}
TRAINING_DAYS = 100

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
    metrics = fit(load(name), refit=False, **settings).metrics
    counts = {f"{name}'s map": found["map"] for name, found in metrics["baselines"].items()}
    return {f"{name}: {key}": (metrics | metrics["test"] | counts)[key] for key in figures}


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
