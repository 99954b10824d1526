"""An assessment as the user gets it: at their sensitivity, and in their own ids."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

from dgnn_fast.data import NodeIds
from dgnn_fast.detection.monitor import Assessment
from dgnn_fast.detection.signals import SIGNALS, Reading
from dgnn_fast.errors import InputError

NODES_NAMED = 10
VANISHED_NAMED = 1000

Verdict = dict[str, Any]


def checked_sensitivity(sensitivity: Any) -> float:
    if not isinstance(sensitivity, Real) or not 0 < float(sensitivity) < math.inf:
        raise InputError(f"--sensitivity must be a number above 0, not {sensitivity!r}")
    return float(sensitivity)


def verdict_on(
    found: Assessment, index: int, time: float | None, sensitivity: float, ids: NodeIds
) -> Verdict:
    readings = {signal: found.readings.get(signal, Reading()) for signal in SIGNALS}
    severities = {signal: reading.severity * sensitivity for signal, reading in readings.items()}
    alarms = [signal for signal in SIGNALS if severities[signal] > 1]
    score = readings["score"]
    threshold = max(found.score + score.excess - score.tolerance / sensitivity, -1.0)
    return {
        "index": index,
        "time": time,
        "anomalous": bool(alarms),
        "severity": max(severities.values()),
        "reasons": [
            readings[signal].reason.format(", ".join(map(str, ids.names(readings[signal].nodes))))
            for signal in alarms
        ],
        "signals": severities,
        "events": found.volume.events,
        "expected_events": found.volume.band(sensitivity),
        "score": found.score,
        "threshold": float(threshold) if found.volume.events else 0.0,
        "jaccard": found.jaccard,
        "edges": len(found.period.snapshot),
        "nodes": ids.names(found.changed[:NODES_NAMED]).tolist(),
        "vanished": ids.names(found.vanished[:VANISHED_NAMED]).tolist(),
        "vanished_count": len(found.vanished),
    }
