"""The calls that change a model. Each checks all its rows before it changes anything."""

from __future__ import annotations

from typing import Any

import numpy as np

from dgnn_fast.data.ids import Side, as_list
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.serving.schema import broadcast, encode_features
from dgnn_fast.serving.state import LiveState
from dgnn_fast.serving.watermark import check_late_policy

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
    schema, watermark, engine = live.schema, live.watermark, live.engine
    src, dst, stated = schema.rows(*given)
    count = len(stated)
    encoded = encode_features(engine.edge_encoder, features, count, engine.reads_features)
    if labels is not None:
        if not engine.reads_labels:
            raise InputError("this run takes no labels as input; train it with --label-delay")
        labels = schema.class_numbers(labels, count)
    if weights is not None:
        weights = _weights(live, weights, count)
    if late == "error":
        watermark.check_not_past(stated, _LATE_ADVICE)
    else:
        check_late_policy(late)

    time, overdue, rows = stated, 0, None
    if count != 1 or late != "error":
        overdue = int(np.count_nonzero(stated < watermark.newest))
        rows = np.argsort(stated, kind="stable")[overdue if late == "skip" else 0 :]
        src, dst = ([keys[row] for row in rows.tolist()] for keys in (src, dst))
        stated, encoded = stated[rows], encoded[rows]
        labels, weights = (None if part is None else part[rows] for part in (labels, weights))
        time = np.maximum(stated, watermark.newest)
    if len(time):
        watermark.check_gaps(time, lambda at: f"row {at if rows is None else rows[at]}", max_gap)
        live.take(Stream(*schema.add_pairs(src, dst), time, encoded), stated, labels, weights)
    if overdue:
        live.counts["late_skipped" if late == "skip" else "late_clamped"] += overdue
    return len(time)


def update_nodes(live: LiveState, nodes: Any, features: Any, t: Any, side: Side) -> None:
    encoder, ids = live.engine.node_encoder, live.schema.ids
    if encoder is None:
        raise InputError("this run has no node features; train it with --node-features")
    keys = ids.convert(nodes, side)
    encoded, time = encode_features(encoder, features, len(keys), True), _edit_time(live, t)
    if keys:
        numbers = ids.add(keys, side)
        live.make_room()
        live.engine.update_nodes(numbers, encoded, live.watermark.model_time(time))
        live.watermark.newest = time


def delete_edges(live: LiveState, src: Any, dst: Any, t: Any) -> None:
    ids, time = live.schema.ids, _edit_time(live, t)
    ends = ids.lookup(src, "src"), ids.lookup(dst, "dst")
    sources, destinations = broadcast(("src", "dst"), (src, dst), ends)
    known = (sources >= 0) & (destinations >= 0)
    if known.any():
        live.engine.delete_edges(
            sources[known], destinations[known], live.watermark.model_time(time)
        )
        live.watermark.newest = time


def delete_nodes(live: LiveState, nodes: Any, t: Any, side: Side) -> None:
    numbers, time = live.schema.ids.lookup(nodes, side), _edit_time(live, t)
    if len(numbers := np.unique(numbers[numbers >= 0])):
        moment = live.watermark.model_time(time)
        live.engine.delete_nodes(numbers, moment)
        live.journal.candidates.delete(numbers, moment)
        live.watermark.newest = time


def rewind(live: LiveState, t: Any) -> None:
    time, clock = _one_time(live, t), live.schema.clock
    if time >= live.watermark.newest:
        raise InputError(f"rewind needs a time before {clock.format(live.watermark.newest)}")
    live.watermark.rewind(time)


def _one_time(live: LiveState, t: Any) -> float:
    time = live.schema.clock.offsets(t)
    if len(time) != 1:
        raise InputError(f"this call takes one time, not {len(time)}")
    return float(time[0])


def _edit_time(live: LiveState, t: Any) -> float:
    if t is None:
        return live.watermark.newest
    time = np.array([_one_time(live, t)])
    live.watermark.check_not_past(time)
    live.watermark.check_gaps(time, lambda _: "row 0")
    return float(time[0])


def _weights(live: LiveState, weights: Any, count: int) -> np.ndarray:
    if not live.engine.reads_weights:
        raise InputError("only snapshots trained with weights take them; on a stream, use features")
    (values,) = broadcast(("weights",), (weights,), (as_list(weights),), count)
    for row, value in enumerate(values):
        if not isinstance(value, int | float | np.number) or np.isinf(value):
            raise InputError(f"row {row}, weight: {value!r} is not a finite number")
    return np.array(values, dtype=np.float64)
