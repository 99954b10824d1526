"""Training, validation and test parts: by time for events, by node for fixed labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dgnn_fast.errors import InputError

HELD_OUT_NODE_SHARE = 0.1


@dataclass(frozen=True)
class Split:
    """Row numbers at which the three parts of a time-ordered table end."""

    train_end: int
    validation_end: int
    end: int

    @property
    def train(self) -> slice:
        return slice(0, self.train_end)

    @property
    def validation(self) -> slice:
        return slice(self.train_end, self.validation_end)

    @property
    def test(self) -> slice:
        return slice(self.validation_end, self.end)


def split_by_time(time: np.ndarray, validation: float = 0.15, test: float = 0.15) -> Split:
    """Cut sorted times at their quantiles. Events at a cut go to the earlier part.

    Where a large tie would leave a part empty, the cut moves to the nearest change of time.
    """
    ends = np.append(np.flatnonzero(time[1:] != time[:-1]) + 1, len(time))
    parts = 3 if test > 0 else 2
    if len(ends) < parts:
        raise InputError(
            f"a split by time into {parts} parts needs {parts} distinct times, and the data has "
            f"{len(ends) if len(time) else 0}; check --time"
            + (", or pass --test 0" if len(ends) == 2 else "")
        )
    cuts = np.quantile(time, [1 - validation - test, 1 - test])
    first, second = np.searchsorted(ends, np.searchsorted(time, cuts, side="right"))
    first = min(first, len(ends) - parts)
    second = np.clip(second, first + 1, len(ends) - parts + 1)
    return Split(int(ends[first]), int(ends[second]), len(time))


def split_by_node(
    labels: np.ndarray, validation: float = 0.15, test: float = 0.15, seed: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nodes for training, validation and test, stratified; those labelled -1 are in none.

    Every class keeps at least one node in training.
    """
    rng = np.random.default_rng(seed)
    nodes = rng.permutation(np.flatnonzero(labels >= 0))
    nodes = nodes[np.argsort(labels[nodes], kind="stable")]
    _, starts, sizes = np.unique(labels[nodes], return_index=True, return_counts=True)
    rank = np.arange(len(nodes)) - np.repeat(starts, sizes)
    # A random offset for each class rounds its shares without bias, however small it is.
    place = (rank + np.repeat(rng.random(len(sizes)), sizes)) / np.repeat(sizes, sizes)
    part = np.digitize(place, [1 - validation - test, 1 - test])
    part[rank == 0] = 0
    return np.sort(nodes[part == 0]), np.sort(nodes[part == 1]), np.sort(nodes[part == 2])


def touched(num_nodes: int, *ends: np.ndarray) -> np.ndarray:
    """A mask of the nodes that occur in any of `ends`."""
    mask = np.zeros(num_nodes, dtype=bool)
    for nodes in ends:
        mask[nodes] = True
    return mask


def hold_out_nodes(
    src: np.ndarray, dst: np.ndarray, num_nodes: int, split: Split, rng: np.random.Generator
) -> np.ndarray:
    """The training rows left once a tenth of all nodes, drawn from those active later, is gone."""
    later = np.flatnonzero(touched(num_nodes, src[split.train_end :], dst[split.train_end :]))
    count = min(int(HELD_OUT_NODE_SHARE * touched(num_nodes, src, dst).sum()), len(later))
    held_out = touched(num_nodes, rng.choice(later, count, replace=False))
    rows = np.flatnonzero(~(held_out[src[split.train]] | held_out[dst[split.train]]))
    if not len(rows):
        raise InputError(
            "the dyglib protocol holds out a tenth of the nodes, and here they are in every "
            "training event; use --protocol default, or another --seed"
        )
    return rows
