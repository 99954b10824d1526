"""The head that turns fixed inputs into class probabilities, for streams and snapshots alike."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgnn_fast.evaluation.metrics import label_metrics
from dgnn_fast.runtime.device import seeded

MAX_CLASSES = 256
HIDDEN = 128
DROPOUT = 0.2
INPUT_LIMIT = 6.0
ROWS_PER_BLOCK = 1 << 15


class Classifier(nn.Module):
    """A linear map plus, if `hidden`, a 2-layer MLP, on standardised inputs. Runs on the CPU."""

    mean: Tensor
    scale: Tensor
    log_prior: Tensor
    decision_bias: Tensor

    def __init__(self, dim: int, num_classes: int, hidden: int = HIDDEN) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("scale", torch.ones(dim))
        self.register_buffer("log_prior", torch.zeros(num_classes))
        self.register_buffer("decision_bias", torch.zeros(num_classes))
        self.linear = nn.Linear(dim, num_classes)
        nn.init.zeros_(self.linear.weight)
        self.mlp = None
        if hidden:
            self.mlp = nn.Sequential(
                nn.Linear(dim, hidden),
                nn.ReLU(),
                nn.Dropout(DROPOUT),
                nn.Linear(hidden, num_classes),
            )

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Classifier:
        tensors = {name: torch.as_tensor(value) for name, value in state.items()}
        num_classes, dim = tensors["linear.weight"].shape
        with seeded():
            classifier = cls(dim, num_classes, len(tensors.get("mlp.0.bias", ())))
        classifier.load_state_dict(tensors)
        return classifier.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits as if all classes were equally common."""
        x = ((inputs - self.mean) / self.scale).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        return self.linear(x) if self.mlp is None else self.linear(x) + self.mlp(x)

    @torch.no_grad()
    def logits(self, inputs: np.ndarray) -> Tensor:
        read = inputs[:, : len(self.mean)]
        blocks = torch.as_tensor(read, dtype=torch.float32).split(ROWS_PER_BLOCK)
        return torch.cat([self(block) for block in blocks])

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        """[n, classes], at the class frequencies of training."""
        return (self.logits(inputs).double() + self.log_prior).softmax(dim=1).numpy()

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """A class for each row. With two classes the cut is the one of best validation F1."""
        return (probabilities * self.decision_bias.double().exp().numpy()).argmax(axis=1)

    def metrics(self, labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
        return label_metrics(labels, probabilities, self.decide(probabilities))
