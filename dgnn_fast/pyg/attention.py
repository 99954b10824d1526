"""TGN's attention over neighbours, on one fused op."""

from typing import Any

import torch
from torch import Tensor

from dgnn_fast import ops
from dgnn_fast.ops.segment import take_rows


class TransformerConv(torch.nn.Module):
    """PyG's `TransformerConv`, with its arguments, results and `state_dict` keys.

    The key weights act on each query and the value weights on each sum, so no edge is projected.
    It takes `edge_index` as a tensor, and none of the options of `MessagePassing`.

    Args:
        in_channels: The width of a node's input, or those of a source and a target.
        out_channels: The width of each head.
        heads: The number of heads.
        concat: Whether the heads stand side by side, or are averaged.
        beta: Whether a learnt gate mixes the node's own term with its neighbours'.
        dropout: The share of attention weights set to zero in training.
        edge_dim: The width of `edge_attr`.
        bias: Whether the layers have a bias.
        root_weight: Whether to add the node's own term.

    Examples:
        >>> conv = dgnn_fast.pyg.TransformerConv(4, 3, heads=2, edge_dim=1)
        >>> conv(torch.ones(3, 4), torch.tensor([[1, 2], [0, 0]]), torch.ones(2, 1)).shape
        torch.Size([3, 6])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.concat, self.dropout, self.edge_dim = concat, dropout, edge_dim
        self.beta, self.root_weight = beta and root_weight, root_weight
        source, target = (in_channels,) * 2 if isinstance(in_channels, int) else in_channels
        if min(source, target) < 1:
            raise ValueError("give in_channels: this layer does not find it from its first input")
        inner, layer = heads * out_channels, torch.nn.Linear
        outer = inner if concat else out_channels
        self.lin_key, self.lin_query = layer(source, inner, bias), layer(target, inner, bias)
        self.lin_value = layer(source, inner, bias)
        self.lin_edge = None if edge_dim is None else layer(edge_dim, inner, False)
        self.lin_skip = layer(target, outer, bias)
        self.lin_beta = layer(3 * outer, 1, False) if self.beta else None

    def reset_parameters(self) -> None:
        """Draw new weights."""
        layer: Any
        for layer in self.children():
            layer.reset_parameters()

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
        *,
        time_encoding: tuple[Tensor, Tensor, Tensor] | None = None,
    ) -> Any:
        """Let each node attend to the sources of its incoming edges.

        Args:
            x: `[nodes, in_channels]`, or one such tensor for the sources and one for the targets.
            edge_index: `[2, edges]`, sources above targets.
            edge_attr: `[edges, edge_dim]`.
            return_attention_weights: If True or False, also give `(edge_index, weights)`. The
                weights are `[edges, heads]`, and have no gradient.
            time_encoding: `(gaps, frequencies, phases)`. Their cosines stand before `edge_attr`.

        Returns:
            `[targets, heads * out_channels]`, or `[targets, out_channels]` without `concat`.
        """
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        if edge_index.dim() != 2 or edge_index.shape[0] != 2:
            raise ValueError(f"edge_index must be [2, edges], not {list(edge_index.shape)}")
        if (self.lin_edge is None) != (edge_attr is None and not time_encoding):
            raise ValueError("edge_dim and edge_attr go together")
        if self.lin_key.bias is not None:  # As a column of ones, the biases are weights too.
            sources = torch.nn.functional.pad(sources, (0, 1), value=1.0)
        centres, dst = ops.distinct(edge_index[1], len(targets))
        queries = _apply(self.lin_query, take_rows(targets, centres)).chunk(self.heads, 1)
        folded = [
            ops.linear(query, keys, by_input=True)
            for query, keys in zip(queries, self._by_head(self.lin_key), strict=True)
        ]
        gaps, frequencies, phases = time_encoding or (None, None, None)
        mixed, weights = ops.neighbor_attention(
            torch.stack(folded, 1),
            sources,
            edge_index[0],
            dst,
            gaps,
            frequencies,
            phases,
            features=edge_attr,
            scale=self.out_channels**-0.5,
            dropout=self.dropout * self.training,
        )
        heads = list(map(ops.linear, mixed.unbind(1), self._by_head(self.lin_value)))
        attended = torch.cat(heads, 1) if self.concat else torch.stack(heads).mean(0)

        # A GPU's padding among `centres` has no edges, so it adds zeros.
        own = _apply(self.lin_skip, targets) if self.root_weight else None
        if own is not None and self.lin_beta is None:
            out = own.index_add(0, centres, attended)
        else:
            out = attended.new_zeros(len(targets), attended.shape[1]).index_add(
                0, centres, attended
            )
        if own is not None and self.lin_beta is not None:
            out = out.lerp(own, self.lin_beta(torch.cat((out, own, out - own), 1)).sigmoid())
        return out if return_attention_weights is None else (out, (edge_index, weights))

    def _by_head(self, layer: torch.nn.Linear) -> tuple[Tensor, ...]:
        """Each head's weights for a whole key: [source | 1 | edge]."""
        parts = [layer.weight]
        if layer.bias is not None:
            parts.append(layer.bias[:, None])
        if self.lin_edge is not None:
            parts.append(self.lin_edge.weight)
        return torch.cat(parts, 1).chunk(self.heads)


class GraphAttentionEmbedding(torch.nn.Module):
    """The class of that name in PyG's TGN example, with the time encoding inside the kernel.

    Its angles are float64. PyG rounds them to float32, so the two differ for very long gaps.

    Args:
        in_channels: The width of the memory.
        out_channels: The width of an embedding, an even number.
        msg_dim: The width of an event's features.
        time_enc: The memory's `time_enc`, PyG's or ours.

    Examples:
        >>> from dgnn_fast.pyg import GraphAttentionEmbedding, TimeEncoder
        >>> gnn = GraphAttentionEmbedding(4, 6, 1, TimeEncoder(8))
        >>> edges, t = torch.tensor([[1, 2], [0, 0]]), torch.tensor([3, 5])
        >>> gnn(torch.ones(3, 4), torch.tensor([5, 3, 9]), edges, t, torch.ones(2, 1)).shape
        torch.Size([3, 6])
    """

    def __init__(self, in_channels: int, out_channels: int, msg_dim: int, time_enc: Any) -> None:
        super().__init__()
        self.time_enc = time_enc
        edge_dim = msg_dim + time_enc.out_channels
        self.conv = TransformerConv(
            in_channels, out_channels // 2, heads=2, dropout=0.1, edge_dim=edge_dim
        )

    def forward(
        self, x: Tensor, last_update: Tensor, edge_index: Tensor, t: Tensor, msg: Tensor
    ) -> Tensor:
        """Embed each node from its neighbours' memories and the events that linked them.

        Args:
            x: The memory, `[nodes, in_channels]`.
            last_update: When each node's memory last changed, `[nodes]`.
            edge_index: `[2, edges]`, from `LastNeighborLoader`.
            t: Each edge's time, `[edges]`.
            msg: Each edge's features, `[edges, msg_dim]`.

        Returns:
            `[nodes, out_channels]`.
        """
        layer, gaps = self.time_enc.lin, take_rows(last_update, edge_index[0]) - t
        return self.conv(x, edge_index, msg, time_encoding=(gaps, layer.weight[:, 0], layer.bias))


def _apply(layer: torch.nn.Linear, x: Tensor) -> Tensor:
    return ops.linear(x, layer.weight, layer.bias)
