"""How much each node usually sends, to tell when one bursts."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from dgnn_fast.data.snapshots import locate
from dgnn_fast.detection.traffic import Traffic

FEW = 2.0  # Added to counts, so that one event after none is no burst.
DAILY_RISE = 0.3  # The share of an excess that a ceiling takes in.
DAILY_FALL = 0.003
EARLY_RISES = 12  # At first they rise faster: by this over the number of periods seen.
FASTEST_RISE = 0.8
BURST = np.log(11)


@dataclass
class Ceilings:
    """The most events and partners that are usual for each sender in one period, as logarithms.

    A ceiling rises only part of the way to an excess, and not at all for a sender's first burst,
    so one flood does not hide the next. A new sender starts under the ceiling of newcomers, which
    follows the largest of them in each period.
    """

    nodes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    heights: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    newcomer: np.ndarray = field(default_factory=lambda: np.zeros(2))
    burst_before: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    periods: int = 0

    def usual(self, senders: np.ndarray) -> np.ndarray:
        """[senders, 2], as counts."""
        return np.expm1(self._heights_of(locate(self.nodes, senders))) * FEW

    def learn(self, traffic: Traffic, per_day: int) -> None:
        senders, sent = traffic.by_sender()
        places, heights = locate(self.nodes, senders), np.log1p(sent / FEW)
        new = places < 0
        if not self.periods:
            self.newcomer = heights.max(axis=0)
        self.periods += 1
        rise = np.clip(EARLY_RISES / self.periods, DAILY_RISE / per_day, FASTEST_RISE)
        before = self._heights_of(places)
        before[new] = np.minimum(before[new], heights[new])
        excess = np.maximum(heights - before, 0)
        first_burst = (excess.max(axis=1) > BURST) & ~np.isin(senders, self.burst_before)
        self.burst_before = np.append(self.burst_before, senders[first_burst])
        after = before + rise * excess * ~first_burst[:, None]
        self.newcomer = self.newcomer + rise * (heights[new].max(axis=0, initial=0) - self.newcomer)
        self.heights = self.heights * (1 - DAILY_FALL / per_day)
        self.heights[places[~new]] = after[~new]
        slots = np.searchsorted(self.nodes, senders[new])
        self.nodes = np.insert(self.nodes, slots, senders[new])
        self.heights = np.insert(self.heights, slots, after[new], axis=0)

    def _heights_of(self, places: np.ndarray) -> np.ndarray:
        return np.vstack([self.heights, self.newcomer])[places]
