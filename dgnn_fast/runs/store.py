"""A run folder, whose `run.json` names the one state file that is current.

A save writes its files under new names and then replaces `run.json`. That one rename is the
commit, so a kill or a full disk leaves the earlier run whole, and readers need no lock.
"""

from __future__ import annotations

import json
import os
import re
import secrets
import shutil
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

FORMAT_VERSION = 2
MANIFEST = "run.json"
CHECKPOINTS = "checkpoints"
LOCK_WAIT_SECONDS = 120.0

_LOCK = ".lock"
_REVISION = "[0-9a-f]{16}"
_SCRATCH = re.compile(rf"state-{_REVISION}\.safetensors|\.{_REVISION}-.+|\.tmp\w{{6}}")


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
        """Commit `run`. `files` are for people, such as the report; none is read back."""
        self.check_writable(overwrite=overwrite)
        with self.locked():
            self.check_writable(overwrite=overwrite)
            revision = secrets.token_hex(8)
            manifest = {
                "format_version": FORMAT_VERSION,
                "written_by": f"dgnn_fast {__version__}",
                "revision": revision,
                "kind": run.kind,
                "settings": run.settings,
                "metrics": run.metrics,
            }
            texts = {
                MANIFEST: to_json(manifest),
                "settings.json": to_json(run.settings, indent=2),
                "metrics.json": to_json(run.metrics, indent=2),
                **(files or {}),
            }
            try:
                self._commit(revision, run.state, texts)
            except OSError as error:
                raise InputError(f"cannot save to {self.name}: {error}") from error
            finally:
                self._sweep()
            shutil.rmtree(self.path / CHECKPOINTS, ignore_errors=True)

    def check_writable(self, *, overwrite: bool = False, resume: bool = False) -> None:
        """Raise if a save would replace something that this writer has not been asked to."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.name} is a file; a run needs a folder of its own")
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
        names = {entry.name for entry in self.path.iterdir() if not _SCRATCH.fullmatch(entry.name)}
        if CHECKPOINTS in names and _LOCK not in names:
            raise InputError(f"{self.name} holds someone else's checkpoints; choose another folder")
        if overwrite:
            return
        if names - {_LOCK, CHECKPOINTS} and not (resume and CHECKPOINTS in names):
            raise InputError(
                f"{self.name} is not empty and holds no run; choose another folder, or write "
                "beside its files with --overwrite"
            )
        if CHECKPOINTS in names and not resume:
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
        if not (self.path / _LOCK).exists():
            check()  # Before the lock's file is put in a folder that may not be ours.
        with self.locked(wait=0):
            try:
                check()
                yield
            finally:
                if not existed and [entry.name for entry in self.path.iterdir()] == [_LOCK]:
                    shutil.rmtree(self.path, ignore_errors=True)

    def damaged(self, reason: str) -> InputError:
        return InputError(f"the run in {self.name} is damaged: {reason}; restore it or train again")

    def _commit(self, revision: str, state: Any, texts: Mapping[str, str | bytes]) -> None:
        write_archive(self._state_file(revision), state)
        staged = {name: self.path / f".{revision}-{name}" for name in texts}
        for name, text in texts.items():
            staged[name].write_bytes(text.encode() if isinstance(text, str) else text)
        # safetensors makes its file private, which would lock out the folder's other readers.
        shutil.copymode(staged[MANIFEST], self._state_file(revision))
        for path in (self._state_file(revision), *staged.values(), self.path):
            _flush(path)
        staged.pop(MANIFEST).replace(self.path / MANIFEST)
        self._revision = revision
        for name, path in staged.items():
            path.replace(self.path / name)
        _flush(self.path)

    def _sweep(self) -> None:
        """Remove earlier states, and what failed or killed saves left behind."""
        with suppress(InputError, OSError):
            current = self._state_file(self._manifest()["revision"]) if self.holds_run else None
            for entry in self.path.iterdir():
                if _SCRATCH.fullmatch(entry.name) and entry != current:
                    entry.unlink()

    def _state_file(self, revision: str) -> Path:
        return self.path / f"state-{revision}.safetensors"

    def _manifest(self) -> dict[str, Any]:
        if not self.holds_run:
            if (self.path / CHECKPOINTS).exists():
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
        if not complete or not re.fullmatch(_REVISION, manifest["revision"]):
            raise self.damaged(f"{MANIFEST} is incomplete")
        return manifest


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
