"""Where a run computes, and its random numbers there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike

from dgnn_fast.errors import InputError
from dgnn_fast.ops._library import BACKENDS, NO_CUDA_KERNELS

CPU = torch.device("cpu")


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the GPU where there is one; under torchrun, each rank takes its own."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdigit():
        raise InputError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if kind == "cpu":
        return CPU
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise InputError(
            f"there is no GPU {index}: torch sees {torch.cuda.device_count()}. Use --device cpu"
        )
    if "cuda" not in BACKENDS:
        raise InputError(f"{NO_CUDA_KERNELS}. Or use --device cpu")
    return torch.device("cuda", index)


@contextmanager
def seeded(seed: int = 0, device: torch.device = CPU) -> Iterator[None]:
    """Draw from `seed` on the CPU and on `device`, and then restore the caller's generators."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def to_device(array: ArrayLike, device: torch.device = CPU) -> torch.Tensor:
    """A tensor that shares the array's memory where it can."""
    values = np.asarray(array)
    tensor = torch.from_numpy(values if values.flags.carray else values.copy())
    return tensor if device is CPU else tensor.to(device)
