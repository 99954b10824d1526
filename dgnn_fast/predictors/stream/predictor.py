"""One `Scorer` for every model of a stream."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.nn import PairHistory
from dgnn_fast.predictors.stream.edgebank import EdgeBank
from dgnn_fast.predictors.stream.history import HistoryReader, HistoryScorer
from dgnn_fast.predictors.stream.network import NetworkScorer


class StreamPredictor:
    """Pair history, DGNN-MN, or both, in which case their logits add up."""

    def __init__(self, history: HistoryReader | None, network: NetworkScorer | None) -> None:
        self.history, self.network = history, network

    @classmethod
    def from_state_dict(
        cls, state: dict[str, Any], device: torch.device | str = "cpu"
    ) -> StreamPredictor:
        history: HistoryReader | None = None
        if (saved := state.get("history")) and "head" in saved:
            history = HistoryScorer.from_state_dict(saved)
        elif saved:
            history = EdgeBank(PairHistory(0))
            history.load_state_dict(saved)
        network = None
        if saved := state.get("network"):
            network = NetworkScorer.from_state_dict(saved, torch.device(device))
        return cls(history, network)

    @property
    def _parts(self) -> dict[str, HistoryReader | NetworkScorer]:
        parts = {"history": self.history, "network": self.network}
        return {name: part for name, part in parts.items() if part is not None}

    def for_links(self) -> StreamPredictor:
        """The parts that move a link's score, sharing this predictor's state."""
        idle = self.history and self.network and self.network.silent
        return StreamPredictor(self.history, None) if idle else self

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        logits = [part.advance(events, queries, ranking=ranking) for part in self._parts.values()]
        return sum(logits[1:], logits[0])

    def recent_partners(self, nodes: np.ndarray) -> np.ndarray:
        """Each node's latest partners [n, k], newest first, padded with -1."""
        return next(iter(self._parts.values())).recent_partners(nodes)

    def reset(self) -> None:
        for part in self._parts.values():
            part.reset()

    def grow(self, num_nodes: int) -> None:
        for part in self._parts.values():
            part.grow(num_nodes)

    def delete_edges(self, src: np.ndarray, dst: np.ndarray, time: float) -> None:
        for part in self._parts.values():
            part.delete_edges(src, dst, time)

    def delete_nodes(self, nodes: np.ndarray, time: float) -> None:
        for part in self._parts.values():
            part.delete_nodes(nodes, time)

    def update_nodes(self, nodes: np.ndarray, features: np.ndarray, time: float) -> None:
        for part in self._parts.values():
            part.update_nodes(nodes, features, time)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()}
