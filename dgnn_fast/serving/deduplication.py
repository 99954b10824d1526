"""Tells which rows of a later file a run has already seen, in bounded memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from dgnn_fast.data.hashing import mix
from dgnn_fast.data.stream import Stream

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


class SeenEvents:
    """A hash for each recent event, and for older ones the sum of the hashes in a span of time."""

    def __init__(self, state: dict[str, Any] | None = None) -> None:
        state = state or {}
        # Times and hashes in order of arrival, in parts, so that a fold copies only what it moves.
        self._parts = [
            (state.get("times", np.empty(0)), state.get("hashes", np.empty(0, np.uint64)))
        ]
        self._held = len(self._parts[0][0])
        self._fold_at = REMEMBERED_EVENTS
        self._block_ends = state.get("block_ends", np.empty(0))
        self._block_sums = state.get("block_sums", np.empty(0, np.uint64))
        self._files: list[int] = list(state.get("files", ()))

    @property
    def total(self) -> int:
        """The sum of all hashes so far, modulo 2**64."""
        return int(np.append(self._block_sums, self._recent()[1]).sum())

    def add(self, time: np.ndarray, hashes: np.ndarray) -> None:
        self._parts.append((time, hashes))
        self._held += len(time)
        if self._held > self._fold_at:
            self._fold(latest=time[-1])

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
        if int(hashes.sum()) in self._files:
            return np.ones(len(time), dtype=bool), np.zeros(len(time), dtype=bool)

        held = np.sort(self._recent()[1])
        order = np.argsort(hashes, kind="stable")
        asked = hashes[order]
        repeat = np.arange(len(asked)) - np.searchsorted(asked, asked)
        seen = np.empty(len(time), dtype=bool)
        seen[order] = repeat < np.searchsorted(held, asked, "right") - np.searchsorted(held, asked)

        sums = np.zeros_like(self._block_sums)
        old, blocks = self._add_to_blocks(sums, time, hashes)
        seen[old] = (sums == self._block_sums)[blocks]
        return seen, old & ~seen

    def state_dict(self) -> dict[str, Any]:
        times, hashes = self._recent()
        blocks = {"block_ends": self._block_ends, "block_sums": self._block_sums}
        return {"times": times, "hashes": hashes, **blocks, "files": self._files}

    def _recent(self) -> tuple[np.ndarray, np.ndarray]:
        """All that is held, once the rest of a block's last tie and late events have joined it."""
        parts, self._parts = self._parts, []
        self._keep_unless_covered(*map(np.concatenate, zip(*parts, strict=True)))
        return self._parts[0]

    def _fold(self, latest: float) -> None:
        """Span the oldest events into blocks. The `latest` time stays out, as its tie may go on."""
        excess, oldest = self._held - REMEMBERED_EVENTS, []
        while excess:
            time, hashes = self._parts.pop(0)
            oldest.append((time[:excess], hashes[:excess]))
            if excess < len(time):
                self._parts.insert(0, (time[excess:], hashes[excess:]))
            excess -= len(oldest[-1][0])
        time, hashes = map(np.concatenate, zip(*oldest, strict=True))
        last_end = self._block_ends.max(initial=-np.inf)
        closed = np.sort(time[(last_end < time) & (time < latest)])
        ends = np.unique(closed[::-EVENTS_PER_BLOCK])
        self._block_ends = np.append(self._block_ends, ends)
        self._block_sums = np.append(self._block_sums, np.zeros(len(ends), np.uint64))
        self._keep_unless_covered(time, hashes)
        self._fold_at = self._held + max(EVENTS_PER_BLOCK, len(self._parts[0][0]))

    def _keep_unless_covered(self, time: np.ndarray, hashes: np.ndarray) -> None:
        old, _ = self._add_to_blocks(self._block_sums, time, hashes)
        self._parts.insert(0, (time[~old], hashes[~old]))
        self._held = sum(len(time) for time, _ in self._parts)

    def _add_to_blocks(
        self, sums: np.ndarray, time: np.ndarray, hashes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gives the mask of the rows that a block covers, and their blocks."""
        old = time <= self._block_ends.max(initial=-np.inf)
        blocks = np.searchsorted(self._block_ends, time[old])
        np.add.at(sums, blocks, hashes[old])
        return old, blocks
