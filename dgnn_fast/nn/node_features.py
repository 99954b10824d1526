"""Each node's own features."""

from torch import Tensor

from dgnn_fast.ops.segment import put_rows, take_rows

from .layers import Linear
from .state import NodeState


class NodeFeatures(NodeState):
    """A table of node features that can change over time, projected to a model's width.

    Args:
        num_nodes: The number of nodes.
        features: The starting values, `[rows, columns]`. Nodes past the last row get zeros.
        dim: The width of the learnt projection.

    Examples:
        >>> table = nn.NodeFeatures(num_nodes=4, features=torch.eye(4), dim=8)
        >>> table.update(torch.tensor([2]), torch.zeros(1, 4))
        >>> table(torch.tensor([1, 2])).any(1)
        tensor([ True, False])
    """

    initial: Tensor
    values: Tensor

    def __init__(self, num_nodes: int, features: Tensor, dim: int) -> None:
        super().__init__(num_nodes)
        self.add_rows("initial", features.shape[1])
        self.add_rows("values", features.shape[1])
        self.initial[: len(features)] = self.values[: len(features)] = features
        self.projection = Linear(features.shape[1], dim, bias=False)

    def forward(self, nodes: Tensor) -> Tensor:
        """Project the present features of some nodes.

        Args:
            nodes: `[n]`.

        Returns:
            A tensor `[n, dim]`.
        """
        return self.projection(take_rows(self.values, nodes))

    def update(self, nodes: Tensor, features: Tensor) -> None:
        """Replace the features of some nodes.

        Args:
            nodes: `[n]`. For a repeated node, the last row stands.
            features: `[n, columns]`.
        """
        put_rows(self.values, nodes, features.detach().to(self.values.dtype))

    def reset(self) -> None:
        """Undo every update."""
        self.values.copy_(self.initial)
