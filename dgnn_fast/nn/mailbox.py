"""Each node's latest mails."""

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.ops.segment import take_rows

from .encodings import positional_encoding
from .neighbors import RecentNeighbors
from .state import NodeState


class Mailbox(NodeState):
    """A first-in, first-out list of `slots` vectors for each node. Mail carries no gradient."""

    exact = ("mail_time",)
    mail: Tensor
    mail_time: Tensor
    count: Tensor
    positions: Tensor

    def __init__(
        self, num_nodes: int, slots: int, dim: int, time_dtype: torch.dtype = torch.float64
    ) -> None:
        super().__init__(num_nodes, time_dtype)
        if slots < 1:
            raise ValueError("a mailbox needs at least one slot")
        self.slots, self.dim = slots, dim
        self.add_rows("mail", slots, dim)
        self.add_rows("mail_time", slots, dtype=time_dtype)
        self.add_rows("count", dtype=torch.int64)
        self.register_buffer("positions", positional_encoding(slots, dim), persistent=False)

    def push(self, nodes: Tensor, mail: Tensor, t: Tensor) -> None:
        """Write each row of `mail` to its node, in order."""
        ops.mailbox_push(self.mail, self.mail_time, self.count, nodes, mail, self.times(t))

    def propagate(
        self,
        ring: RecentNeighbors,
        src: Tensor,
        dst: Tensor,
        mail: Tensor,
        t: Tensor,
        hops: int = 2,
        decay: float = 1.0,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        """Send each event's mail `hops` steps from both ends. A receiver gets their mean."""
        state = self.mail, self.mail_time, self.count
        rings = ring.neighbors, ring.neighbor_time, ring.deleted_at
        ops.propagate(*state, *rings, src, dst, mail, self.times(t), hops, decay, share)

    def read(self, nodes: Tensor, positions: bool = False) -> tuple[Tensor, Tensor]:
        """Mails [n, slots, dim], newest first, and a mask; `positions` adds the encoding."""
        return ops.mailbox_read(self.mail, self.count, nodes, self.positions if positions else None)

    def read_times(self, nodes: Tensor) -> Tensor:
        """The stamps [n, slots] of the mails that `read` gives; 0 where there is none."""
        places = torch.arange(self.slots, device=nodes.device)
        slots = (take_rows(self.count, nodes)[:, None] - 1 - places) % self.slots
        return take_rows(self.mail_time, nodes).gather(1, slots)

    def attend(
        self,
        nodes: Tensor,
        query: Tensor,
        positions: bool = True,
        scale: float | None = None,
        dropout: float = 0.0,
    ) -> Tensor:
        """Each head of `query` [n, heads, dim] mixes its node's mails, without copying them."""
        table = self.positions if positions else None
        return ops.mailbox_attention(query, self.mail, self.count, nodes, table, scale, dropout)[0]
