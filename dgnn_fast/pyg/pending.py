"""The raw messages that wait for a node's next memory update.

A node has two slots: 2n for the last batch in which it was a source, and 2n + 1 for the last in
which it was a destination. A new batch replaces what its slots held.
"""

from typing import Any

import torch
from torch import Tensor

NEVER = torch.iinfo(torch.int64).min
_ROWS = ("other", "time", "raw")


class Pending(torch.nn.Module):
    """Rows of messages: the other end, the time and the raw features."""

    other: Tensor
    time: Tensor
    raw: Tensor

    def __init__(self, rows: int, raw_dim: int) -> None:
        super().__init__()
        self.register_buffer("other", torch.zeros(rows, dtype=torch.int64))
        self.register_buffer("time", torch.full((rows,), NEVER))
        self.register_buffer("raw", torch.zeros(rows, raw_dim))

    def push(self, src: Tensor, dst: Tensor, t: Tensor, raw: Tensor) -> None:
        slots = torch.cat((2 * src, 2 * dst + 1))
        self._write(slots, torch.cat((dst, src)), t, raw.to(self.raw.dtype))

    def reset(self) -> None:
        self.raw = self.raw.detach()
        self.time.fill_(NEVER)

    def _write(self, slots: Tensor, other: Tensor, t: Tensor, raw: Tensor) -> None:
        """`slots` and `other` have two entries for each event of `t` and `raw`."""
        raise NotImplementedError

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if any(key.startswith(prefix) for key in state):
            super()._load_from_state_dict(state, prefix, *rest)
        else:  # PyG saves no pending messages.
            self.reset()


class NewestMessages(Pending):
    """Only each slot's newest message, in the row of that number."""

    winner: Tensor

    def __init__(self, num_nodes: int, raw_dim: int) -> None:
        super().__init__(2 * num_nodes, raw_dim)
        scratch = torch.zeros(2 * num_nodes, dtype=torch.int64)
        self.register_buffer("winner", scratch, persistent=False)

    def reset(self) -> None:
        super().reset()
        self.raw.zero_()

    def newest(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each node's newest message, with time `NEVER` if none; a tie goes to the received one."""
        sent, received = self.time.view(-1, 2).index_select(0, nodes).unbind(1)
        rows = 2 * nodes + (received >= sent)
        return self.other.take(rows), torch.maximum(sent, received), self.raw.index_select(0, rows)

    def _write(self, slots: Tensor, other: Tensor, t: Tensor, raw: Tensor) -> None:
        order = t.repeat(2).argsort(stable=True)
        slots, ranks = slots.take(order), torch.arange(len(order), device=order.device)
        # Every entry of a slot writes the winner's values, so repeats cannot race.
        best = self.winner.scatter_reduce_(0, slots, ranks, "amax", include_self=False).take(slots)
        entries = order.take(best)
        events = entries % len(t)
        self.other.index_copy_(0, slots, other.take(entries))
        self.time.index_copy_(0, slots, t.take(events))
        self.raw.index_copy_(0, slots, counted_once(raw.index_select(0, events), best == ranks))


class AllMessages(Pending):
    """Every message of each slot, as a run of rows in a log that is compacted when it is full."""

    start: Tensor
    count: Tensor
    used: Tensor

    def __init__(self, num_nodes: int, raw_dim: int) -> None:
        super().__init__(0, raw_dim)
        for name in ("start", "count"):
            self.register_buffer(name, torch.zeros(2 * num_nodes, dtype=torch.int64))
        self.register_buffer("used", torch.zeros((), dtype=torch.int64))

    def reset(self) -> None:
        super().reset()
        self.count.zero_()
        self.used.zero_()

    def read(self, nodes: Tensor, role: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The messages of role 0 (sent) or 1 (received), led by each one's row in `nodes`."""
        owners, rows = self._runs(2 * nodes + role)
        return owners, self.other.take(rows), self.time.take(rows), self.raw.index_select(0, rows)

    def _runs(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        counts = self.count.index_select(0, slots)
        owners = torch.repeat_interleave(counts)
        shifts = self.start.index_select(0, slots) - (counts.cumsum(0) - counts)
        return owners, shifts.take(owners) + torch.arange(len(owners), device=owners.device)

    def _write(self, slots: Tensor, other: Tensor, t: Tensor, raw: Tensor) -> None:
        if int(self.used) + len(slots) > len(self.time):
            self._compact(len(slots))
        first = int(self.used)
        slots, entries = slots.sort(stable=True)
        rows, events = slice(first, first + len(slots)), entries % len(t)
        self.other[rows], self.time[rows] = other.take(entries), t.take(events)
        self.raw[rows] = raw.index_select(0, events)
        slots, counts = slots.unique_consecutive(return_counts=True)
        self.start.index_copy_(0, slots, first + counts.cumsum(0) - counts)
        self.count.index_copy_(0, slots, counts)
        self.used.fill_(rows.stop)

    def _compact(self, wanted: int) -> None:
        live = self._runs(torch.arange(len(self.count), device=self.count.device))[1]
        # Spare rows in proportion to the slots pay for this scan of all of them.
        spare = len(live) + wanted + len(self.count) // 4
        kept = [getattr(self, name).index_select(0, live) for name in _ROWS]
        self._allocate(len(live) + spare)
        for name, rows in zip(_ROWS, kept, strict=True):
            getattr(self, name)[: len(live)] = rows
        self.start.copy_(self.count.cumsum(0) - self.count)
        self.used.fill_(len(live))

    @torch.inference_mode(False)
    def _allocate(self, rows: int) -> None:
        for name in _ROWS:
            old = getattr(self, name)
            setattr(self, name, old.new_zeros(rows, *old.shape[1:]))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if prefix + "time" in state:
            self._allocate(len(state[prefix + "time"]))
        super()._load_from_state_dict(state, prefix, *rest)


def counted_once(rows: Tensor, first: Tensor) -> Tensor:
    """`rows`, with a gradient only where `first`: torch gives one to every repeat of an index."""
    return torch.where(first[:, None], rows, rows.detach()) if rows.requires_grad else rows
