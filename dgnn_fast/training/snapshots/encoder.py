"""Trains DEDGCN and its baselines, on any device and any number of ranks."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from dgnn_fast.data.snapshots import Snapshot
from dgnn_fast.predictors.snapshots.encoder import Encoder
from dgnn_fast.runtime import ranks
from dgnn_fast.runtime.device import seeded
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings
from dgnn_fast.training.loop import Loop
from dgnn_fast.training.optimizer import FlatAdam
from dgnn_fast.training.snapshots.windows import Windows

LEARNING_RATE = 5e-3
WINDOWS_PER_STEP = 2
WINDOWS_PER_EPOCH = 256
STEPS = 96
VALIDATION_WINDOWS = 4


class Trainer:
    """Each epoch's randomness comes from the seed, the epoch and the window, and nothing else.

    So a resumed run, and a run on several ranks, repeat an unbroken run on one.
    """

    def __init__(
        self, encoder: Encoder, snapshots: list[Snapshot], train_end: int, settings: Settings
    ) -> None:
        self.model, self.device, self.seed = encoder.model, encoder.device, settings.seed
        self.windows = Windows(encoder, snapshots)
        self.train_end = train_end
        self.validation = np.arange(train_end, len(snapshots))[:VALIDATION_WINDOWS]
        self.batch_size = settings.batch_size or WINDOWS_PER_STEP
        self.steps = -(-min(train_end - 1, WINDOWS_PER_EPOCH) // self.batch_size)
        self.epochs = settings.epochs or -(-STEPS // self.steps)
        self.learning_rate = settings.learning_rate or LEARNING_RATE
        self.optimizer = FlatAdam(list(self.model.parameters()), self.learning_rate)

    def epoch(self, epoch: int) -> float:
        """Train once over the windows, and return the mean loss."""
        self.model.train()
        order = self.windows.shuffled(self.train_end, np.random.default_rng([self.seed, epoch]))
        order = order[:WINDOWS_PER_EPOCH]
        total = torch.zeros((), device=self.device)
        for step in range(self.steps):
            done = (epoch * self.steps + step) / (self.epochs * self.steps)
            self.optimizer.learning_rate = np.interp(done, [0.5, 1], [self.learning_rate, 0])
            batch = order[step * self.batch_size : (step + 1) * self.batch_size]
            loss = self._loss(batch[ranks.share(len(batch))], epoch + 1)
            self.optimizer.step(loss / len(batch) if loss.requires_grad else None)
            total += loss.detach()
        return ranks.all_reduce(total).item() / len(order)

    @torch.no_grad()
    def validate(self) -> float | None:
        """The loss on the first snapshots after training, with the same samples each time."""
        if not len(self.validation):
            return None
        self.model.eval()
        loss = self._loss(self.validation[ranks.share(len(self.validation))], 0)
        return ranks.all_reduce(loss).item() / len(self.validation)

    def _loss(self, indices: np.ndarray, stream: int) -> torch.Tensor:
        """The sum over these windows, which share one evolution of the weights."""
        weights, total = self.model.weights(), torch.zeros((), device=self.device)
        for index in indices.tolist():
            rng = np.random.default_rng([self.seed, stream, index])
            drops = self.model.training and self.model.gcn.dropout.p
            with seeded(int(rng.integers(1 << 62)), self.device) if drops else nullcontext():
                total = total + self.windows.loss(index, weights, rng)
        return total


def train_encoder(
    encoder: Encoder,
    snapshots: list[Snapshot],
    train_end: int,
    settings: Settings,
    hooks: Hooks,
) -> dict[str, Any]:
    """Train on `snapshots[:train_end]`, watch the loss on those after, and freeze the encoder."""
    trainer = Trainer(encoder, snapshots, train_end, settings)
    loop = Loop(
        "encoder", trainer.optimizer, hooks, trainer.epochs, settings.patience, minimise=True
    )
    loop.run(trainer.epoch, trainer.validate)
    encoder.freeze()
    events = np.mean([snapshot.count.sum() for snapshot in snapshots[1:train_end]])
    return loop.log(float(events) * min(train_end - 1, WINDOWS_PER_EPOCH))
