"""A run folder, whose `run.json` names the one state file that is current.

A save writes its files under new names and then replaces `run.json`. That one rename is the
commit, so a kill or a full disk leaves the earlier run whole, and readers need no lock.
The folder may hold the user's files too, so nothing is deleted or replaced on its name alone.
"""

from __future__ import annotations

import json
import logging
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dgnn_fast import __version__
from dgnn_fast.errors import InputError
from dgnn_fast.jsonable import to_json
from dgnn_fast.runs.archive import DamagedArchiveError, read_archive, write_archive
from dgnn_fast.runs.migrations import from_format_1

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
MANIFEST = "run.json"
CHECKPOINTS = "checkpoints"
CHECKPOINT_PREFIX = "dgnn_fast-resume-"
LOCK_WAIT_SECONDS = 120.0

_LOCK = ".lock"
_REVISION = "[0-9a-f]{16}"
# A save in progress has such a folder for the state that it writes, and for the one it retires.
_STAGING = re.compile(rf"\.dgnn_fast-saving-({_REVISION})")
_LEFT_BY_A_SAVE = re.compile(rf"state-{_REVISION}\.safetensors|{_STAGING.pattern}")


@dataclass(frozen=True)
class Run:
    """What a folder holds. `state` is nested dicts and lists of tensors, arrays and JSON values."""

    kind: str
    settings: dict[str, Any]
    metrics: dict[str, Any]
    state: dict[str, Any]


class RunFolder:
    """One writer's view of a folder: it replaces only the run that it last loaded or saved."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self.name = os.fspath(path)
        self._revision: str | None = None
        self._lock = FileLock(self.path / _LOCK)

    @property
    def holds_run(self) -> bool:
        return (self.path / MANIFEST).exists()

    @property
    def unfinished(self) -> bool:
        """Whether a training has left checkpoints here."""
        return bool(self._checkpoints())

    def remove_checkpoints(self) -> None:
        """Our own only; their folder goes too unless it holds something else."""
        with suppress(OSError):
            for entry in (ours := self._checkpoints()):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            if ours:
                (self.path / CHECKPOINTS).rmdir()

    def load(self) -> Run:
        manifest = self._manifest()
        while True:
            try:
                state = read_archive(self._state_file(manifest["revision"]))
                break
            except FileNotFoundError:
                newer = self._manifest()  # A writer may have committed since the first read.
                if newer["revision"] == manifest["revision"]:
                    raise self.damaged("its state file is missing") from None
                manifest = newer
            except DamagedArchiveError as error:
                raise self.damaged(str(error)) from None
        self._revision = manifest["revision"]
        if manifest["format_version"] == 1:
            from_format_1(manifest["kind"], manifest["settings"], state)
        return Run(manifest["kind"], manifest["settings"], manifest["metrics"], state)

    def save(
        self, run: Run, *, files: Mapping[str, str | bytes] | None = None, overwrite: bool = False
    ) -> None:
        """Commit `run`. `files` are for people, such as the report; none is read back.

        Where the user has a file of such a name, or has edited ours, theirs stays.
        """
        self.check_writable(overwrite=overwrite)
        with self.locked():
            self.check_writable(overwrite=overwrite)
            manifest = {
                "format_version": FORMAT_VERSION,
                "written_by": f"dgnn_fast {__version__}",
                "revision": secrets.token_hex(8),
                "kind": run.kind,
                "settings": run.settings,
                "metrics": run.metrics,
            }
            texts = {
                "settings.json": to_json(run.settings, indent=2),
                "metrics.json": to_json(run.metrics, indent=2),
                **(files or {}),
            }
            try:
                self._commit(manifest, run.state, texts)
            except OSError as error:
                raise InputError(f"cannot save to {self.name}: {error}") from error
            finally:
                self._sweep()
            self.remove_checkpoints()

    def check_writable(self, *, overwrite: bool = False, resume: bool = False) -> None:
        """Raise if a save would replace something that this writer has not been asked to."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.name} is a file; a run needs a folder of its own")
        if taken := self._name_taken():
            raise InputError(f"{self.name} holds a {taken} that is not ours; choose another folder")
        if not self.path.exists() or (overwrite and self.holds_run):
            return
        advice = "choose another folder, or replace it with --overwrite"
        if self.holds_run and self._revision is None:
            raise InputError(f"{self.name} already holds a run; {advice}")
        if self.holds_run:
            if self._manifest()["revision"] != self._revision:
                raise InputError(
                    f"{self.name} was changed by another writer since it was loaded, and saving "
                    f"would undo that; load it again, {advice}"
                )
            return
        if overwrite or (resume and self.unfinished):
            return
        ours = {_LOCK, CHECKPOINTS} if self.unfinished else {_LOCK}
        if {name for name in self._names() if not _LEFT_BY_A_SAVE.fullmatch(name)} - ours:
            raise InputError(
                f"{self.name} is not empty and holds no run; choose another folder, or write "
                "beside its files with --overwrite"
            )
        if self.unfinished:
            raise InputError(
                f"{self.name} holds an unfinished training; continue it with --resume, {advice}"
            )

    @contextmanager
    def locked(self, wait: float = LOCK_WAIT_SECONDS) -> Iterator[None]:
        """Keep other writers out. May be nested; the system frees it if the process dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=wait)
        except Timeout:
            raise InputError(f"another process is writing {self.name}; try again later") from None
        except OSError as error:
            raise InputError(f"cannot write to {self.name}: {error.strerror}") from error
        try:
            yield
        finally:
            self._lock.release()

    @contextmanager
    def editing(self) -> Iterator[Run]:
        """Load under the lock, so that concurrent edits take turns and all of them land."""
        self._manifest()
        with self.locked():
            yield self.load()

    @contextmanager
    def claimed(self, *, resume: bool, overwrite: bool) -> Iterator[None]:
        """Hold the folder for a whole training, so that a clash shows now and not at its end."""

        def check() -> None:
            if not (resume and self.holds_run):
                self.check_writable(overwrite=overwrite, resume=resume)

        existed = self.path.exists()
        if not (self.path / _LOCK).exists() or self._name_taken():
            check()  # Before the lock's file is put in a folder that may not be ours.
        with self.locked(wait=0):
            try:
                check()
                yield
            finally:
                if not existed and self._names() == [_LOCK]:
                    shutil.rmtree(self.path, ignore_errors=True)

    def damaged(self, reason: str) -> InputError:
        return InputError(f"the run in {self.name} is damaged: {reason}; restore it or train again")

    def _commit(
        self, manifest: dict[str, Any], state: Any, texts: Mapping[str, str | bytes]
    ) -> None:
        revision, earlier = manifest["revision"], {}
        with suppress(InputError):
            earlier = self._manifest()
        if earlier:
            self._staging(earlier["revision"]).mkdir(exist_ok=True)
        staging = self._staging(revision)
        staging.mkdir()
        checksums = self._stage_texts(texts, staging, earlier)
        (staging / MANIFEST).write_bytes(to_json({**manifest, "files": checksums}).encode())
        write_archive(staging / "state", state)
        # safetensors makes its file private, which would lock out the folder's other readers.
        shutil.copymode(staging / MANIFEST, staging / "state")
        for path in staging.iterdir():
            _flush(path)
        (staging / "state").replace(self._state_file(revision))
        _flush(self.path)
        (staging / MANIFEST).replace(self.path / MANIFEST)
        self._revision = revision
        for name in checksums:
            (staging / name).replace(self.path / name)
        _flush(self.path)

    def _stage_texts(
        self, texts: Mapping[str, str | bytes], staging: Path, earlier: dict[str, Any]
    ) -> dict[str, list[int]]:
        """Gives the checksums by which the next save will know each file as ours.

        The present file's is among them, as a kill may come before it is replaced.
        """
        checksums = {}
        for name, text in texts.items():
            path, present = self.path / name, []
            if os.path.lexists(path):
                if path.is_file() and not path.is_symlink():
                    present = [zlib.crc32(path.read_bytes())]
                # A run that records no checksums wrote all of these files.
                recorded = earlier.get("files", {name: present} if earlier else {}).get(name, [])
                if not set(present) & set(recorded):
                    logger.warning(f"{path} is not as a save left it, so this save skips it.")
                    continue
            content = text.encode() if isinstance(text, str) else text
            (staging / name).write_bytes(content)
            checksums[name] = [zlib.crc32(content), *present]
        return checksums

    def _sweep(self) -> None:
        """Remove the retired state, and what failed or killed saves left behind."""
        with suppress(InputError, OSError):
            current = self._manifest()["revision"] if self.holds_run else None
            for found in filter(None, map(_STAGING.fullmatch, self._names())):
                if found[1] != current:
                    self._state_file(found[1]).unlink(missing_ok=True)
                shutil.rmtree(self._staging(found[1]))

    def _name_taken(self) -> str | None:
        """A file of the user's under a name that a run cannot do without."""
        lock = self.path / _LOCK
        with suppress(FileNotFoundError):
            if lock.stat().st_size and not (self.holds_run or self.unfinished):
                return _LOCK
        if self.holds_run and not any(map(_LEFT_BY_A_SAVE.fullmatch, self._names())):
            manifest = self.path / MANIFEST
            if not manifest.is_file() or b'"dgnn_fast ' not in manifest.read_bytes():
                return MANIFEST
        return None

    def _names(self) -> list[str]:
        return [entry.name for entry in self.path.iterdir()]

    def _checkpoints(self) -> list[Path]:
        return list((self.path / CHECKPOINTS).glob(f"{CHECKPOINT_PREFIX}*"))

    def _staging(self, revision: str) -> Path:
        return self.path / f".dgnn_fast-saving-{revision}"

    def _state_file(self, revision: str) -> Path:
        return self.path / f"state-{revision}.safetensors"

    def _manifest(self) -> dict[str, Any]:
        if not self.holds_run:
            if self.unfinished:
                raise InputError(f"the training in {self.name} is unfinished; use `train --resume`")
            if any(self.path.glob("state-*.safetensors")):
                raise self.damaged(f"{MANIFEST} is missing")
            raise InputError(
                f"{self.name} holds no run; `dgnn-fast train DATA --out RUN` makes one"
            )
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
        except ValueError as error:
            raise self.damaged(f"{MANIFEST} is not JSON ({error})") from None
        version = manifest.get("format_version") if isinstance(manifest, dict) else None
        if not isinstance(version, int):
            raise self.damaged(f"{MANIFEST} has no format version")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.name} has format {version}, newer than this release's format "
                f"{FORMAT_VERSION}; upgrade dgnn_fast to open it"
            )
        types = {"revision": str, "kind": str, "settings": dict, "metrics": dict}
        complete = all(isinstance(manifest.get(key), kind) for key, kind in types.items())
        complete = complete and isinstance(manifest.get("files", {}), dict)
        if not complete or not re.fullmatch(_REVISION, manifest["revision"]):
            raise self.damaged(f"{MANIFEST} is incomplete")
        return manifest


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
