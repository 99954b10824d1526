"""The daily and the weekly cycle of a series of snapshots."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from dgnn_fast.data.clock import NANOSECONDS, Clock, unix_unit

HOURS = 24
WEEKDAYS = 7
LONGEST_CYCLE = WEEKDAYS * HOURS * 60
ROUND_SECONDS = 600  # Where times have no unit, a width that is a multiple of this is in seconds.
# A day and a week in snapshots, should times with no unit turn out to count days or hours.
UNSTATED_CYCLES = ((1, WEEKDAYS), (HOURS, HOURS), (HOURS, HOURS * WEEKDAYS))


@dataclass(frozen=True)
class Season:
    """After how many snapshots the time of day comes again, and the day of the week."""

    day: int = 1
    week: int = 1

    @classmethod
    def of(cls, clock: Clock, step: float, counts: Sequence[int]) -> Season:
        """For snapshots that are `step` apart, the first of which held `counts` events."""
        unit = clock.unit or unix_unit(clock.origin)
        if unit or step % ROUND_SECONDS == 0:
            per_day = NANOSECONDS["d"] / NANOSECONDS[unit or "s"] / step
            day = _cycle(per_day) or 1
            return cls(day, _cycle(per_day * WEEKDAYS) or day)
        volume = np.log1p(counts)

        def error(lag: int) -> float:
            return np.abs(volume[lag:] - volume[:-lag]).mean() if lag < len(volume) else np.inf

        day, week = min(UNSTATED_CYCLES, key=lambda cycles: error(cycles[1]))
        return cls(day, week) if error(week) < error(1) / 2 else cls()

    def periods_in(self, days: int) -> int:
        """Snapshots shorter than an hour count as hours, which bounds the work for each."""
        return days * min(self.day, HOURS)


def _cycle(snapshots: float) -> int:
    """The fewest whole snapshots that make whole cycles of this length; 0 if too many."""
    whole = Fraction(snapshots).limit_denominator(WEEKDAYS).numerator
    return whole if whole <= LONGEST_CYCLE else 0
