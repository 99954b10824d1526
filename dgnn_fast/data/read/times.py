"""A column as exact times, and the clock that goes with them."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data import dates
from dgnn_fast.data.clock import NANOSECONDS, SECOND, Clock, unix_unit, zone_named
from dgnn_fast.data.read import names
from dgnn_fast.data.read.cells import to_numbers
from dgnn_fast.data.read.options import Doubt, ReadOptions
from dgnn_fast.data.read.table import Column, Table, as_text
from dgnn_fast.errors import InputError

_PARTS = ("year", "month", "day", "hour", "minute", "second")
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

    def keep_if_rounded(self, offsets: np.ndarray, notes: list[str]) -> np.ndarray | None:
        exact, blocks = self.exact, [slice(n, n + _BLOCK) for n in range(0, len(offsets), _BLOCK)]
        if (exact.dtype.kind == "M") != self.clock.dates or all(
            np.array_equal(self.clock.times(offsets[block]), exact[block]) for block in blocks
        ):
            return None
        if merged := int(((offsets[1:] == offsets[:-1]) & (exact[1:] != exact[:-1])).sum()):
            notes.append(
                f"{merged:,} times are closer to the one before than float64 resolves over this "
                "span; they keep their order, and count as ties"
            )
        return exact


def read_times(column: Column, options: ReadOptions, known: Clock | None) -> Times:
    """With `known`, a saved run's clock, the times are put on that clock or refused."""
    spelling, earlier = options.time_format, known.time_format if known else None
    if column.kind in ("clock", "empty") and spelling is None:
        column.fail(0, "is not a time: that is a number, or a date with or without a time of day")
    if column.kind == "number" and spelling is None:
        values = to_numbers(column, ", as the other times are")
        serial = earlier == dates.EXCEL and not np.isnat(dates.from_excel(values[0]))
        if not (serial or (earlier and _disguise(values, named_date=False) == earlier)):
            return _read_numbers(column, values, options, known)
        spelling = earlier
    return _read_dates(column, spelling, options, known)


def calendar_parts(table: Table) -> list[str]:
    """The names of the columns, if a month and a year or a day each have one."""
    parts = [c.name for c in table.matches(*_PARTS) if c.kind == "number"]
    found = set(map(names.plain, parts))
    return parts if "month" in found and found & {"year", "day"} else []


def join_parts(table: Table, named: str | None) -> None:
    """The parts of a date that `named` lists become one column; so do a day and a time of day."""
    parts = [table.matches(name) for name in (named or "").split(",")]
    if len(parts) > 1 and all(len(p) == 1 and names.plain(p[0].name) in _PARTS for p in parts):
        numbers = {names.plain(column.name): to_numbers(column) for (column,) in parts}
        stamps = pd.to_datetime(pd.DataFrame({"year": 2000, "day": 1} | numbers), errors="coerce")
        first = replace(parts[0][0], name=str(named), data=pa.chunked_array([stamps.to_numpy()]))
        table.columns = [column for column in table.columns if [column] not in parts] + [first]
        table.notes += ["the dates have no year, and count as 2000"] * ("year" not in numbers)
    timely = [c for c in table.columns if not table.has_header or names.time_rank(c.name)]
    clocks = [column for column in timely if column.kind == "clock"]
    if len(clocks) == 1 and len(days := [c for c in table.columns if c.kind == "date"]) == 1:
        text = pc.replace_substring_regex(as_text(days[0].data), r" 00:00:00(\.0*)?$", "")
        if not pc.any(pc.match_substring(text, ":")).as_py():
            joined = pc.binary_join_element_wise(text, clocks[0].data, " ")
            table.columns[table.columns.index(days[0])] = replace(
                days[0], data=joined, alias=clocks[0].name
            )
            table.columns.remove(clocks[0])
            table.notes.append(f"the time of day comes from {clocks[0].title}")


def _read_numbers(column: Column, values: Any, options: ReadOptions, known: Clock | None) -> Times:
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
    named_date = bool({"date", "datetime"} & set(names.words(column.name)))
    if options.time_unit is None and (spelling := _disguise(values, named_date)):
        problem = f"may be a date or a number; give --time-format {spelling}, or else --time-unit s"
        raise Doubt(column.describe(0, problem), time_format=spelling)
    notes = _check_strays(column, values, options)
    if options.time_unit is None and (unit := unix_unit(low)) not in (None, "s"):
        notes.append(f"the times look like Unix {unit}: durations will need --time-unit {unit}")
    clock = Clock(math.floor(low), False, options.time_unit, options.timezone or "UTC")
    return Times(values, clock, notes)


def _check_strays(column: Column, values: np.ndarray, options: ReadOptions) -> list[str]:
    """A Unix time that is missing (0), cut short or in another unit lies far from all others."""
    sample = values[:: 1 + len(values) // 1000]
    middle = np.quantile(sample[sample > 0], 0.5, method="lower").item() if sample.max() > 0 else 0
    far = np.zeros(len(values), bool)
    if unix_unit(middle) and not middle / 5 <= values.min() <= values.max() <= 5.0 * middle:
        far = (values < middle / 5) | (values > 5.0 * middle)
        # With times in between, they count from a start of their own.
        far &= 0.4 * middle < values[~far].min() <= values[~far].max() < 2.5 * middle
    if len(values) > 20 and values[-1] < values[0] / 2 and (np.diff(values[:-1]) >= 0).all():
        far[-1] = True  # In any unit, the last line of a sorted file may be cut.
    if not far.any():
        return []
    problem = "is far from the other times, as if missing, cut short or in another unit"
    if options.time_unit is None or options.skip_bad_rows:
        unit = column.kind == "number" and not options.time_format and unix_unit(middle)
        column.refuse(far, f"{problem}; mend it, or keep it with --time-unit {unit or 's'}")
    return [column.describe(far.argmax(), problem)]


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


def _disguise(values: np.ndarray, named_date: bool) -> str | None:
    """The format in which the numbers may be dates. As numbers, their gaps would be wrong."""
    low, high = values.min(), values.max()
    if low > 36526 and high < 51501 and (named_date or values.dtype.kind == "f"):  # 2000 to 2040.
        return dates.EXCEL
    spelling = dates.PACKED_DATES.get(len(str(low))) if values.dtype.kind == "i" else None
    if not spelling or len(str(low)) != len(str(high)) or str(low) < "19" or str(high) >= "21":
        return None
    sample = values[:: 1 + len(values) // 1000].astype(str)
    return None if pd.to_datetime(sample, format=spelling, errors="coerce").hasnans else spelling


def _read_dates(column: Column, spelling: Any, options: ReadOptions, known: Clock | None) -> Times:
    zone = options.timezone or (known.timezone if known else "UTC")
    if spelling == dates.EXCEL:
        stamps = dates.from_excel(to_numbers(column))
        column.refuse(np.isnat(stamps), "is not a spreadsheet's date")
        read = dates.Dates(stamps, np.zeros(len(stamps), bool), [dates.EXCEL])
    elif column.kind == "date" and not column.is_text:
        stamps = dates.in_nanoseconds(column.data.to_numpy())
        column.refuse(np.isnat(stamps), "is not a date between 1678 and 2261")
        read = dates.Dates(stamps, np.full(len(stamps), column.data.type.tz is not None))
    else:
        read = _parse_dates(column, spelling, known.time_format if known else None)
    if options.time_unit not in (None, "s") and not known:
        raise InputError(f"--time-unit is for numbers, but {column.title} holds dates")
    notes = [] if known else _check_strays(column, read.stamps.view(np.int64), options)
    if read.zoned.all():
        zone = options.timezone or _one_zone(column)
    else:
        if zone is None or (read.zoned.any() and not options.timezone):
            problem = "names no zone, but other times do; --timezone says which it is in"
            column.ask(~read.zoned, problem, timezone="UTC")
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
        choices = f"--time-format {read.rival.formats[0]!r} or {read.formats[0]!r}"
        problem, differ = (
            f"may have the day or the month first; give {choices}",
            read.stamps != read.rival.stamps,
        )
        column.ask(differ[codes], problem, time_format=read.formats[0])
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
