"""Which column plays which role: as the user says, else as a saved run did, else as names show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgnn_fast.data import names
from dgnn_fast.data.cells import MAX_CLASSES, is_category
from dgnn_fast.data.encoder import MAX_LEVELS
from dgnn_fast.data.options import ReadOptions
from dgnn_fast.data.positions import guess_roles, is_signed_rating
from dgnn_fast.data.table import Column, Table, as_text
from dgnn_fast.errors import InputError

_NAMED_ROLES = ("src", "dst", "time", "label", "weight")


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
        _join_date_and_clock(table)
    layout = Layout(table, threshold=options.label_threshold)
    given = {role: getattr(options, role) for role in _NAMED_ROLES}
    given = {role: name for role, name in given.items() if name is not None}
    # Without a header, the value of a signed list still answers to its usual names.
    promote = not table.has_header and names.plain(given.get("label", "")) in (
        "rating",
        "weight",
        "label",
        "sign",
    )
    for role, name in given.items():
        if role != "label" or not promote:
            layout.roles[role] = table.find(name, f"--{role}")
    if options.columns is not None:
        layout.assign(options.columns)
    elif saved and _follows(table, saved):
        layout.assign(saved["columns"])
    elif table.has_header:
        _assign_by_name(layout, options, saved, time_needed)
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
    # The run's own order holds for bare columns, unless dates stand where it had none.
    roles = saved["columns"]
    return len(roles) == len(table.columns) and all(
        column.kind != "date" or role in ("time", "_")
        for role, column in zip(roles, table.columns, strict=True)
    )


def _assign_by_name(
    layout: Layout, options: ReadOptions, saved: dict[str, Any] | None, time_needed: bool
) -> None:
    roles, table = layout.roles, layout.table
    for role in _NAMED_ROLES if saved else ():
        found = table.matches(saved[role]) if saved and saved.get(role) else []
        if len(found) == 1 and found[0] in layout.free:
            roles.setdefault(role, found[0])
    asked = {c for name in options.features or () for c in table.matches(name)}

    def free() -> list[Column]:
        return [column for column in layout.free if column not in asked]

    if "src" not in roles or "dst" not in roles:
        roles.update(_find_ends(free(), roles))
    if "time" not in roles:
        dated = [column for column in free() if column.kind == "date"]
        hinted = [c for c in free() if names.hints_at_time(c.name) and c.kind in ("number", "date")]
        plain = [column for column in free() if names.plain(column.name) in names.TIMES]
        if (
            len(dated) == 1
            and plain
            and plain[0].kind == "number"
            and names.plain(plain[0].name) == "time"
        ):
            plain += dated  # Beside a date, "time" may be a duration or an hour.
        found = plain or dated or (hinted if time_needed else [])
        if len(found) == 1:
            roles["time"] = found[0]
        elif found:
            choices = " or ".join(repr(column.name) for column in found)
            raise InputError(f"{table.name}: the time may be {choices}; say which with --time NAME")
    by_name = {names.plain(column.name): column for column in reversed(free())}
    for role, usual in (("label", names.LABELS), ("weight", sorted(names.WEIGHTS))):
        found = [by_name[name] for name in usual if name in by_name]
        if role not in roles and found and (not saved or saved.get(role)):
            if (
                role == "weight"
                and found[0].kind == "number"
                or role == "label"
                and _holds_classes(found[0], options)
            ):
                roles[role] = found[0]
    if "ci" in by_name and "cj" in by_name:
        roles.update(src_label=by_name["ci"], dst_label=by_name["cj"])


def _find_ends(columns: list[Column], roles: dict[str, Column]) -> dict[str, Column]:
    """The two ends, if exactly one pair of names fits in the best way that any does."""
    columns = [column for column in columns if column.kind != "date"]
    stems = {column: names.stem(column.name) for column in [*columns, *roles.values()]}
    telling = [c for c in columns if names.is_known(c.name) or names.numbered_end(c.name)]
    sources = [roles["src"]] if "src" in roles else telling
    targets = [roles["dst"]] if "dst" in roles else telling

    def rank(src: Column, dst: Column) -> int:
        pair = stems[src], stems[dst]
        ends = names.numbered_end(src.name), names.numbered_end(dst.name)
        if pair in names.PAIRS:
            return 5
        starts = pair[0] in names.SOURCES or "src" in roles
        if starts and (pair[1] in names.DESTINATIONS or "dst" in roles):
            return 4
        if (starts or pair[0] in names.USERS) and pair[1] in names.ITEMS:
            return 3
        if pair[0] in names.USERS and (pair[1] in names.DESTINATIONS or "dst" in roles):
            return 2
        numbered = ends[0] and ends == ((ends[0][0], "src"), (ends[0][0], "dst"))
        return int(bool(numbered) or pair in names.LETTER_PAIRS)

    ranks = {(src, dst): rank(src, dst) for src in sources for dst in targets if src is not dst}
    best = [pair for pair, value in ranks.items() if value and value == max(ranks.values())]
    return dict(zip(("src", "dst"), best[0], strict=True)) if len(best) == 1 else {}


def _holds_classes(column: Column, options: ReadOptions) -> bool:
    if options.label_threshold is not None or column.kind == "empty":
        return column.kind != "empty"
    cells = {str(cell).removesuffix(".0") for cell in column.sample(10 * MAX_CLASSES)}
    fractions = column.kind == "number" and any("." in cell or "," in cell for cell in cells)
    return column.kind in ("number", "text") and not fractions and len(cells) <= MAX_CLASSES / 2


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
    """A signed rating is a label, never an input. So is a weight that the user puts a threshold on."""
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
    if reason := names.why_no_feature(column.name):
        return "empty" if column.kind == "empty" else reason
    if column.kind in ("empty", "date", "clock"):
        return "empty" if column.kind == "empty" else "another time"
    if is_category(column):
        cells = column.sample(5000)
        distinct = len(set(cells))
        return (
            "too many different values"
            if distinct > min(4 * MAX_LEVELS, max(3, len(cells) / 2))
            else None
        )
    if pa.types.is_integer(column.data.type) and len(column) > 9:
        start = column.data[:1000].to_numpy()
        if start[0] in (0, 1) and (np.diff(start) == 1).all():
            return "an id or row index"
    return None


def _join_date_and_clock(table: Table) -> None:
    """A column of days and a column of times of day are one time."""
    columns = table.columns[:64]
    clocks = [
        column
        for column in columns
        if column.is_text and column.kind == "clock"
        if not table.has_header or names.hints_at_time(column.name)
    ]
    days = [c for c in columns if c.kind == "date"] if len(clocks) == 1 else []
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
