"""Dates as people spell them. The order of day and month is proved by the column, never guessed."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data.table import Column
from dgnn_fast.errors import InputError

ISO = "ISO8601"
_ZONE = r"\d:?\d\d(\.\d+)? ?([AP]M ?)?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)( \d{4})?$"
_CLOCK = re.compile(r"(?<!\d)\d\d?:\d\d(:\d\d)?([.,]\d+)?( ?[APap][Mm])?( ?(?:Z|[+-][\d:]+))?")
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_MAX_SPELLINGS = 8


@dataclass
class Dates:
    """By word: the instant if the word names a zone, else the time on the wall."""

    stamps: np.ndarray
    zoned: np.ndarray
    formats: list[str] = field(default_factory=list)
    note: str | None = None

    @property
    def missing(self) -> np.ndarray:
        return np.isnat(self.stamps)


def parse_dates(column: Column, given: str | None, earlier: str | None) -> Dates:
    """By row. `given` is the user's format; `earlier` is the one that a saved run was read with."""
    codes, words = column.words()
    if given:
        dates = _parse(words, given)
    else:
        orders = [_day_first(earlier)] if earlier and _day_first(earlier) is not None else None
        dates = _parse_any(column, codes, words, orders or [False, True], earlier)
    if dates.missing.any() and not _roll_over(dates, codes, words):
        spelled = f" ({dates.formats[0]})" if dates.formats else ""
        column.refuse(
            dates.missing[codes],
            f"is not a date{spelled} between 1678 and 2261; mend it, or give --time-format",
        )
    return Dates(dates.stamps[codes], dates.zoned[codes], dates.formats, dates.note)


def _parse_any(
    column: Column,
    codes: np.ndarray,
    words: pa.Array,
    orders: list[bool | None],
    earlier: str | None,
) -> Dates:
    readings: list[Dates] = []
    for day_first in orders:
        dates = _parse(words, earlier) if earlier else _nothing(len(words))
        for _ in range(_MAX_SPELLINGS):  # A spreadsheet leaves out zero seconds, or midnight.
            left = np.flatnonzero(dates.missing)
            samples = words.take(left[:: max(1, len(left) // 20)]).to_pylist()
            formats = (_guess_format(sample, bool(day_first)) for sample in samples)
            spelling = next((f for f in formats if f and f not in dates.formats), None)
            if spelling is None:
                break
            more = _parse(words.take(left) if len(left) < len(words) else words, spelling)
            dates.stamps[left], dates.zoned[left] = more.stamps, more.zoned
            dates.formats.append(spelling)
        readings.append(dates)
        if (
            dates.formats
            and not dates.missing.any()
            and {*map(_day_first, dates.formats)} == {None}
        ):
            break
    readings.sort(key=lambda dates: dates.missing.sum())
    best, other = readings[0], readings[-1]
    if not other.missing.any():
        column.refuse(
            (best.stamps != other.stamps)[codes],
            "may have the day or the month first; "
            f"give --time-format {other.formats[0]!r} or {best.formats[0]!r}",
        )
        if best.formats != other.formats:
            best.formats = []  # As with 01/01: no order is proved, so a run must not keep one.
    return best


def _day_first(spelling: str) -> bool | None:
    """None where the spelling leaves no doubt."""
    order = re.search(r"%([dm])\W+%[dm]\W+%[Yy]", spelling)
    return None if not order else order[1] == "d"


def _guess_format(word: str, day_first: bool) -> str | None:
    if re.match(r"\d{4}-\d\d-\d\d(?:[T ][\d:.]+ ?(?:Z|[+-][\d:]+)?)?$|\d{8}T", word):
        return ISO
    spelling = _CLOCK.sub(_clock_format, word, count=1)
    spelling = re.sub(r"(?<!%)[A-Za-z]{3,}", _name_format, spelling)
    sizes = [len(number) for number in re.findall(r"\d+", spelling)]
    year = "%Y" if 4 in sizes else "%y"
    if "%b" in spelling.lower():
        order = [year, "%d"] if sizes[:1] == [4] else ["%d", year]
    elif sizes[:1] == [4]:
        order = [year, "%m", "%d"]
    elif re.match(r"\d+-\d+-\d\d\b", spelling):
        return None  # Any of the three may be the year.
    else:  # Nobody who writes points puts the month first.
        order = ["%d", "%m", year] if day_first or re.match(r"\d+\.", word) else ["%m", "%d", year]
    if (
        len(sizes) != len(order)
        or "?" in spelling
        or spelling.count("%") > len(set(re.findall("%.", spelling)))
    ):
        return None
    return re.sub(r"\d+", lambda _: order.pop(0), spelling)


def _clock_format(clock: re.Match[str]) -> str:
    seconds, fraction, half, offset = clock.groups("")
    spelling = f"{'%I' if half else '%H'}:%M{seconds and ':%S'}{fraction and fraction[0] + '%f'}"
    for part, code in ((half, "%p"), (offset, "%z")):
        spelling += part and " " * part.startswith(" ") + code
    return spelling


def _name_format(name: re.Match[str]) -> str:
    """A "?" for any other word: a name such as CST stands for several zones."""
    word = name[0].lower()
    for names, code in ((_MONTHS, "%b"), (_WEEKDAYS, "%a")):
        if any(word in (full, full[:3]) for full in names.split()):
            return code if len(word) == 3 else code.upper()
    return name[0] if word in ("utc", "gmt") else "?"


def _nothing(count: int) -> Dates:
    return Dates(np.full(count, "NaT", "datetime64[ns]"), np.zeros(count, bool))


def _parse(words: pa.Array, spelling: str) -> Dates:
    dates = _nothing(len(words))
    dates.formats.append(spelling)
    if spelling == ISO:
        first, last = pc.min_max(words).as_py().values()
        # Older Arrows wrap a date around if nanoseconds cannot hold it.
        for zone in (None, "UTC") if first and first >= "1678" and last < "2262" else ():
            with suppress(pa.ArrowInvalid):  # Far quicker, but it cannot say which word is bad.
                dates.stamps[:] = words.cast(pa.timestamp("ns", zone)).to_numpy()
                dates.zoned[:] = zone is not None
                return dates
        # pandas would take a bare year for a date.
        words = pc.if_else(
            pc.match_substring_regex(words, r"^\d{4}-\d\d-\d\d|^\d{8}T"), words, None
        )
        zoned = pc.match_substring_regex(words, rf"[T ].*{_ZONE}").fill_null(False)
        dates.zoned[:] = zoned.to_numpy(zero_copy_only=False)
    else:
        dates.zoned[:] = re.search(r"%[zZ]|Z$|UTC|GMT", spelling) is not None
    # pandas reads these two as the present, whatever the format.
    words = pc.if_else(pc.is_in(words, pa.array(["now", "today"], words.type)), None, words)
    # Apart, since pandas 2 lends one word's offset to the next word that has none.
    for group in (np.flatnonzero(dates.zoned), np.flatnonzero(~dates.zoned)):
        for start in range(0, len(group), 1 << 19):
            rows = group[start : start + (1 << 19)]
            cells = words.take(rows).to_numpy(zero_copy_only=False)
            try:
                parsed = pd.to_datetime(cells, format=spelling, errors="coerce", utc=True)
            except (ValueError, re.error) as error:
                raise InputError(f"--time-format {spelling!r}: {error}") from None
            dates.stamps[rows] = in_nanoseconds(parsed.tz_localize(None).to_numpy())
    return dates


def in_nanoseconds(stamps: np.ndarray) -> np.ndarray:
    """NaT for a date that nanoseconds cannot hold, where a cast would wrap around."""
    held = (stamps >= np.datetime64("1678")) & (stamps < np.datetime64("2262"))
    return np.where(held, stamps, np.datetime64("NaT", "s")).astype("datetime64[ns]")


def _roll_over(dates: Dates, codes: np.ndarray, words: pa.Array) -> bool:
    """Mend a logger's "day 32" as the 1st of the next month, if the order of days proves that."""
    bad = np.flatnonzero(dates.missing)
    if not dates.formats or dates.missing[codes[[0, -1]]].any() or len(bad) > len(words) / 100:
        return False
    stamps = dates.stamps.copy()
    for place, word in zip(bad, words.take(bad).to_pylist(), strict=True):
        try:
            last_day = re.sub(r"\b32\b", "31", word, count=1)
            moment = datetime.strptime(last_day, dates.formats[0])
        except ValueError:
            return False
        if moment.day != 31 or moment.tzinfo:
            return False
        stamps[place] = np.datetime64(moment) + np.timedelta64(1, "D")
    days = stamps.astype("datetime64[D]")[codes]
    if (days[1:] < days[:-1]).any():
        return False
    count = int(dates.missing[codes].sum())
    dates.note = (
        f"{count:,} dates such as {words[int(bad[0])].as_py()} were read as the 1st of the "
        "next month, as the days around them show"
    )
    dates.stamps = stamps
    return True
