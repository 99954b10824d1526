"""Each node's most recent neighbours."""

import math

import torch
from torch import Tensor

from dgnn_fast import ops

from .state import NodeState


class RecentNeighbors(NodeState):
    """A ring of the `size` latest partners of each node, repeats included."""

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
        """Put each end of each event into the other's ring."""
        ops.neighbors_push(self.neighbors, self.neighbor_time, self.count, src, dst, self.times(t))

    def read(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Ids and times [n, size], newest first, with id -1 where there is none."""
        state = self.neighbors, self.neighbor_time, self.count, self.deleted_at
        return ops.neighbors_read(*state, nodes)

    def delete_edges(self, src: Tensor, dst: Tensor) -> None:
        """Take each end out of the other's ring."""
        ops.neighbors_delete_edges(self.neighbors, src, dst)

    def delete_nodes(self, nodes: Tensor, t: Tensor) -> None:
        """Remove each node's edges up to time `t`. A later event brings the node back."""
        ops.neighbors_delete_nodes(self.neighbors, self.deleted_at, nodes, self.times(t))

    def reach(self, nodes: Tensor, hops: int) -> Tensor:
        """The nodes within `hops` steps of these, perhaps with repeats."""
        if hops < 0:
            raise ValueError("hops must not be negative")
        for hop in range(hops):
            found, known = torch.cat((nodes, self.read(nodes)[0].flatten())), len(nodes)
            nodes = found[found >= 0].unique()
            if hop and len(nodes) == known:
                break
        return nodes
