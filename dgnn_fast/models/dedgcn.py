"""DEDGCN: embeddings of snapshots without labels, from evolving weights and evolving nodes."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from dgnn_fast.nn.evolving_gcn import EvolvingGCN, Weights
from dgnn_fast.nn.graph_window import GraphWindow
from dgnn_fast.nn.layers import Linear
from dgnn_fast.ops import linear, lstm_gates, unit_rows
from dgnn_fast.ops.segment import take_rows

PREDICTORS = ("lstm", "gru", None)
WEIGHT_PENALTY = 0.01
TEMPERATURE = 0.2


class NodeEvolution(nn.Module):
    """Predicts each node's next embedding from its earlier ones."""

    def __init__(self, width: int, cell: str, residual: bool) -> None:
        super().__init__()
        self.residual = residual
        self.cell = Linear(2 * width, 4 * width) if cell == "lstm" else nn.GRUCell(width, width)

    def forward(self, earlier: list[Tensor]) -> Tensor:
        earlier = [*earlier[:-1], earlier[-1][: len(earlier[0])]]  # See GraphWindow's `followed`.
        hidden = memory = torch.zeros_like(earlier[0])
        for step, z in enumerate(earlier):
            if isinstance(self.cell, nn.GRUCell):
                hidden = self.cell(z, hidden)
            elif step == 0:  # The first hidden state is zeros, which need no gradient.
                hidden, memory = lstm_gates(self.cell(z, hidden), memory)
            else:
                hidden, memory = lstm_gates(self.cell(torch.cat([z, hidden], dim=1)), memory)
        if self.residual:
            hidden = hidden.add(sum(earlier[1:], earlier[0]), alpha=1 / len(earlier))
        return unit_rows(hidden)


class DEDGCN(nn.Module):
    """Embeds the nodes of graph snapshots without labels, and predicts their next embeddings.

    An `nn.EvolvingGCN` embeds each snapshot, and a recurrent cell follows each node. Turning
    `evolve` or `predictor` off gives the paper's simpler baselines.

    Args:
        in_dim: The number of features of a node.
        width: The size of an embedding.
        window: How many earlier snapshots predict the next.
        literal: Use the published form. Otherwise both evolutions are residual, and the last layer
            is linear.
        evolve: Whether the GCN's weights change from snapshot to snapshot.
        predictor: The cell that follows each node: `"lstm"`, `"gru"` or `None`.
        dropout: The share of the GCN's hidden layer dropped in training.

    Examples:
        >>> graphs = [nn.Graph(torch.eye(3), ends) for ends in ([[0], [1]], [[1], [2]])]
        >>> network = dgnn_fast.models.DEDGCN(in_dim=3, width=8, window=1)
        >>> edges, negatives = torch.tensor([[1], [2]]), torch.tensor([0])
        >>> network.loss(nn.GraphWindow(graphs), edges, negatives).backward()
    """

    def __init__(
        self,
        in_dim: int,
        width: int = 100,
        window: int = 5,
        literal: bool = False,
        evolve: bool = True,
        predictor: str | None = "lstm",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if predictor not in PREDICTORS:
            raise ValueError(f"predictor must be one of {PREDICTORS}, not {predictor!r}")
        self.window = window
        evolution = ("literal" if literal else "residual") if evolve else None
        self.gcn = EvolvingGCN(in_dim, width, evolution, rectify_output=literal, dropout=dropout)
        self.predictor = NodeEvolution(width, predictor, not literal) if predictor else None

    @property
    def span(self) -> int:
        """How many snapshots the loss reads, the newest included."""
        return 2 if self.predictor is None else self.window + 1

    def weights(self) -> Weights:
        """Compute the GCN's weights through a window, once for several windows.

        Returns:
            Both layers' weights for each of `window + 1` snapshots.
        """
        return self.gcn.weights(self.window + 1)

    def embed(self, window: GraphWindow, weights: Weights | None = None) -> list[Tensor]:
        """Embed the window's nodes in each of its snapshots.

        Args:
            window: The snapshots.
            weights: From `weights`; computed here by default.

        Returns:
            Unit vectors `[len(window.nodes), width]` for each snapshot, oldest first.
        """
        return [unit_rows(z) for z in self.gcn(window, weights or self.weights())]

    def forward(self, window: GraphWindow, weights: Weights | None = None) -> tuple[Tensor, Tensor]:
        """Embed the last snapshot, and predict those embeddings from the snapshots before it.

        Args:
            window: At least two snapshots.
            weights: From `weights`; computed here by default.

        Returns:
            The embeddings and their prediction, each `[len(window.nodes), width]`.
        """
        *earlier, z = self.embed(window, weights)
        return z, earlier[-1] if self.predictor is None else self.predictor(earlier)

    def loss(
        self,
        window: GraphWindow,
        edges: Tensor | None = None,
        negatives: Tensor | None = None,
        weights: Weights | None = None,
    ) -> Tensor:
        """The training loss: embeddings should be stable and predictable, and the weights small.

        That alone makes all embeddings equal. With `edges` and `negatives` it adds a contrastive
        term (InfoNCE), which keeps them apart.

        Args:
            window: At least two snapshots.
            edges: `[2, e]` linked nodes, as places in `window.nodes`.
            negatives: `[k]` places in `window.nodes` that each edge is set against.
            weights: From `weights`; computed here by default.

        Returns:
            A scalar.
        """
        weights = weights or self.weights()
        *earlier, z = self.embed(window, weights)
        loss = _distance(z, earlier[-1])
        if self.predictor is not None:
            loss = loss + _distance(z, self.predictor(earlier))
        loss = loss + WEIGHT_PENALTY * torch.cat(weights[-1]).square().mean()
        if edges is not None and negatives is not None and edges.numel():
            loss = loss + info_nce(z, edges, negatives)
        return loss


def _distance(z: Tensor, other: Tensor) -> Tensor:
    """The mean of 1 - cos over the rows that `other` has."""
    return 1 - z[: len(other)].flatten() @ other.flatten() / len(other)


def info_nce(z: Tensor, edges: Tensor, negatives: Tensor) -> Tensor:
    """The cross-entropy of telling `edges[1]` from the shared negatives, as seen by `edges[0]`."""
    rows = take_rows(z, torch.cat([edges.flatten(), negatives]))
    anchors, partners, others = rows.split([edges.shape[1], edges.shape[1], len(negatives)])
    positive = (anchors * partners).sum(dim=1) / TEMPERATURE
    # Cosines are bounded, so the exponentials need no shift.
    negative = linear(anchors, others / TEMPERATURE).exp().sum(dim=1).log()
    return softplus(negative - positive).mean()
