"""Trains the classifier's perceptron."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgnn_fast.predictors.labels.perceptron import HIDDEN, Perceptron
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.training.loop import Loop
from dgnn_fast.training.optimizer import FlatAdam

BATCH = 256
PATIENCE = 4
STEPS_PER_EPOCH = (40, 200)
LEARNING_RATE = 1e-2


class Labelled(NamedTuple):
    """float32 inputs [n, dim] and their classes."""

    x: np.ndarray
    y: np.ndarray


class Candidate(NamedTuple):
    """`ridge` shrinks all weights; `lasso` switches whole inputs off, as most are noise."""

    hidden: int
    ridge: float = 0
    lasso: float = 0

    def penalty(self, weight: Tensor) -> Tensor:
        per_input = weight.square().sum(0)
        return (self.ridge * per_input + self.lasso * (per_input + 1e-8).sqrt()).sum()


# A class with few examples needs the early ones.
CANDIDATES = (Candidate(0, ridge=0.1), *(Candidate(HIDDEN, lasso=x) for x in (1e-2, 2e-3, 1e-4)))


def train_perceptron(
    candidate: Candidate,
    train: Labelled,
    validation: Labelled | None,
    num_classes: int,
    epochs: int,
    stage: str,
    hooks: Hooks,
) -> tuple[Perceptron, Loop]:
    """On batches with all classes equally likely. Keeps the epoch of best balanced validation."""
    inputs, labels = torch.as_tensor(train.x), torch.as_tensor(train.y, dtype=torch.int64)
    perceptron = Perceptron(inputs.shape[1], num_classes, candidate.hidden)
    deviation, mean = torch.std_mean(inputs, dim=0)
    perceptron.mean.copy_(mean)
    perceptron.scale.copy_(torch.where(deviation > 1e-6, deviation, 1.0))
    optimizer = FlatAdam(perceptron.parameters(), LEARNING_RATE)
    weights = [p for p in perceptron.parameters() if p.dim() > 1]
    chance = (1 / labels.bincount().double())[labels].cumsum(0)
    steps = int(np.clip(len(labels) // BATCH, *STEPS_PER_EPOCH))

    def run_epoch(epoch: int) -> float:
        perceptron.train()
        optimizer.learning_rate = LEARNING_RATE / (1 + epoch / 4)
        total = 0.0
        for rows in torch.searchsorted(
            chance, torch.rand(steps, BATCH, dtype=torch.float64) * chance[-1]
        ):
            loss = cross_entropy(perceptron(inputs[rows]), labels[rows])
            optimizer.step(loss + sum(map(candidate.penalty, weights)), shared=False)
            total += loss.item()
        return total / steps

    def validate() -> float | None:
        if validation is None:
            return None
        truth = torch.as_tensor(validation.y, dtype=torch.int64)
        balance = 1 / truth.bincount(minlength=num_classes).clamp(min=1).double()
        logits = torch.as_tensor(perceptron.eval().logits(validation.x))
        return cross_entropy(logits, truth, balance).item()

    loop = Loop(stage, optimizer, hooks, epochs, PATIENCE, minimise=True, draws=True)
    loop.run(run_epoch, validate)
    return perceptron.eval(), loop
