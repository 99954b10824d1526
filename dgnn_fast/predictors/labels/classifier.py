"""Turns named inputs into class probabilities, for streams and snapshots alike."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dgnn_fast.predictors.labels.context import PAUSE
from dgnn_fast.predictors.labels.perceptron import Perceptron
from dgnn_fast.predictors.labels.trees import Trees

# Arrays [n, columns] by the name of their part; `names.py` describes each.
Inputs = dict[str, np.ndarray]


def joined(inputs: Inputs, parts: list[str] | None) -> np.ndarray:
    return np.concatenate([inputs[part] for part in parts or inputs], axis=1, dtype=np.float32)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


@dataclass
class Blend:
    """A weighted sum of the logits of a perceptron and of trees, on some of the joined inputs."""

    columns: np.ndarray
    perceptron: Perceptron | None
    trees: Trees | None
    weights: np.ndarray  # Of the two, in that order.
    bias: np.ndarray  # For each class.
    recipe: dict[str, int]  # What validation chose, so that a refit needs no search.

    def logits(self, x: np.ndarray) -> np.ndarray:
        return self.bias + (self.weights[:, None, None] * self.member_logits(x)).sum(axis=0)

    def member_logits(self, x: np.ndarray) -> np.ndarray:
        """[2, n, classes]; zeros for a member that is left out."""
        read, logits = x.take(self.columns, axis=1), np.zeros((2, len(x), len(self.bias)))
        if self.perceptron:
            logits[0] = self.perceptron.logits(read)
        if self.trees:
            logits[1] = self.trees.logits(read, len(self.bias))
        return logits

    def effects(self, x: np.ndarray, contrast: np.ndarray) -> np.ndarray:
        read, effects = x.take(self.columns, axis=1), np.zeros(x.shape)
        for weight, member in zip(self.weights, (self.perceptron, self.trees), strict=True):
            if member:
                effects[:, self.columns] += weight * member.effects(read, contrast)
        return effects

    def state_dict(self) -> dict[str, Any]:
        perceptron = self.perceptron and dict(self.perceptron.state_dict())
        return {**vars(self), "perceptron": perceptron, "trees": self.trees and vars(self.trees)}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Blend:
        blend = cls(**state)
        blend.perceptron = state["perceptron"] and Perceptron.from_state_dict(state["perceptron"])
        blend.trees = state["trees"] and Trees(**state["trees"])
        return blend


@dataclass
class Classifier:
    """Answers with `fresh`, but with `ahead` after a pause that training has not seen.

    Such a pause means that events are missing from the state. `ahead` was trained on states that
    lack some, and reads nothing that ages.
    """

    parts: list[str] | None  # The inputs that it joins, or None for all.
    fresh: Blend
    ahead: Blend | None
    longest_pause: float
    decision_bias: np.ndarray

    def probabilities(self, inputs: Inputs) -> np.ndarray:
        x = joined(inputs, self.parts)
        logits = np.empty((len(x), len(self.decision_bias)))
        for blend, rows in self._routes(inputs):
            logits[rows] = blend.logits(x[rows])
        return np.exp(log_softmax(logits))

    def effects(self, inputs: Inputs, contrast: np.ndarray) -> np.ndarray:
        """How far each joined input moved `logits @ contrast` [n, classes] from its usual value."""
        x = joined(inputs, self.parts)
        effects = np.empty(x.shape)
        for blend, rows in self._routes(inputs):
            effects[rows] = blend.effects(x[rows], contrast[rows])
        return effects

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """A class for each row, by the cut that was chosen on validation."""
        return (probabilities * np.exp(self.decision_bias)).argmax(axis=1)

    def state_dict(self) -> dict[str, Any]:
        ahead = self.ahead and self.ahead.state_dict()
        return {**vars(self), "fresh": self.fresh.state_dict(), "ahead": ahead}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Classifier:
        blends: Any = {k: state[k] and Blend.from_state_dict(state[k]) for k in ("fresh", "ahead")}
        return cls(**state | blends)

    def _routes(self, inputs: Inputs) -> Iterator[tuple[Blend, np.ndarray | slice]]:
        if self.ahead is None or not (stale := inputs[PAUSE][:, 0] > self.longest_pause).any():
            yield self.fresh, slice(None)
            return
        yield self.ahead, stale
        if not stale.all():
            yield self.fresh, ~stale
