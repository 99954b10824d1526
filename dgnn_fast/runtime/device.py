"""Where a run computes, and its random numbers there."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike

from dgnn_fast.errors import InputError
from dgnn_fast.runtime.launch import processes_on_this_machine
from dgnn_fast.runtime.verdict import gpu_problem

logger = logging.getLogger(__name__)

CPU = torch.device("cpu")


def choose_device(name: str | torch.device = "auto", has_network: bool = True) -> torch.device:
    """`auto` is a GPU that passes its check, or else the CPU. Only a network can use a GPU.

    `cuda` is torch's current GPU; under torchrun, each rank takes its own.
    """
    kind, _, number = str(name).partition(":")
    if name != "auto" and (kind not in ("cpu", "cuda") or not (number or "0").isdigit()):
        raise InputError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if kind == "cpu" or not has_network or (kind == "auto" and not torch.cuda.is_available()):
        return CPU
    index, count = int(number) if number else _current_gpu(), torch.cuda.device_count()
    if kind == "auto":
        # The ranks of a machine must choose alike, so each asks about the cards of all.
        ranks = processes_on_this_machine()
        cards = range(min(ranks, count)) if ranks > 1 else [min(index, count - 1)]
        if problem := next(filter(None, map(gpu_problem, cards)), None):
            _warn_once(f"Running on the CPU: {problem}.")
            return CPU
    if index >= count:
        raise InputError(f"there is no GPU {index}: torch sees {count}. Use --device cpu")
    if problem := gpu_problem(index):
        raise InputError(f"{problem}. Or use --device cpu")
    return torch.device("cuda", index)


def same_or_auto(device: torch.device) -> str:
    """Where a copy goes: to its original's device, unless this machine cannot use that."""
    with suppress(InputError):
        return str(choose_device(device))
    return "auto"


def _current_gpu() -> int:
    chosen = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return chosen or int(os.environ.get("LOCAL_RANK", "0"))


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)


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
