"""Which pairs have met lately, to tell whether a snapshot's pairs are familiar."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from dgnn_fast.data.snapshots import locate, pair_ends, pair_keys
from dgnn_fast.detection.traffic import Traffic

HALF_LIFE_DAYS = 60
FORGOTTEN = 0.05


@dataclass
class KnownPairs:
    """For each pair, whichever end sent, a fading count of the periods in which it met."""

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    meetings: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))

    def meetings_of(self, traffic: Traffic) -> np.ndarray:
        places = locate(self.keys, pair_keys(traffic.src, traffic.dst))
        return np.append(self.meetings, 0)[places]

    def familiarity(self, traffic: Traffic) -> tuple[float, float]:
        """The pairs' summed log meetings, and that sum if the same ends were paired at random."""
        (low, high), src, dst = pair_ends(self.keys), traffic.src, traffic.dst
        nodes = max(high.max(initial=0), src.max(), dst.max()) + 1
        sent, received = (np.bincount(end, minlength=nodes) for end in (src, dst))
        draws = np.stack([sent[low] * received[high], sent[high] * received[low] * (low != high)])
        chance = -np.expm1(-draws / len(src)).sum(axis=0)
        return float(np.log1p(self.meetings_of(traffic)).sum()), chance @ np.log1p(self.meetings)

    def learn(self, traffic: Traffic, per_day: int) -> None:
        met = np.unique(pair_keys(traffic.src, traffic.dst))
        places = locate(self.keys, met)
        meetings = self.meetings * np.float32(0.5 ** (1 / (HALF_LIFE_DAYS * per_day)))
        meetings[places[places >= 0]] += 1
        slots = np.searchsorted(self.keys, new := met[places < 0])
        keys, meetings = np.insert(self.keys, slots, new), np.insert(meetings, slots, 1)
        self.keys, self.meetings = keys[meetings > FORGOTTEN], meetings[meetings > FORGOTTEN]
