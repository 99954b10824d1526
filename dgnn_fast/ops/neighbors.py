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
    """Put each end of each event into the other's ring, in order. Repeats are kept."""
    _push(neighbors, neighbor_time, count, src, dst, t)


def neighbors_read(
    neighbors: Tensor, neighbor_time: Tensor, count: Tensor, deleted_at: Tensor, nodes: Tensor
) -> tuple[Tensor, Tensor]:
    """Ids and times [n, size], newest first. An empty or deleted place is id -1 at time 0."""
    return _read(neighbors, neighbor_time, count, deleted_at, nodes)


def neighbors_delete_edges(neighbors: Tensor, src: Tensor, dst: Tensor) -> None:
    """Take each end out of the other's ring. The emptied slots age out like any other."""
    _delete_edges(neighbors, src, dst)


def neighbors_delete_nodes(neighbors: Tensor, deleted_at: Tensor, nodes: Tensor, t: Tensor) -> None:
    """Empty each node's ring, and hide its entries up to time `t` in all other rings."""
    _delete_nodes(neighbors, deleted_at, nodes, t)
