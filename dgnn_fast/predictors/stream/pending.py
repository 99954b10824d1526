"""The events and edits of the batch that has not yet closed."""

import math
from typing import Any

import numpy as np

from dgnn_fast.data.stream import Stream

_COLUMNS = ("src", "dst", "time", "features")
# Of each edit's arguments, how many of the first are node numbers.
_NODE_ARGUMENTS = {"delete_edges": 2, "delete_nodes": 1, "update_nodes": 1}


class Pending:
    """Grows by appending, so that a long tie costs no more than its events."""

    def __init__(self, edge_dim: int) -> None:
        nodes = np.empty(0, np.int64)
        self._empty = nodes, nodes, np.empty(0), np.empty((0, edge_dim), np.float32)
        self._parts: list[tuple[np.ndarray, ...]] = []
        self._count = 0
        self.edits: list[dict[str, Any]] = []
        self.newest = -math.inf

    def __len__(self) -> int:
        return self._count

    def would_close(self, batch_size: int) -> bool:
        """Whether any later time would close this batch."""
        return self._count >= batch_size or bool(self.edits)

    def add(self, events: Stream) -> None:
        """Copies the events, as the caller may use its arrays again."""
        features = np.array(np.asarray(events.features), np.float32)
        self._parts.append((events.src.copy(), events.dst.copy(), events.time.copy(), features))
        self._count += len(events)
        if len(events):
            self.newest = float(events.time[-1])

    def add_edit(self, method: str, time: float, arguments: tuple[np.ndarray, ...]) -> None:
        """`method` names DGNNMN's method, which will get these arguments."""
        self.edits.append({"method": method, "arguments": [np.array(a) for a in arguments]})
        self.newest = float(time)

    def events(self) -> Stream:
        if len(self._parts) != 1:
            self._parts = [tuple(map(np.concatenate, zip(self._empty, *self._parts, strict=True)))]
        return Stream(*self._parts[0])

    def take(self) -> Stream:
        """Hand over the events, and start a new batch."""
        events = self.events()
        self._parts, self._count, self.edits = [], 0, []
        return events

    def nodes(self) -> np.ndarray:
        """Every node that the events and edits name."""
        events = self.events()
        edited = [a for e in self.edits for a in e["arguments"][: _NODE_ARGUMENTS[e["method"]]]]
        return np.concatenate([events.src, events.dst, *edited])

    def state_dict(self) -> dict[str, Any]:
        events = self.events()
        columns = {name: getattr(events, name) for name in _COLUMNS}
        return {**columns, "edits": list(self.edits), "newest": np.array([self.newest])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.take()
        self.add(Stream(*(np.asarray(state[name]) for name in _COLUMNS)))
        for edit in state["edits"]:
            self.add_edit(edit["method"], 0, tuple(map(np.asarray, edit["arguments"])))
        self.newest = float(state["newest"][0])
