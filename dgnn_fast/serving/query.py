"""The calls that read a model and change nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError
from dgnn_fast.serving.engine import as_stream
from dgnn_fast.serving.schema import broadcast, encode_features
from dgnn_fast.serving.state import LiveState

CANDIDATES_PER_CALL = 1 << 15


class Recommendation(NamedTuple):
    """`score` is the model's chance that this node is next, among those that it ranked."""

    node: int | str
    score: float


def score(live: LiveState, given: tuple[Any, Any, Any]) -> np.ndarray:
    src, dst, time = _numbered(live, given)
    if not len(time):
        return np.empty(0)
    logits = _in_order_of_time(live.engine.logits, Queries(src, dst[:, None], time))
    return np.exp(-np.logaddexp(0.0, -logits[:, 0], dtype=np.float64))


def classify(live: LiveState, given: tuple[Any, Any, Any], features: Any) -> np.ndarray:
    if live.engine.fixed_labels:
        src, time = _sources(live, given[0], given[2])
        dst = src
    else:
        src, dst, time = _numbered(live, given)
    encoder = live.engine.edge_encoder
    required = encoder.dim > 0 and not live.engine.fixed_labels
    asked = Stream(src, dst, time, encode_features(encoder, features, len(time), required))
    return _in_order_of_time(live.engine.classify, asked)


def classify_events(live: LiveState, events: Events) -> np.ndarray:
    """For events that were read like the run's own."""
    live.watermark.check_not_past(events.time)
    src, dst = (events.ids.names(end).tolist() for end in (events.src, events.dst))
    stream = as_stream(events, live.engine.edge_encoder)
    time = live.watermark.model_time(events.time)
    return live.engine.classify(Stream(*live.schema.pair_numbers(src, dst), time, stream.features))


def recommend(
    live: LiveState, src: Any, t: Any, k: int, exclude_partners: bool, exact: bool
) -> list[list[Recommendation]]:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, not {k!r}")
    answers = []
    for source, time in zip(*_sources(live, src, t), strict=True):
        nodes = live.journal.candidates.choose(
            source, time, k, exclude_partners=exclude_partners, exact=exact
        )
        answers.append(_best(live, source, time, nodes, k) if len(nodes) else [])
    return answers


def _best(
    live: LiveState, source: int, time: float, nodes: np.ndarray, k: int
) -> list[Recommendation]:
    pieces = np.array_split(nodes, -(-len(nodes) // CANDIDATES_PER_CALL))
    queries = (Queries(np.array([source]), piece[None], np.array([time])) for piece in pieces)
    logits = np.concatenate([live.engine.logits(q, True)[0] for q in queries], dtype=np.float64)
    best = np.argsort(-logits, kind="stable")[:k]
    shares = np.exp(logits - logits[best[0]])
    names = live.schema.ids.names(nodes[best]).tolist()
    return list(map(Recommendation, names, (shares[best] / shares.sum()).tolist()))


def _sources(live: LiveState, src: Any, t: Any) -> tuple[np.ndarray, np.ndarray]:
    columns = live.schema.numbers(src, "src"), live.schema.clock.offsets(t)
    sources, time = broadcast(("src", "t"), (src, t), columns)
    live.watermark.check_not_past(time)
    return sources, live.watermark.model_time(time)


def _numbered(
    live: LiveState, given: tuple[Any, Any, Any]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    src, dst, time = live.schema.rows(*given)
    live.watermark.check_not_past(time)
    return *live.schema.pair_numbers(src, dst), live.watermark.model_time(time)


def _in_order_of_time(ask: Callable[[Any], np.ndarray], rows: Queries | Stream) -> np.ndarray:
    """`ask` gets the rows sorted; its answers come back in the caller's order."""
    if len(rows) <= 1:
        return ask(rows)
    order = np.argsort(rows.time, kind="stable")
    answers = ask(rows[order])
    restored = np.empty_like(answers)
    restored[order] = answers
    return restored
