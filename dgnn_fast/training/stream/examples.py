"""The rows that the head learns from: real events, each beside its negatives."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dgnn_fast.data.negatives import PastPairs
from dgnn_fast.data.recent_counts import RecentCounts
from dgnn_fast.data.splits import touched
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.evaluation.replay import Replay
from dgnn_fast.nn import PairHistory
from dgnn_fast.predictors.stream.history import History, in_pieces
from dgnn_fast.predictors.stream.links import FeatureReader

MAX_EVENTS = 80_000  # A longer stream is replayed whole, and this many of its events are sampled.
RECENCY = 2  # An event's chance to be sampled grows with this power of its place.
PARTNERS, RANDOM = 3, 3
# A negative is drawn from the destinations of each of these numbers of latest events.
TRENDING = (256, 2048, 2048, 16384)
STRANGER_SHARE = 0.03
PAST_BATCH = 200
PAST_WEIGHT = 0.04
LEFT_OUT = -1e4
# This share of the events is asked ahead: from one of so many earlier states, by up to a share of
# the stream's span between these two.
AHEAD_SHARE, AHEAD_STATES = 0.2, 256
AHEAD_SPANS = (0.002, 0.3)

# An event's rows: itself, its source's latest partners, random and trending destinations, and a
# pair from the past.
ROWS = 2 + PARTNERS + RANDOM + len(TRENDING)
PARTNER_ROWS = slice(1, 1 + PARTNERS)
RANDOM_ROWS = slice(1 + PARTNERS, 1 + PARTNERS + RANDOM)


@dataclass(frozen=True)
class Examples:
    features: Tensor  # float16 [events, ROWS, dim]
    weights: Tensor  # [events, ROWS]: each row's weight in the cross-entropy
    corrections: Tensor  # [events, ROWS]: added to the ranking logits before the softmax

    def __len__(self) -> int:
        return len(self.features)


def collect_examples(
    reader: FeatureReader,
    pairs: PairHistory,
    train: Stream,
    undirected: bool,
    rng: np.random.Generator,
    most: int,
) -> Examples:
    """Replay `train` for the features of at `most` so many events. The reader ends having seen it.

    `pairs` is an empty history to find partners with, and its last node is one with no event.
    """
    stranger, rows = pairs.num_nodes - 1, np.arange(len(train))
    if len(rows) > most:
        # Later events are likelier: they are more like those to come.
        waits = rng.exponential(size=len(rows)) / np.linspace(0.05, 1, len(rows)) ** RECENCY
        rows = np.sort(rows[np.argpartition(waits, most)[:most]])
    src, dst, time = train.src[rows], train.dst[rows], train.time[rows]
    partners = _latest_partners(History(pairs), train, rows)
    destinations = np.flatnonzero(touched(stranger, train.dst))
    random = rng.choice(destinations, (len(rows), RANDOM))
    # By the end of training every destination has been seen, which will not be so afterwards.
    random[rng.random(random.shape) < STRANGER_SHARE] = stranger
    older = train.time.searchsorted(time)
    windows = np.minimum(older[:, None], TRENDING)
    trending = train.dst[older[:, None] - 1 - (rng.random(windows.shape) * windows).astype(int)]
    trending[older == 0] = -1
    past = PastPairs(train.src, train.dst, train.time, undirected)
    past_src, past_dst = (end[rows] for end in past.draw(slice(0, len(train)), PAST_BATCH, rng))

    sources = np.column_stack([np.repeat(src[:, None], ROWS - 1, axis=1), past_src]).clip(0)
    candidates = np.column_stack([dst, partners, random, trending, past_dst])
    # How often each candidate is expected among an event's draws.
    expected, counts = (
        np.full(candidates.shape, RANDOM / len(destinations)),
        RecentCounts(train.dst),
    )
    for window in set(TRENDING):
        share = counts.within(candidates.clip(0), older, window) / older.clip(1, window)[:, None]
        expected += TRENDING.count(window) * share

    def queries(chosen: np.ndarray) -> Queries:
        ends = sources[chosen].ravel(), candidates[chosen].clip(0).reshape(-1, 1)
        return Queries(*ends, time[chosen].repeat(ROWS))

    features = np.empty((len(rows), ROWS, reader.dim), np.float16)

    def ask_ahead(chosen: np.ndarray) -> None:
        features[chosen] = reader.advance(None, queries(chosen)).reshape(len(chosen), ROWS, -1)

    reader.reset()
    replay, fresh = Replay(reader, train), np.ones(len(rows), bool)
    for moment, chosen in _asked_ahead(time, rng):
        if len(chosen := chosen[fresh[chosen]]):
            fresh[chosen] = False
            replay.stop_before(moment, partial(ask_ahead, chosen))
    for chosen in np.array_split(np.flatnonzero(fresh), len(rows) // 8192 + 1):
        features[chosen] = replay.ask(queries(chosen)).reshape(len(chosen), ROWS, reader.dim)
    replay.feed(len(train))
    parts = features, _weights(candidates), _corrections(candidates, expected)
    return Examples(*map(torch.from_numpy, parts))


def _asked_ahead(time: np.ndarray, rng: np.random.Generator) -> list[tuple[float, np.ndarray]]:
    """Moments, each with the later events that see only what came before it.

    A head that has met only fresh history would read any pause as a signal.
    """
    states = min(AHEAD_STATES, len(time) // 32)
    moments = time[rng.integers(len(time), size=states)]
    spans = np.exp(np.interp(rng.random(states), [0, 1], np.log(AHEAD_SPANS))) * (
        time[-1] - time[0]
    )
    starts, stops = time.searchsorted(moments), time.searchsorted(moments + spans, "right")
    each = int(AHEAD_SHARE * len(time) / max(states, 1))
    return [
        (moment, np.unique(rng.integers(start, stop, each)))
        for moment, start, stop in zip(moments, starts, stops, strict=True)
    ]


def _latest_partners(history: History, events: Stream, rows: np.ndarray) -> np.ndarray:
    """Replay `events`, for the latest partners that each row's source had by then."""
    sources = Queries(events.src[rows], np.empty((len(rows), 0), np.int64), events.time[rows])
    history.reset()
    return in_pieces(
        lambda *piece: history.ask_pairs(*piece, partners=PARTNERS)[1],
        history.advance,
        events,
        sources,
    )


def _weights(candidates: np.ndarray) -> np.ndarray:
    """An event weighs as much as its negatives together. The other rows serve only the ranking."""
    weights = np.zeros(candidates.shape, dtype=np.float32)
    weights[:, 0] = 0.5
    weights[:, RANDOM_ROWS] = 0.5 * (1 - PAST_WEIGHT) / RANDOM
    weights[:, -1] = 0.5 * PAST_WEIGHT * (candidates[:, -1] >= 0)
    return weights


def _corrections(candidates: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """A drawn candidate stands for many destinations, a partner for itself, a repeat for none."""
    own, partners = candidates[:, :1], candidates[:, PARTNER_ROWS]
    is_partner = (candidates[:, :, None] == partners[:, None, :]).any(axis=2)
    corrections = np.where(is_partner, 0, -np.log(expected)).astype(np.float32)
    left_out = (candidates == own) | (candidates < 0)
    left_out[:, PARTNER_ROWS.stop :] |= is_partner[:, PARTNER_ROWS.stop :]
    left_out[:, 0], left_out[:, -1] = False, True
    corrections[left_out] = LEFT_OUT
    return corrections
