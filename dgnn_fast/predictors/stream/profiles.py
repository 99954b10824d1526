"""Edge features as the history head sees them: what each node has lately sent and received."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from dgnn_fast.data.stream import Stream
from dgnn_fast.nn.state import NodeState
from dgnn_fast.ops import edge_profiles as ops
from dgnn_fast.runtime.device import seeded

MAX_DIM = 32  # Wider features are cut down to their principal components.
PROJECTION_VALUES = 1 << 22
LARGEST_VALUE = 100.0

Triple = tuple[Tensor, Tensor, Tensor]


class EdgeProfiles(NodeState):
    """As fresh as pair history, whose ops check the times of every call first."""

    exact = ("stamps",)
    profiles: Tensor
    stamps: Tensor
    projection: Tensor
    undirected: Tensor

    @torch.inference_mode(False)
    def __init__(self, num_nodes: int, projection: Tensor, undirected: bool = False) -> None:
        super().__init__(num_nodes)
        self.dim = ops.output_size(projection.shape[1])
        self.add_rows("profiles", 2, ops.row_size(projection.shape[1]), dtype=torch.float32)
        self.add_rows("stamps", 2, dtype=torch.float64, blank=-torch.inf)
        self.register_buffer("projection", projection)
        self.register_buffer("undirected", torch.tensor(undirected))

    def advance(self, events: Triple, features: Tensor, queries: Triple) -> Tensor:
        """Take in events with `features`, and give [n, candidates, dim] from before each query."""
        projected = (features @ self.projection).clamp_(-LARGEST_VALUE, LARGEST_VALUE)
        state = self.profiles, self.stamps
        return ops.edge_profiles_advance(
            *state, *events, projected, *queries, bool(self.undirected)
        )

    def delete_nodes(self, nodes: Tensor, time: float) -> None:
        ops.edge_profiles_delete(self.profiles, self.stamps, nodes, time)


def fit_projection(train: Stream) -> Tensor:
    """[features, at most MAX_DIM]."""
    dim = train.features.shape[1]
    if dim <= MAX_DIM:
        return torch.eye(dim)
    rows = np.arange(0, len(train), -(-len(train) * dim // PROJECTION_VALUES))
    sample = torch.tensor(np.asarray(train.features[rows]))
    with seeded():
        return torch.pca_lowrank(sample, min(MAX_DIM, len(sample)), niter=6)[2].contiguous()
