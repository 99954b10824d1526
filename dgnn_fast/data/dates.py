"""Dates as people spell them. The order of day and month is proved by the column, never guessed."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.errors import InputError

ISO = "ISO8601"
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:.]+ ?(?:Z|[+-][\d:]+)?)?$|\d{8}T")
# Dates that are written as numbers, by their count of digits, and as days since 1899.
PACKED_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
EXCEL = "excel"
_EXCEL_EPOCH = 25569  # The serial number of 1970-01-01.
_ZONE = r"\d:?\d\d(\.\d+)? ?([AP]M ?)?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)( \d{4})?$"
MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_CODES = {  # In this order, they turn a date into its format, but for the numbers of its day.
    r"(?<!\d)\d\d?:\d\d": "%H:%M",
    r"(?<=%M:)\d\d": "%S",
    r"(?<=%S[.,])\d+": "%f",
    r"%H(.*?)[ap]m\b": r"%I\1%p",
    r"(%[MSfp] ?(?:GMT)?)(?:Z\b|[+-][\d:]+)": r"\1%z",
    rf"{MONTH}[a-z]+": "%B",
    MONTH: "%b",
    r"[a-z]{3,6}day": "%A",
    r"mon|tue|wed|thu|fri|sat|sun": "%a",
    r"\d{4}": "%Y",
}
_MAX_SPELLINGS = 8


@dataclass
class Dates:
    """By word: the instant if the word names a zone, else the time on the wall."""

    stamps: np.ndarray
    zoned: np.ndarray
    formats: list[str] = field(default_factory=list)
    rival: Dates | None = None  # The reading with day and month swapped, if that fits as well.

    @property
    def missing(self) -> np.ndarray:
        return np.isnat(self.stamps)


def parse_dates(words: pa.Array, given: str | None, earlier: str | None) -> Dates:
    """`given` is the user's format; `earlier` is the one that a saved run was read with."""
    if given:
        return _parse(words, given)
    # Mail adds the name of the zone to its offset: -0700 (PDT).
    words = pc.replace_substring_regex(words, r"(\d{4}) \(.*\)$", r"\1")
    earlier = None if earlier == EXCEL else earlier
    orders = [_day_first(earlier)] if earlier and _day_first(earlier) is not None else [False, True]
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
        if not dates.missing.any() and {*map(_day_first, dates.formats)} == {None}:
            break
    readings.sort(key=lambda dates: dates.missing.sum())
    best, other = readings[0], readings[-1]
    if not other.missing.any() and best.formats != other.formats:
        if (best.stamps != other.stamps).any():
            best.rival = other
        else:
            best.formats = []  # As with 01/01: no order is proved, so a run must not keep one.
    return best


def iso_dates(cells: pa.ChunkedArray) -> Dates | None:
    """Far quicker than `parse_dates`, but all or nothing."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            cells[:1].cast(pa.timestamp("us", zone))  # A cast that fails throughout is slow.
            # By way of microseconds, since older Arrows wrap around where nanoseconds overflow.
            stamps = cells.cast(pa.timestamp("us", zone)).cast(pa.timestamp("ns", zone))
            return Dates(stamps.to_numpy(), np.full(len(cells), zone is not None))
    return None


def from_excel(serials: Any) -> np.ndarray:
    """A spreadsheet's serial numbers as dates, and NaT for any that is too large to be one."""
    days = np.asarray(serials, np.float64) - _EXCEL_EPOCH
    milliseconds = np.where(np.abs(days) < 100_000, np.rint(days * 86400e3), np.nan)
    return milliseconds.astype("M8[ms]").astype("M8[ns]")


def _day_first(spelling: str) -> bool | None:
    """None where the spelling leaves no doubt."""
    order = re.search(r"%([dm])\W+%[dm]\W+%[Yy]", spelling)
    return None if not order else order[1] == "d"


def _guess_format(word: str, day_first: bool) -> str | None:
    if ISO_DATE.match(word):
        return ISO
    for pattern, code in _CODES.items():
        word = re.sub(pattern, code, word, count=1, flags=re.IGNORECASE)
    # Nobody who writes points puts the month first.
    day_first = (day_first or bool(re.match(r"\d+\.", word))) and not word.startswith("%Y")
    order = ["%d"] if "%b" in word.lower() else ["%d", "%m"] if day_first else ["%m", "%d"]
    order += ["%y"] * ("%Y" not in word)
    # In 01-02-03 any number may be the year, and a name such as CST stands for several zones.
    doubt = re.search(r"^\d+-\d+-\d|(?<![%A-Za-z])(?!UTC|GMT)[A-Za-z]{3}|(%.).*\1", word)
    if doubt or len(re.findall(r"\d+", word)) != len(order):
        return None
    return re.sub(r"\d+", lambda _: order.pop(0), word)


def _nothing(count: int) -> Dates:
    return Dates(np.full(count, "NaT", "datetime64[ns]"), np.zeros(count, bool))


def _parse(words: pa.Array, spelling: str) -> Dates:
    dates = _nothing(len(words))
    dates.formats.append(spelling)
    if spelling == ISO:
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
        for rows in np.array_split(group, 1 + (len(group) >> 19)):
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
