"""Ops on mailboxes: `mail` [nodes, slots, dim], `mail_time` [nodes, slots] and `count` [nodes]."""

import torch
from torch import Tensor

from ._library import autocast_to, mutating, pure


def _read_shapes(mail: Tensor, count: Tensor, nodes: Tensor, _: object) -> tuple[Tensor, Tensor]:
    rows, slots, dim = nodes.shape[0], mail.shape[1], mail.shape[2]
    return mail.new_empty(rows, slots, dim), mail.new_empty(rows, slots, dtype=torch.bool)


_push = mutating("mailbox_push")
_read = pure("mailbox_read", _read_shapes)
_propagate = mutating("propagate")


def require_constant(mail: Tensor, positions: Tensor | None) -> None:
    """Refuse a tensor whose gradient would be dropped in silence."""
    wanted = mail.requires_grad or (positions is not None and positions.requires_grad)
    if wanted and torch.is_grad_enabled():
        raise ValueError("mail and positions get no gradient: detach them")


def mailbox_push(
    mail: Tensor, mail_time: Tensor, count: Tensor, nodes: Tensor, values: Tensor, t: Tensor
) -> None:
    """Write each row over the oldest mail of its node, in place and in order of the rows.

    A node with more rows than slots keeps the last ones. The cost is O(n dim). `nn.Mailbox` owns
    the three state tensors.

    Args:
        mail: The mailboxes, `[nodes, slots, dim]`.
        mail_time: Each mail's time, float64 or int64 `[nodes, slots]`.
        count: int64 `[nodes]`, the writes to each mailbox so far.
        nodes: `[n]`, the receiver of each row.
        values: The new mails, `[n, dim]`.
        t: Their times `[n]`, in the dtype of `mail_time`.

    Examples:
        >>> box = nn.Mailbox(num_nodes=2, slots=3, dim=1, time_dtype=torch.int64)
        >>> nodes, values, t = torch.tensor([1, 1]), torch.ones(2, 1), torch.tensor([5, 6])
        >>> ops.mailbox_push(box.mail, box.mail_time, box.count, nodes, values, t)
        >>> box.count
        tensor([0, 2])
    """
    _push(mail, mail_time, count, nodes, autocast_to(mail, values), t)


def mailbox_read(
    mail: Tensor, count: Tensor, nodes: Tensor, positions: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Copy out the mails of some nodes, newest first. There is no gradient.

    Args:
        mail: The mailboxes, `[nodes, slots, dim]`.
        count: int64 `[nodes]`, the writes to each mailbox so far.
        nodes: `[n]`, the nodes to read.
        positions: `[slots, dim]`, added to the mails by place.

    Returns:
        The mails `[n, slots, dim]` with zeros in empty places, and a bool mask `[n, slots]` of
            those that exist.

    Examples:
        >>> mail, count = torch.tensor([[[7.0], [0.0]]]), torch.tensor([1])
        >>> [part.tolist() for part in ops.mailbox_read(mail, count, torch.tensor([0]))]
        [[[[7.0], [0.0]]], [[True, False]]]
    """
    require_constant(mail, positions)
    return _read(mail, count, nodes, positions)


def propagate(
    mail: Tensor,
    mail_time: Tensor,
    count: Tensor,
    neighbors: Tensor,
    neighbor_time: Tensor,
    deleted_at: Tensor,
    src: Tensor,
    dst: Tensor,
    values: Tensor,
    t: Tensor,
    hops: int = 2,
    decay: float = 1.0,
    share: tuple[int, int] = (0, 1),
    active: Tensor | None = None,
) -> None:
    """Send each event's mail to both ends, and on from each to its recent neighbours.

    A receiver gets one mail: the mean over all paths of `decay ** steps * values[event]`, stamped
    with the newest of their times. A path may return to a node. The neighbour lists do not change,
    so push the batch's own events afterwards.

    Paths are never listed, so a hop costs O(size dim) for each distinct node reached so far. More
    than 1e280 paths, which is 280 hops at size 10, are refused.

    Args:
        mail: The mailboxes, `[nodes, slots, dim]`. Written in place, as are the next two.
        mail_time: Each mail's time, `[nodes, slots]`.
        count: int64 `[nodes]`, the writes to each mailbox so far.
        neighbors: Each node's recent neighbours, int64 `[nodes, size]`.
        neighbor_time: When it met them, `[nodes, size]`.
        deleted_at: When each node was last deleted, `[nodes]`.
        src: The events' sources, `[n]`.
        dst: Their destinations, `[n]`.
        values: Their mails, `[n, dim]`.
        t: Their times `[n]`, in the dtype of `mail_time`.
        hops: The longest path, from 0 to 1,000.
        decay: What a mail is multiplied by at each hop.
        share: `(part, parts)`. Only nodes where `node % parts == part` are written, so that
            processes can divide the state.
        active: bool `[n]`. Only these events send mail.

    Examples:
        >>> box, ring = nn.Mailbox(3, slots=2, dim=1), nn.RecentNeighbors(3, size=2)
        >>> state = box.mail, box.mail_time, box.count
        >>> rings = ring.neighbors, ring.neighbor_time, ring.deleted_at
        >>> src, dst, t = torch.tensor([[0], [1], [5]])
        >>> ops.propagate(*state, *rings, src, dst, torch.ones(1, 1), t.double())
        >>> box.count
        tensor([1, 1, 0])
    """
    rings = neighbors, neighbor_time, deleted_at
    events = src, dst, autocast_to(mail, values), t
    _propagate(mail, mail_time, count, *rings, *events, hops, decay, *share, active)
