"""A GCN whose weights change from one snapshot to the next."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from dgnn_fast.nn.graph_window import GraphWindow
from dgnn_fast.nn.layers import Linear
from dgnn_fast.ops import linear, lstm_gates

EVOLUTIONS = ("residual", "literal", None)
RESIDUAL_STEP = 0.1

Weights = list[tuple[Tensor, Tensor]]


class EvolvingWeight(nn.Module):
    """A learned `W₀`, and the LSTM that takes each row of it from one snapshot to the next."""

    def __init__(self, in_dim: int, width: int, evolution: str | None) -> None:
        super().__init__()
        self.residual = evolution == "residual"
        self.initial = nn.Parameter(nn.init.xavier_uniform_(torch.empty(in_dim, width)))
        # W is both the LSTM's input and its hidden state, so one matrix stands for both of its own.
        self.gates = Linear(width, 4 * width) if evolution else None

    def forward(self, steps: int) -> list[Tensor]:
        if self.gates is None:
            return [self.initial] * steps
        weight: Tensor = self.initial
        weights = [weight]
        cell = torch.zeros_like(weight)
        for _ in range(steps - 1):
            output, cell = lstm_gates(self.gates(weight), cell)
            weight = weight.add(output, alpha=RESIDUAL_STEP) if self.residual else output
            weights.append(weight)
        return weights


class EvolvingGCN(nn.Module):
    """A two-layer graph convolutional network whose weights change from snapshot to snapshot.

    Each layer is `H' = σ(Â H W_t)`, where `Â` is the snapshot's normalised adjacency matrix.

    Args:
        in_dim: The number of features of a node.
        width: The size of the hidden layer and of the output.
        evolution: `"literal"` is `W_t = LSTM(W_{t-1})`, `"residual"` is
            `W_t = W_{t-1} + 0.1 LSTM(W_{t-1})`, and `None` keeps the first weights.
        rectify_output: Whether the second layer has a ReLU too.
        dropout: The share of the hidden layer dropped in training.

    Examples:
        >>> graphs = [nn.Graph(torch.eye(3), ends) for ends in ([[0], [1]], [[1], [2]])]
        >>> [z.shape for z in nn.EvolvingGCN(in_dim=3, width=8)(nn.GraphWindow(graphs))]
        [torch.Size([3, 8]), torch.Size([3, 8])]
    """

    def __init__(
        self,
        in_dim: int,
        width: int = 100,
        evolution: str | None = "residual",
        rectify_output: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if evolution not in EVOLUTIONS:
            raise ValueError(f"evolution must be one of {EVOLUTIONS}, not {evolution!r}")
        self.first = EvolvingWeight(in_dim, width, evolution)
        self.second = EvolvingWeight(width, width, evolution)
        self.rectify_output = rectify_output
        self.dropout = nn.Dropout(dropout)

    def weights(self, steps: int) -> Weights:
        """Compute the weights of each step. Windows of one length can share them.

        Args:
            steps: The number of snapshots.

        Returns:
            For each step, the `[inputs, outputs]` weights of both layers.
        """
        return list(zip(self.first(steps), self.second(steps), strict=True))

    def forward(self, window: GraphWindow, weights: Weights | None = None) -> list[Tensor]:
        """Embed the window's nodes in each of its snapshots.

        Args:
            window: The snapshots.
            weights: From `weights`; computed here by default. A short window takes the last ones.

        Returns:
            A tensor `[len(window.nodes), width]` for each snapshot, oldest first.
        """
        weights = (weights or self.weights(len(window)))[-len(window) :]
        outputs = []
        for inputs, adjacency, (first, second) in zip(
            window.inputs, window.adjacency, weights, strict=True
        ):
            hidden = self.dropout(linear(inputs, first, relu=True, by_input=True))
            mixed = adjacency.times(hidden)
            outputs.append(linear(mixed, second, relu=self.rectify_output, by_input=True))
        return outputs
