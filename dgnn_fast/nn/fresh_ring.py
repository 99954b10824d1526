"""A ring of neighbours that can be read in the middle of a batch."""

from typing import Any

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.ops.ring import ring_read

from .neighbors import RecentNeighbors


class FreshRing(RecentNeighbors):
    """Also keeps each entry's direction. Ages are counted in `unit`, in powers of two."""

    sent: Tensor
    sent_count: Tensor

    def __init__(self, num_nodes: int, size: int, unit: float = 1.0) -> None:
        super().__init__(num_nodes, size)
        self.unit = unit
        self.add_rows("sent", size, dtype=torch.float32)
        self.add_rows("sent_count", dtype=torch.int64)

    def push(self, src: Tensor, dst: Tensor, t: Tensor) -> None:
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
        """The rings as if the events of `batch`, (src, dst, t), before each `time` were pushed.

        With `by_row`, node i sees the batch's first i events instead. Gives ids and codes [n, size]
        for `ops.ring_attention`, and the batch's row [n, 2] that each node last sent and last
        received, or -1.
        """
        return ring_read(*self.with_batch(batch), nodes, time, by_row)

    def with_batch(self, batch: tuple[Tensor, ...]) -> tuple[Any, ...]:
        """The leading arguments of the ring ops."""
        rows = self._buffers  # Attributes would be a tenth of a live score.
        state = rows["neighbors"], rows["neighbor_time"], rows["count"], rows["deleted_at"]
        return *state, rows["sent"], *batch[:3], self.unit
