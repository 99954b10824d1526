"""Files, folders and archives as one flat list of byte streams. No member's name becomes a path."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dgnn_fast.data.spool import maps, spool, writable_cache
from dgnn_fast.errors import InputError

LIMIT_VARIABLE = "DGNN_FAST_MAX_UNPACKED_GB"
MAX_FILES = 100_000
_DEFAULT_LIMIT_GB = 8
_CODECS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
_DAMAGE = (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)


@dataclass(frozen=True, eq=False)
class File:
    """A file on disk or in an archive."""

    name: str
    open_raw: Callable[[], Any]
    path: Path | None = None

    @property
    def base(self) -> str:
        return PurePosixPath(self.name).name

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        """The bytes, decompressed. Damage met while reading them becomes an InputError."""
        with _reporting_damage(self.name), ExitStack() as stack:
            stream = stack.enter_context(io.BufferedReader(self.open_raw()))
            if codec := _codec(stream.peek(8)):
                unpacked = stack.enter_context(codec(stream))
                stream = io.BufferedReader(_Limited(unpacked, self.name))
            yield stream

    def start(self) -> bytes:
        with self.open() as stream:
            return stream.read(512)

    def buffer(self) -> Any:
        """All the bytes, for random access: memory-mapped unless they are few."""
        with self.open() as stream:
            return maps.open(stream) if self._is_bare(stream) else spool(_blocks(stream))

    def matrix(self) -> np.ndarray:
        """A .npy file of numbers, memory-mapped as [rows, columns]."""
        with self.open() as stream, tempfile.NamedTemporaryFile(dir=writable_cache()) as copy:
            if not (bare := self._is_bare(stream)):
                shutil.copyfileobj(stream, copy)
                copy.flush()
            try:
                values = np.lib.format.open_memmap(str(self.path) if bare else copy.name, "r")
                if values.dtype.kind not in "biuf" or values.ndim not in (1, 2):
                    raise ValueError(f"it holds {values.dtype} in the shape {values.shape}")
            except ValueError as error:
                raise InputError(f"{self.name} is not a .npy matrix of numbers: {error}") from None
        maps.opened.add(values.base)
        return np.asarray(values if values.ndim == 2 else values[:, None])

    def _is_bare(self, stream: io.BufferedReader) -> bool:
        return self.path is not None and not isinstance(stream.raw, _Limited)


def file_at(path: Path, name: str | None = None) -> File:
    name = name or path.name
    if str(path) == "-":
        return _held("standard input", spool(_blocks(sys.stdin.buffer)))
    if path.is_file():
        return File(name, partial(io.FileIO, path), path)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    with _reporting_damage(name), path.open("rb") as pipe:  # It can be read only once.
        return _held(name, spool(_blocks(pipe)))


def list_files(path: Path, stack: ExitStack) -> list[File]:
    """The file itself, or what a folder or archive holds, but hidden files. `stack` closes them."""
    if not path.is_dir():
        return _unpack(file_at(path), stack)
    files: list[File] = []
    for count, member in enumerate(path.rglob("*")):
        _check_limits(path.name, count=count)
        name = member.relative_to(path).as_posix()
        if not _hidden(name) and not member.is_dir():
            file = file_at(member, name)
            files += _unpack(file, stack) if member.suffix.lower() in (".zip", ".xlsx") else [file]
    return sorted(files, key=lambda file: file.name)


def _unpack(file: File, stack: ExitStack) -> list[File]:
    start = file.start()
    with _reporting_damage(file.name):
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            files = _zip_members(file, stack)
        elif start[257:262] == b"ustar" and b"\0" in start:
            files = _tar_members(file)
        else:
            return [file]
    return sorted((file for file in files if not _hidden(file.name)), key=lambda file: file.name)


def _zip_members(file: File, stack: ExitStack) -> list[File]:
    archive = stack.enter_context(zipfile.ZipFile(file.path or pa.BufferReader(file.buffer())))
    members = [member for member in archive.infolist() if not member.is_dir()]
    # zipfile gives no more of a member than its declared size.
    _check_limits(file.name, sum(member.file_size for member in members), len(members))
    if "xl/workbook.xml" in archive.namelist():
        return _sheets(file)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise InputError(
            f"{file.name} is a document of another kind; save the sheet as CSV or xlsx"
        )
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{file.name} is encrypted; unpack it first")
    return [File(member.filename, partial(archive.open, member)) for member in members]


def _sheets(file: File) -> list[File]:
    """Each sheet that has rows and columns, as text, since it may have titles as text may."""
    try:
        sheets = pd.read_excel(
            io.BytesIO(file.buffer()), None, header=None, dtype=object, na_filter=False
        )
    except (ImportError, KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"{file.name} cannot be read as a spreadsheet: {error}") from None
    return [
        _held(
            f"{file.name}, sheet {name}",
            sheet.to_csv(header=False, index=False).encode("utf-8-sig"),
        )
        for name, sheet in sheets.items()
        if min(sheet.shape) > 1
    ]


def _tar_members(file: File) -> list[File]:
    """Read in one pass, since a compressed tar cannot seek."""
    spans: list[tuple[str, int, int]] = []

    def contents() -> Iterator[bytes]:
        total = 0
        for count, member in enumerate(archive):
            total += member.size
            _check_limits(file.name, total, count)
            if member.isfile():
                spans.append((member.name.removeprefix("./"), total - member.size, total))
                yield from _blocks(archive.extractfile(member))
            elif not member.isdir() and not _hidden(member.name):
                raise InputError(f"{file.name}: {member.name} is a link or a device, not a file")

    with file.open() as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
        whole = memoryview(spool(contents()))
        while stream.read(1 << 20):  # A checksum stands at the very end.
            pass
    return [_held(name, whole[start:end]) for name, start, end in spans]


def _blocks(stream: Any) -> Iterator[bytes]:
    return iter(partial(stream.read, 4 << 20), b"")


def _held(name: str, buffer: Any) -> File:
    return File(name, lambda: _Limited(pa.BufferReader(buffer), name))


class _Limited(io.RawIOBase):
    """Stops a stream that unpacks to more than the limit."""

    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self._name, self._size = stream, name, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._size += count
        _check_limits(self._name, self._size)
        return count


def _check_limits(name: str, size: int = 0, count: int = 0) -> None:
    try:
        limit = float(os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT_GB)
    except ValueError:
        raise InputError(f"{LIMIT_VARIABLE} must be a number") from None
    if size > limit * 1e9:
        raise InputError(
            f"{name} unpacks to more than the limit of {limit:g} GB; "
            f"unpack it yourself, or raise {LIMIT_VARIABLE}"
        )
    if count > MAX_FILES:
        raise InputError(f"{name} holds more than the limit of {MAX_FILES:,} files")


def _codec(start: bytes) -> Callable[[Any], Any] | None:
    return next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)


def _hidden(name: str) -> bool:
    parts = [part for part in PurePosixPath(name).parts if part != ".."]
    return any(part.startswith((".", "__MACOSX", "~$")) for part in parts)


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, NotImplementedError) as error:
        raise InputError(f"{name} cannot be read, or is damaged: {error}") from None
