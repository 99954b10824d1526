"""The user's own times, and the float64 offsets that models use in their place."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from dgnn_fast.data import dates
from dgnn_fast.data.ids import as_list, from_tensor
from dgnn_fast.data.values import parse_number
from dgnn_fast.errors import InputError

SECOND = 10**9
NANOSECONDS = {
    unit.lower(): pd.Timedelta(f"1{unit}").value
    for unit in ("ns", "us", "ms", "s", "m", "h", "D", "W")
}
_LONG_UNITS = {
    "nanosecond": "ns", "microsecond": "us", "millisecond": "ms", "second": "s", "sec": "s",
    "minute": "m", "min": "m", "hour": "h", "hr": "h", "day": "d", "week": "w",
}  # fmt: skip
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# 1973 to 5138. The same span in ms, us or ns starts where the one before it ends.
_UNIX_SECONDS = (1e8, 1e11)
_NUMBERS = (int, float, np.integer, np.floating)
_WRITTEN_AS_NUMBERS = {dates.EXCEL, *dates.PACKED_DATES.values()}


def unit_named(name: str) -> str:
    """The key in NANOSECONDS for a unit as people write it."""
    if name != "M":  # Months to some, minutes to others.
        word = name.lower()
        if unit := word if word in NANOSECONDS else _LONG_UNITS.get(word.removesuffix("s")):
            return unit
    raise InputError(f"{name!r} is not a unit of time; use one of {', '.join(NANOSECONDS)}")


def unix_unit(value: float) -> str | None:
    """The unit in which `value` would be a believable Unix time, if there is one."""
    for unit in ("s", "ms", "us", "ns"):
        if _UNIX_SECONDS[0] <= value * (NANOSECONDS[unit] / SECOND) < _UNIX_SECONDS[1]:
            return unit
    return None


def zone_named(name: str) -> tzinfo:
    """A zone from its IANA name, or from an offset such as +02:00."""
    try:
        if name.upper() in ("UTC", "Z"):
            return UTC
        if re.fullmatch(r"[+-]\d\d:?\d\d", name):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"{name!r} is not a time zone; give --timezone a name like Europe/Paris, or +02:00"
        ) from None


@dataclass(frozen=True)
class Clock:
    """Converts between your times and the float64 offsets that models see.

    Attributes:
        origin: The whole number that is taken from a time to make its offset.
        dates: Whether the times are dates, which count as Unix seconds.
        unit: The unit of numeric times, or None where nobody has stated it.
        timezone: The zone of a date that names none. None refuses such dates.
        time_format: The `strptime` codes by which text is read, if any.

    Examples:
        >>> clock = dgnn_fast.read_events({"src": [7], "dst": [8], "time": ["2024-01-15"]}).clock
        >>> clock.offsets("2024-01-16").tolist(), clock.duration("2h")
        ([86400.0], 7200.0)
    """

    origin: int = 0
    dates: bool = False
    unit: str | None = None
    timezone: str | None = "UTC"
    time_format: str | None = None

    def offsets(self, times: Any) -> np.ndarray:
        """Convert times to offsets.

        Args:
            times: One time or a sequence: numbers, datetimes, or text for either.

        Returns:
            The offsets, float64 `[n]`.
        """
        times = from_tensor(times)
        if hasattr(times, "__array__") and np.ndim(times) == 1 and len(times) > 8:
            offsets = self._array_offsets(np.asarray(times))
            if offsets is not None:
                return offsets
        stamps = isinstance(times, (np.ndarray, np.generic)) and times.dtype.kind in "Mm"
        values = list(np.atleast_1d(times)) if stamps else as_list(times)
        for row, value in enumerate(values):
            try:
                values[row] = self._offset(value)
            except (ValueError, OverflowError) as error:
                raise InputError(f"row {row}, time: {error}") from None
        return np.array(values, dtype=np.float64)

    def exact_offsets(self, times: np.ndarray) -> np.ndarray:
        """Offsets of checked times: int64, float64, or datetime64[ns] in UTC."""
        if times.dtype.kind != "M":
            return (times - self.origin).astype(np.float64, copy=False)
        seconds = times.view(np.int64) // SECOND
        return self.unix_offsets(seconds, times.view(np.int64) - seconds * SECOND)

    def unix_offsets(self, seconds: Any, nanoseconds: Any) -> Any:
        """Offsets of instants given as whole Unix seconds and their rest: ints or int64 arrays."""
        unit = self.unit or "s"
        if not self.dates and unix_unit(self.origin) != unit:
            raise InputError(
                "got a date, but the known times are plain numbers; give a number "
                "(or, if they are Unix times, train with --time-unit)"
            )
        per_second = SECOND // NANOSECONDS[unit]
        origin_seconds, origin_rest = divmod(self.origin, per_second)
        if unit == "s":
            return (seconds - origin_seconds) + nanoseconds / SECOND
        whole, rest = divmod(nanoseconds, NANOSECONDS[unit])
        ticks = (seconds - origin_seconds) * per_second + (whole - origin_rest)
        return ticks + rest / NANOSECONDS[unit]

    def number(self, offset: float) -> int | float:
        """The time as a number in the user's unit (dates as Unix seconds); an int if whole."""
        offset = float(offset)
        return self.origin + (int(offset) if offset.is_integer() else offset)

    def times(self, offsets: np.ndarray) -> np.ndarray:
        """Convert offsets back to times.

        Args:
            offsets: `[n]`.

        Returns:
            Numbers as int64 or float64, or dates as `datetime64[us]` in UTC.
        """
        offsets = np.asarray(offsets, dtype=np.float64)
        if self.dates:
            micros = np.rint(offsets * 1e6).astype(np.int64) + self.origin * 10**6
            return micros.astype("datetime64[us]")
        whole = offsets.astype(np.int64)
        return (whole if np.array_equal(whole, offsets) else offsets) + self.origin

    def format(self, offset: float) -> str:
        """The time for a person to read."""
        if self.dates:
            with suppress(OverflowError):
                moment = _EPOCH + timedelta(seconds=self.origin) + timedelta(seconds=float(offset))
                return moment.astimezone(zone_named(self.timezone or "UTC")).isoformat(" ")
        return str(self.number(offset))

    def duration(self, length: str | float | timedelta) -> float:
        """Convert a length of time to the unit of the offsets.

        Args:
            length: Text such as `"2h"` or `"1d 12h"`, a `timedelta`, or a plain number.

        Returns:
            The length as a number.
        """
        text = f"{length.total_seconds():f}s" if isinstance(length, timedelta) else str(length)
        with suppress(ValueError):
            if 0 <= float(text) < math.inf:
                return float(text)
        part = r"\s*(\d+(?:\.\d*)?|\.\d+)\s*([A-Za-z]+)"
        if not re.fullmatch(f"(?:{part})+", text.strip()):
            raise InputError(f"{text!r} is not a duration; write it like 90s, 2h, 1d or 3600")
        parts = re.findall(part, text)
        total = sum(float(count) * NANOSECONDS[unit_named(unit)] for count, unit in parts)
        likely = unix_unit(self.origin)
        if total and self.unit is None and likely not in (None, "s"):
            raise InputError(
                f"the times are too large for Unix seconds, so {text!r} is in doubt; "
                f"add --time-unit {likely}, or give a plain number in the data's own unit"
            )
        return total / NANOSECONDS[self.unit or "s"]

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Clock:
        return cls(**state)

    def _array_offsets(self, times: np.ndarray) -> np.ndarray | None:
        """The whole array at once, or None if its rows need a look one by one."""
        if times.dtype.kind == "M" and self.timezone == "UTC":
            stamps = dates.in_nanoseconds(times)
            return None if np.isnat(stamps).any() else self.exact_offsets(stamps)
        if self.time_format in _WRITTEN_AS_NUMBERS:
            return None
        if times.dtype.kind == "i" or times.dtype == np.float64:
            reach = _UNIX_SECONDS[1] if self.dates else 2**62
            if -reach < float(times.min()) - self.origin and float(times.max()) < reach:
                return self.exact_offsets(times.astype(f"{times.dtype.kind}8", copy=False))
        return None

    def _offset(self, value: Any) -> float:
        if isinstance(value, str):
            value = self._parse(value.strip())
        if self.time_format in _WRITTEN_AS_NUMBERS and isinstance(value, _NUMBERS):
            value = self._undisguise(value)
        if isinstance(value, (date, np.datetime64)):
            return self._date_offset(pd.Timestamp(value))
        if isinstance(value, (bool, np.timedelta64)) or not isinstance(value, _NUMBERS):
            raise ValueError(f"{value!r} is neither a number nor a date")
        if not math.isfinite(value):
            raise ValueError(f"{value} is not a time")
        if isinstance(value, (np.float32, np.float16)) and abs(np.spacing(value)) > 1:
            raise ValueError(f"{value} has been rounded by {value.dtype}; use float64 or integers")
        if self.dates and math.fabs(value) >= _UNIX_SECONDS[1]:
            raise ValueError(f"{value} is too large for Unix seconds, and known times are dates")
        whole = isinstance(value, (int, np.integer))
        return float((int(value) if whole else float(value)) - self.origin)

    def _parse(self, text: str) -> Any:
        """The common spellings directly, as one row must be quick, and others as in a file."""
        if self.time_format and self.time_format not in _WRITTEN_AS_NUMBERS:
            with suppress(ValueError):
                return datetime.strptime(text, self.time_format)
        if dates.ISO_DATE.match(text):
            return pd.Timestamp(text)
        with suppress(ValueError):
            return int(text) if text.isdigit() else parse_number(text)
        read = dates.parse_dates(pa.array([text]), None, self.time_format)
        if read.missing[0] or read.rival:
            problem = "may have the day or the month first" if read.rival else "is not a time"
            raise ValueError(f"{text!r} {problem}; give a number or an ISO date")
        return pd.Timestamp(read.stamps[0], tz=UTC if read.zoned[0] else None)

    def _undisguise(self, number: Any) -> Any:
        """A date, if `number` is one as the known times were written; else it is Unix seconds."""
        if self.time_format == dates.EXCEL:
            return number if np.isnat(moment := dates.from_excel(number)[()]) else moment
        packed = dates.PACKED_DATES.get(len(digits := f"{number:.0f}")) == self.time_format
        return datetime.strptime(digits, str(self.time_format)) if packed else number

    def _date_offset(self, moment: pd.Timestamp) -> float:
        if moment is pd.NaT:
            raise ValueError("the time is missing")
        instant: datetime = moment
        if moment.tzinfo is None and self.timezone != "UTC":
            if self.timezone is None:
                raise ValueError(f"{moment} names no time zone, but the known times did")
            instant = datetime.combine(moment.date(), moment.time(), zone_named(self.timezone))
            if instant.utcoffset() != instant.replace(fold=1 - instant.fold).utcoffset():
                raise ValueError(
                    f"{moment} falls in a clock change in {self.timezone}; add an offset"
                )
        rest = moment.microsecond * 1000 + moment.nanosecond
        return self.unix_offsets(round(instant.timestamp() - rest / SECOND), rest)
