"""A snapshot's time as a date, wherever the data's times are dates or look like Unix times."""

from __future__ import annotations

from datetime import datetime

from dgnn_fast.data.clock import NANOSECONDS, SECOND, Clock, unix_unit, zone_named


def moment_of(clock: Clock, time: float) -> datetime | None:
    """The local date and time of a number in the user's unit, with no zone attached."""
    if not (unit := "s" if clock.dates else unix_unit(clock.origin)):
        return None
    seconds = time * NANOSECONDS[unit] / SECOND
    return datetime.fromtimestamp(seconds, zone_named(clock.timezone or "UTC")).replace(tzinfo=None)


def time_label(clock: Clock, time: float) -> str:
    """As `Mon 2024-01-22`, or `Mon 2024-01-22 13:00`."""
    if (moment := moment_of(clock, time)) is None:
        return str(time)
    return f"{moment:%a %Y-%m-%d %H:%M:%S}".removesuffix(":00").removesuffix(" 00:00")
