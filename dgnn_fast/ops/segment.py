"""Ops on groups of equal indices."""

from typing import Any

import torch
from torch import Tensor

from ._library import differentiable, pure


def _mean_shapes(values: Tensor, index: Tensor, num_segments: int) -> tuple[Tensor, Tensor]:
    counts = index.new_empty(num_segments, dtype=torch.int64)
    return values.new_empty(num_segments, values.shape[1]), counts


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[1], output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, None, None]:
    return None if grad is None else _mean_backward(grad, *ctx.saved_tensors), None, None


def _distinct_shapes(ids: Tensor, bound: int, trim: bool) -> tuple[Tensor, Tensor]:
    trimmed = trim and ids.device.type == "cpu"
    length = torch.library.get_ctx().new_dynamic_size() if trimmed else ids.shape[0]
    return ids.new_empty(length, dtype=torch.int64), ids.new_empty(ids.shape, dtype=torch.int64)


_mean = differentiable("segment_mean", _mean_shapes, _keep, _backward)
_mean_backward = pure(
    "segment_mean_backward", lambda grad, index, _: grad.new_empty(index.shape[0], grad.shape[1])
)
_distinct = pure("distinct", _distinct_shapes)


def segment_mean(values: Tensor, index: Tensor, num_segments: int) -> Tensor:
    """The mean of the rows of `values` [n, ...] that share an `index` [n]; zeros where none do."""
    if values.dim() in (0, 2):
        return _mean(values, index, num_segments)[0]
    rows = values.flatten(1) if values.dim() > 1 else values[:, None]
    return _mean(rows, index, num_segments)[0].view(num_segments, *values.shape[1:])


def distinct(ids: Tensor, bound: int, trim: bool = True) -> tuple[Tensor, Tensor]:
    """`(found, rows)` with `found[rows] == ids` and one row for equal ids, all below `bound`.

    `found` is in no stated order, and without `trim` is padded with `ids[0]` to `len(ids)`. It is
    never trimmed on CUDA or under torch.compile, where shapes must not depend on values.
    """
    return _distinct(ids, bound, trim and not torch.compiler.is_compiling())
