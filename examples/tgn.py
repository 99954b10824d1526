"""TGN as PyTorch Geometric builds it, with its memory and neighbours imported from dgnn_fast."""

import torch
from common import LinkModel, arguments, report
from torch_geometric.nn import TransformerConv

from dgnn_fast.pyg import IdentityMessage, LastAggregator, LastNeighborLoader, TGNMemory


class TGN(LinkModel):
    """`messages` has a row for each event, in the order in which they will be observed."""

    def __init__(self, events, messages=None, width=100):
        super().__init__()
        self.times = torch.tensor(events.time).long()
        self.messages = torch.zeros(len(events), 1) if messages is None else messages
        raw = self.messages.shape[1]
        message = IdentityMessage(raw, width, width)
        self.memory = TGNMemory(events.num_nodes, raw, width, width, message, LastAggregator())
        self.loader = LastNeighborLoader(events.num_nodes, size=10)
        self.conv = TransformerConv(width, width // 2, heads=2, dropout=0.1, edge_dim=raw + width)
        self.src_side, self.dst_side = torch.nn.Linear(width, width), torch.nn.Linear(width, width)
        self.output = torch.nn.Linear(width, 1)

    def forward(self, src, dst, t):
        self.memory.detach()
        nodes, edges, event_ids = self.loader(torch.cat([src, dst]).unique())
        z, last_update = self.memory(nodes)
        ages = self.memory.time_enc((last_update[edges[0]] - self.times[event_ids]).float())
        z = self.conv(z, edges, torch.cat([ages, self.messages[event_ids]], 1))
        z_src, z_dst = (z[torch.searchsorted(nodes, ends)] for ends in (src, dst))
        return self.output((self.src_side(z_src) + self.dst_side(z_dst)).relu())[:, 0]

    def update(self, src, dst, t):
        messages = self.messages[self.loader.cur_e_id :][: len(src)]
        self.memory.update_state(src, dst, t.long(), messages)
        self.loader.insert(src, dst)

    def reset(self):
        self.memory.detach()
        self.memory.reset_state()
        self.loader.reset_state()


def run(evaluator, epochs):
    model = TGN(evaluator.events)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    for _ in range(epochs):
        model.train_epoch(evaluator.train, optimizer)
    return evaluator.test(model.eval(), batch_size=200)


if __name__ == "__main__":
    report(run(*arguments(__doc__)))
