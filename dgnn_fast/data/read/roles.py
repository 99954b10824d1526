"""Which columns are the two ends and the time, by the weight of their names and their values."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data import dates, values
from dgnn_fast.data.clock import unix_unit
from dgnn_fast.data.read import names
from dgnn_fast.data.read.table import Column, Table, as_text

_WEIGHED_COLUMNS = 12  # Further columns are weighed only if a name or a date speaks for them.


@dataclass(eq=False)
class Profile:
    """What a column's name and sample say about it."""

    column: Column

    @cached_property
    def cells(self) -> list[str]:
        return as_text(self.column.sample).to_pylist()

    @cached_property
    def distinct(self) -> set[str]:
        return set(self.cells)

    @cached_property
    def numbers(self) -> np.ndarray:
        """Of the cells that are numbers or dates. Others are named once the column has a role."""
        sample, kind = self.column.sample, self.column.kind
        if kind == "date":
            text = as_text(sample)
            stamps = (dates.iso_dates(text) or dates.parse_dates(text, None, None)).stamps
            return stamps[~np.isnat(stamps)].astype(float)
        with suppress(pa.ArrowException):
            return sample[: len(sample) * (kind == "number")].drop_null().cast("f8").to_numpy()
        read = [[*values.number_readings(cell).values(), np.nan][0] for cell in self.cells]
        return np.array([number for number in read if number == number], float)

    @cached_property
    def absolute(self) -> bool:
        """Dates, or mostly Unix times in one unit, before 2100."""
        if self.column.kind != "number" or not len(self.numbers):
            return self.column.kind == "date"
        low, high = np.quantile(self.numbers, [0.2, 0.95], method="nearest")
        return bool(unix_unit(low) and unix_unit(low) == unix_unit(high * 24) and high < 5 * low)

    @cached_property
    def rising(self) -> bool:
        steps = np.diff(self.numbers)
        mostly = (steps > 0).sum() > 10 * (steps < 0).sum()
        return bool(mostly and -steps.min() < np.ptp(self.numbers) / 2)  # Only ids start again.

    @cached_property
    def counts_rows(self) -> bool:
        start = as_text(self.column.data[:100]).to_pylist()
        counts = [list(map(str, range(first, first + len(start)))) for first in (0, 1)]
        return len(start) > 5 and start in counts

    @property
    def small_integers(self) -> bool:
        return bool(len(self.numbers) and np.isin(self.numbers, range(-10, 11)).all())

    @property
    def like_weights(self) -> bool:
        few = len(self.cells) > 20 and (
            self.small_integers or 1 < len(self.distinct) < len(self.cells) / 10
        )
        return (few or abs(self.numbers).max(initial=0) <= 1) and not (self.rising or self.absolute)

    @cached_property
    def may_be_end(self) -> bool:
        """An end is no measure, is not unique in every row, and is not one of a few words."""
        if self.column.kind in ("date", "clock") or self.counts_rows or (self.numbers % 1).any():
            return False
        start, many = self.column.data[:100_000], len(self.cells) > 20
        unique = len(self.distinct) == len(self.cells) and len(pc.unique(as_text(start))) == len(
            start
        )
        return not many or (len(self.distinct) > 5 and not unique)

    @property
    def time_name(self) -> int:
        return names.time_rank(self.column.name)

    def overlap(self, other: "Profile") -> float:
        """The two ends of events draw on the same ids; an id and a time seldom do."""
        shared = len(self.distinct & other.distinct)
        return shared / (len(self.distinct) + len(other.distinct) - shared)

    def fixes(self, other: "Profile") -> bool:
        """Whether each value here always comes with one value there, as with a birthday."""
        pairs = set(zip(self.cells, other.cells, strict=True))
        return len(pairs) == len(self.distinct) <= len(self.cells) - 5 and len(other.distinct) > 1

    def refines(self, other: "Profile") -> bool:
        """Whether `other` is this time again, but coarser, as its day is."""
        alike = self.absolute and len(self.numbers) == len(other.numbers) and other.time_name < 4
        coarser = alike and len(other.distinct) < len(self.distinct)
        return coarser and bool((np.diff(other.numbers[np.argsort(self.numbers)]) >= 0).all())


@dataclass
class Guess:
    roles: dict[str, Column]
    doubts: list[str]  # The roles that the evidence does not settle.
    points: int = 0


def guess_roles(table: Table, taken: dict[str, Column], barred: set[Column], timed: bool) -> Guess:
    """The likeliest ends and time, beside the roles `taken`. Unless `timed`, a time is optional."""
    given = {role: Profile(column) for role, column in taken.items()}
    columns = [c for c in table.columns if c not in barred and c not in taken.values()]
    free = [
        Profile(column)
        for place, column in enumerate(
            c for c in columns if c.kind != "empty" or names.is_known(c.name)
        )
        if place < _WEIGHED_COLUMNS or column.kind == "date" or names.is_telling(column.name)
    ]
    times = [given["time"]] if "time" in given else _time_candidates(table, free, given)
    readings = [(_weigh(table, free, given, time), time) for time in times]
    readings.sort(key=lambda reading: -reading[0].points)
    if not readings or not (timed or "time" in given or _is_surely_a_time(readings[0][1], table)):
        return _weigh(table, free, given, None)
    (best, time), *rivals = readings
    for guess, rival in rivals:
        # Among named columns, a date that is out of order wins only by its name.
        stray = not time.rising and time.time_name <= rival.time_name and guess.points > 0
        if best.points - guess.points < 2 or rival.time_name == 4 or (stray and table.has_header):
            best.doubts = [*{*best.doubts, "time"}]
    return best


def _time_candidates(table: Table, free: list[Profile], given: dict[str, Profile]) -> list[Profile]:
    times = [p for p in free if p.column.kind in ("number", "date") or p.time_name == 4]
    if not table.has_header:
        return times if len(free) + len(given.keys() & {"src", "dst"}) > 2 else []
    named = any(p.time_name >= 2 for p in times)
    spoken_for = [
        p for p in times if names.is_telling(p.column.name) or names.why_no_feature(p.column.name)
    ]
    unnamed = [] if named else [p for p in times if p not in spoken_for and not p.counts_rows]
    times = [p for p in times if p.time_name or p.column.kind == "date" or p in unnamed]
    return [p for p in times if not any(other.refines(p) for other in times if other is not p)]


def _is_surely_a_time(time: Profile, table: Table) -> bool:
    """Enough to prefer it to the time in a file's name, or to no time at all."""
    by_values = time.absolute or (time.rising and len(time.distinct) > 10)
    spoken_for = time.time_name > 0 or not table.has_header or time.column.kind == "date"
    return time.time_name == 4 or (by_values and spoken_for)


def _weigh(
    table: Table, free: list[Profile], given: dict[str, Profile], time: Profile | None
) -> Guess:
    rest = [profile for profile in free if profile is not time]
    ends, clear = _choose_ends(rest, given, table.has_header)
    guess = Guess({role: end.column for role, end in ends.items()}, [] if clear else ["src", "dst"])
    if time is None or "time" in given:
        return guess
    guess.roles["time"], name = time.column, time.time_name
    signs = (name > 0) + time.absolute + time.rising
    unordered = name < 2 and not time.rising
    stray = name < 0 or (unordered and any(end.fixes(time) for end in ends.values()))
    weights = name < 2 and time.like_weights
    guess.points = name + 3 * time.absolute + (2 - time.counts_rows) * time.rising
    guess.points -= 3 * stray + 2 * weights
    backed = name >= 2 or signs >= 2 or time.column.kind == "date"
    if not table.has_header and len(ends) == 2:  # Without names, the ends speak for the time too.
        last = all(
            table.columns.index(e.column) < table.columns.index(time.column) for e in ends.values()
        )
        guess.points += 2 * last + 3 * (ends["src"].overlap(ends["dst"]) > 0.2) - 2 * (not clear)
        guess.points -= 3 * sum(not end.may_be_end for end in ends.values())
        backed = signs > 0 or last
    guess.doubts += ["time"] * (stray or weights or not backed)
    return guess


def _choose_ends(
    free: list[Profile], given: dict[str, Profile], has_header: bool
) -> tuple[dict[str, Profile], bool]:
    """The likeliest pair, and whether it is clear: the best named, or without names the first."""
    free = [profile for profile in free if profile.column.kind != "date"]
    if fixed := given.keys() & {"src", "dst"}:
        pairs = [(given.get("src", p), given.get("dst", p)) for p in free or given.values()]
    else:
        pairs = list(permutations(free, 2) if has_header else combinations(free, 2))
    if not (pairs := [pair for pair in dict.fromkeys(pairs) if pair[0] is not pair[1]]):
        return {}, False
    ranks = {(a, b): names.pair_rank(a.column.name, b.column.name, fixed) for a, b in pairs}
    named = [pair for pair in pairs if ranks[pair] == max(ranks.values())]
    best, clear = (
        named[0],
        len(fixed) == 2 or not has_header or (len(named) == 1 and ranks[named[0]] > 0),
    )
    if len(fixed) < 2 and not (has_header and clear and all(end.may_be_end for end in best)):
        fitting = [(a, b) for a, b in pairs if a.may_be_end and b.may_be_end] or [best]
        likely = max(fitting, key=lambda pair: ranks[pair])
        shared = max(fitting, key=lambda pair: pair[0].overlap(pair[1]))
        if not ranks[likely] and shared[0].overlap(shared[1]) > max(
            0.2, 3 * likely[0].overlap(likely[1])
        ):
            likely = shared
        other_pair = not {*likely} & {*best} and likely[0].overlap(likely[1]) > 0.2
        if not has_header or not clear or ranks[likely] or other_pair:
            best, clear = likely, clear and likely == best
    if not has_header and not fixed and best[0].overlap(best[1]) < 0.2:
        # Of three columns of names, the one with the fewest is likelier a kind of event.
        texts = [p for p in free if p.column.kind == "text" and p.may_be_end]
        if len(texts) > 2 and (fewest := min(texts, key=lambda p: len(p.distinct))) in best:
            texts.remove(fewest)
            best, clear = (texts[0], texts[1]), False
    return {"src": best[0], "dst": best[1]}, clear
