"""Scores links from pair history, a network, or both."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError
from dgnn_fast.models.history_head import PROBABILITY, RANKING, HistoryHead
from dgnn_fast.models.online_dgnn_mn import OnlineDGNNMN
from dgnn_fast.predictors.stream.history import History, in_pieces
from dgnn_fast.predictors.stream.network import NetworkScorer

CERTAIN = np.float32(10)  # EdgeBank says yes or no; a finite logit stands for each.
_NOTHING = np.empty((0, 0), np.float32)


def with_spare_nodes(num_nodes: int) -> int:
    """The last node never gets an event. The others put off copying the state in live use."""
    return num_nodes + 2 + num_nodes // 64


@dataclass
class LinkScorer:
    """The `head` reads `history`. It also reads a network that offers features; the logit of any
    other network adds to the head's.

    With a `window` in place of a head, this is EdgeBank (Poursafaei et al. 2022): a pair will meet
    if it has met within that latest share of all events.

    No event, query or edit may be older than the newest event or edit of an earlier call. Callers
    check that, and all else about their input, beforehand.
    """

    history: History | None = None
    head: HistoryHead | None = None
    network: NetworkScorer | None = None
    window: float | None = None
    network_scores: bool = True  # False where the network is kept only for its embeddings.

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        """See `Scorer`."""
        if queries is None:
            for part in self._parts():
                part.advance(events)
            return _NOTHING
        if self.window is not None:
            return np.where(self.recency(events, queries) <= self.window, CERTAIN, -CERTAIN)
        logits = []
        if (head := self.head) is not None:

            def step(events: Stream, queries: Queries) -> Tensor:
                outputs = head(self._features(events, queries).flatten(0, 1))
                return outputs[:, RANKING if ranking else PROBABILITY].view(queries.dst.shape)

            with torch.no_grad():
                logits.append(in_pieces(step, self._take_in, events, queries))
        if self.network and not self.network.network.feature_names:
            if self.network_scores:
                logits.append(self.network.advance(events, queries))
            elif events:
                self.network.advance(events)
        return sum(logits[1:], logits[0])

    def logits(self, queries: Queries, ranking: bool = False) -> np.ndarray:
        return self.advance(None, queries, ranking=ranking)

    @property
    def vectors(self) -> NetworkScorer | None:
        """See `Predictor`."""
        return (
            self.network
            if self.network and isinstance(self.network.network, OnlineDGNNMN)
            else None
        )

    @property
    def feature_dim(self) -> int:
        dim = len(self.network.network.feature_names) if self.network else 0
        if history := self.history:
            dim += history.pairs.dim + (history.profiles.dim if history.profiles else 0)
        return dim

    def features(
        self, events: Stream | None, queries: Queries, dtype: torch.dtype = torch.float32
    ) -> np.ndarray:
        """What the head reads: [n, candidates, dim]. Only the parts that it reads see `events`."""
        return in_pieces(
            lambda *piece: self._features(*piece).to(dtype), self._take_in, events, queries
        )

    def recency(self, events: Stream | None, queries: Queries) -> np.ndarray:
        """The share of all events that came at or after each pair's last."""
        history = self.history
        assert history is not None
        shares = in_pieces(
            lambda *piece: history.ask_pairs(*piece, recency_only=True)[0],
            history.advance,
            events,
            queries,
        )
        return shares[..., 0]

    def recent_partners(self, nodes: np.ndarray) -> np.ndarray:
        """Each node's latest partners [n, k], newest first, padded with -1."""
        return self._parts()[0].recent_partners(nodes)

    def for_links(self) -> LinkScorer:
        """The parts that move a link's score, sharing this scorer's state."""
        network = self.network if self.network_scores else None
        return LinkScorer(self.history, self.head, network, self.window)

    def reset(self) -> None:
        for part in self._parts():
            part.reset()

    def grow(self, num_nodes: int) -> None:
        for part in self._parts():
            part.grow(num_nodes)

    def check_edit(self, method: str) -> None:
        if self.network and not hasattr(network := self.network.network, method):
            raise InputError(f"{type(network).__name__} has no method {method}")

    def edit(self, method: str, time: float, *arguments: np.ndarray) -> None:
        """`delete_edges(src, dst)`, `delete_nodes(nodes)` or `update_nodes(nodes, features)`.

        It acts after the events at `time`, and only later queries see it.
        """
        for part in self._parts():
            part.edit(method, time, *arguments)

    def _parts(self) -> list[Any]:
        return [part for part in (self.history, self.network) if part is not None]

    def _features(self, events: Stream, queries: Queries) -> Tensor:
        """Edge profiles come last, so that a head may do without them."""
        parts = self.history.features(events, queries) if self.history else []
        if self.network and self.network.network.feature_names:
            parts.insert(1, self.network.ask("pair_features", events or None, queries))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2)

    def _take_in(self, events: Stream) -> None:
        if self.history:
            self.history.advance(events)
        if self.network and self.network.network.feature_names:
            self.network.advance(events)


class FeatureReader:
    """A `Scorer` that answers with what a head would read, in float16."""

    def __init__(self, links: LinkScorer) -> None:
        self.links = links

    def reset(self) -> None:
        self.links.reset()

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        if queries is None:
            return self.links.advance(events)
        return self.links.features(events, queries, torch.float16)
