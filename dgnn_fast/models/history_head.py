"""The network that turns pair-history features into scores."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.nn import Linear, PairHistory

PROBABILITY, RANKING = 0, 1
SMALLEST_DEVIATION = 0.1


class HistoryHead(torch.nn.Module):
    """The MLP that turns the features of `nn.PairHistory` into scores.

    Args:
        dim: The number of input features.
        width: The size of both hidden layers.

    Examples:
        >>> head, features = dgnn_fast.models.HistoryHead(), torch.rand(10, nn.PairHistory.dim)
        >>> head.standardize_on(features)
        >>> head(features).shape
        torch.Size([10, 2])
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, dim: int = PairHistory.dim, width: int = 128) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("scale", torch.ones(dim))
        self.first, self.second = Linear(dim, width, relu=True), Linear(width, width, relu=True)
        self.output = Linear(width, 2)

    def standardize_on(self, features: Tensor) -> None:
        """Set how inputs are centred and scaled. A feature that never varies here is ignored.

        Args:
            features: Typical inputs, `[n, dim]`.
        """
        deviation, mean = torch.std_mean(features.float(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.scale.copy_((deviation > 1e-6) / deviation.clamp(min=SMALLEST_DEVIATION))

    def forward(self, features: Tensor) -> Tensor:
        """Score pairs from their features.

        Args:
            features: `[n, dim]`.

        Returns:
            Logits `[n, 2]`. Column 0 is for the probability of a link, and column 1 for ranking one
                source's candidates.
        """
        # Attributes and calls of modules would be a fifth of a live score.
        parts: dict[str, Any] = self._buffers
        x = features.to(torch.float32, copy=True).sub_(parts["mean"]).mul_(parts["scale"])
        layer: Any
        for layer in self._modules.values():
            parts = layer._parameters
            x = ops.linear(x, parts["weight"], parts["bias"], layer.relu, None, True)
        return x
