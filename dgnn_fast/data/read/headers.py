"""Roles for columns from their names."""

from typing import Any

from dgnn_fast.data.read import names
from dgnn_fast.data.read.cells import MAX_CLASSES
from dgnn_fast.data.read.options import NAMED_ROLES, ReadOptions
from dgnn_fast.data.read.table import Column, Table
from dgnn_fast.errors import InputError


def assign_by_name(
    table: Table,
    roles: dict[str, Column],
    options: ReadOptions,
    saved: dict[str, Any] | None,
    time_needed: bool,
) -> None:
    """Fill the `roles` that the user left open: by a saved run's names, then by the usual ones."""
    asked = {column for name in options.features or () for column in table.matches(name)}

    def free() -> list[Column]:
        return [c for c in table.columns if c not in asked and c not in roles.values()]

    for role in NAMED_ROLES:
        found = table.matches(saved[role]) if saved and saved[role] else []
        if len(found) == 1 and found[0] not in roles.values():
            roles.setdefault(role, found[0])
    if "src" not in roles or "dst" not in roles:
        roles.update(_find_ends(free(), roles))
    if "time" not in roles and (found := _find_times(free(), time_needed)):
        if len(found) > 1:
            choices = " or ".join(repr(column.name) for column in found)
            raise InputError(f"{table.name}: the time may be {choices}; say which with --time NAME")
        roles["time"] = found[0]
    named = {names.plain(column.name): column for column in reversed(free())}
    labels = [named[n] for n in names.LABELS if n in named and _holds_classes(named[n], options)]
    named |= {names.plain(column.name): column for column in asked}  # A weight may be both.
    weights = [named[n] for n in names.WEIGHTS if n in named and named[n].kind == "number"]
    for role, found in (("label", labels), ("weight", weights)):
        if found and (not saved or saved[role]):
            roles.setdefault(role, found[0])
    if "ci" in named and "cj" in named:  # SocioPatterns: the class of each end.
        roles.update(src_label=named["ci"], dst_label=named["cj"])


def _find_times(columns: list[Column], needed: bool) -> list[Column]:
    """The columns with the best claim to be the time."""
    dated = [column for column in columns if column.kind == "date"]
    usual = [column for column in columns if names.plain(column.name) in names.TIMES]
    if [(names.plain(column.name), column.kind) for column in usual] == [("time", "number")]:
        return usual + dated  # Beside a date, "time" may be a duration or an hour.
    hinted = [c for c in columns if needed and names.hints_at_time(c.name) and c.kind == "number"]
    return usual or dated or hinted


def _find_ends(columns: list[Column], roles: dict[str, Column]) -> dict[str, Column]:
    """The two ends, if one pair of names fits better than all others."""
    telling = [
        column
        for column in columns
        if (names.is_known(column.name) or names.numbered_end(column.name))
        and column.kind != "date"
    ]
    ranks = {
        (src, dst): _rank(src.name, dst.name, roles)
        for src in ([roles["src"]] if "src" in roles else telling)
        for dst in ([roles["dst"]] if "dst" in roles else telling)
        if src is not dst
    }
    best = [pair for pair, rank in ranks.items() if rank and rank == max(ranks.values())]
    return dict(zip(("src", "dst"), best[0], strict=True)) if len(best) == 1 else {}


def _rank(src: str, dst: str, roles: dict[str, Column]) -> int:
    pair = names.stem(src), names.stem(dst)
    starts = pair[0] in names.SOURCES or "src" in roles
    ends = pair[1] in names.DESTINATIONS or "dst" in roles
    first, second = names.numbered_end(src), names.numbered_end(dst)
    numbered = first is not None and (first[1], second) == ("src", (first[0], "dst"))
    from_best = (
        pair in names.PAIRS,
        starts and ends,
        (starts or pair[0] in names.USERS) and pair[1] in names.ITEMS,
        numbered or pair in names.LETTER_PAIRS,
        pair[0] in names.USERS and ends,
    )
    return len(from_best) - from_best.index(True) if any(from_best) else 0


def _holds_classes(column: Column, options: ReadOptions) -> bool:
    if column.kind not in ("number", "text"):
        return False
    cells = {str(cell).removesuffix(".0") for cell in column.sample(10 * MAX_CLASSES).to_pylist()}
    fractions = column.kind == "number" and any("." in cell or "," in cell for cell in cells)
    return options.label_threshold is not None or (not fractions and len(cells) <= MAX_CLASSES / 2)
