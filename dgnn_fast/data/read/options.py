"""What a user may say about how to read the data."""

import codecs
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Self

from dgnn_fast.data.clock import unit_named, zone_named
from dgnn_fast.errors import InputError

NAMED_ROLES = ("src", "dst", "time", "label", "weight")
ROLES = (*NAMED_ROLES, "src_label", "dst_label", "feature", "_")


class Doubt(InputError):
    """A refusal that options can settle. `likely` holds those of the likeliest reading."""

    def __init__(self, problem: str, **likely: Any) -> None:
        super().__init__(problem)
        self.likely = likely


def as_flags(options: dict[str, Any]) -> str:
    return " ".join(
        f"--{'no-' * (value is False)}{key.replace('_', '-')}"
        + ("" if isinstance(value, bool) else " '{}'".format(value.replace("'", "'\\''")))
        for key, value in options.items()
    )


@dataclass
class ReadOptions:
    """The keywords of `read_events`. None lets the data decide. Lists may be comma-joined text.

    Without a header, the columns are named `column1`, `column2` and so on.

    Args:
        columns: Roles by position: `src`, `dst`, `time`, `weight`, `label`, `src_label`,
            `dst_label`, `feature`, or `_` for none.
        src: The column of sources.
        dst: The column of destinations.
        time: The column of times, or the parts of a date, as in `"year,month,day"`.
        label: The column of labels.
        weight: The column of weights.
        features: Exactly these columns are edge features; `""` for none.
        categories: Features that are categories though they look like numbers.
        label_threshold: A label above this is class 1.
        time_format: `strptime` codes, or `"excel"` for a spreadsheet's serial numbers.
        time_unit: The unit of numeric times: `ns`, `us`, `ms`, `s`, `m`, `h`, `d` or `w`.
        timezone: The zone of dates that name none, such as `"Europe/Paris"`; UTC by default.
        bipartite: Whether source 7 and destination 7 are two nodes.
        undirected: Whether direction means nothing. Rows are neither doubled nor merged.
        node_labels: A table whose rows are an id and a label.
        node_features: A table whose rows are an id and its features, or a `.npy` file with a row
            for each id from 0. A list of two gives the sides of a bipartite graph.
        decimal: The decimal mark, where `1,234` could be read either way.
        encoding: For text that is not UTF-8.
        separator: What stands between cells, where that is not found; `"tab"` for a tab.
        dst_separator: What stands between destinations, where a row lists several.
        event_id: The column that shows which rows are repeats; `""` for none.
        skip_bad_rows: Leave out the rows that cannot be used.

    Examples:
        >>> table = {"a": [1, 2], "b": [1, 1], "day": [5, 6]}
        >>> dgnn_fast.read_events(table, src="a", dst="b", time="day", bipartite=True).num_nodes
        3
    """

    columns: Sequence[str] | None = None
    src: str | None = None
    dst: str | None = None
    time: str | None = None
    label: str | None = None
    weight: str | None = None
    features: Sequence[str] | None = None
    categories: Sequence[str] | None = None
    label_threshold: float | None = None
    time_format: str | None = None
    time_unit: str | None = None
    timezone: str | None = None
    bipartite: bool | None = None
    undirected: bool | None = None
    node_labels: Any = None
    node_features: Any = None
    decimal: str | None = None
    encoding: str | None = None
    separator: str | None = None
    dst_separator: str | None = None
    event_id: str | None = None
    skip_bad_rows: bool = False

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any], saved: dict[str, Any] | None) -> Self:
        """A run's `saved` options hold for later input. Some cannot be overridden."""
        known = [item.name for item in fields(cls)]
        if unknown := sorted(keywords.keys() - known):
            raise InputError(f"{unknown[0]!r} is not a reading option; they are {', '.join(known)}")
        options = cls(**keywords)
        if saved is None:
            return options
        for key in ("bipartite", "undirected", "label_threshold", "categories"):
            given, kept = getattr(options, key), saved[key]
            if given is not None and (
                set(given) != set(kept) if key == "categories" else given != kept
            ):
                raise InputError(
                    f"--{key.replace('_', '-')} differs from the run's, which is {kept}"
                )
            setattr(options, key, kept)
        for key in ("decimal", "encoding", "timezone", "separator", "dst_separator", "event_id"):
            if getattr(options, key) is None:  # A run without the option goes on without it.
                setattr(options, key, saved.get(key, ""))
        return options

    def __post_init__(self) -> None:
        self.columns, self.features, self.categories = map(
            _as_names, (self.columns, self.features, self.categories)
        )
        for role in NAMED_ROLES:  # A DataFrame's columns may be named by numbers.
            if (name := getattr(self, role)) is not None:
                setattr(self, role, str(name))
        if self.columns is not None:
            self.columns = [role.lower() for role in self.columns]
            self._check_columns(self.columns)
        if self.time_unit is not None:
            self.time_unit = unit_named(self.time_unit)
            if self.time_format is not None and self.time_unit != "s":
                raise InputError("--time-format is for dates and --time-unit for numbers; give one")
        if self.timezone is not None:
            zone_named(self.timezone)
        if self.time_format not in (None, "excel", "ISO8601") and "%" not in str(self.time_format):
            raise InputError("--time-format takes strptime's codes, as in %d/%m/%Y, or excel")
        threshold = self.label_threshold
        if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
            raise InputError("--label-threshold must be a finite number")
        if self.separator in ("\\t", "tab"):
            self.separator = "\t"
        if set(self.separator or "") & set('"\r\n'):
            raise InputError("--separator cannot hold a quote or a line break")
        if self.decimal not in (None, ".", ","):
            raise InputError("--decimal must be '.' or ','")
        try:
            "a".encode(self.encoding or "utf-8")
            self.encoding = self.encoding and codecs.lookup(self.encoding).name
        except LookupError:
            raise InputError(f"--encoding: {self.encoding!r} is not a known encoding") from None

    def _check_columns(self, columns: Sequence[str]) -> None:
        if ("src_label" in columns) != ("dst_label" in columns):
            raise InputError("--columns: src_label and dst_label go together")
        for role in columns:
            if role not in ROLES:
                raise InputError(f"--columns: {role!r} is not a role; use {', '.join(ROLES)}")
            if role not in ("feature", "_") and columns.count(role) > 1:
                raise InputError(f"--columns names {role} twice")
            if getattr(self, "features" if role == "feature" else role, None) is not None:
                raise InputError(f"both --columns and a name say which column is {role}; give one")


def _as_names(names: Sequence[str] | None) -> list[str] | None:
    if isinstance(names, str):
        names = [name for name in names.split(",") if name.strip()]
    return None if names is None else [str(name).strip() for name in names]
