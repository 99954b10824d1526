"""The network that turns pair-history features into scores."""

from __future__ import annotations

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.nn import Linear, PairHistory

PROBABILITY, RANKING = 0, 1
SMALLEST_DEVIATION = 0.1


class HistoryHead(torch.nn.Module):
    """An MLP with two logits: that a link happens, and its place among one source's candidates."""

    mean: Tensor
    scale: Tensor

    def __init__(self, dim: int = PairHistory.dim, width: int = 128) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("scale", torch.ones(dim))
        self.first, self.second = Linear(dim, width, relu=True), Linear(width, width, relu=True)
        self.output = Linear(width, 2)

    def standardize_on(self, features: Tensor) -> None:
        """Centre and scale inputs like these [n, dim]. One that never varies here is ignored."""
        deviation, mean = torch.std_mean(features.float(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_((deviation > 1e-6) / deviation.clamp(min=SMALLEST_DEVIATION))

    def forward(self, features: Tensor) -> Tensor:
        """Logits [n, 2] for features [n, dim]; the columns are `PROBABILITY` and `RANKING`."""
        x = (features - self.mean).mul_(self.scale)
        for layer in self.children():  # Module calls would be a tenth of a live score.
            x = ops.linear(x, layer.weight, layer.bias, layer.relu, None, True)  # type: ignore[arg-type]
        return x
