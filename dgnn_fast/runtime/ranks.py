"""Several processes under torchrun. With one process, every call here is a no-op."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import torch
import torch.distributed as dist
from torch import Tensor

from dgnn_fast.runtime.launch import is_one_of_several, launched_rank


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _joined() else 0


def world_size() -> int:
    return dist.get_world_size() if _joined() else 1


def is_writer() -> bool:
    """Whether this is the one process that writes and prints, also outside a `session`."""
    return (rank() if _joined() else launched_rank()) == 0


@contextmanager
def session(device: torch.device) -> Iterator[None]:
    """Join torchrun's group, if there is one: gloo for CPU tensors, and NCCL for a GPU's."""
    if _joined() or not is_one_of_several():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with _threads_that_do_not_preempt():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def _threads_that_do_not_preempt() -> Iterator[None]:
    """When every core is busy, gloo's socket thread can preempt the holder of a lock, and then
    spins on it for a whole time slice. Threads made in this block inherit a policy that does not.
    """
    with ExitStack() as stack:
        with suppress(OSError):  # Some sandboxes allow only the usual policy.
            if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def share(count: int) -> slice:
    """This rank's part of `count` items."""
    return slice(count * rank() // world_size(), count * (rank() + 1) // world_size())


def all_reduce(tensor: Tensor) -> Tensor:
    """Replace a tensor by its sum over the ranks."""
    if world_size() > 1:
        dist.all_reduce(tensor)
    return tensor


def all_reduce_mean(figure: float) -> float:
    """The ranks' mean. On unlike processors they may round differently, and must choose alike."""
    return float(all_reduce(torch.tensor(figure, dtype=torch.float64))) / world_size()


def all_reduce_async(tensors: Sequence[Tensor]) -> Callable[[], Sequence[Tensor]]:
    """Start to sum these over the ranks. The result waits, and gives them, perhaps joined flat."""
    if world_size() == 1:
        return lambda: tensors
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    work = dist.all_reduce(flat, async_op=True)
    return lambda: work.wait() and [flat]


def swap_rows(rows: Tensor, counts: list[int]) -> Tensor:
    """Send `rows` to every other rank, and get `counts[r]` from rank r: 0 from this one.

    An all-gather would need equal counts, and on gloo it takes three times as long.
    """
    received = rows.new_empty(sum(counts), *rows.shape[1:])
    sent = rows.expand(world_size() - 1, *rows.shape).flatten(0, 1).contiguous()
    sizes = [len(rows) * (other != rank()) for other in range(world_size())]
    dist.all_to_all_single(received, sent, counts, sizes)
    return received
