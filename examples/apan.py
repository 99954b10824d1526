"""APAN (Wang et al., 2021) from the parts: a node attends to the mail that its neighbours send."""

import torch
from common import LinkModel, arguments, link_loss, report

from dgnn_fast import nn, ops


class APAN(LinkModel):
    def __init__(self, num_nodes, width=64):
        super().__init__()
        self.mailbox = nn.Mailbox(num_nodes, slots=10, dim=width)
        self.neighbors = nn.RecentNeighbors(num_nodes, size=10)
        self.register_buffer("last_embedding", torch.zeros(num_nodes, width))
        self.attention = nn.MailAttention(width, heads=2, dropout=0.1)
        self.norm, self.mlp = torch.nn.LayerNorm(width), nn.MLP(width, width)
        self.scorer = nn.PairScorer(width)

    def embed(self, src, dst):
        nodes, rows = ops.distinct(torch.cat([src, dst]), self.mailbox.num_nodes)
        query = self.last_embedding[nodes]
        z = self.mlp(self.norm(query + self.attention(query, self.mailbox, nodes)))
        return nodes, z, *rows.chunk(2)

    def forward(self, src, dst, t):
        _, z, src_rows, dst_rows = self.embed(src, dst)
        return self.scorer(z, src_rows, dst_rows[:, None])[:, 0]

    @torch.no_grad()
    def update(self, src, dst, t):
        nodes, z, src_rows, dst_rows = self.embed(src, dst)
        self.last_embedding[nodes] = z
        self.mailbox.propagate(self.neighbors, src, dst, z[src_rows] + z[dst_rows], t, hops=1)
        self.neighbors.push(src, dst, t)

    def learn(self, src, dst, t, other):
        link_loss(*self(src.repeat(2), torch.cat([dst, other]), t).chunk(2)).backward()
        self.update(src, dst, t)  # Only now: the backward pass reads the mailbox.

    def reset(self):
        self.mailbox.reset()
        self.neighbors.reset()
        self.last_embedding.zero_()


if __name__ == "__main__":
    evaluator, epochs = arguments(__doc__)
    model = APAN(evaluator.events.num_nodes)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    for _ in range(epochs):
        model.train_epoch(evaluator.train, optimizer)
    report(evaluator.test(model.eval(), batch_size=200))
