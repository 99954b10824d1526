"""What a stream's past says about a pair of nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from dgnn_fast.ops import pair_history as ops
from dgnn_fast.ops.pair_history import Field, PairHistoryState

DEFAULT_MAX_PAIRS = 1 << 24
# A long update goes in pieces, so that the room reserved follows the pairs and not the events.
EVENTS_PER_UPDATE = 1 << 16
SMALL_BATCH = 16


class PairHistory(torch.nn.Module):
    """Counts a stream's past, and describes any pair of nodes by 74 features of it.

    The features say how often and how lately the pair has met, how active its ends are, and what
    neighbours they share. A query sees exactly the events strictly before its time. There are no
    weights and no gradient.

    Times are float64 or int64, and none may be before the newest event or deletion of an earlier
    call. A bad row raises and changes nothing. The state stays on the CPU, at 912 bytes a node and
    64 bytes a distinct pair; inputs may be on any device, and results go back to it.

    Args:
        num_nodes: The number of nodes.
        span: How long the training data lasts, in the unit of the times. Counts decay over a
            10,000th, a 1,000th, a 100th and a tenth of it.
        time_scales: Four durations to use in place of those.
        max_pairs: Past this many distinct pairs, the one idle for longest is forgotten.
        undirected: Whether each event counts in both directions.

    Attributes:
        feature_names: The name of each feature, in order.
        dim: The number of features.

    Examples:
        >>> history = nn.PairHistory(num_nodes=5, span=100)
        >>> history.update(torch.tensor([0, 0]), torch.tensor([1, 1]), torch.tensor([10, 20]))
        >>> features = history(torch.tensor([0]), torch.tensor([1]), torch.tensor([21]))
        >>> features[:, history.feature_names.index("pair_count")].expm1()
        tensor([2.])
    """

    feature_names = ops.FEATURES
    dim = len(ops.FEATURES)

    def __init__(
        self,
        num_nodes: int,
        span: float = 1e7,
        *,
        time_scales: Sequence[float] | None = None,
        max_pairs: int = DEFAULT_MAX_PAIRS,
        undirected: bool = False,
    ) -> None:
        super().__init__()
        if time_scales is None:
            time_scales = [float(span) / 10**power for power in (4, 3, 2, 1)]
        with torch.inference_mode(False):
            state = ops.pair_history_state(num_nodes, time_scales, max_pairs, undirected)
        for name, rows in state._asdict().items():
            self.register_buffer(name, rows)
        self.register_load_state_dict_pre_hook(_resize_to_fit)
        self.reserve(SMALL_BATCH)

    @property
    def state(self) -> PairHistoryState:
        """The buffers, for use with the functions of `dgnn_fast.ops`."""
        return PairHistoryState(*self._buffers.values())  # type: ignore[arg-type]

    @property
    def num_nodes(self) -> int:
        """The number of nodes that there is room for."""
        return int(self.state.header[Field.NUM_NODES])

    @property
    def num_pairs(self) -> int:
        """The number of pairs in the table."""
        return int(self.state.header[Field.PAIRS])

    def forward(self, src: Tensor, dst: Tensor, time: Tensor) -> Tensor:
        """Compute the features of some pairs. Nothing changes.

        Args:
            src: The sources, `[n]`.
            dst: A destination for each `[n]`, or several `[n, c]`.
            time: The queries' times, `[n]`.

        Returns:
            The float32 features, `[n, 74]` or `[n, c, 74]`, after `log1p`.
        """
        queries = _on_cpu(src, _as_candidates(dst), time)
        return self._finish(ops.pair_history_query(self.state, *queries)[0], dst)

    def update(self, src: Tensor, dst: Tensor, time: Tensor) -> None:
        """Take in events.

        Args:
            src: The events' sources, `[n]`.
            dst: Their destinations, `[n]`.
            time: Their times `[n]`, in order.
        """
        events = _on_cpu(src, dst, time)
        if torch.compiler.is_compiling() or time.numel() <= EVENTS_PER_UPDATE:
            ops.pair_history_update(self.room_for(events[2]), *events)
            return
        ops.pair_history_check(self.state, *events)
        for piece in zip(*(part.split(EVENTS_PER_UPDATE) for part in events), strict=True):
            self.update(*piece)

    def advance(
        self, events: tuple[Tensor, Tensor, Tensor], queries: tuple[Tensor, Tensor, Tensor]
    ) -> Tensor:
        """Take in events and answer queries in one pass, as for a training batch.

        A query sees the events before its own time, those of this call included.

        Args:
            events: `(src, dst, time)` as for `update`.
            queries: `(src, dst, time)` as for `forward`, in order of time.

        Returns:
            The queries' features, as from `forward`.
        """
        src, dst, time = queries
        events, queries = _on_cpu(*events), _on_cpu(src, _as_candidates(dst), time)
        features, _ = ops.pair_history_advance(self.room_for(events[2]), events, queries)
        return self._finish(features, dst)

    def recent_partners(self, nodes: Tensor, count: int = 32) -> Tensor:
        """List the latest distinct partners of some nodes, newest first.

        Args:
            nodes: `[n]`.
            count: How many to list, up to 32.

        Returns:
            Node numbers `[n, count]`, padded with -1.
        """
        src = nodes.cpu()
        time = src.new_full(src.shape, torch.inf, dtype=torch.float64)
        no_candidates = src.new_empty((src.shape[0], 0))
        _, partners = ops.pair_history_query(self.state, src, no_candidates, time, True, count)
        return partners.to(nodes.device)

    def delete_edges(self, src: Tensor, dst: Tensor, time: Tensor | float) -> None:
        """Forget that these pairs met, in either direction. Each end's own activity stays.

        Args:
            src: One end of each pair, `[n]`.
            dst: The other end, `[n]`.
            time: One time or `[n]`. Events up to and including it are forgotten.
        """
        self._delete(src, dst.cpu(), time)

    def delete_nodes(self, nodes: Tensor, time: Tensor | float) -> None:
        """Make these nodes look new. Their partners' activity and degrees stay.

        Args:
            nodes: `[n]`.
            time: One time or `[n]`. Events up to and including it are forgotten.
        """
        self._delete(nodes, None, time)

    def grow(self, num_nodes: int) -> None:
        """Make room for more nodes.

        Args:
            num_nodes: Node numbers will be below this.
        """
        self._keep(ops.pair_history_grow(self.state, num_nodes))

    def reserve(self, events: int, tied: int | None = None) -> None:
        """Make room for more events. Only compiled code needs this, as it cannot grow the state.

        Args:
            events: How many more will come.
            tied: The most of them at one time; by default all.
        """
        self._keep(ops.pair_history_reserve(self.state, events, events if tied is None else tied))

    def room_for(self, time: Tensor) -> PairHistoryState:
        """The state, grown to take events or deletions at these times."""
        if not torch.compiler.is_compiling():
            count = time.numel()
            self.reserve(count, count if count <= SMALL_BATCH else int((time == time[-1]).sum()))
        return self.state

    def reset(self) -> None:
        """Forget every event; keep the settings and the room."""
        header, *tables = self.state
        header[Field.PAIRS : Field.TIME_SCALES] = 0
        header[Field.COUNTERS :] = 0
        for rows in tables:
            rows.zero_()

    def _delete(self, src: Tensor, dst: Tensor | None, time: Tensor | float) -> None:
        if not isinstance(time, Tensor):
            dtype = torch.int64 if isinstance(time, int) else torch.float64
            time = torch.tensor(time, dtype=dtype, device="cpu")
        time = time.cpu().expand(src.shape)
        ops.pair_history_delete(self.room_for(time), src.cpu(), dst, time)

    def _keep(self, state: PairHistoryState) -> None:
        self._buffers.update(zip(state._fields, state, strict=True))

    @staticmethod
    def _finish(features: Tensor, dst: Tensor) -> Tensor:
        features = features.log1p_()
        return (features if dst.dim() == 2 else features.squeeze(1)).to(dst.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # The rows are packed structs for a CPU kernel: no cast or move applies to them.
        return self


def _on_cpu(src: Tensor, dst: Tensor, time: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return src.cpu(), dst.cpu(), time.cpu()


def _as_candidates(dst: Tensor) -> Tensor:
    return dst.unsqueeze(1) if dst.dim() == 1 else dst


def _resize_to_fit(module: PairHistory, saved: dict[str, Any], prefix: str, *_: object) -> None:
    for name, rows in module.state._asdict().items():
        incoming = saved.get(prefix + name)
        if rows.dim() == 2 and incoming is not None and incoming.shape[1:] == rows.shape[1:]:
            with torch.inference_mode(False):
                module.register_buffer(name, rows.new_empty(incoming.shape))
