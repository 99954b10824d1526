"""Tells a wrong date from a true pause. Once taken in, it would make every true event late."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dgnn_fast.data.clock import Clock
from dgnn_fast.data.snapshots import MAX_SNAPSHOTS
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.snapshots.state import Period

THIN_SHARE = 0.1  # Of a typical snapshot's events.
LONG_PAUSE_DAYS = 28


@dataclass(frozen=True)
class Pauses:
    """Checks the pauses between snapshots that are due every `step`, `per_day` in a day."""

    clock: Clock
    step: float
    per_day: int

    def check(
        self, known: dict[float, float], new: list[Period], max_gap: str | float | None
    ) -> None:
        """Refuse a leap to a `new` period. `known` has the events of earlier ones, by their starts.

        Without `max_gap`, that is a pause over twice as long as any before, and too little after it
        to bear it out: a few events, or after a long pause, a tenth of its length.
        """
        counts = known | {period.start: len(period.edges) for period in new}
        starts, events = np.array(sorted(counts.items())).T
        last_known = max(len(known) - 1, 0)
        pauses = np.rint(np.diff(starts) / self.step)
        if max_gap is None:
            longest = np.maximum.accumulate(np.append(1, pauses))[:-1]
            events_after = events[::-1].cumsum()[::-1][1:]
            snapshots_after = (starts[-1] - starts[1:]) / self.step + 1
            thin = events_after <= max(THIN_SHARE * float(np.median(events)), 1)
            brief = pauses >= np.maximum(
                LONG_PAUSE_DAYS * self.per_day, snapshots_after / THIN_SHARE
            )
            wrong = (pauses > 2 * longest + 1) & (thin | brief)
        else:
            wrong = pauses > self.clock.duration(max_gap) / self.step + 1
        too_far = (starts[1:] - starts[last_known]) / self.step > MAX_SNAPSHOTS
        wrong |= too_far
        wrong[:last_known] = False
        if not wrong.any():
            return
        place = int(wrong.argmax())
        earlier, later = starts[place : place + 2].tolist()
        day, suffix = (self.clock.duration("1d"), "d") if self.clock.unit else (1, "")
        advice = (
            f"and if it is, allow it with --max-gap {np.ceil((later - earlier) / day):.0f}{suffix}"
        )
        if too_far[place]:
            advice = f"as one call takes at most {MAX_SNAPSHOTS:,} snapshots"
        raise InputError(
            f"the data leaps {pauses[place]:,.0f} snapshots, from {self.clock.format(earlier)} to "
            f"{self.clock.format(later)}, which holds {events[place + 1]:,.0f} of its events; "
            f"check that it is right, {advice}"
        )
