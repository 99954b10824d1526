"""DGNN-MN: memory regeneration and neighbour propagation, for streams of events."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from dgnn_fast import nn, ops
from dgnn_fast.models.embedding import EmbeddingModel, Encoded
from dgnn_fast.models.sharing import forward_across_ranks
from dgnn_fast.nn.memory import Recalled


class DGNNMN(EmbeddingModel):
    """DGNN-MN as published: an LSTM memory for each node, and mail passed on to neighbours.

    For each batch, call the model, run the backward pass, and then `observe` the events. A batch
    must not split a timestamp, or an event could help to predict one at its own time. This is
    `fit(preset="paper")`.

    Args:
        num_nodes: The number of nodes.
        edge_dim: The number of features of an event.
        node_features: `[nodes, columns]`, if there are any.
        width: The size of the memory, a mail and an embedding.
        mails: The slots in a node's mailbox.
        neighbors: How many recent neighbours a node keeps.
        hops: How far a mail travels.
        decay: What a mail is multiplied by at each hop.
        heads: The number of attention heads.
        dropout: The share of attention weights dropped in training.
        memory: Whether to keep the LSTM memory. Without it, all nodes share one query.
        positions: Whether attention encodes each mail's place.
        time_scales: The shortest and longest gap that the time encoding resolves.
        time_dtype: float64, or int64 to keep nanoseconds exact.

    Examples:
        >>> network = dgnn_fast.models.DGNNMN(num_nodes=4, width=16)
        >>> src, dst, negative, t = torch.tensor([[0, 1], [1, 2], [3, 3], [5, 6]])
        >>> logits, encoded = network(src, torch.stack((dst, negative), 1))
        >>> torch.nn.functional.softplus(logits[:, 1] - logits[:, 0]).mean().backward()
        >>> network.observe(src, dst, t, encoded=encoded)
    """

    edge_projection: Tensor
    defaults: ClassVar[dict[str, Any]] = EmbeddingModel.defaults | {
        "learning_rate": 1e-4,
        "epochs": 100,
        "patience": 5,
    }
    checks_ahead = True
    _share = 0, 1  # Of several processes, this one keeps the nodes where node % parts == part.

    def __init__(
        self,
        num_nodes: int,
        edge_dim: int = 0,
        node_features: Tensor | None = None,
        *,
        width: int = 100,
        mails: int = 10,
        neighbors: int = 10,
        hops: int = 2,
        decay: float = 1.0,
        heads: int = 2,
        dropout: float = 0.1,
        memory: bool = True,
        positions: bool = True,
        time_scales: tuple[float, float] = (1.0, 1e9),
        time_dtype: torch.dtype = torch.float64,
    ) -> None:
        super().__init__(num_nodes)
        self.width, self.edge_dim, self.hops, self.decay = width, edge_dim, hops, decay
        self.memory = self.node_features = None
        if memory:
            clock = nn.TimeEncoder(width, *time_scales)
            self.memory = nn.Memory(num_nodes, width, edge_dim, clock, time_dtype)
        else:  # All nodes ask with one query, and no gradient reaches the edge projection.
            self._shared_query = torch.nn.Parameter(torch.randn(width) * width**-0.5)
            self.register_buffer("edge_projection", torch.randn(edge_dim, width) * width**-0.5)
        if node_features is not None:
            self.node_features = nn.NodeFeatures(num_nodes, node_features, width)
        self.mailbox = nn.Mailbox(num_nodes, mails, width, time_dtype)
        self.neighbors = nn.RecentNeighbors(num_nodes, neighbors, time_dtype)
        self.attention = nn.MailAttention(width, heads, dropout, positions)
        self.norm = torch.nn.LayerNorm(width)
        self.mlp = nn.MLP(width, width)
        self.scorer = nn.PairScorer(width)
        # Starting small lets the memory lead, and learns sooner at the paper's low rate.
        for part in (self.attention, self.mlp, self.scorer):
            for weight in part.parameters():
                weight.data *= 0.5 if weight.dim() > 1 else 1

    def forward(
        self, src: Tensor, candidates: Tensor, t: Tensor | None = None
    ) -> tuple[Tensor, Encoded]:
        """Score pairs with an MLP on their two embeddings (the paper's §5.4). Nothing changes.

        Args:
            src: The sources, `[n]`.
            candidates: A destination for each `[n]`, or several `[n, c]`.
            t: Not used.

        Returns:
            Logits in the shape of `candidates`, and the encoded nodes for `observe` to reuse.
        """
        if self._share[1] > 1:
            return forward_across_ranks(self, src, candidates)
        return super().forward(src, candidates)

    def encode(self, nodes: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        """The memory and the embedding [n, width] of each node."""
        memory = None
        if (recall := self.memory) is not None:  # §4.1
            memory = Recalled(nodes, *self.cached(lambda some: recall(some)[1:], nodes))
        query = self._shared_query.expand(len(nodes), -1) if memory is None else memory.hidden
        if self.node_features is not None:
            query = query + self.node_features(nodes)
        attended = self.attention(query, self.mailbox, nodes)  # §4.2.2
        return memory or (), self.mlp(self.norm(query + attended))  # §4.3

    @torch.no_grad()
    def observe(
        self,
        src: Tensor,
        dst: Tensor,
        t: Tensor,
        features: Tensor | None = None,
        encoded: Encoded | None = None,
    ) -> None:
        """Take in a batch of events.

        Args:
            src: The events' sources, `[n]`.
            dst: Their destinations, `[n]`.
            t: Their times, `[n]`.
            features: `[n, edge_dim]`, needed if `edge_dim` is above 0.
            encoded: From a `forward` whose first candidates were `dst`, to save encoding again.
        """
        if encoded is None:
            encoded = self(src, dst)[1] if self._share[1] > 1 else self.encode_pairs(src, dst)
        memory, z, src_rows, dst_rows = encoded
        dst_rows = dst_rows[:, 0].contiguous()
        if self.memory is not None:  # eqs. 1, 2 and 4
            events = src_rows, dst_rows, t, features
            self.memory.write(Recalled(*memory), *events, self._share, ends=(src, dst))
        z = z.to(self.mailbox.mail.dtype)  # autocast may have narrowed it
        mail = z.index_select(0, src_rows) + z.index_select(0, dst_rows)  # eq. 6
        if self.edge_dim:
            if features is None:
                raise ValueError(f"each event needs {self.edge_dim} features")
            projection = (
                self.edge_projection if self.memory is None else self.memory.edge_projection
            )
            mail += ops.linear(features, projection, by_input=True)
        route = self.hops, self.decay, self._share
        self.mailbox.propagate(self.neighbors, src, dst, mail, t, *route)  # eq. 7
        self.neighbors.push(src, dst, t)

    @torch.no_grad()
    def update_nodes(self, nodes: Tensor, features: Tensor, t: Tensor) -> None:
        """Replace the features of some nodes, and send each one message (the paper's eq. 3).

        Args:
            nodes: `[n]`.
            features: `[n, columns]`.
            t: The times of the change, `[n]`.
        """
        if self.node_features is None:
            raise ValueError("node events need a model with node features")
        values = self.node_features.projection(features)
        if self.memory is not None:
            self.memory.notify(nodes, values, t)
        self.node_features.update(nodes, features)

    def share(self, part: int, parts: int) -> bool:
        self._share = part, parts
        return True
