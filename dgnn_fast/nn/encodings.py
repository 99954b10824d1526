"""Fixed encodings of elapsed time and of order."""

import math

import torch
from torch import Tensor

from .state import Exact


class TimeEncoder(Exact):
    """Turns gaps in time into vectors, `cos(gap / scale)`, for a network to read.

    The scales are evenly spaced in the logarithm, and do not train. The angles are float64.

    Args:
        dim: The number of scales.
        shortest: The smallest scale, in the times' own unit.
        longest: The largest scale.

    Examples:
        >>> nn.TimeEncoder(dim=8, shortest=1, longest=3600)(torch.tensor([0, 60])).shape
        torch.Size([2, 8])
    """

    exact = ("frequencies",)
    frequencies: Tensor
    like: Tensor

    def __init__(self, dim: int, shortest: float = 1.0, longest: float = 1e9) -> None:
        super().__init__()
        if not 0 < shortest <= longest:
            raise ValueError("the scales need 0 < shortest <= longest")
        self.dim = dim
        ends = -math.log10(shortest), -math.log10(longest)
        self.register_buffer("frequencies", torch.logspace(*ends, dim, dtype=torch.float64))
        self.register_buffer("like", torch.empty(0), persistent=False)

    def forward(self, gap: Tensor) -> Tensor:
        """Encode gaps in time.

        Args:
            gap: Any shape. Subtract the times in float64 or int64, as float32 would round them.

        Returns:
            The encodings `[..., dim]`, in the module's dtype.
        """
        return torch.cos(gap.unsqueeze(-1) * self.frequencies).to(self.like.dtype)


def positional_encoding(slots: int, dim: int) -> Tensor:
    """[slots, dim]: `sin(place / 1000 ** (2k / dim))` in column 2k, and the cosine in 2k + 1."""
    columns = torch.arange(dim, dtype=torch.float64)
    angles = torch.arange(slots)[:, None] / 1000 ** ((columns - columns % 2) / dim)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos()).to(torch.get_default_dtype())
