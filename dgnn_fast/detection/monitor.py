"""Judges snapshots one after another, each from its past alone. Works in node numbers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from dgnn_fast.data.snapshots import Snapshot
from dgnn_fast.detection.baseline import History
from dgnn_fast.detection.ceilings import Ceilings
from dgnn_fast.detection.changes import compare
from dgnn_fast.detection.pairs import KnownPairs
from dgnn_fast.detection.season import Season
from dgnn_fast.detection.signals import (
    Past,
    Reading,
    Volume,
    read_burst,
    read_pairs,
    read_repeats,
    read_score,
)
from dgnn_fast.detection.traffic import Traffic
from dgnn_fast.nn.graph_window import Graph
from dgnn_fast.predictors.snapshots.encoder import Encoder
from dgnn_fast.predictors.snapshots.state import Period

SHORTEST_WINDOW = 2  # The first snapshots of training have too little past for a score.


@dataclass(frozen=True)
class Assessment:
    """All that was measured of one period. A signal that needs events has no reading without."""

    period: Period
    row: int
    traffic: Traffic
    volume: Volume
    readings: dict[str, Reading]
    score: float
    jaccard: float
    changed: np.ndarray
    vanished: np.ndarray


@dataclass
class Monitor:
    """What it learns never depends on the sensitivity, so a higher one only adds alarms."""

    encoder: Encoder
    season: Season
    undirected: bool
    recent: list[Snapshot] = field(default_factory=list)  # The last that held events,
    calm: list[Snapshot] = field(default_factory=list)  # and the last of those with no alarm.
    history: History = field(default_factory=History)
    pairs: KnownPairs = field(default_factory=KnownPairs)
    ceilings: Ceilings = field(default_factory=Ceilings)
    _graphs: dict[Snapshot, Graph] = field(default_factory=dict)

    def assess(self, period: Period, row: int) -> Assessment:
        """Measure the next period, which is the history's row `row`. Changes nothing."""
        snapshot, events = period.snapshot, len(period.edges)
        past, traffic = (
            Past(self.history, self.season, row),
            Traffic.of(period.edges, self.undirected),
        )
        jaccard, changed, vanished = compare((self.recent or [snapshot])[-1], snapshot)
        volume, score = Volume.of(past, events, snapshot), 0.0
        readings = {"volume": volume.read(vanished, traffic)}
        if events:
            readings["repeats"] = read_repeats(past, events, traffic, snapshot)
            readings["pairs"] = read_pairs(past, events, traffic, self.pairs)
            readings["burst"] = read_burst(past, events, traffic, self.ceilings)
        if events and len(self.recent) >= min(self.encoder.model.window, SHORTEST_WINDOW):
            score, pairs = self._score(self.recent, snapshot), (len(snapshot), len(self.recent[-1]))
            found = read_score(past, events, score, pairs, changed)
            # An incident in the window spoils the prediction; a return to normal is no incident.
            if found.excess > 0 and self.calm and self.calm != self.recent:
                again, pairs = self._score(self.calm, snapshot), (len(snapshot), len(self.calm[-1]))
                calmly = read_score(past, events, again, pairs, changed)
                found = min(found, calmly, key=lambda reading: reading.excess)
            readings["score"] = found
        return Assessment(period, row, traffic, volume, readings, score, jaccard, changed, vanished)

    def accept(self, assessment: Assessment) -> None:
        """Make an assessed period part of the past."""
        values: dict[str, float] = {}
        for signal, reading in assessment.readings.items():
            values |= reading.measured | {f"{signal} alarm": float(reading.severity > 1)}
        self.history.record(assessment.row, values, self.season)
        if len(snapshot := assessment.period.snapshot):
            window = self.encoder.model.window
            self.recent = [*self.recent, snapshot][-window:]
            if all(reading.severity <= 1 for reading in assessment.readings.values()):
                self.calm = [*self.calm, snapshot][-window:]
            self.pairs.learn(assessment.traffic, self.season.day)
            self.ceilings.learn(assessment.traffic, self.season.day)
            self._graphs = {s: g for s, g in self._graphs.items() if s in self.recent + self.calm}

    def state_dict(self) -> dict[str, Any]:
        kept = list(dict.fromkeys(self.calm + self.recent))
        return {
            "encoder": self.encoder.state_dict(),
            "snapshots": [snapshot.state_dict() for snapshot in kept],
            **{name: list(map(kept.index, getattr(self, name))) for name in ("recent", "calm")},
            **{name: vars(getattr(self, name)) for name in ("history", "pairs", "ceilings")},
        }

    @classmethod
    def from_state_dict(
        cls, state: dict[str, Any], season: Season, undirected: bool, device: torch.device
    ) -> Monitor:
        kept = [Snapshot(**snapshot) for snapshot in state["snapshots"]]
        return cls(
            Encoder.from_state_dict(state["encoder"], device),
            season,
            undirected,
            [kept[place] for place in state["recent"]],
            [kept[place] for place in state["calm"]],
            History(**state["history"]),
            KnownPairs(**state["pairs"]),
            Ceilings(**state["ceilings"]),
        )

    def _score(self, earlier: list[Snapshot], snapshot: Snapshot) -> float:
        """The mean of `cos(ẑ, z)` over the nodes active in it or in the snapshot before."""
        window = [*earlier, snapshot]
        self._graphs |= {s: self.encoder.graph(s) for s in window if s not in self._graphs}
        nodes = np.union1d(snapshot.nodes, earlier[-1].nodes)
        cosines = self.encoder.normality([self._graphs[s] for s in window], nodes)
        return float(cosines.mean(dtype=np.float64))
