"""Chooses and trains the classifier of a label task."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgnn_fast.evaluation.metrics import best_f1_threshold
from dgnn_fast.predictors.labels.classifier import HIDDEN, Classifier
from dgnn_fast.runtime.device import seeded
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.training.loop import Loop
from dgnn_fast.training.optimizer import FlatAdam

BATCH = 256
EPOCHS = 30
PATIENCE = 4
STEPS_PER_EPOCH = (40, 200)
LEARNING_RATE = 1e-2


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


def fit_classifier(
    x: np.ndarray,
    y: np.ndarray,
    validation_x: np.ndarray,
    validation_y: np.ndarray,
    num_classes: int,
    *,
    widths: Collection[int] = (),
    class_counts: np.ndarray | None = None,
    seed: int = 0,
    epochs: int | None = None,
    hooks: Hooks | None = None,
) -> tuple[Classifier, list[dict[str, float]]]:
    """Fit on float32 inputs [n, dim].

    Keeps the candidate and the epoch of lowest class-balanced validation loss, and returns it with
    its curve. Where validation has under two of the training classes, training rows stand in.
    Each of `widths` tries only that many of the first inputs, as later ones may add just noise.
    `class_counts` are the true frequencies, if the rows are a sample that changed them.
    """
    counts = np.bincount(y, minlength=num_classes) if class_counts is None else class_counts
    judged = counts[validation_y] > 0
    validation_x, validation_y = validation_x[judged], validation_y[judged]
    if len(np.unique(validation_y)) < 2:
        validation_x, validation_y = x, y
    fits: list[tuple[Loop, Classifier]] = []
    for width in sorted({*widths} - {0}) or [x.shape[1]]:
        inputs = torch.as_tensor(np.ascontiguousarray(x[:, :width]))
        deviation, mean = torch.std_mean(inputs, dim=0)
        with seeded(seed):
            for candidate in CANDIDATES:
                classifier = Classifier(width, num_classes, candidate.hidden)
                classifier.mean.copy_(mean)
                classifier.scale.copy_(torch.where(deviation > 1e-6, deviation, 1.0))
                optimizer = FlatAdam(classifier.parameters(), LEARNING_RATE)
                stage = f"classifier {len(fits) + 1}"
                loop = Loop(
                    stage,
                    optimizer,
                    hooks or Hooks(),
                    epochs or EPOCHS,
                    PATIENCE,
                    minimise=True,
                    draws=True,
                )
                _train(loop, classifier, candidate, inputs, y, validation_x, validation_y)
                fits.append((loop, classifier.eval()))
    loop, classifier = min(fits, key=lambda fit: fit[0].best_metric)

    classifier.log_prior.copy_(torch.as_tensor(np.log(np.maximum(counts, 1e-9) / counts.sum())))
    if num_classes == 2:
        logits = (classifier.logits(validation_x) + classifier.log_prior).numpy()
        classifier.decision_bias[0] = best_f1_threshold(validation_y, logits[:, 1] - logits[:, 0])
    return classifier, loop.curve


def _train(
    loop: Loop,
    classifier: Classifier,
    candidate: Candidate,
    inputs: Tensor,
    y: np.ndarray,
    validation_x: np.ndarray,
    validation_y: np.ndarray,
) -> None:
    """On batches with all classes equally likely."""
    weights = [p for p in classifier.parameters() if p.dim() > 1]
    labels, truth = (torch.as_tensor(part, dtype=torch.int64) for part in (y, validation_y))
    chance = (1 / labels.bincount().double())[labels].cumsum(0)
    balance = 1 / truth.bincount(minlength=len(classifier.log_prior)).clamp(min=1)
    steps = int(np.clip(len(y) // BATCH, *STEPS_PER_EPOCH))

    def train(epoch: int) -> float:
        classifier.train()
        loop.optimizer.learning_rate = LEARNING_RATE / (1 + epoch / 4)
        total = 0.0
        for rows in torch.searchsorted(
            chance, torch.rand(steps, BATCH, dtype=torch.float64) * chance[-1]
        ):
            loss = cross_entropy(classifier(inputs[rows]), labels[rows])
            loop.optimizer.step(loss + sum(map(candidate.penalty, weights)), shared=False)
            total += loss.item()
        return total / steps

    loop.run(
        train, lambda: cross_entropy(classifier.eval().logits(validation_x), truth, balance).item()
    )
