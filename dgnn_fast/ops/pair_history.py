"""Counters over pairs and nodes, read as features of a query. CPU only, and without gradients."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgnn_fast.errors import InputError
from dgnn_fast.ops._library import new_state, pure

# The sizes of the structs in csrc/history/rows.h, in 8-byte words. The ops check them.
HEADER_WORDS, NODE_WORDS, PAIR_WORDS = 26, 114, 8
TIME_SCALES = 4
MOST_ROWS = 2**31 - 2
SAVED_ROWS_PER_CHANGE = 4


def _record(name: str) -> list[str]:
    decayed = [f"decayed_{scale}" for scale in range(TIME_SCALES)]
    return [f"{name}_{part}" for part in ("count", "age", "events_ago", *decayed)]


def _node(name: str) -> list[str]:
    own = ("tenure", "degree", "novelty", "taste_idle", "taste_degree")
    return (
        _record(f"{name}_sent") + _record(f"{name}_received") + [f"{name}_{part}" for part in own]
    )


FEATURES = (
    *_record("pair"),
    *(f"pair_share_{scale}" for scale in range(TIME_SCALES)),
    *_record("reverse"),
    *_node("dst"),
    *_node("src"),
    *("stream_age", "stream_decayed_0", "stream_decayed_2"),
    *("self_loop", "dst_rank", "src_rank"),
    *("common", "common_by_rank", "common_by_age", "common_by_degree"),
    *("paths", "paths_by_rank", "paths_by_age", "paths_by_degree"),
    *("follows", "follows_by_rank", "follows_by_age", "follows_share"),
)


class Field(enum.IntEnum):
    """The leading words of the header."""

    NUM_NODES = 0
    MAX_PAIRS = 1
    UNDIRECTED = 2
    PAIRS = 3
    SAVED_PAIRS = 4
    SAVED_NODES = 5
    TIME_SCALES = 6
    COUNTERS = 10


class PairHistoryState(NamedTuple):
    """Packed int64 rows. The saved rows hold what the newest time has changed, as it was before."""

    header: Tensor
    nodes: Tensor
    saved_nodes: Tensor
    pairs: Tensor
    saved_pairs: Tensor


def pair_history_state(
    num_nodes: int, time_scales: Sequence[float], max_pairs: int, undirected: bool = False
) -> PairHistoryState:
    """An empty state, with no room yet for events: see `pair_history_reserve`."""
    if len(time_scales) != TIME_SCALES or not all(0 < scale < math.inf for scale in time_scales):
        raise InputError(f"time_scales must be {TIME_SCALES} positive durations, got {time_scales}")
    if not 1 <= max_pairs <= MOST_ROWS:
        raise InputError(f"max_pairs must be from 1 to {MOST_ROWS:,}, got {max_pairs}")
    if num_nodes < 0:
        raise InputError(f"num_nodes must not be negative, got {num_nodes}")
    header = _rows(1, HEADER_WORDS)[0].clone()
    header[Field.MAX_PAIRS], header[Field.UNDIRECTED] = max_pairs, undirected
    scales = header.view(torch.float64)[Field.TIME_SCALES : Field.COUNTERS]
    scales.copy_(torch.tensor(time_scales, dtype=torch.float64, device="cpu"))
    nodes, pairs = ([_rows(1, words) for _ in range(2)] for words in (NODE_WORDS, PAIR_WORDS))
    return pair_history_grow(PairHistoryState(header, *nodes, *pairs), num_nodes)


def pair_history_grow(state: PairHistoryState, num_nodes: int) -> PairHistoryState:
    """The state with room for node numbers below `num_nodes`. It replaces `state`."""
    if num_nodes > MOST_ROWS:
        raise InputError(f"pair history holds at most {MOST_ROWS:,} nodes, got {num_nodes:,}")
    if num_nodes <= state.header[Field.NUM_NODES]:
        return state
    nodes = _with_room(state.nodes, num_nodes, growth=1.25)
    state.header[Field.NUM_NODES] = num_nodes
    return state._replace(nodes=nodes)


def pair_history_reserve(state: PairHistoryState, changes: int, tied: int) -> PairHistoryState:
    """The state with room for `changes` events or deletions, of which `tied` share the last time.

    It replaces `state`, and is the same object if that had room.
    """
    num_nodes, max_pairs, _, pairs, saved_pairs, saved_nodes = state.header.tolist()[:6]
    pair_rows = min(pairs + changes, max_pairs) + 1
    saved_pair_rows = saved_pairs + SAVED_ROWS_PER_CHANGE * tied + 1
    saved_node_rows = min(saved_nodes + SAVED_ROWS_PER_CHANGE * tied, num_nodes)
    if saved_node_rows > state.saved_nodes.shape[0]:
        saved = _with_room(state.saved_nodes, saved_node_rows, limit=len(state.nodes))
        state = state._replace(saved_nodes=saved)
    if pair_rows > state.pairs.shape[0]:
        state = state._replace(pairs=_with_room(state.pairs, pair_rows, limit=max_pairs + 1))
        _rehash(state.pairs, pairs)
    if saved_pair_rows > state.saved_pairs.shape[0]:
        state = state._replace(saved_pairs=_with_room(state.saved_pairs, saved_pair_rows))
        _rehash(state.saved_pairs, saved_pairs)
    return state


def pair_history_check(state: PairHistoryState, src: Tensor, dst: Tensor, time: Tensor) -> None:
    """Raise if `pair_history_update` would refuse these events, given room."""
    _check(*state, src, dst, time)


def pair_history_update(state: PairHistoryState, src: Tensor, dst: Tensor, time: Tensor) -> None:
    """Take in events [n], in order of time."""
    _update(*state, src, dst, time)


def pair_history_query(
    state: PairHistoryState,
    src: Tensor,
    dst: Tensor,
    time: Tensor,
    recency_only: bool = False,
    partners: int = 0,
) -> tuple[Tensor, Tensor]:
    """What came strictly before `time` [n], for each source [n] and its candidates `dst` [n, c].

    Gives the raw `FEATURES` [n, c, features], and each source's latest distinct partners
    [n, partners], newest first and padded with -1. With `recency_only` the one feature is the share
    of all events that came at or after the pair's last, infinite if it has had none.
    """
    return _query(*state, src, dst, time, recency_only, partners)


def pair_history_advance(
    state: PairHistoryState,
    events: tuple[Tensor, Tensor, Tensor],
    queries: tuple[Tensor, Tensor, Tensor],
    recency_only: bool = False,
    partners: int = 0,
) -> tuple[Tensor, Tensor]:
    """Update and query in one pass, both in order of time: a query sees the events before it."""
    return _advance(*state, *events, *queries, recency_only, partners)


def pair_history_delete(
    state: PairHistoryState, src: Tensor, dst: Tensor | None, time: Tensor
) -> None:
    """Forget the edges between `src` and `dst`, both ways, or without `dst` the nodes `src`."""
    _delete(*state, src, dst, time)


def _rows(count: int, words: int) -> Tensor:
    # State made during inference must stay writable after it.
    with torch.inference_mode(False):
        return new_state((count, words), 0, torch.int64, "cpu")


def _with_room(rows: Tensor, count: int, growth: float = 2, limit: int = MOST_ROWS + 1) -> Tensor:
    if count <= len(rows):
        return rows
    larger = _rows(min(max(count, int(growth * len(rows))), limit), rows.shape[1])
    larger[: len(rows)] = rows
    return larger


def _answer_shapes(*arguments: Any) -> tuple[Tensor, Tensor]:
    dst, _, recency_only, partners = arguments[-4:]
    width = 1 if recency_only else len(FEATURES)
    return (
        dst.new_empty((*dst.shape, width), dtype=torch.float32),
        dst.new_empty((dst.shape[0], partners), dtype=torch.int64),
    )


# No backward pass ever holds this state, so its writers need no version counting.
_query = pure("pair_history_query", _answer_shapes)
_advance = pure("pair_history_advance", _answer_shapes)
_check, _update, _delete, _rehash = (
    pure(f"pair_history_{name}", lambda *_: None)
    for name in ("check", "update", "delete", "rehash")
)
