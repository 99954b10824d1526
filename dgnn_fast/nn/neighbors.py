"""Each node's most recent neighbours."""

import math

import torch
from torch import Tensor

from dgnn_fast import ops

from .state import NodeState


class RecentNeighbors(NodeState):
    """The latest partners of each node, repeats included, in a ring buffer.

    Args:
        num_nodes: The number of nodes.
        size: How many neighbours each node keeps.
        time_dtype: float64, or int64 to keep nanoseconds exact.

    Examples:
        >>> ring = nn.RecentNeighbors(num_nodes=4, size=3)
        >>> ring.push(torch.tensor([1, 1]), torch.tensor([2, 3]), torch.tensor([10, 20]))
        >>> ring.read(torch.tensor([1]))[0].tolist()
        [[3, 2, -1]]
    """

    exact = ("neighbor_time", "deleted_at")
    neighbors: Tensor
    neighbor_time: Tensor
    count: Tensor
    deleted_at: Tensor

    def __init__(self, num_nodes: int, size: int, time_dtype: torch.dtype = torch.float64) -> None:
        super().__init__(num_nodes, time_dtype)
        self.size = size
        never = -math.inf if time_dtype.is_floating_point else torch.iinfo(time_dtype).min
        self.add_rows("neighbors", size, dtype=torch.int64, blank=-1)
        self.add_rows("neighbor_time", size, dtype=time_dtype)
        self.add_rows("count", dtype=torch.int64)
        self.add_rows("deleted_at", dtype=time_dtype, blank=never)

    def push(self, src: Tensor, dst: Tensor, t: Tensor) -> None:
        """Add each end of each event to the other's neighbours. A self-loop enters twice.

        Args:
            src: The events' sources, `[n]`.
            dst: Their destinations, `[n]`.
            t: Their times, `[n]`.
        """
        ops.neighbors_push(self.neighbors, self.neighbor_time, self.count, src, dst, self.times(t))

    def read(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Copy out the neighbours of some nodes, newest first.

        Args:
            nodes: `[n]`.

        Returns:
            Ids and times, each `[n, size]`. An empty or deleted place is id -1 at time 0.
        """
        state = self.neighbors, self.neighbor_time, self.count, self.deleted_at
        return ops.neighbors_read(*state, nodes)

    def delete_edges(self, src: Tensor, dst: Tensor) -> None:
        """Take each end out of the other's neighbours. The emptied slots age out like any other.

        Args:
            src: One end of each pair, `[n]`.
            dst: The other end, `[n]`.
        """
        ops.neighbors_delete_edges(self.neighbors, src, dst)

    def delete_nodes(self, nodes: Tensor, t: Tensor) -> None:
        """Remove the edges of some nodes. A later event brings such a node back.

        Args:
            nodes: `[n]`.
            t: `[n]`. Edges up to this time are removed.
        """
        ops.neighbors_delete_nodes(self.neighbors, self.deleted_at, nodes, self.times(t))

    def reach(self, nodes: Tensor, hops: int) -> Tensor:
        """Find the nodes within some steps of these, the given ones included.

        Args:
            nodes: `[n]`.
            hops: The most steps. The search stops early when a step finds nothing new.

        Returns:
            Node numbers, perhaps with repeats. The length depends on the values.
        """
        if hops < 0:
            raise ValueError("hops must not be negative")
        for hop in range(hops):
            found, known = torch.cat((nodes, self.read(nodes)[0].flatten())), len(nodes)
            nodes = found[found >= 0].unique()
            if hop and len(nodes) == known:
                break
        return nodes
