"""The calls that rank nodes: likely next partners, and similar nodes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dgnn_fast.data.stream import Queries
from dgnn_fast.errors import InputError
from dgnn_fast.serving.query import QueryCalls
from dgnn_fast.serving.shortlist import Shortlists
from dgnn_fast.serving.state import guarded

CANDIDATES_PER_CALL, SHORT_LIST = 1 << 15, 1 << 11


class Recommendation(NamedTuple):
    node: int | str
    score: float


class RecommendCalls(QueryCalls):
    @property
    @guarded
    def sources(self) -> np.ndarray:
        """The ids that have been a source, less the deleted ones."""
        return self.schema.ids.names(self._journal.candidates.sources())

    @guarded
    def recommend(
        self,
        src: Any,
        t: Any = None,
        k: int = 10,
        *,
        exclude_seen: bool = False,
        exact: bool = False,
        among: Any = None,
    ) -> Any:
        """Rank the destinations that a source is likeliest to go to next.

        Only nodes that have been a destination are offered (any node, if the graph is undirected).
        Up to 2,048 are all ranked, or 16,384 with a model other than the default; past that, a
        shortlist is. The order can differ a little from that of `score`.

        Args:
            src: One source's id, or several.
            t: The time; `now` by default.
            k: How many to give.
            exclude_seen: Leave out those that the source has already sent to.
            exact: Rank every destination, however many there are.
            among: Rank these ids and no others. They may be new.

        Returns:
            A list of `(node, score)`, best first; for several sources, a list of such lists. A
                score is the chance that this node is next, among those that were ranked.

        Examples:
            >>> len(model.recommend("user001", k=3))
            3
        """
        _check_count(k)
        ids, (sources, times) = self.schema.ids, self._sources(src, t)
        answers: list[Any] = [None] * len(sources)
        if among is not None:
            among = list(among) if isinstance(among, set | frozenset) else among
            given = np.array(list(dict.fromkeys(ids.convert(among, "dst"))), dtype=object)
            numbers = ids.lookup(given, "dst")
            numbers[numbers < 0] = len(ids) + 1  # A blank node, other than an unknown source's.
        candidates, order = self._journal.candidates, times.argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(times[order])) + 1)[: len(order)]:
            time = times[rows[0]]
            lists: Iterator[tuple[np.ndarray, np.ndarray | None]]
            if among is None:
                shortlists = Shortlists(candidates, time, self._predictor.vectors)
                chosen = shortlists.choose(
                    sources[rows], k, exclude_partners=exclude_seen, exact=exact
                )
                lists = ((nodes, None) for nodes in chosen)
            else:
                masks = (self._allowed(numbers, s, time, exclude_seen) for s in sources[rows])
                lists = ((numbers[kept], given[kept]) for kept in masks)
            ranked = self._ranked(sources[rows], time, lists)
            for row, (nodes, names, logits) in zip(rows, ranked, strict=True):
                best = _top(logits, k)
                shares = np.exp(logits - logits.max(initial=-np.inf))
                found = ids.names(nodes[best]) if names is None else names[best]
                scores = shares[best] / shares.sum()
                answers[row] = list(map(Recommendation, found.tolist(), scores.tolist()))
        return answers[0] if len(answers) == 1 and np.ndim(src) == np.ndim(t) == 0 else answers

    @guarded
    def similar(self, node: Any, k: int = 10, *, side: Any = None) -> list[Recommendation]:
        """Find the nodes whose embeddings are nearest to one node's.

        Args:
            node: An id that the model has seen.
            k: How many to give.
            side: In a bipartite graph, `"src"` or `"dst"`. The results are of the same side.

        Returns:
            A list of `(node, cosine)`, nearest first.

        Examples:
            >>> nearest, cosine = model.similar("user001", k=3)[0]
        """
        _check_count(k)
        ids, side = self.schema.ids, self.schema.side(side)
        if np.ndim(node) or (own := ids.lookup(node, side)[0]) < 0:
            advice = '; for a destination, pass side="dst"' * (ids.bipartite and side == "src")
            raise InputError(f"{node!r} is not a node that this model has seen{advice}")
        vectors, nodes = self.embed(side=side), np.arange(len(ids))
        if ids.bipartite:
            nodes = nodes[ids.is_destination() == (side == "dst")]
        lengths, place = np.linalg.norm(vectors, axis=1).clip(1e-12), nodes.searchsorted(own)
        cosines = vectors @ vectors[place] / (lengths * lengths[place])
        left_out = np.append(self._journal.candidates.deleted(np.inf), own)
        others = np.flatnonzero(~np.isin(nodes, left_out))
        best = others[_top(cosines[others], k)]
        return list(map(Recommendation, ids.names(nodes[best]).tolist(), cosines[best].tolist()))

    def _allowed(self, nodes: np.ndarray, src: int, time: float, exclude_seen: bool) -> np.ndarray:
        candidates = self._journal.candidates
        seen = candidates.partners(src, time) if exclude_seen else nodes[:0]
        return ~np.isin(nodes, np.append(candidates.deleted(time), seen))

    def _ranked(
        self, sources: np.ndarray, time: float, lists: Iterator[tuple[np.ndarray, Any]]
    ) -> Iterator[tuple[np.ndarray, Any, np.ndarray]]:
        """Each source's list, with the logits of its nodes. Short lists share a call."""
        start, waiting, pairs = 0, [], 0
        for stop, entry in enumerate(lists, 1):
            waiting.append(entry)
            pairs += len(entry[0])
            if len(entry[0]) < SHORT_LIST and pairs < CANDIDATES_PER_CALL and stop < len(sources):
                continue
            nodes, sizes = np.concatenate([n for n, _ in waiting]), [len(n) for n, _ in waiting]
            logits = self._logits(sources[start:stop].repeat(sizes), nodes, time)
            for (own, names), part in zip(
                waiting, np.split(logits, np.cumsum(sizes)), strict=False
            ):
                yield own, names, part
            start, waiting, pairs = stop, [], 0

    def _logits(self, src: np.ndarray, dst: np.ndarray, time: float) -> np.ndarray:
        parts = [np.empty(0)]
        for start in range(0, len(dst), CANDIDATES_PER_CALL):
            sources, nodes = (end[start : start + CANDIDATES_PER_CALL] for end in (src, dst))
            rows = 1 if (sources == sources[0]).all() else len(nodes)
            queries = Queries(sources[:rows], nodes.reshape(rows, -1), np.full(rows, time))
            parts.append(self._predictor.logits(queries, True).ravel())
        return np.concatenate(parts)


def _top(scores: np.ndarray, k: int) -> np.ndarray:
    """The places of the `k` highest, best first; of equal scores, the earlier."""
    lowest = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
    places = np.flatnonzero(scores >= lowest)
    return places[np.argsort(-scores[places], kind="stable")[:k]]


def _check_count(k: Any) -> None:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, not {k!r}")
