"""Attention straight from the mailboxes."""

from typing import Any

import torch
from torch import Tensor

from ._library import autocast_to, differentiable, pure, sum_dtype
from .mailbox import require_constant


def _shapes(query: Tensor, mail: Tensor, *_: object) -> tuple[Tensor, Tensor, Tensor]:
    softmax = query.new_empty((*query.shape[:2], mail.shape[1]), dtype=sum_dtype(query))
    return query.new_empty(query.shape), softmax, torch.empty_like(softmax)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.scale = inputs[5]
    ctx.save_for_backward(*inputs[1:5], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, *_: object) -> tuple[Tensor | None, ...]:
    *mailbox, softmax, weights = ctx.saved_tensors
    if grad is not None:
        grad = _attention_backward(grad, *mailbox, ctx.scale, softmax, weights)
    return grad, None, None, None, None, None, None, None


_attention = differentiable("mailbox_attention", _shapes, _keep, _backward)
_attention_backward = pure(
    "mailbox_attention_backward", lambda grad, *_: grad.new_empty(grad.shape)
)


def mailbox_attention(
    query: Tensor,
    mail: Tensor,
    count: Tensor,
    nodes: Tensor,
    positions: Tensor | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Attention of a query over each node's mailbox, without copying the mail.

    With `x` a node's mails plus their `positions`, each head gives
    `dropout(softmax(scale * x @ query)) @ x`. An empty mailbox gives zeros. The cost is O(n heads
    slots dim).

    Args:
        query: `[n, heads, dim]`. Only this gets a gradient.
        mail: The mailboxes, `[nodes, slots, dim]`.
        count: int64 `[nodes]`, the writes to each mailbox so far.
        nodes: `[n]`, the node that each query reads.
        positions: `[slots, dim]`, added to the mails by place, newest first.
        scale: Multiplies the scores; `dim ** -0.5` by default.
        dropout: The share of weights dropped. It follows `torch.manual_seed`.

    Returns:
        The weighted sums `[n, heads, dim]`, and the weights `[n, heads, slots]` after dropout.

    Examples:
        >>> mail, count = torch.tensor([[[2.0], [4.0]]]), torch.tensor([2])
        >>> ops.mailbox_attention(torch.zeros(1, 1, 1), mail, count, torch.tensor([0]))
        (tensor([[[3.]]]), tensor([[[0.5000, 0.5000]]]))
    """
    require_constant(mail, positions)
    seed = torch.randint(2**62, (), device=mail.device) if dropout else None
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else scale
    query = autocast_to(mail, query)
    mixed, _, weights = _attention(query, mail, count, nodes, positions, scale, dropout, seed)
    return mixed, weights
