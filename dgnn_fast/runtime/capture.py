"""Captures a CUDA graph, and leaves the process able to go on if that fails."""

import threading
from collections.abc import Callable
from contextlib import suppress

import torch

from dgnn_fast.ops._library import stop_allocating_to

# Captures share the device's random generator, so they take turns.
_capturing = threading.Lock()
# torch's allocator may still point at a graph whose capture failed.
_failed: list[torch.cuda.CUDAGraph] = []


def capture(work: Callable[[], None], device: torch.device) -> torch.cuda.CUDAGraph:
    """Record `work` on the current stream, without running it.

    `torch.cuda.graph` would wait for the whole device, and fail if another thread allocates.
    """
    with _capturing:
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        generator = torch.cuda.default_generators[device.index]
        before = generator.clone_state()
        try:
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            work()
            graph.capture_end()
        except BaseException:
            _failed.append(graph)
            with suppress(RuntimeError):
                graph.capture_end()
            # torch 2.10 leaves both in their capturing state, and the next dropout would raise.
            stop_allocating_to(pool, device)
            generator.graphsafe_set_state(before)
            raise
        return graph
