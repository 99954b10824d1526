"""A later file: which of its events are new, taking them in, and testing on them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.errors import InputError
from dgnn_fast.runtime.budget import trial_copy
from dgnn_fast.serving.deduplication import REMEMBERED_EVENTS
from dgnn_fast.serving.engine import Engine, as_stream
from dgnn_fast.serving.state import LiveState
from dgnn_fast.serving.watermark import Watermark, check_late_policy
from dgnn_fast.settings import Settings


@dataclass(frozen=True)
class Update:
    """What became of an input's rows. `added` includes the clamped ones."""

    added: int
    already_seen: int
    late_skipped: int
    late_clamped: int
    new_nodes: int
    summary: str


def update(live: LiveState, events: Events, late: str, max_gap: Any, rewind: bool) -> Update:
    """`events` were read like the run's own."""
    check_late_policy(late)
    hashes = _hashes(live, events)
    seen, doubtful = live.journal.seen_events.match(events.time, hashes)
    watermark = replace(live.watermark)
    unseen = events.time[~seen & ~doubtful]
    if rewind and len(unseen) and unseen[0] < watermark.newest:
        watermark.rewind(float(unseen[0]))
    overdue = ~seen & (doubtful | (events.time < watermark.newest))
    if late != "skip":
        advice = "--late skip leaves them out"
        _refuse(events, doubtful, _TOO_OLD, f"start the file later; {advice}")
        if late == "error":
            advice += (
                ", --late clamp takes them at that time, and --rewind sets the run's clock back"
            )
            _refuse(events, overdue, _before(watermark), advice)

    fresh = events[np.flatnonzero(~seen & ~overdue if late == "skip" else ~seen)]
    skipped, clamped = (int(overdue.sum()) * (late == policy) for policy in ("skip", "clamp"))
    known = len(live.schema.ids)
    if len(fresh):
        time = np.maximum(fresh.time, watermark.newest)
        watermark.check_gaps(time, lambda _: "an event", max_gap)
        live.watermark = watermark
        live.extend(replace(fresh, time=time), fresh.time)
        live.counts["late_skipped"] += skipped
        live.counts["late_clamped"] += clamped
        if not skipped:
            live.journal.seen_events.add_file(int(hashes.sum()))
    new_nodes = len(live.schema.ids) - known
    return Update(len(fresh), int(seen.sum()), skipped, clamped, new_nodes, events.summary)


def evaluate(
    live: LiveState, events: Events, settings: Settings, trained_nodes: int, in_place: bool
) -> dict[str, Any]:
    """Metrics on the training data's test part, or on the events that the run has not seen."""
    if not len(events):
        raise InputError("the data holds no events to test on")

    def engine() -> Engine:
        return live.engine.tested_part() if in_place else trial_copy(live.engine.tested_part())

    hashes = _hashes(live, events)
    if live.journal.seen_events.is_first_file(hashes):
        if settings.refit or not settings.test:
            why = "with --refit" if settings.refit else "with --test 0"
            raise InputError(f"this run was trained {why}, so only newer events can test it")
        events = _without_later_nodes(events, trained_nodes)
        return {
            "part": "the test part of the training data",
            **engine().retest(events, settings),
        }

    seen, doubtful = live.journal.seen_events.match(events.time, hashes)
    advice = "give the data of its training, or newer events"
    _refuse(events, doubtful, _TOO_OLD, advice)
    _refuse(events, ~seen & (events.time < live.watermark.newest), _before(live.watermark), advice)
    if seen.all():
        raise InputError(f"the run has seen all of these events; {advice}")
    fresh, known = live.in_model_time(events[np.flatnonzero(~seen)]), len(live.schema.ids)
    destinations = live.journal.candidates.destinations()
    metrics = engine().test_later(fresh, settings, known, destinations)
    return {"part": f"{len(fresh):,} newer events", **metrics}


_TOO_OLD = (
    f"older than the run's latest {REMEMBERED_EVENTS:,} events, where only whole spans of time "
    "can be verified, and these spans differ"
)


def _before(watermark: Watermark) -> str:
    return (
        f"new to the run but older than its newest time, {watermark.clock.format(watermark.newest)}"
    )


def _refuse(events: Events, rows: np.ndarray, problem: str, advice: str) -> None:
    if count := int(rows.sum()):
        first = int(rows.argmax())
        src, dst = events.ids.names([events.src[first], events.dst[first]])
        raise InputError(
            f"{count:,} {'event is' if count == 1 else 'events are'} {problem} (the first: {src} "
            f"to {dst} at {events.clock.format(events.time[first])}); {advice}"
        )


def _without_later_nodes(events: Events, count: int) -> Events:
    """Nodes that joined since training must not enter its metrics."""
    events.ids.truncate(count)
    tables = {name: getattr(events, name) for name in ("node_labels", "node_features")}
    return replace(events, **{k: table[:count] for k, table in tables.items() if table is not None})


def _hashes(live: LiveState, events: Events) -> np.ndarray:
    return live.journal.hashes(as_stream(events, live.engine.edge_encoder))
