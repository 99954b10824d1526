"""Trains any `StreamModel` by gradient, with validation by replay."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dgnn_fast.data.batches import SeenDestinations
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.replay import Replay
from dgnn_fast.predictors.stream.blueprint import Blueprint
from dgnn_fast.predictors.stream.links import with_spare_nodes
from dgnn_fast.predictors.stream.network import NetworkScorer
from dgnn_fast.runtime import ranks
from dgnn_fast.runtime.device import choose_device, seeded
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings
from dgnn_fast.training.loop import Loop
from dgnn_fast.training.optimizer import FlatAdam
from dgnn_fast.training.stream.epochs import Epochs

# A correction must raise validation AP by this much, as a smaller gain is noise.
LEAST_GAIN = 0.001
SHORTFALL, SLOWDOWN = 0.01, 0.7

# For a seed: each event's negative, and another model's logits [n, 2] if there is one.
Examples = Callable[[int], tuple[np.ndarray, np.ndarray | None]]


def blueprint_for(train: Stream, node_features: np.ndarray | None, settings: Settings) -> Blueprint:
    node_dim = 0 if node_features is None else node_features.shape[1]
    span = float(train.time[-1] - train.time[0]) or 1.0
    return Blueprint.of(settings, train.features.shape[1], node_dim, span)


def new_network(
    train: Stream, num_nodes: int, node_features: np.ndarray | None, settings: Settings
) -> NetworkScorer:
    blueprint = blueprint_for(train, node_features, settings)
    with seeded(settings.seed):  # The last node takes a step's padding.
        network = blueprint.build(with_spare_nodes(num_nodes), node_features)
    if not network.feature_names and not any(
        parameter.requires_grad for parameter in network.parameters()
    ):
        raise InputError(f"{settings.model_name} has no parameter to train")
    if network.feature_names and settings.precision != "float32":
        raise InputError("--precision has no effect on this network; try --preset paper")
    device = choose_device(settings.device)
    if device.type == "cpu" and settings.precision != "float32":
        raise InputError(
            f"--precision {settings.precision} is for a GPU, and is slower on a CPU; leave it out"
        )
    batch_size = settings.batch_size or network.defaults["batch_size"]
    return NetworkScorer(network.to(device), blueprint, batch_size)


def new_epochs(scorer: NetworkScorer, train: Stream, settings: Settings) -> Epochs:
    network = scorer.network
    rate = settings.learning_rate or network.defaults["learning_rate"]
    shared = ranks.world_size() > 1 and network.share(ranks.rank(), ranks.world_size())
    optimizer = FlatAdam(network.parameters(), rate)
    return Epochs(network, optimizer, train, scorer.batch_size, settings.precision, shared)


def train_network(
    scorer: NetworkScorer,
    train: Stream,
    settings: Settings,
    hooks: Hooks,
    validate: Callable[[NetworkScorer], float] | None,
    offsets: Callable[[Queries], np.ndarray] | None = None,
    to_beat: float | None = None,
    rates: Sequence[float] = (),
) -> dict[str, Any]:
    """Leave the scorer reset, with the best weights, and give a log.

    `validate` gets a scorer that has seen `train`; without it, an epoch is run at each of `rates`.
    With `offsets`, another model's logits, the network learns a correction to them.
    """
    network, epochs = scorer.network, new_epochs(scorer, train, settings)
    if offsets:
        network.zero_output()
    examples, optimizer = _examples(epochs, settings, offsets), epochs.steps.optimizer
    most = len(rates) or settings.epochs or network.defaults["epochs"]
    patience = settings.patience or network.defaults["patience"]
    loop = Loop(settings.model_name, optimizer, hooks, most, patience, to_beat=to_beat)

    def run_epoch(epoch: int) -> float:
        if rates:
            optimizer.learning_rate = rates[epoch]
        # A seed for each epoch lets a resumed run repeat an unbroken one.
        seed = zlib.crc32(f"{settings.seed} {epoch + 1}".encode())
        with seeded(seed, scorer.device):
            return epochs.run(
                *examples(seed), lambda done: hooks.progress("epoch", done, len(train))
            )

    def validate_by_replay() -> float | None:
        """Chooses weights by the state that they make themselves, as live use will see it.

        Training leaves a state written by weights that were still moving, and a network can learn
        to lean on that. So a promising epoch is validated again after a replay, and if it then
        falls short the weights move more slowly.
        """
        if validate is None:
            return None
        scorer.take_over()
        scorer.advance(epochs.unobserved)
        carried = ranks.all_reduce_mean(validate(scorer))
        if not loop.gains(carried):
            return carried
        scorer.reset()
        Replay(scorer, train).feed(len(train))
        replayed = ranks.all_reduce_mean(validate(scorer))
        if not loop.gains(replayed) and carried - replayed > SHORTFALL:
            optimizer.learning_rate *= SLOWDOWN
            loop.patient_since = len(loop.curve) + 1
        return replayed

    loop.run(run_epoch, validate_by_replay)
    network.share(0, 1)
    scorer.reset()
    return loop.log(len(train))


def _examples(
    epochs: Epochs, settings: Settings, offsets: Callable[[Queries], np.ndarray] | None
) -> Examples:
    """Negatives are destinations seen so far or, beside history, all of training's, as its own."""
    train = epochs.stream
    ends = [len(train)] if settings.with_history else epochs.ends
    negatives = SeenDestinations(train, epochs.network.num_nodes, ends)
    if offsets is None:
        return lambda seed: (negatives.draw(np.random.default_rng(seed)), None)

    # The other model must replay the stream to score them, so they are drawn once.
    drawn = negatives.draw(np.random.default_rng(settings.seed))
    logits = offsets(Queries(train.src, np.column_stack((train.dst, drawn)), train.time))
    return lambda seed: (drawn, np.asarray(logits, np.float32))
