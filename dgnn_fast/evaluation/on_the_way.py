"""Metrics taken at stops of the test's own replay, so that they need no copy of a model's state."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dgnn_fast.data.clock import NANOSECONDS, unix_unit
from dgnn_fast.data.stream import Queries
from dgnn_fast.evaluation.metrics import average_precision
from dgnn_fast.evaluation.ranking import ranking_metrics
from dgnn_fast.evaluation.replay import Replay

if TYPE_CHECKING:
    from dgnn_fast.evaluation.protocol import Protocol

# Between these numbers of test events are ranked: as many as take about this many scores for each
# event of the stream, and at most so many scores in all.
RANKED_EVENTS, RANKED_PER_EVENT, MOST_RANKED = (500, 4000), 30, 20_000_000
MOST_PERIODS, MOST_ASKED_AHEAD = 256, 100_000


class RankedSample:
    """Ranks a sample of the test events among all destinations."""

    def __init__(self, protocol: Protocol, replay: Replay) -> None:
        count, scores = (
            protocol.split.end - protocol.split.validation_end,
            RANKED_PER_EVENT * len(protocol.stream),
        )
        affordable = min(scores, MOST_RANKED) // len(protocol.destinations)
        size = min(count, int(np.clip(affordable, *RANKED_EVENTS)))
        rng = np.random.default_rng([protocol.seed, size])
        self.rows = rows = np.sort(rng.choice(count, size, replace=False))
        against = protocol.ranking_negatives(MOST_RANKED // size)
        self._note = f"{size:,} of {count:,} test events, {against.description}"
        self._ranks: list[np.ndarray] = []

        def rank(tied: np.ndarray) -> None:
            ask = partial(replay.scorer.advance, None, ranking=True)
            self._ranks.append(against.ranks(tied, ask, protocol.past_partners))

        for tied in _runs(rows, against.events.time[rows]):
            replay.stop_before(against.events.time[tied[0]], partial(rank, tied))

    def metrics(self) -> dict[str, Any]:
        return ranking_metrics(np.concatenate(self._ranks)) | {"ranking": self._note}


class AskedAhead:
    """The AP of a model that is brought up to date once a period.

    That is a day if the test part has three, and else a tenth of it. Plain numbers are seconds.
    """

    def __init__(self, protocol: Protocol, replay: Replay, negatives: np.ndarray) -> None:
        events, clock = protocol.stream[protocol.split.test], protocol.clock
        period = NANOSECONDS["d"] / NANOSECONDS[clock.unit or unix_unit(clock.origin) or "s"]
        self._note, self._logits = "once a day", [np.empty((0, 2))]
        if (span := events.time[-1] - events.time[0]) < 3 * period:
            period, self._note = span / 10 or 1.0, "ten times in the test part"

        def ask(rows: np.ndarray) -> None:
            candidates = np.column_stack((events.dst[rows], negatives[rows]))
            queries = Queries(events.src[rows], candidates, events.time[rows])
            self._logits.append(replay.scorer.advance(None, queries))

        rows = np.flatnonzero(negatives >= 0)
        rows = rows[:: max(1, -(-len(rows) // MOST_ASKED_AHEAD))]
        starts = events.time - (events.time - events.time[0]) % period
        parts = _runs(rows, (events.time[rows] - events.time[0]) // period)
        for part in parts[:: len(parts) // MOST_PERIODS + 1]:
            replay.stop_before(starts[part[0]], partial(ask, part))

    def metrics(self) -> dict[str, Any]:
        logits = np.concatenate(self._logits).ravel()
        ap = average_precision(np.arange(len(logits)) % 2 == 0, logits) if len(logits) else None
        return {"ahead_ap": ap, "ahead": f"events are taken in {self._note}"}


def _runs(rows: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """`rows`, cut where `keys` change."""
    return np.split(rows, np.flatnonzero(np.diff(keys)) + 1) if len(rows) else []
