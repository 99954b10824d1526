"""Stateless layers on the fast ops."""

import torch
from torch import Tensor

from dgnn_fast import ops

from .mailbox import Mailbox


def _uniform(*shape: int, fan_in: int) -> torch.nn.Parameter:
    """The values that torch's own layer would start from, transposed."""
    bound = max(fan_in, 1) ** -0.5
    return torch.nn.Parameter(torch.empty(shape[::-1]).uniform_(-bound, bound).t().contiguous())


class Linear(torch.nn.Module):
    """A dense layer with a fused ReLU if asked. Unlike torch's, its weight is [inputs, outputs]."""

    bias: Tensor

    def __init__(self, inputs: int, outputs: int, bias: bool = True, relu: bool = False) -> None:
        super().__init__()
        self.relu = relu
        self.weight = _uniform(inputs, outputs, fan_in=inputs)
        self.register_parameter("bias", _uniform(outputs, fan_in=inputs) if bias else None)

    def forward(self, x: Tensor, constant: Tensor | None = None) -> Tensor:
        """Apply the layer to `[x | constant]`; `constant` gets no gradient."""
        return ops.linear(x, self.weight, self.bias, self.relu, constant, True)


class MLP(torch.nn.Module):
    """Two dense layers with a ReLU between them."""

    def __init__(self, inputs: int, dim: int) -> None:
        super().__init__()
        self.first, self.second = Linear(inputs, dim, relu=True), Linear(dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x))


class MailAttention(torch.nn.Module):
    """Multi-head attention of one query a node over its mailbox.

    With one query, W_K can act on the query and W_V after the weighted sum, so no mail is ever
    projected. Each head is as wide as the mail, so W_Q W_K and W_V W_O may be any matrices, and
    each product is learnt as one.
    """

    def __init__(
        self, dim: int, heads: int = 2, dropout: float = 0.0, positions: bool = True
    ) -> None:
        super().__init__()
        self.dim, self.heads, self.dropout, self.positions = dim, heads, dropout, positions
        self.query_key = Linear(dim, heads * dim, bias=False)
        self.value_output = Linear(heads * dim, dim)

    def forward(self, query: Tensor, mailbox: Mailbox, nodes: Tensor) -> Tensor:
        """[n, dim] for `query` [n, dim], a row for each of `nodes`."""
        per_head = self.query_key(query).view(-1, self.heads, self.dim)
        dropout = self.dropout if self.training else 0.0
        mixed = mailbox.attend(nodes, per_head, self.positions, dropout=dropout)
        return self.value_output(mixed.flatten(1))


class PairScorer(torch.nn.Module):
    """A 2-layer MLP on `[z_src | z_dst]`, whose first layer runs once a node, not once a pair."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.sides = Linear(dim, 2 * dim)
        self.weight = _uniform(dim, fan_in=dim)
        self.bias = torch.nn.Parameter(torch.zeros(()))

    def forward(self, embeddings: Tensor, src_rows: Tensor, dst_rows: Tensor) -> Tensor:
        """Logits [n, candidates] for rows [n] and [n, candidates] of `embeddings`."""
        return ops.pair_logits(self.sides(embeddings), src_rows, dst_rows, self.weight, self.bias)
