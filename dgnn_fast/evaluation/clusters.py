"""Clusters of embeddings, and metrics that describe embeddings."""

from __future__ import annotations

import warnings

import numpy as np

from dgnn_fast.errors import InputError

FULL_BATCH_NODES = 20_000


def cluster(vectors: np.ndarray, clusters: int, seed: int = 0) -> np.ndarray:
    """k-means on the vectors' directions. Cluster 0 is the largest."""
    from sklearn.cluster import KMeans, MiniBatchKMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import normalize

    if not 1 <= clusters <= len(vectors):
        raise InputError(f"--clusters must be from 1 to the {len(vectors):,} nodes, not {clusters}")
    if len(vectors) <= FULL_BATCH_NODES:
        method = KMeans(clusters, n_init=30 if len(vectors) < 2000 else 5, random_state=seed)
    else:
        method = MiniBatchKMeans(clusters, n_init=3, batch_size=4096, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # Equal vectors give fewer clusters.
        found = method.fit_predict(normalize(vectors))
    return np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]


def cluster_agreement(vectors: np.ndarray, labels: np.ndarray, seed: int = 0) -> float:
    """The NMI between the labels and as many clusters as they have classes."""
    from sklearn.metrics import normalized_mutual_info_score

    found = cluster(vectors, len(np.unique(labels)), seed)
    return float(normalized_mutual_info_score(labels, found))


def mean_cosine(vectors: np.ndarray) -> float | None:
    """Over all pairs of different unit vectors; near 1, the embeddings have collapsed."""
    if len(vectors) < 2:
        return None
    total, own = vectors.sum(axis=0, dtype=np.float64), np.einsum("ij,ij->i", vectors, vectors)
    return float((total @ total - own.sum(dtype=np.float64)) / len(vectors) / (len(vectors) - 1))
