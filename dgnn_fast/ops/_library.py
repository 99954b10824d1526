"""Loads the compiled ops, and attaches their shapes, gradients and version counting."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor

try:
    from dgnn_fast import _build
except ImportError as error:
    raise ImportError(
        "dgnn_fast's kernels are not built for this Python: run `pip install .` in its checkout"
    ) from error


def library_path(backend: str) -> Path:
    return Path(_build.__file__).with_name(f"_ops_{backend}.so")


BACKENDS = ("cpu", "cuda") if _build.cuda_compiler else ("cpu",)
for _backend in BACKENDS:
    torch.ops.load_library(str(library_path(_backend)))

native: Any = torch.ops.dgnn_fast
_registry = torch.library.Library("dgnn_fast", "IMPL")
_is_compiling = torch.compiler.is_compiling
# Skips the Python kernels registered below, which would double the cost of a small call.
_directly = torch._C._AutoDispatchBelowADInplaceOrView
# `relu(bias + x @ weight)`, which cuBLAS does in one kernel. It has no gradient.
addmm_relu = torch._addmm_activation

NO_CUDA_KERNELS = (
    "dgnn_fast was built without its CUDA kernels. With a CUDA build of torch installed, run "
    "`DGNN_FAST_CUDA=1 pip install --force-reinstall --no-deps .` in its checkout; for CUDA 12, "
    "first put the CUDA toolkit's nvcc on the PATH"
)


def raw_kernel(name: str) -> Callable[..., Any]:
    """An op without the Python call around it."""
    return getattr(native, name).default._op


def _refuse_cuda(*_: object) -> NoReturn:
    raise RuntimeError(NO_CUDA_KERNELS)


def pure(name: str, shapes: Callable[..., Any]) -> Any:
    """Declare an op with no gradient. `shapes` makes empty results, for torch.compile."""
    op = getattr(native, name).default
    torch.library.register_fake(op, shapes)
    if "cuda" not in BACKENDS:
        _registry.impl(name, _refuse_cuda, "CUDA")
    return op


def mutating(name: str) -> Callable[..., None]:
    """Declare an op that changes state in place, so that a backward pass that needs it raises."""
    op = pure(name, lambda *_: None)
    kernel = raw_kernel(name)
    written = sum(argument.alias_info is not None for argument in op._schema.arguments)

    def run(*arguments: Any) -> None:
        with _directly():
            kernel(*arguments)
        torch.autograd.graph.increment_version(arguments[:written])

    def call(*arguments: Any) -> None:
        if _is_compiling():
            op(*(value.detach() if _has_gradient(value) else value for value in arguments))
        else:
            run(*arguments)

    _registry.impl(name, run, "ADInplaceOrView")
    _registry.impl(name, torch.library.fallthrough_kernel, "Autograd")
    return call


def _has_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def differentiable(
    name: str, shapes: Callable[..., Any], keep: Callable[..., None], backward: Callable[..., Any]
) -> Callable[..., Any]:
    """Declare an op with a gradient. `keep(ctx, inputs, output)` saves what `backward` needs."""
    op = pure(name, shapes)
    kernel = raw_kernel(name)
    torch.library.register_autograd(f"dgnn_fast::{name}", backward, setup_context=keep)

    def forward(ctx: Any, *arguments: Any) -> Any:
        with _directly():
            output = kernel(*arguments)
        keep(ctx, arguments, output)
        return output

    apply = autograd_function(name, forward, backward)

    def call(*arguments: Any) -> Any:
        if _is_compiling():
            return op(*arguments)
        if torch.is_grad_enabled():
            return apply(*arguments)
        with _directly():
            return kernel(*arguments)

    return call


def autograd_function(
    name: str, forward: Callable[..., Any], backward: Callable[..., Any]
) -> Callable[..., Any]:
    """The `apply` of a torch.autograd.Function whose second derivative raises."""
    guarded = torch.autograd.function.once_differentiable(backward)

    def first_order(ctx: Any, *grads: Any) -> Any:
        return (guarded if torch.is_grad_enabled() else backward)(ctx, *grads)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(first_order)}
    function: Any = type(name, (torch.autograd.Function,), methods)
    # Function.apply adds only support for torch.func, at a third of a small op's cost.
    return super(torch.autograd.Function, function).apply


def autocast_to(state: Tensor, values: Tensor) -> Tensor:
    """Under autocast, values take the dtype of the state that they meet."""
    if values.dtype != state.dtype and torch.is_autocast_enabled(values.device.type):
        return values.to(state.dtype)
    return values


def sum_dtype(values: Tensor) -> torch.dtype:
    """The dtype in which the kernels sum these values."""
    return torch.promote_types(values.dtype, torch.float32)


def new_state(
    shape: Sequence[int], value: float, dtype: torch.dtype, device: torch.device | str | None = None
) -> Tensor:
    """`torch.full`, on huge pages where it is large."""
    state = torch.empty(shape, dtype=dtype, device=device)
    if type(state) is Tensor and state.is_cpu:
        native.use_huge_pages(state)
    return state.fill_(value)


_check_indices, _begin_checked_step, _end_checked_step = (
    pure(name, lambda *_: None)
    for name in ("check_indices", "begin_checked_step", "end_checked_step")
)


def check_indices(device: torch.device | str) -> None:
    """Raise if an op on this device has met a bad index or time.

    A CPU op raises at once. A CUDA op skips its writes and leaves the error for this call, which
    waits for the device's current stream.

    Args:
        device: The device that the ops ran on.

    Examples:
        >>> ops.check_indices("cpu")
    """
    if torch.device(device).type == "cuda":
        # A wait for the whole device would break a graph that another thread is capturing.
        torch.cuda.current_stream(device).synchronize()
    _check_indices(torch.empty(0, device=device))


@contextmanager
def checked_step(on_device: Tensor, padding_node: int) -> Iterator[None]:
    """A step whose indices and times the caller has checked; a bad one would corrupt memory.

    On the current CUDA stream, ops then skip their checks, group the batch's ends once, and leave
    out events at `padding_node`. On a CPU nothing changes.
    """
    _begin_checked_step(on_device, padding_node)
    try:
        yield
    finally:
        _end_checked_step(on_device)


def stop_allocating_to(pool: Any, device: torch.device) -> None:
    """Close a CUDA graph's memory pool, if a failed capture has left it open."""
    with suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(device.index, pool)


def build_info() -> dict[str, Any]:
    """Describe how the compiled kernels were built, for a bug report.

    Returns:
        A dict of `backends`, `vector_level` (the CPU's vector instructions), `compiler`,
            `torch_headers`, `cuda_compiler` and `cuda_architectures`.

    Examples:
        >>> "cpu" in ops.build_info()["backends"]
        True
    """
    return {
        "backends": list(BACKENDS),
        "vector_level": _build.vector_level,
        "compiler": _build.compiler,
        "torch_headers": _build.torch_headers,
        "cuda_compiler": _build.cuda_compiler or None,
        "cuda_architectures": _build.cuda_architectures.split(),
    }
