"""Keeps large data out of memory: in unnamed files in the cache, read through memory maps."""

import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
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


def writable_cache() -> str | None:
    with suppress(OSError):
        cache_folder().mkdir(parents=True, exist_ok=True)
        return str(cache_folder()) if os.access(cache_folder(), os.W_OK) else None
    return None


class Maps:
    """Read-only memory maps. A page that has been read counts as resident until it is let go."""

    def __init__(self) -> None:
        self.opened: WeakSet[Any] = WeakSet()
        self._read = 0

    def open(self, file: Any) -> mmap.mmap:
        self.opened.add(mapped := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return mapped

    def note_read(self, size: int) -> None:
        """Count bytes that may have come from a map, and now and then let all pages go."""
        self._read += size
        if self._read > IN_MEMORY_BYTES // 2:
            self._read = 0
            for mapped in list(self.opened):
                mapped.madvise(mmap.MADV_DONTNEED)


maps = Maps()


def spool(blocks: Iterable[Any]) -> Any:
    """The blocks' bytes end to end, read-only: in memory if they are few or there is no cache."""
    folder = writable_cache()
    with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES if folder else 0, dir=folder) as file:
        for block in blocks:
            try:
                maps.note_read(file.write(block))
                file.flush()
            except OSError as error:
                raise InputError(
                    f"cannot spool large data in {folder}: {error.strerror}; make room, or "
                    "name another folder in DGNN_FAST_CACHE"
                ) from None
        if folder and file.tell() > IN_MEMORY_BYTES:
            return maps.open(file)
        file.seek(0)
        return file.read()


def hold(parts: Iterator[pa.Table]) -> list[pa.Table]:
    """The same tables: the first as they are, and the rest spooled."""
    held, size = [], 0
    while size < IN_MEMORY_BYTES and (part := next(parts, None)) is not None:
        held.append(part)
        size += part.get_total_buffer_size()
    rest = pa.BufferReader(spool(map(_serialise, parts)) if size >= IN_MEMORY_BYTES else b"")
    while rest.tell() < rest.size():
        held.append(pa.ipc.open_stream(rest).read_all())
        maps.note_read(held[-1].nbytes)
    return held


def _serialise(part: pa.Table) -> pa.Buffer:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), part.schema) as writer:
        writer.write_table(part)
    return sink.getvalue()
