"""DGNN-MN: memory regeneration and neighbour propagation, for streams of events."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from dgnn_fast import nn, ops
from dgnn_fast.nn.memory import Recalled
from dgnn_fast.nn.state import NodeState

# Stands in for `DGNNMN.encode_distinct`, to spread it over pieces or processes.
Encoder = Callable[[Tensor], tuple[Recalled | None, Tensor, Tensor]]


class Share(NamedTuple):
    """Of several processes, each keeps the memory and mail where `node % parts == part`."""

    part: int = 0
    parts: int = 1


class Encoded(NamedTuple):
    """A batch's distinct nodes as `forward` saw them, which `observe` can reuse."""

    memory: Recalled | None
    embeddings: Tensor
    src_rows: Tensor
    dst_rows: Tensor


class DGNNMN(torch.nn.Module):
    """For each batch: call the model, run the backward pass, and then `observe` the events.

    A batch must not split a timestamp, or an event could help to predict one at its own time.
    `time_scales` are the shortest and longest gaps that the time encoding resolves.
    """

    edge_projection: Tensor
    share = Share()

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
        super().__init__()
        self.width, self.edge_dim, self.hops, self.decay = width, edge_dim, hops, decay
        self.memory = self.node_features = None
        if memory:
            clock = nn.TimeEncoder(width, *time_scales)
            self.memory = nn.Memory(num_nodes, width, edge_dim, clock, time_dtype)
        else:  # All nodes ask with one query, and no gradient reaches the edge projection.
            self.shared_query = torch.nn.Parameter(torch.randn(width) * width**-0.5)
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

    def forward(self, src: Tensor, candidates: Tensor) -> tuple[Tensor, Encoded]:
        """Logits for `src` [n] against `candidates` [n] or [n, c]. Changes no state."""
        encoded = self.encode_pairs(src, candidates)
        logits = self.scorer(encoded.embeddings, encoded.src_rows, encoded.dst_rows)  # §5.4
        return logits.view(candidates.shape), encoded

    def encode(self, nodes: Tensor) -> tuple[Recalled | None, Tensor]:
        """The memory and the embedding [n, width] of each node."""
        memory = None if self.memory is None else self.memory(nodes)  # §4.1
        query = self.shared_query.expand(len(nodes), -1) if memory is None else memory.hidden
        if self.node_features is not None:
            query = query + self.node_features(nodes)
        attended = self.attention(query, self.mailbox, nodes)  # §4.2.2
        return memory, self.mlp(self.norm(query + attended))  # §4.3

    @torch.no_grad()
    def observe(
        self,
        src: Tensor,
        dst: Tensor,
        t: Tensor,
        features: Tensor | None = None,
        encoded: Encoded | None = None,
    ) -> None:
        """Take in a batch. `encoded` is from a `forward` whose first candidates were `dst`."""
        memory, z, src_rows, dst_rows = encoded or self.encode_pairs(src, dst)
        dst_rows = dst_rows[:, 0].contiguous()
        if self.memory is not None and memory is not None:  # eqs. 1, 2 and 4
            self.memory.write(memory, src_rows, dst_rows, t, features, self.share)
        z = z.to(self.mailbox.mail.dtype)  # autocast may have narrowed it
        mail = z.index_select(0, src_rows) + z.index_select(0, dst_rows)  # eq. 6
        if self.edge_dim:
            if features is None:
                raise ValueError(f"each event needs {self.edge_dim} features")
            projection = (
                self.edge_projection if self.memory is None else self.memory.edge_projection
            )
            mail += ops.linear(features, projection, by_input=True)
        route = self.hops, self.decay, self.share
        self.mailbox.propagate(self.neighbors, src, dst, mail, t, *route)  # eq. 7
        self.neighbors.push(src, dst, t)

    def embed(self, nodes: Tensor) -> Tensor:
        """The embedding [n, width] of each node."""
        return self.encode(nodes)[1]

    @torch.no_grad()
    def update_nodes(self, nodes: Tensor, features: Tensor, t: Tensor) -> None:
        """Node events (eq. 3): new features, which also send each node one message."""
        if self.node_features is None:
            raise ValueError("node events need a model with node features")
        values = self.node_features.projection(features)
        if self.memory is not None:
            self.memory.notify(nodes, values, t)
        self.node_features.update(nodes, features)

    def delete_edges(self, src: Tensor, dst: Tensor) -> None:
        """No later mail travels along these edges, in either direction."""
        self.neighbors.delete_edges(src, dst)

    def delete_nodes(self, nodes: Tensor, t: Tensor) -> None:
        """Remove the nodes' edges, memory and mails. A later event starts such a node afresh."""
        self.neighbors.delete_nodes(nodes, t)
        self.mailbox.forget(nodes)
        if self.memory is not None:
            self.memory.forget(nodes)

    @property
    def num_nodes(self) -> int:
        return self.mailbox.num_nodes

    def states(self) -> Iterator[NodeState]:
        """The parts that hold temporal state."""
        return (part for part in self.children() if isinstance(part, NodeState))

    def reset(self) -> None:
        """Forget every event; keep the weights."""
        for state in self.states():
            state.reset()

    def grow(self, num_nodes: int) -> None:
        """Make room for `num_nodes` nodes."""
        for state in self.states():
            state.grow(num_nodes)

    def encode_distinct(self, ids: Tensor) -> tuple[Recalled | None, Tensor, Tensor]:
        """`encode` for the distinct nodes among `ids`, and each id's row in its results."""
        nodes, rows = ops.distinct(ids, self.num_nodes)
        return *self.encode(nodes), rows

    def encode_pairs(
        self, src: Tensor, candidates: Tensor, encoder: Encoder | None = None
    ) -> Encoded:
        """Encode each distinct node of a batch once."""
        count = src.shape[0]
        if src.dim() != 1 or candidates.dim() not in (1, 2) or candidates.shape[0] != count:
            raise ValueError("src must be [n], and its destinations [n] or [n, candidates]")
        ids = torch.cat((src, candidates.flatten()))
        columns = candidates.shape[1] if candidates.dim() == 2 else 1
        memory, embeddings, rows = (encoder or self.encode_distinct)(ids)
        return Encoded(memory, embeddings, rows[:count], rows[count:].view(count, columns))
