"""The calls that change a model. Each checks all its rows before it changes anything."""

from __future__ import annotations

from typing import Any

import numpy as np

from dgnn_fast.data.ids import Side, as_list
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.serving.schema import broadcast, encode_features
from dgnn_fast.serving.state import LiveState
from dgnn_fast.serving.watermark import apply_late_policy

_LATE_ADVICE = (
    "; --late skip or --late clamp takes the rest, and rewind() mends a wrong newest time"
)


class IngestCalls(LiveState):
    def observe(
        self,
        src: Any,
        dst: Any,
        t: Any,
        features: Any = None,
        *,
        labels: Any = None,
        weights: Any = None,
        late: str = "error",
        max_gap: Any = None,
    ) -> int:
        """Take in events, in any order within the call, and return how many were taken.

        `features` are raw: rows, a mapping of columns or a DataFrame. `late` is "error", "skip"
        or "clamp", for times before the newest. `max_gap` allows a longer pause than usual.
        """
        with self._lock:
            schema, watermark, predictor = self.schema, self._watermark, self._predictor
            src, dst, stated = schema.rows(src, dst, t)
            count, required = len(stated), predictor.reads_features
            encoded = encode_features(predictor.edge_encoder, features, count, required)
            if labels is not None:
                if not (predictor.labels and predictor.labels.earlier):
                    raise InputError("this run takes no labels; train it with --label-delay")
                labels = schema.class_numbers(labels, count)
            if weights is not None:
                weights = self._weights(weights, count)
            if late == "error":
                watermark.check_not_past(stated, _LATE_ADVICE)

            time, overdue, rows = stated, 0, None
            if count != 1 or late != "error":
                rows = np.argsort(stated, kind="stable")
                rows, time, overdue = apply_late_policy(late, rows, stated, watermark.newest)
                src, dst = ([keys[row] for row in rows.tolist()] for keys in (src, dst))
                stated, encoded = stated[rows], encoded[rows]
                labels, weights = (None if x is None else x[rows] for x in (labels, weights))
            if len(time):
                watermark.check_gaps(
                    time, lambda at: f"row {at if rows is None else rows[at]}", max_gap
                )
                self._take(
                    Stream(*schema.add_pairs(src, dst), time, encoded), stated, labels, weights
                )
            self._count_late(late, overdue)
            return len(time)

    def update_nodes(
        self, nodes: Any, features: Any, t: Any = None, *, side: Side | None = None
    ) -> None:
        """A node event: these nodes have new raw features after `t`, by default the newest time."""
        with self._lock:
            time, side = self._edit_time("update_nodes", t), self.schema.side(side)
            if (encoder := self._predictor.node_encoder) is None:
                raise InputError("this run has no node features; train it with --node-features")
            keys = self.schema.ids.convert(nodes, side)
            encoded = encode_features(encoder, features, len(keys), True)
            self._edit("update_nodes", time, self.schema.ids.add(keys, side), encoded)

    def delete_edges(self, src: Any, dst: Any, t: Any = None) -> None:
        """Forget that these pairs have met, up to `t`."""
        with self._lock:
            time, ids = self._edit_time("delete_edges", t), self.schema.ids
            ends = ids.lookup(src, "src"), ids.lookup(dst, "dst")
            pairs = np.stack(broadcast(("src", "dst"), (src, dst), ends))
            self._edit("delete_edges", time, *pairs[:, (pairs >= 0).all(0)])

    def delete_nodes(self, nodes: Any, t: Any = None, *, side: Side | None = None) -> None:
        """Forget these nodes' links up to `t`, and stop recommending them."""
        with self._lock:
            time = self._edit_time("delete_nodes", t)
            numbers = self.schema.ids.lookup(nodes, self.schema.side(side))
            if len(numbers := np.unique(numbers[numbers >= 0])):
                self._edit("delete_nodes", time, numbers)
                self._journal.candidates.delete(numbers, self._watermark.model_time(time))

    def rewind(self, t: Any) -> None:
        """Accept times from `t` on again, after a wrong one was observed. No event is undone."""
        with self._lock:
            time, newest = self._one_time(t), self._watermark.newest
            if time >= newest:
                raise InputError(f"rewind needs a time before {self.schema.clock.format(newest)}")
            self._watermark.rewind(time)

    def _edit(self, method: str, time: float, *arguments: np.ndarray) -> None:
        if len(arguments[0]):
            self._make_room()
            self._predictor.edit(method, self._watermark.model_time(time), *arguments)
            self._watermark.newest = time

    def _edit_time(self, method: str, t: Any) -> float:
        self._predictor.check_edit(method)
        if t is None:
            return self._watermark.newest
        time = np.array([self._one_time(t)])
        self._watermark.check_not_past(time)
        self._watermark.check_gaps(time, lambda _: "row 0")
        return float(time[0])

    def _one_time(self, t: Any) -> float:
        if len(time := self.schema.clock.offsets(t)) != 1:
            raise InputError(f"this call takes one time, not {len(time)}")
        return float(time[0])

    def _weights(self, weights: Any, count: int) -> np.ndarray:
        if not self._predictor.reads_weights:
            raise InputError("only snapshots trained with weights take them; streams use features")
        (values,) = broadcast(("weights",), (weights,), (as_list(weights),), count)
        for row, value in enumerate(values):
            if not isinstance(value, int | float | np.number) or np.isinf(value):
                raise InputError(f"row {row}, weight: {value!r} is not a finite number")
        return np.array(values, dtype=np.float64)
