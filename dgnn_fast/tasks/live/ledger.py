"""Tells which rows of a later file a run has already seen, in bounded memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from dgnn_fast.tasks.stream.scorer import Stream

REMEMBERED_EVENTS = 1 << 20
EVENTS_PER_BLOCK = 1 << 12
_VALUES_PER_PIECE = 1 << 20


def event_hashes(events: Stream, undirected: bool) -> np.ndarray:
    """A uint64 for each event, from its ends, time and encoded features."""
    width = events.features.shape[1]
    multipliers = _mix(np.arange(1, width + 1, dtype=np.uint64)) | np.uint64(1)
    hashes = np.empty(len(events), np.uint64)
    step = max(1, _VALUES_PER_PIECE // (width + 1))
    for start in range(0, len(events), step):
        piece = events[start : start + step]
        src, dst = piece.src, piece.dst
        if undirected:
            src, dst = np.minimum(src, dst), np.maximum(src, dst)
        # Adding zero turns -0.0 into 0.0.
        mixed = _mix(_mix((src << 32 | dst).view(np.uint64)) + (piece.time + 0.0).view(np.uint64))
        if width:
            bits = (np.asarray(piece.features) + np.float32(0)).view(np.uint32)
            mixed = _mix(mixed + bits.astype(np.uint64) @ multipliers)
        hashes[start : start + step] = mixed
    return hashes


def _mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)


class Ledger:
    """A hash for each recent event, and for older ones the sum of the hashes in a span of time."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        state = state or {}
        self._times = [state.get("times", np.empty(0))]
        self._hashes = [state.get("hashes", np.empty(0, np.uint64))]
        self._held = len(self._times[0])
        self._fold_at = 2 * max(REMEMBERED_EVENTS, self._held)
        self._block_ends = state.get("block_ends", np.empty(0))
        self._block_sums = state.get("block_sums", np.empty(0, np.uint64))
        self._files: list[int] = list(state.get("files", ()))

    def add(self, time: np.ndarray, hashes: np.ndarray) -> None:
        self._times.append(time)
        self._hashes.append(hashes)
        self._held += len(time)
        if self._held > self._fold_at:
            self._fold()

    @property
    def total(self) -> int:
        """The sum of all hashes so far, modulo 2**64."""
        return int(np.concatenate([self._block_sums, *self._hashes]).sum())

    def add_file(self, total: int) -> None:
        """Remember a whole input by its hashes' sum, so that it is known however old it gets."""
        if total not in self._files:
            self._files.append(total)

    def is_first_file(self, hashes: np.ndarray) -> bool:
        return int(hashes.sum()) == self._files[0]

    def match(self, time: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the rows seen before, and of those too old to tell one by one.

        A row that occurs more often than it was seen is new from the surplus on.
        """
        doubtful = np.zeros(len(time), dtype=bool)
        if int(hashes.sum()) in self._files:
            return ~doubtful, doubtful

        held = np.sort(np.concatenate(self._hashes))
        order = np.argsort(hashes, kind="stable")
        asked = hashes[order]
        repeat = np.arange(len(asked)) - np.searchsorted(asked, asked)
        seen = np.empty(len(time), dtype=bool)
        seen[order] = repeat < np.searchsorted(held, asked, "right") - np.searchsorted(held, asked)

        block = np.searchsorted(self._block_ends, time)
        old = block < len(self._block_ends)
        sums = np.zeros_like(self._block_sums)
        np.add.at(sums, block[old], hashes[old])
        self._fill_blocks()
        seen[old] = (sums == self._block_sums)[block[old]]
        doubtful[old] = ~seen[old]
        return seen, doubtful

    def state_dict(self) -> dict[str, Any]:
        return {
            "times": np.concatenate(self._times),
            "hashes": np.concatenate(self._hashes),
            "block_ends": self._block_ends,
            "block_sums": self._block_sums,
            "files": self._files,
        }

    def _fold(self) -> None:
        """Move all but the latest events into blocks, which never split a time."""
        time = np.sort(np.concatenate(self._times))
        older = time[: np.searchsorted(time, time[-REMEMBERED_EVENTS])]
        ends = np.union1d(older[EVENTS_PER_BLOCK::EVENTS_PER_BLOCK], older[-1:])
        ends = ends[ends > self._block_ends.max(initial=-np.inf)]
        self._block_ends = np.append(self._block_ends, ends)
        self._block_sums = np.append(self._block_sums, np.zeros(len(ends), np.uint64))
        self._fill_blocks()
        self._fold_at = 2 * max(REMEMBERED_EVENTS, self._held)

    def _fill_blocks(self) -> None:
        """Move each event whose time a block covers into that block."""
        time, hashes = np.concatenate(self._times), np.concatenate(self._hashes)
        block = np.searchsorted(self._block_ends, time)
        old = block < len(self._block_ends)
        np.add.at(self._block_sums, block[old], hashes[old])
        self._times, self._hashes = [time[~old]], [hashes[~old]]
        self._held = len(self._times[0])
