"""Scores for pairs of nodes."""

from typing import Any

from torch import Tensor

from ._library import autocast_to, differentiable, pure, sum_dtype


def _keep(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_sides, weight_shares = _logits_backward(grad, *ctx.saved_tensors)
    return grad_sides, None, None, weight_shares.sum(0), grad.sum()


def _backward_shapes(grad: Tensor, sides: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    shares = sides.new_empty(2 * sides.shape[0], sides.shape[1] // 2, dtype=sum_dtype(sides))
    return sides.new_empty(sides.shape), shares


_logits = differentiable(
    "pair_logits", lambda sides, src, dst, *_: sides.new_empty(dst.shape), _keep, _backward
)
_logits_backward = pure("pair_logits_backward", _backward_shapes)


def pair_logits(sides: Tensor, src: Tensor, dst: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`relu(left[src] + right[dst]) @ weight + bias`, with `sides` = [left | right], a row a node.

    `src` is [n] and `dst` [n, candidates], as is the result. `weight` is [dim] and `bias` a scalar.
    """
    return _logits(autocast_to(weight, sides), src, dst, weight, bias)
