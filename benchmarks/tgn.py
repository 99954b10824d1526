"""The peer: TGN from PyTorch Geometric's own classes, sized as in its example, with fused Adam."""

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.nn import TransformerConv
from torch_geometric.nn.models import tgn

WIDTH, NEIGHBORS = 100, 10


class GraphAttention(torch.nn.Module):
    def __init__(self, in_channels, out_channels, msg_dim, time_enc):
        super().__init__()
        self.time_enc, edge_dim = time_enc, msg_dim + time_enc.out_channels
        self.conv = TransformerConv(
            in_channels, out_channels // 2, 2, dropout=0.1, edge_dim=edge_dim
        )

    def forward(self, memory, updated, edges, times, messages):
        age = self.time_enc((updated[edges[0]] - times).to(memory.dtype))
        return self.conv(memory, edges, torch.cat((age, messages), -1))


class PygTgn(torch.nn.Module):
    """`classes` and `attention` are what a user of the drop-in would import from us."""

    def __init__(
        self, train, num_nodes, device="cpu", batch_size=200, classes=tgn, attention=GraphAttention
    ):
        super().__init__()
        features = np.asarray(train.features)
        if not features.shape[1]:  # TGNMemory needs a message
            features = np.zeros((len(train), 1), np.float32)
        columns = train.src, train.dst, train.time.astype(np.int64), features
        self.columns = [torch.from_numpy(column).to(device) for column in columns]
        self.batch_size, edge_dim = batch_size, features.shape[1]
        self.destinations = self.columns[1].unique()
        message = classes.IdentityMessage(edge_dim, WIDTH, WIDTH)
        self.memory = classes.TGNMemory(
            num_nodes, edge_dim, WIDTH, WIDTH, message, classes.LastAggregator()
        )
        self.attention = attention(WIDTH, WIDTH, edge_dim, self.memory.time_enc)
        self.source, self.target = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        self.final = torch.nn.Linear(WIDTH, 1)
        self.loader = classes.LastNeighborLoader(num_nodes, NEIGHBORS, device=device)
        self.row_of = torch.empty(num_nodes, dtype=torch.int64, device=device)
        self.to(device)
        self.optimizer = torch.optim.Adam(self.parameters(), lr=1e-4, fused=True)

    def _steps(self):
        """Yields each batch's logits, after its events have been taken in."""
        self.memory.reset_state()
        self.loader.reset_state()
        for src, dst, t, message in zip(
            *(c.split(self.batch_size) for c in self.columns), strict=True
        ):
            other = self.destinations[torch.randint_like(dst, len(self.destinations))]
            logits = self(src, dst, other)
            self.memory.update_state(src, dst, t, message)
            self.loader.insert(src, dst)
            yield logits

    def forward(self, src, *destinations):
        _, _, times, messages = self.columns
        nodes, edges, events = self.loader(torch.cat((src, *destinations)).unique())
        self.row_of[nodes] = torch.arange(len(nodes), device=nodes.device)
        z = self.attention(*self.memory(nodes), edges, times[events], messages[events])
        own = self.source(z[self.row_of[src]])
        return [self.final((own + self.target(z[self.row_of[d]])).relu()) for d in destinations]

    @torch.no_grad()
    def score(self, src, dst, t):
        return self(src, dst)[0]

    @torch.no_grad()
    def observe(self, src, dst, t, message):
        self.memory.update_state(src, dst, t, message)
        self.loader.insert(src, dst)

    def train_epoch(self):
        self.train()
        for true, false in self._steps():
            loss = binary_cross_entropy_with_logits(true, torch.ones_like(true))
            loss += binary_cross_entropy_with_logits(false, torch.zeros_like(false))
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.memory.detach()

    @torch.no_grad()
    def infer_epoch(self):
        self.eval()
        return torch.cat([torch.cat(logits, 1) for logits in self._steps()]).cpu()
