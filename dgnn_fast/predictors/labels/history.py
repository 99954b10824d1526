"""Earlier labels as inputs, each from the moment that it becomes known."""

from __future__ import annotations

from collections import deque
from itertools import takewhile
from typing import Any

import numpy as np

from dgnn_fast.data.hashing import GOLDEN
from dgnn_fast.data.stream import Stream

_LABEL = np.dtype([("src", "i8"), ("dst", "i8"), ("label", "i8"), ("known_at", "f8")])
_TABLES = ("counts", "latest", "pair_keys", "pair_labels")


class LabelHistory:
    """The labels that each node has sent and received, and each pair's latest.

    The label of an event at time t is seen by queries strictly after t + `delay`. Pairs share a
    table of `pair_slots` entries, in which a newer pair may displace an older one.
    """

    def __init__(self, num_nodes: int, num_classes: int, delay: float, pair_slots: int) -> None:
        self.delay, self.num_classes = delay, num_classes
        # Row 2n is for what node n sent, row 2n + 1 for what it received.
        self.counts = np.zeros((2 * num_nodes, num_classes), dtype=np.int32)
        self.latest = np.full(2 * num_nodes, -1, dtype=np.int16)
        self.pair_keys = np.full(pair_slots, -1, dtype=np.int64)
        self.pair_labels = np.full(pair_slots, -1, dtype=np.int16)
        self._waiting: deque[np.ndarray] = deque()

    def reset(self) -> None:
        self._waiting.clear()
        for name in _TABLES:
            getattr(self, name).fill(0 if name == "counts" else -1)

    def grow(self, num_nodes: int) -> None:
        if 2 * num_nodes > len(self.latest):
            extra = max(2 * num_nodes - len(self.latest), len(self.latest) // 4)
            self.counts = np.pad(self.counts, ((0, extra), (0, 0)))
            self.latest = np.pad(self.latest, (0, extra), constant_values=-1)

    def add(self, events: Stream, labels: np.ndarray) -> None:
        """Queue labels; -1 is none."""
        known = labels >= 0
        columns = [events.src, events.dst, labels, events.time + self.delay]
        if known.any():
            self._waiting.append(_records([column[known] for column in columns]))

    def settle(self, now: float) -> None:
        """Fold in the labels that every query from `now` on sees."""
        while self._waiting and self._waiting[0]["known_at"][0] < now:
            block = self._waiting.popleft()
            due, later = np.split(block, [np.searchsorted(block["known_at"], now)])
            if len(later):
                self._waiting.appendleft(later)
            for rows in (2 * due["src"], 2 * due["dst"] + 1):
                np.add.at(self.counts, (rows, due["label"]), 1)
                last = _last_of_each(rows)
                self.latest[rows[last]] = due["label"][last]
            keys, slots = self._pairs(due["src"], due["dst"])
            last = _last_of_each(slots)
            self.pair_keys[slots[last]] = keys[last]
            self.pair_labels[slots[last]] = due["label"][last]

    def features(self, src: np.ndarray, dst: np.ndarray, time: np.ndarray) -> np.ndarray:
        """[n, 14 * classes]. Changes nothing.

        For what each end sent and received: log counts, shares and the latest label. Then the
        latest label of the pair, in each direction.
        """
        newest = time.max(initial=-np.inf)
        blocks = takewhile(lambda block: block["known_at"][0] < newest, self._waiting)
        due = np.concatenate([np.empty(0, _LABEL), *blocks])
        visible = np.searchsorted(due["known_at"], time)[:, None]
        ends, classes = np.column_stack([src, dst]), np.arange(self.num_classes)
        # The last entry answers the index -1, which stands for "none".
        due_labels = np.append(due["label"], -1)

        parts = []
        for role, column in enumerate(("src", "dst")):
            rows = 2 * ends + role
            by_class = _Lookup(due[column] * self.num_classes + due["label"])
            wanted = ends[..., None] * self.num_classes + classes
            counts = self.counts[rows] + by_class.count(wanted, visible[..., None])
            found = _Lookup(due[column]).last(ends, visible)
            latest = np.where(found < 0, self.latest[rows], due_labels[found])
            shares = counts / (counts.sum(axis=-1, keepdims=True) + 1)
            parts += [np.log1p(counts), shares, latest[..., None] == classes]

        keys, slots = self._pairs(ends, ends[:, ::-1])
        due_keys, due_slots = self._pairs(due["src"], due["dst"])
        found = _Lookup(due_slots).last(slots, visible)
        holder = np.where(found < 0, self.pair_keys[slots], np.append(due_keys, -1)[found])
        latest = np.where(found < 0, self.pair_labels[slots], due_labels[found])
        parts.append(np.where(holder == keys, latest, -1)[..., None] == classes)
        flat = [part.reshape(len(time), 2 * self.num_classes) for part in parts]
        return np.concatenate(flat, axis=1, dtype=np.float32)

    def state_dict(self) -> dict[str, Any]:
        waiting = np.concatenate([np.empty(0, _LABEL), *self._waiting])
        return {
            "delay": self.delay,
            "waiting": [waiting[name].copy() for name in _LABEL.names or ()],
            **{name: getattr(self, name) for name in _TABLES},
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> LabelHistory:
        history = cls(0, state["counts"].shape[1], state["delay"], 0)
        for name in _TABLES:
            setattr(history, name, np.asarray(state[name]).copy())
        if len(state["waiting"][0]):
            history._waiting.append(_records(state["waiting"]))
        return history

    def _pairs(self, src: np.ndarray, dst: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys = (src << 32) | dst
        slots = ((keys.astype(np.uint64) * GOLDEN) >> np.uint64(32)).astype(np.int64)
        return keys, slots % len(self.pair_keys)


class _Lookup:
    """Finds a key among the first `before` entries of a list of keys."""

    def __init__(self, keys: np.ndarray) -> None:
        self._stride = len(keys) + 1
        self._sorted = np.append(-1, np.sort(keys * self._stride + np.arange(len(keys))))

    def count(self, keys: np.ndarray, before: np.ndarray) -> np.ndarray:
        start = keys * self._stride
        return np.searchsorted(self._sorted, start + before) - np.searchsorted(self._sorted, start)

    def last(self, keys: np.ndarray, before: np.ndarray) -> np.ndarray:
        """The index of the last match, or -1."""
        start = keys * self._stride
        return np.maximum(
            self._sorted[np.searchsorted(self._sorted, start + before) - 1] - start, -1
        )


def _last_of_each(keys: np.ndarray) -> np.ndarray:
    return len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]


def _records(columns: list[np.ndarray]) -> np.ndarray:
    records = np.empty(len(columns[0]), _LABEL)
    for name, column in zip(_LABEL.names or (), columns, strict=True):
        records[name] = column
    return records
