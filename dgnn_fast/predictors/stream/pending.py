"""The events and edits of the batch that has not yet closed."""

import math
from typing import Any

import numpy as np

from dgnn_fast.data.stream import Stream

_COLUMNS = ("src", "dst", "time", "features")
# Of each edit's arguments, how many of the first are node numbers.
_NODE_ARGUMENTS = {"delete_edges": 2, "delete_nodes": 1, "update_nodes": 1}


def edited_nodes(edits: list[dict[str, Any]]) -> list[np.ndarray]:
    return [a for e in edits for a in e["arguments"][: _NODE_ARGUMENTS[e["method"]]]]


class Pending:
    """Its arrays double as they fill, so that a long tie costs no more than its events."""

    def __init__(self, edge_dim: int) -> None:
        nodes = np.empty(0, np.int64)
        self._empty: list[np.ndarray] = [
            nodes,
            nodes,
            np.empty(0),
            np.empty((0, edge_dim), np.float32),
        ]
        self._columns, self._count = self._empty, 0
        self.edits: list[dict[str, Any]] = []
        self.newest = -math.inf

    def __len__(self) -> int:
        return self._count

    def would_close(self, batch_size: int) -> bool:
        """Whether any later time would close this batch."""
        return self._count >= batch_size or bool(self.edits)

    def add(self, events: Stream) -> None:
        start, stop = self._count, self._count + len(events)
        if stop > len(self._columns[0]):
            room = max(stop, 2 * start, 256) - start
            self._columns = [
                np.concatenate((old[:start], np.empty((room, *old.shape[1:]), old.dtype)))
                for old in self._columns
            ]
        if start < stop:
            src, dst, time, features = self._columns
            src[start:stop], dst[start:stop], time[start:stop] = events.src, events.dst, events.time
            if features.shape[1]:
                features[start:stop] = np.asarray(events.features)
            self._count, self.newest = stop, float(time[stop - 1])

    def add_edit(self, method: str, time: float, arguments: tuple[np.ndarray, ...]) -> None:
        """`method` names the network's method, which will get these arguments."""
        self.edits.append({"method": method, "arguments": [np.array(a) for a in arguments]})
        self.newest = float(time)

    def events(self) -> Stream:
        return Stream(*[column[: self._count] for column in self._columns])

    def take(self) -> Stream:
        """Hand over the events, and start a new batch."""
        events = self.events()
        self._columns, self._count, self.edits = self._empty, 0, []
        return events

    def state_dict(self) -> dict[str, Any]:
        return {**vars(self.events()), "edits": list(self.edits), "newest": np.array([self.newest])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.add(Stream(*(np.asarray(state[name]) for name in _COLUMNS)))
        for edit in state["edits"]:
            self.add_edit(edit["method"], 0, tuple(map(np.asarray, edit["arguments"])))
        self.newest = float(state["newest"][0])
