"""The peer: TGN from PyTorch Geometric's own classes, sized as in its example, with fused Adam."""

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.nn import TGNMemory, TransformerConv
from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader

WIDTH, NEIGHBORS = 100, 10


class PygTgn(torch.nn.Module):
    def __init__(self, train, num_nodes, device="cpu", batch_size=200):
        super().__init__()
        features = np.asarray(train.features)
        if not features.shape[1]:  # TGNMemory needs a message
            features = np.zeros((len(train), 1), np.float32)
        columns = train.src, train.dst, train.time.astype(np.int64), features
        self.columns = [torch.from_numpy(column).to(device) for column in columns]
        self.batch_size, edge_dim = batch_size, features.shape[1]
        self.destinations = self.columns[1].unique()
        message = IdentityMessage(edge_dim, WIDTH, WIDTH)
        self.memory = TGNMemory(num_nodes, edge_dim, WIDTH, WIDTH, message, LastAggregator())
        self.conv = TransformerConv(WIDTH, WIDTH // 2, 2, dropout=0.1, edge_dim=edge_dim + WIDTH)
        self.source, self.target = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, WIDTH)
        self.final = torch.nn.Linear(WIDTH, 1)
        self.loader = LastNeighborLoader(num_nodes, NEIGHBORS, device=device)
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
        z, updated = self.memory(nodes)
        age = self.memory.time_enc((updated[edges[0]] - times[events]).to(z.dtype))
        z = self.conv(z, edges, torch.cat((age, messages[events]), -1))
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
