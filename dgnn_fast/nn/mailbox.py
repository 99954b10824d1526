"""Each node's latest mails."""

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.ops.segment import take_rows

from .encodings import positional_encoding
from .neighbors import RecentNeighbors
from .state import NodeState


class Mailbox(NodeState):
    """A first-in, first-out list of vectors ("mails") for each node. Mail carries no gradient.

    The positional encoding of place p, with 0 the newest, is `sin(p / 1000 ** (2k / dim))` in
    column 2k and the cosine in column 2k + 1. A mail's place changes with each write, so the
    encoding is added on reading.

    Args:
        num_nodes: The number of nodes.
        slots: How many mails each node keeps.
        dim: The width of a mail.
        time_dtype: float64, or int64 to keep nanoseconds exact.

    Examples:
        >>> box = nn.Mailbox(num_nodes=4, slots=2, dim=1)
        >>> box.push(torch.tensor([0, 0]), torch.tensor([[5.0], [3.0]]), torch.tensor([10, 11]))
        >>> mail, mask = box.read(torch.tensor([0, 1]))
        >>> mail[0].tolist(), mask.tolist()
        ([[3.0], [5.0]], [[True, True], [False, False]])
    """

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
        """Write each row over the oldest mail of its node, in order of the rows.

        Args:
            nodes: `[n]`, the receiver of each row.
            mail: `[n, dim]`.
            t: The mails' times, `[n]`.
        """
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
        active: Tensor | None = None,
    ) -> None:
        """Send each event's mail to both ends and on to their neighbours; see `ops.propagate`.

        Args:
            ring: The neighbours along which mail travels. Push the batch's own events afterwards.
            src: The events' sources, `[n]`.
            dst: Their destinations, `[n]`.
            mail: Their mails, `[n, dim]`. A receiver gets one mail, the mean of all that reach it.
            t: Their times, `[n]`.
            hops: The longest path, from 0 to 1,000.
            decay: What a mail is multiplied by at each hop.
            share: `(part, parts)`. Only nodes where `node % parts == part` are written.
            active: bool `[n]`. Only these events send mail.
        """
        state = self.mail, self.mail_time, self.count
        rings = ring.neighbors, ring.neighbor_time, ring.deleted_at
        ops.propagate(*state, *rings, src, dst, mail, self.times(t), hops, decay, share, active)

    def read(self, nodes: Tensor, positions: bool = False) -> tuple[Tensor, Tensor]:
        """Copy out the mails of some nodes, newest first.

        Args:
            nodes: `[n]`.
            positions: Whether to add the positional encoding.

        Returns:
            The mails `[n, slots, dim]` with zeros in empty places, and a bool mask `[n, slots]`.
        """
        return ops.mailbox_read(self.mail, self.count, nodes, self.positions if positions else None)

    def read_times(self, nodes: Tensor) -> Tensor:
        """Read the times of the mails that `read` gives.

        Args:
            nodes: `[n]`.

        Returns:
            Times `[n, slots]`, with 0 where there is no mail.
        """
        return take_rows(self.mail_time, nodes).gather(1, self.slots_of(nodes))

    def slots_of(self, nodes: Tensor) -> Tensor:
        """Find where the mails that `read` gives lie in `mail`.

        Args:
            nodes: `[n]`.

        Returns:
            Slots `[n, slots]`, newest first.
        """
        back = torch.arange(1, self.slots + 1, device=nodes.device)
        return (take_rows(self.count, nodes)[:, None] - back) % self.slots

    def attend(
        self,
        nodes: Tensor,
        query: Tensor,
        positions: bool = True,
        scale: float | None = None,
        dropout: float = 0.0,
    ) -> Tensor:
        """Attend over each node's mails without copying them; see `ops.mailbox_attention`.

        Args:
            nodes: `[n]`.
            query: `[n, heads, dim]`.
            positions: Whether to add the positional encoding.
            scale: Multiplies the scores; `dim ** -0.5` by default.
            dropout: The share of attention weights dropped.

        Returns:
            The weighted sums `[n, heads, dim]`.
        """
        table = self.positions if positions else None
        return ops.mailbox_attention(query, self.mail, self.count, nodes, table, scale, dropout)[0]
