"""Saved detectors of earlier formats."""

from typing import Any

import numpy as np

LOG_OF_NO_EVENTS = np.log(0.1)


def from_format_1(settings: dict[str, Any], state: dict[str, Any]) -> None:
    """Convert both in place.

    Format 1 judged by the score alone. Its scores and sizes become the past of the score and of
    the volume; the other signals start to learn now.
    """
    monitor, verdicts = state["monitor"], state["snapshots"]
    places = list(range(len(monitor["recent"])))
    settings["sensitivity"] = 1.0
    state["empty_calls"] = 0
    state["training"]["events"] = [verdict["edges"] for verdict in verdicts]  # Only for the season.
    state["monitor"] = {
        "encoder": monitor["encoder"],
        "snapshots": monitor["recent"],
        "recent": places,
        "calm": places,
        "history": _history(state),
        "pairs": {},
        "ceilings": {},
    }
    state["snapshots"] = [verdict | _new_keys(verdict) for verdict in verdicts]


def _history(state: dict[str, Any]) -> dict[str, Any]:
    monitor, origin, step = state["monitor"], state["timeline"]["origin"], state["training"]["step"]
    trained, end = (
        round((start - origin) / step)
        for start in (state["training"]["end"], state["newest"]["start"])
    )
    volume, score = np.full((2, end + 1), np.nan)
    counts = np.array([(len(s["count"]), s["count"].sum()) for s in monitor["recent"]], float)

    # Which training snapshot had which values was not kept, so they stand at the end of training.
    normal = monitor["threshold"]["normal"][:trained]
    score[trained - len(normal) : trained] = normal
    if monitor["empty_is_usual"]:
        volume[0] = LOG_OF_NO_EVENTS  # A weekday that has not been seen since may be empty.
    else:
        volume[max(trained - max(len(normal), 3), 0) : trained] = np.log(np.median(counts[:, 1]))
    for start, verdict in zip(state["starts"], state["snapshots"], strict=True):
        row, events = (
            round((start - origin) / step),
            verdict["edges"] * np.median(counts[:, 1] / counts[:, 0]),
        )
        volume[row] = np.log(events) if events else LOG_OF_NO_EVENTS
        score[row] = verdict["score"] if events else np.nan
    return {"columns": {"volume": volume[:end][::-1], "score": score[:end][::-1]}, "end": end}


def _new_keys(verdict: dict[str, Any]) -> dict[str, Any]:
    """The events were not counted, and one threshold stood for all of the signals."""
    severity = (1 - verdict["score"]) / (1 - verdict["threshold"])
    nodes = ", ".join(map(str, verdict["nodes"][:3]))
    reason = f"the pattern of links changed more than usual; most around {nodes}"
    keys: dict[str, Any] = {"events": None, "expected_events": None}
    if not verdict["edges"]:
        reason, severity = "no events", max(severity, 2.0) * verdict["anomalous"]
        keys |= {"events": 0, "threshold": 0.0}
    signals = dict.fromkeys(("volume", "repeats", "pairs", "burst", "score"), 0.0)
    signals["score" if verdict["edges"] else "volume"] = severity
    return keys | {
        "severity": severity,
        "signals": signals,
        "reasons": [reason] * verdict["anomalous"],
    }
