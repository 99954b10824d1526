"""Notes the features of training examples during a replay that may have another purpose."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.predictors.stream.history import in_pieces
from dgnn_fast.predictors.stream.links import LinkScorer


class Collector(LinkScorer):
    """Scores as `links` does, on the same state.

    As events pass, it also writes the features of each `waiting` pair [n, 1] into the row of `out`
    that `places` [n] names. So validation and test bring the refit's examples with them.
    """

    def __init__(self, links: LinkScorer, waiting: Queries, out: Tensor, places: Tensor) -> None:
        super().__init__(links.history, links.head, links.network)
        self._waiting, self._out, self._places = waiting, out, places

    def __deepcopy__(self, memo: dict[int, Any]) -> LinkScorer:
        return deepcopy(LinkScorer(self.history, self.head, self.network), memo)

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        if queries is None and events:
            self._take_in(events)
            events = None
        return super().advance(events, queries, ranking=ranking)

    def _take_in(self, events: Stream) -> None:
        def step(events: Stream, due: Queries) -> Tensor:
            self._note(super(Collector, self)._features(events, due))
            return torch.empty(len(due), 0)

        if due := self._due(events):
            in_pieces(step, super()._take_in, events, due)
        else:
            super()._take_in(events)

    def _features(self, events: Stream, queries: Queries) -> Tensor:
        if not (due := self._due(events)):
            return super()._features(events, queries)
        columns = queries.dst.shape[1]
        time = np.concatenate((due.time, queries.time.repeat(columns)))
        src = np.concatenate((due.src, queries.src.repeat(columns)))
        dst = np.concatenate((due.dst, queries.dst.reshape(-1, 1)))
        order = time.argsort(kind="stable")
        found = super()._features(events, Queries(src, dst, time)[order])
        own = order >= len(due)
        self._note(found.index_select(0, torch.from_numpy(np.flatnonzero(~own))))
        asked = found.index_select(0, torch.from_numpy(np.flatnonzero(own)))
        return asked.view(*queries.dst.shape, found.shape[2])

    def _due(self, events: Stream) -> Queries | None:
        """The waiting pairs that these events would leave behind."""
        if not events:
            return None
        return self._waiting[: self._waiting.time.searchsorted(events.time[-1], "right")]

    def _note(self, features: Tensor) -> None:
        count, _, dim = features.shape
        self._out[:, :dim].index_copy_(0, self._places[:count], features[:, 0].half())
        self._waiting, self._places = self._waiting[count:], self._places[count:]
