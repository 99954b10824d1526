"""Captures and replays CUDA graphs, and leaves the process able to go on if a capture fails."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from dgnn_fast.ops._library import stop_allocating_to

logger = logging.getLogger(__name__)

# Captures share the device's random generator, so they take turns.
_capturing = threading.Lock()
# torch's allocator may still point at a graph whose capture failed.
_failed: list[torch.cuda.CUDAGraph] = []


def capture(work: Callable[[], None], device: torch.device, pool: Any) -> torch.cuda.CUDAGraph:
    """Record `work` on the current stream, without running it.

    `torch.cuda.graph` would wait for the whole device, and fail if another thread allocates.
    """
    with _capturing:
        graph = torch.cuda.CUDAGraph()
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


class Graphs:
    """Runs work of a shape eagerly the first time, captures it the second, and replays it after.

    The graphs share their memory, so work must leave its results in tensors that were there before.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self._stream = device, torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._warm: set[Hashable] = set()
        self.captured: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._failed = False

    @contextmanager
    def stream(self) -> Iterator[None]:
        """`run` needs this, as the default stream cannot be captured."""
        caller = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(caller)
        try:
            with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
                yield
        finally:
            caller.wait_stream(self._stream)

    def run(self, shape: Hashable, work: Callable[[], None]) -> None:
        if not self._failed and shape in self._warm and shape not in self.captured:
            try:
                self.captured[shape] = capture(work, self.device, self._pool)
            except RuntimeError as error:  # Capturing runs nothing, so no state has changed.
                self._failed = True
                logger.warning(f"could not capture a CUDA graph, so steps run eagerly: {error}")
        if shape in self.captured and not self._failed:
            self.captured[shape].replay()
        else:
            self._warm.add(shape)
            work()
