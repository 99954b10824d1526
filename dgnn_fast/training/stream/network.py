"""Trains DGNN-MN on a stream, with early stopping, for every task and device."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch

from dgnn_fast.data.batches import SeenDestinations
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.evaluation.scorer import with_spare_nodes
from dgnn_fast.models.dgnn_mn import Share
from dgnn_fast.predictors.stream.network import NetworkScorer, build_network
from dgnn_fast.runtime import ranks
from dgnn_fast.runtime.device import choose_device, seeded
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings
from dgnn_fast.training.loop import EarlyStopping
from dgnn_fast.training.optimizer import FlatAdam
from dgnn_fast.training.stream.epochs import Epochs
from dgnn_fast.training.stream.stage import Examples, Stage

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
    network = build_network(config, with_spare_nodes(num_nodes))  # The last takes a step's padding.
    if network.node_features is not None and node_features is not None:
        network.node_features.initial[: len(node_features)] = torch.tensor(node_features)
    network.to(choose_device(settings.device))
    network.share = Share(ranks.rank(), ranks.world_size())
    optimizer = FlatAdam(network.parameters(), preset.learning_rate)
    epochs = Epochs(network, optimizer, train, preset.batch_size, settings.precision)
    return NetworkScorer(network, config, preset.batch_size), epochs


def train_network(
    train: Stream,
    num_nodes: int,
    node_features: np.ndarray | None,
    settings: Settings,
    hooks: Hooks,
    validate: Callable[[NetworkScorer], float] | None,
    offsets: Callable[[Queries], np.ndarray] | None = None,
    rates: Sequence[float] = (),
) -> tuple[NetworkScorer, dict[str, Any]]:
    """Give a reset scorer with the best weights, and a log.

    `validate` gets a scorer that has seen `train`; without it, every epoch is run, at the learning
    `rates` if given, and the last is kept. With `offsets`, another model's logits, the network
    learns a correction that starts at zero, and returns to zero if validation gains nothing.
    """
    preset = network_preset(settings)
    with seeded(settings.seed):
        scorer, epochs = prepare_network(train, num_nodes, node_features, settings, hooks)
        stopping = EarlyStopping(preset.patience)
        if offsets:
            scorer.silence()
            if validate:  # A zero correction reads no state, so it needs no replay.
                stopping.improved(0, ranks.all_reduce_mean(validate(scorer)) + LEAST_GAIN)
        examples = _examples(epochs, settings, offsets)
        stage = Stage(scorer, epochs, examples, validate, stopping, hooks, settings.seed)
        stage.run(preset.epochs, rates)

    scorer.network.share = Share()
    if stage.stopping.best_epoch == 0:
        scorer.silence()
    scorer.reset()
    return scorer, {
        "epochs": len(stage.curve),
        "best_epoch": stage.stopping.best_epoch,
        "train_events_per_s": len(train) / statistics.median(stage.seconds),
        "curve": stage.curve,
    }


def _examples(
    epochs: Epochs, settings: Settings, offsets: Callable[[Queries], np.ndarray] | None
) -> Examples:
    """The paper draws from the destinations seen so far, and `default` from all in training."""
    train = epochs.stream
    ends = epochs.ends if settings.preset == "paper" else [len(train)]
    negatives = SeenDestinations(train, epochs.network.num_nodes, ends)
    if offsets is None:
        return lambda seed: (negatives.draw(np.random.default_rng(seed)), None)

    # The other model must replay the stream to score them, so they are drawn once.
    drawn = negatives.draw(np.random.default_rng(settings.seed))
    logits = offsets(Queries(train.src, np.column_stack((train.dst, drawn)), train.time))
    return lambda seed: (drawn, np.asarray(logits, np.float32))
