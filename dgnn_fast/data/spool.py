"""Keeps large data out of memory: in unnamed files in the cache, read through memory maps."""

from __future__ import annotations

import io
import mmap
import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

import pyarrow as pa

from dgnn_fast.errors import InputError

IN_MEMORY_BYTES = 128 << 20


def cache_folder() -> Path:
    """Where downloads are kept, and where large data is spooled."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("DGNN_FAST_CACHE") or base / "dgnn_fast")


class Maps:
    """Read-only memory maps. A page that has been read counts as resident until it is let go."""

    def __init__(self) -> None:
        self._open: WeakSet[mmap.mmap] = WeakSet()
        self._read = 0

    def open(self, file: Any) -> mmap.mmap:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._open.add(mapped)
        return mapped

    def note_read(self, size: int) -> None:
        """Count bytes that may have come from a map, and now and then let all pages go."""
        self._read += size
        if self._read > IN_MEMORY_BYTES // 2:
            self._read = 0
            for mapped in list(self._open):
                mapped.madvise(mmap.MADV_DONTNEED)


maps = Maps()


class Spool:
    """Collects bytes: in memory while they are few, or while the cache takes no file."""

    def __init__(self) -> None:
        self._file: Any = io.BytesIO()

    def __len__(self) -> int:
        return self._file.tell()

    def write(self, data: Any) -> None:
        size = memoryview(data).nbytes
        if isinstance(self._file, io.BytesIO) and len(self) + size > IN_MEMORY_BYTES:
            with suppress(OSError):
                self._move_to_disk()
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"cannot spool large data in {cache_folder()}: {error.strerror}; make room, or "
                "name another folder in DGNN_FAST_CACHE"
            ) from None
        maps.note_read(size)

    def take(self, stream: Any) -> Spool:
        while block := stream.read(4 << 20):
            self.write(block)
        return self

    def finish(self) -> Any:
        """All the bytes, read-only."""
        with self._file as file:
            return file.getvalue() if isinstance(file, io.BytesIO) else maps.open(file)

    def _move_to_disk(self) -> None:
        cache_folder().mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        file.write(self._file.getbuffer())
        self._file = file


def hold(blocks: Iterable[list[pa.Array]]) -> list[list[pa.Array]]:
    """Blocks of equally long arrays: the first as they are, and later ones spooled."""
    held, size, spool, spans = [], 0, Spool(), []
    for block in blocks:
        if size < IN_MEMORY_BYTES:
            held.append(block)
            size += sum(array.get_total_buffer_size() for array in block)
            continue
        batch, sink = pa.record_batch(block, names=[""] * len(block)), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        spans.append((len(spool), sink.tell()))
        spool.write(sink.getvalue())
    whole = pa.py_buffer(spool.finish())
    for span in spans:
        held.append(pa.ipc.open_stream(whole.slice(*span)).read_next_batch().columns)
        maps.note_read(span[1])
    return held
