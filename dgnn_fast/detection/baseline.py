"""What is usual for a signal, from its own past at the same point of the day and of the week.

A `past` has one value for each earlier period, newest first, and NaN where none is known.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from dgnn_fast.detection.season import Season

CYCLES = 8  # How many earlier weeks give the season.
TRUSTED_CYCLES = 3  # The fewest whose median survives an incident.
STANDARD_ERRORS = 2.0  # A seasonal effect of this size counts half.
SPREAD_DAYS = 42
SPREAD_QUANTILE = 0.7
FEWEST_STEPS = 2
MAX_ROWS = 20_000


@dataclass
class History:
    """A past for each name, of the periods before the one numbered `end`."""

    columns: dict[str, np.ndarray] = field(default_factory=dict)
    end: int = 0

    def before(self, row: int, name: str) -> np.ndarray:
        """The past of the period numbered `row`."""
        length = max(map(len, self.columns.values()), default=0)
        column = self.columns[name] if name in self.columns else np.full(length, np.nan)
        unknown = np.full(min(max(row - self.end, 0), MAX_ROWS), np.nan)
        return np.concatenate([unknown, column[max(self.end - row, 0) :]])

    def record(self, row: int, values: dict[str, float], season: Season) -> None:
        kept = min(CYCLES * season.week + SPREAD_DAYS * season.day, MAX_ROWS)
        self.columns = {
            name: np.append(values.get(name, np.nan), self.before(row, name))[:kept]
            for name in self.columns | values
        }
        self.end = row + 1


def expectations(
    past: np.ndarray, season: Season, held_events: np.ndarray, level_days: Sequence[int]
) -> np.ndarray:
    """The values that the next period may be expected to have; none if nothing is known yet.

    Each is the median level over one of `level_days`, plus what the period's place in the week
    adds. While there are few weeks, its place in the day gives as many more. Empty periods are
    part of a season but never of a level, so a silence does not become usual by lasting.
    """
    levels = np.where(held_events, past, np.nan)
    latest = np.flatnonzero(np.isfinite(levels))[: season.periods_in(max(level_days))]

    def from_cycle(cycle: int) -> list[float]:
        effects = _seasonal_effects(past, levels, cycle)
        adjusted = levels[latest] - effects[latest % cycle]
        found = (_median(adjusted[: season.periods_in(days)]) + effects[-1] for days in level_days)
        return [float(value) for value in found if np.isfinite(value)]

    found = from_cycle(season.week)
    if weeks_seen(past, season) < TRUSTED_CYCLES:
        found += from_cycle(season.day)
    if not found and len(latest):  # After a long pause, or at a time of day that is new.
        found = [float(_median(levels[latest[: season.periods_in(days)]])) for days in level_days]
    return np.array(found)


def weeks_seen(past: np.ndarray, season: Season) -> int:
    """How often the next period's place in the week has been measured."""
    return int(np.isfinite(past[season.week - 1 :: season.week][:CYCLES]).sum())


def spread(past: np.ndarray, season: Season, similar: np.ndarray) -> float:
    """How much a value differs from the one a day or a week before, whichever is less.

    A trend or a new level hardly moves this. Nights and weekends are noisier than the rest, so
    the periods that are `similar` to the next also count apart. Infinite until it is known.
    """

    def at_lag(lag: int) -> float:
        steps = np.abs(past - _at(past, np.arange(len(past)) + lag))
        known = np.flatnonzero(np.isfinite(steps))[: season.periods_in(SPREAD_DAYS)]
        groups = (rows for rows in (known, known[similar[known]]) if len(rows) >= FEWEST_STEPS)
        return max((_deviation(steps[rows]) for rows in groups), default=np.inf)

    least = min(map(at_lag, {season.day, season.week}))
    return least if np.isfinite(least) else at_lag(1)


def _seasonal_effects(past: np.ndarray, levels: np.ndarray, cycle: int) -> np.ndarray:
    """What each place in the cycle adds to its cycle's level, by Tukey's median polish.

    An effect that noise could explain is shrunk towards nothing.
    """
    places = np.arange(min(CYCLES, len(past) // cycle + 1) * cycle).reshape(-1, cycle).T
    past, levels, effects = _at(past, places), _at(levels, places), np.zeros(cycle)
    for _ in range(2):
        adjusted = past - _median(levels.T - effects)
        effects = _median(adjusted)
    noise = np.nan_to_num(_median(np.abs(np.diff(adjusted)).ravel()))
    doubt = STANDARD_ERRORS * noise / np.sqrt(np.isfinite(adjusted).sum(axis=1).clip(1))
    return effects**3 / (effects**2 + doubt**2 + np.finfo(float).tiny)


def _deviation(steps: np.ndarray) -> float:
    """A standard deviation that incidents hardly move, and that is larger for a small sample."""
    quantile = np.sort(steps)[int(SPREAD_QUANTILE * (len(steps) - 1))]
    return float(quantile) / NormalDist().inv_cdf((1 + SPREAD_QUANTILE) / 2) * (1 + 2 / len(steps))


def _at(past: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.append(past, np.nan)[np.minimum(places, len(past))]


def _median(values: np.ndarray) -> np.ndarray:
    """As `np.nanmedian` along the last axis, which is slow and warns of a row of NaN."""
    padding = np.full((*values.shape[:-1], 1), np.nan)
    ordered = np.sort(np.concatenate([values, padding], axis=-1))
    count = np.isfinite(ordered).sum(axis=-1, keepdims=True)
    middle = np.concatenate([(count - 1) // 2, count // 2], axis=-1)
    return np.take_along_axis(ordered, middle, axis=-1).mean(axis=-1)
