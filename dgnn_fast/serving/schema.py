"""How a run reads ids, times and labels: between the user's own and the model's numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Clock, Events, FeatureEncoder, NodeIds, read_events
from dgnn_fast.data.dates import EXCEL
from dgnn_fast.data.ids import Side, as_list
from dgnn_fast.data.values import label_key, parse_number, reclass
from dgnn_fast.errors import InputError

# A query gives ids that it does not know these numbers past the known nodes, which are blank.
SPARE_NODES = 2


@dataclass
class Schema:
    """Also what `read_events(like=...)` takes, to read later input as the first was read."""

    options: dict[str, Any]
    ids: NodeIds
    clock: Clock
    undirected: bool
    classes: tuple[int | str, ...]
    node_classes: tuple[int | str, ...]

    @classmethod
    def of(cls, events: Events) -> Schema:
        classes = events.classes, events.node_classes
        return cls(events.options, events.ids.copy(), events.clock, events.undirected, *classes)

    def read(self, data: Any, **options: Any) -> Events:
        """Later input on this clock, numbered by a grown copy of these ids."""
        if not isinstance(data, Events):
            return read_events(data, like=self, **options)
        if options:
            raise InputError("these events are read already; reading options go to read_events")
        if (data.bipartite, data.undirected) != (self.ids.bipartite, self.undirected):
            raise InputError("read the events with the run's bipartite= and undirected=")
        if data.clock.unit and data.clock.unit != (self.clock.unit or "s"):
            raise InputError(f"the events' times are in {data.clock.unit}, and the run's are not")
        ids = self.ids.copy()
        src, dst = ids.add_pairs(data.ids.names(data.src), data.ids.names(data.dst))
        time = replace(self.clock, timezone="UTC").offsets(data.times())
        parts: dict[str, Any] = {"src": src, "dst": dst, "time": time, "ids": ids}
        if data.snapshot_times is not None:
            parts["snapshot_times"] = data.snapshot_times + (data.clock.origin - self.clock.origin)
        if data.labels is not None and self.classes:
            parts["labels"] = reclass(data.labels, list(data.classes), list(self.classes))
        was = np.full(len(ids), -1)
        was[src], was[dst] = data.src, data.dst
        if data.node_features is not None:  # Only the rows of new nodes are ever read.
            parts["node_features"] = data.node_features[np.maximum(was, 0)]
        if data.node_labels is not None:
            labels = reclass(data.node_labels, list(data.node_classes), list(self.node_classes))
            parts["node_labels"] = np.where(was < 0, -1, labels[was])
        parts |= {"classes": self.classes, "node_classes": self.node_classes}
        return replace(data, clock=self.clock, exact_time=None, **parts)

    def rows(self, src: Any, dst: Any, t: Any) -> tuple[list[Any], list[Any], np.ndarray]:
        """Checked ids and offsets of one length. A scalar stands for every row."""
        columns = self.ids.convert(src, "src"), self.ids.convert(dst, "dst"), self.clock.offsets(t)
        if len(columns[0]) == len(columns[1]) == len(columns[2]):
            return columns
        return broadcast(("src", "dst", "t"), (src, dst, t), columns)

    @staticmethod
    def side(side: Side | None) -> Side:
        if side not in (None, "src", "dst"):
            raise InputError(f'side must be "src" or "dst", not {side!r}')
        return side or "src"

    def numbers(self, keys: Any, side: Side) -> np.ndarray:
        """Node numbers, with a blank node for every id that is not known."""
        numbers = self.ids.lookup(keys, side)
        numbers[numbers < 0] = len(self.ids)
        return numbers

    def pair_numbers(self, src: list[Any], dst: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """As `numbers`; two unknown ids in a row are two different nodes."""
        sources, destinations = self.ids.lookup(src, "src"), self.ids.lookup(dst, "dst")
        if len(src) != 1 or sources[0] < 0 or destinations[0] < 0:
            sources[sources < 0] = blank = len(self.ids)
            for row in np.flatnonzero(destinations < 0).tolist():
                destinations[row] = blank + (self.ids.bipartite or src[row] != dst[row])
        return sources, destinations

    def add_pairs(self, src: list[Any], dst: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Numbers for ids that `rows` has checked, new ones included."""
        if len(src) != 1:
            return self.ids.add_pairs(src, dst)
        numbers = self.ids.extend(src + dst, (0, int(self.ids.bipartite)))
        return numbers[:1], numbers[1:]

    def class_numbers(self, labels: Any, count: int) -> np.ndarray:
        """Places in `classes`, and -1 for a label that is unknown, as in a file."""
        (values,) = broadcast(("labels",), (labels,), (as_list(labels),), count)
        places = {"na": -1} | {label_key(name): place for place, name in enumerate(self.classes)}
        threshold, numbers = self.options.get("label_threshold"), np.full(count, -1)
        for row, value in enumerate(values):
            if (key := label_key(value)) is None:
                continue
            try:
                if threshold is None:
                    numbers[row] = places[key]
                elif not math.isnan(number := parse_number(value, self.options.get("decimal"))):
                    numbers[row] = number > threshold
            except (KeyError, ValueError):
                raise InputError(f"row {row}, label: {value!r} is not a known class") from None
        return numbers

    def state_dict(self) -> dict[str, Any]:
        return {**vars(self), "ids": self.ids.state_dict(), "clock": self.clock.state_dict()}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Schema:
        ids, clock = NodeIds.from_state_dict(state["ids"]), Clock.from_state_dict(state["clock"])
        if state["options"].get("time_format") == EXCEL:  # Some runs hold it only there.
            clock = replace(clock, time_format=EXCEL)
        return cls(**{**state, "ids": ids, "clock": clock})


def broadcast(
    names: tuple[str, ...],
    given: tuple[Any, ...],
    columns: tuple[Any, ...],
    count: int | None = None,
) -> Any:
    """Repeat the `columns` that were `given` as scalars; the others must agree in length."""
    lengths = {
        name: len(column)
        for name, value, column in zip(names, given, columns, strict=True)
        if len(column) != 1 or np.ndim(value)
    }
    if count is not None:
        lengths["the call"] = count
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise InputError(f"row {min(lengths.values())} is incomplete: {found}")
    rows = next(iter(lengths.values()), 1)
    return tuple(
        column
        if len(column) == rows
        else column * rows
        if isinstance(column, list)
        else column.repeat(rows)
        for column in columns
    )


def encode_features(encoder: FeatureEncoder, raw: Any, count: int, required: bool) -> np.ndarray:
    """float32 [count, dim]. One flat row stands for every row."""
    if raw is None and required and count:
        raise InputError(
            f"this run was trained with {len(encoder.names)} features, starting with "
            f"{encoder.names[0]!r}; pass features=, with None or NaN for a value that is not known"
        )
    rows = encoder.transform(raw, count)
    if count > 1 and hasattr(raw, "__len__") and len(raw) == 1 and np.ndim(raw) == 2:
        raise InputError(f"row 1 is incomplete: features has 1, the call has {count}")
    return rows
