"""The calls that change a model. Each checks all its rows before it changes anything."""

from __future__ import annotations

from typing import Any

import numpy as np

from dgnn_fast.data.ids import Side, as_list
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.tasks.live.present import check_late_policy
from dgnn_fast.tasks.live.state import LiveState
from dgnn_fast.tasks.live.terms import broadcast, encode_features

_LATE_ADVICE = (
    '; late="skip" or late="clamp" takes the rest, and rewind() mends a wrong newest time'
)


def observe(
    live: LiveState,
    given: tuple[Any, Any, Any],
    features: Any,
    labels: Any,
    weights: Any,
    late: str,
    max_gap: Any,
) -> int:
    terms, present, engine = live.terms, live.present, live.engine
    src, dst, stated = terms.rows(*given)
    count = len(stated)
    encoded = encode_features(engine.edge_encoder, features, count, engine.reads_features)
    if labels is not None:
        if not engine.reads_labels:
            raise InputError("this run takes no labels as input; train it with --label-delay")
        labels = terms.class_numbers(labels, count)
    if weights is not None:
        weights = _weights(live, weights, count)
    if late == "error":
        present.check_not_past(stated, _LATE_ADVICE)
    else:
        check_late_policy(late)

    time, overdue, rows = stated, 0, None
    if count != 1 or late != "error":
        overdue = int(np.count_nonzero(stated < present.newest))
        rows = np.argsort(stated, kind="stable")[overdue if late == "skip" else 0 :]
        src, dst = ([keys[row] for row in rows.tolist()] for keys in (src, dst))
        stated, encoded = stated[rows], encoded[rows]
        labels, weights = (None if part is None else part[rows] for part in (labels, weights))
        time = np.maximum(stated, present.newest)
    if len(time):
        present.check_gaps(time, lambda at: f"row {at if rows is None else rows[at]}", max_gap)
        live.take(Stream(*terms.add_pairs(src, dst), time, encoded), stated, labels, weights)
    if overdue:
        live.counts["late_skipped" if late == "skip" else "late_clamped"] += overdue
    return len(time)


def update_nodes(live: LiveState, nodes: Any, features: Any, t: Any, side: Side) -> None:
    encoder, ids = live.engine.node_encoder, live.terms.ids
    if encoder is None:
        raise InputError("this run has no node features; train it with --node-features")
    keys = ids.convert(nodes, side)
    encoded, time = encode_features(encoder, features, len(keys), True), _edit_time(live, t)
    if keys:
        numbers = ids.add(keys, side)
        live.make_room()
        live.engine.update_nodes(numbers, encoded, live.present.model_time(time))
        live.present.newest = time


def delete_edges(live: LiveState, src: Any, dst: Any, t: Any) -> None:
    ids, time = live.terms.ids, _edit_time(live, t)
    ends = ids.lookup(src, "src"), ids.lookup(dst, "dst")
    sources, destinations = broadcast(("src", "dst"), (src, dst), ends)
    known = (sources >= 0) & (destinations >= 0)
    if known.any():
        live.engine.delete_edges(sources[known], destinations[known], live.present.model_time(time))
        live.present.newest = time


def delete_nodes(live: LiveState, nodes: Any, t: Any, side: Side) -> None:
    numbers, time = live.terms.ids.lookup(nodes, side), _edit_time(live, t)
    if len(numbers := np.unique(numbers[numbers >= 0])):
        moment = live.present.model_time(time)
        live.engine.delete_nodes(numbers, moment)
        live.journal.candidates.delete(numbers, moment)
        live.present.newest = time


def rewind(live: LiveState, t: Any) -> None:
    time, clock = _one_time(live, t), live.terms.clock
    if time >= live.present.newest:
        raise InputError(f"rewind needs a time before {clock.format(live.present.newest)}")
    live.present.rewind(time)


def _one_time(live: LiveState, t: Any) -> float:
    time = live.terms.clock.offsets(t)
    if len(time) != 1:
        raise InputError(f"this call takes one time, not {len(time)}")
    return float(time[0])


def _edit_time(live: LiveState, t: Any) -> float:
    if t is None:
        return live.present.newest
    time = np.array([_one_time(live, t)])
    live.present.check_not_past(time)
    live.present.check_gaps(time, lambda _: "row 0")
    return float(time[0])


def _weights(live: LiveState, weights: Any, count: int) -> np.ndarray:
    if not live.engine.reads_weights:
        raise InputError("only snapshots trained with weights take them; on a stream, use features")
    (values,) = broadcast(("weights",), (weights,), (as_list(weights),), count)
    for row, value in enumerate(values):
        if not isinstance(value, int | float | np.number) or np.isinf(value):
            raise InputError(f"row {row}, weight: {value!r} is not a finite number")
    return np.array(values, dtype=np.float64)
