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
from dgnn_fast.predictors.stream.links import LinkScorer
from dgnn_fast.training.stream.collector import Collector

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
    for_training: np.ndarray  # The events to learn from before the test,
    for_refit: np.ndarray  # and after it.


def collect_examples(
    links: LinkScorer,
    pairs: PairHistory,
    train: Stream,
    whole: Stream,
    undirected: bool,
    seed: int,
    most: int,
) -> tuple[Examples, Collector]:
    """Replay `train` for the features of at most so many events. `links` ends having seen it.

    `whole` is `train` and any later events. Those for the refit get their features once the
    collector has taken them in. `pairs` is an empty history to find partners with, and its last
    node is one with no event.
    """
    rng, later_rng = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    rows = _sample(len(train), most, rng)
    first_later = len(rows)
    for_training = for_refit = np.arange(first_later)
    if len(whole) > len(train):
        sample = _sample(len(whole), most, later_rng)
        rows = np.append(rows, later := sample[sample >= len(train)])
        earlier = later_rng.permutation(for_training)[: len(sample) - len(later)]
        for_refit = np.append(earlier, np.arange(first_later, len(rows)))
    time, partners = whole.time[rows], _latest_partners(History(pairs), whole, rows)
    stranger, parts = pairs.num_nodes - 1, []
    for stream, part, draws in (
        (train, slice(first_later), rng),
        (whole, slice(first_later, None), later_rng),
    ):
        if len(rows[part]):
            parts.append(_pairs(stream, rows[part], partners[part], stranger, undirected, draws))
    sources, candidates, corrections = map(np.concatenate, zip(*parts, strict=True))

    def queries(chosen: np.ndarray) -> Queries:
        ends = sources[chosen].ravel(), candidates[chosen].clip(0).reshape(-1, 1)
        return Queries(*ends, time[chosen].repeat(ROWS))

    features = np.zeros((len(rows), ROWS, links.feature_dim), np.float16)

    def ask_ahead(chosen: np.ndarray) -> None:
        found = links.features(None, queries(chosen), torch.float16)
        features[chosen] = found.reshape(len(chosen), ROWS, -1)

    fresh, ahead = np.ones(len(rows), bool), []
    for moment, chosen in _asked_ahead(time[:first_later], rng):
        if len(chosen := chosen[fresh[chosen]]):
            fresh[chosen] = False
            ahead.append((moment, partial(ask_ahead, chosen)))
    out, places = torch.from_numpy(features), np.flatnonzero(fresh.repeat(ROWS))
    waiting = queries(np.flatnonzero(fresh))
    collector = Collector(links, waiting, out.flatten(0, 1), torch.from_numpy(places))
    replay = Replay(collector, train)
    for stop in ahead:
        replay.stop_before(*stop)
    links.reset()
    replay.feed(len(train))
    weights, offsets = map(torch.from_numpy, (_weights(candidates), corrections))
    return Examples(out, weights, offsets, for_training, for_refit), collector


def _sample(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """Sorted rows. Later events are likelier: they are more like those to come."""
    if count <= most:
        return np.arange(count)
    waits = rng.exponential(size=count) / np.linspace(0.05, 1, count) ** RECENCY
    return np.sort(np.argpartition(waits, most)[:most])


def _pairs(
    stream: Stream,
    rows: np.ndarray,
    partners: np.ndarray,
    stranger: int,
    undirected: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sources, candidates and corrections, each [events, ROWS]."""
    destinations = np.flatnonzero(touched(stranger, stream.dst))
    random = rng.choice(destinations, (len(rows), RANDOM))
    # By the end of training every destination has been seen, which will not be so afterwards.
    random[rng.random(random.shape) < STRANGER_SHARE] = stranger
    older = stream.time.searchsorted(stream.time[rows])
    windows = np.minimum(older[:, None], TRENDING)
    trending = stream.dst[older[:, None] - 1 - (rng.random(windows.shape) * windows).astype(int)]
    trending[older == 0] = -1
    past = PastPairs(stream.src, stream.dst, stream.time, undirected)
    drawn = past.draw(slice(rows[0], len(stream)), PAST_BATCH, rng)
    past_src, past_dst = (end[rows - rows[0]] for end in drawn)

    sources = np.column_stack([stream.src[rows, None].repeat(ROWS - 1, 1), past_src]).clip(0)
    candidates = np.column_stack([stream.dst[rows], partners, random, trending, past_dst])
    # How often each candidate is expected among an event's draws.
    expected = np.full(candidates.shape, RANDOM / len(destinations))
    counts = RecentCounts(stream.dst)
    for window in set(TRENDING):
        share = counts.within(candidates.clip(0), older, window) / older.clip(1, window)[:, None]
        expected += TRENDING.count(window) * share
    return sources, candidates, _corrections(candidates, expected)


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
