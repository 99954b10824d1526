"""Which destinations to rank for a source: all of them, or a shortlist where there are many."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dgnn_fast.serving.candidates import RECENT_EVENTS, Candidates, partner_of

# So many destinations are all ranked: for a network whose vectors can search them, and otherwise.
RANK_ALL_UP_TO, RANK_ALL_WITHOUT_SEARCH = 1 << 11, 1 << 14
SEARCH_ALL_UP_TO = 1 << 17
SEARCHED, SEARCHED_PER_ANSWER = 256, 16
POPULAR, FEW_POPULAR = 1024, 64
POPULARITY_WINDOW = 1 << 14
SCORES_PER_SEARCH = 1 << 21
# For each step of a walk from the source: how many nodes go on, and how many partners each gives.
WALK, SHORT_WALK = ((1, 2048), (32, 32), (64, 16)), ((1, 8), (8, 8), (64, 6))


class Shortlists:
    """For queries at one time."""

    def __init__(self, candidates: Candidates, time: float, predictor: Any = None) -> None:
        self._candidates, self._time = candidates, time
        self._searcher = predictor if predictor and predictor.can_search else None
        self._valid, self._self_loops = candidates.valid(time)
        self._tie = candidates.tie_before(time)
        self._tie_links = np.unique(candidates.as_links(self._tie))
        self._choices = int(np.count_nonzero(self._valid))

    def choose(
        self, sources: np.ndarray, count: int, *, exclude_partners: bool, exact: bool
    ) -> Iterator[np.ndarray]:
        """Sorted valid destinations for each source: all, or a shortlist of at least `count`."""
        few = RANK_ALL_UP_TO if self._searcher else RANK_ALL_WITHOUT_SEARCH
        if exact or self._choices <= few:
            for src in sources:
                yield _without(self._all, self._barred(src, exclude_partners))
            return
        step = max(1, SCORES_PER_SEARCH // min(self._choices, SEARCH_ALL_UP_TO))
        for start in range(0, len(sources), step):
            piece = sources[start : start + step]
            barred = [self._barred(src, exclude_partners) for src in piece]
            found = self._searched(piece, barred, max(SEARCHED, SEARCHED_PER_ANSWER * count))
            for src, out, likely in zip(piece, barred, found, strict=True):
                if self._searcher and self._choices <= SEARCH_ALL_UP_TO:
                    near, popular = partner_of(self._links_of(src, WALK[0][1])), FEW_POPULAR
                else:
                    near, popular = self._walk(src), POPULAR
                nodes = np.unique(
                    np.concatenate([likely, near, self._trending[: popular + len(out)]])
                )
                nodes = nodes[(nodes >= 0) & (nodes < len(self._valid))]
                nodes = _without(nodes[self._valid[nodes]], out)
                if len(nodes) < count:
                    nodes = np.union1d(nodes, _without(self._all, out)[:count])
                yield nodes

    @cached_property
    def _all(self) -> np.ndarray:
        return np.flatnonzero(self._valid)

    @cached_property
    def _recent(self) -> np.ndarray:
        return np.concatenate([self._candidates.recent, self._tie], axis=1)[:, -RECENT_EVENTS:]

    @cached_property
    def _trending(self) -> np.ndarray:
        nodes = self._candidates.destinations_of(self._recent)
        nodes, counts = np.unique(nodes[self._valid[nodes]], return_counts=True)
        return nodes[np.argsort(-counts, kind="stable")]

    @cached_property
    def _pool(self) -> tuple[np.ndarray, torch.Tensor]:
        """The sorted nodes to search, and the popularity that their vectors leave out."""
        small = self._choices <= SEARCH_ALL_UP_TO
        nodes = self._all if small else np.sort(self._trending[:RANK_ALL_WITHOUT_SEARCH])
        lately = self._candidates.destinations_of(self._recent[:, -POPULARITY_WINDOW:])
        counts = np.bincount(lately, minlength=len(self._valid))[nodes]
        return nodes, torch.from_numpy(counts).add(0.5).log_()

    def _barred(self, src: int, exclude_partners: bool) -> np.ndarray:
        own = np.array([] if self._self_loops else [src], np.int64)
        if not exclude_partners:
            return own
        return np.append(own, self._candidates.partners(src, self._time, self._tie_links))

    def _searched(self, sources: np.ndarray, barred: list[np.ndarray], size: int) -> np.ndarray:
        """For each source, the nodes that the vectors favour and those near it, padded with -1."""
        if not self._searcher:
            return np.empty((len(sources), 0), np.int64)
        nodes, popularity = self._pool
        scores = self._searcher.network.search(sources, self._time, nodes).add_(popularity)
        for row, out in zip(scores.numpy(), barred, strict=True):
            row[_places(nodes, out)] = -np.inf
        found = [nodes[scores.topk(min(size, len(nodes)), sorted=False).indices.numpy()]]
        reached = sources[:, None]
        for going_on, partners in SHORT_WALK:
            frontier = reached[:, :going_on].reshape(-1, 1)
            latest = self._searcher.partners_at(frontier[:, 0].clip(0), self._time, partners)
            found.append(reached := np.where(frontier < 0, -1, latest).reshape(len(sources), -1))
        return np.concatenate(found, axis=1)

    def _walk(self, src: int) -> np.ndarray:
        """Nodes within three links of `src`, by way of its latest partners first."""
        involved = self._recent[:, (self._recent == src).any(axis=0)][:, ::-1]
        latest = _distinct(involved.sum(axis=0) - src)
        found, frontier = [latest[: WALK[0][1]]], np.array([src])
        for step, (nodes, partners) in enumerate(WALK):
            links = [self._links_of(node, partners) for node in frontier[:nodes]]
            reached = _distinct(partner_of(np.concatenate([frontier[:0], *links])))
            found.append(reached)
            frontier = reached if step else _distinct(np.append(latest, reached))
        return np.concatenate(found)

    def _links_of(self, node: int, limit: int) -> np.ndarray:
        return self._candidates.links_of(node, self._tie_links, limit)


def _places(nodes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where those of `wanted` lie that are among the sorted `nodes`."""
    places = nodes.searchsorted(wanted)
    return places[nodes.take(places, mode="clip") == wanted] if len(nodes) else places[:0]


def _without(nodes: np.ndarray, unwanted: np.ndarray) -> np.ndarray:
    places = _places(nodes, unwanted)
    return np.delete(nodes, places) if len(places) else nodes


def _distinct(nodes: np.ndarray) -> np.ndarray:
    """Without repeats, in order of first appearance."""
    return nodes[np.sort(np.unique(nodes, return_index=True)[1])]
