"""The heads that score a pair of nodes for the next snapshot. They run on the CPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgnn_fast.data.snapshots import pair_ends
from dgnn_fast.ops import linear
from dgnn_fast.predictors.snapshots.history import NODE_DIM, PAIR_DIM, History
from dgnn_fast.runtime.device import seeded

HIDDEN = 32
FACTORS = 8
PAIRS_PER_BLOCK = 1 << 16


@dataclass(frozen=True)
class Pairs:
    """All that a head reads of some pairs."""

    embeddings: Tensor  # Of the nodes involved.
    activity: Tensor
    ends: Tensor  # [2, n] rows of those tables.
    met: Tensor  # The pairs that have met before,
    past: Tensor  # and their features.

    @classmethod
    def of(cls, history: History, keys: np.ndarray) -> Pairs:
        nodes, ends = np.unique(pair_ends(keys).ravel(), return_inverse=True)
        rows = history.pair_rows(keys)
        met = np.flatnonzero(rows >= 0)
        tables = history.embeddings(nodes), history.activity(nodes)
        parts = *tables, ends.reshape(2, -1), met, history.pair_features(rows[met])
        return cls(*map(torch.from_numpy, parts))

    def product(self) -> Tensor:
        """The Hadamard product of each pair's embeddings."""
        first, second = (self.embeddings.index_select(0, end) for end in self.ends)
        return first.mul_(second)


class LinkHead(nn.Module):
    """Logits of pairs, the same in both directions, and the level that makes them chances."""

    level: Tensor
    reads_pairs = False  # Whether a pair that has met differs from what `grid` gives.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("level", torch.zeros(()))

    def node_table(self, embeddings: Tensor, activity: Tensor) -> Tensor:
        """What `grid` needs of each node."""
        raise NotImplementedError

    def grid(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Logits between two node tables, as if no pair had met before."""
        raise NotImplementedError

    @torch.no_grad()
    def logits(self, history: History, keys: np.ndarray) -> np.ndarray:
        blocks = np.array_split(keys, len(keys) // PAIRS_PER_BLOCK + 1)
        return torch.cat([self(Pairs.of(history, block)) for block in blocks]).numpy()

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return torch.sigmoid(torch.from_numpy(logits).double() + self.level).numpy()

    @staticmethod
    def from_state_dict(state: dict[str, Any]) -> LinkHead:
        with seeded():
            if "gain" in state:
                head: LinkHead = CountsHead(len(state["gain"]))
            else:
                head = HadamardHead(state["hidden.weight"].shape[1])
        head.load_state_dict(state)
        return head


class HadamardHead(LinkHead):
    """The paper's: a 2-layer MLP on the product of the two embeddings."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = width**0.5
        self.hidden, self.output = nn.Linear(width, HIDDEN), nn.Linear(HIDDEN, 1, bias=False)

    def forward(self, pairs: Pairs) -> Tensor:
        return self.output(self.hidden(pairs.product() * self.scale).relu()).squeeze(1)

    def node_table(self, embeddings: Tensor, activity: Tensor) -> Tensor:
        return embeddings

    def grid(self, rows: Tensor, columns: Tensor) -> Tensor:
        # One hidden unit at a time: no product of a pair is ever formed.
        logits = torch.zeros(len(rows), len(columns))
        units = self.hidden.weight * self.scale, self.hidden.bias, self.output.weight[0].tolist()
        for weight, bias, output in zip(*units, strict=True):
            logits.add_(
                linear(rows * weight, columns, bias.repeat(len(columns)), relu=True), alpha=output
            )
        return logits


class CountsHead(LinkHead):
    """A bilinear form in embeddings and activity, plus an MLP for the pairs that have met.

    So all pairs of a snapshot cost one matrix product and a sparse correction.
    """

    reads_pairs = True

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(width))
        self.tower = nn.Sequential(
            nn.Linear(NODE_DIM, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1 + FACTORS)
        )
        self.signs = nn.Parameter(torch.tensor([0.3, -0.3]).repeat(FACTORS // 2))
        self.repeat = nn.Sequential(
            nn.Linear(PAIR_DIM + 2 * NODE_DIM + 1, 2 * HIDDEN), nn.ReLU(), nn.Linear(2 * HIDDEN, 1)
        )
        self.direct = nn.Linear(PAIR_DIM, 1)

    def forward(self, pairs: Pairs) -> Tensor:
        product, towers = pairs.product(), self.tower(pairs.activity)
        first, second = (towers.index_select(0, end) for end in pairs.ends)
        logits = product @ self.gain + first[:, 0] + second[:, 0]
        logits = logits + (first[:, 1:] * second[:, 1:]) @ self.signs

        first, second = (pairs.activity.index_select(0, end[pairs.met]) for end in pairs.ends)
        cosine = product.sum(dim=1, keepdim=True)[pairs.met]
        inputs = [pairs.past, first.minimum(second), first.maximum(second), cosine]
        correction = self.repeat(torch.cat(inputs, dim=1)) + self.direct(pairs.past)
        return logits.index_add(0, pairs.met, correction.squeeze(1))

    def node_table(self, embeddings: Tensor, activity: Tensor) -> Tensor:
        return torch.cat([self.tower(activity), embeddings], dim=1)

    def grid(self, rows: Tensor, columns: Tensor) -> Tensor:
        scaled = rows[:, 1:] * torch.cat([self.signs, self.gain])
        return torch.addmm(columns[:, 0], scaled, columns[:, 1:].T).add_(rows[:, :1])
