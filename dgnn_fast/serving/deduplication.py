"""Tells which rows of a later file a run has already seen, in bounded memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dgnn_fast.data.hashing import mix
from dgnn_fast.data.stream import Stream
from dgnn_fast.data.values import category_name

REMEMBERED_EVENTS = 1 << 20
EVENTS_PER_BLOCK = 1 << 12
_VALUES_PER_PIECE = 1 << 20


def event_hashes(events: Stream, undirected: bool) -> np.ndarray:
    """A uint64 for each event, from its ends, time and encoded features."""
    width = events.features.shape[1]
    multipliers = mix(np.arange(1, width + 1, dtype=np.uint64)) | np.uint64(1)
    hashes = np.empty(len(events), np.uint64)
    step = max(1, _VALUES_PER_PIECE // (width + 1))
    for start in range(0, len(events), step):
        piece = events[start : start + step]
        src, dst = piece.src, piece.dst
        if undirected:
            src, dst = np.minimum(src, dst), np.maximum(src, dst)
        # Adding zero turns -0.0 into 0.0.
        mixed = mix(mix((src << 32 | dst).view(np.uint64)) + (piece.time + 0.0).view(np.uint64))
        if width:
            bits = (np.asarray(piece.features) + np.float32(0)).view(np.uint32)
            mixed = mix(mixed + bits.astype(np.uint64) @ multipliers)
        hashes[start : start + step] = mixed
    return hashes


def id_hashes(ids: list[Any]) -> np.ndarray:
    """As `Events.event_ids` has them for the same ids in a file."""
    words = np.array(list(map(category_name, ids)), object)
    return pd.util.hash_array(words, categorize=False) * (words != "")


class Arrivals(NamedTuple):
    """Events in order of arrival. An id is the hash of the user's, or 0 where there is none."""

    times: np.ndarray
    hashes: np.ndarray
    ids: np.ndarray
    numbers: np.ndarray  # Counted from the run's first event; -1 where that is not known.

    def rows(self, rows: slice | np.ndarray) -> Arrivals:
        return Arrivals(*(column[rows] for column in self))


class Match(NamedTuple):
    """For each row of a file."""

    seen: np.ndarray
    doubtful: np.ndarray  # Too old to tell one by one.
    numbers: np.ndarray  # Of the event that it repeats, or -1.


def pair_off(held: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The place in `held` of each asked key, or -1. A key's nth occurrence gets the nth place."""
    places, order = np.argsort(held, kind="stable"), np.argsort(asked, kind="stable")
    held, asked = held[places], asked[order]
    at = held.searchsorted(asked) + np.arange(len(asked)) - asked.searchsorted(asked)
    found, rows = np.full(len(asked), -1), at < held.searchsorted(asked, "right")
    found[order[rows]] = places[at[rows]]
    return found


class SeenEvents:
    """A hash for each recent event, and for older ones the sum of the hashes in a span of time."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        state = state or {}
        times, hashes = state.get("times", np.empty(0)), state.get("hashes", np.empty(0, np.uint64))
        ids = state.get("ids", np.zeros_like(hashes))
        # In parts, so that a fold copies only what it moves.
        self._parts = [Arrivals(times, hashes, ids, state.get("numbers", np.full(len(times), -1)))]
        self.count: int = state.get("count", 0)
        self._held = len(times)
        self._fold_at = REMEMBERED_EVENTS
        self._block_ends = state.get("block_ends", np.empty(0))
        self._block_sums = state.get("block_sums", np.empty(0, np.uint64))
        self._files: list[int] = list(state.get("files", ()))

    @property
    def total(self) -> int:
        """The sum of all hashes so far, modulo 2**64."""
        return int(np.append(self._block_sums, self.recent().hashes).sum())

    def add(
        self, time: np.ndarray, hashes: np.ndarray, ids: np.ndarray | None = None, keep: int = 0
    ) -> None:
        """The latest `REMEMBERED_EVENTS` stay one by one, or `keep` if that is more."""
        ids = np.zeros_like(hashes) if ids is None else ids
        self._parts.append(Arrivals(time, hashes, ids, self.count + np.arange(len(time))))
        self._held, self.count = self._held + len(time), self.count + len(time)
        if self._held > max(self._fold_at, keep + EVENTS_PER_BLOCK if keep else 0):
            self._fold(time[-1], max(REMEMBERED_EVENTS, keep))

    def add_file(self, total: int, ids: np.ndarray | None = None) -> None:
        """Remember a whole input by its hashes' sum, so that it is known however old it gets."""
        if (total := _with_ids(total, ids)) not in self._files:
            self._files.append(total)

    def is_first_file(self, hashes: np.ndarray) -> bool:
        return int(hashes.sum()) == self._files[0]

    def match(self, time: np.ndarray, hashes: np.ndarray, ids: np.ndarray | None = None) -> Match:
        """Where a row and an event both have ids, those decide; elsewhere their hashes do.

        Equal rows are counted: if two were seen and the file has three, one is new.
        """
        held, places = self.recent(), np.full(len(time), -1)
        named, free = np.zeros(len(time), bool), np.ones(len(held.times), bool)

        def pair(keys: np.ndarray, among: Any, asked: np.ndarray, rows: Any) -> None:
            among, rows = np.flatnonzero(among & free), np.flatnonzero(rows & (places < 0))
            found = pair_off(keys[among], asked[rows])
            places[rows[found >= 0]] = taken = among[found[found >= 0]]
            free[taken] = False

        if ids is not None and (named := ids != 0).any():
            # The events of one row with several destinations share its id.
            pair(held.ids + held.hashes, held.ids != 0, ids + hashes, named)
            pair(held.ids, held.ids != 0, ids, named)
            pair(held.hashes, held.ids == 0, hashes, named)
        pair(held.hashes, True, hashes, ~named)
        seen, numbers = places >= 0, np.append(held.numbers, -1)[places]
        if _with_ids(int(hashes.sum()), ids) in self._files:
            return Match(np.ones_like(seen), np.zeros_like(seen), numbers)

        sums = np.zeros_like(self._block_sums)
        old, blocks = self._add_to_blocks(sums, time, hashes)
        seen[old] = (sums == self._block_sums)[blocks]
        return Match(seen, old & ~seen, numbers)

    def recent(self) -> Arrivals:
        """All that is held, once the rest of a block's last tie and late events have joined it."""
        if len(self._parts) > 1:
            parts, self._parts = self._parts, []
            self._keep_unless_covered(_joined(parts))
        return self._parts[0]

    def state_dict(self) -> dict[str, Any]:
        blocks = {"block_ends": self._block_ends, "block_sums": self._block_sums}
        return {**self.recent()._asdict(), "count": self.count, **blocks, "files": self._files}

    def _fold(self, latest: float, keep: int) -> None:
        """Span the oldest events into blocks. The `latest` time stays out, as its tie may go on."""
        excess, parts = self._held - keep, []
        while excess:
            part = self._parts.pop(0)
            parts.append(part.rows(slice(excess)))
            if excess < len(part.times):
                self._parts.insert(0, part.rows(slice(excess, None)))
            excess -= len(parts[-1].times)
        oldest, last_end = _joined(parts), self._block_ends.max(initial=-np.inf)
        closed = np.sort(oldest.times[(last_end < oldest.times) & (oldest.times < latest)])
        ends = np.unique(closed[::-EVENTS_PER_BLOCK])
        self._block_ends = np.append(self._block_ends, ends)
        self._block_sums = np.append(self._block_sums, np.zeros(len(ends), np.uint64))
        self._keep_unless_covered(oldest)
        self._fold_at = self._held + max(EVENTS_PER_BLOCK, len(self._parts[0].times))

    def _keep_unless_covered(self, events: Arrivals) -> None:
        old, _ = self._add_to_blocks(self._block_sums, events.times, events.hashes)
        self._parts.insert(0, events.rows(~old))
        self._held = sum(len(part.times) for part in self._parts)

    def _add_to_blocks(
        self, sums: np.ndarray, time: np.ndarray, hashes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gives the mask of the rows that a block covers, and their blocks."""
        old = time <= self._block_ends.max(initial=-np.inf)
        blocks = np.searchsorted(self._block_ends, time[old])
        np.add.at(sums, blocks, hashes[old])
        return old, blocks


def _joined(parts: list[Arrivals]) -> Arrivals:
    return Arrivals(*map(np.concatenate, zip(*parts, strict=True)))


def _with_ids(total: int, ids: np.ndarray | None) -> int:
    return total if ids is None else (total + int(ids.sum())) % 2**64
