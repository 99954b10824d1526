"""Attention over neighbours, with the time encoding and edge features inside the kernel."""

from typing import Any

import torch
from torch import Tensor

from ._library import differentiable, pure, sum_dtype
from .segment import take_rows


def _shapes(query: Tensor, _: Tensor, src: Tensor, *__: object) -> tuple[Tensor, ...]:
    weights = (query.new_empty(src.shape[0], query.shape[1]) for _ in range(2))
    return query.new_empty(query.shape), *weights


def _backward_shapes(*arguments: Any) -> tuple[Tensor, ...]:
    _, query, table, src, _, _, frequencies, _, features = arguments[:9]
    with_time, with_features = arguments[-2:]
    times, extras = (0 if part is None else part.shape[-1] for part in (frequencies, features))
    return (
        query.new_empty(query.shape),
        table.new_empty(table.shape),
        query.new_empty(query.shape[0] if with_time else 0, 2, times),
        query.new_empty(src.shape[0] if with_features else 0, extras),
    )


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.scale = inputs[9]
    ctx.save_for_backward(*inputs[:9], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, *_: object) -> tuple[Tensor | None, ...]:
    found: list[Tensor | None] = [None] * 12
    if grad is not None:
        with_time, with_features = any(ctx.needs_input_grad[5:7]), ctx.needs_input_grad[7]
        found[0], found[1], for_time, for_features = _attention_backward(
            grad, *ctx.saved_tensors, ctx.scale, with_time, with_features
        )
        if with_time:
            found[6], found[5] = for_time.sum(0).double()
        if with_features:
            found[7] = for_features
    return tuple(found)


_attention = differentiable("neighbor_attention", _shapes, _keep, _backward)
_attention_backward = pure("neighbor_attention_backward", _backward_shapes)


def neighbor_attention(
    query: Tensor,
    table: Tensor,
    src: Tensor,
    dst: Tensor,
    gaps: Tensor | None = None,
    frequencies: Tensor | None = None,
    phases: Tensor | None = None,
    features: Tensor | None = None,
    feature_rows: Tensor | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Let each row of `query` attend to the edges that reach it, as TGN does.

    An edge's key, which is also its value, is `[table[src] | cos(gap * frequencies + phases) |
    features]`, and is never written out. Apply W_K to the query before, and W_V to the result
    after. Every float input but `gaps` gets a gradient. Angles are float64, and half precision is
    computed in float32.

    Args:
        query: `[n, heads, dim]`, where dim is the width of a key.
        table: A vector for each neighbour, `[nodes, width]`.
        src: Each edge's row of `table`, `[edges]`.
        dst: Each edge's row of `query`, `[edges]`, or -1 to leave the edge out.
        gaps: Each edge's elapsed time, `[edges]`.
        frequencies: `[time_dim]`, needed with `gaps`.
        phases: `[time_dim]`; by default zeros.
        features: `[edges, edge_dim]`.
        feature_rows: Each edge's row of `features`, `[edges]`, to read a larger table in place.
        scale: What scores are multiplied by; by default `dim ** -0.5`.
        dropout: The share of weights set to zero, after the softmax.

    Returns:
        The weighted sums `[n, heads, dim]`, zeros for a row with no edge; and the weights
        `[edges, heads]` before dropout, which have no gradient.

    Examples:
        >>> src, dst = torch.tensor([[1, 2], [0, 0]])
        >>> ops.neighbor_attention(torch.zeros(1, 1, 3), torch.eye(3), src, dst)[0]
        tensor([[[0.0000, 0.5000, 0.5000]]])
    """
    if gaps is not None and gaps.requires_grad:
        raise ValueError("gaps gets no gradient: detach it")
    if frequencies is not None and phases is None:
        phases = torch.zeros_like(frequencies)
    if features is not None and feature_rows is not None and features.requires_grad:
        features, feature_rows = take_rows(features, feature_rows), None
    dtype, wide = query.dtype, sum_dtype(query)
    if dtype != wide or torch.is_autocast_enabled(query.device.type):
        query, table = query.to(wide), table.to(wide)
        features = features if features is None else features.to(wide)
    times = [part if part is None else part.double() for part in (gaps, frequencies, phases)]
    seed = torch.randint(2**62, (), device=query.device) if dropout else None
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    mixed, weights, _ = _attention(
        query, table, src, dst, *times, features, feature_rows, scale, dropout, seed
    )
    return mixed.to(dtype), weights
