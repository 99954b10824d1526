"""Label tasks on streams: mean and deviation over seeds, beside boosted trees on plain features.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.labels [CASE ...] [--models trees,history]
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dgnn_fast
from benchmarks.label_trees import tree_figures

FIGURES = ("auc", "ap", "micro_f1", "majority_rate", "cpu_seconds")
SIGNS = {"columns": "src,dst,label,time", "label_threshold": 0}
CARDS = {"columns": "_,time,src,dst,feature,label", "bipartite": True}
CONTACTS = {"columns": "time,src,dst", "undirected": True}
# A file, how to read it, and the task.
CASES = {
    "cards": ("card-payments.parquet", CARDS, {"task": "edge", "label_delay": "7d"}),
    "signs": ("soc-sign-bitcoinalpha.csv.gz", SIGNS, {"task": "edge"}),
    "known-signs": ("soc-sign-bitcoinalpha.csv.gz", SIGNS, {"task": "edge", "label_delay": 0}),
    "bans": ("wikipedia.csv", {"bipartite": True}, {"task": "node"}),
    "attacks": ("darpa_original.zip", {}, {"task": "edge"}),
    "departments": ("workplace_InVS15_tij.dat.gz", CONTACTS, {"task": "node"}),
}


def read(case):
    file, options, _ = CASES[case]
    source = Path(os.environ["DGNN_FAST_DATA"], file)
    if case == "departments":
        options = options | {"node_labels": source.with_name("workplace_InVS15_metadata.txt")}
    if case == "attacks":  # Any attack against none. The file calls 1 August the 32nd of July.
        rows = pd.read_csv(source, names=["src", "dst", "time", "label"], dtype="category")
        days = rows.time.cat.categories.str.replace("07/32/", "08/01/")
        times = pd.to_datetime(days, format="%m/%d/%Y-%H:%M")[rows.time.cat.codes]
        source = rows.assign(time=times, label=(rows.label != "-").astype(int))
    return dgnn_fast.read_events(source, **options)


def our_figures(events, model, settings, seeds):
    for seed in seeds:
        started = time.process_time()
        run = dgnn_fast.fit(events, model=model, seed=seed, refit=False, **settings)
        yield run.metrics["test"] | {"cpu_seconds": time.process_time() - started}


def cell(results, figure):
    values = [result[figure] for result in results if figure in result]
    spread = f" ± {np.std(values, ddof=1):.3f}" if values[1:] else ""
    return f"{np.mean(values):.3f}{spread}" if values else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--models", default="dgnn-mn,history,trees")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("| labels | model |", " | ".join(FIGURES), "|")
    print("| --- " * (2 + len(FIGURES)) + "|")
    for case in options.cases:
        events, settings, seeds = read(case), CASES[case][2], range(options.seeds)
        for model in options.models.split(","):
            if model != "trees":
                results = list(our_figures(events, model, settings, seeds))
            elif events.labels is not None:
                results = list(tree_figures(events, settings.get("label_delay"), seeds))
            else:
                continue
            cells = " | ".join(cell(results, figure) for figure in FIGURES)
            print(f"| {case} | {model} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
