"""Each node's own features."""

from torch import Tensor

from dgnn_fast.ops.segment import put_rows, take_rows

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
        return self.projection(take_rows(self.values, nodes))

    def update(self, nodes: Tensor, features: Tensor) -> None:
        """Replace the nodes' features. Of a repeated node, the last row stands."""
        put_rows(self.values, nodes, features.detach().to(self.values.dtype))

    def reset(self) -> None:
        """Undo every update."""
        self.values.copy_(self.initial)
