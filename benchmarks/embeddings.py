"""The default model's clusters, and how much of the exact top ten a shortlist keeps.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.embeddings
"""

import os
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import normalized_mutual_info_score

import dgnn_fast
from benchmarks.accuracy import spread
from dgnn_fast.data import generate

FOLDER = Path(os.environ["DGNN_FAST_DATA"])
SEEDS, SOURCES = 3, 300


def clusters():
    labels = FOLDER / "workplace_InVS15_metadata.txt"
    events = dgnn_fast.read_events(FOLDER / "workplace_InVS15_tij.dat.gz", node_labels=labels)
    known, agreements = events.node_labels >= 0, []
    for seed in range(SEEDS):
        found = dgnn_fast.fit(events, seed=seed, test=0).cluster(len(events.node_classes))
        agreements.append(normalized_mutual_info_score(events.node_labels[known], found[known]))
    print("workplace NMI (%):", spread(agreements), flush=True)


def shortlist(name, data):
    model = dgnn_fast.fit(data, test=0)
    for exclude_seen in (False, True):
        started = time.perf_counter()
        found = model.recommend(model.sources, exclude_seen=exclude_seen)
        seconds = time.perf_counter() - started
        rows = np.random.default_rng(0).choice(len(found), SOURCES, replace=False)
        exact = model.recommend(model.sources[rows], exclude_seen=exclude_seen, exact=True)
        kept = [
            len(dict(found[r]).keys() & dict(e).keys()) for r, e in zip(rows, exact, strict=True)
        ]
        print(f"{name}, {exclude_seen=}: {len(found):,} sources in {seconds:.1f} s,", end=" ")
        print(f"{np.mean(kept) / 10:.1%} of the exact top ten", flush=True)


if __name__ == "__main__":
    clusters()
    shortlist("Beauty", FOLDER / "amazon-beauty.csv.gz")
    shortlist("Retail", FOLDER / "online-retail.parquet")
    shortlist("generated", generate.large_stream(200_000, 15_000))
