"""Negatives for evaluation: other destinations for a source, and pairs from the past."""

from __future__ import annotations

import numpy as np
import pandas as pd

NO_NEGATIVE = -1


class Positives:
    """Which of `destinations` (sorted) each event's source meets at that event's time.

    Events with one source and one time form a group; groups are numbered in order of time.
    """

    def __init__(
        self,
        src: np.ndarray,
        dst: np.ndarray,
        time: np.ndarray,
        destinations: np.ndarray,
        undirected: bool = False,
    ) -> None:
        self.destinations = destinations
        events = len(time)
        tie = np.cumsum(np.diff(time, prepend=time[:1]) > 0)
        if undirected:
            src, dst, tie = np.append(src, dst), np.append(dst, src), np.tile(tie, 2)
        keys, group = np.unique(tie * (src.max(initial=0) + 1) + src, return_inverse=True)
        self.group = group[:events]

        count = len(destinations)
        column = np.searchsorted(destinations, dst).clip(max=count - 1)
        met = np.sort((group * count + column)[destinations[column] == dst])
        self._met = met[np.diff(met, prepend=-1) > 0]
        self._starts = np.searchsorted(self._met, np.arange(len(keys) + 1) * count)
        # For each met destination, how many free ones come before it in its group.
        rank = np.arange(len(self._met)) - self._starts[self._met // count]
        self._free_before = self._met - rank

    def draw_others(self, rows: slice | np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
        """For each event, k uniform draws from the destinations not met; -1 if there are none."""
        group, count = self.group[rows, None], len(self.destinations)
        start = self._starts[group]
        free = count - (self._starts[group + 1] - start)
        draw = rng.integers(np.maximum(free, 1), size=(len(group), k))
        draw.sort()  # Both the search below and a model then read memory in order.
        skipped = np.searchsorted(self._free_before, group * count + draw, side="right") - start
        return np.where(free > 0, self.destinations.take(draw + skipped, mode="clip"), NO_NEGATIVE)

    def others(self, groups: np.ndarray) -> np.ndarray:
        """A mask [groups, destinations] of those not met."""
        count = len(self.destinations)
        sizes = self._starts[groups + 1] - self._starts[groups]
        row = np.repeat(np.arange(len(groups)), sizes)
        entry = np.arange(len(row)) + (self._starts[groups] - (np.cumsum(sizes) - sizes))[row]
        mask = np.ones((len(groups), count), dtype=bool)
        mask[row, self._met[entry] % count] = False
        return mask


class PastPairs:
    """The distinct pairs of a stream, numbered in order of first appearance."""

    def __init__(
        self, src: np.ndarray, dst: np.ndarray, time: np.ndarray, undirected: bool = False
    ) -> None:
        self._src, self._dst, self._time = src, dst, time
        if undirected:
            src, dst = np.minimum(src, dst), np.maximum(src, dst)
        self._pair = pd.factorize(src * (dst.max() + 1) + dst)[0]
        self._first_row = np.flatnonzero(np.diff(np.maximum.accumulate(self._pair), prepend=-1))

    def repeats(self, rows: slice) -> np.ndarray:
        """Whether each event's pair has met at an earlier time."""
        return self._time[self._first_row[self._pair[rows]]] < self._time[rows]

    def draw(
        self, rows: slice, batch_size: int, rng: np.random.Generator, first_seen_from: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """A pair for each event of `rows`, or (-1, -1) where too few are left.

        Each batch draws without replacement from the pairs seen before its first time, absent up
        to its last time, and not seen before the row `first_seen_from`.
        """
        starts = np.arange(rows.start, rows.stop, batch_size)
        stops = np.minimum(starts + batch_size, rows.stop)
        firsts = np.searchsorted(self._time, self._time[starts], side="left")
        lasts = np.searchsorted(self._time, self._time[stops - 1], side="right")
        oldest = np.searchsorted(self._first_row, first_seen_from)
        pools = np.maximum(np.searchsorted(self._first_row, firsts) - oldest, 0)

        chosen = np.full(rows.stop - rows.start, NO_NEGATIVE)
        span = None
        for start, stop, first, last, pool in zip(starts, stops, firsts, lasts, pools, strict=True):
            if span != (first, last):  # The batches inside one large tie share this work.
                span = (first, last)
                present = np.unique(self._pair[first:last]) - oldest
                present = present[(present >= 0) & (present < pool)]
                free_before = present - np.arange(len(present))
            free = pool - len(present)
            draw = rng.choice(free, min(stop - start, free), replace=False)
            pairs = oldest + draw + np.searchsorted(free_before, draw, side="right")
            chosen[start - rows.start :][: len(pairs)] = self._first_row[pairs]
        src, dst = (
            np.where(chosen < 0, NO_NEGATIVE, end[chosen]) for end in (self._src, self._dst)
        )
        return src, dst


class PastPartners:
    """When each source first met each of its destinations."""

    def __init__(
        self, src: np.ndarray, dst: np.ndarray, time: np.ndarray, undirected: bool = False
    ) -> None:
        if undirected:
            src, dst, time = (
                np.stack((src, dst), 1).ravel(),
                np.stack((dst, src), 1).ravel(),
                time.repeat(2),
            )
        self._keys, first = np.unique(src << 32 | dst, return_index=True)
        self._since = time[first]

    def have_met(self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Whether each source [n] has met its `candidates` [n, c] strictly before `time` [n]."""
        if candidates.shape[1] > 64:  # A source's few partners are quicker to mark than to search.
            spans = self._keys.searchsorted(np.stack((src, src + 1), 1) << 32)
            met = np.empty(candidates.shape, bool)
            for row, (start, stop) in enumerate(spans):
                partners = self._keys[start:stop][self._since[start:stop] < time[row]] & 0xFFFFFFFF
                met[row] = np.isin(candidates[row], partners, kind="table")
            return met
        keys = src[:, None] << 32 | candidates
        places = self._keys.searchsorted(keys).clip(max=len(self._keys) - 1)
        return (self._keys[places] == keys) & (self._since[places] < time[:, None])
