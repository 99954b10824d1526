"""What networks share that embed each node and score a pair from its two embeddings."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgnn_fast import nn, ops
from dgnn_fast.models.base import Batch, StreamModel
from dgnn_fast.models.memory_cache import MemoryCache
from dgnn_fast.ops.segment import take_rows

NODES_PER_PIECE = 4096
# Up to this many ids, a GPU encodes the repeats sooner than it could report how many there are.
FEW_IDS = 1024


class Encoded(NamedTuple):
    """A batch's distinct nodes as `forward` saw them, which `observe` can reuse."""

    memory: tuple[Tensor, ...]
    embeddings: Tensor
    src_rows: Tensor
    dst_rows: Tensor


class EmbeddingModel(StreamModel):
    """A base class for networks that embed each node and score a pair from its two embeddings.

    A subclass writes `encode` and `observe`, and sets the attributes below. No embedding depends on
    the query's time. `DGNNMN`, `TGN` and `APAN` are built on it.

    Attributes:
        neighbors: An `nn.RecentNeighbors`.
        node_features: An `nn.NodeFeatures`, or None.
        scorer: An `nn.PairScorer`.
        hops: How far along `neighbors` an event changes the state.

    Examples:
        >>> network = dgnn_fast.models.TGN(num_nodes=4, width=16)
        >>> logits, _ = network(torch.tensor([0]), torch.tensor([[1, 2, 3]]))
        >>> isinstance(network, dgnn_fast.models.EmbeddingModel), logits.shape
        (True, torch.Size([1, 3]))
    """

    neighbors: nn.RecentNeighbors
    node_features: nn.NodeFeatures | None
    scorer: nn.PairScorer
    hops = 0
    capturable = True
    # Whoever sets this must make it forget each node whose state changes.
    memory_cache: MemoryCache | None = None

    def encode(self, nodes: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        """Compute the embeddings of some nodes. A subclass writes this.

        Args:
            nodes: `[n]`.

        Returns:
            A tuple of tensors `[n, ...]` with whatever `observe` needs of each node, and the
                embeddings `[n, width]`.
        """
        raise NotImplementedError

    def forward(
        self, src: Tensor, candidates: Tensor, t: Tensor | None = None
    ) -> tuple[Tensor, Encoded]:
        """Score pairs of nodes. Nothing changes.

        Args:
            src: The sources, `[n]`.
            candidates: A destination for each `[n]`, or several `[n, c]`.
            t: Not used.

        Returns:
            Logits in the shape of `candidates`, and the encoded nodes for `observe` to reuse.
        """
        encoded = self.encode_pairs(src, candidates)
        logits = self.scorer(encoded.embeddings, encoded.src_rows, encoded.dst_rows)
        return logits.view(candidates.shape), encoded

    def embed(self, nodes: Tensor) -> Tensor:
        """Embed some nodes, after all observed events.

        Args:
            nodes: `[n]`.

        Returns:
            The embeddings `[n, width]`.
        """
        _, embeddings, rows = self.encode_distinct(nodes)
        return take_rows(embeddings, rows)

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

    def delete_edges(self, src: Tensor, dst: Tensor) -> None:
        """Remove edges, so that nothing later travels along them in either direction.

        Args:
            src: One end of each pair, `[n]`.
            dst: The other end, `[n]`.
        """
        self.neighbors.delete_edges(src, dst)

    def delete_nodes(self, nodes: Tensor, t: Tensor) -> None:
        """Remove the edges and state of some nodes. A later event starts such a node afresh.

        Args:
            nodes: `[n]`.
            t: The times of the deletion, `[n]`.
        """
        self.neighbors.delete_nodes(nodes, t)  # First, as it refuses a bad time before any write.
        for part in self.states():
            if not isinstance(part, nn.NodeFeatures):
                part.forget(nodes)
        self.neighbors.delete_nodes(nodes, t)  # Forgetting has cleared the time of the deletion.

    def reach(self, batch: Batch) -> Tensor:
        return self.neighbors.reach(torch.cat((batch.src, batch.dst)), self.hops)

    def zero_output(self) -> None:
        self.scorer.weight.data.zero_()
        self.scorer.bias.data.zero_()

    def cached(
        self, recall: Callable[[Tensor], Sequence[Tensor]], nodes: Tensor
    ) -> Sequence[Tensor]:
        """`recall(nodes)`, where a node's rows depend on nothing but its own state."""
        if self.memory_cache is None or self.training or torch.is_grad_enabled():
            return recall(nodes)
        return self.memory_cache.read(nodes, recall)

    def encode_pairs(self, src: Tensor, candidates: Tensor) -> Encoded:
        """Encode each distinct node of a batch once."""
        count = src.shape[0]
        if src.dim() != 1 or candidates.dim() not in (1, 2) or candidates.shape[0] != count:
            raise ValueError("src must be [n], and its destinations [n] or [n, candidates]")
        columns = candidates.shape[1] if candidates.dim() == 2 else 1
        memory, embeddings, rows = self.encode_distinct(torch.cat((src, candidates.flatten())))
        return Encoded(memory, embeddings, rows[:count], rows[count:].view(count, columns))

    def encode_distinct(self, ids: Tensor) -> tuple[Any, Tensor, Tensor]:
        """`encode` for the distinct nodes among `ids`, and each id's row in its results."""
        nodes, rows = self.distinct(ids)
        return *self.encode_in_pieces(nodes), rows

    def distinct(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """`ops.distinct`, but large inference on a GPU waits for the count, to drop repeats."""
        nodes, rows = ops.distinct(ids, self.num_nodes)
        if (
            not torch.is_grad_enabled()
            and not torch.compiler.is_compiling()
            and ids.is_cuda
            and len(ids) > FEW_IDS
            and not torch.cuda.is_current_stream_capturing()
        ):
            nodes = nodes[: int(rows.max()) + 1]
        return nodes, rows

    def encode_in_pieces(self, nodes: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
        """`encode` in bounded memory, where no backward pass would keep it all anyway."""
        if torch.is_grad_enabled() or nodes.shape[0] <= NODES_PER_PIECE:
            return self.encode(nodes)
        memories, embeddings = zip(*map(self.encode, nodes.split(NODES_PER_PIECE)), strict=True)
        return tuple(map(torch.cat, zip(*memories, strict=True))), torch.cat(embeddings)
