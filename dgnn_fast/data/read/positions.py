"""Roles for columns that have no names, from what their values show."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from dgnn_fast.data.clock import unix_unit
from dgnn_fast.data.read.spelling import NUMBER
from dgnn_fast.data.read.table import Column, Table
from dgnn_fast.errors import InputError

_SAMPLE_ROWS = 5000


@dataclass
class _Profile:
    """What evenly spaced rows say about a column."""

    kind: str
    values: list[object]
    numbers: np.ndarray

    @classmethod
    def of(cls, column: Column) -> _Profile:
        values = column.sample(_SAMPLE_ROWS).to_pylist()
        numbers = []
        if column.kind == "number":
            for value in values:
                if isinstance(value, str) and NUMBER.fullmatch(value):
                    value = value.replace(",", ".")
                try:
                    numbers.append(float(value))
                except (TypeError, ValueError):
                    continue  # It is named with its line once the column has a role.
        kind = "text" if column.kind == "number" and not numbers else column.kind
        return cls(kind, [str(value) for value in values], np.array(numbers))

    @property
    def distinct(self) -> int:
        return len(set(self.values))

    @property
    def unix(self) -> bool:
        """Most values are Unix times, in one unit, before 2100."""
        if not len(self.numbers):
            return False
        low, high = np.quantile(self.numbers, [0.05, 0.95], method="nearest")
        return (
            unix_unit(low) is not None and unix_unit(low) == unix_unit(high * 24) and high < 5 * low
        )

    @property
    def rising(self) -> bool:
        steps = np.diff(self.numbers)
        mostly = (steps > 0).sum() > 10 * (steps < 0).sum()
        return mostly and -steps.min() < np.ptp(self.numbers) / 2  # Ids may cycle; time does not.

    @property
    def small_integers(self) -> bool:
        numbers = self.numbers
        return bool(
            len(numbers) and (numbers == numbers.round()).all() and abs(numbers).max() <= 10
        )

    @property
    def like_weights(self) -> bool:
        few = len(self.values) > 20 and (
            self.small_integers or 1 < self.distinct < len(self.values) / 10
        )
        return bool(few or abs(self.numbers).max(initial=0) <= 1)

    def overlap(self, other: _Profile) -> float:
        """The two ends of events draw on the same ids; an id and a time seldom do."""
        ours, theirs = set(self.values), set(other.values)
        return len(ours & theirs) / len(ours | theirs)


def is_signed_rating(column: Column) -> bool:
    profile = _Profile.of(column)
    return profile.small_integers and bool(profile.numbers.min() < 0)


def guess_roles(table: Table, time_needed: bool) -> list[str]:
    """A role for each column, or an error that asks for --columns."""
    profiles = [_Profile.of(column) for column in table.columns[:8]]
    width = sum(column.kind != "empty" for column in table.columns)
    if width == 2 and not time_needed:
        return ["src", "dst"]
    if width < 3:
        raise InputError(
            f"{table.name} has {width} column{'s' * (width != 1)}, and events need three: src, dst "
            "and time. A file of pairs is a snapshot if its name has a date, as in 2024-01-31.txt"
        )
    konect = any(comment.startswith("%") for comment in table.comments)
    time = _find_time(profiles, konect, time_needed)
    if time is None and time_needed:
        _doubt(table, "which column is the time")
    roles = ["_"] * len(table.columns)
    src, dst = [place for place in range(3) if place != time][:2]
    roles[src], roles[dst] = "src", "dst"
    if time is not None:
        roles[time] = "time"
    if width > 3 and src == 0 and not konect and _has_shifted_ends(profiles, time):
        _doubt(table, "whether the first column is a node")
    extras = [p for p in range(len(profiles)) if roles[p] == "_" and profiles[p].kind != "empty"]
    if len(extras) == 1:
        roles[extras[0]] = _extra_role(profiles[extras[0]], konect)
    elif extras == [3, 4] and time == 0:  # SocioPatterns: time i j, then the class of each.
        pairs = {
            *zip(
                profiles[1].values + profiles[2].values,
                profiles[3].values + profiles[4].values,
                strict=True,
            )
        }
        if len(pairs) == len({node for node, _ in pairs}):
            roles[3:5] = "src_label", "dst_label"
    return roles


def _find_time(profiles: list[_Profile], konect: bool, needed: bool) -> int | None:
    dates = [place for place, profile in enumerate(profiles) if profile.kind == "date"]
    if dates:
        return dates[0] if len(dates) == 1 else None
    first, second, third = profiles[:3]
    later = [place for place in range(2, len(profiles)) if profiles[place].kind == "number"]
    unix = [place for place in later if profiles[place].unix]
    rising = [place for place in later if profiles[place].rising]
    ends_first, ends_last = first.overlap(second), second.overlap(third)
    if konect and later[:2] == [2, 3]:
        return 3
    if first.kind == "number" and not konect:
        pair_follows = ends_last > max(0.2, 3 * ends_first) or second.kind == third.kind == "text"
        only_unix = first.unix and not second.unix and not unix
        if only_unix and (first.rising or pair_follows):
            return 0
        if pair_follows and (first.unix or (first.rising and not unix)):
            ids_alike = second.unix == third.unix and set(unix) <= {2}
            return 0 if needed and first.rising and ids_alike and 2 not in rising else None
    if len(unix) == 1:
        ids_alike = first.unix or second.unix
        proved = unix[0] in rising or ends_first > ends_last
        return unix[0] if proved or not ids_alike else None
    if first.unix != second.unix and (first.rising or second.rising):
        return None
    if not needed:  # A weight, unless it rises from the first file to the last.
        return rising[0] if len(rising) == 1 and profiles[rising[0]].distinct > 10 else None
    if len(rising) == 1 and not (len(later) > 1 and profiles[rising[0]].distinct == 2):
        return rising[0]
    # Unsorted, and not Unix: the time is the one column with far more values than there are ids.
    if ends_first > 2 * ends_last or (first.kind == "text" and second.kind == "text"):
        ids = min(max(first.distinct, second.distinct), len(first.values) / 2)
        varied = [
            p for p in later if profiles[p].distinct > ids and np.ptp(profiles[p].numbers) > ids
        ]
        if len(varied) == 1 and not profiles[varied[0]].small_integers:
            return varied[0]
        if len(profiles) == 3 and later and not third.like_weights:
            return 2
    return None


def _has_shifted_ends(profiles: list[_Profile], time: int | None) -> bool:
    """Whether a row index or an event's own id seems to stand before the two ends."""
    first, second, third = profiles[:3]
    all_differ = first.distinct == len(first.values) > 5 and second.distinct < first.distinct
    shifted = first.rising or second.overlap(third) >= first.overlap(second)
    return time != 2 and all_differ and shifted


def _extra_role(profile: _Profile, konect: bool) -> str:
    if profile.kind == "text":
        return "label" if profile.distinct <= max(2, min(200, len(profile.values) / 2)) else "_"
    if profile.kind != "number":
        return "_"
    flag = not konect and profile.small_integers and {0} <= set(profile.numbers) <= {0, 1}
    return "label" if flag else "weight"


def _doubt(table: Table, what: str) -> NoReturn:
    row = " ".join(str(column.data[0].as_py()) for column in table.columns[:8])
    rest = ",_" * (min(len(table.columns), 8) - 3)
    raise InputError(
        f"{table.name} has no header, and its values (such as {row!r}) leave in doubt {what}; "
        f"give the roles in order, as in --columns src,dst,time{rest} or time,src,dst{rest}"
    )
