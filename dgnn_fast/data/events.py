"""A graph that changes over time, as every reader gives it and every task takes it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from dgnn_fast.data.clock import Clock
from dgnn_fast.data.encoder import FeatureEncoder
from dgnn_fast.data.features import FeatureTable
from dgnn_fast.data.ids import NodeIds

_PER_EVENT = ("src", "dst", "time", "features", "weight", "labels", "exact_time", "event_ids")
FRAME_KEY = "dgnn_fast"  # In a frame's `attrs`: what its columns alone do not show.


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """Who met whom and when, as NumPy arrays in order of time. Get one from `read_events`.

    Ties keep the order of the input. `len(events)` counts them, and `events[a:b]` is a part with
    the same node numbers and clock.

    Attributes:
        src: The sources' node numbers, int64 `[n]`, given in order of first appearance.
        dst: The destinations' node numbers, int64 `[n]`.
        time: float64 `[n]`, as offsets from the first whole time.
        features: The events' features, as they were given.
        ids: A `NodeIds`, which converts between node numbers and your ids.
        clock: A `Clock`, which converts between offsets and your times.
        weight: A number for each event, or None.
        labels: For each event a place in `classes`, with -1 for unknown; or None.
        classes: The distinct labels of events.
        node_features: Features by node number, or None.
        node_labels: For each node a place in `node_classes`, with -1 for unknown; or None.
        node_classes: The distinct labels of nodes.
        undirected: Whether direction means nothing.
        summary: How the input was read, in words.
        event_ids: For each event a uint64 hash of its id, with 0 for a blank; or None.

    Examples:
        >>> messages = dgnn_fast.read_events({"src": [7, 8], "dst": [8, 9], "time": [100, 130]})
        >>> messages.src.tolist(), messages.time.tolist()
        ([0, 1], [0.0, 30.0])
        >>> messages[1:].to_frame().to_numpy().tolist()
        [[8, 9, 130]]
    """

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray
    features: FeatureTable
    ids: NodeIds
    clock: Clock
    weight: np.ndarray | None = None  # May be signed; NaN is a gap.
    labels: np.ndarray | None = None
    classes: tuple[int | str, ...] = ()
    node_features: FeatureTable | None = None
    node_labels: np.ndarray | None = None
    node_classes: tuple[int | str, ...] = ()
    undirected: bool = False
    snapshot_times: np.ndarray | None = None  # The offset at which each file starts, in order.
    exact_time: np.ndarray | None = None  # The times as read, if `clock.times` would round them.
    options: dict[str, Any] = field(default_factory=dict)
    summary: str = ""
    event_ids: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.time)

    def __repr__(self) -> str:
        return f"Events({len(self):,} events, {self.num_nodes:,} nodes)"

    def __getitem__(self, rows: slice | np.ndarray) -> Events:
        """Some of the events, with the same node numbers and clock."""
        if not isinstance(rows, (slice, np.ndarray)):
            raise TypeError("Events take a slice or an array of rows; see to_frame() for values")
        columns = {name: getattr(self, name) for name in _PER_EVENT}
        part = replace(self, **{k: v[rows] for k, v in columns.items() if v is not None})
        if self.snapshot_times is None or len(part) == len(self):
            return part
        held = np.searchsorted(self.snapshot_times, part.time, side="right")
        kept = slice(held.min() - 1, held.max()) if len(part) else slice(0)
        return replace(part, snapshot_times=self.snapshot_times[kept])

    @property
    def num_nodes(self) -> int:
        """The number of nodes. A part of the events keeps that of the whole."""
        return len(self.ids)

    @property
    def bipartite(self) -> bool:
        """Whether sources and destinations are two separate sets of nodes."""
        return self.ids.bipartite

    @property
    def first_time(self) -> int | float:
        """The first event's time, as a number in your unit; dates as Unix seconds."""
        return self._number(0)

    @property
    def last_time(self) -> int | float:
        """The last event's time, as a number in your unit; dates as Unix seconds."""
        return self._number(-1)

    def times(self) -> np.ndarray:
        """The times as they were read: numbers, or datetime64 in UTC."""
        return self.clock.times(self.time) if self.exact_time is None else self.exact_time

    def fingerprint(self) -> str:
        """A digest of everything that training reads, whatever the file's name or form."""
        digest = hashlib.sha256()

        def take(*values: Any) -> None:
            for value in values:
                array = isinstance(value, np.ndarray)
                digest.update(np.ascontiguousarray(value).data if array else repr(value).encode())

        take(self.src, self.dst, self.time, self.weight, self.labels, self.node_labels)
        take(self.snapshot_times, self.ids.names().tolist(), self.clock.origin, self.clock.unit)
        take(self.bipartite, self.undirected, self.classes, self.node_classes)
        for table in (self.features, self.node_features):
            if table is not None and table.names:
                take(table.names, table.levels)
                for block in table.blocks():
                    take(*block.load())
        return digest.hexdigest()

    def to_frame(self) -> pd.DataFrame:
        """Convert the events to a pandas table, in your own ids and times.

        Returns:
            The columns `src`, `dst` and `time`, then the features and the label.
        """
        names = self.ids.names()
        time: Any = self.times()
        if self.clock.dates:
            time = pd.to_datetime(time, utc=True).tz_convert(self.clock.timezone or "UTC")
        columns = {"src": names[self.src], "dst": names[self.dst], "time": time}
        for name, values in self.features.columns().items():
            columns[f"{name}_feature" if name in columns else name] = values
        if self.weight is not None and self.options.get("weight") not in columns:
            columns["weight"] = self.weight
        if self.labels is not None:
            columns["label"] = np.array([*self.classes, None], dtype=object)[self.labels]
        frame = pd.DataFrame(columns).infer_objects()
        stated = {"bipartite": self.bipartite, "undirected": self.undirected}
        unit = None if self.clock.dates else self.clock.unit
        frame.attrs[FRAME_KEY] = stated | {"time_unit": unit, "categories": [*self.features.levels]}
        return frame

    def to_temporal_data(self, encoder: FeatureEncoder | None = None) -> Any:
        """Convert the events for PyTorch Geometric, which must be installed.

        Ids stay as they are if they can index a table (one space of small whole numbers), and are
        node numbers otherwise. Dates become Unix seconds.

        Args:
            encoder: Makes `msg`, unless the raw features are all numbers with no gaps. By default
                it is fitted on the first 70% of the events.

        Returns:
            A `TemporalData`.
        """
        import torch
        from torch_geometric.data import TemporalData

        index = self.ids.names()
        small = index.dtype == np.int64 and ((index >= 0) & (index < 10 * len(index) + 1e5)).all()
        if self.bipartite or not small:
            index = np.arange(self.num_nodes)
        msg = self.features.load()[0].astype(np.float32)
        if encoder or self.features.levels or np.isnan(msg).any():
            encoder = encoder or FeatureEncoder.fit(self.features[: int(0.7 * len(self))])
            msg = encoder.transform(self.features)
        time = Clock(self.clock.origin).times(self.time) if self.clock.dates else self.times()
        parts = {"src": index[self.src], "dst": index[self.dst], "t": time, "msg": msg}
        if self.labels is not None:
            parts["y"] = self.labels
        return TemporalData(**{name: torch.tensor(part) for name, part in parts.items()})

    def _number(self, row: int) -> int | float:
        if self.exact_time is None or self.clock.dates:
            return self.clock.number(self.time[row])
        return self.exact_time[row].item()
