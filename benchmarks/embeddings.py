"""The default model's clusters, and how much of the exact top ten a shortlist keeps.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.embeddings
"""

import os
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.metrics import normalized_mutual_info_score

import dgnn_fast
from benchmarks.accuracy import spread
from dgnn_fast.predictors.stream import links
from dgnn_fast.serving import candidates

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


def shortlist():
    """Beauty's 12,101 items are under the exact limit, so the limit is lowered."""
    model = dgnn_fast.fit(FOLDER / "amazon-beauty.csv.gz", test=0)
    sources = np.random.default_rng(0).choice(model.sources, SOURCES, replace=False)

    def best(**options):
        return [
            dict(found).keys() for found in model.recommend(sources, exclude_seen=True, **options)
        ]

    exact = best(exact=True)
    for name, searched in (("with the vectors", links.SEARCHED), ("without", 0)):
        with (
            mock.patch.object(candidates, "RANK_ALL_UP_TO", 0),
            mock.patch.object(links, "SEARCHED", searched),
        ):
            kept = [len(a & b) / 10 for a, b in zip(exact, best(), strict=True)]
        print(f"the shortlist keeps, {name}: {np.mean(kept):.1%}")


if __name__ == "__main__":
    clusters()
    shortlist()
