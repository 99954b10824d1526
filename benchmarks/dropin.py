"""Test AP of TGN from PyG's classes, from the drop-in, and as `--model tgn`, all trained by `fit`.

Usage: DGNN_FAST_DATA=FOLDER python -m benchmarks.dropin [--data NAME ...] [--only ROW ...]
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
from torch_geometric.nn import TransformerConv
from torch_geometric.nn.models import tgn as pyg_classes

import dgnn_fast
from dgnn_fast import pyg as dropin_classes

FILES = {"UCI": "CollegeMsg.txt", "Wikipedia": "wikipedia.csv"}
SEEDS, EPOCHS, WIDTH = 3, 10, 100
MOST_EVENTS = 200_000


class PygTGN(dgnn_fast.StreamModel):
    """As in PyG's example, for data without features. Its classes cannot grow, or undo a batch."""

    classes, attention = pyg_classes, TransformerConv

    def __init__(self, num_nodes):
        super().__init__(num_nodes)
        classes = self.classes
        message = classes.IdentityMessage(1, WIDTH, WIDTH)
        self.memory = classes.TGNMemory(
            num_nodes, 1, WIDTH, WIDTH, message, classes.LastAggregator()
        )
        self.loader = classes.LastNeighborLoader(num_nodes, size=10)
        self.times = torch.zeros(MOST_EVENTS, dtype=torch.int64)  # By the loader's event number.
        self.conv = self.attention(WIDTH, WIDTH // 2, heads=2, dropout=0.1, edge_dim=WIDTH + 1)
        self.src_side, self.dst_side = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        self.output = torch.nn.Linear(WIDTH, 1)

    def forward(self, src, candidates, t):
        self.memory.detach()
        nodes, edges, events = self.loader(torch.cat([src, candidates.flatten()]).unique())
        z, last_update = self.memory(nodes)
        ages = self.memory.time_enc((last_update[edges[0]] - self.times[events]).float())
        z = self.conv(z, edges, torch.nn.functional.pad(ages, (0, 1)))
        z_src, z_dst = (z[torch.searchsorted(nodes, ends)] for ends in (src, candidates))
        return self.output((self.src_side(z_src)[:, None] + self.dst_side(z_dst)).relu())[..., 0]

    def observe(self, src, dst, t, features, reuse=None):
        self.times[self.loader.cur_e_id :][: len(t)] = t.long()
        self.memory.update_state(src, dst, t.long(), torch.zeros(len(t), 1))
        self.loader.insert(src, dst)

    def reset(self):
        self.memory.reset_state()
        self.loader.reset_state()


class DropInTGN(PygTGN):
    classes, attention = dropin_classes, dropin_classes.TransformerConv


ROWS = {
    "PyG": {"model": PygTGN},
    "drop-in": {"model": DropInTGN},
    "tgn": {"model": "tgn"},
    "apan": {"model": "apan"},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=FILES, default=FILES)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    given = parser.parse_args()
    print("| data | model | test AP |\n| --- | --- | --- |")
    for data in given.data:
        events = dgnn_fast.read_events(Path(os.environ["DGNN_FAST_DATA"]) / FILES[data])
        for row in given.only:
            runs = (dgnn_fast.fit(events, epochs=EPOCHS, seed=s, **ROWS[row]) for s in range(SEEDS))
            ap = [run.metrics["test"]["ap"] for run in runs]
            print(f"| {data} | {row} | {np.mean(ap):.3f} ± {np.std(ap, ddof=1):.3f} |", flush=True)


if __name__ == "__main__":
    main()
