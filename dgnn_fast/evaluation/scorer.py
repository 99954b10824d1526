"""The one interface through which evaluation and live use reach a model of a stream."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from dgnn_fast.data.stream import Queries, Stream


def with_spare_nodes(num_nodes: int) -> int:
    """The last node never gets an event. The others put off copying the state in live use."""
    return num_nodes + 2 + num_nodes // 64


class Scorer(Protocol):
    """Temporal state that moves forward through a stream.

    No event, query or edit may be older than the newest event or edit of an earlier call. Callers
    check that, and all else about their input, beforehand. An edit at time t acts after the events
    at t, and only later queries see it.
    """

    def reset(self) -> None:
        """Forget every event; keep the weights."""

    def grow(self, num_nodes: int) -> None:
        """Make room for node numbers below `num_nodes`."""

    def advance(
        self, events: Stream | None, queries: Queries | None = None, *, ranking: bool = False
    ) -> np.ndarray:
        """Take in `events`, and give logits shaped as `queries.dst` (empty without queries).

        Each query sees only what is strictly older than itself, and changes nothing. The result
        does not depend on how a stream is cut into calls. `ranking` asks for the output that
        orders one source's candidates best, where the model has one.
        """

    def delete_edges(self, src: np.ndarray, dst: np.ndarray, time: float) -> None: ...

    def delete_nodes(self, nodes: np.ndarray, time: float) -> None: ...

    def update_nodes(self, nodes: np.ndarray, features: np.ndarray, time: float) -> None: ...

    def state_dict(self) -> dict[str, Any]:
        """Weights and temporal state, pending events included."""
