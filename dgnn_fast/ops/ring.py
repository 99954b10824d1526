"""Ops that read a table of node vectors through rings of neighbours."""

from typing import Any

import torch
from torch import Tensor

from ._library import differentiable, pure, sum_dtype

CODES = 48  # Twice an entry's age, in powers of two up to 23, plus 1 if the ring's owner sent it.
MATCH_HEADS = 3
# Ages are base-2 logarithms in the ring's unit, and 24 for what has not happened.
MATCHES = (
    *("attended_product", "newest_product", "mean_product", "own_product"),
    *("src_length", "dst_length", "cosine"),
    *("mail_mean", "mail_largest", "mail_newest", "own_mail_mean"),
    *("mail_to_mail", "src_mail_product"),
    *("attention_on_dst", "sent_to_dst", "received_from_dst", "dst_place", "dst_met_age"),
    *("src_age_1", "src_age_4", "src_age_16", "src_sent_last"),
    *("usual_product", "src_events", "stream_age"),
    *(f"dst_age_{2**power}" for power in range(6)),
    *("dst_received_age", "dst_received_share", "dst_filled", "dst_events"),
    *("src_met", "src_place", "src_met_age", "self_loop"),
)


def _read_shapes(neighbors: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    rows, slots = arguments[-3].shape[0], neighbors.shape[1]
    return tuple(neighbors.new_empty(rows, columns) for columns in (slots, slots, 2))


def _attention_shapes(table: Tensor, ids: Tensor, _: Tensor, bias: Tensor, *__: Any) -> Any:
    (rows, slots), heads = ids.shape, bias.shape[1]
    weights = table.new_empty(rows, heads, slots, dtype=sum_dtype(table))
    return table.new_empty(rows, heads, table.shape[1]), weights


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.codes = inputs[4].shape[0]
    ctx.save_for_backward(*inputs[:3], output[1])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    table, ids, codes, weights = ctx.saved_tensors
    for_table = None
    if ctx.needs_input_grad[0]:
        values = (weights.mT @ grad.to(weights.dtype)).flatten(0, 1).to(table.dtype)
        rows = ids.long().clamp(min=0).reshape(1, -1)  # An empty place has no weight.
        for_table = torch.sparse_coo_tensor(rows, values, table.shape, check_invariants=False)
    scores = ring_attention_backward(grad, table, ids, weights).mT
    by_code = codes.reshape(-1, 1) == torch.arange(ctx.codes, device=codes.device)
    for_codes = by_code.to(scores.dtype).T @ scores.flatten(0, 1)  # index_add would need atomics.
    return (
        for_table,
        None,
        None,
        scores.sum(0).to(table.dtype),
        for_codes.to(table.dtype),
        None,
        None,
    )


ring_read = pure("ring_read", _read_shapes)
ring_match = pure("ring_match", lambda *given: given[-3].new_empty(*given[-2].shape, len(MATCHES)))
ring_attention_backward = pure(
    "ring_attention_backward", lambda *given: given[3].new_empty(given[3].shape)
)
_attention = differentiable("ring_attention", _attention_shapes, _keep, _backward)


def ring_attention(
    table: Tensor,
    ids: Tensor,
    codes: Tensor,
    place_bias: Tensor,
    code_bias: Tensor,
    dropout: float = 0.0,
    seed: int | Tensor = 0,
) -> tuple[Tensor, Tensor]:
    """Take weighted means of the table rows that each list of neighbours names.

    The weights are a softmax of `place_bias + code_bias[codes]`. No row is copied. Both biases get
    a gradient, and the table gets a sparse one.

    Args:
        table: A vector for each node, `[nodes, dim]`.
        ids: The neighbours `[n, slots]`, with -1 in an empty place, as from `nn.FreshRing`.
        codes: `[n, slots]`, each entry's row in `code_bias`.
        place_bias: `[slots, heads]`, a score for each place.
        code_bias: `[codes, heads]`, a score for each code. `nn.FreshRing` has 48 codes.
        dropout: The share of entries left out before the softmax.
        seed: Decides which are left out: a number, or an int64 scalar on the device.

    Returns:
        The weighted sums `[n, heads, dim]`, and the weights `[n, heads, slots]`.

    Examples:
        >>> ids, codes = torch.tensor([[2, 1, -1]]), torch.tensor([[0, 0, 0]])
        >>> ops.ring_attention(torch.eye(3), ids, codes, torch.zeros(3, 1), torch.zeros(48, 1))[0]
        tensor([[[0.0000, 0.5000, 0.5000]]])
    """
    if dropout and not isinstance(seed, Tensor):
        seed = ids.new_full((), seed, dtype=torch.int64)
    return _attention(table, ids, codes, place_bias, code_bias, dropout, seed if dropout else None)
