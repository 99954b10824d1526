"""Keeps each training stage's state in the run folder, for `--resume`."""

from __future__ import annotations

import json
import logging
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dgnn_fast import __version__
from dgnn_fast.errors import InputError
from dgnn_fast.jsonable import to_json
from dgnn_fast.runs.archive import DamagedArchiveError, read_archive, write_archive
from dgnn_fast.runs.store import CHECKPOINT_PREFIX, CHECKPOINTS, RunFolder
from dgnn_fast.runtime.hooks import Hooks

logger = logging.getLogger(__name__)

# A checkpoint is left out when writing has taken more than this share of the training so far.
MAX_SHARE_OF_TIME = 0.05


class CheckpointHooks(Hooks):
    """Adds checkpoints to `display`. Training is deterministic, so any older one serves as well.

    `job` is what must not change between the interrupted run and its resumption.
    """

    def __init__(
        self, folder: RunFolder, job: dict[str, Any], display: Hooks, *, resume: bool, writer: bool
    ) -> None:
        self._folder, self._display = folder, display
        self._path = folder.path / CHECKPOINTS
        self._resume, self._writer = resume, writer
        self._started, self._spent = time.monotonic(), 0.0
        self._written: set[str] = set()

        job, record = {**job, "version": __version__}, self._path / f"{CHECKPOINT_PREFIX}job.json"
        if resume and record.exists():
            try:
                earlier = json.loads(record.read_bytes())
            except ValueError:
                raise folder.damaged(f"{CHECKPOINTS}/{record.name} is not JSON") from None
            check_same_job(folder, earlier, job)
            return
        if resume:
            logger.info(f"{folder.name} holds nothing to resume, so training starts afresh.")
        self._resume = False
        if writer:
            try:
                folder.remove_checkpoints()
                self._partial.parent.mkdir(parents=True, exist_ok=True)
                self._partial.write_text(to_json(job), encoding="utf-8")
                self._partial.replace(record)
            except OSError as error:
                raise InputError(f"cannot write to {folder.name}: {error.strerror}") from error

    def progress(self, stage: str, done: int, total: int, detail: str = "") -> None:
        self._display.progress(stage, done, total, detail)

    def save_checkpoint(self, stage: str, state: dict[str, Any]) -> None:
        began = time.monotonic()
        over_budget = self._spent > MAX_SHARE_OF_TIME * (began - self._started)
        if not self._writer or (over_budget and stage in self._written):
            return
        # No fsync: a kill cannot lose a write, and after a power cut the checksum tells.
        try:
            write_archive(self._partial, state)
            self._partial.replace(self._file(stage))
        except OSError as error:
            self._partial.unlink(missing_ok=True)
            raise InputError(
                f"cannot write to {self._folder.name}: {error}; make room and use --resume"
            ) from error
        self._written.add(stage)
        self._spent += time.monotonic() - began

    def load_checkpoint(self, stage: str) -> dict[str, Any] | None:
        if not self._resume or not self._file(stage).exists():
            return None
        try:
            state = read_archive(self._file(stage))
        except DamagedArchiveError as error:
            logger.info(f"Starting {stage} again: {error}.")
            return None
        logger.info(f"Resuming {stage} from its checkpoint.")
        return state

    def discard_if_empty(self) -> None:
        """Leave no trace of a training that was refused before it had anything to keep."""
        if self._writer and not any(self._path.glob(f"{CHECKPOINT_PREFIX}*.safetensors")):
            self._folder.remove_checkpoints()

    @property
    def _partial(self) -> Path:
        # In a folder of its own, since a kill may leave safetensors' temporary file beside it.
        return self._path / f"{CHECKPOINT_PREFIX}writing" / "partial"

    def _file(self, stage: str) -> Path:
        return self._path / f"{CHECKPOINT_PREFIX}{quote(stage, safe='')}.safetensors"


def check_same_job(folder: RunFolder, earlier: dict[str, Any], job: dict[str, Any]) -> None:
    changes = [
        "the data differs" if name == "data" else f"{name} was {earlier.get(name)}, not {value}"
        for name, value in json.loads(to_json(job)).items()
        if earlier.get(name) != value
    ]
    if changes:
        raise InputError(
            f"cannot resume {folder.name}: {'; '.join(changes)}. Repeat the first command with "
            "--resume, or start again with --overwrite"
        )
