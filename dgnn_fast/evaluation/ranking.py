"""Ranks each event's destination among negatives, a bounded block at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from dgnn_fast.data.negatives import PastPartners, Positives
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.evaluation.metrics import mean_ranks
from dgnn_fast.evaluation.replay import PAIRS_PER_CALL

MAX_RANKED_PAIRS = 500_000_000
MIN_SAMPLED_NEGATIVES = 20

Ask = Callable[[Queries], np.ndarray]


class RankingNegatives:
    """The destinations that each of `events` is ranked against."""

    scale = 1.0  # How many destinations each negative stands for.

    def __init__(self, events: Stream, width: int, description: str) -> None:
        self.events, self.width, self.description = events, width, description

    def ranks(self, rows: np.ndarray, ask: Ask, past: PastPartners | None = None) -> np.ndarray:
        """[rows, 2]: each event's rank, and that of a first meeting among the nodes not yet met.

        The second is NaN for a repeat, and without `past`.
        """
        step, ranks = max(1, PAIRS_PER_CALL // (self.width + 1)), np.full((len(rows), 2), np.nan)
        for start in range(0, len(rows), step):
            block, found = rows[start : start + step], ranks[start : start + step]
            own, logits, negatives, valid = self._scores(block, ask)
            found[:, 0] = mean_ranks(own, logits, valid)
            if past is not None:
                events = self.events[block]
                new = np.flatnonzero(
                    ~past.have_met(events.src, events.dst[:, None], events.time)[:, 0]
                )
                valid = valid[new] & ~past.have_met(
                    events.src[new], negatives[new], events.time[new]
                )
                found[new, 1] = mean_ranks(own[new], logits[new], valid)
        return 1 + (ranks - 1) * self.scale

    def _scores(self, rows: np.ndarray, ask: Ask) -> tuple[np.ndarray, ...]:
        """The logit of each event; and its negatives' logits, numbers and mask."""
        events, negatives = self.events[rows], self._negatives(rows)
        own = events.dst[:, None]
        candidates = np.hstack([own, np.where(negatives < 0, own, negatives)])
        logits = ask(Queries(events.src, candidates, events.time))
        return logits[:, 0], logits[:, 1:], candidates[:, 1:], negatives >= 0

    def _negatives(self, rows: np.ndarray) -> np.ndarray:
        """[rows, at most width], padded with -1."""
        raise NotImplementedError


class AllNegatives(RankingNegatives):
    """Every destination that the source does not meet at that time."""

    def __init__(self, events: Stream, positives: Positives) -> None:
        count = len(positives.destinations)
        super().__init__(events, count, f"ranked against all {count:,} destinations")
        self.positives = positives

    def _scores(self, rows: np.ndarray, ask: Ask) -> tuple[np.ndarray, ...]:
        events, destinations = self.events[rows], self.positives.destinations
        # Events with one source and one time share their scores.
        groups, first, group = np.unique(
            self.positives.group[rows], return_index=True, return_inverse=True
        )
        candidates = np.tile(destinations, (len(groups), 1))
        logits = ask(Queries(events.src[first], candidates, events.time[first]))[group]
        own = logits[np.arange(len(rows)), np.searchsorted(destinations, events.dst)]
        negatives = np.broadcast_to(destinations, logits.shape)
        return own, logits, negatives, self.positives.others(groups)[group]


class SampledNegatives(RankingNegatives):
    """A uniform sample of those, which gives an estimate of the rank among all."""

    def __init__(self, events: Stream, positives: Positives, width: int, seed: int) -> None:
        count = len(positives.destinations)
        description = f"ranks estimated from {width:,} sampled of {count:,} destinations"
        super().__init__(events, width, description)
        self.positives, self.seed, self.scale = positives, seed, (count - 1) / width

    def _negatives(self, rows: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng([self.seed, rows[0]])
        return self.positives.draw_others(rows, self.width, rng)


class ListedNegatives(RankingNegatives):
    """Lists that come with a data set. They may differ in length."""

    def __init__(
        self,
        events: Stream,
        lists: Callable[[np.ndarray], Sequence[Sequence[int]]],
        description: str,
    ) -> None:
        super().__init__(events, max(map(len, lists(np.arange(len(events))[:100]))), description)
        self.lists = lists

    def _negatives(self, rows: np.ndarray) -> np.ndarray:
        lists = self.lists(rows)
        sizes = np.array([len(negatives) for negatives in lists])
        padded = np.full((len(lists), sizes.max()), -1)
        padded[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(lists)
        return padded


def choose_negatives(
    events: Stream, positives: Positives, seed: int, most: int
) -> RankingNegatives:
    """All destinations, unless they are more than `most`."""
    most = max(MIN_SAMPLED_NEGATIVES, most)
    if len(positives.destinations) <= most:
        return AllNegatives(events, positives)
    return SampledNegatives(events, positives, most, seed)


def ranking_metrics(ranks: np.ndarray) -> dict[str, float | None]:
    """From the result of `RankingNegatives.ranks`."""
    ranks, new = ranks[:, 0], ranks[~np.isnan(ranks[:, 1]), 1]
    return {
        "mrr": float(np.mean(1 / ranks)),
        "hits_at_10": float(np.mean(ranks <= 10)),
        "ndcg_at_10": float(np.mean((ranks <= 10) / np.log2(1 + ranks))),
        "new_pair_hits_at_10": float(np.mean(new <= 10)) if len(new) else None,
    }
