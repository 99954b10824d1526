"""The calls that change a model. Each checks all its rows before it changes anything."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd

from dgnn_fast.data.ids import Side, as_list
from dgnn_fast.errors import InputError
from dgnn_fast.serving.deduplication import id_hashes
from dgnn_fast.serving.schema import broadcast, encode_features
from dgnn_fast.serving.state import LiveState, guarded
from dgnn_fast.serving.watermark import apply_late_policy

_LATE_ADVICE = (
    "; --late skip or --late clamp takes the rest, and rewind() mends a wrong newest time"
)
_NO_FEATURES = "this run compares features with each node's usual ones; give observe features="


class IngestCalls(LiveState):
    @guarded
    def observe(
        self,
        src: Any,
        dst: Any,
        t: Any,
        features: Any = None,
        *,
        labels: Any = None,
        weights: Any = None,
        event_ids: Any = None,
        late: str | None = None,
        max_gap: Any = None,
    ) -> int:
        """Take in new events, in any order within the call. New ids become nodes.

        Args:
            src: The sources' ids.
            dst: The destinations' ids.
            t: The times.
            features: Raw values, as in the file: a row, rows, a mapping of columns or a DataFrame.
                A model that reads features needs them; give None or NaN for an unknown value.
            labels: The events' labels, for a model trained with `label_delay`.
            weights: The events' weights, for a snapshot model trained with weights.
            event_ids: An event whose id was already seen is a retry, and only its label is taken.
                About the latest million ids are remembered.
            late: For a time before `last_time`, `"error"` refuses the call, `"skip"` leaves the
                event out, and `"clamp"` takes it at `last_time`. By default the model's `late`.
            max_gap: The longest believable pause for this call, such as `"30d"`.

        Returns:
            How many events were taken.

        Examples:
            >>> model.observe("user001", "newcomer", model.now, event_ids="message-17")
            1
            >>> model.observe("user001", "newcomer", model.now, event_ids="message-17")
            0
        """
        schema, watermark, predictor = self.schema, self._watermark, self._predictor
        (src, dst, stated), late = schema.rows(src, dst, t), self._late_policy(late)
        count, required = len(stated), predictor.reads_features
        encoded = encode_features(predictor.edge_encoder, features, count, required)
        if labels is not None:
            if not (predictor.labels and predictor.labels.earlier):
                raise InputError("this run takes no labels; train it with --label-delay")
            labels = schema.class_numbers(labels, count)
        if weights is not None:
            weights = self._weights(weights, count)
        ids = numbers = None
        if event_ids is not None:
            (given,) = broadcast(("event_ids",), (event_ids,), (as_list(event_ids),), count)
            numbers = self._journal.numbers_of(ids := id_hashes(given))
        # One new event in good time is the commonest call, and needs no sorting or sifting.
        plain = count == 1 and stated[0] >= watermark.newest and (numbers is None or numbers[0] < 0)
        if late == "error" and not plain:  # A retry may be as old as it likes.
            checked = stated if numbers is None else np.where(numbers < 0, stated, np.inf)
            watermark.check_not_past(checked, _LATE_ADVICE)
        if features is None and count and predictor.labels and predictor.labels.reads_features:
            warnings.warn(_NO_FEATURES, stacklevel=2)

        time, overdue, rows, taken = stated, 0, None, [labels, weights, ids]
        if not plain:
            rows = np.argsort(stated, kind="stable")
            if ids is not None and numbers is not None:
                rows = rows[((numbers < 0) & _first_of_each(ids, dst))[rows]]
            rows, time, overdue = apply_late_policy(late, rows, stated, watermark.newest)
            src, dst = ([keys[row] for row in rows.tolist()] for keys in (src, dst))
            stated, encoded = stated[rows], encoded[rows]
            taken = [None if column is None else column[rows] for column in taken]
        if len(time):
            watermark.check_gaps(
                time, lambda at: f"row {at if rows is None else rows[at]}", max_gap
            )
            columns = src, dst, time, encoded, stated, *taken
            self._take_pieces(
                len(time),
                LiveState._take,
                lambda rows: (
                    columns if len(time) == 1 else [c if c is None else c[rows] for c in columns]
                ),
            )
        if numbers is not None and rows is not None and labels is not None:
            self._change(count, LiveState._take_labels, numbers, labels)
        if overdue:
            self._change(0, LiveState._count_late, late, overdue)
        return len(time)

    @guarded
    def update_nodes(
        self, nodes: Any, features: Any, t: Any = None, *, side: Side | None = None
    ) -> None:
        """Give nodes new features from some time on, in a stream model that has node features.

        Args:
            nodes: Their ids.
            features: Raw values, a row for each node.
            t: One time; `last_time` by default. The change acts after the events at that time.
            side: In a bipartite graph, `"src"` or `"dst"`.
        """
        time, side = self._edit_time("update_nodes", t), self.schema.side(side)
        if (encoder := self._predictor.node_encoder) is None:
            raise InputError("this run has no node features; train it with --node-features")
        keys = self.schema.ids.convert(nodes, side)
        encoded = encode_features(encoder, features, len(keys), True)
        if keys:
            self._change(len(keys), IngestCalls._update_nodes, time, list(keys), side, encoded)

    @guarded
    def delete_edges(self, src: Any, dst: Any, t: Any = None) -> None:
        """Make a stream model forget that these pairs have met. Unknown ids are ignored.

        Args:
            src: The sources' ids.
            dst: The destinations' ids.
            t: One time; `last_time` by default. Events up to and including it are forgotten.

        Examples:
            >>> model.delete_edges("user001", "user002")
        """
        time, ids = self._edit_time("delete_edges", t), self.schema.ids
        ends = ids.lookup(src, "src"), ids.lookup(dst, "dst")
        pairs = np.stack(broadcast(("src", "dst"), (src, dst), ends))
        if (pairs := pairs[:, (pairs >= 0).all(0)]).size:
            self._change(pairs.size, IngestCalls._delete_edges, time, pairs)

    @guarded
    def delete_nodes(self, nodes: Any, t: Any = None, *, side: Side | None = None) -> None:
        """Make a stream model forget these nodes' links. Unknown ids are ignored.

        A deleted node is not recommended until an event brings it back.

        Args:
            nodes: Their ids.
            t: One time; `last_time` by default. Events up to and including it are forgotten.
            side: In a bipartite graph, `"src"` or `"dst"`.

        Examples:
            >>> model.delete_nodes("user002")
        """
        time = self._edit_time("delete_nodes", t)
        numbers = self.schema.ids.lookup(nodes, self.schema.side(side))
        if len(numbers := np.unique(numbers[numbers >= 0])):
            self._change(len(numbers), IngestCalls._delete_nodes, time, numbers)

    @guarded
    def rewind(self, t: Any) -> None:
        """Accept earlier times again, after a wrong one was observed. No event is undone.

        Args:
            t: A time before `last_time`, from which to go on.

        Examples:
            >>> good = model.last_time
            >>> model.observe("user001", "user002", good + 400 * 86400)
            1
            >>> model.rewind(good)
        """
        time, newest = self._one_time(t), self._watermark.newest
        if time >= newest:
            raise InputError(f"rewind needs a time before {self.schema.clock.format(newest)}")
        self._change(0, LiveState._rewind, time)

    def _update_nodes(self, time: float, keys: list[Any], side: Side, features: np.ndarray) -> None:
        self._edit("update_nodes", time, self.schema.ids.add(keys, side), features)

    def _delete_edges(self, time: float, pairs: np.ndarray) -> None:
        self._edit("delete_edges", time, *pairs)
        self._journal.candidates.unlink(pairs, self._watermark.model_time(time))

    def _delete_nodes(self, time: float, nodes: np.ndarray) -> None:
        self._edit("delete_nodes", time, nodes)
        self._journal.candidates.delete(nodes, self._watermark.model_time(time))

    def _edit(self, method: str, time: float, *arguments: np.ndarray) -> None:
        self._make_room()
        self._predictor.edit(method, self._watermark.model_time(time), *arguments)
        self._watermark.newest = time

    def _edit_time(self, method: str, t: Any) -> float:
        self._predictor.check_edit(method)
        if t is None:
            return self._watermark.newest
        time = np.array([self._one_time(t)])
        if self.late == "clamp":
            time = np.maximum(time, self._watermark.newest)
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


def _first_of_each(ids: np.ndarray, dst: list[Any]) -> np.ndarray:
    """Rows with no id, or with a new one. One id may go to several destinations in a call."""
    return (ids == 0) | ~pd.DataFrame({"id": ids, "dst": dst}).duplicated().to_numpy()
