"""A TGN with PyTorch Geometric's attention layer over our memory and rings, trained by `fit`."""

import torch
from common import arguments, report
from torch_geometric.nn import TransformerConv  # dgnn_fast.pyg has a faster one

import dgnn_fast
from dgnn_fast import nn, ops


class TGN(dgnn_fast.StreamModel):
    def __init__(self, num_nodes, edge_dim, time_scales, width=100, neighbors=10):
        super().__init__(num_nodes)
        self.clock = nn.TimeEncoder(width, *time_scales)
        self.memory = nn.Memory(num_nodes, width, edge_dim, self.clock)
        # The ring keeps each edge's own time, so it does not matter which events were left out.
        self.ring = nn.RecentNeighbors(num_nodes, neighbors)
        self.conv = TransformerConv(width, width // 2, heads=2, dropout=0.1, edge_dim=width)
        self.scorer = nn.PairScorer(width)

    def forward(self, src, candidates, t):
        asked, rows = ops.distinct(torch.cat((src, candidates.flatten())), self.num_nodes)
        partners, met_at = self.ring.read(asked)
        owners, places = (partners >= 0).nonzero(as_tuple=True)
        partners, met_at = partners[owners, places], met_at[owners, places]
        read, read_rows = ops.distinct(torch.cat((asked, partners)), self.num_nodes)
        memory = self.memory(read).hidden
        edges = torch.stack((read_rows[len(asked) :], owners))
        ages = self.clock(self.memory.last_time[partners] - met_at)
        z = self.conv((memory, memory[read_rows[: len(asked)]]), edges, ages)
        return self.scorer(z, rows[: len(src)], rows[len(src) :].view_as(candidates))

    def observe(self, src, dst, t, features, reuse=None):
        self.memory.observe(src, dst, t, features)
        self.ring.push(src, dst, t)


if __name__ == "__main__":
    events, options = arguments(__doc__)
    report(dgnn_fast.fit(events, model=TGN, **options))
