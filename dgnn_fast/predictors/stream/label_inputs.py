"""What the classifier is shown about an event, or about a node whose label is fixed."""

from __future__ import annotations

from functools import cache

import numpy as np
import torch
from torch.nn.functional import embedding_bag, normalize

from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.nn import PairHistory
from dgnn_fast.predictors.labels.classifier import Inputs
from dgnn_fast.predictors.labels.model import EMBEDDINGS, LabelModel
from dgnn_fast.predictors.labels.names import NODE_COUNTS
from dgnn_fast.predictors.stream.links import LinkScorer

_NODE_COUNTS = [PairHistory.feature_names.index(name) for name in NODE_COUNTS]
SKETCH_WIDTH = 128
SKETCH_CODES = 8191


def label_inputs(
    labels: LabelModel,
    links: LinkScorer,
    node_features: np.ndarray,
    events: Stream | None,
    asked: Stream,
) -> Inputs:
    """Take in `events`, and give the inputs of `asked`."""
    ends = np.array([asked.src, asked.dst][: 2 if labels.kind == "edge" else 1]).T.copy()
    inputs = dict(zip(("source features", "destination features"), node_features[ends.T]))  # noqa: B905
    if links.history is not None:
        other = asked.src if labels.fixed else asked.dst
        queries = Queries(asked.src, other[:, None], asked.time)
        counters = LinkScorer(links.history).features(events, queries)[:, 0]
        if labels.fixed:
            inputs["node counts"] = counters[:, _NODE_COUNTS]
        else:
            inputs["pair history"] = counters
    if labels.fixed:
        inputs |= _neighbourhood(links, node_features, asked.src)
    else:
        inputs |= {"features": np.asarray(asked.features), **labels.inputs(asked, asked.time)}
    if (network := links.network) is None:
        return inputs
    if labels.reads_embeddings and hasattr(network.network, "embed"):
        embeddings = list(network.embeddings(events, ends, asked.time).swapaxes(0, 1))
        if labels.kind == "edge":
            embeddings.append(embeddings[0] * embeddings[1])
        inputs.update(zip(EMBEDDINGS, embeddings, strict=False))
    elif events:
        network.advance(events)
    return inputs


def _neighbourhood(links: LinkScorer, features: np.ndarray, nodes: np.ndarray) -> Inputs:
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

    inputs = {}
    for steps, whose in enumerate(("partners", "partners' partners"), 1):
        means = mean_after(steps, nodes)
        inputs[whose] = normalize(means[:, :SKETCH_WIDTH]).numpy()
        inputs[f"{whose}' features"] = means[:, SKETCH_WIDTH:].numpy()
    return inputs


@cache
def _codes() -> np.ndarray:
    """Vectors of -1 and 1. A bit generator's raw output is the same in every NumPy release."""
    bits = np.random.PCG64(0).random_raw((SKETCH_CODES, SKETCH_WIDTH)) & 1
    return 2 * bits.astype(np.float32) - 1
