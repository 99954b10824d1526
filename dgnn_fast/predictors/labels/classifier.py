"""The head that turns fixed inputs into class probabilities, for streams and snapshots alike."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.metrics import best_f1_threshold, label_metrics
from dgnn_fast.runtime.device import seeded
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.training.loop import EarlyStopping
from dgnn_fast.training.optimizer import FlatAdam

MAX_CLASSES = 256
HIDDEN = 128
BATCH = 256
EPOCHS = 30
PATIENCE = 4
STEPS_PER_EPOCH = (40, 200)
LEARNING_RATE = 1e-2
DROPOUT = 0.2
INPUT_LIMIT = 6.0
ROWS_PER_BLOCK = 1 << 15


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


def check_classes(labels: np.ndarray, num_classes: int) -> None:
    """Refuse training labels that no classifier can learn from."""
    if num_classes > MAX_CLASSES:
        raise InputError(
            f"the labels have {num_classes:,} classes and the limit is {MAX_CLASSES}; "
            "--label-threshold turns a number into two classes"
        )
    found = np.count_nonzero(np.bincount(labels[labels >= 0]))
    if found < 2:
        raise InputError(
            f"the training part has {'labels of one class only' if found else 'no label'}, and a "
            "classifier needs two classes; check --label, --label-threshold and --label-delay"
        )


def fit_classifier(
    inputs: np.ndarray,
    labels: np.ndarray,
    validation_inputs: np.ndarray,
    validation_labels: np.ndarray,
    num_classes: int,
    *,
    widths: Collection[int] = (),
    class_counts: np.ndarray | None = None,
    seed: int = 0,
    epochs: int | None = None,
    hooks: Hooks | None = None,
) -> tuple[Classifier, list[dict[str, float]]]:
    """Fit on float32 inputs [n, dim]; rows labelled -1 are left out.

    Keeps the candidate and the epoch of lowest class-balanced validation loss, and returns it with
    its curve. Where validation has under two of the training classes, training rows stand in.
    Each of `widths` tries only that many of the first inputs, as later ones may add just noise.
    `class_counts` are the true frequencies, if the rows are a sample that changed them.
    """
    check_classes(labels, num_classes)
    counts = class_counts
    if counts is None:
        counts = np.bincount(labels[labels >= 0], minlength=num_classes)
    judged = np.where(counts[validation_labels] > 0, validation_labels, -1)
    if len(np.unique(judged[judged >= 0])) < 2:
        validation_inputs, judged = inputs, labels
    x, validation_x = _labelled(inputs, labels), _labelled(validation_inputs, judged)
    y, validation_y = labels[labels >= 0].astype(np.int64), judged[judged >= 0].astype(np.int64)
    widths, fits = sorted({*widths} - {0}) or [x.shape[1]], []
    for width in widths:
        read = np.ascontiguousarray(x[:, :width])
        deviation, mean = torch.std_mean(torch.as_tensor(read), dim=0)
        with seeded(seed):
            for candidate in CANDIDATES:
                classifier = Classifier(width, num_classes, candidate.hidden)
                classifier.mean.copy_(mean)
                classifier.scale.copy_(torch.where(deviation > 1e-6, deviation, 1.0))
                rows = read, y, validation_x, validation_y
                curve = _train(classifier, candidate, *rows, epochs or EPOCHS)
                fits.append((min(point["validation"] for point in curve), classifier, curve))
                (hooks or Hooks()).progress("labels", len(fits), len(widths) * len(CANDIDATES))
    _, classifier, curve = min(fits, key=lambda fit: fit[0])

    classifier.log_prior.copy_(torch.as_tensor(np.log(np.maximum(counts, 1e-9) / counts.sum())))
    if num_classes == 2:
        logits = (classifier.logits(validation_x) + classifier.log_prior).numpy()
        classifier.decision_bias[0] = best_f1_threshold(validation_y, logits[:, 1] - logits[:, 0])
    return classifier, curve


def _labelled(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.asarray(inputs if (labels >= 0).all() else inputs[labels >= 0], dtype=np.float32)


def _train(
    classifier: Classifier,
    candidate: Candidate,
    x: np.ndarray,
    y: np.ndarray,
    validation_x: np.ndarray,
    validation_y: np.ndarray,
    epochs: int,
) -> list[dict[str, float]]:
    """Train on batches with all classes equally likely, and leave the best epoch's weights."""
    optimizer = FlatAdam(list(classifier.parameters()), LEARNING_RATE)
    weights = [p for p in classifier.parameters() if p.dim() > 1]
    inputs, labels, truth = map(torch.as_tensor, (x, y, validation_y))
    chance = (1 / labels.bincount().double())[labels].cumsum(0)
    balance = 1 / truth.bincount(minlength=len(classifier.log_prior)).clamp(min=1)
    steps = int(np.clip(len(y) // BATCH, *STEPS_PER_EPOCH))

    curve: list[dict[str, float]] = []
    stopping, best = EarlyStopping(PATIENCE), optimizer.weights.clone()
    for epoch in range(epochs):
        classifier.train()
        optimizer.learning_rate = LEARNING_RATE / (1 + epoch / 4)
        draws = torch.rand(steps, BATCH, dtype=torch.float64) * chance[-1]
        total = 0.0
        for rows in torch.searchsorted(chance, draws):
            loss = cross_entropy(classifier(inputs[rows]), labels[rows])
            optimizer.step(loss + sum(map(candidate.penalty, weights)), shared=False)
            total += loss.item()
        figure = cross_entropy(classifier.eval().logits(validation_x), truth, balance).item()
        curve.append({"epoch": epoch + 1, "loss": total / steps, "validation": figure})
        if stopping.improved(epoch, -figure):
            best.copy_(optimizer.weights)
        if stopping.exhausted:
            break
    optimizer.weights.copy_(best)
    return curve
