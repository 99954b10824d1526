"""Earlier labels as inputs, each from the moment that it becomes known."""

from __future__ import annotations

from typing import Any

import numpy as np

from dgnn_fast.data.hashing import GOLDEN
from dgnn_fast.data.stream import Stream
from dgnn_fast.predictors.labels.tables import (
    FOLDED_AT_ONCE,
    Backlog,
    DecayedSums,
    Matches,
    role_rows,
)

MAX_CLASSES = 256
RELABELLED_EVENTS = 1 << 20
MOST_CLASSES_WITH_TRENDS = 16
_ENTRIES_PER_FOLD = 1 << 15
_OLDEST = 1e4  # In the shortest time scale. It also stands for never.
_FAINTEST_COUNT = 1e-4
_TABLES = ("latest", "pair_keys", "pair_latest")


class LabelHistory:
    """The labels that each node has sent and received, and each pair's latest.

    The label of an event at time t is seen by queries strictly after t + `delay`. Pairs share a
    table, in which a newer pair may displace an older one. A log holds the events whose labels are
    not yet due, and `RELABELLED_EVENTS` before them: any of these can still be given a label.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self.delay: float = state["delay"]
        self.counts = DecayedSums(**state["counts"])
        # A latest label is held as `event number * MAX_CLASSES + label`, or -1.
        self.latest, self.pair_keys, self.pair_latest = (state[name] for name in _TABLES)
        self.log = Backlog(*state["log"])  # src, dst, label, and when that is known.
        self._folded: int = state["folded"]  # How many of the log's events the tables hold.
        self._first: int = state["first"]  # The number of the log's first event.
        self.num_classes = self.counts.sums.shape[2]

    @classmethod
    def empty(
        cls, num_classes: int, delay: float, time_scales: list[float], pair_slots: int
    ) -> LabelHistory:
        scales = time_scales if num_classes <= MOST_CLASSES_WITH_TRENDS else []
        sizes = zip(_TABLES, (0, pair_slots, pair_slots), strict=True)
        return cls(
            {name: np.full(size, -1) for name, size in sizes}
            | {"delay": delay, "counts": vars(DecayedSums.empty(scales, num_classes))}
            | {"log": [np.empty(0, kind) for kind in ("i4", "i4", "i2", "f8")]}
            | {"folded": 0, "first": 0}
        )

    def state_dict(self) -> dict[str, Any]:
        tables = {name: getattr(self, name) for name in _TABLES}
        log = {"log": self.log.columns(), "folded": self._folded, "first": self._first}
        return {"delay": self.delay, "counts": dict(vars(self.counts)), **tables, **log}

    def reset(self) -> None:
        self.counts.reset()
        self.log.drop(len(self.log))
        self._folded = self._first = 0
        for name in _TABLES:
            getattr(self, name).fill(-1)

    def grow(self, num_nodes: int) -> None:
        self.counts.grow(2 * num_nodes)
        if extra := len(self.counts.stamps) - len(self.latest):
            self.latest = np.pad(self.latest, (0, extra), constant_values=-1)

    def add(self, events: Stream, labels: np.ndarray | None, now: float) -> None:
        """Log events, with -1 for no label. No later query is before `now`."""
        given: Any = -1 if labels is None else labels
        self.log.append(events.src, events.dst, given, events.time + self.delay)
        due = int(self.log.columns()[3].searchsorted(now))
        if due - self._folded >= FOLDED_AT_ONCE:
            for start in range(self._folded, due, _ENTRIES_PER_FOLD):
                self._fold(np.arange(start, min(due, start + _ENTRIES_PER_FOLD)), -1)
            self.log.drop(dropped := max(0, due - RELABELLED_EVENTS))
            self._folded, self._first = due - dropped, self._first + dropped

    def relabel(self, places: np.ndarray, labels: np.ndarray) -> int:
        """Give labels to distinct events of the log, and count those that are news."""
        held = self.log.columns()[2]
        news = np.flatnonzero((labels >= 0) & (labels != held[places]))
        news = news[np.argsort(places[news])]
        places, before = places[news], held[places[news]]
        held[places] = labels[news]
        self._fold(places[places < self._folded], before[places < self._folded])
        return len(places)

    def inputs(self, src: np.ndarray, dst: np.ndarray, time: np.ndarray) -> dict[str, np.ndarray]:
        """What is known at each `time`. Changes nothing. `names.py` describes the columns."""
        count, classes = len(time), np.arange(self.num_classes)
        visible = self.log.columns(self._folded)[3].searchsorted(time)
        due = self.log.columns(self._folded, self._folded + visible.max(initial=0))
        labelled = np.flatnonzero(due[2] >= 0)
        due_src, due_dst, due_labels, known_at = (column[labelled] for column in due)
        visible = labelled.searchsorted(visible)

        ends = np.array((src, dst)).T
        rows = np.concatenate((2 * ends, 2 * ends + 1), axis=1)
        latest = _label_of(self.latest[rows])
        if matches := Matches(role_rows(due_src, due_dst).ravel(), rows, 2 * visible):
            labels, times = due_labels[matches.entries // 2], known_at[matches.entries // 2]
            sums, stamps = self.counts.read_with(rows, matches, times, labels[:, None] == classes)
            latest = matches.latest(labels, latest)
        else:
            sums, stamps = self.counts.read(rows)

        keys, slots = self._pairs(ends, ends[:, ::-1])
        holder, of_pair = self.pair_keys[slots], _label_of(self.pair_latest[slots])
        due_keys, due_slots = self._pairs(due_src, due_dst)
        if matches := Matches(due_slots, slots, visible):
            holder = matches.latest(due_keys[matches.entries], holder)
            of_pair = matches.latest(due_labels[matches.entries], of_pair)

        age, totals = time[:, None] - stamps, sums.sum(axis=-1, keepdims=True)
        counts, shares = np.log1p(sums[:, :, 0]), sums[:, :, 0] / (totals[:, :, 0] + 1)
        by_role = np.array((counts, shares, latest[..., None] == classes))
        by_role = by_role.reshape(3, count, 2, -1).transpose(1, 2, 0, 3)
        parts = {
            "labels of the ends": by_role,
            "labels of the pair": np.where(holder == keys, of_pair, -1)[..., None] == classes,
        }
        if len(rates := self.counts.rates) > 1:
            # The logarithm of a faded count also tells how long ago a class last occurred.
            faded = (sums * self.counts.fading(age))[:, :, 1:]
            parts["recent label counts"] = np.log(faded + _FAINTEST_COUNT)
            # A share is taken as of the latest label, so it does not fade.
            parts["recent label shares"] = sums[:, :, 1:, 1:] / np.maximum(totals[:, :, 1:], 1)
            parts["label ages"] = np.log1p(np.minimum(age * rates[1], _OLDEST))
        return {name: part.reshape(count, -1) for name, part in parts.items()}

    def _fold(self, places: np.ndarray, replaced: np.ndarray | int) -> None:
        """Put these events' labels into the tables, in place of those that they had."""
        src, dst, labels, known_at = (column[places] for column in self.log.columns())
        classes = np.arange(self.num_classes)
        change = (labels[:, None] == classes) * 1.0 - (np.reshape(replaced, (-1, 1)) == classes)
        if not len(kept := np.flatnonzero(labels >= 0)):
            return
        rows = role_rows(src[kept], dst[kept]).ravel()
        self.counts.add(rows, known_at[kept].repeat(2), change[kept].repeat(2, axis=0))
        numbered = (self._first + places[kept]) * MAX_CLASSES + labels[kept]
        _keep_newest(self.latest, rows, numbered.repeat(2))
        keys, slots = self._pairs(src[kept], dst[kept])
        written = _keep_newest(self.pair_latest, slots, numbered)
        self.pair_keys[slots[written]] = keys[written]

    def _pairs(self, src: np.ndarray, dst: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys = (src.astype(np.int64) << 32) | dst
        slots = ((keys.view(np.uint64) * GOLDEN) >> np.uint64(32)).view(np.int64)
        return keys, slots % len(self.pair_keys)


def _label_of(numbered: np.ndarray) -> np.ndarray:
    return np.fmod(numbered, MAX_CLASSES)  # Unlike %, it keeps -1.


def _keep_newest(table: np.ndarray, rows: np.ndarray, numbered: np.ndarray) -> np.ndarray:
    """Write each row's last entry unless the row holds a later event's; give those written."""
    last = len(rows) - 1 - np.unique(rows[::-1], return_index=True)[1]
    last = last[numbered[last] // MAX_CLASSES >= table[rows[last]] // MAX_CLASSES]
    table[rows[last]] = numbered[last]
    return last
