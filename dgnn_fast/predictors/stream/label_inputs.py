"""What the classifier is shown about an event, or about a node whose label is fixed."""

from __future__ import annotations

from functools import cache

import numpy as np
import torch
from torch.nn.functional import embedding_bag, normalize

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.nn import PairHistory
from dgnn_fast.predictors.labels.model import Inputs, LabelModel
from dgnn_fast.predictors.stream.links import LinkScorer

# A fixed label must not drift as the clock runs, so it is read from counters that do not age.
AGELESS = [
    PairHistory.feature_names.index(f"src_{name}")
    for name in ("sent_count", "received_count", "degree", "novelty")
]
SKETCH_WIDTH = 128
SKETCH_CODES = 8191


def label_inputs(
    labels: LabelModel,
    links: LinkScorer,
    node_features: np.ndarray,
    events: Stream | None,
    asked: Stream,
) -> Inputs:
    """Take in `events`, and give the inputs of `asked`. Beside history, embeddings are optional."""
    ends = np.column_stack([asked.src, asked.dst][: 2 if labels.kind == "edge" else 1])
    parts, embeddings = [node_features[end] for end in ends.T], []
    if links.history is not None:
        other = asked.src if labels.fixed else asked.dst
        queries = Queries(asked.src, other[:, None], asked.time)
        counters = LinkScorer(links.history).features(events, queries)[:, 0]
        parts.append(counters[:, AGELESS] if labels.fixed else counters)
    if labels.fixed:
        parts += _neighbourhood(links, node_features, asked.src)
    else:
        parts.append(np.asarray(asked.features))
    if labels.earlier is not None:
        parts.append(labels.earlier.features(asked.src, asked.dst, asked.time))
    if links.network is not None and hasattr(links.network.network, "embed"):
        embeddings = list(links.network.embeddings(events, ends, asked.time).swapaxes(0, 1))
        if labels.kind == "edge":
            embeddings.append(embeddings[0] * embeddings[1])
    elif links.network is not None:
        links.network.advance(events)
    return [parts, embeddings] if links.history else [parts + embeddings]


def _neighbourhood(links: LinkScorer, features: np.ndarray, nodes: np.ndarray) -> list[np.ndarray]:
    """Means over one and two steps along recent partners, of their features and their codes.

    Nodes with the same partners get the same mean code, which an embedding without ids cannot
    express.
    """

    def mean_after(steps: int, centres: np.ndarray) -> torch.Tensor:
        if not steps:
            return torch.as_tensor(np.hstack((_codes()[centres % SKETCH_CODES], features[centres])))
        partners = links.recent_partners(centres)
        distinct, index = np.unique(partners[partners >= 0], return_inverse=True)
        sizes = np.count_nonzero(partners >= 0, axis=1)
        starts = torch.as_tensor(np.cumsum(sizes) - sizes)
        return embedding_bag(torch.as_tensor(index), mean_after(steps - 1, distinct), starts)

    parts = []
    for means in (mean_after(1, nodes), mean_after(2, nodes)):
        parts += [normalize(means[:, :SKETCH_WIDTH]).numpy(), means[:, SKETCH_WIDTH:].numpy()]
    return parts


@cache
def _codes() -> np.ndarray:
    """Vectors of -1 and 1. A bit generator's raw output is the same in every NumPy release."""
    bits = np.random.PCG64(0).random_raw((SKETCH_CODES, SKETCH_WIDTH)) & 1
    return 2 * bits.astype(np.float32) - 1
