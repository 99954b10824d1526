"""Ops on rings of recent neighbours.

`neighbors` and `neighbor_time` are [nodes, size], with -1 in an empty slot; `count` and
`deleted_at` are [nodes].
"""

from torch import Tensor

from ._library import mutating, pure


def _read_shapes(
    neighbors: Tensor, neighbor_time: Tensor, count: Tensor, deleted_at: Tensor, nodes: Tensor
) -> tuple[Tensor, Tensor]:
    shape = nodes.shape[0], neighbors.shape[1]
    return neighbors.new_empty(shape), neighbor_time.new_empty(shape)


_push = mutating("neighbors_push")
_read = pure("neighbors_read", _read_shapes)
_delete_edges = mutating("neighbors_delete_edges")
_delete_nodes = mutating("neighbors_delete_nodes")


def neighbors_push(
    neighbors: Tensor, neighbor_time: Tensor, count: Tensor, src: Tensor, dst: Tensor, t: Tensor
) -> None:
    """Add each end of each event to the other's recent neighbours, in place and in order.

    Repeats are kept, and a self-loop enters twice. `nn.RecentNeighbors` owns the state tensors.

    Args:
        neighbors: int64 `[nodes, size]`, a ring buffer for each node, with -1 in an empty slot.
        neighbor_time: Each entry's time, float64 or int64 `[nodes, size]`.
        count: int64 `[nodes]`, the entries written to each ring so far.
        src: The events' sources, `[n]`.
        dst: Their destinations, `[n]`.
        t: Their times `[n]`, in the dtype of `neighbor_time`.

    Examples:
        >>> ring = nn.RecentNeighbors(num_nodes=3, size=1, time_dtype=torch.int64)
        >>> src, dst, t = torch.tensor([[0], [2], [5]])
        >>> ops.neighbors_push(ring.neighbors, ring.neighbor_time, ring.count, src, dst, t)
        >>> ring.neighbors.tolist()
        [[2], [-1], [0]]
    """
    _push(neighbors, neighbor_time, count, src, dst, t)


def neighbors_read(
    neighbors: Tensor, neighbor_time: Tensor, count: Tensor, deleted_at: Tensor, nodes: Tensor
) -> tuple[Tensor, Tensor]:
    """Copy out the recent neighbours of some nodes, newest first.

    Args:
        neighbors: int64 `[nodes, size]`, a ring buffer for each node.
        neighbor_time: Each entry's time, `[nodes, size]`.
        count: int64 `[nodes]`, the entries written to each ring so far.
        deleted_at: When each node was last deleted, `[nodes]`.
        nodes: `[n]`, the nodes to read.

    Returns:
        Ids and times, each `[n, size]`. An empty or deleted place is id -1 at time 0.

    Examples:
        >>> ring = nn.RecentNeighbors(num_nodes=3, size=2, time_dtype=torch.int64)
        >>> ring.push(torch.tensor([0]), torch.tensor([2]), torch.tensor([5]))
        >>> state = ring.neighbors, ring.neighbor_time, ring.count, ring.deleted_at
        >>> ops.neighbors_read(*state, torch.tensor([0]))
        (tensor([[ 2, -1]]), tensor([[5, 0]]))
    """
    return _read(neighbors, neighbor_time, count, deleted_at, nodes)


def neighbors_delete_edges(neighbors: Tensor, src: Tensor, dst: Tensor) -> None:
    """Take each end of each pair out of the other's recent neighbours, in place.

    The emptied slots age out like any other.

    Args:
        neighbors: int64 `[nodes, size]`, a ring buffer for each node.
        src: One end of each pair, `[n]`.
        dst: The other end, `[n]`.

    Examples:
        >>> neighbors = torch.tensor([[1, 2], [0, -1], [0, -1]])
        >>> ops.neighbors_delete_edges(neighbors, torch.tensor([0]), torch.tensor([1]))
        >>> neighbors.tolist()
        [[-1, 2], [-1, -1], [0, -1]]
    """
    _delete_edges(neighbors, src, dst)


def neighbors_delete_nodes(neighbors: Tensor, deleted_at: Tensor, nodes: Tensor, t: Tensor) -> None:
    """Empty the nodes' own neighbour lists, and hide the nodes in all others, in place.

    Args:
        neighbors: int64 `[nodes, size]`, a ring buffer for each node.
        deleted_at: When each node was last deleted, float64 or int64 `[nodes]`.
        nodes: `[n]`, the nodes to delete.
        t: `[n]`, in the dtype of `deleted_at`. Entries up to this time are hidden. It may be
            infinite.

    Examples:
        >>> neighbors, deleted_at = torch.tensor([[1], [0]]), torch.tensor([0, 0])
        >>> ops.neighbors_delete_nodes(neighbors, deleted_at, torch.tensor([1]), torch.tensor([9]))
        >>> neighbors.tolist(), deleted_at.tolist()
        ([[1], [-1]], [0, 9])
    """
    _delete_nodes(neighbors, deleted_at, nodes, t)
