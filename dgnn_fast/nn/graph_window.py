"""The inputs of a GCN over snapshots: all that does not depend on its weights, prepared once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


class SparseRows:
    """A constant sparse matrix whose row r is `values[offsets[r]:offsets[r + 1]]`, at `columns`.

    `embedding_bag` multiplies it, and its kept transpose gives the gradient, with no scatter.
    """

    def __init__(
        self, offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int
    ) -> None:
        self.offsets, self.columns, self.values, self.width = offsets, columns, values, width
        self._transposed: SparseRows | None = None
        self._tensors: dict[tuple[torch.device, torch.dtype], tuple[Tensor, ...]] = {}

    @classmethod
    def from_entries(
        cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
    ) -> SparseRows:
        # The entry's place breaks ties, which lets the fast unstable sort act as a stable one.
        order = np.sort(rows.astype(np.int64) << 32 | np.arange(len(rows))) & 0xFFFFFFFF
        offsets = np.append(0, np.bincount(rows, minlength=shape[0]).cumsum())
        return cls(offsets, columns[order].astype(np.int64), values[order], shape[1])

    def transposed(self) -> SparseRows:
        if self._transposed is None:
            height = len(self.offsets) - 1
            rows = np.repeat(np.arange(height), np.diff(self.offsets))
            self._transposed = self.from_entries(
                self.columns, rows, self.values, (self.width, height)
            )
        return self._transposed

    def times(self, dense: Tensor) -> Tensor:
        if torch.compiler.is_compiling():  # It cannot trace the caches, so torch differentiates.
            return _bag(dense, *self._like(dense))
        return _SparseProduct.apply(dense, self)

    def _like(self, dense: Tensor) -> tuple[Tensor, ...]:
        return (
            torch.as_tensor(self.columns, device=dense.device),
            torch.as_tensor(self.offsets[:-1], device=dense.device),
            torch.as_tensor(self.values).to(dense),
        )

    def _multiply(self, dense: Tensor) -> Tensor:
        kind = dense.device, dense.dtype
        if kind not in self._tensors:
            self._tensors[kind] = self._like(dense)
        # Detached, so that torch leaves out the tables that its own gradient would need.
        return _bag(dense.detach().contiguous(), *self._tensors[kind])


def _bag(table: Tensor, columns: Tensor, offsets: Tensor, values: Tensor) -> Tensor:
    return embedding_bag(columns, table, offsets, mode="sum", per_sample_weights=values)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: SparseRows) -> Tensor:
        ctx.matrix = matrix
        return matrix._multiply(dense)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.matrix.transposed().times(grad), None


class Graph:
    """One snapshot of a graph, prepared for a graph convolution.

    It holds the normalised adjacency matrix `Â = D^-½ (A + I) D^-½` and the product `Â X`.

    Args:
        x: Features of the snapshot's nodes, `[n, in_dim]`.
        ends: `[2, edges]` rows of `x`. Give each edge once: it counts in both directions.
        weight: The edges' weights, none negative; 1 by default.
        nodes: The sorted numbers of the nodes that the rows stand for; `0..n-1` by default.

    Examples:
        >>> nn.Graph(torch.tensor([[2.0], [4.0]]), ends=[[0], [1]]).aggregated.flatten()
        tensor([3., 3.])
    """

    def __init__(self, x: Tensor, ends: Any, weight: Any = None, nodes: Any = None) -> None:
        count, pairs = len(x), _array(ends).astype(np.int64)
        self.nodes = np.arange(count) if nodes is None else _array(nodes)
        strength = np.ones(pairs.shape[-1]) if weight is None else _array(weight)
        if pairs.ndim != 2 or len(pairs) != 2 or ((pairs < 0) | (pairs >= count)).any():
            raise ValueError(f"ends must be [2, edges], with values from 0 to {count - 1}")
        if strength.shape != pairs[0].shape or not (strength >= 0).all():
            raise ValueError("weight must hold a number of at least 0 for each edge")
        if len(self.nodes) != count or (np.diff(self.nodes) <= 0).any():
            raise ValueError("nodes must hold an increasing number for each row of x")
        apart, own = pairs[0] != pairs[1], np.arange(count)
        rows = np.concatenate([own, pairs[0], pairs[1][apart]])
        columns = np.concatenate([own, pairs[1], pairs[0][apart]])
        values = np.concatenate([np.ones(count), strength, strength[apart]])
        scale = np.bincount(rows, values, count) ** -0.5
        values *= scale[rows] * scale[columns]
        self.adjacency = SparseRows.from_entries(rows, columns, values, (count, count))
        self.aggregated = self.adjacency.times(x)

    @property
    def nbytes(self) -> int:
        """About how many bytes the snapshot holds."""
        return self.aggregated.nbytes + 20 * len(self.adjacency.columns)


class GraphWindow:
    """Consecutive snapshots, cut down to what the embeddings of some nodes depend on.

    Args:
        graphs: The snapshots, oldest first.
        nodes: The nodes to embed; by default those of the last snapshot.
        isolated: Their features, `[len(nodes), in_dim]`, for the snapshots that lack them.
        followed: If given, all snapshots but the last two embed only this many nodes, the first.

    Examples:
        >>> graphs = [nn.Graph(torch.eye(3), ends) for ends in ([[0], [1]], [[1], [2]])]
        >>> window = nn.GraphWindow(graphs, nodes=[0, 2])
        >>> len(window), window.nodes.tolist()
        (2, [0, 2])
    """

    def __init__(
        self,
        graphs: Sequence[Graph],
        nodes: Any = None,
        isolated: Tensor | None = None,
        followed: int | None = None,
    ) -> None:
        self.nodes = graphs[-1].nodes if nodes is None else _array(nodes)
        self.inputs: list[Tensor] = []  # For each snapshot, the rows of Â X that are needed.
        self.adjacency: list[SparseRows] = []  # And the rows of Â for `nodes`, over those rows.
        for place, graph in enumerate(graphs):
            self._add(graph, self.nodes[: followed if place < len(graphs) - 2 else None], isolated)

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def nbytes(self) -> int:
        """About how many bytes the window holds."""
        entries = sum(len(matrix.columns) for matrix in self.adjacency)
        return sum(rows.nbytes for rows in self.inputs) + 40 * entries

    def _add(self, graph: Graph, nodes: np.ndarray, isolated: Tensor | None) -> None:
        whole = graph.adjacency
        places = np.searchsorted(graph.nodes, nodes)
        present = np.append(graph.nodes, -1)[places] == nodes
        absent, starts = np.flatnonzero(~present), whole.offsets[places[present]]
        lengths = whole.offsets[places[present] + 1] - starts
        entries = np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())
        reached = np.zeros(whole.width, dtype=bool)
        reached[whole.columns[entries]] = True

        parts = [_select(graph.aggregated, np.flatnonzero(reached))]
        if len(absent):
            if isolated is None:
                raise ValueError(f"a snapshot lacks node {nodes[absent[0]]}; give `isolated`")
            parts.append(_select(isolated, absent))
        inputs = torch.cat(parts)

        counts = np.ones(len(nodes), dtype=np.int64)
        counts[present] = lengths
        linked = np.repeat(present, counts)
        columns, values = np.empty(len(linked), dtype=np.int64), np.ones(len(linked))
        columns[linked] = reached.cumsum()[whole.columns[entries]] - 1
        columns[~linked] = len(parts[0]) + np.arange(len(absent))
        values[linked] = whole.values[entries]
        self.inputs.append(inputs)
        self.adjacency.append(
            SparseRows(np.append(0, counts.cumsum()), columns, values, len(inputs))
        )


def _select(table: Tensor, rows: np.ndarray) -> Tensor:
    return table.index_select(0, torch.as_tensor(rows, device=table.device))


def _array(values: Any) -> np.ndarray:
    return np.asarray(values.cpu() if isinstance(values, Tensor) else values)
