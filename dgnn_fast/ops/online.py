"""The ops of one step of online learning; see `models.node_vectors`."""

from typing import Any

import torch
from torch import Tensor

from ._library import pure
from .dense import linear, linear_gradients


def _example_shapes(*arguments: Any) -> tuple[Tensor, ...]:
    ids, _, inputs, dst, _, most_replays, _, negatives = arguments[5:13]
    rows, new = ids.shape[0] + most_replays, dst.new_empty
    rings = (new(rows, ids.shape[1]) for _ in range(2))
    return (
        *(*rings, inputs.new_empty(rows, inputs.shape[1]), new(rows + negatives)),
        *(new(dst.shape), new(dst.shape, dtype=torch.bool)),
    )


# See csrc/ops/replay_examples.cpp.
replay_examples = pure("replay_examples", _example_shapes)
_softmax = pure(
    "sampled_softmax",
    lambda products, own, *_: tuple(x.new_empty(x.shape) for x in (products, own, own)),
)


def softmax_gradients(
    embeddings: Tensor, rows: Tensor, ids: Tensor, gain: float, decay: float
) -> tuple[Tensor, Tensor]:
    """Of the cross-entropy of each embedding's own row against the negatives, which come last.

    A logit is `gain` times a product. An embedding whose id is negative has no loss.
    """
    negatives = rows[len(embeddings) :]
    products = linear(embeddings, negatives)
    for_products, for_embeddings, for_own = _softmax(products, embeddings, rows, ids, gain, decay)
    from_negatives, for_negatives = linear_gradients(for_products, embeddings, negatives)
    return for_embeddings.add_(from_negatives), torch.cat((for_own, for_negatives))
