"""A ring of neighbours that can be read in the middle of a batch."""

from typing import Any

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.ops.ring import ring_read

from .neighbors import RecentNeighbors


class FreshRing(RecentNeighbors):
    """A `RecentNeighbors` that keeps each entry's direction, and can be read in mid-batch.

    Each entry gets a code for its age and direction: `2 * floor(log2(1 + age / unit))`, up to 46,
    plus 1 if the ring's owner was the source.

    Args:
        num_nodes: The number of nodes.
        size: How many neighbours each node keeps.
        unit: The unit of time in which ages are counted.

    Examples:
        >>> src, dst, t = torch.tensor([0, 0]), torch.tensor([1, 2]), torch.tensor([5, 9]).double()
        >>> ids, codes, _ = nn.FreshRing(num_nodes=4, size=3).read_fresh(src, t + 1, (src, dst, t))
        >>> ids.tolist()
        [[1, -1, -1], [2, 1, -1]]
    """

    sent: Tensor
    sent_count: Tensor

    def __init__(self, num_nodes: int, size: int, unit: float = 1.0) -> None:
        super().__init__(num_nodes, size)
        self.unit = unit
        self.add_rows("sent", size, dtype=torch.float32)
        self.add_rows("sent_count", dtype=torch.int64)

    def push(self, src: Tensor, dst: Tensor, t: Tensor) -> None:
        """Add each end of each event to the other's neighbours, with the event's direction.

        Args:
            src: The events' sources, `[n]`.
            dst: Their destinations, `[n]`.
            t: Their times, `[n]`.
        """
        super().push(src, dst, t)
        if self.size:
            ends, times = torch.stack((src, dst), 1).flatten(), self.times(t).repeat_interleave(2)
            sent = self.sent.new_zeros(len(src), 2)
            sent[:, 0] = 1
            state = self.sent.unsqueeze(2), self.neighbor_time, self.sent_count
            ops.mailbox_push(*state, ends, sent.view(-1, 1), times)

    def read_fresh(
        self, nodes: Tensor, time: Tensor, batch: tuple[Tensor, ...], by_row: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Read neighbours as if the earlier events of a batch were already pushed.

        Nothing changes. A read costs O(size + batch) for each node.

        Args:
            nodes: `[n]`, the nodes to read.
            time: float64 `[n]`. Each node sees the batch's events strictly before its time.
            batch: `(src, dst, t)`, the events that are not yet pushed, with float64 times.
            by_row: Let the node in row i see the batch's first i events instead.

        Returns:
            Ids and codes `[n, size]` for `ops.ring_attention`, and the rows `[n, 2]` of the batch
                that each node last sent and last received, or -1.
        """
        return ring_read(*self.with_batch(batch), nodes, time, by_row)

    def with_batch(self, batch: tuple[Tensor, ...]) -> tuple[Any, ...]:
        """The leading arguments of the ring ops."""
        rows = self._buffers  # Attributes would be a tenth of a live score.
        state = rows["neighbors"], rows["neighbor_time"], rows["count"], rows["deleted_at"]
        return *state, rows["sent"], *batch[:3], self.unit
