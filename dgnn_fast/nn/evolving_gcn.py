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
    """Two layers of `H' = σ(Â H W_t)` over a window of snapshots.

    Args:
        in_dim: Features of a node.
        width: Size of the hidden layer and of the output.
        evolution: `"literal"` is `W_t = LSTM(W_{t-1})`, `"residual"` is
            `W_t = W_{t-1} + 0.1 LSTM(W_{t-1})`, and `None` keeps `W₀`.
        rectify_output: Whether the second layer has the ReLU too.
        dropout: On the hidden layer, in training.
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
        """Both layers' `[in, out]` weights at each step. Windows of one length can share them."""
        return list(zip(self.first(steps), self.second(steps), strict=True))

    def forward(self, window: GraphWindow, weights: Weights | None = None) -> list[Tensor]:
        """`[len(window.nodes), width]` for each snapshot. A short window takes the last weights."""
        weights = (weights or self.weights(len(window)))[-len(window) :]
        outputs = []
        for inputs, adjacency, (first, second) in zip(
            window.inputs, window.adjacency, weights, strict=True
        ):
            hidden = self.dropout(linear(inputs, first, relu=True, by_input=True))
            mixed = adjacency.times(hidden)
            outputs.append(linear(mixed, second, relu=self.rectify_output, by_input=True))
        return outputs
