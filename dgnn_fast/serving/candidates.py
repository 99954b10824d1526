"""Which nodes may be recommended, and who has met whom."""

from __future__ import annotations

from typing import Any

import numpy as np

RECENT_EVENTS = 1 << 16

_NO_NODES = np.empty(0, np.int64)


class Candidates:
    """The destinations so far, and who has met whom.

    Events and deletions at the newest time wait aside, since a query at that time must not see
    them. A link is kept at both its ends, as `node << 32 | partner << 1 | node was the source`.
    """

    def __init__(self, undirected: bool, state: dict[str, Any] | None = None) -> None:
        state = state or {}
        self._undirected = undirected
        self._offered = state.get("offered", np.zeros(0, dtype=bool))
        self._self_loops = state.get("self_loops", False)
        # The second array holds the newest links, so that few additions copy the first.
        self._links = [state.get("links", _NO_NODES), _NO_NODES]
        self.recent = state.get("recent", np.empty((2, 0), np.int64))
        self._tie_time = state.get("tie_time", -np.inf)
        self._tie = [state.get("tie", np.empty((2, 0), np.int64))]
        self._tie_deleted = state.get("tie_deleted", _NO_NODES)
        self._tie_unlinked = state.get("tie_unlinked", _NO_NODES)
        self._deleted = state.get("deleted", _NO_NODES)

    def add(self, src: np.ndarray, dst: np.ndarray, time: np.ndarray) -> None:
        pairs = np.stack([src, dst])
        continued, last = np.searchsorted(time, self._tie_time, "right"), len(time)
        self._tie.append(pairs[:, :continued].copy())
        if continued < last:
            last = np.searchsorted(time, time[-1])
            self._move_to(time[-1])
            self._settle(pairs[:, continued:last])
            self._tie = [pairs[:, last:].copy()]

    def delete(self, nodes: np.ndarray, time: float) -> None:
        """Stop offering these nodes, until a later event brings them back."""
        if time > self._tie_time:
            self._move_to(time)
        self._tie_deleted = np.union1d(self._tie_deleted, nodes)

    def unlink(self, pairs: np.ndarray, time: float) -> None:
        """Forget that these pairs [2, n] have met, either way."""
        if time > self._tie_time:
            self._move_to(time)
        self._tie_unlinked = np.union1d(self._tie_unlinked, self._either_way(pairs))

    def valid(self, time: float) -> tuple[np.ndarray, bool]:
        """A mask of the destinations at this time, and whether a source may be its own."""
        tie = self.tie_before(time)
        valid = np.zeros(max(len(self._offered), tie.max(initial=0) + 1), dtype=bool)
        valid[: len(self._offered)] = self._offered
        valid[self.destinations_of(tie)] = True
        if time > self._tie_time:
            valid[self._tie_deleted[self._tie_deleted < len(valid)]] = False
        return valid, bool(self._self_loops or (tie[0] == tie[1]).any())

    def partners(self, src: int, time: float, tie_links: np.ndarray | None = None) -> np.ndarray:
        """Those that `src` has sent to before `time`."""
        if tie_links is None:
            tie_links = np.unique(self.as_links(self.tie_before(time)))
        own = self.links_of(src, tie_links)
        if time > self._tie_time and len(self._tie_unlinked) + len(self._tie_deleted):
            ends = np.stack([own >> 32, partner_of(own)])
            own = own[~np.isin(own, self._tie_unlinked) & ~np.isin(ends, self._tie_deleted).any(0)]
        return partner_of(own[own & 1 == 1])

    def deleted(self, time: float) -> np.ndarray:
        """The nodes deleted before `time` that no event has brought back."""
        gone = np.setdiff1d(self._deleted, self.tie_before(time))
        return np.union1d(gone, self._tie_deleted) if time > self._tie_time else gone

    def sources(self) -> np.ndarray:
        links = np.concatenate([*self._links, self.as_links(self._tie_pairs())])
        return np.setdiff1d(links[links & 1 == 1] >> 32, self.deleted(np.inf))

    def destinations(self) -> np.ndarray:
        return np.union1d(np.flatnonzero(self._offered), self.destinations_of(self._tie_pairs()))

    def state_dict(self) -> dict[str, Any]:
        return {
            "offered": self._offered,
            "self_loops": self._self_loops,
            "links": _merged(*self._links),
            "recent": self.recent,
            "tie_time": self._tie_time,
            "tie": self._tie_pairs(),
            "tie_deleted": self._tie_deleted,
            "tie_unlinked": self._tie_unlinked,
            "deleted": self._deleted,
        }

    def links_of(self, node: int, tie_links: np.ndarray, limit: int | None = None) -> np.ndarray:
        """All of a node's links, or the `limit` whose partners are the newest nodes."""
        bounds = np.array([node, node + 1]) << 32
        parts = [links[slice(*links.searchsorted(bounds))] for links in (*self._links, tie_links)]
        start = -limit if limit else 0
        return np.unique(np.concatenate([part[start:] for part in parts]))[start:]

    def _move_to(self, time: float) -> None:
        self._settle(self._tie_pairs())
        if len(self._tie_deleted) or len(self._tie_unlinked):
            self._forget_links()
        self._offered[self._tie_deleted[self._tie_deleted < len(self._offered)]] = False
        self._deleted = np.union1d(self._deleted, self._tie_deleted)
        self._tie_time, self._tie_deleted = float(time), _NO_NODES
        self._tie = [np.empty((2, 0), np.int64)]

    def _forget_links(self) -> None:
        own = np.concatenate([_NO_NODES, *(self.links_of(n, _NO_NODES) for n in self._tie_deleted)])
        gone = np.append(
            self._tie_unlinked, self._either_way(np.stack([own >> 32, partner_of(own)]))
        )
        self._links = [_without(links, gone) for links in self._links]
        self._tie_unlinked = _NO_NODES

    def _either_way(self, pairs: np.ndarray) -> np.ndarray:
        return self.as_links(np.concatenate([pairs, pairs[::-1]], axis=1))

    def _settle(self, pairs: np.ndarray) -> None:
        if not pairs.size:
            return
        if (missing := pairs.max() + 1 - len(self._offered)) > 0:
            self._offered = np.pad(self._offered, (0, missing))
        self._offered[self.destinations_of(pairs)] = True
        if len(self._deleted):
            self._deleted = np.setdiff1d(self._deleted, pairs)
        self._self_loops |= bool((pairs[0] == pairs[1]).any())
        tail = pairs[:, -RECENT_EVENTS:]
        self.recent = np.concatenate([self.recent, tail], axis=1)[:, -RECENT_EVENTS:]

        old, fresh = self._links
        links = np.sort(self.as_links(pairs))
        links = links[np.append(True, links[1:] != links[:-1])]
        fresh = _merged(fresh, _absent_from(fresh, _absent_from(old, links)))
        merge = len(fresh) > max(RECENT_EVENTS, len(old) // 64)
        self._links = [_merged(old, fresh), _NO_NODES] if merge else [old, fresh]

    def tie_before(self, time: float) -> np.ndarray:
        return self._tie_pairs() if time > self._tie_time else np.empty((2, 0), np.int64)

    def _tie_pairs(self) -> np.ndarray:
        self._tie = [np.concatenate(self._tie, axis=1)]
        return self._tie[0]

    def destinations_of(self, pairs: np.ndarray) -> np.ndarray:
        return pairs.ravel() if self._undirected else pairs[1]

    def as_links(self, pairs: np.ndarray) -> np.ndarray:
        src, dst = pairs
        return np.concatenate([src << 32 | dst << 1 | 1, dst << 32 | src << 1 | self._undirected])


def partner_of(links: np.ndarray) -> np.ndarray:
    return (links & 0xFFFFFFFF) >> 1


def _absent_from(held: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return keys[held.take(held.searchsorted(keys), mode="clip") != keys] if len(held) else keys


def _without(held: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return np.delete(held, held.searchsorted(np.setdiff1d(keys, _absent_from(held, keys))))


def _merged(held: np.ndarray, keys: np.ndarray) -> np.ndarray:
    if not len(held) or not len(keys):
        return held if len(held) else keys
    return np.insert(held, held.searchsorted(keys), keys)
