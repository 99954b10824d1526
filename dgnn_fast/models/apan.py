"""APAN (Wang et al., 2021): a node attends to the mail that it and its neighbours have sent."""

from typing import Any

import torch
from torch import Tensor

from dgnn_fast import nn, ops
from dgnn_fast.models.embedding import EmbeddingModel
from dgnn_fast.ops.segment import put_rows, take_rows


class APAN(EmbeddingModel):
    """APAN (Wang et al., 2021), in which a node attends to mail from its neighbours' events.

    A query reads only the node's own mailbox. All work on the graph is done in `observe`. This is
    `fit(model="apan")`; its methods are those of `EmbeddingModel`.

    Args:
        num_nodes: The number of nodes.
        edge_dim: The number of features of an event.
        node_features: `[nodes, columns]`, if there are any.
        width: The size of an embedding.
        mails: The slots in a node's mailbox.
        neighbors: How many recent neighbours a node keeps.
        hops: How far a mail travels.
        dropout: The share of attention weights dropped in training.
        positions: Whether attention encodes each mail's place.

    Examples:
        >>> network = dgnn_fast.models.APAN(num_nodes=4, width=16)
        >>> src, dst, t = torch.tensor([[0, 1], [1, 2], [5, 6]])
        >>> network.observe(src, dst, t, torch.empty(2, 0))
        >>> network.embed(src).shape
        torch.Size([2, 16])
    """

    last_embedding: Tensor
    edge_projection: Tensor
    checks_ahead = True

    def __init__(
        self,
        num_nodes: int,
        edge_dim: int = 0,
        node_features: Tensor | None = None,
        *,
        width: int = 100,
        mails: int = 10,
        neighbors: int = 10,
        hops: int = 1,
        dropout: float = 0.1,
        positions: bool = True,
    ) -> None:
        super().__init__(num_nodes)
        self.hops = hops
        self.add_rows("last_embedding", width)
        # The paper's width is that of the edge features. Mail has no gradient to learn a map by.
        scale = max(edge_dim, 1) ** -0.5
        self.register_buffer("edge_projection", torch.randn(edge_dim, width) * scale)
        self.mailbox = nn.Mailbox(num_nodes, mails, width)
        self.neighbors = nn.RecentNeighbors(num_nodes, neighbors)
        self.node_features = None
        if node_features is not None:
            self.node_features = nn.NodeFeatures(num_nodes, node_features, width)
        self.attention = nn.MailAttention(width, 2, dropout, positions)
        self.norm, self.mlp = torch.nn.LayerNorm(width), nn.MLP(width, width)
        self.scorer = nn.PairScorer(width)

    def encode(self, nodes: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        query = take_rows(self.last_embedding, nodes)
        if self.node_features is not None:
            query = query + self.node_features(nodes)
        return (), self.mlp(self.norm(query + self.attention(query, self.mailbox, nodes)))

    @torch.no_grad()
    def observe(
        self, src: Tensor, dst: Tensor, t: Tensor, features: Tensor, reuse: Any = None
    ) -> None:
        _, embeddings, src_rows, dst_rows = reuse or self.encode_pairs(src, dst)
        rows = torch.cat((src_rows, dst_rows[:, 0]))
        ends = embeddings.to(self.last_embedding.dtype).index_select(0, rows)
        mail = ends[: len(src)] + ends[len(src) :]
        if len(self.edge_projection):
            mail += ops.linear(features, self.edge_projection, by_input=True)
        self.mailbox.propagate(self.neighbors, src, dst, mail, t, self.hops)
        put_rows(self.last_embedding, torch.cat((src, dst)), ends)
        self.neighbors.push(src, dst, t)
