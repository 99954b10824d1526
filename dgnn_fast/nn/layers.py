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
    """A dense layer on `ops.linear`. Unlike torch's, its weight is `[inputs, outputs]`.

    Args:
        inputs: The number of input columns.
        outputs: The number of output columns.
        bias: Whether to add a learnt bias.
        relu: Whether to apply a ReLU to the result.

    Examples:
        >>> nn.Linear(3, 8, relu=True)(torch.ones(2, 3)).shape
        torch.Size([2, 8])
    """

    bias: Tensor

    def __init__(self, inputs: int, outputs: int, bias: bool = True, relu: bool = False) -> None:
        super().__init__()
        self.relu = relu
        self.weight = _uniform(inputs, outputs, fan_in=inputs)
        self.register_parameter("bias", _uniform(outputs, fan_in=inputs) if bias else None)

    def forward(self, x: Tensor, constant: Tensor | None = None) -> Tensor:
        """Apply the layer.

        Args:
            x: `[..., inputs]`, less the columns of `constant`.
            constant: More input columns, put after those of `x`. They get no gradient.

        Returns:
            A tensor `[..., outputs]`.
        """
        return ops.linear(x, self.weight, self.bias, self.relu, constant, True)


class MLP(torch.nn.Module):
    """Two dense layers with a ReLU between them.

    Args:
        inputs: The number of input columns.
        dim: The width of the hidden layer and of the output.

    Examples:
        >>> nn.MLP(3, 8)(torch.ones(2, 3)).shape
        torch.Size([2, 8])
    """

    def __init__(self, inputs: int, dim: int) -> None:
        super().__init__()
        self.first, self.second = Linear(inputs, dim, relu=True), Linear(dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        """Apply both layers.

        Args:
            x: `[..., inputs]`.

        Returns:
            A tensor `[..., dim]`.
        """
        return self.second(self.first(x))


class MailAttention(torch.nn.Module):
    """Multi-head attention of one query for each node over that node's mailbox.

    With one query, W_K can act on the query and W_V after the weighted sum, so no mail is ever
    projected. Each head is as wide as the mail, and the products W_Q W_K and W_V W_O are each
    learnt as one matrix.

    Args:
        dim: The width of the queries, the mails and the output.
        heads: The number of heads.
        dropout: The share of attention weights dropped in training.
        positions: Whether to add an encoding of each mail's place.

    Examples:
        >>> box = nn.Mailbox(num_nodes=4, slots=2, dim=8)
        >>> nn.MailAttention(dim=8)(torch.ones(2, 8), box, torch.tensor([0, 3])).shape
        torch.Size([2, 8])
    """

    def __init__(
        self, dim: int, heads: int = 2, dropout: float = 0.0, positions: bool = True
    ) -> None:
        super().__init__()
        self.dim, self.heads, self.dropout, self.positions = dim, heads, dropout, positions
        self.query_key = Linear(dim, heads * dim, bias=False)
        self.value_output = Linear(heads * dim, dim)

    def forward(self, query: Tensor, mailbox: Mailbox, nodes: Tensor) -> Tensor:
        """Attend over the nodes' mail.

        Args:
            query: `[n, dim]`, a row for each of `nodes`.
            mailbox: The mail to read.
            nodes: `[n]`.

        Returns:
            A tensor `[n, dim]`.
        """
        per_head = self.query_key(query).view(-1, self.heads, self.dim)
        dropout = self.dropout if self.training else 0.0
        mixed = mailbox.attend(nodes, per_head, self.positions, dropout=dropout)
        return self.value_output(mixed.flatten(1))


class PairScorer(torch.nn.Module):
    """Scores pairs of nodes with a two-layer MLP on their two embeddings.

    The first layer runs once for each node, not once for each pair.

    Args:
        dim: The width of an embedding.

    Examples:
        >>> nn.PairScorer(8)(torch.randn(3, 8), torch.tensor([0]), torch.tensor([[1, 2]])).shape
        torch.Size([1, 2])
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.sides = Linear(dim, 2 * dim)
        self.weight = _uniform(dim, fan_in=dim)
        self.bias = torch.nn.Parameter(torch.zeros(()))

    def forward(self, embeddings: Tensor, src_rows: Tensor, dst_rows: Tensor) -> Tensor:
        """Score each source against its candidates.

        Args:
            embeddings: `[nodes, dim]`.
            src_rows: `[n]`, rows of `embeddings`.
            dst_rows: `[n, candidates]`, rows of `embeddings`.

        Returns:
            Logits `[n, candidates]`.
        """
        return ops.pair_logits(self.sides(embeddings), src_rows, dst_rows, self.weight, self.bias)
