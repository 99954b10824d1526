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
    """A GRU's new state [n, dim], from `W_ih x + b_ih` and `W_hh h + b_hh`, each [n, 3 dim]."""
    return _gates(autocast_to(hidden, input_gates), autocast_to(hidden, hidden_gates), hidden)


def wide_cosine(angles: Tensor) -> Tensor:
    """`angles.cos()` for [n, dim], as fast for angles in the millions as for small ones."""
    return _cosine(angles)
