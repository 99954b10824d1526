"""MAP and MRR of a snapshot's links against all pairs of nodes: exact in blocks, or sampled."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dgnn_fast.data import Events
from dgnn_fast.data.snapshots import Snapshot, locate, pair_ends, pair_keys
from dgnn_fast.evaluation.metrics import check_scores
from dgnn_fast.predictors.snapshots.history import History
from dgnn_fast.predictors.snapshots.link_head import LinkHead
from dgnn_fast.predictors.snapshots.state import Period, SnapshotState
from dgnn_fast.runtime.hooks import Hooks

logger = logging.getLogger(__name__)

MAX_EXACT_NODES = 10_000
MAX_EXACT_SCORES = 10**10
FULLY_SAMPLED_SNAPSHOTS = 16  # More snapshots get smaller samples each.
SAMPLED_PAIRS = 100_000
SAMPLED_SOURCES = 128
SCORES_PER_BLOCK = 1 << 21
KEPT_SCORES = 1 << 25
BASELINE_DECAY = 2  # The place of 0.7 among the history's decays.


@dataclass(frozen=True)
class Universe:
    """The nodes whose pairs are ranked."""

    count: int
    sides: np.ndarray | None = None  # In a bipartite graph, whether each node is a destination.

    @classmethod
    def of(cls, events: Events) -> Universe:
        return cls(events.num_nodes, events.ids.is_destination() if events.bipartite else None)

    def possible(self, history: History, keys: np.ndarray) -> np.ndarray:
        """False for what ranks last: two nodes of one side, or a self-loop never seen before."""
        low, high = pair_ends(keys)
        possible = low != high
        if self.sides is None:
            possible[~possible] = history.pair_rows(keys[~possible]) >= 0
            return possible
        known = high < len(self.sides)
        possible[known] = self.sides[low[known]] != self.sides[high[known]]
        return possible


@dataclass(frozen=True)
class Sample:
    """Possible pairs, positives first, each weighted by how many pairs it stands for."""

    keys: np.ndarray
    weight: np.ndarray
    positives: int

    @classmethod
    def draw(
        cls,
        history: History,
        snapshot: Snapshot,
        universe: Universe,
        size: int,
        rng: np.random.Generator,
    ) -> Sample:
        """Up to about `size` each of positives, past pairs and other pairs; recent ones first."""
        positive = snapshot.keys[universe.possible(history, snapshot.keys)]
        kept, positive_weight = _thin(np.ones(len(positive)), size, rng)

        rows = history.past_pairs()
        rows = rows[locate(snapshot.keys, history.keys[rows]) < 0]
        chosen, past_weight = _thin(1 / (history.now + 1 - history.pairs["stamp"][rows]), size, rng)

        stamps = history.nodes["stamp"][: universe.count]
        chance = np.zeros(universe.count)
        chance[: len(stamps)] = (stamps > 0) / (history.now + 1 - stamps)
        chance += (chance.sum() or 1) / (2 * universe.count)
        chance /= chance.sum()
        first, second = rng.choice(universe.count, (2, size), p=chance)
        other = pair_keys(first, second)
        fresh = (history.pair_rows(other) < 0) & (locate(snapshot.keys, other) < 0)
        fresh &= universe.possible(history, other)
        other_weight = 1 / (2 * size * chance[first] * chance[second])
        return cls(
            np.concatenate([positive[kept], history.keys[rows[chosen]], other[fresh]]),
            np.concatenate([positive_weight, past_weight, other_weight[fresh]]),
            len(kept),
        )


def _thin(priority: np.ndarray, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """The places of about `size` items, and one over the chance that each was kept."""
    chance = np.ones(len(priority))
    if len(priority) > size:
        chance = np.minimum(priority * (size / priority.sum()), 1)
    kept = np.flatnonzero(rng.random(len(priority)) < chance)
    return kept, 1 / chance[kept]


class ScoreGrid:
    """Rows of the matrix of all pairs' logits."""

    @torch.no_grad()
    def __init__(self, head: LinkHead, history: History, universe: Universe) -> None:
        self.head, self.universe = head, universe
        nodes = np.arange(universe.count)
        tables = history.embeddings(nodes), history.activity(nodes)
        self.table = head.node_table(*map(torch.from_numpy, tables))
        self.history, self.past = history, history.keys[history.past_pairs()]

    def blocks(self, sources: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Runs of the sorted `sources`, each with its logits [run, all nodes]."""
        wanted = np.zeros(self.universe.count, dtype=bool)
        wanted[sources] = True
        keys = self.past[wanted[pair_ends(self.past)].any(axis=0)]
        rows, columns, pairs = _both_ways(keys, sources)
        past = self.head.logits(self.history, keys)[pairs] if self.head.reads_pairs else None
        step = max(1, SCORES_PER_BLOCK // self.universe.count)
        for start in range(0, len(sources), step):
            run = sources[start : start + step]
            with torch.no_grad():
                scores = self.head.grid(self.table[run], self.table).numpy()
            inside = slice(*np.searchsorted(rows, [start, start + step]))
            cells = rows[inside] - start, columns[inside]
            met = scores[cells] if past is None else past[inside]
            scores[np.arange(len(run)), run] = -np.inf
            if (sides := self.universe.sides) is not None:
                scores[sides[run, None] == sides[: self.universe.count]] = -np.inf
            scores[cells] = met
            check_scores(scores)
            yield run, scores


def _both_ways(keys: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, ...]:
    """The pairs' cells in the rows of `sources`, by row: the row, the column, and which pair."""
    low, high = pair_ends(keys)
    pairs = np.append(np.arange(len(keys)), apart := np.flatnonzero(low != high))
    rows, columns = locate(sources, np.append(low, high[apart])), np.append(high, low[apart])
    order = np.argsort(rows)[np.count_nonzero(rows < 0) :]
    return rows[order], columns[order], pairs[order]


def _rank_rows(
    grid: ScoreGrid, snapshot: Snapshot, sources: np.ndarray
) -> tuple[np.ndarray, float, list[np.ndarray] | None]:
    """The scores of these sources' links, their MRR, and all their scores if those fit."""
    rows, columns, _ = _both_ways(snapshot.keys, sources)
    bounds = np.searchsorted(rows, np.arange(len(sources) + 1)).tolist()
    positive, ranks, row = np.empty(len(rows), np.float32), np.empty(len(rows)), 0
    kept: list[np.ndarray] | None = [] if len(sources) * len(grid.table) <= KEPT_SCORES else None
    for run, scores in grid.blocks(sources):
        inside = slice(bounds[row], bounds[row + len(run)])
        positive[inside] = scores[rows[inside] - row, columns[inside]]
        scores.sort(axis=1)
        for ranked in scores:
            links = slice(bounds[row], bounds[row + 1])
            places = ranked.searchsorted(positive[links]) + ranked.searchsorted(
                positive[links], "right"
            )
            ranks[links], row = len(ranked) - (places - 1) / 2, row + 1
        if kept is not None:
            kept.append(scores)
    return positive, float((np.bincount(rows, 1 / ranks) / np.diff(bounds)).mean()), kept


def link_metrics(
    head: LinkHead, state: SnapshotState, universe: Universe, periods: list[Period], hooks: Hooks
) -> dict[str, dict[str, Any]]:
    """Means over the periods, each scored from those before it and then taken in."""
    cells, metrics = universe.count**2, list[list[float]]()
    exact = universe.count <= MAX_EXACT_NODES and cells * len(periods) <= MAX_EXACT_SCORES
    if not exact:
        logger.info("There are too many pairs to rank them all, so MAP and MRR are sampled.")
    share = max(min(1, FULLY_SAMPLED_SNAPSHOTS / len(periods)), 1 / 16)
    for period in state.walk(periods):
        grid, snapshot = ScoreGrid(head, state.history, universe), period.snapshot
        rng = np.random.default_rng(len(metrics))
        found = (
            exact_figures(grid, snapshot) if exact else sampled_figures(grid, snapshot, rng, share)
        )
        metrics.append([*found, count_baseline(state.history, snapshot, universe.count)])
        hooks.progress("test", len(metrics), len(periods))
    mean_ap, mrr, baseline = np.mean(metrics, axis=0).tolist()
    negatives = "all pairs of nodes" if exact else "a weighted sample of all pairs of nodes"
    return {
        "test": {"map": mean_ap, "mrr": mrr, "sampled": not exact, "negatives": negatives},
        "baselines": {"decayed pair count": {"map": baseline}},
    }


def exact_figures(grid: ScoreGrid, snapshot: Snapshot) -> tuple[float, float]:
    """MAP and MRR over all N² ordered pairs. All scores come from the grid, so ties hold."""
    positive, mrr, kept = _rank_rows(grid, snapshot, snapshot.nodes)
    # Rounding may part a link's two cells, so both count with the lower score.
    pairs, lower = _both_ways(snapshot.keys, snapshot.nodes)[2], np.full(len(snapshot), np.inf)
    np.minimum.at(lower, pairs, positive)
    levels, found = np.unique(lower[pairs].astype(np.float32), return_counts=True)
    idle = np.setdiff1d(np.arange(grid.universe.count), snapshot.nodes)
    active = kept or (scores for _, scores in grid.blocks(snapshot.nodes))
    reached = _from_top(found) - (len(positive) - np.sort(positive).searchsorted(levels))
    for blocks in (active, (scores for _, scores in grid.blocks(idle))):
        for scores in blocks:
            (flat := scores.ravel()).sort()
            reached += len(flat) - flat.searchsorted(levels)
    return _mean_precision(found, reached), mrr


def sampled_figures(
    grid: ScoreGrid, snapshot: Snapshot, rng: np.random.Generator, share: float = 1
) -> tuple[float, float]:
    """Estimates: MAP on importance-weighted pairs, and MRR on the full rows of some sources."""
    sources = np.sort(rng.permutation(snapshot.nodes)[: int(share * SAMPLED_SOURCES)])
    mrr = _rank_rows(grid, snapshot, sources)[1]
    sample = Sample.draw(grid.history, snapshot, grid.universe, int(share * SAMPLED_PAIRS), rng)
    if not sample.positives:
        return 0.0, mrr
    scores = grid.head.logits(grid.history, sample.keys)
    check_scores(scores)
    levels, level = np.unique(scores, return_inverse=True)
    found = np.bincount(level[: sample.positives], sample.weight[: sample.positives], len(levels))
    precision = _mean_precision(found, _from_top(np.bincount(level, sample.weight)))
    possible = grid.universe.possible(grid.history, snapshot.keys).mean()
    return precision * float(possible), mrr


def count_baseline(history: History, snapshot: Snapshot, num_nodes: int) -> float:
    """The exact MAP of a pair's count of earlier snapshots, decayed by 0.7 for each one since."""
    rows = history.past_pairs()
    past = history.keys[rows]
    counts = history.pairs.counts(rows, history.now)[:, 0, BASELINE_DECAY]
    cells, all_cells = 1 + np.not_equal(*pair_ends(past)), float(num_nodes) ** 2
    links = (1 + np.not_equal(*snapshot.ends)).sum()
    level = np.unique(counts, return_inverse=True)[1]
    found = np.bincount(level, cells * (locate(snapshot.keys, past) >= 0))
    reached = _from_top(np.bincount(level, cells))
    return _mean_precision(np.append(links - found.sum(), found), np.append(all_cells, reached))


def _from_top(counts: np.ndarray) -> np.ndarray:
    return counts[::-1].cumsum()[::-1]


def _mean_precision(found: np.ndarray, reached: np.ndarray) -> float:
    """From the positives at each rising score, and all pairs at or above it."""
    return float(found @ (_from_top(found) / reached) / found.sum())
