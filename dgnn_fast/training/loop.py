"""The one loop over epochs: best weights, early stopping, checkpoints and divergence."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import numpy as np
import torch

from dgnn_fast.errors import InputError
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.training.optimizer import FlatAdam


@dataclass
class Loop:
    """With `patience`, it stops after so many epochs with no gain, and keeps the best weights.

    Without, it runs every epoch and keeps the last, as a falling learning rate needs.
    """

    stage: str
    optimizer: FlatAdam
    hooks: Hooks
    epochs: int
    patience: int | None = None
    minimise: bool = False  # Whether the validation metric is a loss.
    to_beat: float | None = None  # An epoch that does no better than this is no gain.
    draws: bool = False  # Whether epochs go on drawing from torch's generator.
    carried: np.ndarray = field(default_factory=lambda: np.empty(0))  # Also checkpointed.

    curve: list[dict[str, Any]] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    patient_since: int = 0

    def run(self, train: Callable[[int], float], validate: Callable[[], float | None]) -> Loop:
        """`train(epoch)`, counted from 0, gives the loss. With no data, `validate` gives None."""
        optimizer, best = self.optimizer, self.optimizer.weights.clone()
        if saved := self.hooks.load_checkpoint(self.stage):
            optimizer.load_state_dict(saved["optimizer"])
            best.copy_(saved["best"])
            if self.draws:
                torch.set_rng_state(saved["random"])
            self.carried[:] = saved["carried"]
            self.curve, self.seconds, self.patient_since = saved["progress"]

        patience = self.patience or math.inf
        while len(self.curve) < self.epochs and len(self.curve) - self.patient_since < patience:
            epoch, started = len(self.curve) + 1, perf_counter()
            loss = train(epoch - 1)
            self.seconds.append(perf_counter() - started)
            if not math.isfinite(loss):
                raise InputError(f"training diverged in epoch {epoch}; lower --learning-rate")
            rate, metric = optimizer.learning_rate, validate()
            if metric is None or self.gains(metric):
                self.patient_since = epoch
            self.curve.append({"epoch": epoch, "loss": loss, "validation": metric, "rate": rate})
            if self.best_epoch == epoch:
                best.copy_(optimizer.weights)
            state = {"optimizer": optimizer.state_dict(), "best": best, "carried": self.carried}
            progress = self.curve, self.seconds, self.patient_since
            state |= {"random": torch.get_rng_state(), "progress": progress}
            self.hooks.save_checkpoint(self.stage, state)
            detail = f"loss {loss:.4f}" if metric is None else f"validation {metric:.4f}"
            self.hooks.progress(self.stage, epoch, self.epochs, detail)
        optimizer.weights.copy_(best)
        return self

    def gains(self, metric: float) -> bool:
        """Whether this would be better than every epoch so far, and than `to_beat`."""
        marks = [self.to_beat, *(point["validation"] for point in self.curve)]
        return all(self._better(metric, mark) for mark in marks if mark is not None)

    @property
    def best_epoch(self) -> int:
        """The epoch whose weights are kept, counted from 1."""
        if not self.patience or self.curve[-1]["validation"] is None:
            return len(self.curve)
        pick = min if self.minimise else max
        return pick(self.curve, key=lambda point: point["validation"])["epoch"]

    @property
    def best_metric(self) -> Any:
        return self.curve[self.best_epoch - 1]["validation"]

    def log(self, events: float) -> dict[str, Any]:
        """For a run's metrics, where an epoch covers this many events."""
        epochs = {"epochs": len(self.curve), "best_epoch": self.best_epoch, "curve": self.curve}
        return epochs | {"train_events_per_s": events / statistics.median(self.seconds)}

    def _better(self, metric: float, mark: float) -> bool:
        return metric < mark if self.minimise else metric > mark
