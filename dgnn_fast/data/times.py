"""A column as exact times, and the clock that goes with them."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data import names
from dgnn_fast.data.cells import to_numbers
from dgnn_fast.data.clock import NANOSECONDS, SECOND, Clock, unix_unit, zone_named
from dgnn_fast.data.dates import ISO, Dates, in_nanoseconds, parse_dates
from dgnn_fast.data.options import ReadOptions
from dgnn_fast.data.table import Column, Table, as_text
from dgnn_fast.errors import InputError

_PACKED_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SPREADSHEET_EPOCH = 25569  # The serial number of 1970-01-01.
_BLOCK = 1 << 20


@dataclass
class Times:
    exact: np.ndarray  # int64, float64, or datetime64[ns] in UTC.
    clock: Clock
    notes: list[str] = field(default_factory=list)

    def offsets(self) -> np.ndarray:
        offsets = np.empty(len(self.exact))
        for start in range(0, len(offsets), _BLOCK):
            part = self.exact[start : start + _BLOCK]
            if part.dtype.kind == "M":
                part = self.clock.unix_offsets(*np.divmod(part.view(np.int64), SECOND))
            else:
                part = part - self.clock.origin
            offsets[start : start + _BLOCK] = part
        return offsets


def read_times(column: Column, options: ReadOptions, known: Clock | None) -> Times:
    """With `known`, a saved run's clock, the times are put on that clock or refused."""
    dated = column.kind != "number" or options.time_format is not None
    if column.kind in ("clock", "empty") and options.time_format is None:
        column.fail(0, "is not a time: that is a number, or a date with or without a time of day")
    if known and known.time_format in _PACKED_DATES.values():
        dated = dated or _packed_format(to_numbers(column, options.decimal)) is not None
    return _read_dates(column, options, known) if dated else _read_numbers(column, options, known)


def join_date_and_clock(table: Table) -> None:
    """A column of days and a column of times of day become one."""
    texts = [column for column in table.columns if column.is_text]
    named = [c for c in texts if not table.has_header or names.hints_at_time(c.name)]
    clocks = [column for column in named if column.kind == "clock"]
    days = [c for c in table.columns if c.kind == "date"] if len(clocks) == 1 else []
    if len(days) != 1:
        return
    day, clock = days[0], clocks[0]
    text = day.data.cast(pa.string())
    if not day.is_text:
        text = pc.replace_substring_regex(text, r" 00:00:00(\.0*)?$", "")
    if ":" not in (text[0].as_py() or ""):
        joined = pc.binary_join_element_wise(text, clock.data.cast(pa.string()), " ")
        day.data = pa.chunked_array([as_text(chunk) for chunk in joined.chunks])
        day.alias = clock.name
        table.columns.remove(clock)
        table.notes.append(f"the time of day comes from {clock.title}")


def _read_numbers(column: Column, options: ReadOptions, known: Clock | None) -> Times:
    values = to_numbers(column, options.decimal, ", as the other times are")
    if values.dtype.kind == "f":
        column.refuse(np.isnan(values), "is not a time")
        if values.dtype != np.float64:
            rounded = np.abs(np.spacing(values)) > 1
            column.refuse(rounded, f"has been rounded by {values.dtype}; use float64 or integers")
            values = values.astype(np.float64)
    low, high = values.min().item(), values.max().item()
    if max(high, high - low, -low) >= 2**63 - 1024:
        column.fail(np.abs(values).argmax(), "is too large for a time")
    if known:
        return _on_clock(column, values, options.time_unit, known)
    if options.time_unit is None:
        _refuse_disguised_dates(column, values)
        middle = np.median(values[:: max(1, len(values) // 1000)])
        if unix_unit(middle) and high > 100 * middle and low > middle / 10:
            column.fail(
                values.argmax(), "seems to be in another unit; mend it, or give --time-unit"
            )
    notes = []
    if options.time_unit is None and (unit := unix_unit(low)) not in (None, "s"):
        notes.append(f"the times look like Unix {unit}: durations will need --time-unit {unit}")
    return Times(
        values, Clock(math.floor(low), False, options.time_unit, options.timezone or "UTC"), notes
    )


def _on_clock(column: Column, values: np.ndarray, unit: str | None, known: Clock) -> Times:
    own_unit, scale = known.unit or "s", unix_unit(known.origin)
    if unit not in (None, own_unit) and (known.unit or unit != scale):
        if not known.dates and scale != own_unit:
            raise InputError(f"--time-unit {unit} differs from the run's, which is {own_unit}")
        column.refuse(np.abs(values) * float(NANOSECONDS[str(unit)]) >= 2**63, "is past 2261")
        return Times((values * NANOSECONDS[str(unit)]).astype(np.int64).view("M8[ns]"), known)
    if known.dates:
        column.refuse(np.abs(values) >= 1e11, "is too large for Unix seconds; give --time-unit")
    theirs = {unix_unit(values.min().item()), unix_unit(values.max().item())}
    if scale and scale not in theirs and not 0.1 < values.min() / known.origin < 10:
        column.fail(
            0,
            f"is on another scale than the run's times, which look like Unix {scale}; "
            "convert it, or give --time-unit",
        )
    return Times(values, known)


def _packed_format(values: np.ndarray) -> str | None:
    """The format in which every number is a date of this century or the last, as 20240131 is."""
    if values.dtype.kind != "i":
        return None
    low, high = str(values.min()), str(values.max())
    spelling = _PACKED_DATES.get(len(low))
    if not spelling or len(low) != len(high) or low < "19" or high >= "21":
        return None
    sample = values[:: max(1, len(values) // 1000)].astype(str)
    return None if pd.to_datetime(sample, format=spelling, errors="coerce").hasnans else spelling


def _refuse_disguised_dates(column: Column, values: np.ndarray) -> None:
    """As plain numbers these keep their order, but their gaps and durations would be wrong."""
    spelling = _packed_format(values)
    named_date = bool({"date", "datetime"} & set(names.words(column.name)))
    serial = values.min() > 36526 and values.max() < 51501  # 2000 to 2040.
    if serial and (named_date or values.dtype.kind == "f"):
        spelling = "excel"
    if spelling:
        column.fail(
            0, f"may be a date or a number; give --time-format {spelling}, or else --time-unit s"
        )


def _read_dates(column: Column, options: ReadOptions, known: Clock | None) -> Times:
    zone = options.timezone or (known.timezone if known else "UTC")
    if options.time_format == "excel":
        days = to_numbers(column, options.decimal) - _SPREADSHEET_EPOCH
        column.refuse(~(np.abs(days) < 100_000), "is not a spreadsheet's date")
        stamps = np.rint(days * 86400e3).astype(np.int64).astype("M8[ms]").astype("M8[ns]")
        dates = Dates(stamps, np.zeros(len(stamps), bool))
    elif column.kind == "date" and not column.is_text:
        stamps = in_nanoseconds(column.data.to_numpy())
        column.refuse(np.isnat(stamps), "is not a date between 1678 and 2261")
        dates = Dates(stamps, np.full(len(stamps), column.data.type.tz is not None))
    else:
        dates = parse_dates(column, options.time_format, known.time_format if known else None)
    if options.time_unit not in (None, "s") and not known:
        raise InputError(f"--time-unit is for numbers, but {column.title} holds dates")
    notes = [dates.note] if dates.note else []
    if dates.zoned.all():
        zone = options.timezone or _one_zone(column)
    else:
        if zone is None or (dates.zoned.any() and not options.timezone):
            column.refuse(~dates.zoned, "names no zone, but other times do; give --timezone")
        _localise(column, dates, str(zone))
        notes += [] if options.timezone or known else ["dates name no zone, and count as UTC"]
    if known:
        try:
            known.unix_offsets(0, 0)
        except InputError as error:
            raise InputError(f"{column.place(0)}: {error}") from None
        return Times(dates.stamps, known, notes)
    spelling = next((spelling for spelling in dates.formats if spelling != ISO), None)
    origin = int(dates.stamps.view(np.int64).min()) // SECOND
    return Times(dates.stamps, Clock(origin, True, "s", zone, spelling), notes)


def _one_zone(column: Column) -> str | None:
    """The zone of a column of zoned dates, where it has one that later dates can share."""
    if column.is_text:
        marks = ("Z", "UTC", "GMT", "+00:00", "+0000", "+00")
        return "UTC" if all(cell.endswith(marks) for cell in column.sample(300)) else None
    zone = getattr(column.data.type, "tz", "")
    try:
        zone_named(zone)
    except InputError:
        return None
    return zone


def _localise(column: Column, dates: Dates, zone: str) -> None:
    if zone != "UTC":
        wall = pd.DatetimeIndex(dates.stamps)
        local = wall.tz_localize(zone_named(zone), ambiguous="NaT", nonexistent="NaT")
        dates.stamps = np.where(dates.zoned, dates.stamps, local.tz_convert(None).to_numpy())
        column.refuse(
            np.isnat(dates.stamps),
            f"falls in a clock change in {zone}; add its offset, or give --timezone as an offset",
        )
