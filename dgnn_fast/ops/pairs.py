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
    """Score pairs of nodes as `relu(left[src] + right[dst]) @ weight + bias`, with a gradient.

    Args:
        sides: `[nodes, 2 * dim]`, each node's `left` and `right` side by side.
        src: `[n]`, rows of `sides`.
        dst: `[n, candidates]`, rows of `sides`.
        weight: `[dim]`.
        bias: A scalar tensor.

    Returns:
        Logits `[n, candidates]`.

    Examples:
        >>> src, dst = torch.tensor([0]), torch.tensor([[1, 2]])
        >>> ops.pair_logits(torch.ones(3, 8), src, dst, torch.ones(4), torch.zeros(()))
        tensor([[8., 8.]])
    """
    return _logits(autocast_to(weight, sides), src, dst, weight, bias)
