"""Trains DGNN-MN on a stream, with early stopping, for every task and device."""

import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from time import perf_counter
from typing import Any

import numpy as np
import torch

from dgnn_fast.errors import InputError
from dgnn_fast.tasks import distributed
from dgnn_fast.tasks.device import choose_device
from dgnn_fast.tasks.hooks import Hooks
from dgnn_fast.tasks.optimizer import FlatAdam
from dgnn_fast.tasks.settings import Settings
from dgnn_fast.tasks.stopping import EarlyStopping

from .network_batches import SeenDestinations
from .network_epochs import Epochs
from .network_scorer import NetworkScorer, build_network
from .scorer import Queries, Stream

STAGE = "dgnn-mn"
# A correction must raise validation AP by this much, as a smaller gain is noise.
LEAST_GAIN = 0.001


@dataclass(frozen=True)
class NetworkPreset:
    """The settings that a preset fixes, unless the user gives them."""

    learning_rate: float
    patience: int
    epochs: int
    batch_size: int = 200
    width: int = 100
    mails: int = 10
    neighbors: int = 10
    hops: int = 2
    decay: float = 1.0
    dropout: float = 0.1


PRESETS = {
    "paper": NetworkPreset(learning_rate=1e-4, patience=5, epochs=100),
    "default": NetworkPreset(learning_rate=1e-3, patience=2, epochs=30),
}


def network_preset(settings: Settings) -> NetworkPreset:
    chosen = {field.name: getattr(settings, field.name) for field in fields(NetworkPreset)}
    given = {name: value for name, value in chosen.items() if value is not None}
    return replace(PRESETS[settings.preset], **given)


def prepare_network(
    train: Stream,
    num_nodes: int,
    node_features: np.ndarray | None,
    settings: Settings,
    hooks: Hooks,
) -> tuple[NetworkScorer, Epochs]:
    """A new network, with what evaluates it and what trains it."""
    preset = network_preset(settings)
    span = float(train.time[-1] - train.time[0]) or 1.0
    shape = ("width", "mails", "neighbors", "hops", "decay", "dropout")
    config = {
        **{name: getattr(preset, name) for name in shape},
        "edge_dim": train.features.shape[1],
        "node_dim": 0 if node_features is None else node_features.shape[1],
        "memory": settings.memory,
        "positions": settings.positions,
        "time_scales": [span * 1e-6, span * 10],  # so that the unit of time cannot matter
    }
    network = build_network(config, num_nodes + 1)  # the last node takes a step's padding
    if network.node_features is not None and node_features is not None:
        network.node_features.initial[: len(node_features)] = torch.tensor(node_features)
    network.to(choose_device(settings.device))
    optimizer = FlatAdam(network.parameters(), preset.learning_rate)
    epochs = Epochs(network, optimizer, train, preset.batch_size, settings.precision, hooks)
    return NetworkScorer(network, config, preset.batch_size), epochs


def train_network(
    train: Stream,
    num_nodes: int,
    node_features: np.ndarray | None,
    settings: Settings,
    hooks: Hooks,
    validate: Callable[[NetworkScorer], float] | None,
    offsets: Callable[[Queries], np.ndarray] | None = None,
) -> tuple[NetworkScorer, dict[str, Any]]:
    """Give a reset scorer with the best weights, and a log.

    `validate` gets a scorer that has seen `train`; without it, every epoch is run and the last is
    kept. With `offsets`, another model's logits, the network learns a correction that starts at
    zero, and returns to zero if validation gains nothing by it.
    """
    device = choose_device(settings.device)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(settings.seed)
        training = _Training(train, num_nodes, node_features, settings, hooks, validate)
        training.run(offsets)
    training.scorer.reset()
    return training.scorer, {
        "epochs": len(training.curve),
        "best_epoch": training.stopping.best_epoch,
        "train_events_per_s": len(train) / statistics.median(training.seconds),
        "curve": training.curve,
    }


class _Training:
    def __init__(
        self,
        train: Stream,
        num_nodes: int,
        node_features: np.ndarray | None,
        settings: Settings,
        hooks: Hooks,
        validate: Callable[[NetworkScorer], float] | None,
    ) -> None:
        self.train, self.seed, self.hooks, self.validate = train, settings.seed, hooks, validate
        self.preset = network_preset(settings)
        self.scorer, self.epochs = prepare_network(train, num_nodes, node_features, settings, hooks)
        self.optimizer = self.epochs.steps.optimizer
        # The paper draws from the destinations seen so far, which teaches that a node with no past
        # is always a true partner. The default preset draws from all of the training part.
        ends = self.epochs.ends if settings.preset == "paper" else [len(train)]
        self.negatives = SeenDestinations(train, num_nodes, ends)
        self.stopping = EarlyStopping(self.preset.patience)
        self.best_weights = self.optimizer.weights.clone()
        self.curve: list[dict[str, Any]] = []
        self.seconds: list[float] = []

    def run(self, offsets: Callable[[Queries], np.ndarray] | None) -> None:
        head = self.scorer.network.scorer
        saved = self.hooks.load_checkpoint(STAGE)
        if saved:
            self._restore(saved)
        elif offsets:
            head.weight.data.zero_()
            if self.validate:  # A zero correction reads no state, so it needs no replay.
                self.stopping.improved(0, self._validate(self.train[:0]) + LEAST_GAIN)

        fixed = None
        while len(self.curve) < self.preset.epochs and not self.stopping.exhausted:
            if offsets and fixed is None:  # Once, since the other model must replay the stream.
                negatives = self._draw(0)
                candidates = np.column_stack((self.train.dst, negatives))
                logits = offsets(Queries(self.train.src, candidates, self.train.time))
                fixed = negatives, np.asarray(logits, np.float32)
            self._epoch(len(self.curve) + 1, fixed)
            self.hooks.save_checkpoint(STAGE, self._state())

        self.optimizer.weights.copy_(self.best_weights)
        if self.stopping.best_epoch == 0:  # The embeddings are still of use.
            head.weight.data.zero_()
            head.bias.data.zero_()

    def _draw(self, epoch: int) -> np.ndarray:
        return self.negatives.draw(np.random.default_rng([self.seed, epoch]))

    def _epoch(self, epoch: int, fixed: tuple[np.ndarray, np.ndarray] | None) -> None:
        # A seed for each epoch lets a resumed run repeat an unbroken one.
        torch.manual_seed(int(np.random.SeedSequence([self.seed, epoch]).generate_state(1)[0]))
        count, total = len(self.train), len(self.train) * self.preset.epochs
        past = [point["validation"] for point in self.curve if point["validation"] is not None]
        detail = f"epoch {epoch}" + (f", best validation {max(past):.4f}" if past else "")

        def report(done: int) -> None:
            self.hooks.progress(STAGE, (epoch - 1) * count + done, total, detail)

        started = perf_counter()
        loss = self.epochs.run(*(fixed or (self._draw(epoch), None)), report)
        self.seconds.append(perf_counter() - started)
        if not np.isfinite(loss):
            raise InputError(f"training diverged in epoch {epoch}; lower --learning-rate")

        figure = self._validate(self.epochs.unobserved) if self.validate else None
        self.stopping.improved(epoch, epoch if figure is None else figure)
        if figure is None or figure > max(past, default=-np.inf):
            self.best_weights.copy_(self.optimizer.weights)
        self.curve.append({"epoch": epoch, "loss": loss, "validation": figure})

    def _validate(self, unobserved: Stream) -> float:
        assert self.validate is not None
        self.scorer.take_over()
        self.scorer.advance(unobserved)
        figure = torch.tensor(self.validate(self.scorer), dtype=torch.float64)
        # Ranks on unlike processors may round differently, and must stop together.
        return float(distributed.sum_across(figure)) / distributed.world_size()

    def _state(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer.state_dict(),
            "best_weights": self.best_weights,
            "stopping": asdict(self.stopping),
            "curve": self.curve,
            "seconds": self.seconds,
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(saved["optimizer"])
        self.best_weights.copy_(torch.as_tensor(saved["best_weights"]))
        self.stopping = EarlyStopping(**saved["stopping"])
        self.curve, self.seconds = list(saved["curve"]), list(saved["seconds"])
