"""Pair history as a `Scorer`: NumPy in and out, in pieces of bounded size."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.models.history_head import PROBABILITY, RANKING, HistoryHead
from dgnn_fast.nn import PairHistory
from dgnn_fast.nn.pair_history import EVENTS_PER_UPDATE
from dgnn_fast.ops.pair_history import pair_history_advance, pair_history_query
from dgnn_fast.predictors.stream.profiles import EdgeProfiles, Triple
from dgnn_fast.runtime.device import seeded, to_device

# Few enough that a piece's features and hidden layers stay in the cache.
PAIRS_PER_PIECE = 1 << 12

_NO_NODES = np.empty((0, 0), dtype=np.int64)
_NO_EVENTS = Stream(_NO_NODES.ravel(), _NO_NODES.ravel(), np.empty(0), np.empty((0, 0), np.float32))
_NO_QUERIES = Queries(_NO_NODES.ravel(), _NO_NODES, np.empty(0))

# Takes in some events, and answers some queries among them.
Step = Callable[[Stream, Queries], Tensor]


class HistoryReader:
    """Walks a `PairHistory` through a stream. Subclasses say what to score from its features."""

    def __init__(self, pairs: PairHistory, profiles: EdgeProfiles | None = None) -> None:
        self.pairs, self.profiles = pairs, profiles

    @property
    def dim(self) -> int:
        return self.pairs.dim + (self.profiles.dim if self.profiles else 0)

    def reset(self) -> None:
        self.pairs.reset()
        if self.profiles:
            self.profiles.reset()

    def grow(self, num_nodes: int) -> None:
        self.pairs.grow(num_nodes)
        if self.profiles:
            self.profiles.grow(len(self.pairs.state.nodes))

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        if queries is not None:
            return self._logits(events, queries, ranking)
        self._take_in(events or _NO_EVENTS)
        return np.empty((0, 0), dtype=np.float32)

    def features(
        self, events: Stream | None, queries: Queries, dtype: torch.dtype = torch.float32
    ) -> np.ndarray:
        """As `advance`, but gives [n, candidates, dim]: pair history's, then any profiles'."""
        return self._walk(events, queries, lambda *piece: self._features(*piece).to(dtype))

    def recent_partners(self, nodes: np.ndarray) -> np.ndarray:
        return self.pairs.recent_partners(to_device(nodes)).numpy()

    def delete_edges(self, src: np.ndarray, dst: np.ndarray, time: float) -> None:
        self.pairs.delete_edges(to_device(src), to_device(dst), float(time))

    def delete_nodes(self, nodes: np.ndarray, time: float) -> None:
        self.pairs.delete_nodes(to_device(nodes), float(time))
        if self.profiles:
            self.profiles.delete_nodes(to_device(nodes), float(time))

    def update_nodes(self, nodes: np.ndarray, features: np.ndarray, time: float) -> None:
        """History reads no node features."""

    def state_dict(self) -> dict[str, Any]:
        return {name: dict(module.state_dict()) for name, module in self._modules().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes over the tensors of `state`, since a copy would double a large model's memory."""
        for name, module in self._modules().items():
            module.load_state_dict(state[name], assign=True)

    def _modules(self) -> dict[str, torch.nn.Module]:
        return {k: v for k, v in vars(self).items() if isinstance(v, torch.nn.Module)}

    def _logits(self, events: Stream | None, queries: Queries, ranking: bool) -> np.ndarray:
        raise NotImplementedError

    def _take_in(self, events: Stream) -> None:
        for start in range(0, len(events), EVENTS_PER_UPDATE):
            piece = events[start : start + EVENTS_PER_UPDATE]
            self.pairs.update(*_triple(piece))
            if self.profiles:
                _advance_profiles(self.profiles, piece, _NO_QUERIES)

    def _ask_pairs(
        self, events: Stream, queries: Queries, recency_only: bool = False, partners: int = 0
    ) -> tuple[Tensor, Tensor]:
        if not events:
            return pair_history_query(self.pairs.state, *_triple(queries), recency_only, partners)
        changes = _triple(events)
        state = self.pairs.room_for(changes[2])
        return pair_history_advance(state, changes, _triple(queries), recency_only, partners)

    def _features(self, events: Stream, queries: Queries) -> Tensor:
        features = self._ask_pairs(events, queries)[0].log1p_()
        if not self.profiles:
            return features
        return torch.cat((features, _advance_profiles(self.profiles, events, queries)), dim=2)

    def _walk(self, events: Stream | None, queries: Queries, step: Step) -> np.ndarray:
        """Take in `events`, and join the answers of `step` to `queries`."""
        events = events or _NO_EVENTS
        most = max(1, PAIRS_PER_PIECE // max(1, queries.dst.shape[1]))
        if len(queries) <= most and len(events) <= EVENTS_PER_UPDATE:
            return step(events, queries).numpy()

        empty = step(_NO_EVENTS, queries[:0]).numpy()
        answers = np.empty((len(queries), *empty.shape[1:]), dtype=empty.dtype)
        older = np.searchsorted(events.time, queries.time)  # How many events each query sees.
        start = seen = 0
        while start < len(queries):
            stop = min(start + most, int(np.searchsorted(older, older[start] + EVENTS_PER_UPDATE)))
            self._take_in(events[seen : older[start]])
            seen = older[stop - 1]
            answers[start:stop] = step(events[older[start] : seen], queries[start:stop]).numpy()
            start = stop
        self._take_in(events[seen:])
        return answers


class HistoryScorer(HistoryReader):
    """History under its head, which starts from `seed` and leaves torch's own generator alone."""

    def __init__(
        self, pairs: PairHistory, profiles: EdgeProfiles | None = None, seed: int = 0
    ) -> None:
        super().__init__(pairs, profiles)
        with seeded(seed):
            self.head = HistoryHead(self.dim)

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> HistoryScorer:
        saved = state.get("profiles")
        scorer = cls(PairHistory(0), saved and EdgeProfiles(0, saved["projection"].clone()))
        scorer.load_state_dict(state)
        return scorer

    def _logits(self, events: Stream | None, queries: Queries, ranking: bool) -> np.ndarray:
        def logits(events: Stream, queries: Queries) -> Tensor:
            outputs = self.head(self._features(events, queries).flatten(0, 1))
            return outputs[:, RANKING if ranking else PROBABILITY].view(queries.dst.shape)

        with torch.no_grad():
            return self._walk(events, queries, logits)


def latest_partners(pairs: PairHistory, events: Stream, rows: np.ndarray, count: int) -> np.ndarray:
    """Replay `events`, for the latest partners [rows, count] that each row's source had by then."""
    pairs.reset()
    reader = HistoryReader(pairs)
    sources = Queries(events.src[rows], np.empty((len(rows), 0), np.int64), events.time[rows])
    ask = partial(reader._ask_pairs, partners=count)
    return reader._walk(events, sources, lambda *piece: ask(*piece)[1])


def _advance_profiles(profiles: EdgeProfiles, events: Stream, queries: Queries) -> Tensor:
    features = np.asarray(events.features).reshape(len(events), len(profiles.projection))
    return profiles.advance(_triple(events), to_device(features), _triple(queries))


def _triple(table: Stream | Queries) -> Triple:
    return to_device(table.src), to_device(table.dst), to_device(table.time)
