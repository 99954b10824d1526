"""The statistics of a data set, for `inspect` and the report."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.clock import Clock, unix_unit
from dgnn_fast.data.features import list_names
from dgnn_fast.report.verdict_labels import date_unit, moment_of

ACTIVITY_BINS = 120
CLASSES_LISTED = 12


def profile_events(events: Events) -> dict[str, Any]:
    """JSON values only. Times are in the user's unit, and dates are Unix seconds."""
    src, dst, time, clock = events.src, events.dst, events.time, events.clock
    if events.undirected:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    pairs = src << 32 | dst
    pairs.sort()
    ties = np.diff(np.flatnonzero(time[1:] != time[:-1]), prepend=-1, append=len(time) - 1)
    degrees = np.bincount(src, minlength=events.num_nodes)
    degrees += np.bincount(dst[src != dst], minlength=events.num_nodes)
    unit = date_unit(clock)
    if not clock.dates and unit != unix_unit(events.last_time):
        unit = None
    edges = np.linspace(time[0], time[-1], min(ACTIVITY_BINS, len(ties)) + 1)
    return {
        "events": len(events),
        "nodes": events.num_nodes,
        "pairs": int(np.count_nonzero(pairs[1:] != pairs[:-1])) + 1,
        "self_loops": int(np.count_nonzero(src == dst)),
        "busiest_node_events": int(degrees.max()),
        "bipartite": events.bipartite,
        "undirected": events.undirected,
        "first_time": events.first_time,
        "last_time": events.last_time,
        "period": _period(clock, events.first_time, events.last_time, dated=unit is not None),
        "unix_unit": unit,
        "distinct_times": len(ties),
        "largest_tie": int(ties.max()),
        "snapshot_files": None if events.snapshot_times is None else len(events.snapshot_times),
        "feature_dim": _feature_dim(events),
        "features": list(events.features.names),
        "node_feature_dim": len(events.node_features.names) if events.node_features else 0,
        "labels": _class_counts(events.labels, events.classes),
        "node_labels": _class_counts(events.node_labels, events.node_classes),
        "activity": np.diff(time.searchsorted(edges[:-1]), append=len(time)).tolist(),
        "summary": events.summary,
    }


def profile_rows(profile: dict[str, Any]) -> list[tuple[str, str]]:
    """The profile for a person to read."""

    def classes(counts: dict[str, int] | None) -> str:
        listed = [f"{name}: {count:,}" for name, count in (counts or {}).items()]
        return list_names(listed, CLASSES_LISTED)

    kind = [name for name in ("bipartite", "undirected") if profile[name]]
    repeats = 1 - profile["pairs"] / profile["events"]
    rows = {
        "events": f"{profile['events']:,}",
        "nodes": ", ".join([f"{profile['nodes']:,}", *kind]),
        "pairs": f"{profile['pairs']:,} ({repeats:.0%} of events repeat one)",
        "self-loops": f"{profile['self_loops']:,}",
        "busiest node": f"in {profile['busiest_node_events']:,} events",
        "time": profile["period"],
        "distinct times": f"{profile['distinct_times']:,}",
        "most events at one time": f"{profile['largest_tie']:,}",
        "snapshot files": str(profile["snapshot_files"] or ""),
        "edge features": list_names(profile["features"]) or "none",
        "node features": str(profile["node_feature_dim"] or ""),
        "labels": classes(profile["labels"]),
        "node labels": classes(profile["node_labels"]),
    }
    return [(name, text) for name, text in rows.items() if text]


def data_name(profile: dict[str, Any]) -> str:
    """The file or folder that the reader's summary names."""
    found = re.search(r" nodes from (.+?): src is ", profile["summary"])
    return found[1] if found else "the data"


def _period(clock: Clock, first: float, last: float, dated: bool) -> str:
    if not dated:
        return f"{first} to {last}"
    start, end = (f"{moment_of(clock, time):%Y-%m-%d %H:%M:%S}" for time in (first, last))
    return f"{start} to {end} ({clock.timezone or 'UTC'})"


def _feature_dim(events: Events) -> int:
    """One for each numeric column, and the slots of each category."""
    table = events.features
    levels = FeatureEncoder.fit(table).levels if table.levels else {}
    return len(table.names) + sum(len(slots) for slots in levels.values())


def _class_counts(labels: np.ndarray | None, classes: tuple[Any, ...]) -> dict[str, int] | None:
    if labels is None:
        return None
    unknown, *counts = np.bincount(labels + 1, minlength=len(classes) + 1).tolist()
    named = dict(zip(map(str, classes), counts, strict=True))
    return named | ({"(unknown)": unknown} if unknown else {})
