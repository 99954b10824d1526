"""What the classifier is shown about an event: the snapshots before its own."""

import numpy as np

from dgnn_fast.data.snapshots import pair_keys
from dgnn_fast.data.stream import Stream
from dgnn_fast.predictors.labels.model import Inputs, LabelModel
from dgnn_fast.predictors.snapshots.history import History
from dgnn_fast.predictors.snapshots.inputs import NodeInputs


def event_inputs(labels: LabelModel, nodes: NodeInputs, history: History, asked: Stream) -> Inputs:
    """The times of `asked` are the starts of their snapshots."""
    src, dst = asked.src, asked.dst
    given, embeddings = [np.asarray(asked.features)], history.embeddings(src)
    if labels.earlier is not None:
        labels.earlier.grow(int(np.maximum(src, dst).max(initial=0)) + 1)
        given.append(labels.earlier.features(src, dst, asked.time))
    if labels.kind == "edge":
        embeddings *= history.embeddings(dst)
    if nodes.paper_variant:
        return [[*given, embeddings]]
    given += [nodes.features_of(src), nodes.features_of(dst)]
    pair = history.pair_features(history.pair_rows(pair_keys(src, dst)))
    counts = [history.activity(src), history.activity(dst), pair, embeddings.sum(1, keepdims=True)]
    return [given, counts, [embeddings]]
