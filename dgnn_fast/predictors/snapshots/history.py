"""What the heads know of earlier snapshots: embeddings, and decayed counts of pairs and nodes."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from dgnn_fast.data.snapshots import BACKWARD, FORWARD, Snapshot, distinct_pairs, locate

# For each snapshot that passes. The first tells the end of a snapshot from its beginning.
LOG_DECAYS = np.log([0.02, 0.3, 0.7, 0.9, 0.98]).astype(np.float32)
PAIR_CHANNELS = ("met", "events")
NODE_CHANNELS = ("partners", "new partners", "partners sent to")
PAIR_DIM = len(PAIR_CHANNELS) * len(LOG_DECAYS) + 5
NODE_DIM = len(NODE_CHANNELS) * len(LOG_DECAYS) + 4


def _decay(age: np.ndarray) -> np.ndarray:
    """[n, 1, decays]. The floor keeps clear of denormal numbers, which are slow."""
    return np.exp(np.maximum(age.astype(np.float32)[:, None, None] * LOG_DECAYS, -20))


class DecayedCounts:
    """Rows of counts that decay only when read, so an update costs only the rows it touches."""

    def __init__(self, channels: int, **extra: np.ndarray) -> None:
        self.columns = {
            "counts": np.zeros((0, channels, len(LOG_DECAYS)), np.float32),
            "stamp": np.zeros(0, np.int32),  # The clock at the last update; 0 is never.
            "silence": np.zeros(0, np.float32),  # How long before it the last event was.
            **extra,
        }

    def __len__(self) -> int:
        return len(self["stamp"])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def insert(self, places: np.ndarray) -> None:
        for name, column in self.columns.items():
            self.columns[name] = np.insert(column, places, 0, axis=0)

    def counts(self, rows: np.ndarray, now: int) -> np.ndarray:
        return self["counts"][rows] * _decay(now - self["stamp"][rows])

    def add(self, rows: np.ndarray, now: int, amounts: np.ndarray, silence: np.ndarray) -> None:
        self["counts"][rows] = self.counts(rows, now) + amounts
        self["stamp"][rows], self["silence"][rows] = now, silence

    def features(self, rows: np.ndarray, now: int) -> list[np.ndarray]:
        """Log counts, and the time since the last event on two scales."""
        age = (now - self["stamp"][rows]) + self["silence"][rows]
        counts = self.counts(rows, now).reshape(len(rows), np.prod(self["counts"].shape[1:]))
        return [np.log1p(counts), np.log(age + 0.02) / 2, 1 / (1 + age)]


class History:
    """Its clock counts the snapshots that held events, so an empty one changes nothing."""

    def __init__(self, width: int, memory: float) -> None:
        """`memory` is how much of a node's recent embedding outlasts its next active snapshot."""
        self.now, self.memory = 0, memory
        self.keys = np.zeros(0, np.int64)
        self.pairs = DecayedCounts(
            len(PAIR_CHANNELS),
            directions=np.zeros(0, np.uint8),
            last_direction=np.zeros(0, np.uint8),
        )
        self.nodes = DecayedCounts(
            len(NODE_CHANNELS),
            first=np.zeros(0, np.int32),
            recent=np.zeros((0, width), np.float32),
            total=np.zeros((0, width), np.float32),
        )

    def reserve(self, snapshots: list[Snapshot]) -> None:
        """Make room for snapshots to come, all at once. No query can tell."""
        keys = distinct_pairs(snapshots)
        if len(keys := keys[locate(self.keys, keys) < 0]):
            places = np.searchsorted(self.keys, keys)
            self.keys = np.insert(self.keys, places, keys)
            self.pairs.insert(places)
            if (extra := int((keys & 0xFFFFFFFF).max()) + 1 - len(self.nodes)) > 0:
                self.nodes.insert(np.full(extra, len(self.nodes)))

    def advance(self, snapshot: Snapshot, embeddings: np.ndarray) -> None:
        """Take in a reserved snapshot, with the embeddings of its active nodes."""
        self.now += 1
        rows, nodes = np.searchsorted(self.keys, snapshot.keys), snapshot.nodes
        new, fresh = self.pairs["stamp"][rows] == 0, _decay(snapshot.silence)
        amounts = np.stack([np.ones_like(snapshot.count), snapshot.count], axis=1)
        self.pairs.add(rows, self.now, amounts[..., None] * fresh, snapshot.silence)
        self.pairs["directions"][rows] |= snapshot.direction
        self.pairs["last_direction"][rows] = snapshot.direction

        sums = torch.zeros(len(nodes), len(NODE_CHANNELS), len(LOG_DECAYS))
        silence = np.ones(len(nodes), np.float32)
        for ends, sent in zip(snapshot.ends, snapshot.sent, strict=True):
            shares = np.stack([np.ones_like(new), new, sent], axis=1)[..., None] * fresh
            sums.index_add_(0, torch.from_numpy(ends).long(), torch.from_numpy(shares))
            np.minimum.at(silence, ends, snapshot.silence)
        self.nodes["first"][nodes[self.nodes["stamp"][nodes] == 0]] = self.now
        self.nodes.add(nodes, self.now, sums.numpy(), silence)
        self.nodes["recent"][nodes] = self.memory * self.nodes["recent"][nodes] + embeddings
        self.nodes["total"][nodes] += embeddings

    def seen(self, nodes: np.ndarray) -> np.ndarray:
        """Whether each node has been active."""
        seen = nodes < len(self.nodes)
        seen[seen] = self.nodes["stamp"][nodes[seen]] > 0
        return seen

    def embeddings(self, nodes: np.ndarray, kind: str = "recent") -> np.ndarray:
        """Unit means over each node's `recent` active snapshots, or their `total`; else zeros."""
        seen = self.seen(nodes)
        return _spread(seen, [normalize(torch.from_numpy(self.nodes[kind][nodes[seen]])).numpy()])

    def activity(self, nodes: np.ndarray) -> np.ndarray:
        """[n, NODE_DIM]; zeros for a node that has not been active."""
        seen = self.seen(nodes)
        rows = nodes[seen]
        tenure = np.log1p(self.now - self.nodes["first"][rows]) / 2
        return _spread(seen, [*self.nodes.features(rows, self.now), tenure, np.ones(len(rows))])

    def past_pairs(self) -> np.ndarray:
        """The rows of the pairs that have met, in order of their keys."""
        return np.flatnonzero(self.pairs["stamp"])

    def pair_rows(self, keys: np.ndarray) -> np.ndarray:
        """-1 for a pair that has not met."""
        rows = locate(self.keys, keys)
        rows[rows >= 0] = np.where(self.pairs["stamp"][rows[rows >= 0]] > 0, rows[rows >= 0], -1)
        return rows

    def pair_features(self, rows: np.ndarray) -> np.ndarray:
        """[n, PAIR_DIM]; zeros for the row -1."""
        met = rows[rows >= 0]
        mutual = [
            self.pairs[n][met] == FORWARD | BACKWARD for n in ("directions", "last_direction")
        ]
        loop = self.keys[met] >> 32 == self.keys[met] & 0xFFFFFFFF
        return _spread(rows >= 0, [*self.pairs.features(met, self.now), *mutual, loop])

    def state_dict(self) -> dict[str, Any]:
        tables = {"pairs": dict(self.pairs.columns), "nodes": dict(self.nodes.columns)}
        return {"now": self.now, "memory": self.memory, "keys": self.keys, **tables}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> History:
        """A copy: it shares no array that an update would change."""
        history = cls(0, state["memory"])
        history.now, history.keys = state["now"], state["keys"]
        for table, name in ((history.pairs, "pairs"), (history.nodes, "nodes")):
            table.columns = {key: np.array(column) for key, column in state[name].items()}
        return history


def _spread(mask: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """The columns side by side at the rows of `mask`, and zeros elsewhere."""
    parts = [column if column.ndim == 2 else column[:, None] for column in columns]
    values = np.concatenate(parts, axis=1, dtype=np.float32)
    if len(values) == len(mask):
        return values
    rows = np.zeros((len(mask), values.shape[1]), np.float32)
    rows[mask] = values
    return rows
