"""Refuses, before it starts, work that would not fit in memory."""

from __future__ import annotations

import copy
from collections import Counter
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch

from dgnn_fast.errors import InputError
from dgnn_fast.runtime.device import CPU
from dgnn_fast.runtime.launch import processes_on_this_machine

CONTAINER = Path("/sys/fs/cgroup")

Stateful = TypeVar("Stateful", bound=Any)


def check_fits(work: str, needs: dict[str, int], device: torch.device = CPU) -> None:
    """`needs` holds the bytes that the work adds, each by the advice that lowers it."""
    on_host = device.type == "cpu"
    needed = sum(needs.values()) * (processes_on_this_machine() if on_host else 1)
    available = available_memory(device)
    if needed > available:
        place = "" if on_host else f" on {device}"
        raise InputError(
            f"{work} needs about {needed / 1e9:.1f} GB of memory{place}, "
            f"and {available / 1e9:.1f} GB is available; {max(needs, key=needs.__getitem__)}"
        )


def trial_copy(model: Stateful) -> Stateful:
    """A copy of anything with a `state_dict`, for a test that must leave the original as it is."""
    check_copy_fits(model)
    return copy.deepcopy(model)


def check_copy_fits(model: Stateful) -> None:
    for device, size in _bytes_by_device(model.state_dict()).items():
        advice = "free some memory, or train a smaller model"
        check_fits("a test, which works on a copy of the model's state,", {advice: size}, device)


def available_memory(device: torch.device = CPU) -> int:
    """On the host, the least of what the machine, a container's limit and `ulimit -v` leave."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    process = psutil.Process()
    left = [psutil.virtual_memory().available]
    limit = CONTAINER / "memory.max"
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        left.append(int(text) - process.memory_info().rss)
    if hasattr(process, "rlimit"):
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            left.append(address_space - process.memory_info().vms)
    return max(0, min(left))


def _bytes_by_device(state: Any) -> Counter[torch.device]:
    if isinstance(state, dict):
        return sum(map(_bytes_by_device, state.values()), Counter())
    device = state.device if isinstance(state, torch.Tensor) else CPU
    return Counter({device: getattr(state, "nbytes", 0)})
