"""TGN's message function, aggregators and time encoding."""

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.ops._library import sum_dtype


class IdentityMessage(torch.nn.Module):
    """The message is its parts, side by side."""

    def __init__(self, raw_msg_dim: int, memory_dim: int, time_dim: int) -> None:
        super().__init__()
        self.out_channels = raw_msg_dim + 2 * memory_dim + time_dim

    def forward(self, z_src: Tensor, z_dst: Tensor, raw_msg: Tensor, t_enc: Tensor) -> Tensor:
        return torch.cat((z_src, z_dst, raw_msg, t_enc), -1)


class LastAggregator(torch.nn.Module):
    """For each index its newest message, the last row among equal times; zeros if it has none."""

    def forward(self, msg: Tensor, index: Tensor, t: Tensor, dim_size: int) -> Tensor:
        order = t.argsort(stable=True)
        ranks = torch.arange(1, len(order) + 1, device=order.device)
        last = ranks.new_zeros(dim_size).scatter_reduce_(0, index[order].long(), ranks, "amax")
        rows = torch.cat((order.new_full((1,), len(order)), order))[last]
        return torch.cat((msg, msg.new_zeros(1, msg.shape[1]))).index_select(0, rows)


class MeanAggregator(torch.nn.Module):
    """For each index the mean of its messages; zeros if it has none."""

    def forward(self, msg: Tensor, index: Tensor, t: Tensor, dim_size: int) -> Tensor:
        return ops.segment_mean(msg, index, dim_size)


class TimeEncoder(torch.nn.Module):
    """`cos(w t + b)`, with `w` and `b` trained. The angle is never narrower than float32."""

    def __init__(self, out_channels: int) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.lin = torch.nn.Linear(1, out_channels)

    def reset_parameters(self) -> None:
        self.lin.reset_parameters()

    def forward(self, t: Tensor) -> Tensor:
        weight, bias = self.lin.weight, self.lin.bias
        wide = sum_dtype(weight)
        # The same product as PyG's: at large times another rounding would be another phase.
        with torch.autocast(t.device.type, enabled=False):
            given = t.reshape(-1, 1).to(wide), weight.to(wide), bias.to(wide)
            angles = torch.nn.functional.linear(*given)
        return ops.wide_cosine(angles).to(weight.dtype)
