"""The calls that read a model and change nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.clusters import cluster
from dgnn_fast.serving.schema import broadcast
from dgnn_fast.serving.state import LiveState, guarded


class QueryCalls(LiveState):
    @guarded
    def score(self, src: Any, dst: Any, t: Any, *, late: str | None = None) -> np.ndarray:
        """Estimate how likely each pair is to meet at a time.

        For a stream, this is the chance that the pair is a real event and not one with a random
        destination, when both are equally likely beforehand. It is not a rate. For snapshots, it is
        the chance that the pair meets in the snapshot that holds `t`.

        Args:
            src: The sources' ids.
            dst: The destinations' ids.
            t: The times, none before `last_time`.
            late: `"clamp"` answers an earlier time as of `last_time`.

        Returns:
            Probabilities, float64 `[n]`.

        Examples:
            >>> model.score("user001", ["user002", "user003"], model.now).shape
            (2,)
        """
        src, dst, time = self._numbered(src, dst, t, late)
        if not len(time):
            return np.empty(0)
        logits = in_order_of_time(self._predictor.logits, Queries(src, dst[:, None], time))
        return np.exp(-np.logaddexp(0.0, -logits[:, 0], dtype=np.float64))

    @guarded
    def embed(self, nodes: Any = None, *, side: Any = None) -> np.ndarray:
        """Give a vector for each node, after all events so far.

        Args:
            nodes: Their ids; by default all of `nodes`, or all of one `side`.
            side: In a bipartite graph, `"src"` or `"dst"`.

        Returns:
            The embeddings, float32 `[n, width]`.

        Examples:
            >>> model.embed(["user001", "user002"]).shape
            (2, 64)
        """
        if not self._predictor.has_embeddings:
            raise InputError(f"--model {self.settings.model_name} has no embeddings; train dgnn-mn")
        ids, numbers = self.schema.ids, np.arange(len(self.schema.ids))
        if nodes is not None:
            numbers = self.schema.numbers(nodes, self.schema.side(side))
        elif side is not None and ids.bipartite:
            numbers = numbers[ids.is_destination() == (self.schema.side(side) == "dst")]
        return self._predictor.embed(numbers)

    def cluster(self, clusters: int, *, side: Any = None, seed: int = 0) -> np.ndarray:
        """Group the nodes by k-means on their embeddings.

        Args:
            clusters: The number of groups.
            side: In a bipartite graph, group only the `"src"` or the `"dst"` nodes.
            seed: The random seed.

        Returns:
            A cluster number for each of `nodes`, or for each on that side.

        Examples:
            >>> groups = dict(zip(model.nodes, model.cluster(3)))
        """
        return cluster(self.embed(side=side), clusters, seed)

    def _sources(self, src: Any, t: Any, late: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        t = self.now if t is None else t
        columns = self.schema.numbers(src, "src"), self.schema.clock.offsets(t)
        sources, time = broadcast(("src", "t"), (src, t), columns)
        return sources, self._query_time(time, late)

    def _numbered(
        self, src: Any, dst: Any, t: Any, late: str | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        src, dst, time = self.schema.rows(src, dst, t)
        return *self.schema.pair_numbers(src, dst), self._query_time(time, late)

    def _query_time(self, time: np.ndarray, late: str | None) -> np.ndarray:
        """In the model's time. A query cannot be skipped, so only "clamp" serves a late one."""
        if (late or self.settings.late) and self._late_policy(late) == "clamp":
            time = np.maximum(time, self._watermark.newest)
        else:
            self._watermark.check_not_past(time, "; --late clamp answers as of that time")
        return self._watermark.model_time(time)


def in_order_of_time(ask: Callable[[Any], np.ndarray], rows: Queries | Stream) -> np.ndarray:
    """`ask` gets the rows sorted; its answers come back in the caller's order."""
    if len(rows) <= 1:
        return ask(rows)
    order = np.argsort(rows.time, kind="stable")
    answers = ask(rows[order])
    restored = np.empty_like(answers)
    restored[order] = answers
    return restored
