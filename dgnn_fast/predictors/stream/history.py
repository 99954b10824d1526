"""Pair history and edge profiles along a stream: NumPy in, in pieces of bounded size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.nn import PairHistory
from dgnn_fast.nn.pair_history import EVENTS_PER_UPDATE
from dgnn_fast.ops.pair_history import Field, pair_history_advance, pair_history_query
from dgnn_fast.predictors.stream.profiles import EdgeProfiles, Triple

# Few enough that a piece's features and hidden layers stay in the cache.
PAIRS_PER_PIECE = 1 << 12

_NO_NODES = np.empty((0, 0), dtype=np.int64)
NO_EVENTS = Stream(_NO_NODES.ravel(), _NO_NODES.ravel(), np.empty(0), np.empty((0, 0), np.float32))
_NO_QUERIES = Queries(_NO_NODES.ravel(), _NO_NODES, np.empty(0))

# Takes in some events, and answers some queries among them.
Step = Callable[[Stream, Queries], Tensor]


class History:
    """Features without weights: pair history's, then those of any edge profiles."""

    def __init__(self, pairs: PairHistory, profiles: EdgeProfiles | None = None) -> None:
        self.pairs, self.profiles = pairs, profiles

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> History:
        """Takes over the tensors of `state`, since a copy would double a large model's memory."""
        saved = state.get("profiles")
        history = cls(PairHistory(0), saved and EdgeProfiles(0, saved["projection"].clone()))
        for name, module in history._modules().items():
            module.load_state_dict(state[name], assign=True)
        return history

    def state_dict(self) -> dict[str, Any]:
        return {name: dict(module.state_dict()) for name, module in self._modules().items()}

    def reset(self) -> None:
        for module in self._modules().values():
            module.reset()

    def shrink(self) -> None:
        """`reset`, and give up all room."""
        header = self.pairs.state.header
        self.pairs = PairHistory(
            0,
            time_scales=header.view(torch.float64)[Field.TIME_SCALES : Field.COUNTERS].tolist(),
            max_pairs=int(header[Field.MAX_PAIRS]),
            undirected=bool(header[Field.UNDIRECTED]),
        )
        if self.profiles:
            self.profiles = EdgeProfiles(
                0, self.profiles.projection, bool(self.profiles.undirected)
            )

    def grow(self, num_nodes: int) -> None:
        self.pairs.grow(num_nodes)
        if self.profiles:
            self.profiles.grow(len(self.pairs.state.nodes))

    def advance(self, events: Stream | None) -> None:
        for start in range(0, len(events or ()), EVENTS_PER_UPDATE):
            assert events is not None
            piece = events[start : start + EVENTS_PER_UPDATE]
            self.pairs.update(*_triple(piece))
            if self.profiles:
                _advance_profiles(self.profiles, piece, _NO_QUERIES)

    def features(self, events: Stream, queries: Queries) -> list[Tensor]:
        """Take in `events`, and give [n, candidates, dim] from pair history and any profiles."""
        features = [self.ask_pairs(events, queries)[0].log1p_()]
        if self.profiles:
            features.append(_advance_profiles(self.profiles, events, queries))
        return features

    def ask_pairs(
        self, events: Stream, queries: Queries, *, recency_only: bool = False, partners: int = 0
    ) -> tuple[Tensor, Tensor]:
        if not events:
            return pair_history_query(self.pairs.state, *_triple(queries), recency_only, partners)
        changes = _triple(events)
        state = self.pairs.room_for(changes[2])
        return pair_history_advance(state, changes, _triple(queries), recency_only, partners)

    def recent_partners(self, nodes: np.ndarray) -> np.ndarray:
        return self.pairs.recent_partners(_tensor(nodes)).numpy()

    def edit(self, method: str, time: float, *arguments: np.ndarray) -> None:
        """A deletion. Node events pass by, as history reads no node features."""
        for module in self._modules().values():
            if hasattr(module, method):
                getattr(module, method)(*map(_tensor, arguments), float(time))

    def _modules(self) -> dict[str, Any]:
        return {name: module for name, module in vars(self).items() if module is not None}


def in_pieces(
    step: Step, take_in: Callable[[Stream], Any], events: Stream | None, queries: Queries
) -> np.ndarray:
    """Take in `events`, and join the answers of `step` to `queries`."""
    events = events or NO_EVENTS
    most = max(1, PAIRS_PER_PIECE // max(1, queries.dst.shape[1]))
    if len(queries) <= most and len(events) <= EVENTS_PER_UPDATE:
        return step(events, queries).numpy()

    answers = None
    older = np.searchsorted(events.time, queries.time)  # How many events each query sees.
    start = seen = 0
    while start < len(queries):
        stop = min(start + most, int(np.searchsorted(older, older[start] + EVENTS_PER_UPDATE)))
        take_in(events[seen : older[start]])
        seen = older[stop - 1]
        piece = step(events[older[start] : seen], queries[start:stop]).numpy()
        if answers is None:
            answers = np.empty((len(queries), *piece.shape[1:]), piece.dtype)
        answers[start:stop], start = piece, stop
    take_in(events[seen:])
    return step(NO_EVENTS, queries).numpy() if answers is None else answers


def _advance_profiles(profiles: EdgeProfiles, events: Stream, queries: Queries) -> Tensor:
    features = np.asarray(events.features).reshape(len(events), len(profiles.projection))
    return profiles.advance(_triple(events), _tensor(features), _triple(queries))


def _triple(table: Stream | Queries) -> Triple:
    return _tensor(table.src), _tensor(table.dst), _tensor(table.time)


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array if array.flags.carray else array.copy())
