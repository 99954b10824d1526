"""The newest time that a model has seen, and the checks that keep it believable."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dgnn_fast.data import Clock
from dgnn_fast.data.clock import NANOSECONDS, unix_unit
from dgnn_fast.errors import InputError

LONGEST_PAUSE_YEARS = 5
LONGEST_FINAL_PAUSE = 3  # In spans of the training data before it.
EVENTS_FOR_STEP = 1 << 22


def believable_gap(clock: Clock, span: float) -> float:
    """Five years, or twice the data's span if that is longer."""
    unit = clock.unit or unix_unit(clock.origin) or "s"
    return max(LONGEST_PAUSE_YEARS * 366 * NANOSECONDS["d"] / NANOSECONDS[unit], 2 * span)


def apply_late_policy(
    late: str, rows: np.ndarray, time: np.ndarray, newest: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """Of `rows`, in order of time: those to take, the times to take them at, and the late count."""
    overdue = int(np.count_nonzero(time[rows] < newest))
    rows = rows[overdue if late == "skip" else 0 :]
    return rows, np.maximum(time[rows], newest), overdue


@dataclass
class Watermark:
    """Times here are the clock's offsets. A model's own time never goes back: see `rewind`."""

    clock: Clock
    newest: float
    max_gap: float
    anchor: tuple[float, float] | None = None  # An offset, and the model's time for it.
    step: float = 0  # The usual gap between two times of the data.

    @classmethod
    def after(
        cls,
        time: np.ndarray,
        clock: Clock,
        max_gap: Any,
        stream: bool,
        name: Callable[[int], str] = lambda _: "an event",
    ) -> Watermark:
        """For training data, whose last hundredth must not lie far past the rest.

        `name` says where an event stands in the input.
        """
        last = len(time) - 1 - max(1, len(time) // 100)
        span = time[last] - time[0]
        gap = believable_gap(clock, span) if max_gap is None else clock.duration(max_gap)
        watermark = cls(clock, float(time[last]), gap)
        if max_gap is None and len(time) >= 100 and span:
            gap = min(gap, LONGEST_FINAL_PAUSE * span)
        watermark.check_gaps(time[last:], lambda place: name(last + place), gap)
        watermark.newest = float(time[-1])
        if stream and len(gaps := np.diff(np.unique(time[-EVENTS_FOR_STEP:]))):
            watermark.step = float(np.quantile(gaps, 0.5, method="lower"))
        return watermark

    def check_not_past(self, time: np.ndarray, advice: str = "") -> None:
        if len(time) and (time[0] if len(time) == 1 else time.min()) < self.newest:
            row = int((time < self.newest).argmax())
            raise InputError(
                f"row {row}: the time {self.clock.format(time[row])} is before the newest one "
                f"observed, {self.clock.format(self.newest)}{advice}"
            )

    def check_gaps(self, time: np.ndarray, name: Callable[[int], str], max_gap: Any = None) -> None:
        """Refuse a leap forward in sorted times. `name` says which row a place stands for."""
        limit = self.max_gap if max_gap is None else self.clock.duration(max_gap)
        if time[-1] - self.newest <= limit:
            return
        leaps = np.flatnonzero(np.diff(time, prepend=self.newest) > limit)
        if len(leaps):
            place = int(leaps[0])
            before = time[place - 1] if place else self.newest
            raise InputError(
                f"{name(place)} has the time {self.clock.format(time[place])}, far past the one "
                f"before it, {self.clock.format(before)}; if that is no mistake, allow it with "
                f"--max-gap of at least {np.ceil(time[place] - before):.0f}"
            )

    def just_after(self, horizon: float) -> int | float:
        """In the user's unit, a time past the newest that reaches the model's time `horizon`."""
        last, own = self.clock.number(self.newest), self.model_time(self.newest)
        step = max(horizon - own, self.step, 2 * math.ulp(self.newest), 2 * math.ulp(own))
        return last + (math.ceil(step) if isinstance(last, int) else step + 2 * math.ulp(last))

    def model_time(self, time: Any) -> Any:
        return time if self.anchor is None else self.anchor[1] + (time - self.anchor[0])

    def rewind(self, time: float) -> None:
        """From now on `time` stands for the moment just after the model's newest."""
        self.anchor = time, float(np.nextafter(self.model_time(self.newest), np.inf))
        self.newest = time

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "clock"}
