"""Chooses and trains a blend of a perceptron and boosted trees."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dgnn_fast.predictors.labels.classifier import Blend, log_softmax
from dgnn_fast.predictors.labels.perceptron import Perceptron
from dgnn_fast.predictors.labels.trees import Trees
from dgnn_fast.runtime.device import seeded
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.training.loop import Loop
from dgnn_fast.training.perceptron import CANDIDATES, Candidate, Labelled, train_perceptron
from dgnn_fast.training.trees import ROUNDS_PER_EPOCH, grow_trees

EPOCHS = 30
MOST_CLASSES_FOR_TREES = 32
LEAST_REFIT_ROUNDS = 70
# How hard the members' weights are held to a plain mean, in units of log-likelihood.
PULL_TO_MEAN = 10.0
LEAST_WEIGHT = 0.05

Curve = list[dict[str, float]]


@dataclass
class BlendTrainer:
    """Each of `widths` is a number of first inputs to try, as later ones may add just noise."""

    class_counts: np.ndarray  # The true frequencies, which a sample of the rows may have changed.
    usable: np.ndarray  # A mask of the inputs.
    widths: list[int]
    seed: int = 0
    epochs: int = EPOCHS
    hooks: Hooks = Hooks()  # noqa: RUF009 (it has no state)

    def search(
        self, train: Labelled, validation: Labelled, like: Blend | None = None
    ) -> tuple[Blend, Curve]:
        """Choose the inputs, the perceptron, the rounds and the weights on `validation`.

        With `like`, its inputs and its kind of perceptron are the only ones tried.
        """
        choices = [(w, c) for w in range(len(self.widths)) for c in range(len(CANDIDATES))]
        if like:
            choices = [(like.recipe["inputs"], like.recipe["candidate"])]
        varying = self._varying(train)
        fits: dict[tuple[int, int], tuple[Perceptron, Loop, np.ndarray]] = {}
        for inputs in dict.fromkeys(inputs for inputs, _ in choices):
            columns = varying[varying < self.widths[inputs]]
            if not len(columns) or (fits and self.widths[inputs] == self.widths[inputs - 1]):
                continue
            data = _only(columns, train), _only(columns, validation)
            with seeded(self.seed):
                for candidate in (candidate for tried, candidate in choices if tried == inputs):
                    stage = f"classifier {len(fits) + 1}"
                    fit = self._perceptron(CANDIDATES[candidate], *data, self.epochs, stage)
                    fits[inputs, candidate] = (*fit, columns)
        (inputs, candidate), (perceptron, loop, columns) = min(
            fits.items(), key=lambda fit: fit[1][1].best_metric
        )
        data = _only(columns, train), _only(columns, validation)
        trees = self._trees(*data, ROUNDS_PER_EPOCH * self.epochs)
        recipe = {"inputs": inputs, "candidate": candidate, "epochs": loop.best_epoch}
        recipe["rounds"] = len(trees.roots) if trees else 0
        return self._blend(columns, perceptron, trees, recipe, validation), loop.curve

    def repeat(self, train: Labelled, held_out: Labelled, like: Blend) -> Blend:
        """Train on more rows as validation chose for `like`.

        They may hold a pattern that validation lacked, so the trees get rounds enough to learn one,
        and the members are weighed anew.
        """
        recipe, varying = like.recipe, self._varying(train)
        columns = varying[varying < self.widths[recipe["inputs"]]]
        train, candidate = _only(columns, train), CANDIDATES[recipe["candidate"]]
        with seeded(self.seed):
            perceptron, _ = self._perceptron(candidate, train, None, recipe["epochs"], "classifier")
        trees = self._trees(train, None, max(recipe["rounds"], LEAST_REFIT_ROUNDS))
        return self._blend(columns, perceptron, trees, recipe, held_out)

    @property
    def _log_prior(self) -> np.ndarray:
        return np.log(np.maximum(self.class_counts, 1e-9) / self.class_counts.sum())

    def _varying(self, train: Labelled) -> np.ndarray:
        """The first input is always among them, so that there is one."""
        varies = self.usable & (train.x.max(axis=0) > train.x.min(axis=0))
        varies[0] |= not varies[: self.widths[0]].any()
        return np.flatnonzero(varies)

    def _blend(
        self,
        columns: np.ndarray,
        perceptron: Perceptron,
        trees: Trees | None,
        recipe: dict[str, int],
        validation: Labelled,
    ) -> Blend:
        blend = Blend(columns, perceptron, trees, np.ones(2), self._log_prior, recipe)
        blend.weights, shift = _weigh(blend, validation)
        blend.bias = blend.bias + shift
        blend.perceptron = perceptron if blend.weights[0] else None
        blend.trees = trees if blend.weights[1] else None
        return blend

    def _trees(self, train: Labelled, validation: Labelled | None, rounds: int) -> Trees | None:
        if np.count_nonzero(self.class_counts) > MOST_CLASSES_FOR_TREES:
            return None
        return grow_trees(train, validation, len(self.class_counts), rounds, self.seed, self.hooks)

    def _perceptron(
        self,
        candidate: Candidate,
        train: Labelled,
        validation: Labelled | None,
        epochs: int,
        stage: str,
    ) -> tuple[Perceptron, Loop]:
        classes = len(self.class_counts)
        return train_perceptron(candidate, train, validation, classes, epochs, stage, self.hooks)


def _only(columns: np.ndarray, rows: Labelled) -> Labelled:
    return Labelled(rows.x.take(columns, axis=1), rows.y)


def _weigh(blend: Blend, validation: Labelled) -> tuple[np.ndarray, np.ndarray]:
    """The members' weights and a shift of each class that give the likeliest validation labels."""
    from scipy.optimize import minimize

    log_prior = blend.bias
    logits, truth = blend.member_logits(validation.x), np.eye(len(log_prior))[validation.y]
    present = np.array([True, blend.trees is not None])
    while True:
        start = np.append(present / present.sum(), np.zeros(len(log_prior)))
        bounds = [(0, None if kept else 0) for kept in present] + [(None, None)] * len(log_prior)
        found = minimize(_loss, start, (start, logits, log_prior, truth), jac=True, bounds=bounds).x
        if not present.all() or found[:2].min() >= LEAST_WEIGHT:
            return found[:2], found[2:]
        present[found[:2].argmin()] = False


def _loss(
    point: np.ndarray, start: np.ndarray, logits: np.ndarray, prior: np.ndarray, truth: np.ndarray
) -> tuple[float, np.ndarray]:
    chances = log_softmax(np.tensordot(point[:2], logits, 1) + prior + point[2:])
    errors = np.exp(chances) - truth
    pull = np.where(np.arange(len(point)) < 2, PULL_TO_MEAN, 1) * (point - start)
    slope = np.append(np.tensordot(logits, errors, 2), errors.sum(axis=0))
    return pull @ (point - start) - (chances * truth).sum(), slope + 2 * pull
