"""TGN (Rossi et al., 2020): a GRU memory, and one layer of attention over recent neighbours."""

from typing import Any

import torch
from torch import Tensor

from dgnn_fast import nn, ops
from dgnn_fast.models.embedding import EmbeddingModel, Encoded
from dgnn_fast.ops.segment import put_rows, take_rows

HEADS = 2


class TGN(EmbeddingModel):
    """TGN (Rossi et al., 2020): a GRU memory, and one layer of attention over recent neighbours.

    It follows PyTorch Geometric's example, with a fixed time encoding. A node keeps its last
    message. Every read applies it with a gradient, and the node's next event stores the result, so
    no event predicts itself. This is `fit(model="tgn")`; its methods are those of `EmbeddingModel`.

    Args:
        num_nodes: The number of nodes.
        edge_dim: The number of features of an event.
        node_features: `[nodes, columns]`, if there are any.
        width: The size of the memory and of an embedding.
        neighbors: How many recent neighbours a node keeps.
        dropout: The share of attention weights dropped in training.
        time_scales: The shortest and longest gap that the time encoding resolves.

    Examples:
        >>> network = dgnn_fast.models.TGN(num_nodes=4, width=16)
        >>> src, dst, t = torch.tensor([[0, 1], [1, 2], [5, 6]])
        >>> network.observe(src, dst, t.double(), torch.empty(2, 0))
        >>> network.embed(src).shape
        torch.Size([2, 16])
    """

    hidden: Tensor
    checks_ahead = True

    def __init__(
        self,
        num_nodes: int,
        edge_dim: int = 0,
        node_features: Tensor | None = None,
        *,
        width: int = 100,
        neighbors: int = 10,
        dropout: float = 0.1,
        time_scales: tuple[float, float] = (1.0, 1e9),
    ) -> None:
        super().__init__(num_nodes)
        self.width, self.edge_dim = width, edge_dim
        self.add_rows("hidden", width)
        self.time_encoder = nn.TimeEncoder(width, *time_scales)
        entry = 2 * width + edge_dim  # Another node's memory, an encoded gap, and edge features.
        self.message = nn.Mailbox(num_nodes, 1, entry)
        self.neighbors = nn.RecentNeighbors(num_nodes, neighbors)
        self.edge_features = nn.Mailbox(num_nodes, max(neighbors, 1), edge_dim)
        self.node_features = None
        if node_features is not None:
            self.node_features = nn.NodeFeatures(num_nodes, node_features, width)
        self.input_gates = nn.Linear(width + entry, 3 * width)
        self.hidden_gates = nn.Linear(width, 3 * width)
        # W_K acts on the query and W_V after the sum, so no neighbour is ever projected.
        self.query_key = nn.Linear(width, HEADS * entry)
        self.value_and_skip = nn.Linear(HEADS * entry + width, width)
        self.dropout = dropout
        self.scorer = nn.PairScorer(width)

    def recall(self, nodes: Tensor) -> Tensor:
        """Each node's memory once its waiting message is applied."""
        hidden = take_rows(self.hidden, nodes)
        message, waiting = self.message.read(nodes)
        gates = self.input_gates(hidden, message[:, 0])
        return ops.gru_gates(gates, self.hidden_gates(hidden), hidden) * waiting

    def encode(self, nodes: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        partners, met_at = self.neighbors.read(nodes)
        present, count = partners >= 0, len(nodes)
        partners = torch.where(present, partners, nodes[:, None])
        read, rows = self.distinct(torch.cat((nodes, partners.flatten())))
        memory = states = self.cached(lambda some: [self.recall(some)], read)[0]
        if self.node_features is not None:
            states = memory + self.node_features(read)
        own = take_rows(states, rows[:count])

        owners = torch.arange(count, device=nodes.device)[:, None].where(present, -1)
        features = feature_rows = None
        if self.edge_dim:
            box = self.edge_features
            slots = box.slots_of(nodes)[:, : partners.shape[1]]
            features = box.mail.flatten(0, 1)
            feature_rows = slots.add(nodes[:, None], alpha=box.slots).flatten()
        mixed, _ = ops.neighbor_attention(
            self.query_key(own).view(count, HEADS, -1),
            states,
            rows[count:],
            owners.flatten(),
            (self._last_event(partners) - met_at).flatten(),
            self.time_encoder.frequencies,
            features=features,
            feature_rows=feature_rows,
            dropout=self.dropout * self.training,
        )
        embeddings = self.value_and_skip(torch.cat((mixed.flatten(1), own), 1))
        return (nodes, take_rows(memory.detach(), rows[:count])), embeddings

    @torch.no_grad()
    def observe(
        self, src: Tensor, dst: Tensor, t: Tensor, features: Tensor, reuse: Any = None
    ) -> None:
        ends = torch.stack((src, dst), 1).flatten()
        if isinstance(reuse, Encoded):
            rows = torch.stack((reuse.src_rows, reuse.dst_rows[:, 0]), 1).flatten()
            memory = take_rows(reuse.memory[1], rows)
        else:
            memory = self.recall(ends)
        times, features = t.repeat_interleave(2), features.repeat_interleave(2, 0)
        gaps = (times - self._last_event(ends)) * (take_rows(self.message.count, ends) > 0)
        others = memory.view(-1, 2, self.width).flip(1).flatten(0, 1)
        self.message.push(ends, torch.cat((others, self.time_encoder(gaps), features), 1), times)
        put_rows(self.hidden, ends, memory)
        if self.edge_dim:
            self.edge_features.push(ends, features, times)
        self.neighbors.push(src, dst, t)

    def _last_event(self, nodes: Tensor) -> Tensor:
        return take_rows(self.message.mail_time, nodes.flatten()).view(nodes.shape)
