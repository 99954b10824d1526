"""Tables by node or pair, read together with the entries that wait to be folded into them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# Folding costs about the same for one entry as for this many.
FOLDED_AT_ONCE = 128
_NEVER = -1e300  # Finite, so that a rate of zero times its age is zero.
_FAINTEST = -60.0  # Of an exponent. It keeps clear of denormal numbers, which are slow.


class Backlog:
    """Columns that grow at the end and are dropped at the front, at a constant cost a row."""

    def __init__(self, *columns: np.ndarray) -> None:
        self._columns = [np.array(column) for column in columns]
        self._start, self._stop = 0, len(columns[0])

    def __len__(self) -> int:
        return self._stop - self._start

    def columns(self, start: int = 0, stop: int | None = None) -> list[np.ndarray]:
        """Views, which may be written to."""
        rows = slice(self._start + start, self._stop if stop is None else self._start + stop)
        return [column[rows] for column in self._columns]

    def append(self, *columns: np.ndarray) -> None:
        count, held = len(columns[0]), len(self)
        if self._stop + count > len(self._columns[0]):
            room = count + held // 4 + FOLDED_AT_ONCE
            self._columns = [
                np.concatenate((old, np.empty((room, *old.shape[1:]), old.dtype)))
                for old in self.columns()
            ]
            self._start, self._stop = 0, held
        for column, values in zip(self._columns, columns, strict=True):
            column[self._stop : self._stop + count] = values
        self._stop += count

    def drop(self, count: int) -> None:
        self._start += min(max(count, 0), len(self))


class Matches:
    """For the rows `asked` [n, k], the waiting entries of each among the first `visible` [n].

    `entries` lists those that any query needs, by row and then by age. `last` [n, k] is a place in
    it, or -1.
    """

    def __init__(self, rows: np.ndarray, asked: np.ndarray, visible: np.ndarray) -> None:
        (wanted := asked.flatten()).sort()
        (self.entries,) = (wanted.take(wanted.searchsorted(rows), mode="clip") == rows).nonzero()
        if len(self.entries):
            stride = len(rows) + 1
            keys = np.sort(rows[self.entries] * stride + self.entries)
            self.rows, self.entries = np.divmod(keys, stride)
            last = keys.searchsorted(asked * stride + visible[:, None]) - 1
            self.last = np.where(self.rows[last] == asked, last, -1)

    def __bool__(self) -> bool:
        return len(self.entries) > 0

    def latest(self, values: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """For each asked row, the one of `values` [entries] at its last match."""
        return np.where(self.last < 0, otherwise, values[self.last])


@dataclass
class DecayedSums:
    """For each row, sums of vectors that fade at several rates. Entries may come in any order."""

    rates: np.ndarray  # The first is 0: a plain sum.
    sums: np.ndarray  # [rows, rates, width], as of each row's stamp.
    stamps: np.ndarray  # The time of each row's newest entry.

    @classmethod
    def empty(cls, time_scales: list[float], width: int) -> DecayedSums:
        rates = np.array([0, *(1 / scale for scale in time_scales)], np.float64)
        return cls(rates, np.zeros((0, len(rates), width)), np.zeros(0))

    def grow(self, rows: int) -> None:
        if (have := len(self.stamps)) < rows:
            extra = max(rows - have, have // 4)
            self.sums = np.pad(self.sums, ((0, extra), (0, 0), (0, 0)))
            self.stamps = np.pad(self.stamps, (0, extra), constant_values=_NEVER)

    def reset(self) -> None:
        self.sums.fill(0)
        self.stamps.fill(_NEVER)

    def fading(self, age: np.ndarray) -> np.ndarray:
        """[..., rates, 1]: what is left of a sum after this long."""
        return np.exp(np.maximum(age[..., None] * -self.rates, _FAINTEST))[..., None]

    def add(self, rows: np.ndarray, time: np.ndarray, values: np.ndarray) -> None:
        order = np.argsort(rows, kind="stable")
        touched, starts, sizes = np.unique(rows[order], return_index=True, return_counts=True)
        stamps = np.maximum(self.stamps[touched], np.maximum.reduceat(time[order], starts))
        added = values[order, None] * self.fading(stamps.repeat(sizes) - time[order])
        kept = self.sums[touched] * self.fading(stamps - self.stamps[touched])
        self.sums[touched], self.stamps[touched] = kept + np.add.reduceat(added, starts), stamps

    def read(self, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sums [n, k, rates, width] of the rows `asked`, and their stamps."""
        return self.sums[asked], self.stamps[asked]

    def read_with(
        self, asked: np.ndarray, matches: Matches, time: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `read` would be after adding the matching entries, which are no older than any row."""
        rows, step = matches.rows, 1
        running = values[:, None].repeat(len(self.rates), axis=1).astype(np.float64, copy=False)
        # A scan by doubling: each pass gives an entry twice as many of its row's earlier ones.
        while len(early := (rows[step:] == rows[:-step]).nonzero()[0]):
            running[early + step] += running[early] * self.fading(time[early + step] - time[early])
            step *= 2
        sums, before = self.read(asked)
        stamps, found = matches.latest(time, before), matches.last >= 0
        sums *= self.fading(stamps - before)
        sums[found] += running[matches.last[found]]
        return sums, stamps


def role_rows(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """[n, 2]. Row 2n of a table is for what node n sent, and row 2n + 1 for what it received."""
    rows = np.empty((len(src), 2), np.int64)
    rows[:, 0], rows[:, 1] = 2 * src, 2 * dst + 1
    return rows
