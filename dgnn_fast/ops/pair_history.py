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
    """The tensors that the `pair_history_*` functions work on: packed int64 rows on the CPU.

    Make one with `pair_history_state`, or take `nn.PairHistory.state`. These functions have no CUDA
    kernel and no gradient.

    Attributes:
        header: The settings, and the counters of the whole stream.
        nodes: A row of 912 bytes for each node.
        saved_nodes: The node rows that the newest time has changed, as they were before.
        pairs: A hash table with a row of 64 bytes for each distinct pair.
        saved_pairs: The pair rows that the newest time has changed, as they were before.

    Examples:
        >>> nn.PairHistory(num_nodes=5).state.nodes.dtype
        torch.int64
    """

    header: Tensor
    nodes: Tensor
    saved_nodes: Tensor
    pairs: Tensor
    saved_pairs: Tensor


def pair_history_state(
    num_nodes: int, time_scales: Sequence[float], max_pairs: int, undirected: bool = False
) -> PairHistoryState:
    """Make an empty pair history. Call `pair_history_reserve` before giving it events.

    Args:
        num_nodes: Node numbers must be below this.
        time_scales: The four durations over which counts decay, in the unit of the times.
        max_pairs: Past this many distinct pairs, the one idle for longest is forgotten.
        undirected: Whether each event counts in both directions.

    Returns:
        The state, on the CPU.

    Examples:
        >>> state = ops.pair_history_state(5, time_scales=[1, 10, 100, 1000], max_pairs=1000)
        >>> state = ops.pair_history_reserve(state, changes=200, tied=200)
    """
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
    """Make room in a pair history for more nodes.

    Args:
        state: The history. Use the result in its place.
        num_nodes: Node numbers will be below this.

    Returns:
        The state with that room.

    Examples:
        >>> state = ops.pair_history_grow(nn.PairHistory(num_nodes=5).state, 100)
        >>> len(state.nodes)
        100
    """
    if num_nodes > MOST_ROWS:
        raise InputError(f"pair history holds at most {MOST_ROWS:,} nodes, got {num_nodes:,}")
    if num_nodes <= state.header[Field.NUM_NODES]:
        return state
    nodes = _with_room(state.nodes, num_nodes, growth=1.25)
    state.header[Field.NUM_NODES] = num_nodes
    return state._replace(nodes=nodes)


def pair_history_reserve(state: PairHistoryState, changes: int, tied: int) -> PairHistoryState:
    """Make room in a pair history for more events or deletions. A call without room raises.

    Args:
        state: The history. Use the result in its place.
        changes: How many events or deletions will come.
        tied: How many of them share the last time.

    Returns:
        The state with that room, which is the same object if it had enough.

    Examples:
        >>> state = ops.pair_history_reserve(nn.PairHistory(5).state, changes=200, tied=1)
        >>> ops.pair_history_reserve(state, changes=200, tied=1) is state
        True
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
    """Raise if `pair_history_update` would refuse these events, given room. Changes nothing.

    Args:
        state: The history.
        src: The events' sources, `[n]`.
        dst: Their destinations, `[n]`.
        time: Their times, float64 or int64 `[n]`.

    Examples:
        >>> src, dst, t = torch.tensor([[0, 0], [1, 2], [10, 20]])
        >>> ops.pair_history_check(nn.PairHistory(5).state, src, dst, t)
    """
    _check(*state, src, dst, time)


def pair_history_update(state: PairHistoryState, src: Tensor, dst: Tensor, time: Tensor) -> None:
    """Add events to a pair history, in place. A bad row raises and changes nothing.

    Args:
        state: The history, with room for the events.
        src: The events' sources, `[n]`.
        dst: Their destinations, `[n]`.
        time: float64 or int64 `[n]`, in order, and none before the newest event or deletion.

    Examples:
        >>> history = nn.PairHistory(num_nodes=5)
        >>> src, dst, t = torch.tensor([[0, 0], [1, 2], [10, 20]])
        >>> ops.pair_history_update(history.state, src, dst, t)
        >>> history.num_pairs
        2
    """
    _update(*state, src, dst, time)


def pair_history_query(
    state: PairHistoryState,
    src: Tensor,
    dst: Tensor,
    time: Tensor,
    recency_only: bool = False,
    partners: int = 0,
) -> tuple[Tensor, Tensor]:
    """Compute features of pairs from the events strictly before each query's time.

    Args:
        state: The history. It does not change.
        src: The sources, `[n]`.
        dst: Each source's candidate destinations, `[n, c]`.
        time: float64 or int64 `[n]`, none before the newest event or deletion.
        recency_only: Give just one feature: the share of all events that came at or after the
            pair's last, which is infinite if it has had none.
        partners: How many of each source's latest distinct partners to list, up to 32.

    Returns:
        The float32 features `[n, c, 74]` in the order of `nn.PairHistory.feature_names`, before
            `log1p`; and the partners `[n, partners]`, newest first and padded with -1.

    Examples:
        >>> state, (src, dst, t) = nn.PairHistory(5).state, torch.tensor([[0], [1], [10]])
        >>> ops.pair_history_update(state, src, dst, t)
        >>> features, partners = ops.pair_history_query(state, src, dst[:, None], t + 1, partners=2)
        >>> features.shape, partners.tolist()
        (torch.Size([1, 1, 74]), [[1, -1]])
    """
    return _query(*state, src, dst, time, recency_only, partners)


def pair_history_advance(
    state: PairHistoryState,
    events: tuple[Tensor, Tensor, Tensor],
    queries: tuple[Tensor, Tensor, Tensor],
    recency_only: bool = False,
    partners: int = 0,
) -> tuple[Tensor, Tensor]:
    """Add events and answer queries in one pass. Each query sees the events before its time.

    Args:
        state: The history, with room for the events. It changes in place.
        events: `(src, dst, time)`, each `[m]`, in order of time.
        queries: `(src, dst, time)`, of shapes `[n]`, `[n, c]` and `[n]`, in order of time.
        recency_only: As in `pair_history_query`.
        partners: As in `pair_history_query`.

    Returns:
        The features and the partners, as from `pair_history_query`.

    Examples:
        >>> state, (src, dst, t) = nn.PairHistory(5).state, torch.tensor([[0, 0], [1, 1], [3, 4]])
        >>> features, _ = ops.pair_history_advance(state, (src, dst, t), (src, dst[:, None], t))
        >>> features[:, 0, 0]  # How often the pair had met.
        tensor([0., 1.])
    """
    return _advance(*state, *events, *queries, recency_only, partners)


def pair_history_delete(
    state: PairHistoryState, src: Tensor, dst: Tensor | None, time: Tensor
) -> None:
    """Forget pairs or whole nodes, in place. Only queries at later times see the deletion.

    Args:
        state: The history, with room for the deletions.
        src: One end of each pair, or the nodes to forget, `[n]`.
        dst: The other ends `[n]`, whose edges go in both directions; None to forget nodes.
        time: `[n]`. A deletion acts after every event at its time.

    Examples:
        >>> state, (src, dst, t) = nn.PairHistory(5).state, torch.tensor([[0], [1], [10]])
        >>> ops.pair_history_update(state, src, dst, t)
        >>> ops.pair_history_delete(state, src, dst, t)
        >>> ops.pair_history_query(state, src, dst[:, None], t + 1)[0][0, 0, 0]  # Their count.
        tensor(0.)
    """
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
