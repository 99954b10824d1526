"""TGN's memory."""

import copy
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.ops._library import sum_dtype

from .layers import IdentityMessage, LastAggregator, MeanAggregator, TimeEncoder
from .pending import NEVER, AllMessages, NewestMessages, counted_once

NODES_PER_FLUSH = 1 << 14


class _Read(NamedTuple):
    """What the last `forward` computed, and the versions of all that it depended on."""

    nodes: Tensor
    memory: Tensor
    last_update: Tensor
    stamp: tuple[Any, ...]


class TGNMemory(torch.nn.Module):
    """TGN's memory: a vector for each node, which a GRU updates at each of the node's events.

    It has the arguments, methods and results of PyG's class, whose `state_dict` loads into it. In
    training mode a node's messages wait until it is next read or updated, so that they get a
    gradient. In evaluation mode they are applied at once.

    Args:
        num_nodes: The number of nodes.
        raw_msg_dim: The number of features of an event.
        memory_dim: The width of a node's memory.
        time_dim: The width of the time encoding.
        message_module: Builds messages, as `IdentityMessage` does. It needs `out_channels`.
        aggregator_module: Merges a node's messages, as `LastAggregator` does.

    Examples:
        >>> from dgnn_fast.pyg import IdentityMessage, LastAggregator, TGNMemory
        >>> memory = TGNMemory(50, 4, 32, 16, IdentityMessage(4, 32, 16), LastAggregator())
        >>> src, dst, t = torch.tensor([[3], [7], [100]])
        >>> memory.update_state(src, dst, t, torch.randn(1, 4))
        >>> z, last_update = memory(src)
        >>> z.shape, last_update
        (torch.Size([1, 32]), tensor([100]))
    """

    memory: Tensor
    last_update: Tensor
    _assoc: Tensor

    def __init__(
        self,
        num_nodes: int,
        raw_msg_dim: int,
        memory_dim: int,
        time_dim: int,
        message_module: Any,
        aggregator_module: Any,
    ) -> None:
        super().__init__()
        self.num_nodes, self.raw_msg_dim = num_nodes, raw_msg_dim
        self.memory_dim, self.time_dim = memory_dim, time_dim
        self.msg_s_module, self.msg_d_module = message_module, copy.deepcopy(message_module)
        self.aggr_module = aggregator_module
        self.time_enc = TimeEncoder(time_dim)
        self.gru = torch.nn.GRUCell(message_module.out_channels, memory_dim)
        self.register_buffer("memory", torch.zeros(num_nodes, memory_dim))
        self.register_buffer("last_update", torch.zeros(num_nodes, dtype=torch.int64))
        self.register_buffer("_assoc", torch.zeros(num_nodes, dtype=torch.int64))
        # Any other module must be shown every message, as it may look at all of them.
        store = NewestMessages if self._uses(LastAggregator) else AllMessages
        self.pending = store(num_nodes, raw_msg_dim)
        self._reads: list[_Read] = []
        self.reset_parameters()

    @property
    def device(self) -> torch.device:
        """Where the state lies."""
        return self.memory.device

    def reset_parameters(self) -> None:
        """Draw new weights, in PyG's order, and reset the state."""
        parts = self.msg_s_module, self.msg_d_module, self.aggr_module, self.time_enc, self.gru
        for part in parts:
            if hasattr(part, "reset_parameters"):
                part.reset_parameters()
        self.reset_state()

    def reset_state(self) -> None:
        """Forget every event."""
        self.detach()
        self.memory.zero_()
        self.last_update.zero_()
        self.pending.reset()

    def detach(self) -> None:
        """Cut the state from the autograd graph."""
        self._reads.clear()
        for state in (self.memory, self.pending.raw):
            if state.requires_grad:
                state.detach_()

    def forward(self, n_id: Tensor) -> tuple[Tensor, Tensor]:
        """Read the memory of some nodes.

        Args:
            n_id: The nodes, `[n]`.

        Returns:
            Their memory `[n, memory_dim]`, and the int64 time of each one's last update `[n]`.
        """
        if not self.training:
            return torch.nn.functional.embedding(n_id, self.memory), self.last_update[n_id]
        nodes = n_id.long()
        memory, last_update = self._updated(nodes)
        if self._may_reuse() and len(nodes):
            self._assoc.index_copy_(0, nodes, torch.arange(len(nodes), device=nodes.device))
            stamp = self._stamp(nodes, memory, last_update)
            reads = self._reads
            reads[:] = [_Read(nodes, memory, last_update, stamp)]
            if memory.requires_grad:  # Backward frees the graph, and an optimiser step follows.
                memory.register_hook(lambda _: reads.clear())
        return memory, last_update

    def update_state(self, src: Tensor, dst: Tensor, t: Tensor, raw_msg: Tensor) -> None:
        """Take in a batch of events.

        Args:
            src: The events' sources, `[n]`.
            dst: Their destinations, `[n]`.
            t: Their times `[n]`, which must be integers.
            raw_msg: Their features, `[n, raw_msg_dim]`.
        """
        self._check(src, dst, t, raw_msg)
        if not len(src):
            return
        nodes, rows = ops.distinct(torch.cat((src, dst)), self.num_nodes)
        events = src.long(), dst.long(), t.long(), raw_msg
        if not self.training:
            self.pending.push(*events)
        memory, last_update = self._reuse(nodes) or self._updated(nodes)
        if len(nodes) == len(rows):  # Then `nodes` may be padded with a repeat.
            real = torch.zeros_like(nodes, dtype=torch.bool).index_fill_(0, rows, True)
            memory = counted_once(memory, real)
        self.memory.index_copy_(0, nodes, memory)
        self.last_update.index_copy_(0, nodes, last_update)
        if self.training:
            self.pending.push(*events)

    def train(self, mode: bool = True) -> Self:
        """Switch between training and evaluation. Leaving training applies every waiting message.

        Args:
            mode: True for training.

        Returns:
            This module.
        """
        if self.training and not mode:
            with torch.no_grad():
                blocks = torch.arange(self.num_nodes, device=self.device).split(NODES_PER_FLUSH)
                memories, times = zip(*map(self._updated, blocks), strict=True)
                self.detach()
                torch.cat(memories, out=self.memory)
                torch.cat(times, out=self.last_update)
            self.pending.reset()
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_reads": []}

    def _updated(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The nodes' state once their waiting messages are applied. Changes nothing."""
        gru, pending = self.gru, self.pending
        fused = type(gru) is torch.nn.GRUCell
        if isinstance(pending, AllMessages):
            message, last_update = self._aggregate(pending, nodes)
            hidden = self.memory.index_select(0, nodes)
            if not fused:
                return gru(message, hidden), last_update
            gates = ops.linear(message, gru.weight_ih, gru.bias_ih)
        else:
            hidden = self.memory.index_select(0, nodes)
            known, encoded, last_update = self._newest(pending, nodes, hidden)
            if known.requires_grad or not fused:
                message = torch.cat((known, encoded), 1)
                if not fused:
                    return gru(message, hidden), last_update
                gates = ops.linear(message, gru.weight_ih, gru.bias_ih)
            else:  # With the time encoding first, backward needs only those columns.
                weight = gru.weight_ih.roll(self.time_dim, 1)
                gates = ops.linear(encoded, weight, gru.bias_ih, constant=known)
        memory = ops.gru_gates(gates, ops.linear(hidden, gru.weight_hh, gru.bias_hh), hidden)
        return memory, last_update

    def _newest(
        self, pending: NewestMessages, nodes: Tensor, hidden: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The last message alone, in two parts: both memories and features; the time encoding."""
        if not self._uses(LastAggregator):
            raise RuntimeError("give TGNMemory its message and aggregator modules when it is made")
        other, t, raw = pending.newest(nodes)
        waiting = t != NEVER
        t, mask = t * waiting, waiting[:, None].to(raw.dtype)
        known = torch.cat((hidden, self.memory.index_select(0, other), raw), 1).mul_(mask)
        gap = (t - self.last_update.take(nodes)).to(sum_dtype(raw))
        return known, self.time_enc(gap) * mask, t

    def _aggregate(self, pending: AllMessages, nodes: Tensor) -> tuple[Tensor, Tensor]:
        parts = []
        for role, module in enumerate((self.msg_s_module, self.msg_d_module)):
            owners, other, t, raw = pending.read(nodes, role)
            own = nodes.take(owners)
            ends = self.memory.index_select(0, own), self.memory.index_select(0, other)
            encoded = self.time_enc((t - self.last_update.take(own)).to(sum_dtype(raw)))
            parts.append((module(*ends, raw, encoded), owners, t))
        messages, owners, t = map(torch.cat, zip(*parts, strict=True))
        newest = torch.zeros_like(nodes).scatter_reduce_(0, owners, t, "amax", include_self=False)
        return self.aggr_module(messages, owners, t, len(nodes)), newest

    def _uses(self, *aggregators: type) -> bool:
        plain = type(self.msg_s_module) is type(self.msg_d_module) is IdentityMessage
        return plain and type(self.aggr_module) in aggregators

    def _may_reuse(self) -> bool:
        """A user's module may draw dropout or keep statistics, so it runs as often as in PyG."""
        if torch.compiler.is_compiling() or torch.is_inference_mode_enabled():
            return False
        own = type(self.gru) is torch.nn.GRUCell and type(self.time_enc) is TimeEncoder
        return own and self._uses(LastAggregator, MeanAggregator)

    def _stamp(self, *results: Tensor) -> tuple[Any, ...]:
        weights = *self.gru._parameters.values(), *self.time_enc.lin._parameters.values()
        tensors = *weights, self.memory, self.last_update, self.pending.time, *results
        versions = [(id(x), x.is_inference() or x._version) for x in tensors if x is not None]
        return torch.is_grad_enabled(), torch.is_autocast_enabled(self.device.type), *versions

    def _reuse(self, nodes: Tensor) -> tuple[Tensor, Tensor] | None:
        """The nodes' rows of the last `forward`, if it read them all and nothing has changed."""
        if not (self._may_reuse() and self._reads):
            return None
        read = self._reads.pop()
        if read.stamp != self._stamp(*read[:3]):
            return None
        rows = self._assoc.take(nodes).clamp_(0, len(read.nodes) - 1)
        if not torch.equal(read.nodes.take(rows), nodes):
            return None
        return read.memory.index_select(0, rows), read.last_update.take(rows)

    def _check(self, src: Tensor, dst: Tensor, t: Tensor, raw_msg: Tensor) -> None:
        if t.is_floating_point():
            raise ValueError(f"t must hold integers, as last_update does, not {t.dtype}")
        if src.dim() != 1 or not src.shape == dst.shape == t.shape:
            raise ValueError("src, dst and t must be one-dimensional and equally long")
        if raw_msg.shape != (src.shape[0], self.raw_msg_dim):
            wanted = [src.shape[0], self.raw_msg_dim]
            raise ValueError(f"raw_msg must have shape {wanted}, not {list(raw_msg.shape)}")
        if any(part.device != self.device for part in (src, dst, t, raw_msg)):
            raise ValueError(f"the events must be on the memory's device, {self.device}")
