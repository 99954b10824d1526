"""A dense layer that takes the fastest matrix product that torch has for its input."""

import platform
from typing import Any

import torch
from torch import Tensor

from ._library import autograd_function, native

# oneDNN compiles a kernel for each new shape, so it serves only rows in multiples of this.
ROW_MULTIPLE = 16
# Below this many multiplications, oneDNN's cost per call outweighs its rate.
_SMALLEST_PRODUCT = 600_000
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() == "x86_64"

_linear, _linear_backward = native.linear.default, native.linear_backward.default


def _joined(x: Tensor, constant: Tensor | None) -> Tensor:
    return x if constant is None else torch.cat((x, constant), -1)


def _forward(
    ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, constant: Tensor | None
) -> Tensor:
    ctx.columns = x.shape[1] if ctx.needs_input_grad[0] else 0
    x = _joined(x, constant)
    output = _linear(x, weight, bias, relu)
    ctx.save_for_backward(x, weight, output if relu else None)
    return output


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, bias = _linear_backward(grad, *ctx.saved_tensors, ctx.columns)
    return x if ctx.columns else None, weight, bias if ctx.needs_input_grad[2] else None, None, None


_apply = autograd_function("linear", _forward, _backward)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    relu: bool = False,
    constant: Tensor | None = None,
) -> Tensor:
    """`[x | constant] @ weight.T + bias`, then a ReLU if asked. `constant` gets no gradient."""
    if (
        _HAS_ONEDNN
        and not torch.compiler.is_compiling()
        and x.is_cpu
        and x.dtype is torch.float32
        and x.dim() == 2
        and x.shape[0] % ROW_MULTIPLE == 0
        and x.shape[0] * weight.numel() >= _SMALLEST_PRODUCT
        and not torch.is_autocast_enabled("cpu")
    ):
        if torch.is_grad_enabled():
            return _apply(x, weight, bias, relu, constant)
        return _linear(_joined(x, constant), weight, bias, relu)
    joined = _joined(x, None if constant is None else constant.detach())
    output = torch.nn.functional.linear(joined, weight, bias)
    return output.relu_() if relu else output
