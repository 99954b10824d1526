"""Several processes under torchrun. With one process, every call here is a no-op."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from dgnn_fast.tasks.launch import is_one_of_several, launched_rank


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
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def share(count: int) -> slice:
    """This rank's part of `count` items."""
    return slice(count * rank() // world_size(), count * (rank() + 1) // world_size())


def sum_across(tensor: Tensor) -> Tensor:
    """Replace a tensor by its sum over the ranks."""
    if world_size() > 1:
        dist.all_reduce(tensor)
    return tensor


def agreed(figure: float) -> float:
    """The ranks' mean. On unlike processors they may round differently, and must choose alike."""
    return float(sum_across(torch.tensor(figure, dtype=torch.float64))) / world_size()


def gather(rows: Tensor) -> Tensor:
    """The ranks' rows, which must be equally many, one rank after another."""
    if world_size() == 1:
        return rows
    everyone = rows.new_empty(world_size() * len(rows), *rows.shape[1:])
    dist.all_gather(list(everyone.chunk(world_size())), rows.contiguous())
    return everyone
