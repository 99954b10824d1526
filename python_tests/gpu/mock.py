"""A mock GPU: values stay on the CPU, storages are marked as the GPU's, and torch's rules for
devices and CUDA graphs are enforced. The CPU kernels do the work, so this is no run on a GPU.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from dgnn_fast.runtime import capture, device

CUDA = torch.device("cuda", 0)
CPU_ONLY_OPS = ("linear", "pair_history", "edge_profiles", "use_huge_pages")
_WAIT_FOR_THE_DEVICE = {
    *("_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive", "repeat_interleave"),
}
_ADD_WITH_ATOMICS = ("index_add", "scatter_add", "_embedding_bag_backward")
_TAKE_HOST_INDICES = {"index", "index_put_", "_index_put_impl_"}


class BrokenRuleError(AssertionError):
    """A GPU would refuse this. Not a RuntimeError, so that no fallback can hide it."""


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def on_gpu(value):
    return isinstance(value, Tensor) and getattr(_storage(value), "on_gpu", False)


def _kind(place):
    return str(place).partition(":")[0] if isinstance(place, str | torch.device) else None


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


class MockGPU:
    """`counts` has the device's ops by name, and "copies", "waits", "atomics" and "replays"."""

    def __init__(self):
        self.counts = Counter()
        self.graphs = []
        self.recording = None
        self.generator_is_capturing = False
        self.new_tensors_on_gpu = None  # None: where the op's arguments are
        self.run_op = lambda op, arguments, keywords: op(*arguments, **keywords)

    @contextmanager
    def making(self, on_the_gpu):
        self.new_tensors_on_gpu = on_the_gpu
        try:
            yield
        finally:
            self.new_tensors_on_gpu = None

    def forbid_in_capture(self, what):
        if self.recording:
            raise BrokenRuleError(f"{what} while a graph is captured")

    def wait(self, what="a wait"):
        self.forbid_in_capture(what)
        self.counts["waits"] += 1

    def moved(self, tensor, to_gpu):
        if on_gpu(tensor) == to_gpu:
            return tensor
        self.forbid_in_capture("a copy between host and device")
        self.counts["copies"] += 1
        with self.making(to_gpu):
            return tensor.clone()


class _Placement(TorchFunctionMode):
    """Answers where a tensor is, and turns requests for CUDA into marks."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        gpu, keywords, name = self.gpu, dict(keywords or {}), getattr(function, "__name__", "")
        first_on_gpu = bool(arguments) and on_gpu(arguments[0])
        if name == "__get__" and first_on_gpu:
            facts = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if (fact := getattr(function.__self__, "__name__", "")) in facts:
                return facts[fact]
        if name in ("numpy", "__array__") and first_on_gpu:
            raise BrokenRuleError("NumPy cannot read a tensor on a GPU")
        if name == "tolist" and first_on_gpu:
            gpu.wait(name)
        if name == "cpu":
            return gpu.moved(arguments[0], False)
        if name == "to":
            return self._to(*arguments, **keywords)
        if name == "__deepcopy__":
            copy = function(*arguments, **keywords)
            _storage(copy).on_gpu = first_on_gpu
            return copy
        if name == "new_tensor":
            return gpu.moved(function(*arguments, **keywords), first_on_gpu)
        if kind := _kind(keywords.get("device")):
            keywords["device"] = "cpu" if kind == "cuda" else keywords["device"]
            if name in ("as_tensor", "tensor"):
                return gpu.moved(function(*arguments, **keywords), kind == "cuda")
            with gpu.making(kind == "cuda"):
                return function(*arguments, **keywords)
        return function(*arguments, **keywords)

    def _to(self, tensor, *rest, device=None, **keywords):
        if rest and isinstance(rest[0], Tensor):
            device, rest = "cuda" if on_gpu(rest[0]) else "cpu", (rest[0].dtype, *rest[1:])
        elif rest and _kind(rest[0]):
            device, rest = rest[0], ("cpu", *rest[1:])
        moved = tensor if device is None else self.gpu.moved(tensor, _kind(device) == "cuda")
        return moved.to(*rest, **keywords)


class _Rules(TorchDispatchMode):
    """Checks each op, marks its results, and records it while a graph is captured."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        gpu, keywords, name = self.gpu, keywords or {}, op._schema.name.partition("::")[2]
        given = _tensors((arguments, keywords))
        wanted = gpu.new_tensors_on_gpu
        there = any(map(on_gpu, given)) if wanted is None else wanted
        if there and not op.is_view:
            self._check(op, name, arguments, given if wanted is None else [])
            if name == "distinct":
                arguments = (*arguments[:2], False)  # CUDA never trims.
        recorded = gpu.recording if there and not op.is_view else None
        if recorded:
            recorded.note_writes(op, arguments)
        results = gpu.run_op(op, arguments, keywords) if there else op(*arguments, **keywords)
        old = {id(_storage(tensor)) for tensor in given}
        for tensor in _tensors(results):
            if id(_storage(tensor)) not in old:
                _storage(tensor).on_gpu = there
        if recorded:
            recorded.calls.append(
                (op, *tree_map_only(Tensor, Tensor.detach, (arguments, keywords, results)))
            )
        return results

    def _check(self, op, name, arguments, given):
        gpu, ours = self.gpu, op.namespace == "dgnn_fast"
        gpu.counts[name] += 1
        if any(not on_gpu(tensor) and (ours or tensor.dim()) for tensor in given):
            if name != "copy_" and not (name in _TAKE_HOST_INDICES and on_gpu(arguments[0])):
                raise BrokenRuleError(f"{name} got tensors on two devices")
            gpu.forbid_in_capture(f"{name} with a host tensor")
        if ours and name.startswith(CPU_ONLY_OPS):
            raise BrokenRuleError(f"{name} has no CUDA kernel")
        masks = name in _TAKE_HOST_INDICES and [i.dtype for i in _tensors(arguments[1])]
        if name in _WAIT_FOR_THE_DEVICE or torch.bool in (masks or ()):
            gpu.wait(name)
        if name.startswith(_ADD_WITH_ATOMICS) and arguments[0].is_floating_point():
            gpu.counts["atomics"] += 1
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        if is_random and gpu.generator_is_capturing and not gpu.recording:
            raise BrokenRuleError("the generator is still capturing")


@contextmanager
def _unwatched():
    below_autograd = torch._C._AutoDispatchBelowADInplaceOrView
    with (
        torch._C.DisableTorchFunction(),
        _disable_current_modes(),
        torch.no_grad(),
        below_autograd(),
    ):
        yield


class _Graph:
    """Keeps each op with its very tensors and scalars. A capture's writes are undone at its end."""

    def __init__(self, gpu):
        self.gpu, self.calls, self._undo = gpu, [], []
        self.invalid = False

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self._random_state = torch.get_rng_state()
        self.gpu.recording, self.gpu.generator_is_capturing = self, True

    def note_writes(self, op, arguments):
        for declared, value in zip(op._schema.arguments, arguments, strict=False):
            if declared.alias_info and declared.alias_info.is_write:
                self._undo += [(tensor.detach(), tensor.clone()) for tensor in _tensors(value)]

    def capture_end(self):
        if self.gpu.recording is not self:
            raise RuntimeError("the stream is not capturing")
        self.gpu.recording = None
        with _unwatched():
            while self._undo:
                Tensor.copy_(*self._undo.pop())
        torch.set_rng_state(self._random_state)
        if self.invalid:  # As in torch 2.10, the generator is then left as it was.
            raise RuntimeError("operation failed due to a previous error during capture")
        self.gpu.generator_is_capturing = False
        self.gpu.graphs.append(self)

    def replay(self):
        self.gpu.counts["replays"] += 1
        with _unwatched():
            for op, arguments, keywords, results in self.calls:
                fresh = _tensors(self.gpu.run_op(op, arguments, keywords))
                for kept, new in zip(_tensors(results), fresh, strict=True):
                    if kept.data_ptr() != new.data_ptr():
                        kept.copy_(new)


@contextmanager
def mock_gpu():
    """One GPU that has passed its check, for the calling thread."""
    gpu = MockGPU()
    stream = SimpleNamespace(wait_stream=lambda _: None, synchronize=gpu.wait)
    generator = SimpleNamespace(
        clone_state=lambda: gpu.generator_is_capturing,
        graphsafe_set_state=lambda state: setattr(gpu, "generator_is_capturing", state),
    )

    def wait_for_the_whole_device(*_):
        raise BrokenRuleError("a wait for the whole device breaks another thread's capture")

    run_backward, fork_rng = torch.autograd._engine_run_backward, torch.random.fork_rng

    def backward(*arguments, **keywords):
        with _Placement(gpu):  # A mode is off inside the function that it has intercepted.
            return run_backward(*arguments, **keywords)

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_name": lambda _: "mock",
        "device": nullcontext,
        "stream": nullcontext,
        "Stream": lambda _: stream,
        "current_stream": lambda _: stream,
        "synchronize": wait_for_the_whole_device,
        "is_current_stream_capturing": lambda: gpu.recording is not None,
        "CUDAGraph": lambda: _Graph(gpu),
        "graph_pool_handle": lambda: None,
        "default_generators": [generator],
        "manual_seed": lambda _: None,
        "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
        "mem_get_info": lambda _: (8 << 30, 8 << 30),
    }
    with ExitStack() as stack:
        for context in (
            patch.multiple(torch.cuda, **cuda),
            patch.object(torch.random, "fork_rng", lambda devices: fork_rng(devices=[])),
            patch.object(torch.autograd, "_engine_run_backward", backward),
            patch.object(device, "gpu_problem", lambda _: None),
            patch.object(capture, "stop_allocating_to", lambda *_: None),
            _Placement(gpu),
            _Rules(gpu),
        ):
            stack.enter_context(context)
        yield gpu
