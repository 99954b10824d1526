"""The `default`, `dyglib` and `tgb` protocols for link prediction in a stream."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from dgnn_fast.data.clock import Clock
from dgnn_fast.data.negatives import NO_NEGATIVE, PastPairs, PastPartners, Positives
from dgnn_fast.data.splits import Split, hold_out_nodes, split_by_time, touched
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation import metrics, ranking
from dgnn_fast.evaluation.on_the_way import AskedAhead, RankedSample
from dgnn_fast.evaluation.ranking import RankingNegatives, choose_negatives, ranking_metrics
from dgnn_fast.evaluation.replay import EVENTS_PER_CALL, Replay, Scorer
from dgnn_fast.settings import Settings

BATCH = 200
MAX_VALIDATION_EVENTS = 100_000
MAX_TEST_EVENTS = 500_000  # Under `default`. So many give an AP to about 0.001.

# Pairs from the past say something only beside events that repeat a pair too. DyGLib compares them
# with all events, so there most must repeat.
LEAST_REPEATS = {"default": 0.05, "tgb": 0.05, "dyglib": 0.5}

# One generator for each use, so that no draw depends on which others were made.
_HOLD_OUT, _VALIDATION, _TEST, _TEST_SAMPLE = range(4)


@dataclass(frozen=True)
class Negatives:
    """One pair for each test event, -1 where it has none, and the events that the figure covers."""

    src: np.ndarray
    dst: np.ndarray
    covered: np.ndarray | slice


class Protocol:
    """The parts of a stream, their fixed negatives, and the figures taken on them.

    `train` is `stream[train_rows]`: the first part, less the nodes that `dyglib` holds out.

    To test on events that follow all that a scorer has seen, give `split=Split(0, 0, n)`, a mask
    of the `known` nodes and the earlier `destinations`, and call `test(scorer, reset=False)`.
    """

    def __init__(
        self,
        stream: Stream,
        num_nodes: int,
        settings: Settings,
        *,
        undirected: bool = False,
        split: Split | None = None,
        known: np.ndarray | None = None,
        destinations: np.ndarray | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.name, self.seed = settings.protocol, settings.seed
        self.clock, self._whole = clock or Clock(0), known is None
        self.stream, self.num_nodes, self.undirected = stream, num_nodes, undirected
        self.split = split or split_by_time(stream.time, settings.validation, settings.test)
        self.train_rows: slice | np.ndarray = self.split.train
        if self.name == "dyglib" and self.split.train_end:
            rng = self._rng(_HOLD_OUT)
            self.train_rows = hold_out_nodes(stream.src, stream.dst, num_nodes, self.split, rng)
        self.train = stream[self.train_rows]
        self.known = touched(num_nodes, self.train.src, self.train.dst) if known is None else known
        earlier = () if destinations is None else (destinations,)
        self.destinations = np.flatnonzero(touched(num_nodes, stream.dst, *earlier))

    @cached_property
    def validation_queries(self) -> Queries:
        """Validation events, thinned if very many, each as [its destination, a random negative]."""
        events, rng = self.stream[self.split.validation], self._rng(_VALIDATION)
        rows = np.arange(0, len(events), -(-len(events) // MAX_VALIDATION_EVENTS))
        negative = self._random(events, rows, self.destinations, rng)
        rows, negative = rows[negative >= 0], negative[negative >= 0]
        if not len(rows):
            raise InputError(
                "every source meets every destination at each time of the validation period, so "
                "there is no negative to tell a link from; check --src, --dst and --time"
            )
        candidates = np.column_stack([events.dst[rows], negative])
        return Queries(events.src[rows], candidates, events.time[rows])

    def validation_ap(self, logits: np.ndarray) -> float:
        """The AP of logits for `validation_queries`.

        Logits that differ only by rounding are ties, or the processor would choose the epoch.
        """
        logits = logits.astype(np.float64).round(4)
        return metrics.average_precision(*_with_truth(logits[:, 0], logits[:, 1]))

    def validate(self, scorer: Scorer, offsets: np.ndarray | float = 0) -> float:
        """The validation AP of a scorer that has seen `train`. `offsets` add to its logits."""
        replay = Replay(scorer, self.stream, self.split.train_end)
        return self.validation_ap(offsets + replay.ask(self.validation_queries))

    def test(
        self, scorer: Scorer, *, reset: bool = True, batch: int | None = None, seen: int = 0
    ) -> dict[str, Any]:
        """Replay the stream and return the test metrics: {} if there is no test part.

        A metric with nothing to cover is None. Beside the metrics stand `protocol`, `negatives`,
        `freshness`, `ranking` and `ahead`, as text, and the points of `precision_recall`. With
        `batch`, history stops at the start of each batch of test events. The scorer may have `seen`
        some events already, and ends having seen all.
        """
        if reset and not seen:
            scorer.reset()
        replay = Replay(scorer, self.stream, seen)
        replay.feed(self.split.validation_end)
        if self.split.validation_end == self.split.end:
            return {}
        later: list[RankedSample | AskedAhead] = []
        ranked: dict[str, Any] = {}
        negatives = self.sampling
        if self.name == "tgb":
            against = self.ranking_negatives()
            negatives += f"; for mrr, {against.description}"
            ranked = self.rank(self._branch(replay), against, batch)
            ranked["batched_mrr"] = self.rank(self._branch(replay), against, BATCH)["mrr"]
        elif not batch:
            later.append(RankedSample(self, replay))
        if not batch:
            later.append(AskedAhead(self, replay, self._test_negatives[""].dst))
        found = self.discriminate(replay, batch) | ranked
        for part in later:
            found |= part.metrics()
        return found | self.record(negatives, batch)

    @property
    def sampling(self) -> str:
        if self.name == "dyglib":
            return "sampled, not checked for collisions"
        rule, scored = "sampled, never one that the source meets at that time", self._scored
        return rule if scored.all() else f"{rule}, for {scored.sum():,} of the test events"

    def record(self, negatives: str, batch: int | None) -> dict[str, str]:
        """What a reader must know to compare two results."""
        freshness = "every event strictly before the query"
        if batch:
            freshness = f"the events before the query's batch of {batch}"
        return {"protocol": self.name, "negatives": negatives, "freshness": freshness}

    def ranking_negatives(self, most: int | None = None) -> RankingNegatives:
        events = self.stream[self.split.test]
        most = most or ranking.MAX_RANKED_PAIRS // len(events)
        return choose_negatives(events, self._positives(events, self.destinations), self.seed, most)

    def rank(
        self, replay: Replay, against: RankingNegatives, batch: int | None = None
    ) -> dict[str, Any]:
        """Ranking metrics, from one pass over the test part."""
        every, ranks = np.arange(len(against.events)), []
        for rows, stop in self._blocks(batch):
            ask = partial(replay.ask, ranking=True, stop=stop)
            ranks.append(against.ranks(every[rows], ask, self.past_partners))
        return ranking_metrics(np.concatenate(ranks))

    def discriminate(self, replay: Replay, batch: int | None = None) -> dict[str, Any]:
        """AP and AUC against every kind of negative, from one pass over the test part."""
        events, kinds = self.stream[self.split.test], self._test_negatives
        logits = np.zeros((len(events), 1 + len(kinds)))
        for rows, stop in self._blocks(batch):
            src = np.column_stack([events.src[rows], *(k.src[rows] for k in kinds.values())])
            dst = np.column_stack([events.dst[rows], *(k.dst[rows] for k in kinds.values())])
            asked = (dst >= 0) & self._scored[rows, None]
            time = np.repeat(events.time[rows], asked.sum(axis=1))
            queries = Queries(src[asked], dst[asked][:, None], time)
            logits[rows][asked] = replay.ask(queries, stop=stop)[:, 0]
        replay.feed(self.split.end)

        figures: dict[str, Any] = {}
        for column, (prefix, kind) in enumerate(kinds.items(), start=1):
            pairs = logits[:, [0, column]][kind.covered][kind.dst[kind.covered] >= 0]
            step = BATCH if self.name == "dyglib" else len(events)
            groups = [_with_truth(*pairs[i : i + step].T) for i in range(0, len(pairs), step)]
            for name, metric in (("ap", metrics.average_precision), ("auc", metrics.roc_auc)):
                values = [metric(*group) for group in groups]
                figures[prefix + name] = float(np.mean(values)) if values else None
            if not prefix and len(pairs):
                figures["precision_recall"] = metrics.precision_recall(*_with_truth(*pairs.T))
        return figures

    @cached_property
    def past_partners(self) -> PastPartners | None:
        """None where the stream is only the end of what a scorer has seen."""
        if not self._whole:
            return None
        return PastPartners(self.stream.src, self.stream.dst, self.stream.time, self.undirected)

    def _blocks(self, batch: int | None) -> Iterator[tuple[slice, int | None]]:
        """Rows of the test part, and the row of the stream at which their history stops."""
        first, step = self.split.validation_end, batch or EVENTS_PER_CALL
        count = self.split.end - first
        for start in range(0, count, step):
            yield slice(start, min(start + step, count)), first + start if batch else None

    @cached_property
    def _scored(self) -> np.ndarray:
        """A mask of the test events that are set against negatives. The others are only seen."""
        count = self.split.end - self.split.validation_end
        if self.name != "default" or count <= MAX_TEST_EVENTS:
            return np.ones(count, bool)
        return self._rng(_TEST_SAMPLE).permutation(count) < MAX_TEST_EVENTS

    @cached_property
    def _test_negatives(self) -> dict[str, Negatives]:
        """By the prefix of their figures' names."""
        events, rng, every = self.stream[self.split.test], self._rng(_TEST), slice(None)
        random = self._random(events, np.arange(len(events)), self.destinations, rng)
        new = np.flatnonzero(~(self.known[events.src] & self.known[events.dst]))
        for_new = np.full(len(events), NO_NEGATIVE)
        if len(new):
            pool = np.flatnonzero(touched(self.num_nodes, events.dst[new]))
            for_new[new] = self._random(events, new, pool, rng)
        kinds = {
            "": Negatives(events.src, random, every),
            "new_node_": Negatives(events.src, for_new, new),
        }

        past = PastPairs(self.stream.src, self.stream.dst, self.stream.time, self.undirected)
        sources = np.flatnonzero(touched(self.num_nodes, self.stream.src))
        repeats = past.repeats(self.split.test)
        covered = every if self.name == "dyglib" else np.flatnonzero(repeats)
        if repeats.mean() < LEAST_REPEATS[self.name]:
            covered = slice(0)
        for prefix, since in (("historical_", 0), ("inductive_", self.split.validation_end)):
            src, dst = past.draw(self.split.test, BATCH, rng, first_seen_from=since)
            if self.name == "dyglib":
                short = np.flatnonzero(dst < 0)
                src[short] = rng.choice(sources, len(short))
                dst[short] = rng.choice(self.destinations, len(short))
            kinds[prefix] = Negatives(src, dst, covered)
        for kind in kinds.values():
            kind.dst[~self._scored] = NO_NEGATIVE
        return kinds

    def _random(
        self, events: Stream, rows: np.ndarray, pool: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if self.name == "dyglib":
            return rng.choice(pool, len(rows))
        return self._positives(events, pool).draw_others(rows, 1, rng)[:, 0]

    def _positives(self, events: Stream, pool: np.ndarray) -> Positives:
        return Positives(events.src, events.dst, events.time, pool, self.undirected)

    def _rng(self, use: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, use])

    def _branch(self, replay: Replay) -> Replay:
        """A replay that goes on from here and leaves `replay` where it is."""
        return Replay(copy.deepcopy(replay.scorer), self.stream, replay.seen)


def _with_truth(positive: np.ndarray, negative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(2 * len(positive)) < len(positive), np.concatenate([positive, negative])
