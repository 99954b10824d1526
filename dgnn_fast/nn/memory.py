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
    """An LSTM memory for each node, with the mean raw message of its latest batch.

    Every read runs the message MLP and the LSTM cell on that message, with a gradient, and commits
    nothing. The node's next event commits. So no event predicts itself.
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
        """The memory of `nodes`; zeros for a node with no event."""
        message, cell, active = memory_read(self.message, self.cell, self.active, nodes)
        gates = self.gates(self.message_mlp(message), message[:, : self.dim])
        return Recalled(nodes, *ops.lstm_gates(gates, cell, active))

    def observe(self, src: Tensor, dst: Tensor, t: Tensor, features: Tensor | None = None) -> None:
        """Take in a batch of events."""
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
        """As `observe`, for events between rows of a memory that was already read.

        Only the nodes where `node % share[1] == share[0]` are written. `ends` may give the
        events' `(src, dst)`, which a captured step then groups once for all its ops.
        """
        state = self.message, self.cell, self.active, self.last_time
        features = None if features is None else autocast_to(self.cell, features)
        events = src_rows, dst_rows, self.times(t), features
        frequencies = self.time_encoder.frequencies
        memory_write(*state, *recalled, *events, frequencies, both_ends, *share, *ends)

    @torch.no_grad()
    def notify(self, nodes: Tensor, values: Tensor, t: Tensor) -> None:
        """Node events: each node gets one message, with `values` [n, dim] as its other end."""
        _, hidden, cell = self(nodes)
        both = Recalled(nodes.repeat(2), torch.cat((hidden, values)), cell.repeat(2, 1))
        rows = torch.arange(len(nodes), device=nodes.device)
        no_features = hidden.new_zeros(len(nodes), self.edge_dim)
        self.write(both, rows, rows + len(nodes), t, no_features, both_ends=False)
