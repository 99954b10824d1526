"""When a snapshot's score is an alarm, and which nodes are behind it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from dgnn_fast.data.snapshots import Snapshot, pair_ends

MEMORY = 60
DEVIATIONS = 10.0
LEAST_DROP = 0.02
SETTLING = 10
MAD_TO_DEVIATION = 1.4826


@dataclass
class Threshold:
    """`DEVIATIONS` robust deviations under the median of the last `MEMORY` normal scores.

    It is at least `LEAST_DROP` under, for a network that never changes. Alarms do not count as
    normal until `SETTLING` have come in a row; those then replace all earlier scores.
    """

    normal: list[float]
    streak: list[float] = field(default_factory=list)

    @property
    def value(self) -> float:
        scores = np.array(self.normal[-MEMORY:])
        median = np.median(scores)
        deviation = MAD_TO_DEVIATION * np.median(np.abs(scores - median))
        return float(median - max(DEVIATIONS * deviation, LEAST_DROP))

    def record(self, score: float) -> None:
        if score >= self.value:
            self.normal, self.streak = [*self.normal, score][-MEMORY:], []
        elif len(self.streak) + 1 < SETTLING:
            self.streak = [*self.streak, score]
        else:
            self.normal, self.streak = [*self.streak, score], []


def compare(before: Snapshot, after: Snapshot) -> tuple[float, np.ndarray, np.ndarray]:
    """The Jaccard distance of the edge sets, the nodes that changed, and those that vanished.

    Changed nodes come by the edges they gained or lost times their own Jaccard distance, so that
    neither a steady hub nor a passing leaf leads. Vanished nodes come by their former degree.
    """
    keys, counts = np.unique(np.append(before.keys, after.keys), return_counts=True)
    nodes, ends = np.unique(pair_ends(keys).ravel(), return_inverse=True)
    changed = np.bincount(ends, np.tile(counts == 1, 2))
    order = np.argsort(-(changed**2) / np.bincount(ends), kind="stable")
    former = before.nodes[np.argsort(-before.degrees(), kind="stable")]
    vanished = former[~np.isin(former, after.nodes)]
    return float((counts == 1).mean()), nodes[order[: np.count_nonzero(changed)]], vanished
