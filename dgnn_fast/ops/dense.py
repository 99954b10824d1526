"""A dense layer that takes the fastest matrix product that torch has for its input."""

from typing import Any

import torch
from torch import Tensor

from ._library import addmm_relu, autograd_function, native, raw_kernel

# Outside these sizes torch's own layer is faster, or blocks better for the cache.
_FEWEST_ROWS, _NARROWEST, _LARGEST_WEIGHT = 16, 2, 1 << 19
_AVAILABLE = torch.backends.mkldnn.is_available() and native.linear_available(
    torch.empty(0, device="cpu")
)

_linear, _linear_backward = raw_kernel("linear"), raw_kernel("linear_backward")


def _forward(ctx: Any, *arguments: Any) -> Tensor:
    x, weight, _, relu, constant, ctx.by_input = arguments
    output = _linear(*arguments)
    ctx.save_for_backward(x, weight, constant, output if relu else None)
    return output


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    for_x, _, for_bias, *_ = ctx.needs_input_grad
    x, weight, bias = _linear_backward(grad, *ctx.saved_tensors, ctx.by_input, for_x)
    return x if for_x else None, weight, bias if for_bias else None, None, None, None


_apply = autograd_function("linear", _forward, _backward)


def _rectified_forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    output = addmm_relu(bias, x, weight)
    ctx.save_for_backward(x, weight, output)
    return output


def _rectified_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, output = ctx.saved_tensors
    grad = torch.ops.aten.threshold_backward(grad, output, 0)
    return grad @ weight.t() if ctx.needs_input_grad[0] else None, x.t() @ grad, grad.sum(0)


_rectified = autograd_function("linear_relu", _rectified_forward, _rectified_backward)


def _suits_the_kernel(x: Tensor, weight: Tensor, by_input: bool) -> bool:
    return (
        _AVAILABLE
        and not torch.compiler.is_compiling()
        and type(x) is Tensor
        and x.is_cpu
        and x.dtype is torch.float32
        and len(shape := x.shape) == 2
        and shape[0] >= _FEWEST_ROWS
        and shape[1] > 0
        and weight.shape[by_input] >= _NARROWEST
        and weight.numel() <= _LARGEST_WEIGHT
        and not torch.is_autocast_enabled("cpu")
    )


def linear_gradients(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Those of `x` and `weight`, given that of `x @ weight.T`."""
    if _suits_the_kernel(x, weight, False):
        return _linear_backward(grad, x, weight, None, None, False, True)[:2]
    return grad @ weight, grad.T @ x


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    relu: bool = False,
    constant: Tensor | None = None,
    by_input: bool = False,
) -> Tensor:
    """A dense layer, `[x | constant] @ weight.T + bias`, with an optional ReLU.

    On x86, float32 layers with at least 16 rows, at least 2 outputs and at most 524,288 weights use
    the oneDNN micro-kernel in torch. Everything else, CUDA included, uses torch's own product.

    Args:
        x: `[..., inputs]`.
        weight: `[outputs, inputs]`, where the inputs include the columns of `constant`.
        bias: `[outputs]`.
        relu: Whether to apply a ReLU to the result.
        constant: More input columns, put after those of `x`. They get no gradient.
        by_input: Whether `weight` is `[inputs, outputs]`, the faster layout on a CPU.

    Returns:
        A tensor `[..., outputs]`.

    Examples:
        >>> ops.linear(torch.ones(1, 3), torch.ones(2, 3))
        tensor([[3., 3.]])
    """
    if _suits_the_kernel(x, weight, by_input):
        call = _apply if torch.is_grad_enabled() else _linear
        return call(x, weight, bias, relu, constant, by_input)
    if constant is not None:
        x = torch.cat((x, constant.detach()), -1)
    if (
        relu
        and bias is not None
        and x.is_cuda
        and x.dim() == 2
        and not torch.compiler.is_compiling()
        and not torch.is_autocast_enabled("cuda")
    ):
        return _rectified(x, weight if by_input else weight.t(), bias)
    output = torch.nn.functional.linear(x, weight.t() if by_input else weight, bias)
    return output.relu_() if relu else output
