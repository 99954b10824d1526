"""The ops under `nn.Memory`."""

from typing import Any

import torch
from torch import Tensor

from ._library import autocast_to, differentiable, mutating, pure


def _read_shapes(*arguments: Tensor) -> tuple[Tensor, ...]:
    *states, nodes = arguments
    return tuple(state.new_empty(nodes.shape[0], *state.shape[1:]) for state in states)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.save_for_backward(*inputs)
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, hidden: Tensor | None, cell: Tensor | None) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    hidden = torch.zeros_like(saved[1]) if hidden is None else hidden
    return *_gates_backward(hidden, cell, *saved), None


memory_read = pure("memory_read", _read_shapes)
memory_write = mutating("memory_write")
_gates = differentiable(
    "lstm_gates",
    lambda _, cell, active: (cell.new_empty(cell.shape), cell.new_empty(cell.shape)),
    _keep,
    _backward,
)
_gates_backward = pure(
    "lstm_gates_backward",
    lambda _, __, gates, cell, active: (gates.new_empty(gates.shape), cell.new_empty(cell.shape)),
)


def lstm_gates(gates: Tensor, cell: Tensor, active: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The element-wise part of an LSTM cell, in one kernel with a gradient.

    Args:
        gates: `[n, 4 * dim]` before any activation, in the order of `torch.nn.LSTMCell`.
        cell: The old cell state, `[n, dim]`.
        active: bool `[n]`. Rows where it is false give zeros.

    Returns:
        The new hidden state and the new cell state, each `[n, dim]`.

    Examples:
        >>> ops.lstm_gates(torch.zeros(1, 4), torch.ones(1, 1))
        (tensor([[0.2311]]), tensor([[0.5000]]))
    """
    return _gates(autocast_to(cell, gates), cell, active)
