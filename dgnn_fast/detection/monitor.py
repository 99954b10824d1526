"""Scores snapshots one after another, each from its past alone. Works in node numbers."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch

from dgnn_fast.data.snapshots import Snapshot
from dgnn_fast.detection.alarm import MEMORY, Threshold, compare
from dgnn_fast.nn.graph_window import Graph
from dgnn_fast.predictors.snapshots.encoder import Encoder

NODES_NAMED = 10
VANISHED_NAMED = 1000
USUAL_SHARE_EMPTY = 0.05


@dataclass
class Monitor:
    """An empty snapshot is judged and then forgotten, so the next is compared with real ones."""

    encoder: Encoder
    recent: list[Snapshot]
    threshold: Threshold
    empty_is_usual: bool  # As on the weekends of an office.
    _graphs: dict[Snapshot, Graph] = field(default_factory=dict)

    @classmethod
    def calibrated(cls, encoder: Encoder, training: list[Snapshot], empty_share: float) -> Monitor:
        """A monitor that takes the scores of the last training snapshots as normal."""
        first = max(min(encoder.model.window, len(training) // 2), len(training) - MEMORY)
        recent = training[:first][-encoder.model.window :]
        monitor = cls(encoder, recent, Threshold([]), empty_share > USUAL_SHARE_EMPTY)
        for snapshot in training[first:-1]:
            monitor.threshold.normal.append(monitor.score(snapshot))
            monitor._remember(snapshot)
        return monitor

    def score(self, snapshot: Snapshot) -> float:
        """The mean of `cos(ẑ, z)` over the nodes active in it or in the snapshot before."""
        if not len(snapshot):
            return 0.0
        window = [*self.recent, snapshot]
        self._graphs = {s: self._graphs.get(s) or self.encoder.graph(s) for s in window}
        nodes = np.union1d(snapshot.nodes, self.recent[-1].nodes)
        cosines = self.encoder.normality([self._graphs[s] for s in window], nodes)
        return float(cosines.mean(dtype=np.float64))

    def judge(self, snapshot: Snapshot) -> dict[str, Any]:
        """The verdict on the next snapshot. Changes nothing."""
        score, threshold = self.score(snapshot), self.threshold.value
        jaccard, changed, vanished = compare(self.recent[-1], snapshot)
        return {
            "score": score,
            "anomalous": score < threshold if len(snapshot) else not self.empty_is_usual,
            "threshold": threshold,
            "jaccard": jaccard,
            "edges": len(snapshot),
            "nodes": changed[:NODES_NAMED],
            "vanished": vanished[:VANISHED_NAMED],
            "vanished_count": len(vanished),
        }

    def accept(self, snapshot: Snapshot, score: float) -> None:
        """Make a judged snapshot part of the past."""
        if len(snapshot):
            self.threshold.record(score)
            self._remember(snapshot)

    def state_dict(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder.state_dict(),
            "recent": [snapshot.state_dict() for snapshot in self.recent],
            "threshold": asdict(self.threshold),
            "empty_is_usual": self.empty_is_usual,
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], device: torch.device) -> Monitor:
        return cls(
            Encoder.from_state_dict(state["encoder"], device),
            [Snapshot(**snapshot) for snapshot in state["recent"]],
            Threshold(**state["threshold"]),
            state["empty_is_usual"],
        )

    def _remember(self, snapshot: Snapshot) -> None:
        self.recent = [*self.recent, snapshot][-self.encoder.model.window :]
