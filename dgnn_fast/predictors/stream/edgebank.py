"""EdgeBank (Poursafaei et al. 2022): a pair will meet if it has met before."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.evaluation.protocol import Protocol
from dgnn_fast.nn import PairHistory
from dgnn_fast.predictors.stream.history import HistoryReader

WINDOWS = (1.0, 0.15)  # Its two published memories, as shares of the events so far.
CERTAIN = 10.0  # EdgeBank says yes or no; a finite logit stands for each.


class EdgeBank(HistoryReader):
    """Remembers the pairs among the latest `window` of all events so far."""

    def __init__(self, pairs: PairHistory, window: float = 1.0) -> None:
        super().__init__(pairs)
        self.window = window

    def choose_window(self, protocol: Protocol) -> float:
        """Keep the memory that does best on validation, and return its AP there."""
        self.reset()
        shares = self._recency(
            protocol.stream[: protocol.split.validation_end], protocol.validation_queries
        )
        metrics = [protocol.validation_ap(_verdicts(shares, window)) for window in WINDOWS]
        self.window = WINDOWS[int(np.argmax(metrics))]
        return max(metrics)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "window": self.window}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.window = state["window"]

    def _logits(self, events: Stream | None, queries: Queries, ranking: bool) -> np.ndarray:
        return _verdicts(self._recency(events, queries), self.window)

    def _recency(self, events: Stream | None, queries: Queries) -> np.ndarray:
        ask = partial(self._ask_pairs, recency_only=True)
        return self._walk(events, queries, lambda *piece: ask(*piece)[0])[..., 0]


def _verdicts(shares: np.ndarray, window: float) -> np.ndarray:
    return np.where(shares <= window, np.float32(CERTAIN), np.float32(-CERTAIN))
