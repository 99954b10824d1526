"""Ops that read, write and group rows by index."""

from typing import Any

import torch
from torch import Tensor

from ._library import differentiable, mutating, pure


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


def _keep_index(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.table_rows = inputs[0].shape[0]
    ctx.save_for_backward(inputs[1])


def _batch_shapes(*arguments: Any) -> tuple[Tensor, ...]:
    *columns, _, _, capacity = arguments
    src, features = columns[0], columns[3]
    return (
        *(column.new_empty(capacity, *column.shape[1:]) for column in columns),
        src.new_empty(capacity),
        features.new_empty(capacity, 1),
        src.new_empty(capacity),
    )


_take_backward = pure(
    "take_rows_backward", lambda grad, _, rows: grad.new_empty(rows, grad.shape[1])
)
_take = differentiable(
    "take_rows",
    lambda table, index: table.new_empty(index.shape[0], table.shape[1]),
    _keep_index,
    lambda ctx, grad: (_take_backward(grad, *ctx.saved_tensors, ctx.table_rows), None),
)
_put = mutating("put_rows")
# See csrc/ops/padded_batch.cpp, and `PaddedSteps`.
padded_batch = pure("padded_batch", _batch_shapes)
_mean = differentiable("segment_mean", _mean_shapes, _keep, _backward)
_mean_backward = pure(
    "segment_mean_backward", lambda grad, index, _: grad.new_empty(index.shape[0], grad.shape[1])
)
_distinct = pure("distinct", _distinct_shapes)


def segment_mean(values: Tensor, index: Tensor, num_segments: int) -> Tensor:
    """Average the rows that share an index, like a scatter with `reduce="mean"`.

    It has a gradient, and costs O((n + num_segments) dim).

    Args:
        values: `[n, ...]`.
        index: `[n]`, each row's segment, from 0 to `num_segments - 1`.
        num_segments: The number of rows in the result.

    Returns:
        The means `[num_segments, ...]`, with zeros for a segment that has no row.

    Examples:
        >>> ops.segment_mean(torch.tensor([1.0, 5.0, 3.0]), torch.tensor([0, 2, 0]), 3)
        tensor([2., 0., 5.])
    """
    if values.dim() in (0, 2):
        return _mean(values, index, num_segments)[0]
    return _mean(_as_matrix(values), index, num_segments)[0].view(num_segments, *values.shape[1:])


def distinct(ids: Tensor, bound: int, trim: bool = True) -> tuple[Tensor, Tensor]:
    """Find the distinct ids, like `torch.unique` with `return_inverse` but in no stated order.

    Args:
        ids: `[n]`, each from 0 to `bound - 1`.
        bound: A number above every id, such as the number of nodes.
        trim: If false, the distinct ids are padded to length n with `ids[0]`. They always are on
            CUDA and under `torch.compile`, where shapes must not depend on values.

    Returns:
        The int64 tensors `(found, rows)`, with `found[rows] == ids` and one row for equal ids.

    Examples:
        >>> found, rows = ops.distinct(torch.tensor([7, 2, 7]), bound=10)
        >>> len(found), found[rows]
        (2, tensor([7, 2, 7]))
    """
    return _distinct(ids, bound, trim and not torch.compiler.is_compiling())


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for `index` [n], checked, and with a gradient summed in a fixed order."""
    if table.dim() == 2:
        return _take(table, index)
    return _take(_as_matrix(table), index).view(index.shape[0], *table.shape[1:])


def put_rows(table: Tensor, index: Tensor, values: Tensor) -> None:
    """`table[index] = values`, checked. Of a repeated index, the last row stands."""
    if not table.is_contiguous():
        raise ValueError("put_rows: table is state and must be contiguous")
    if table.dim() != 2 and table.shape[1:] == values.shape[1:]:
        table, values = _as_matrix(table), _as_matrix(values)
    _put(table, index, values)


def _as_matrix(rows: Tensor) -> Tensor:
    return rows.flatten(1) if rows.dim() > 1 else rows[:, None]
