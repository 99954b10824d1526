"""A column as exact times, and the clock that goes with them."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data import dates
from dgnn_fast.data.clock import NANOSECONDS, SECOND, Clock, unix_unit, zone_named
from dgnn_fast.data.read import names
from dgnn_fast.data.read.cells import to_numbers
from dgnn_fast.data.read.options import ReadOptions
from dgnn_fast.data.read.table import Column, Table
from dgnn_fast.errors import InputError

_BLOCK = 1 << 16


@dataclass
class Times:
    exact: np.ndarray  # int64, float64, or datetime64[ns] in UTC.
    clock: Clock
    notes: list[str] = field(default_factory=list)

    def offsets(self) -> np.ndarray:
        offsets = np.empty(len(self.exact))
        for start in range(0, len(offsets), _BLOCK):
            block = slice(start, start + _BLOCK)
            offsets[block] = self.clock.exact_offsets(self.exact[block])
        return offsets


def read_times(column: Column, options: ReadOptions, known: Clock | None) -> Times:
    """With `known`, a saved run's clock, the times are put on that clock or refused."""
    dated = column.kind != "number" or options.time_format is not None
    if column.kind in ("clock", "empty") and options.time_format is None:
        column.fail(0, "is not a time: that is a number, or a date with or without a time of day")
    if known and known.time_format in dates.PACKED_DATES.values():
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
        day.data = pc.binary_join_element_wise(text, clock.data, " ").fill_null("")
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
    spelling = dates.PACKED_DATES.get(len(low))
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
    if options.time_format == dates.EXCEL:
        stamps = dates.from_excel(to_numbers(column, options.decimal))
        column.refuse(np.isnat(stamps), "is not a spreadsheet's date")
        read = dates.Dates(stamps, np.zeros(len(stamps), bool), [dates.EXCEL])
    elif column.kind == "date" and not column.is_text:
        stamps = dates.in_nanoseconds(column.data.to_numpy())
        column.refuse(np.isnat(stamps), "is not a date between 1678 and 2261")
        read = dates.Dates(stamps, np.full(len(stamps), column.data.type.tz is not None))
    else:
        read = _parse_dates(column, options.time_format, known.time_format if known else None)
    if options.time_unit not in (None, "s") and not known:
        raise InputError(f"--time-unit is for numbers, but {column.title} holds dates")
    notes: list[str] = []
    if read.zoned.all():
        zone = options.timezone or _one_zone(column)
    else:
        if zone is None or (read.zoned.any() and not options.timezone):
            column.refuse(~read.zoned, "names no zone, but other times do; give --timezone")
        _localise(column, read, str(zone))
        notes += [] if options.timezone or known else ["dates name no zone, and count as UTC"]
    if known:
        try:
            known.unix_offsets(0, 0)
        except InputError as error:
            raise InputError(f"{column.place(0)}: {error}") from None
        return Times(read.stamps, known, notes)
    spelling = next((spelling for spelling in read.formats if spelling != dates.ISO), None)
    origin = int(read.stamps.view(np.int64).min()) // SECOND
    return Times(read.stamps, Clock(origin, True, "s", zone, spelling), notes)


def _parse_dates(column: Column, given: str | None, earlier: str | None) -> dates.Dates:
    if column.is_text and not given and (read := dates.iso_dates(column.data)):
        return read
    codes, words = column.words()
    read = dates.parse_dates(words, given, earlier)
    spelled = f" ({read.formats[0]})" if read.formats else ""
    problem = f"is not a date{spelled} between 1678 and 2261; mend it, or give --time-format"
    column.refuse(read.missing[codes], problem)
    if read.rival:
        column.refuse(
            (read.stamps != read.rival.stamps)[codes],
            "may have the day or the month first; "
            f"give --time-format {read.rival.formats[0]!r} or {read.formats[0]!r}",
        )
    return dates.Dates(read.stamps[codes], read.zoned[codes], read.formats)


def _one_zone(column: Column) -> str | None:
    """The zone of a column of zoned dates, where it has one that later dates can share."""
    if column.is_text:
        marks = ("Z", "UTC", "GMT", "+00:00", "+0000", "+00")
        return "UTC" if all(cell.endswith(marks) for cell in column.examples.to_pylist()) else None
    zone = getattr(column.data.type, "tz", "")
    try:
        zone_named(zone)
    except InputError:
        return None
    return zone


def _localise(column: Column, read: dates.Dates, zone: str) -> None:
    if zone != "UTC":
        wall = pd.DatetimeIndex(read.stamps)
        local = wall.tz_localize(zone_named(zone), ambiguous="NaT", nonexistent="NaT")
        read.stamps = np.where(read.zoned, read.stamps, local.tz_convert(None).to_numpy())
        column.refuse(
            np.isnat(read.stamps),
            f"falls in a clock change in {zone}; add its offset, or give --timezone as an offset",
        )
