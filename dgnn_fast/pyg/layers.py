"""TGN's message function, aggregators and time encoding."""

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.ops._library import sum_dtype


class IdentityMessage(torch.nn.Module):
    """TGN's plainest message function, which puts its inputs side by side.

    Args:
        raw_msg_dim: The number of features of an event.
        memory_dim: The width of a node's memory.
        time_dim: The width of the time encoding.

    Examples:
        >>> dgnn_fast.pyg.IdentityMessage(raw_msg_dim=4, memory_dim=32, time_dim=16).out_channels
        84
    """

    def __init__(self, raw_msg_dim: int, memory_dim: int, time_dim: int) -> None:
        super().__init__()
        self.out_channels = raw_msg_dim + 2 * memory_dim + time_dim

    def forward(self, z_src: Tensor, z_dst: Tensor, raw_msg: Tensor, t_enc: Tensor) -> Tensor:
        """Build a message for each event.

        Args:
            z_src: The memory of the node that gets the message, `[n, memory_dim]`.
            z_dst: The memory of the other end, `[n, memory_dim]`.
            raw_msg: The events' features, `[n, raw_msg_dim]`.
            t_enc: The encoded gaps in time, `[n, time_dim]`.

        Returns:
            The messages `[n, out_channels]`.
        """
        return torch.cat((z_src, z_dst, raw_msg, t_enc), -1)


class LastAggregator(torch.nn.Module):
    """Keeps the newest of each node's messages. Among equal times, the last row wins.

    Examples:
        >>> msg, index, t = torch.tensor([[1.0], [3.0]]), torch.tensor([0, 0]), torch.tensor([9, 5])
        >>> dgnn_fast.pyg.LastAggregator()(msg, index, t, dim_size=2).tolist()
        [[1.0], [0.0]]
    """

    def forward(self, msg: Tensor, index: Tensor, t: Tensor, dim_size: int) -> Tensor:
        """Pick one message for each node.

        Args:
            msg: The messages, `[n, dim]`.
            index: `[n]`, the row of the result that each belongs to.
            t: Their times, `[n]`.
            dim_size: The number of rows in the result.

        Returns:
            A tensor `[dim_size, dim]`, with zeros for a node that has no message.
        """
        order = t.argsort(stable=True)
        ranks = torch.arange(1, len(order) + 1, device=order.device)
        last = ranks.new_zeros(dim_size).scatter_reduce_(0, index[order].long(), ranks, "amax")
        rows = torch.cat((order.new_full((1,), len(order)), order))[last]
        return torch.cat((msg, msg.new_zeros(1, msg.shape[1]))).index_select(0, rows)


class MeanAggregator(torch.nn.Module):
    """Averages each node's messages.

    Examples:
        >>> msg, index, t = torch.tensor([[1.0], [3.0]]), torch.tensor([0, 0]), torch.tensor([9, 5])
        >>> dgnn_fast.pyg.MeanAggregator()(msg, index, t, dim_size=2).tolist()
        [[2.0], [0.0]]
    """

    def forward(self, msg: Tensor, index: Tensor, t: Tensor, dim_size: int) -> Tensor:
        """Average the messages of each node.

        Args:
            msg: The messages, `[n, dim]`.
            index: `[n]`, the row of the result that each belongs to.
            t: Their times, which are not used.
            dim_size: The number of rows in the result.

        Returns:
            A tensor `[dim_size, dim]`, with zeros for a node that has no message.
        """
        return ops.segment_mean(msg, index, dim_size)


class TimeEncoder(torch.nn.Module):
    """TGN's time encoding, `cos(w t + b)`, with `w` and `b` trained.

    The angle is never computed in less than float32.

    Args:
        out_channels: The width of the encoding.

    Examples:
        >>> dgnn_fast.pyg.TimeEncoder(16)(torch.tensor([0.0, 60.0])).shape
        torch.Size([2, 16])
    """

    def __init__(self, out_channels: int) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.lin = torch.nn.Linear(1, out_channels)

    def reset_parameters(self) -> None:
        """Draw new weights."""
        self.lin.reset_parameters()

    def forward(self, t: Tensor) -> Tensor:
        """Encode gaps in time.

        Args:
            t: `[n]`. Any other shape is flattened.

        Returns:
            The encodings `[n, out_channels]`.
        """
        weight, bias = self.lin.weight, self.lin.bias
        wide = sum_dtype(weight)
        # The same product as PyG's: at large times another rounding would be another phase.
        with torch.autocast(t.device.type, enabled=False):
            given = t.reshape(-1, 1).to(wide), weight.to(wide), bias.to(wide)
            angles = torch.nn.functional.linear(*given)
        return ops.wide_cosine(angles).to(weight.dtype)
