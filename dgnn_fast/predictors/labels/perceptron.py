"""The classifier's smooth member: a linear map, with or without a hidden layer."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgnn_fast.runtime.device import seeded

HIDDEN = 128
DROPOUT = 0.2
INPUT_LIMIT = 6.0
ROWS_PER_BLOCK = 1 << 12


class Perceptron(nn.Module):
    """A linear map plus, if `hidden`, a 2-layer MLP, on the first `dim` inputs. Runs on the CPU."""

    mean: Tensor
    scale: Tensor

    def __init__(self, dim: int, num_classes: int, hidden: int = HIDDEN) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("scale", torch.ones(dim))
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
    def from_state_dict(cls, state: dict[str, Any]) -> Perceptron:
        tensors = {name: torch.as_tensor(value) for name, value in state.items()}
        num_classes, dim = tensors["linear.weight"].shape
        with seeded():
            perceptron = cls(dim, num_classes, len(tensors.get("mlp.0.bias", ())))
        perceptron.load_state_dict(tensors)
        return perceptron.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits as if all classes were equally common."""
        return self._of_standardised(self._standardised(inputs))

    @torch.inference_mode()
    def logits(self, x: np.ndarray) -> np.ndarray:
        starts = range(0, len(x), ROWS_PER_BLOCK)
        blocks = [self.forward(self._read(x[at : at + ROWS_PER_BLOCK])).numpy() for at in starts]
        return np.concatenate(blocks, dtype=np.float64)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def effects(self, x: np.ndarray, contrast: np.ndarray) -> np.ndarray:
        """Each input's distance from its mean, times the slope of `logits @ contrast` halfway."""
        apart = self._standardised(self._read(x))
        halfway = (apart / 2).requires_grad_()
        outputs = self._of_standardised(halfway)
        (slope,) = torch.autograd.grad(outputs, halfway, torch.as_tensor(contrast).float())
        return np.pad((slope * apart).numpy(), ((0, 0), (0, x.shape[1] - len(self.mean))))

    def _read(self, x: np.ndarray) -> Tensor:
        return torch.from_numpy(x[:, : len(self.mean)])

    def _standardised(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.mean) / self.scale).clamp_(-INPUT_LIMIT, INPUT_LIMIT)

    def _of_standardised(self, x: Tensor) -> Tensor:
        return self.linear(x) if self.mlp is None else self.linear(x) + self.mlp(x)
