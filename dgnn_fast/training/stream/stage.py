"""Epochs of DGNN-MN with validation, early stopping and checkpoints."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
import torch

from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.replay import Replay
from dgnn_fast.predictors.stream.network import NetworkScorer
from dgnn_fast.runtime import ranks
from dgnn_fast.runtime.device import seeded
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.training.loop import EarlyStopping
from dgnn_fast.training.stream.epochs import Epochs

STAGE = "dgnn-mn"
SHORTFALL, SLOWDOWN = 0.01, 0.7

# For a seed: each event's negative, and another model's logits [n, 2] if there is one.
Examples = Callable[[int], tuple[np.ndarray, np.ndarray | None]]


@dataclass
class Stage:
    """Chooses weights by the state that they make themselves, as testing and live use will see it.

    Training leaves a state written by weights that were still moving. A memory then shows when it
    was written, and the network can learn to read that. The sign is gone once the weights are
    fixed: on Wikipedia, validation AP fell from 0.95 to 0.71. So a promising epoch is validated
    again after a replay, and if it falls short the weights move more slowly from then on.
    """

    scorer: NetworkScorer
    epochs: Epochs
    examples: Examples
    validate: Callable[[NetworkScorer], float] | None
    stopping: EarlyStopping
    hooks: Hooks
    seed: int
    curve: list[dict[str, Any]] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def run(self, max_epochs: int, rates: Sequence[float] = ()) -> None:
        """Leaves the network with its best epoch's weights."""
        optimizer = self.epochs.steps.optimizer
        best_weights, rate = optimizer.weights.clone(), optimizer.learning_rate
        if saved := self.hooks.load_checkpoint(STAGE):
            optimizer.load_state_dict(saved["optimizer"])
            best_weights.copy_(torch.as_tensor(saved["best_weights"]))
            self.stopping, rate = EarlyStopping(**saved["stopping"]), saved["rate"]
            self.curve, self.seconds = list(saved["curve"]), list(saved["seconds"])

        while len(self.curve) < max_epochs and not self.stopping.exhausted:
            epoch, best = len(self.curve) + 1, self._best()
            optimizer.learning_rate = rate = rates[epoch - 1] if rates else rate
            loss = self._train(epoch, max_epochs)
            figure, shortfall = self._validate()
            self.curve.append({"epoch": epoch, "loss": loss, "validation": figure, "rate": rate})
            if figure is None or best is None or figure > best:
                best_weights.copy_(optimizer.weights)
            gained = self.stopping.improved(epoch, epoch if figure is None else figure)
            if not gained and shortfall > SHORTFALL:
                rate *= SLOWDOWN
                self.stopping.excused = epoch - self.stopping.best_epoch
            state = {
                "optimizer": optimizer.state_dict(),
                "best_weights": best_weights,
                "rate": rate,
            }
            log = {"stopping": asdict(self.stopping), "curve": self.curve, "seconds": self.seconds}
            self.hooks.save_checkpoint(STAGE, {**state, **log})
        optimizer.weights.copy_(best_weights)

    def _best(self) -> float | None:
        metrics = (point["validation"] for point in self.curve)
        return max((figure for figure in metrics if figure is not None), default=None)

    def _train(self, epoch: int, max_epochs: int) -> float:
        # A seed for each epoch lets a resumed run repeat an unbroken one.
        seed = zlib.crc32(f"{self.seed} {epoch}".encode())
        count, best = len(self.epochs.stream), self._best()
        detail = f"epoch {epoch}" + ("" if best is None else f", best validation {best:.4f}")

        def report(done: int) -> None:
            self.hooks.progress(STAGE, (epoch - 1) * count + done, max_epochs * count, detail)

        started = perf_counter()
        examples = self.examples(seed)
        with seeded(seed, self.scorer.device):
            loss = self.epochs.run(*examples, report)
        self.seconds.append(perf_counter() - started)
        if not np.isfinite(loss):
            raise InputError(f"training diverged in epoch {epoch}; lower --learning-rate")
        return loss

    def _validate(self) -> tuple[float | None, float]:
        """The figure, and how far a replay left it below that of training's own state."""
        if self.validate is None:
            return None, 0
        self.scorer.take_over()
        self.scorer.advance(self.epochs.unobserved)
        carried = ranks.all_reduce_mean(self.validate(self.scorer))
        if self.stopping.best is not None and carried <= self.stopping.best:
            return carried, 0
        self.scorer.reset()
        Replay(self.scorer, self.epochs.stream).feed(len(self.epochs.stream))
        replayed = ranks.all_reduce_mean(self.validate(self.scorer))
        return replayed, carried - replayed
