"""Where a run computes."""

import os

import numpy as np
import torch
from numpy.typing import ArrayLike

from dgnn_fast.errors import InputError
from dgnn_fast.ops._library import BACKENDS, NO_CUDA_KERNELS


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the GPU where there is one; under torchrun, each rank takes its own."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (number or "0").isdigit():
        raise InputError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if kind == "cpu":
        return torch.device("cpu")
    index = int(number or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise InputError(
            f"there is no GPU {index}: torch sees {torch.cuda.device_count()}. Use --device cpu"
        )
    if "cuda" not in BACKENDS:
        raise InputError(f"{NO_CUDA_KERNELS}. Or use --device cpu")
    return torch.device("cuda", index)


def to_device(array: ArrayLike, device: torch.device) -> torch.Tensor:
    """A tensor that shares the array's memory where it can."""
    values = np.ascontiguousarray(array)
    return torch.from_numpy(values if values.flags.writeable else values.copy()).to(device)
