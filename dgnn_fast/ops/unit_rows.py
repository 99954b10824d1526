"""Rows of length 1, as cosine losses need them."""

from typing import Any

from torch import Tensor

from ._library import differentiable, pure


def _keep(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.save_for_backward(*inputs)


_scale_backward = pure("unit_rows_backward", lambda _, x: x.new_empty(x.shape))
_scale = differentiable(
    "unit_rows",
    lambda x: x.new_empty(x.shape),
    _keep,
    lambda ctx, grad: _scale_backward(grad, *ctx.saved_tensors),
)


def unit_rows(x: Tensor) -> Tensor:
    """Divide each row by its length, as `torch.nn.functional.normalize` does.

    Args:
        x: `[n, dim]`.

    Returns:
        Rows of length 1, `[n, dim]`, with a gradient.

    Examples:
        >>> ops.unit_rows(torch.tensor([[3.0, 4.0]]))
        tensor([[0.6000, 0.8000]])
    """
    return _scale(x)
