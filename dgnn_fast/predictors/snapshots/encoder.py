"""A DEDGCN together with the inputs that it was made for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dgnn_fast.data.snapshots import Snapshot
from dgnn_fast.models.dedgcn import DEDGCN
from dgnn_fast.nn.evolving_gcn import Weights
from dgnn_fast.nn.graph_window import Graph, GraphWindow
from dgnn_fast.predictors.snapshots.inputs import NodeInputs
from dgnn_fast.runtime.device import seeded
from dgnn_fast.settings import Settings

WIDTH = 100
WINDOW = 5
NODES_PER_BLOCK = 1 << 14
# Whether the weights evolve, and the cell that evolves nodes.
UNITS = {
    "dedgcn": (True, "lstm"),
    "evolvegcn": (True, None),
    "gcn-gru": (False, "gru"),
    "gcn": (False, None),
}


class Encoder:
    """Embeds snapshots. Call `freeze` once the model's weights are final."""

    def __init__(self, inputs: NodeInputs, shape: dict[str, Any], device: torch.device) -> None:
        self.inputs, self.shape, self.device = inputs, shape, device
        self.model = DEDGCN(inputs.dim, literal=inputs.paper_variant, **shape).to(device)
        self._weights: Weights | None = None

    @classmethod
    def untrained(cls, inputs: NodeInputs, settings: Settings, device: torch.device) -> Encoder:
        evolve, predictor = UNITS[settings.model]
        shape = {
            "width": settings.width or WIDTH,
            "window": settings.window or WINDOW,
            "evolve": evolve,
            "predictor": predictor,
            "dropout": settings.dropout or 0.0,
        }
        with seeded(settings.seed):
            return cls(inputs, shape, device)

    @property
    def width(self) -> int:
        return self.shape["width"]

    @torch.no_grad()
    def freeze(self) -> Encoder:
        self._weights = self.model.eval().weights()
        return self

    def graph(self, snapshot: Snapshot) -> Graph:
        return self.inputs.graph(snapshot, self.device)

    def window(
        self, graphs: Sequence[Graph], nodes: np.ndarray, followed: int | None = None
    ) -> GraphWindow:
        """The model's window on `nodes`.

        Where there are too few graphs, the first stands in for those before it.
        """
        graphs = ([graphs[0]] * self.model.span + list(graphs))[-self.model.span :]
        return GraphWindow(graphs, nodes, self.inputs.isolated(nodes, self.device), followed)

    @torch.no_grad()
    def embed(self, snapshot: Snapshot) -> np.ndarray:
        """Unit vectors for the snapshot's active nodes."""
        window = GraphWindow([self.graph(snapshot)])
        return self.model.embed(window, self._weights)[0].cpu().numpy()

    @torch.no_grad()
    def embed_isolated(self, nodes: np.ndarray) -> np.ndarray:
        graph = Graph(self.inputs.isolated(nodes, self.device), np.empty((2, 0)))
        return self.model.embed(GraphWindow([graph]), self._weights)[0].cpu().numpy()

    @torch.no_grad()
    def normality(self, graphs: Sequence[Graph], nodes: np.ndarray) -> np.ndarray:
        """For each node, the cosine between its embedding in the last graph and its prediction."""
        cosines = []
        for block in np.array_split(nodes, -(-len(nodes) // NODES_PER_BLOCK)):
            z, predicted = self.model(self.window(graphs, block), self._weights)
            cosines.append((z * predicted).sum(dim=1))
        return torch.cat(cosines).cpu().numpy()

    def state_dict(self) -> dict[str, Any]:
        return {
            "inputs": self.inputs.state_dict(),
            "shape": self.shape,
            "weights": dict(self.model.state_dict()),
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], device: torch.device) -> Encoder:
        with seeded():
            encoder = cls(NodeInputs.from_state_dict(state["inputs"]), state["shape"], device)
        encoder.model.load_state_dict(state["weights"])
        return encoder.freeze()
