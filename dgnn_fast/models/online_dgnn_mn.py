"""DGNN-MN's preset `default`: the paper's ring, attention and mail, over learnt node vectors."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import embedding

from dgnn_fast import nn, ops
from dgnn_fast.errors import InputError
from dgnn_fast.models.base import Batch, StreamModel
from dgnn_fast.models.node_vectors import GAIN, Examples, NodeVectors
from dgnn_fast.ops.ring import MATCHES, ring_match

MOST_EDGE_FEATURES = 16  # Wider ones go through a fixed random projection.


class OnlineDGNNMN(StreamModel):
    """The default network: a vector for each node, and attention over its recent neighbours.

    It learns inside `observe`, in training and in live use alike: each event is scored, then
    learnt. `pair_features` says how well a candidate suits a source, for a `HistoryHead` to read.

    Args:
        num_nodes: The number of nodes.
        edge_dim: The number of features of an event.
        node_features: `[nodes, columns]`, if there are any.
        width: The size of a node's vector.
        neighbors: How many recent neighbours a node keeps.
        mails: The slots in a node's mailbox.
        hops: How far a mail travels.
        decay: What a mail is multiplied by at each hop.
        dropout: The share of neighbours left out while learning.
        memory: Must be false, as the vectors stand in for a memory.
        positions: Whether attention weighs each neighbour's place.
        batch_size: The events in one step of learning, up to 4,096.
        learning_rate: The step size for the vectors.
        time_scales: The first is the unit in which ages are counted.
        seed: The seed of the random draws in learning.

    Examples:
        >>> network = dgnn_fast.models.OnlineDGNNMN(num_nodes=4, width=16)
        >>> src, dst, t = torch.tensor([[0, 1], [1, 2], [5, 6]])
        >>> network.observe(src, dst, t.double(), torch.empty(2, 0))
        >>> network.embed(src).shape
        torch.Size([2, 16])
    """

    defaults: ClassVar[dict[str, Any]] = {"batch_size": 256}
    fresh = capturable = checks_ahead = True
    exact = ("newest",)
    newest: Tensor
    edge_projection: Tensor

    def __init__(
        self,
        num_nodes: int,
        edge_dim: int = 0,
        node_features: Tensor | None = None,
        *,
        width: int = 64,
        neighbors: int = 32,
        mails: int = 4,
        hops: int = 0,
        decay: float = 1.0,
        dropout: float = 0.15,
        memory: bool = False,
        positions: bool = True,
        batch_size: int = 256,
        learning_rate: float = 0.1,
        time_scales: tuple[float, float] = (1.0, 1e9),
        seed: int = 0,
    ) -> None:
        super().__init__(num_nodes)
        if memory:
            raise InputError("this network has vectors in place of a memory; try --preset paper")
        self.hops, self.decay, self.step_size = hops, decay, min(batch_size, 4096)
        self.ring = nn.FreshRing(num_nodes, neighbors, time_scales[0])
        self.mailbox = nn.Mailbox(num_nodes, mails, width)
        self.register_buffer("newest", torch.zeros((), dtype=torch.float64))

        kept = min(edge_dim, MOST_EDGE_FEATURES)
        wide = torch.randn(edge_dim, kept) / max(edge_dim, 1) ** 0.5
        self.register_buffer("edge_projection", wide if edge_dim > kept else torch.eye(kept))
        # The features of the entry that each node last sent, and last received.
        self.last_features = torch.nn.ModuleList(
            nn.Mailbox(num_nodes, 1, kept) for _ in range(2 if kept else 0)
        )
        self.node_features, node_dim = None, 0
        if node_features is not None:
            self.node_features, node_dim = (
                nn.NodeFeatures(num_nodes, node_features, 0),
                node_features.shape[1],
            )
            self.node_features.requires_grad_(False)
        self.learner = NodeVectors(
            num_nodes,
            width,
            neighbors,
            2 * kept + node_dim,
            node_dim,
            batch_size=self.step_size,
            rate=learning_rate,
            dropout=dropout,
            positions=positions,
            seed=seed,
        )
        self.feature_names = MATCHES + ("feature_product",) * bool(node_dim)
        self._has_inputs = bool(kept or node_dim)

    def forward(self, src: Tensor, candidates: Tensor, t: Tensor, batch: Batch) -> Tensor:  # type: ignore[override]
        """Give the scores that the vectors learn: each candidate against what is popular.

        Args:
            src: The sources, `[n]`.
            candidates: `[n, c]`.
            t: The queries' times, float64 `[n]`.
            batch: Events not yet observed. A query sees those before its time.

        Returns:
            Logits `[n, c]`.
        """
        found = self.pair_features(src, candidates, t, batch)
        return GAIN * (found[..., 0] + found[..., len(MATCHES) :].sum(2))

    def pair_features(self, src: Tensor, candidates: Tensor, t: Tensor, batch: Batch) -> Tensor:
        """Describe how well each candidate suits its source.

        Args:
            src: The sources, `[n]`.
            candidates: `[n, c]`.
            t: The queries' times, float64 `[n]`.
            batch: Events not yet observed. A query sees those before its time.

        Returns:
            Features `[n, c, len(feature_names)]`.
        """
        rows = None
        # Pairs in a row often share their source.
        if src.shape[0] > 16 and candidates.shape[1] == 1:
            first = torch.ones_like(src, dtype=torch.bool)
            first[1:] = (src[1:] != src[:-1]) | (t[1:] != t[:-1])
            src, t, rows = src[first], t[first], first.cumsum(0) - 1
        parts: dict[str, Any] = self._modules
        ring, learner, mail = parts["ring"], parts["learner"], parts["mailbox"]._buffers
        ids, codes, latest = ring.read_fresh(src, t, batch)
        mixed, weights = learner.attend(
            ids, codes, self._inputs(src, latest, batch) if self._has_inputs else None
        )
        vectors = (
            learner._buffers["vectors"],
            mail["mail"],
            mail["count"],
            learner._buffers["usual_vector"],
        )
        sources = src, t, ids, codes, mixed, weights
        found = ring_match(
            *ring.with_batch(batch), *vectors, self.newest, *sources, candidates, rows
        )
        if self.node_features is None:
            return found
        tastes = mixed[:, 0] @ learner.feature_map.T
        products = (
            self.node_features.values[candidates]
            @ (tastes if rows is None else tastes[rows])[:, :, None]
        )
        return torch.cat((found, products), 2)

    @torch.no_grad()
    def observe(
        self, src: Tensor, dst: Tensor, t: Tensor, features: Tensor, reuse: Any = None
    ) -> None:
        """Learn from a batch and take it in. Many events at one time are learnt in row order.

        Args:
            src: The events' sources, `[n]`.
            dst: Their destinations, `[n]`.
            t: Their times, float64 `[n]`.
            features: float32 `[n, edge_dim]`.
            reuse: Not used.
        """
        steps = max(1, round(len(src) / self.step_size))
        if self.undo:
            self.undo.keep(None, self.newest)
        for piece in zip(
            *(column.tensor_split(steps) for column in (src, dst, t, features)), strict=True
        ):
            batch = Batch(*piece)
            self._learn(batch)
            self.ring.push(*batch[:3])
            for box, ends in zip(self.last_features, batch, strict=False):
                box.push(ends, batch.features @ self.edge_projection, batch.t)  # type: ignore[operator]
        self.newest.copy_(t[-1])

    def embed(self, nodes: Tensor) -> Tensor:
        """Embed some nodes: each one's own vector, twice, plus its partners' and its mail.

        Args:
            nodes: `[n]`.

        Returns:
            Unit vectors `[n, width]`.
        """
        learner, ids = self.learner, self.ring.read(nodes)[0].sort(1, descending=True).values
        ids[:, 1:].masked_fill_(ids[:, 1:] == ids[:, :-1], -1)  # Each partner counts once.
        own = learner.vectors.index_select(0, nodes)
        if self.node_features is not None:
            features = self.node_features.values.index_select(0, nodes)
            own += features @ (learner.feature_map + learner.input_map[-features.shape[1] :])
        partners = learner.attend(ids, torch.zeros_like(ids), None)[0][:, 2]
        own, partners, mail = map(
            ops.unit_rows, (own, partners, self.mailbox.read(nodes)[0].sum(1))
        )
        return ops.unit_rows(2 * own + partners + mail)

    def search(self, src: Tensor, nodes: Tensor, t: Tensor, batch: Batch) -> Tensor:
        """`forward` for the same candidates `nodes` for every source, as one matrix product."""
        ids, codes, latest = self.ring.read_fresh(src, t, batch)
        embeddings = self.learner.attend(ids, codes, self._inputs(src, latest, batch))[0][:, 0]
        vectors = self.learner.vectors.index_select(0, nodes)
        if self.node_features is not None:
            vectors += self.node_features.values.index_select(0, nodes) @ self.learner.feature_map
        return ops.linear(GAIN * embeddings, vectors)

    def reach(self, batch: Batch) -> Tensor:
        """`observe` keeps the rest as it goes."""
        return torch.cat((batch.src, batch.dst))

    def reset(self) -> None:
        super().reset()
        self.newest.zero_()

    def delete_edges(self, src: Tensor, dst: Tensor) -> None:
        """Each end leaves the other's ring. What the vectors have learnt from the edge stays."""
        self.ring.delete_edges(src, dst)

    def delete_nodes(self, nodes: Tensor, t: Tensor) -> None:
        """Forget the nodes' vectors, rings and mail. A later event starts such a node afresh."""
        if self.undo:
            self.learner.keep_store(self.undo)
        for part in self.states():
            if part is not self.node_features:
                part.forget(nodes)
        self.ring.delete_nodes(nodes, t)

    def update_nodes(self, nodes: Tensor, features: Tensor, t: Tensor) -> None:
        """Replace the features of some nodes.

        Args:
            nodes: `[n]`.
            features: `[n, columns]`.
            t: The times of the change, `[n]`.
        """
        if self.node_features is None:
            raise ValueError("node events need a model with node features")
        self.node_features.update(nodes, features)

    def _learn(self, batch: Batch) -> None:
        """A step on the vectors, and mail from each source to its destination and their rings."""
        ids, codes, latest = self.ring.read_fresh(batch.src, batch.t, batch, by_row=True)
        examples = Examples(ids, codes, self._inputs(batch.src, latest, batch), batch.dst)
        features = None if self.node_features is None else self.node_features.values
        embeddings, rows, learnt = self.learner.learn(examples, features, self.undo)
        src, dst, t = (column.index_select(0, rows) for column in batch[:3])
        if self.undo and self.hops:
            self.undo.keep(self.ring.reach(torch.cat((src, dst)), self.hops), *self.mailbox.rows())
        mail = ops.unit_rows(embeddings)
        self.mailbox.propagate(self.ring, src, dst, mail, t, self.hops, self.decay, active=learnt)

    def _inputs(self, nodes: Tensor, latest: Tensor, batch: Batch) -> Tensor:
        """A source's side inputs: the edge features that it last sent and received, and its own."""
        parts, projection = [], self._buffers["edge_projection"]
        assert projection is not None
        boxes: Any = self._modules["last_features"]
        if mail := [box._buffers["mail"] for box in boxes._modules.values()]:
            features = torch.cat([rows.index_select(0, nodes) for rows in mail], 1)
            # A GPU would have to wait to learn whether the batch has any of these nodes.
            if batch.t.shape[0] and not (latest.is_cpu and latest.numpy().max(initial=-1) < 0):
                fresh = embedding(latest.clamp(min=0), batch.features) @ projection
                features = torch.where(latest.unsqueeze(2) < 0, features, fresh)
            parts.append(features.flatten(1))
        if self.node_features is not None:
            parts.append(self.node_features.values.index_select(0, nodes))
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts, 1) if parts else projection.new_empty(nodes.shape[0], 0)
