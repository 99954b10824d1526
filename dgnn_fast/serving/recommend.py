"""The calls that rank nodes: likely next partners, and similar nodes."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dgnn_fast.data.stream import Queries
from dgnn_fast.errors import InputError
from dgnn_fast.serving.query import QueryCalls
from dgnn_fast.serving.state import guarded

CANDIDATES_PER_CALL = 1 << 15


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
        Up to 16,384 are all ranked; past that, a shortlist of a few thousand is. The order can
        differ a little from that of `score`.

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
        ids, candidates, answers = self.schema.ids, self._journal.candidates, []
        if among is not None:
            among = list(among) if isinstance(among, set | frozenset) else among
            given = np.array(list(dict.fromkeys(ids.convert(among, "dst"))), dtype=object)
            numbers = ids.lookup(given, "dst")
            numbers[numbers < 0] = len(ids) + 1  # A blank node, other than an unknown source's.
        for source, time in zip(*self._sources(src, t), strict=True):
            if among is None:
                likeliest = partial(self._predictor.likeliest, source, time)
                nodes = candidates.choose(
                    source,
                    time,
                    k,
                    exclude_partners=exclude_seen,
                    exact=exact,
                    likeliest=likeliest,
                )
            else:
                seen = candidates.partners(source, time) if exclude_seen else numbers[:0]
                kept = ~np.isin(numbers, np.append(candidates.deleted(time), seen))
                nodes = numbers[kept]
            best, shares = self._best(source, time, nodes, k)
            names = ids.names(nodes[best]) if among is None else given[kept][best]
            answers.append(list(map(Recommendation, names.tolist(), shares.tolist())))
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

    def _best(self, source: int, time: float, nodes: np.ndarray, k: int) -> tuple[Any, np.ndarray]:
        """The places of the best nodes, and their shares."""
        if not len(nodes):
            return nodes, np.empty(0)
        pieces = np.array_split(nodes, -(-len(nodes) // CANDIDATES_PER_CALL))
        queries = (Queries(np.array([source]), piece[None], np.array([time])) for piece in pieces)
        logits = np.concatenate([self._predictor.logits(q, True)[0] for q in queries], dtype=float)
        best = _top(logits, k)
        shares = np.exp(logits - logits[best[0]])
        return best, shares[best] / shares.sum()


def _top(scores: np.ndarray, k: int) -> np.ndarray:
    """The places of the `k` highest, best first; of equal scores, the earlier."""
    lowest = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
    places = np.flatnonzero(scores >= lowest)
    return places[np.argsort(-scores[places], kind="stable")[:k]]


def _check_count(k: Any) -> None:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, not {k!r}")
