"""Pair history as a `Scorer`: NumPy in and out, in pieces of bounded size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgnn_fast.models.history_head import PROBABILITY, RANKING, HistoryHead
from dgnn_fast.nn import PairHistory
from dgnn_fast.nn.pair_history import EVENTS_PER_UPDATE
from dgnn_fast.ops.pair_history import pair_history_advance, pair_history_query
from dgnn_fast.tasks.stream.scorer import Queries, Stream

# Few enough that a piece's features and hidden layers stay in the cache.
PAIRS_PER_PIECE = 1 << 12

Triple = tuple[Tensor, Tensor, Tensor]


class HistoryReader:
    """Walks a `PairHistory` through a stream. Subclasses say what to score from its features."""

    def __init__(self, pairs: PairHistory) -> None:
        self.pairs = pairs

    def reset(self) -> None:
        self.pairs.reset()

    def grow(self, num_nodes: int) -> None:
        self.pairs.grow(num_nodes)

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        if queries is not None:
            return self._logits(events, queries, ranking)
        if events is not None:
            self.pairs.update(*_triple(events))
        return np.empty((0, 0), dtype=np.float32)

    def features(
        self, events: Stream | None, queries: Queries, dtype: torch.dtype = torch.float32
    ) -> np.ndarray:
        """As `advance`, but gives the features [n, candidates, dim], through log1p."""
        return self._walk(events, queries, lambda features, _: features.log1p_().to(dtype))

    def partners(self, events: Stream | None, queries: Queries, count: int) -> np.ndarray:
        """As `advance`, but gives each source's latest partners [n, count], padded with -1."""
        sources = Queries(queries.src, queries.dst[:, :0], queries.time)
        return self._walk(events, sources, lambda _, partners: partners, partners=count)

    def recent_partners(self, nodes: np.ndarray) -> np.ndarray:
        return self.pairs.recent_partners(_tensor(nodes)).numpy()

    def delete_edges(self, src: np.ndarray, dst: np.ndarray, time: float) -> None:
        self.pairs.delete_edges(_tensor(src), _tensor(dst), float(time))

    def delete_nodes(self, nodes: np.ndarray, time: float) -> None:
        self.pairs.delete_nodes(_tensor(nodes), float(time))

    def update_nodes(self, nodes: np.ndarray, features: np.ndarray, time: float) -> None:
        """Pair history reads no features."""

    def state_dict(self) -> dict[str, Any]:
        return {"pairs": dict(self.pairs.state_dict())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pairs.load_state_dict(state["pairs"])

    def _logits(self, events: Stream | None, queries: Queries, ranking: bool) -> np.ndarray:
        raise NotImplementedError

    def _walk(
        self,
        events: Stream | None,
        queries: Queries,
        finish: Callable[[Tensor, Tensor], Tensor],
        recency_only: bool = False,
        partners: int = 0,
    ) -> np.ndarray:
        """Take in `events`, and join what `finish` makes of the raw answers to `queries`."""

        def answer(asked: Triple, changes: Triple | None) -> np.ndarray:
            if changes is None:
                raw = pair_history_query(self.pairs.state, *asked, recency_only, partners)
            else:
                state = self.pairs.room_for(changes[2])
                raw = pair_history_advance(state, changes, asked, recency_only, partners)
            return finish(*raw).numpy()

        step = max(1, PAIRS_PER_PIECE // max(1, queries.dst.shape[1]))
        if len(queries) <= step and (not events or len(events) <= EVENTS_PER_UPDATE):
            return answer(_triple(queries), _triple(events) if events else None)

        result = answer(_triple(queries, slice(0)), None)
        result = np.empty((len(queries), *result.shape[1:]), dtype=result.dtype)
        # How many events each query sees.
        older = np.searchsorted(events.time if events else [], queries.time)
        start = seen = 0
        while start < len(queries):
            stop = min(start + step, int(np.searchsorted(older, older[start] + EVENTS_PER_UPDATE)))
            changes = None
            if events and older[stop - 1] > seen:
                self.pairs.update(*_triple(events, slice(seen, older[start])))
                seen = older[stop - 1]
                changes = _triple(events, slice(older[start], seen))
            result[start:stop] = answer(_triple(queries, slice(start, stop)), changes)
            start = stop
        if events:
            self.pairs.update(*_triple(events, slice(seen, None)))
        return result


class HistoryScorer(HistoryReader):
    """Pair history under its trained head."""

    def __init__(self, pairs: PairHistory, head: HistoryHead) -> None:
        super().__init__(pairs)
        self.head = head

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "head": dict(self.head.state_dict())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.head.load_state_dict(state["head"])

    def _logits(self, events: Stream | None, queries: Queries, ranking: bool) -> np.ndarray:
        def logits(features: Tensor, _: Tensor) -> Tensor:
            outputs = self.head(features.log1p_().view(-1, PairHistory.dim))
            return outputs[:, RANKING if ranking else PROBABILITY].view(features.shape[:2])

        with torch.no_grad():
            return self._walk(events, queries, logits)


def seeded_head(seed: int) -> HistoryHead:
    """A new head that leaves the caller's random numbers alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return HistoryHead()


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array if array.flags.carray else array.copy())


def _triple(table: Stream | Queries, rows: slice = slice(None)) -> Triple:
    return _tensor(table.src[rows]), _tensor(table.dst[rows]), _tensor(table.time[rows])
