"""How a snapshot differs from the one before, with no model."""

from __future__ import annotations

import numpy as np

from dgnn_fast.data.snapshots import Snapshot, pair_ends


def compare(before: Snapshot, after: Snapshot) -> tuple[float, np.ndarray, np.ndarray]:
    """The Jaccard distance of the edge sets, the nodes that changed, and those that vanished.

    Changed nodes come by the edges they gained or lost times their own Jaccard distance, so that
    neither a steady hub nor a passing leaf leads. Vanished nodes come by their former degree.
    """
    keys, counts = np.unique(np.append(before.keys, after.keys), return_counts=True)
    nodes, ends = np.unique(pair_ends(keys).ravel(), return_inverse=True)
    changed = np.bincount(ends, np.tile(counts == 1, 2))
    order = np.argsort(-(changed**2) / np.bincount(ends), kind="stable")
    former = before.nodes[np.argsort(-before.degrees(), kind="stable")]
    vanished = former[~np.isin(former, after.nodes)]
    jaccard = float((counts == 1).sum() / max(len(counts), 1))
    return jaccard, nodes[order[: np.count_nonzero(changed)]], vanished
