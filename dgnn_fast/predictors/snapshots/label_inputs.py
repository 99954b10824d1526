"""What the classifier is shown about an event: the snapshots before its own."""

import numpy as np

from dgnn_fast.data.snapshots import pair_keys
from dgnn_fast.data.stream import Stream
from dgnn_fast.predictors.labels.classifier import Inputs
from dgnn_fast.predictors.labels.model import LabelModel
from dgnn_fast.predictors.snapshots.history import History
from dgnn_fast.predictors.snapshots.inputs import NodeInputs


def event_inputs(
    labels: LabelModel, nodes: NodeInputs, history: History, asked: Stream, starts: np.ndarray
) -> Inputs:
    """`starts` has the time at which each event's snapshot starts."""
    src, dst = asked.src, asked.dst
    inputs = {"features": np.asarray(asked.features), **labels.inputs(asked, starts)}
    kind, embeddings = "source embedding", history.embeddings(src)
    if labels.kind == "edge":
        kind, embeddings = "joint embedding", embeddings * history.embeddings(dst)
    if not nodes.paper_variant:
        inputs |= {
            "source features": nodes.features_of(src),
            "destination features": nodes.features_of(dst),
            "source's snapshots": history.activity(src),
            "destination's snapshots": history.activity(dst),
            "pair's snapshots": history.pair_features(history.pair_rows(pair_keys(src, dst))),
            "embedding sum": embeddings.sum(1, keepdims=True),
        }
    return inputs | {kind: embeddings}
