"""What puts a model right after an interruption: a backup of its state, and the changes since."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable
from tempfile import SpooledTemporaryFile
from typing import Any
from weakref import WeakSet

BACKUP_BYTES_IN_MEMORY = 64 << 20
# The log is measured in events, and a change weighs this many more than it holds.
EVENTS_PER_CHANGE = 32
# A new backup is due after this many, or one for so many bytes of the last, if that is more.
LEAST_LOGGED_EVENTS, BYTES_PER_LOGGED_EVENT = 1 << 19, 256

# A function of the model, its other arguments, and the count of events once it is made.
Change = tuple[Callable[..., Any], tuple[Any, ...], int]


class Backup:
    """Kernels write in place and cannot be undone, so a torn state is built again instead."""

    def __init__(self, state: Any, events: int) -> None:
        self._events = events
        self._file = SpooledTemporaryFile(BACKUP_BYTES_IN_MEMORY)  # noqa: SIM115
        pickle.dump(state, self._file, pickle.HIGHEST_PROTOCOL)
        self._file.flush()
        self.room = max(LEAST_LOGGED_EVENTS, self._file.tell() // BYTES_PER_LOGGED_EVENT)
        self.log: list[Change] = []

    @property
    def events(self) -> int:
        """How many a model that is built from this will have seen."""
        return self.log[-1][2] if self.log else self._events

    def state(self) -> Any:
        self._file.seek(0)
        return pickle.load(self._file)

    def __del__(self) -> None:
        if hasattr(self, "_file"):  # An interrupt may have come first.
            self._file.close()


# A fork waits for these models' calls to end, as its child has no thread to finish them.
LIVE_MODELS: WeakSet[Any] = WeakSet()
_held: list[Any] = []


def _hold() -> None:
    for model in list(LIVE_MODELS):
        model._lock.acquire()
        _held.append(model._lock)


def _release() -> None:
    while _held:
        _held.pop().release()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release)
