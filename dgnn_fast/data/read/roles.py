"""Which columns are the two ends and the time, by the weight of their names and their values."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations
from typing import Self

import numpy as np
import pyarrow as pa

from dgnn_fast.data import dates, values
from dgnn_fast.data.clock import unix_unit
from dgnn_fast.data.read import names
from dgnn_fast.data.read.table import Column, Table, as_text

_WEIGHED_COLUMNS = 12  # Further columns are weighed only if a name or a date speaks for them.
_SHARED = 0.2  # The overlap of two columns that draw on the same ids.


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
        few = self.small_integers or 1 < len(self.distinct) < len(self.cells) / 10
        small = (few and len(self.cells) > 20) or abs(self.numbers).max(initial=0) <= 1
        return small and not (self.rising or self.absolute)

    @property
    def fractional(self) -> bool:
        return bool((self.numbers != self.numbers.round()).any())

    @cached_property
    def may_be_end(self) -> bool:
        """An end is no measure, is not unique in every row, and is not one of a few words."""
        if self.column.kind in ("date", "clock") or self.counts_rows or self.fractional:
            return False
        start = self.column.data[:100_000]  # A sample of a sparse graph may repeat no id.
        repeats = len(self.distinct) < len(self.cells) or len(as_text(start).unique()) < len(start)
        return len(self.cells) <= 20 or (len(self.distinct) > 5 and repeats)

    @property
    def time_name(self) -> int:
        return names.time_rank(self.column.name)

    def fixes(self, other: Self) -> bool:
        """Whether each value here always comes with one value there, as with a birthday."""
        pairs = set(zip(self.cells, other.cells, strict=True))
        return len(pairs) == len(self.distinct) <= len(self.cells) - 5 and len(other.distinct) > 1

    def refines(self, other: Self) -> bool:
        """Whether `other` is this time again, but coarser, as its day is."""
        timely = self.column.kind == "date" or (self.absolute and self.time_name > 0)
        alike = timely and len(self.numbers) == len(other.numbers) and other.time_name < 4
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
    free = [Profile(c) for c in columns if c.kind != "empty" or names.is_known(c.name)]
    free[_WEIGHED_COLUMNS:] = filter(_stands_out, free[_WEIGHED_COLUMNS:])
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


def _stands_out(profile: Profile) -> bool:
    dated = profile.column.kind == "date" or (profile.time_name == 1 and profile.absolute)
    return dated or profile.time_name > 1 or names.is_known(profile.column.name)


def _time_candidates(table: Table, free: list[Profile], given: dict[str, Profile]) -> list[Profile]:
    times = [p for p in free if p.column.kind in ("number", "date") or p.time_name == 4]
    if not table.has_header:
        return times if len(free) + len(given.keys() & {"src", "dst"}) > 2 else []
    # Numbers whose name says nothing must look more like a time the more another name says.
    best_name = max((profile.time_name for profile in times), default=0)
    plain = [p for p in times if not p.counts_rows and not names.says_something(p.column.name)]
    plain = [p for p in plain if best_name < 2 or (best_name < 4 and p.absolute and p.rising)]
    times = [p for p in times if p.time_name or p.column.kind == "date" or p in plain]
    return [p for p in times if not any(other.refines(p) for other in times if other is not p)]


def _is_surely_a_time(time: Profile, table: Table) -> bool:
    """Enough to prefer it to the time in a file's name, or to no time at all."""
    by_values = time.absolute or (time.rising and len(time.distinct) > 10)
    spoken_for = time.time_name > 0 or not table.has_header or time.column.kind == "date"
    return time.time_name == 4 or (by_values and spoken_for)


def _weigh(table: Table, free: list[Profile], given: dict, time: Profile | None) -> Guess:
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
    cyclic = time.numbers.max(initial=0) <= 31  # As days of the week or the month are.
    backed = name == 4 or (name == 2 and not cyclic) or signs >= 2 or time.column.kind == "date"
    if not table.has_header and len(ends) == 2:  # Without names, the ends speak for the time too.
        last = max(map(table.columns.index, guess.roles.values())) == table.columns.index(
            time.column
        )
        guess.points += 2 * last + 3 * (_overlap((*ends.values(),)) > _SHARED) - 2 * (not clear)
        guess.points -= 3 * sum(not end.may_be_end for end in ends.values())
        backed = signs > 0 or (last and not time.fractional)
    guess.doubts += ["time"] * (stray or weights or not backed)
    return guess


def _choose_ends(free: list[Profile], given: dict, has_header: bool) -> tuple[dict, bool]:
    """The likeliest pair, and whether it is clear: the best named, or without names the first."""
    free = [profile for profile in free if profile.column.kind != "date"]
    pairs = list(permutations(free, 2) if has_header else combinations(free, 2))
    if fixed := given.keys() & {"src", "dst"}:
        pairs = [(given.get("src", p), given.get("dst", p)) for p in free or given.values()]
    ranks = {
        (a, b): names.pair_rank(a.column.name, b.column.name, fixed) for a, b in pairs if a != b
    }
    if len(fixed) == 2 or not ranks:
        return {end: given[end] for end in ("src", "dst") if len(fixed) == 2}, len(fixed) == 2
    best = max(ranks, key=ranks.__getitem__)
    clear = not has_header or (ranks[best] > 0 and [*ranks.values()].count(ranks[best]) == 1)
    if not (has_header and clear and all(end.may_be_end for end in best)):
        fitting = [(a, b) for a, b in ranks if a.may_be_end and b.may_be_end]
        twins = [(a, b) for a, b in fitting if has_header and a.fixes(b) and b.fixes(a)]
        fitting = [pair for pair in fitting if pair not in twins] or [best]
        likely, shared = max(fitting, key=ranks.__getitem__), max(fitting, key=_overlap)
        if not ranks[likely] and _overlap(shared) > max(_SHARED, 3 * _overlap(likely)):
            likely = shared
        # Of three columns of names, the one with the fewest is likelier a kind of event.
        texts = [p for p in free if p.column.kind == "text" and p.may_be_end] * (not fixed)
        if len(texts) > 2 and not ranks[likely] and _overlap(likely) < _SHARED:
            texts.remove(min(texts, key=lambda profile: len(profile.distinct)))
            likely = texts[0], texts[1]
        other_pair = not {*likely} & {*best} and _overlap(likely) > _SHARED
        if not (has_header and clear) or ranks[likely] or other_pair:
            best, clear = likely, clear and likely == best
    return {"src": best[0], "dst": best[1]}, clear


def _overlap(pair: tuple[Profile, ...]) -> float:
    """The two ends of events draw on the same ids; an id and a time seldom do."""
    ours, theirs = (profile.distinct for profile in pair)
    return len(ours & theirs) / len(ours | theirs)
