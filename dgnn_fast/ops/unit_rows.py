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
    """Each row of `x` [n, dim] over its length, as `torch.nn.functional.normalize`."""
    return _scale(x)
