"""Label tasks on streams: mean and deviation over seeds, beside pair history alone.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.labels
"""

import os
from pathlib import Path

import numpy as np

import dgnn_fast

SEEDS = 5
FIGURES = ("auc", "ap", "micro_f1", "majority_rate", "minority_f1")


def cases(folder):
    def read(file, **options):
        return dgnn_fast.read_events(folder / file, **options)

    yield "Wikipedia's bans", read("wikipedia.csv", bipartite=True), {"task": "node"}
    signs = read("soc-sign-bitcoinalpha.csv.gz", columns="src,dst,label,time", label_threshold=0)
    yield "Bitcoin Alpha's signs", signs, {"task": "edge"}
    yield "the same, `--label-delay 0`", signs, {"task": "edge", "label_delay": 0}
    contacts = read(
        "workplace_InVS15_tij.dat.gz",
        columns="time,src,dst",
        undirected=True,
        node_labels=str(folder / "workplace_InVS15_metadata.txt"),
    )
    yield "workplace departments", contacts, {"task": "node"}


def main():
    print("| labels | model |", " | ".join(FIGURES), "|")
    print("| --- " * (2 + len(FIGURES)) + "|")
    for name, events, settings in cases(Path(os.environ["DGNN_FAST_DATA"])):
        for model in ("dgnn-mn", "history"):
            runs = (dgnn_fast.fit(events, model=model, seed=s, **settings) for s in range(SEEDS))
            table = np.array([[run.metrics["test"][key] for key in FIGURES] for run in runs])
            cells = [f"{column.mean():.3f} ± {column.std(ddof=1):.3f}" for column in table.T]
            print(f"| {name} | `{model}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
