"""A verdict's time and severity for a person to read. Unix times are shown as dates."""

from __future__ import annotations

import math
from datetime import datetime

from dgnn_fast.data.clock import NANOSECONDS, SECOND, Clock, unix_unit, zone_named


def date_unit(clock: Clock) -> str | None:
    """The unit in which the times count from 1970, if they are dates or look like Unix times."""
    unit = "s" if clock.dates else unix_unit(clock.origin)
    return unit if clock.dates or clock.unit in (None, unit) else None


def moment_of(clock: Clock, time: float) -> datetime | None:
    """The local date and time of a number in the user's unit, with no zone attached."""
    if not (unit := date_unit(clock)):
        return None
    seconds = time * NANOSECONDS[unit] / SECOND
    return datetime.fromtimestamp(seconds, zone_named(clock.timezone or "UTC")).replace(tzinfo=None)


def time_label(clock: Clock, time: float, step: float) -> str:
    """As `Mon 2024-01-22`, or `Mon 2024-01-22 13:00` if a `step` is not whole days."""
    if (moment := moment_of(clock, time)) is None:
        return str(time)
    label = f"{moment:%a %Y-%m-%d %H:%M:%S}".removesuffix(":00")
    whole_days = nanoseconds_in(clock, step) % NANOSECONDS["d"] == 0
    return label.removesuffix(" 00:00") if whole_days else label


def nanoseconds_in(clock: Clock, length: float) -> int:
    """0 if the times have no unit."""
    unit = clock.unit or unix_unit(clock.origin)
    return round(length * NANOSECONDS[unit]) if unit else 0


def severity_label(severity: float) -> str:
    """Rounded up, so that no alarm reads as 1.0."""
    return f"{math.ceil(severity * 10) / 10:.1f}"
