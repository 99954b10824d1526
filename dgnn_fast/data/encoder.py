"""Raw features to the float32 rows that models take, by statistics of the training rows alone."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from dgnn_fast.data.features import FeatureTable, list_names
from dgnn_fast.data.values import clean_text
from dgnn_fast.errors import InputError

MAX_LEVELS = 32
_CLIP = 10.0  # Deviations. One wild value must not swamp a node's memory.
_HEAVY_TAIL = 8.0  # Deviations. A column that reaches further is compressed first.
_EAGER_BYTES = 64 << 20


@dataclass
class FeatureEncoder:
    """Turns raw features into float32 inputs for a network. Make one with `fit`.

    It gives standardised numbers, a flag for each column that had gaps, then one-hot categories. A
    gap becomes the mean. A category has a slot for each of its 32 commonest training values, and
    one for all others. A column that never varied in training is left out. Numbers are clipped at
    10 deviations, and go through `asinh` first if a training value lies beyond 8.

    Examples:
        >>> table = {"src": [1, 2], "dst": [2, 3], "time": [5, 6], "amount": [10.0, 30.0]}
        >>> encoder = dgnn_fast.data.FeatureEncoder.fit(dgnn_fast.read_events(table).features)
        >>> encoder.transform({"amount": [20.0, 30.0]}).tolist()
        [[0.0], [1.0]]
    """

    names: tuple[str, ...]
    levels: dict[str, list[str]]
    kept: np.ndarray  # Places among the numeric columns, as are `flagged`.
    flagged: np.ndarray
    heavy: np.ndarray  # Places among the kept columns, read as asinh((x - median) / spread).
    median: np.ndarray
    spread: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    decimal: str | None = None

    def __post_init__(self) -> None:
        self.names = tuple(self.names)
        for name in ("kept", "flagged", "heavy"):
            setattr(self, name, np.asarray(getattr(self, name), dtype=np.int64))
        for name in ("median", "spread", "mean", "deviation"):
            setattr(self, name, np.asarray(getattr(self, name), dtype=np.float64))
        self._slots = {
            name: {clean_text(level).casefold(): slot for slot, level in enumerate(levels)}
            for name, levels in self.levels.items()
        }
        one_hot = sum(len(levels) + 1 for levels in self.levels.values() if levels)
        self.dim = len(self.kept) + len(self.flagged) + one_hot

    @classmethod
    def fit(cls, raw: FeatureTable) -> FeatureEncoder:
        """Learn each column's statistics.

        Args:
            raw: The training rows alone, such as `events.features[:1000]`.

        Returns:
            The encoder.
        """
        numbers = _Moments(raw.numbers.shape[1])
        counts = [np.zeros(len(levels) + 1, np.int64) for levels in raw.levels.values()]
        for block in raw.blocks() if raw.names else ():
            values, codes = block.load()
            numbers.add(values)
            for count, column in zip(counts, codes.T, strict=True):
                count += np.bincount(column + 1, minlength=len(count))
        levels = {
            name: _commonest(["", *names], count)
            for (name, names), count in zip(raw.levels.items(), counts, strict=True)
        }
        kept = np.flatnonzero(numbers.high > numbers.low)
        flagged = np.flatnonzero((numbers.count > 0) & (numbers.count < len(raw)))
        mean, deviation = numbers.mean[kept], numbers.deviation[kept]
        reach = np.maximum(numbers.high[kept] - mean, mean - numbers.low[kept])
        heavy = np.flatnonzero(reach > _HEAVY_TAIL * deviation)
        median, spread = _middle(raw, kept[heavy], deviation[heavy])
        if len(heavy):
            compressed = _Moments(len(heavy))
            for block in raw.blocks():
                compressed.add(np.arcsinh((block.load()[0][:, kept[heavy]] - median) / spread))
            mean[heavy], deviation[heavy] = compressed.mean, compressed.deviation
        return cls(
            raw.names, levels, kept, flagged, heavy, median, spread, mean, deviation, raw.decimal
        )

    def transform(self, raw: Any, count: int | None = None) -> np.ndarray:
        """Encode raw features.

        Args:
            raw: `Events.features`, a row, rows, a mapping of columns or a DataFrame.
            count: The number of rows wanted. One row then stands for that many, None is rows of
                gaps, and any other number of rows is an error.

        Returns:
            The encoded rows, float32 `[n, dim]`.
        """
        if raw is None:
            if not self.dim:
                return np.empty((count or 0, 0), np.float32)
            raw, count = [None] * len(self.names), count or 0
        if not isinstance(raw, FeatureTable):
            if not self.names:
                if np.size(raw):
                    raise InputError("features were given, but the model was trained without any")
                return self.transform(None, count)
            raw = FeatureTable.from_values(raw, self.names, self.levels, self.decimal)
        self._check(raw)
        if count is not None and len(raw) not in (1, count):
            raise InputError(f"features: got {len(raw)} rows for {count} events")
        encoded = np.zeros((len(raw), self.dim), np.float32)
        start = 0
        for block in raw.blocks() if self.dim else ():
            self._encode(block, encoded[start : start + len(block)])
            start += len(block)
        return encoded if count in (None, len(raw)) else encoded.repeat(count or 0, axis=0)

    def view(self, raw: FeatureTable) -> Any:
        """Encoded rows: an array where that is small, else a view that encodes on demand."""
        if len(raw) * self.dim * 4 <= _EAGER_BYTES:
            return self.transform(raw)
        self._check(raw)
        return EncodedRows(self, raw)

    def state_dict(self) -> dict[str, Any]:
        """JSON values only."""
        state = {item.name: getattr(self, item.name) for item in fields(self)}
        state = {key: value for key, value in state.items() if value is not None}
        arrays = {key: value.tolist() for key, value in state.items() if hasattr(value, "tolist")}
        return state | arrays | {"names": list(self.names)}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> FeatureEncoder:
        # A store may sort keys, but the slots follow the order of the columns.
        levels = {name: state["levels"][name] for name in state["names"] if name in state["levels"]}
        state = state | {"levels": levels}
        return cls(**state)

    def _check(self, raw: FeatureTable) -> None:
        if raw.names != self.names or raw.levels.keys() != self.levels.keys():
            raise InputError(
                f"the model was trained on the features [{list_names(self.names)}], but got "
                f"[{list_names(raw.names)}], or numbers in place of categories"
            )

    def _encode(self, raw: FeatureTable, out: np.ndarray) -> None:
        numbers, codes = raw.load()
        start = len(self.kept) + len(self.flagged)
        if len(self.flagged):
            out[:, len(self.kept) : start] = np.isnan(numbers[:, self.flagged])
        values = numbers if len(self.kept) == numbers.shape[1] else numbers[:, self.kept]
        if len(self.heavy):
            values[:, self.heavy] = np.arcsinh((values[:, self.heavy] - self.median) / self.spread)
        values -= self.mean
        values /= self.deviation
        values[np.isnan(values)] = 0
        out[:, : len(self.kept)] = values.clip(-_CLIP, _CLIP, out=values)
        for (name, slots), column in zip(self._slots.items(), codes.T, strict=True):
            if slots:
                # Only the values present are looked up: a table may have a million levels.
                present, inverse = np.unique(column, return_inverse=True)
                names = [raw.levels[name][code] if code >= 0 else "" for code in present.tolist()]
                other = len(self.levels[name])
                chosen = np.array([slots.get(level.casefold(), other) for level in names])
                out[np.arange(len(out)), start + chosen[inverse]] = 1
                start += other + 1


@dataclass(frozen=True)
class EncodedRows:
    """Rows of a raw table, encoded only when they are turned into an array."""

    encoder: FeatureEncoder
    raw: FeatureTable

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.raw), self.encoder.dim

    def __len__(self) -> int:
        return len(self.raw)

    def __getitem__(self, rows: slice | np.ndarray) -> EncodedRows:
        return EncodedRows(self.encoder, self.raw[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.encoder.transform(self.raw).astype(dtype or np.float32, copy=False)


class _Moments:
    """Count, range, mean and deviation of each column, gaps aside, merged block by block."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self._squares = np.zeros((3, width))
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)

    def add(self, values: np.ndarray) -> None:
        values = values.clip(-1e140, 1e140)  # So that squares stay finite.
        self.low = np.fmin(self.low, np.fmin.reduce(values))
        self.high = np.fmax(self.high, np.fmax.reduce(values))
        known = ~np.isnan(values)
        count = known.sum(axis=0)
        mean = values.sum(axis=0, where=known) / np.maximum(count, 1)
        shift, share = mean - self.mean, count / np.maximum(self.count + count, 1)
        self._squares += np.square(values - mean).sum(axis=0, where=known)
        self._squares += shift**2 * self.count * share
        self.mean += shift * share
        self.count += count

    @property
    def deviation(self) -> np.ndarray:
        return np.maximum(np.sqrt(self._squares / np.maximum(self.count, 1)), 1e-150)


def _middle(
    raw: FeatureTable, columns: np.ndarray, fallback: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and its typical distance from it, on evenly spaced rows."""
    median, spread = np.zeros(len(columns)), fallback.copy()
    if len(columns):
        sample = raw[:: max(1, len(raw) // 10_000)].load()[0]
        for place, column in enumerate(sample.T[columns]):
            if len(known := column[~np.isnan(column)]):
                median[place] = np.median(known)
                if len(apart := np.abs(known - median[place])[known != median[place]]):
                    spread[place] = np.median(apart)
    return median, spread


def _commonest(names: list[str], counts: np.ndarray) -> list[str]:
    """Ties go by name, so the choice does not depend on rows outside the training part."""
    totals: dict[str, int] = {}
    for place in np.flatnonzero(counts):
        totals[names[place]] = totals.get(names[place], 0) + int(counts[place])
    ranked = sorted(totals, key=lambda name: (-totals[name], name))
    return ranked[:MAX_LEVELS] if len(ranked) > 1 else []
