"""Everything that changes as a model takes in events, and the one way in for them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.base import Predictor, as_stream
from dgnn_fast.serving.journal import Journal
from dgnn_fast.serving.provenance import Provenance
from dgnn_fast.serving.recovery import EVENTS_PER_CHANGE, LIVE_MODELS, Backup
from dgnn_fast.serving.schema import SPARE_NODES, Schema
from dgnn_fast.serving.watermark import Watermark
from dgnn_fast.settings import LATE_POLICIES, Settings

EVENTS_PER_PIECE = 1 << 16  # A long call is taken in so many at a time, each whole or not at all.
_CHANGING = ("schema", "_watermark", "_journal", "_predictor", "_counts", "_room")

Method = TypeVar("Method", bound=Callable[..., Any])


def guarded(method: Method) -> Method:
    """Calls take turns, and each starts from a sound state, whatever became of the last."""

    @wraps(method)
    def call(self: LiveState, *arguments: Any, **keywords: Any) -> Any:
        with self._lock:
            if self._torn:
                self._recover()
            try:
                return method(self, *arguments, **keywords)
            except BaseException as error:  # Even a query may have been tidying the state.
                self._torn |= self._backup is not None and not isinstance(error, InputError)
                raise

    return cast(Method, call)


@dataclass(eq=False, repr=False)
class LiveState:
    """The base of `Model`, whose calls are divided among the files beside this one."""

    settings: Settings
    schema: Schema  # The run's reading options, ids and clock, for the readers' `like=`.
    _watermark: Watermark
    _journal: Journal
    _predictor: Predictor
    _counts: dict[str, int]
    provenance: Provenance

    def __post_init__(self) -> None:
        self._lock = threading.RLock()
        self._room = 0
        self._make_room()
        self._backup: Backup | None = None
        self._torn, self._recovers = False, True
        LIVE_MODELS.add(self)

    @property
    @guarded
    def nodes(self) -> np.ndarray:
        """Every known id, in order of first appearance."""
        return self.schema.ids.names()

    @property
    @guarded
    def sides(self) -> np.ndarray | None:
        """For a bipartite graph, "src" or "dst" for each of `nodes`."""
        ids = self.schema.ids
        return np.where(ids.is_destination(), "dst", "src") if ids.bipartite else None

    @property
    @guarded
    def last_time(self) -> int | float:
        """The newest time observed, as a number in the user's unit; dates as Unix seconds."""
        return self.schema.clock.number(self._watermark.newest)

    @property
    @guarded
    def now(self) -> int | float:
        """The data's next step: one usual gap, or the next snapshot, after the newest time."""
        return self._watermark.just_after(self._predictor.horizon)

    @property
    @guarded
    def counts(self) -> dict[str, int]:
        """`events` taken in, training included, and the `late_skipped` and `late_clamped`."""
        return dict(self._counts)

    @property
    def late(self) -> str:
        """What becomes of a time before `last_time`: `"error"`, `"skip"` or `"clamp"`.

        It holds where a call does not say. It can be set, and is saved with the model.
        """
        return self._late_policy(None)

    @late.setter
    def late(self, policy: str) -> None:
        self.settings = replace(self.settings, late=policy)

    @guarded
    def read(self, data: Any, **options: Any) -> Events:
        """Read later input as the training data was read. The model does not take it in.

        Args:
            data: `Events`, or anything that `read_events` takes.
            **options: Options of `read_events`.

        Returns:
            The events, in this model's node numbers.
        """
        return self.schema.read(data, **options)

    def _change(self, weight: int, change: Callable[..., Any], *arguments: Any) -> Any:
        """Make `change(self, *arguments)` whole or not at all. `weight` is its size, in events.

        It may be made again after an interruption, so nothing else may alter the arguments.
        """
        if not self._recovers:
            return change(self, *arguments)
        if (backup := self._backup) is None or backup.room < 0:
            backup = self._backup = Backup(self._as_run(), self._counts["events"])
        self._torn = True
        result = change(self, *arguments)
        backup.room -= weight + EVENTS_PER_CHANGE
        backup.log.append((change, arguments, self._counts["events"]))
        self._torn = False
        return result

    def _take_pieces(
        self, count: int, change: Callable[..., None], piece: Callable[[slice], Any], extra: int = 0
    ) -> None:
        """`_change` for each piece of so many events, in order of time."""
        first = self._counts["events"]
        try:
            for start in range(0, count, EVENTS_PER_PIECE):
                size = min(count - start, EVENTS_PER_PIECE)
                self._change(size + extra * (not start), change, *piece(slice(start, start + size)))
        except BaseException as error:
            taken = (self._backup.events if self._backup else first) - first
            error.add_note(
                f"The model is sound, and took in the first {taken:,} of {count:,} new events, in "
                "order of time. Give the same rows to update() to take in the rest."
            )
            raise

    def _recover(self) -> None:
        assert self._backup is not None
        sound = self._restored(self._backup.state())
        for change, arguments, _ in self._backup.log:
            change(sound, *arguments)
        vars(self).update({name: vars(sound)[name] for name in _CHANGING})
        self._torn = False

    def _as_run(self) -> Any:
        raise NotImplementedError

    def _restored(self, run: Any) -> LiveState:
        raise NotImplementedError

    def _make_room(self) -> None:
        if (needed := len(self.schema.ids) + SPARE_NODES) > self._room:
            self._predictor.grow(needed)
            self._room = needed

    def _take(
        self,
        src: list[Any],
        dst: list[Any],
        time: np.ndarray,
        features: np.ndarray,
        stated_time: np.ndarray,
        labels: Any,
        weights: Any,
        ids: Any,
    ) -> None:
        """Take in checked, sorted events. `stated_time` is from before any clamping."""
        events = Stream(*self.schema.add_pairs(src, dst), time, features)
        self._make_room()
        newest = events.time[-1]
        if self._watermark.anchor is not None:
            events = replace(events, time=self._watermark.model_time(events.time))
        self._predictor.take(events, labels, weights)
        self._record(events, stated_time, newest, ids)

    def _extend(self, events: Events, stated_time: np.ndarray) -> None:
        """`_take` for a file that was read like the run's own. Its new ids join the run's."""
        known, newest = len(self.schema.ids), events.time[-1]
        if events.num_nodes > known:
            self.schema.ids = events.ids.copy()
        self._make_room()
        events = self._in_model_time(events, self._watermark.model_time(events.time))
        self._predictor.extend(events, known)
        self._record(
            as_stream(events, self._predictor.edge_encoder), stated_time, newest, events.event_ids
        )

    def _in_model_time(self, events: Events, time: np.ndarray) -> Events:
        files = events.snapshot_times
        files = None if files is None else self._watermark.model_time(files)
        return replace(events, time=time, snapshot_times=files)

    def _hashes(self, events: Events) -> np.ndarray:
        return self._journal.hashes(as_stream(events, self._predictor.edge_encoder))

    def _late_policy(self, late: str | None) -> str:
        """A call's own, or else the run's."""
        if (late := late or self.settings.late or "error") not in LATE_POLICIES:
            raise InputError(f"--late must be one of {', '.join(LATE_POLICIES)}, not {late!r}")
        return late

    def _rewind(self, time: float) -> None:
        self._watermark.rewind(time)
        if (labels := self._predictor.labels) and labels.context:  # Its calendar is the user's.
            labels.context.clock_shift = self._watermark.model_time(time) - time

    def _record(self, events: Stream, stated_time: np.ndarray, newest: float, ids: Any) -> None:
        self._journal.add(events, stated_time, ids)
        self._watermark.newest = float(newest)
        self._counts["events"] += len(stated_time)

    def _count_late(self, late: str, count: int) -> None:
        self._counts["late_skipped" if late == "skip" else "late_clamped"] += count

    def _take_labels(self, numbers: np.ndarray, labels: np.ndarray) -> tuple[int, int]:
        return self._journal.relabel(numbers, labels)
