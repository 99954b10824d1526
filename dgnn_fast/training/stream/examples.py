"""The rows that the history head learns from: real events, each beside its negatives."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dgnn_fast.data.negatives import PastPairs
from dgnn_fast.data.splits import touched
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.predictors.stream.history import History, in_pieces
from dgnn_fast.predictors.stream.links import LinkScorer

MAX_EVENTS = 200_000  # A longer stream is replayed whole, and this many of its events are sampled.
PARTNERS, RANDOM = 3, 3
STRANGER_SHARE = 0.03
PAST_BATCH = 200
PAST_WEIGHT = 0.04
LEFT_OUT = -1e4

# An event's rows: itself, its source's latest partners, random destinations, a pair from the past.
ROWS = 2 + PARTNERS + RANDOM
PARTNER_ROWS = slice(1, 1 + PARTNERS)
RANDOM_ROWS = slice(1 + PARTNERS, ROWS - 1)


@dataclass(frozen=True)
class Examples:
    features: Tensor  # float16 [events, ROWS, dim]
    weights: Tensor  # [events, ROWS]: each row's weight in the cross-entropy
    corrections: Tensor  # [events, ROWS]: added to the ranking logits before the softmax

    def __len__(self) -> int:
        return len(self.features)


def collect_examples(
    reader: LinkScorer, train: Stream, undirected: bool, rng: np.random.Generator
) -> Examples:
    """Replay `train` for the features of each row. The reader needs one spare, last node."""
    assert reader.history is not None
    stranger = reader.history.pairs.num_nodes - 1
    rows = np.arange(len(train))
    if len(train) > MAX_EVENTS:
        rows = np.sort(rng.choice(len(train), MAX_EVENTS, replace=False))
    src, dst, time = train.src[rows], train.dst[rows], train.time[rows]

    partners = _latest_partners(History(reader.history.pairs), train, rows)
    destinations = np.flatnonzero(touched(stranger, train.dst))
    random = rng.choice(destinations, (len(rows), RANDOM))
    # By the end of training every destination has been seen, which will not be so afterwards.
    random[rng.random(random.shape) < STRANGER_SHARE] = stranger
    past = PastPairs(train.src, train.dst, train.time, undirected)
    past_src, past_dst = (end[rows] for end in past.draw(slice(0, len(train)), PAST_BATCH, rng))

    sources = np.column_stack([np.repeat(src[:, None], ROWS - 1, axis=1), past_src])
    candidates = np.column_stack([dst, partners, random, past_dst])
    pairs = Queries(sources.clip(0).ravel(), candidates.clip(0).reshape(-1, 1), time.repeat(ROWS))
    reader.reset()
    features = reader.features(train, pairs, torch.float16).reshape(len(rows), ROWS, -1)
    parts = features, _weights(candidates), _corrections(candidates, len(destinations))
    return Examples(*map(torch.from_numpy, parts))


def _latest_partners(history: History, events: Stream, rows: np.ndarray) -> np.ndarray:
    """Replay `events`, for the latest partners that each row's source had by then."""
    sources = Queries(events.src[rows], np.empty((len(rows), 0), np.int64), events.time[rows])
    return in_pieces(
        lambda *piece: history.ask_pairs(*piece, partners=PARTNERS)[1],
        history.advance,
        events,
        sources,
    )


def _weights(candidates: np.ndarray) -> np.ndarray:
    """An event weighs as much as its negatives together. Partners serve only the ranking."""
    weights = np.zeros(candidates.shape, dtype=np.float32)
    weights[:, 0] = 0.5
    weights[:, RANDOM_ROWS] = 0.5 * (1 - PAST_WEIGHT) / RANDOM
    weights[:, -1] = 0.5 * PAST_WEIGHT * (candidates[:, -1] >= 0)
    return weights


def _corrections(candidates: np.ndarray, destinations: int) -> np.ndarray:
    """A candidate outside the partners stands for many destinations; a repeat stands for none."""
    own, partners = candidates[:, :1], candidates[:, PARTNER_ROWS]
    is_partner = (candidates[:, :, None] == partners[:, None, :]).any(axis=2)
    corrections = np.where(is_partner, 0, np.log(max(1, destinations / RANDOM))).astype(np.float32)
    left_out = (candidates == own) | (candidates < 0)
    left_out[:, RANDOM_ROWS] |= is_partner[:, RANDOM_ROWS]
    left_out[:, 0], left_out[:, -1] = False, True
    corrections[left_out] = LEFT_OUT
    return corrections
