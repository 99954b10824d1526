"""Which column plays which role: as the user says, else as a saved run did, else by evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from dgnn_fast.data.encoder import MAX_LEVELS
from dgnn_fast.data.formats import layouts
from dgnn_fast.data.read import cells, names, times
from dgnn_fast.data.read.options import NAMED_ROLES, Doubt, ReadOptions
from dgnn_fast.data.read.roles import Profile, guess_roles
from dgnn_fast.data.read.table import Column, Table
from dgnn_fast.errors import InputError

_VALUE_NAMES = ("rating", "weight", "label", "sign")


@dataclass
class Layout:
    table: Table
    options: ReadOptions
    saved: dict[str, Any] | None  # The `options` of a run's events.
    roles: dict[str, Column] = field(default_factory=dict)
    features: list[Column] = field(default_factory=list)
    reasons: dict[Column, str] = field(default_factory=dict)  # Why a column is unused.

    @property
    def free(self) -> list[Column]:
        taken = {*self.roles.values(), *self.features}
        return [column for column in self.table.columns if column not in taken]

    def by_position(self) -> list[str]:
        roles = dict.fromkeys(self.features, "feature") | {c: r for r, c in self.roles.items()}
        return [roles.get(column, "_") for column in self.table.columns]

    def assign(self, roles: Sequence[str]) -> None:
        """By position. A last role of `feature` covers all the columns that remain."""
        columns = self.table.columns
        if len(roles) > len(columns):
            raise InputError(
                f"--columns gives {len(roles)} roles, but {self.table.name} has "
                f"{len(columns)} columns: {self.table.listing()}"
            )
        rest = ["feature" if roles[-1:] == ["feature"] else "_"] * (len(columns) - len(roles))
        for role, column in zip([*roles, *rest], columns, strict=True):
            if role == "feature":
                self.features.append(column)
            elif role != "_" and role not in self.roles and column not in self.roles.values():
                self.roles[role] = column


def choose_layout(table: Table, options: ReadOptions, saved: Any, timed: bool) -> Layout:
    """A time is optional unless `timed`. A run's features are left for the caller to match."""
    if options.columns is None or len(options.columns) < len(table.columns):
        times.join_parts(table, options.time or (saved and saved["time"]))
    layout = Layout(table, options, saved)
    # Without a header, the value of a signed list still answers to its usual names.
    promote = not table.has_header and names.plain(options.label or "") in _VALUE_NAMES
    for role in NAMED_ROLES:
        if (name := getattr(options, role)) is not None and not (role == "label" and promote):
            layout.roles[role] = table.find(name, f"--{role}")
    if options.columns is not None:
        layout.assign(options.columns)
    elif saved and _follows(table, saved):
        layout.assign(saved["columns"])
        for column, name in zip(table.columns, saved["column_names"], strict=True):
            column.name = name
    elif table.has_header or not {"src", "dst", "time"} <= layout.roles.keys():
        _settle_roles(layout, timed)
    for role in ("src", "dst", "time")[: 2 + timed]:
        if role not in layout.roles:
            raise InputError(
                f"{table.name} has no column for the {role} among {table.listing()}, and events "
                f"need three: src, dst and time. Give --{role} NAME or --columns; or, for a "
                "snapshot of pairs, put its date in the file's name, as in 2024-01-31.txt"
            )
    for column in layout.roles.values():
        if len(both := [role for role, other in layout.roles.items() if other is column]) > 1:
            raise InputError(f"{column.title} cannot be both {' and '.join(both)}")
    if "label" not in layout.roles and (not saved or options.label is not None):
        _settle_rating(layout, promote)
    _choose_features(layout)
    return layout


def _follows(table: Table, saved: dict[str, Any]) -> bool:
    """Whether a later table is laid out like the first."""
    if table.has_header or len(table.columns) != len(saved["columns"]):
        return [column.name for column in table.columns] == saved["column_names"]
    if saved["has_header"] and "time" in saved["columns"]:  # Bare columns may be in another order.
        time = table.columns[saved["columns"].index("time")]
        guess = guess_roles(table, {}, set(), timed=True)
        return bool(guess.doubts) or guess.roles.get("time", time) is time
    return True


def _settle_roles(layout: Layout, timed: bool) -> None:
    """Fill the roles that the user left open."""
    table, roles, options, saved = layout.table, layout.roles, layout.options, layout.saved
    by_position = not table.has_header and not roles and options.features is None
    asked = set(table.matches(*options.features or ()))
    for role in NAMED_ROLES:
        name = (saved[role] if saved and table.has_header else None) or table.stated.get(role)
        if name and len(found := table.matches(name)) == 1 and found[0] not in roles.values():
            roles.setdefault(role, found[0])
    guess = guess_roles(table, roles, asked if table.has_header else set(), timed)
    time, parts = guess.roles.get("time"), times.calendar_parts(table)
    whole = time is not None and (Profile(time).absolute or Profile(time).time_name == 4)
    if timed and parts and "time" not in roles and not whole:
        problem = f"{table.name}: the time seems to be split over the columns {', '.join(parts)}"
        raise Doubt(f"{problem}; if not, give --time NAME", time=",".join(parts))
    roles |= guess.roles
    layouts.sociopatterns(table, roles)
    if table.has_header:
        named = {names.plain(c.name): c for c in reversed(layout.free) if c not in asked}
        labels = [named[name] for name in names.LABELS if name in named]
        labels = [column for column in labels if _holds_classes(Profile(column), options)]
        named |= {names.plain(column.name): column for column in asked}  # A weight may be both.
        weights = [named[n] for n in names.WEIGHTS if n in named and named[n].kind == "number"]
        for role, found in (("label", labels), ("weight", weights)):
            if found and (not saved or saved[role]):
                roles.setdefault(role, found[0])
    elif len(extras := [c for c in layout.free if c.kind != "empty"]) == 1:
        extra, kind = Profile(extras[0]), extras[0].kind
        flag = kind == "number" and {0} <= set(extra.numbers) <= {0, 1}
        if flag or (
            kind == "text" and len(extra.distinct) <= max(2, min(200, len(extra.cells) / 2))
        ):
            roles.setdefault("label", extra.column)
        elif kind == "number" and not extra.counts_rows:
            roles.setdefault("weight", extra.column)
    if guess.doubts and {"src", "dst"} <= roles.keys():
        _ask(layout, [role for role in NAMED_ROLES if role in guess.doubts], by_position)


def _ask(layout: Layout, doubts: list[str], by_position: bool) -> NoReturn:
    table, likely = layout.table, {role: layout.roles[role].name for role in doubts}
    row = " ".join(str(column.data[0].as_py()) for column in table.columns[:8])
    seen = f"the columns {table.listing()}" if table.has_header else f"rows such as {row!r}"
    flags = " ".join(f"--{role} NAME" for role in doubts)
    raise Doubt(
        f"{table.name}: {seen} leave in doubt which column is {' and '.join(doubts)} (likely "
        f"{' and '.join(likely.values())}); {'--columns' if by_position else flags} says which",
        **({"columns": ",".join(layout.by_position()).rstrip(",_")} if by_position else likely),
    )


def _holds_classes(labels: Profile, options: ReadOptions) -> bool:
    few = not labels.fractional and len(labels.distinct) <= cells.MAX_CLASSES / 2
    return labels.column.kind in ("number", "text") and (few or options.label_threshold is not None)


def _settle_rating(layout: Layout, promote: bool) -> None:
    """A signed rating is a label, never an input. So is a weight that is given a threshold."""
    roles, table, options = layout.roles, layout.table, layout.options
    named = [c for c in layout.free if names.plain(c.name) == "rating" and c.kind == "number"]
    guessed = not table.has_header and options.columns is None and options.weight is None
    wanted = promote or options.label_threshold is not None
    value = named[0] if named else roles.get("weight") if guessed or wanted else None
    if value is None and wanted:
        raise InputError(f"{table.name} has no label column; give --label NAME or --columns")
    if value is not None and not wanted and options.columns is None and not options.features:
        rating = Profile(value)
        if wanted := rating.small_integers and rating.numbers.min() < 0:
            options.label_threshold = 0.0
    if value is not None and wanted:
        layout.roles = {role: c for role, c in roles.items() if c is not value} | {"label": value}


def _choose_features(layout: Layout) -> None:
    table, options, weight = layout.table, layout.options, layout.roles.get("weight")
    if weight is not None and not table.has_header:
        weight.alias, weight.name = weight.name, "weight"
    if options.features is not None:
        layout.features = []
        for name in options.features:
            group = [column for column in table.columns if column.alias == name]
            layout.features += group or [table.find(name, "--features")]
    elif not layout.saved:
        chosen = set(table.matches(*options.categories or ()))
        for column in layout.free if table.has_header and options.columns is None else ():
            stated = column.name == table.stated.get("unused") and "the kind of graph"
            if column not in chosen and (reason := stated or _why_unused(column)):
                layout.reasons[column] = reason
            else:
                chosen.add(column)
        if weight is not None and len(weight.data.unique()) > 1:
            chosen.add(weight)  # Streams see a weight only as a feature.
        layout.features = [c for c in table.columns if c in chosen or c in layout.features]
    for role, column in layout.roles.items():
        if role != "weight" and column in layout.features:
            raise InputError(f"{column.title} is the {role}, so it cannot be a feature too")


def _why_unused(column: Column) -> str | None:
    by_kind = {"empty": "empty", "date": "another time", "clock": "another time"}
    if reason := by_kind.get(column.kind) or names.why_no_feature(column.name):
        return reason
    if not cells.is_category(column):
        return names.KEY if len(column) > 9 and Profile(column).counts_rows else None
    if names.is_prose(column.name):
        return "free text"
    distinct = len({str(cell).casefold() for cell in column.sample.unique()})
    varied = distinct > min(4 * MAX_LEVELS, max(3, len(column.sample) / 2))
    return "too many different values" if varied else None
