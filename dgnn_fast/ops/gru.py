"""The element-wise ops under `pyg.TGNMemory`."""

from typing import Any

from torch import Tensor

from ._library import autocast_to, differentiable, pure


def _keep(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape)


_gates_backward = pure("gru_gates_backward", lambda _, *inputs: tuple(map(_like, inputs)))
_cosine_backward = pure("wide_cosine_backward", lambda _, angles: _like(angles))
_gates = differentiable(
    "gru_gates",
    lambda _, __, hidden: _like(hidden),
    _keep,
    lambda ctx, grad: _gates_backward(grad, *ctx.saved_tensors),
)
_cosine = differentiable(
    "wide_cosine", _like, _keep, lambda ctx, grad: _cosine_backward(grad, *ctx.saved_tensors)
)


def gru_gates(input_gates: Tensor, hidden_gates: Tensor, hidden: Tensor) -> Tensor:
    """The element-wise part of a GRU cell, in one kernel with a gradient.

    Args:
        input_gates: `W_ih x + b_ih`, `[n, 3 * dim]`, in the order of `torch.nn.GRUCell`.
        hidden_gates: `W_hh h + b_hh`, `[n, 3 * dim]`.
        hidden: The old state `h`, `[n, dim]`.

    Returns:
        The new state `[n, dim]`.

    Examples:
        >>> ops.gru_gates(torch.zeros(1, 3), torch.zeros(1, 3), torch.ones(1, 1))
        tensor([[0.5000]])
    """
    return _gates(autocast_to(hidden, input_gates), autocast_to(hidden, hidden_gates), hidden)


def wide_cosine(angles: Tensor) -> Tensor:
    """The cosine, at the same cost for angles in the millions as for small ones.

    Args:
        angles: `[n, dim]`, in radians.

    Returns:
        The cosines `[n, dim]`, with a gradient.

    Examples:
        >>> ops.wide_cosine(torch.tensor([[1e6]]))
        tensor([[0.9368]])
    """
    return _cosine(angles)
