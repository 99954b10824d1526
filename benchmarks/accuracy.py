"""The default stream model against the published records: `python -m benchmarks.accuracy`.

Label tasks, Wikipedia's bans among them, are in `benchmarks.labels`.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from dgnn_fast.data import Events, generate, read_events
from dgnn_fast.evaluation import on_the_way
from dgnn_fast.settings import Settings
from dgnn_fast.training.stream.pipeline import train_stream

FILES = {
    "UCI": "CollegeMsg.txt",
    "Enron": "enron.zip",
    "Wikipedia": "wikipedia.csv",
    "Bitcoin Alpha": "soc-sign-bitcoinalpha.csv.gz",
    "USLegis": "USLegis.zip",
}
# The best published test AP under DyGLib's protocol: TPNet, DyG-Mamba and SNAM.
RECORDS = {
    "UCI": {"ap": 97.35, "new_node_ap": 95.74, "historical_ap": 96.00, "inductive_ap": 88.21},
    "Enron": {"ap": 93.22, "new_node_ap": 90.97, "historical_ap": 90.42, "inductive_ap": 89.00},
    "Wikipedia": {"ap": 99.32, "new_node_ap": 98.91, "historical_ap": 93.28, "inductive_ap": 91.16},
}
MODELS = {"default": {}, "network alone": {"history": False}, "history alone": {"model": "history"}}
HEADER = ("data", "metric (%)", *MODELS, "EdgeBank", "to compare")

Row = tuple[str, ...]


def random_triplicates(pairs: int = 4000, nodes: int = 100, seed: int = 0) -> Events:
    """Uniformly random pairs, each logged three times: only a leak could predict them."""
    src, dst = np.random.default_rng(seed).integers(nodes, size=(2, pairs)).repeat(3, axis=1)
    return read_events({"src": src, "dst": dst, "time": np.arange(pairs).repeat(3)})


@cache
def load(name: str) -> Events:
    if name in FILES:
        return read_events(Path(os.environ["DGNN_FAST_DATA"], FILES[name]))
    return {"feature stream": generate.feature_stream, "random pairs": random_triplicates}[name]()


@cache
def runs(name: str, seeds: int, **settings: Any) -> list[dict[str, Any]]:
    """No table here reads the ranked sample, so it is kept small."""
    with mock.patch.object(on_the_way, "RANKED_EVENTS", (1, 1)):
        chosen = (Settings(seed=seed, refit=False, **settings) for seed in range(seeds))
        return [train_stream(load(name), each)[1] for each in chosen]


def spread(values: list[float]) -> str:
    return f"{100 * np.mean(values):.2f} ± {100 * np.std(values):.2f}"


def print_row(cells: Row) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_header(names: Row) -> None:
    print_row(names)
    print_row(("---",) * len(names))


def row(name: str, figure: str, seeds: int, note: str = "", **settings: Any) -> Row:
    models = [runs(name, seeds, **options, **settings) for options in MODELS.values()]
    edgebank = [run["baselines"]["edgebank"][figure] for run in models[0]]
    tests = (spread([run["test"][figure] for run in model]) for model in models)
    return name, figure, *tests, spread(edgebank), note


def records(seeds: int) -> Iterator[Row]:
    for name, figures in RECORDS.items():
        for figure, record in figures.items():
            yield row(name, figure, seeds, f"record {record}", protocol="dyglib")


def hard_cases(seeds: int) -> Iterator[Row]:
    yield row("Bitcoin Alpha", "ap", seeds, "no pair repeats", protocol="dyglib")
    yield row("USLegis", "ap", seeds, "12 distinct times", protocol="dyglib")
    yield row("feature stream", "ap", seeds, "edge features decide", protocol="dyglib")


def ranking(seeds: int) -> Iterator[Row]:
    yield row("Wikipedia", "mrr", seeds, "record 82.7", protocol="tgb")
    yield row("Wikipedia", "batched_mrr", seeds, "history once a batch of 200", protocol="tgb")


def leaks(seeds: int) -> Iterator[Row]:
    for protocol in ("default", "dyglib", "tgb"):
        yield row("random pairs", "auc", seeds, f"`{protocol}`; chance is 50", protocol=protocol)


def main() -> None:
    parts: dict[str, Callable[[int], Iterator[Row]]]
    parts = {part.__name__: part for part in (records, hard_cases, ranking, leaks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    if "DGNN_FAST_DATA" not in os.environ:
        parser.error(f"set DGNN_FAST_DATA to a folder with {', '.join(FILES.values())}")
    print_header(HEADER)
    for part in arguments.only:
        for cells in parts[part](arguments.seeds):
            print_row(cells)


if __name__ == "__main__":
    main()
