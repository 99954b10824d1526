"""Each node's LSTM memory."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.ops._library import autocast_to
from dgnn_fast.ops.memory import memory_read, memory_write

from .encodings import TimeEncoder
from .layers import MLP, Linear
from .state import NodeState


class Recalled(NamedTuple):
    """The memory of `nodes` as it stands in this batch, a row each."""

    nodes: Tensor
    hidden: Tensor
    cell: Tensor


class Memory(NodeState):
    """An LSTM state for each node, which sums up the node's events.

    An event gives each end the message `[own memory | other memory | encoded gap | features]`,
    where the gap is the time since that end's last event. A node keeps the mean of its messages in
    a batch. Every read runs an MLP and the LSTM cell on that message, with a gradient, and stores
    nothing. The node's next event stores the result, so no event predicts itself.

    Args:
        num_nodes: The number of nodes.
        dim: The width of the memory.
        edge_dim: The number of features of an event.
        time_encoder: Encodes the gaps; `TimeEncoder(dim)` by default. A first event gets zeros.
        time_dtype: float64, or int64 to keep nanoseconds exact.

    Examples:
        >>> memory = nn.Memory(num_nodes=4, dim=8)
        >>> memory.observe(torch.tensor([0]), torch.tensor([1]), torch.tensor([1_700_000_000]))
        >>> memory(torch.tensor([0, 3])).hidden.any(1)
        tensor([ True, False])
    """

    exact = ("last_time",)
    message: Tensor
    cell: Tensor
    active: Tensor
    last_time: Tensor

    def __init__(
        self,
        num_nodes: int,
        dim: int,
        edge_dim: int = 0,
        time_encoder: TimeEncoder | None = None,
        time_dtype: torch.dtype = torch.float64,
    ) -> None:
        super().__init__(num_nodes, time_dtype)
        self.dim, self.edge_dim = dim, edge_dim
        self.time_encoder = time_encoder or TimeEncoder(dim)
        message_dim = 2 * dim + self.time_encoder.dim + edge_dim
        self.message_mlp = MLP(message_dim, dim)
        # At first, the gaps between a node's events and their features say more than any memory.
        self.message_mlp.first.weight.data[: 2 * dim] /= 2
        self.message_mlp.first.weight.data[2 * dim :] *= 2
        self.gates = Linear(2 * dim, 4 * dim)
        # Forget gates from half open to nearly always, so some units count events from the start.
        self.gates.bias.data[dim : 2 * dim] += torch.linspace(0, 5, dim)
        self.add_rows("message", message_dim)
        self.add_rows("cell", dim)
        self.add_rows("active", dtype=torch.bool)
        self.add_rows("last_time", dtype=time_dtype)

    @property
    def edge_projection(self) -> Tensor:
        """[edge_dim, dim]: the part of the message MLP that takes edge features to the width."""
        weight = self.message_mlp.first.weight
        return weight[weight.shape[0] - self.edge_dim :]

    def forward(self, nodes: Tensor) -> Recalled:
        """Read the memory of some nodes. Nothing changes.

        Args:
            nodes: `[n]`.

        Returns:
            The named tuple `(nodes, hidden, cell)`. Both states are `[n, dim]`, with zeros for a
                node that has had no event.
        """
        message, cell, active = memory_read(self.message, self.cell, self.active, nodes)
        gates = self.gates(self.message_mlp(message), message[:, : self.dim])
        return Recalled(nodes, *ops.lstm_gates(gates, cell, active))

    def observe(self, src: Tensor, dst: Tensor, t: Tensor, features: Tensor | None = None) -> None:
        """Take in a batch of events.

        Args:
            src: The events' sources, `[n]`.
            dst: Their destinations, `[n]`.
            t: Their times, `[n]`.
            features: `[n, edge_dim]`, needed if `edge_dim` is above 0.
        """
        with torch.no_grad():
            nodes, rows = ops.distinct(torch.cat((src, dst)), self.num_nodes)
            self.write(self(nodes), rows[: len(src)], rows[len(src) :], t, features)

    def write(
        self,
        recalled: Recalled,
        src_rows: Tensor,
        dst_rows: Tensor,
        t: Tensor,
        features: Tensor | None = None,
        share: tuple[int, int] = (0, 1),
        both_ends: bool = True,
        ends: tuple[Tensor, ...] = (),
    ) -> None:
        """Take in a batch of events whose nodes were already read, without reading them again.

        Args:
            recalled: The result of calling the memory on the batch's nodes.
            src_rows: `[n]`, each source's row in `recalled`.
            dst_rows: `[n]`, each destination's row in `recalled`.
            t: The events' times, `[n]`.
            features: `[n, edge_dim]`.
            share: `(part, parts)`. Only nodes where `node % parts == part` are written.
            both_ends: If false, only the sources get a message.
            ends: The events' `(src, dst)`, so that a CUDA graph can group them once for all ops.
        """
        state = self.message, self.cell, self.active, self.last_time
        features = None if features is None else autocast_to(self.cell, features)
        events = src_rows, dst_rows, self.times(t), features
        frequencies = self.time_encoder.frequencies
        memory_write(*state, *recalled, *events, frequencies, both_ends, *share, *ends)

    @torch.no_grad()
    def notify(self, nodes: Tensor, values: Tensor, t: Tensor) -> None:
        """Give each node one message that comes from no other node, as when its features change.

        Args:
            nodes: `[n]`.
            values: `[n, dim]`, which stands in for the other end's memory.
            t: The times, `[n]`.
        """
        _, hidden, cell = self(nodes)
        both = Recalled(nodes.repeat(2), torch.cat((hidden, values)), cell.repeat(2, 1))
        rows = torch.arange(len(nodes), device=nodes.device)
        no_features = hidden.new_zeros(len(nodes), self.edge_dim)
        self.write(both, rows, rows + len(nodes), t, no_features, both_ends=False)
