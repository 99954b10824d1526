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
    """Write `values[i]`, stamped `t[i]`, over the oldest mail of `nodes[i]`, in order of i."""
    _push(mail, mail_time, count, nodes, autocast_to(mail, values), t)


def mailbox_read(
    mail: Tensor, count: Tensor, nodes: Tensor, positions: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each node's mails [n, slots, dim], newest first, and a mask [n, slots] of those that exist.

    `positions` [slots, dim] is added by place. Empty places are zeros.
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
) -> None:
    """Send each event's mail to both ends, and from each along up to `hops` recent neighbours.

    A receiver gets one mail: the mean over all paths of `decay ** steps * values[event]`, stamped
    with the newest of their times. With `share`, only receivers where
    `node % share[1] == share[0]` are written.
    """
    rings = neighbors, neighbor_time, deleted_at
    _propagate(
        mail, mail_time, count, *rings, src, dst, autocast_to(mail, values), t, hops, decay, *share
    )
