"""Ranks each event's destination among its rivals, a bounded block at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dgnn_fast.data.negatives import Positives
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.evaluation.metrics import mean_ranks
from dgnn_fast.evaluation.replay import PAIRS_PER_CALL

MAX_RANKED_PAIRS = 500_000_000
MIN_SAMPLED_NEGATIVES = 20

Ask = Callable[[Queries], np.ndarray]


class RankingNegatives:
    """The destinations that each of `events` is ranked against."""

    def __init__(self, events: Stream, width: int, description: str) -> None:
        self.events, self.width, self.description = events, width, description

    def ranks(self, rows: slice, ask: Ask) -> np.ndarray:
        step = max(1, PAIRS_PER_CALL // (self.width + 1))
        blocks = range(rows.start, rows.stop, step)
        return np.concatenate([self._rank(slice(i, min(i + step, rows.stop)), ask) for i in blocks])

    def _rank(self, rows: slice, ask: Ask) -> np.ndarray:
        events, rivals = self.events[rows], self._negatives(rows)
        own = events.dst[:, None]
        candidates = np.hstack([own, np.where(rivals < 0, own, rivals)])
        logits = ask(Queries(events.src, candidates, events.time))
        return mean_ranks(logits[:, 0], logits[:, 1:], rivals >= 0)

    def _negatives(self, rows: slice) -> np.ndarray:
        """[rows, at most width], padded with -1."""
        raise NotImplementedError


class AllNegatives(RankingNegatives):
    """Every destination that the source does not meet at that time."""

    def __init__(self, events: Stream, positives: Positives) -> None:
        count = len(positives.destinations)
        super().__init__(events, count, f"ranked against all {count:,} destinations")
        self.positives = positives

    def _rank(self, rows: slice, ask: Ask) -> np.ndarray:
        events, destinations = self.events[rows], self.positives.destinations
        # Events with one source and one time share their scores.
        groups, first, group = np.unique(
            self.positives.group[rows], return_index=True, return_inverse=True
        )
        candidates = np.tile(destinations, (len(groups), 1))
        logits = ask(Queries(events.src[first], candidates, events.time[first]))
        own = logits[group, np.searchsorted(destinations, events.dst)]
        return mean_ranks(own, logits[group], self.positives.others(groups)[group])


class SampledNegatives(RankingNegatives):
    """A uniform sample of the destinations that the source does not meet at that time."""

    def __init__(self, events: Stream, positives: Positives, width: int, seed: int) -> None:
        count = len(positives.destinations)
        super().__init__(
            events, width, f"ranked against {width:,} sampled of {count:,} destinations"
        )
        self.positives, self.seed = positives, seed

    def _negatives(self, rows: slice) -> np.ndarray:
        rng = np.random.default_rng([self.seed, rows.start])
        return self.positives.draw_others(rows, self.width, rng)


class ListedNegatives(RankingNegatives):
    """Lists that come with a data set. They may differ in length."""

    def __init__(
        self, events: Stream, lists: Callable[[slice], Sequence[Sequence[int]]], description: str
    ) -> None:
        super().__init__(events, max(map(len, lists(slice(0, 100)))), description)
        self.lists = lists

    def _negatives(self, rows: slice) -> np.ndarray:
        lists = self.lists(rows)
        sizes = np.array([len(rivals) for rivals in lists])
        padded = np.full((len(lists), sizes.max()), -1)
        padded[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(lists)
        return padded


def choose_negatives(events: Stream, positives: Positives, seed: int) -> RankingNegatives:
    """All destinations, unless that would take more than `MAX_RANKED_PAIRS` scores."""
    affordable = max(MIN_SAMPLED_NEGATIVES, MAX_RANKED_PAIRS // len(events))
    if len(positives.destinations) <= affordable:
        return AllNegatives(events, positives)
    return SampledNegatives(events, positives, affordable, seed)
