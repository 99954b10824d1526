"""Which column plays which role: as the user says, else as a saved run did, else as names show."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow.compute as pc

from dgnn_fast.data.encoder import MAX_LEVELS
from dgnn_fast.data.read import names
from dgnn_fast.data.read.cells import is_category
from dgnn_fast.data.read.headers import assign_by_name
from dgnn_fast.data.read.options import NAMED_ROLES, ReadOptions
from dgnn_fast.data.read.positions import guess_roles, is_signed_rating
from dgnn_fast.data.read.table import Column, Table
from dgnn_fast.data.read.times import join_date_and_clock
from dgnn_fast.errors import InputError

_VALUE_NAMES = ("rating", "weight", "label", "sign")


@dataclass
class Layout:
    table: Table
    roles: dict[str, Column] = field(default_factory=dict)
    features: list[Column] = field(default_factory=list)
    reasons: dict[Column, str] = field(default_factory=dict)  # Why a column is unused.
    threshold: float | None = None

    @property
    def free(self) -> list[Column]:
        taken = {*self.roles.values(), *self.features}
        return [column for column in self.table.columns if column not in taken]

    @property
    def bipartite(self) -> bool:
        ends = {names.stem(self.roles[end].name) for end in ("src", "dst")}
        return bool(ends & names.ITEMS) and not ends <= names.ITEMS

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


def choose_layout(
    table: Table, options: ReadOptions, saved: dict[str, Any] | None, time_needed: bool
) -> Layout:
    """`saved` is the `options` of a run's events. Its features are left for the caller to match."""
    if options.columns is None or len(options.columns) < len(table.columns):
        join_date_and_clock(table)
    layout = Layout(table, threshold=options.label_threshold)
    given = {role: getattr(options, role) for role in NAMED_ROLES}
    given = {role: name for role, name in given.items() if name is not None}
    # Without a header, the value of a signed list still answers to its usual names.
    promote = not table.has_header and names.plain(options.label or "") in _VALUE_NAMES
    for role, name in given.items():
        if role != "label" or not promote:
            layout.roles[role] = table.find(name, f"--{role}")
    if options.columns is not None:
        layout.assign(options.columns)
    elif saved and _follows(table, saved):
        layout.assign(saved["columns"])
        for column, name in zip(table.columns, saved["column_names"], strict=True):
            column.name = name
    elif table.has_header:
        assign_by_name(table, layout.roles, options, saved, time_needed)
    elif not {"src", "dst", "time"} <= layout.roles.keys():
        layout.assign(guess_roles(table, time_needed))
    _check_roles(layout, time_needed)
    if not saved or options.label is not None:
        _settle_label(layout, options, promote)
    _choose_features(layout, options, automatic=not saved)
    return layout


def _follows(table: Table, saved: dict[str, Any]) -> bool:
    """Whether a later table is laid out like the first."""
    if table.has_header:
        return [column.name for column in table.columns] == saved["column_names"]
    roles = saved["columns"]
    if len(roles) != len(table.columns):
        return False
    if saved["has_header"] and "time" in roles:  # Bare columns need not be in that header's order.
        with suppress(InputError):
            return guess_roles(table, time_needed=True).index("time") == roles.index("time")
    return True


def _check_roles(layout: Layout, time_needed: bool) -> None:
    needed = ("src", "dst", "time") if time_needed else ("src", "dst")
    if missing := [role for role in needed if role not in layout.roles]:
        raise InputError(
            f"{layout.table.name}: cannot tell which column is {' and '.join(missing)} among "
            f"{layout.table.listing()}; give {' '.join(f'--{role} NAME' for role in missing)}, "
            "or roles by position, as in --columns src,dst,time"
        )
    columns = list(layout.roles.values())
    for column in columns:
        if columns.count(column) > 1:
            both = " and ".join(role for role, other in layout.roles.items() if other is column)
            raise InputError(f"{column.title} cannot be both {both}")
    if ("src_label" in layout.roles) != ("dst_label" in layout.roles):
        raise InputError("--columns: src_label and dst_label go together")


def _settle_label(layout: Layout, options: ReadOptions, promote: bool) -> None:
    """A signed rating is a label, never an input. So is a weight that is given a threshold."""
    roles, table = layout.roles, layout.table
    if "label" not in roles:
        named = [c for c in layout.free if names.plain(c.name) == "rating" and c.kind == "number"]
        guessed = not table.has_header and options.columns is None and options.weight is None
        wanted = promote or options.label_threshold is not None
        value = named[0] if named else roles.get("weight") if guessed or wanted else None
        unasked = options.columns is None and not options.features
        if value is not None and (wanted or (unasked and is_signed_rating(value))):
            roles["label"] = value
            if roles.get("weight") is value:
                del roles["weight"]
            if not wanted:
                layout.threshold = 0.0
        elif wanted:
            raise InputError(f"{table.name} has no label column; give --label NAME or --columns")


def _choose_features(layout: Layout, options: ReadOptions, automatic: bool) -> None:
    table, weight = layout.table, layout.roles.get("weight")
    if weight is not None and not table.has_header:
        weight.alias, weight.name = weight.name, "weight"
    if options.features is not None:
        layout.features = []
        for name in options.features:
            group = [column for column in table.columns if column.alias == name]
            layout.features += group or [table.find(name, "--features")]
    elif automatic:
        chosen = {
            *layout.features,
            *(table.find(n, "--categories") for n in options.categories or ()),
        }
        for column in layout.free if table.has_header and options.columns is None else ():
            if column not in chosen and (reason := _why_unused(column)):
                layout.reasons[column] = reason
            else:
                chosen.add(column)
        # Streams see a weight only as a feature.
        if weight is not None and len(pc.unique(weight.data)) > 1:
            chosen.add(weight)
        layout.features = [column for column in table.columns if column in chosen]
    for role, column in layout.roles.items():
        if role != "weight" and column in layout.features:
            raise InputError(f"{column.title} is the {role}, so it cannot be a feature too")


def _why_unused(column: Column) -> str | None:
    if column.kind == "empty":
        return "empty"
    if reason := names.why_no_feature(column.name):
        return reason
    if column.kind in ("date", "clock"):
        return "another time"
    if is_category(column):
        if names.is_prose(column.name):
            return "free text"
        cells = column.sample(5000).to_pylist()
        distinct = len({str(cell).casefold() for cell in cells})
        return (
            "too many different values"
            if distinct > min(4 * MAX_LEVELS, max(3, len(cells) / 2))
            else None
        )
    start = [str(cell) for cell in column.data[:1000].to_pylist()] if len(column) > 9 else []
    if (
        start
        and start[0] in "01"
        and start == [str(int(start[0] or 2) + n) for n in range(len(start))]
    ):
        return "an id or row index"
    return None
