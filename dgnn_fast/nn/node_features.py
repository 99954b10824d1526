"""Each node's own features."""

import torch
from torch import Tensor

from .layers import Linear
from .state import NodeState


class NodeFeatures(NodeState):
    """Features that node events may replace, projected to the model's width."""

    initial: Tensor
    values: Tensor

    def __init__(self, num_nodes: int, features: Tensor, dim: int) -> None:
        super().__init__(num_nodes)
        self.add_rows("initial", features.shape[1])
        self.add_rows("values", features.shape[1])
        self.initial[: len(features)] = self.values[: len(features)] = features
        self.projection = Linear(features.shape[1], dim, bias=False)

    def forward(self, nodes: Tensor) -> Tensor:
        return self.projection(self.values.index_select(0, nodes))

    def update(self, nodes: Tensor, features: Tensor) -> None:
        """Replace the nodes' features. Of a repeated node, the last row stands."""
        # Every repeat writes its node's last row, so the order of the writes cannot matter.
        ordered, order = nodes.sort(stable=True)
        last = order[torch.searchsorted(ordered, nodes.contiguous(), right=True) - 1]
        self.values.index_copy_(0, nodes.long(), features.detach()[last].to(self.values.dtype))

    def reset(self) -> None:
        """Undo every update."""
        self.values.copy_(self.initial)
