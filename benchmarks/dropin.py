"""The TGN of examples/tgn.py with PyG's classes and with the drop-in, and their test AP on UCI.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.dropin
"""

import importlib
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch_geometric.nn.models import tgn as pyg_classes

import dgnn_fast
from dgnn_fast import pyg as dropin_classes

SYSTEMS = {"dgnn_fast": dropin_classes, "PyG": pyg_classes}
SWAPPED = ("TGNMemory", "LastNeighborLoader", "IdentityMessage", "LastAggregator")
SEEDS, EPOCHS = 3, 10


def importing_from(system, module):
    """Changes a module's imports, and nothing else."""
    return mock.patch.multiple(module, **{name: getattr(SYSTEMS[system], name) for name in SWAPPED})


def example(name):
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    return importlib.import_module(name)


def main():
    tgn, add_pair_history = example("tgn"), example("add_pair_history")
    events = dgnn_fast.read_events(Path(os.environ["DGNN_FAST_DATA"]) / "CollegeMsg.txt")
    print("| model | test AP | history |\n| --- | --- | --- |")
    for name, system, run in (
        ("TGN, PyG's classes", "PyG", tgn.run),
        ("TGN, drop-in", "dgnn_fast", tgn.run),
        ("TGN, drop-in, with `PairHistory`", "dgnn_fast", add_pair_history.run),
    ):
        results = []
        for seed in range(SEEDS):
            torch.manual_seed(seed)
            with importing_from(system, tgn):
                results.append(run(dgnn_fast.Evaluator(events, seed=seed, dense=True), EPOCHS))
        ap = [result["ap"] for result in results]
        row = name, f"{np.mean(ap):.3f} ± {np.std(ap, ddof=1):.3f}", results[0]["freshness"]
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
