"""Fits the history head to a stream."""

from __future__ import annotations

from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from dgnn_fast.data.stream import Stream
from dgnn_fast.evaluation.protocol import Protocol
from dgnn_fast.evaluation.replay import Replay
from dgnn_fast.models.history_head import PROBABILITY, RANKING, HistoryHead
from dgnn_fast.nn import PairHistory
from dgnn_fast.nn.pair_history import DEFAULT_MAX_PAIRS
from dgnn_fast.ops.pair_history import TIME_SCALES
from dgnn_fast.predictors.stream.history import PAIRS_PER_PIECE
from dgnn_fast.predictors.stream.links import FeatureReader, LinkScorer, with_spare_nodes
from dgnn_fast.runtime import ranks
from dgnn_fast.runtime.device import seeded
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import LABEL_TASKS, Settings
from dgnn_fast.training.loop import Loop
from dgnn_fast.training.optimizer import FlatAdam
from dgnn_fast.training.stream import examples as sampling
from dgnn_fast.training.stream.examples import ROWS, Examples, collect_examples

Logs = dict[str, dict[str, Any]]

STAGE, FEATURE_STAGE = "history", "edge features"
LEAST_GAIN = 0.002  # In validation AP; less is within the noise between two trainings.

WIDTH = 96
EPOCHS, MORE_EPOCHS = 3, 1  # From the start, and from the weights that were tested.
BATCH_EVENTS = 256
LEAST_STEPS_PER_EPOCH = 64  # A short stream gets smaller batches.
PEAK_RATE = 5e-3
WARM_UP = 0.15
WEIGHT_DECAY = 0.5
RANKING_WEIGHT = 0.3
STANDARDIZING_EVENTS = 8192


def new_pair_history(
    times: np.ndarray, num_nodes: int, undirected: bool, settings: Settings
) -> PairHistory:
    """An empty history whose time scales suit a stream with these times."""
    steps = np.diff(times)
    # With few distinct times, a scale well under one step would only ever read zero.
    step = np.median(steps[steps > 0]) if steps.any() else 1.0
    span = times[-1] - times[0]
    scales = np.geomspace(max(span / 1e4, step / 2), max(span / 10, 4 * step), TIME_SCALES)
    max_pairs = settings.max_pairs or DEFAULT_MAX_PAIRS
    return PairHistory(
        with_spare_nodes(num_nodes),
        time_scales=scales.tolist(),
        max_pairs=max_pairs,
        undirected=undirected,
    )


def train_head(
    links: LinkScorer,
    pairs: PairHistory,
    train: Stream,
    settings: Settings,
    hooks: Hooks,
    protocol: Protocol | None,
    undirected: bool,
) -> Logs:
    """Train the head of `links`, or a new one, and return the log of each that was trained.

    `links` ends having seen `train` and any validation part.

    Edge profiles are dropped unless a head that reads them gains on that part of `protocol`.
    """
    reader, history, start = FeatureReader(links), links.history, links.head
    stage = settings.model_name if links.network else STAGE
    widths = {stage: reader.dim}
    if history and history.profiles and protocol:
        widths = {stage: reader.dim - history.profiles.dim, FEATURE_STAGE: reader.dim}
    hooks.progress(stage, 0, 1)
    # Link scores are not what a label task is for.
    most = sampling.MAX_EVENTS // (4 if settings.task in LABEL_TASKS else 1)
    rng, started = np.random.default_rng(settings.seed), perf_counter()
    examples = collect_examples(reader, pairs, train, undirected, rng, most)
    seconds, held_out = perf_counter() - started, None
    if protocol:
        replay = Replay(reader, protocol.stream, protocol.split.train_end)
        held_out = torch.from_numpy(replay.ask(protocol.validation_queries)).flatten(0, 1)
        replay.feed(protocol.split.validation_end)

    def fit(stage: str, width: int) -> tuple[HistoryHead, Loop]:
        """A head on the first `width` features."""
        read = replace(examples, features=examples.features[..., :width])
        epochs = min(settings.epochs or EPOCHS, EPOCHS if start is None else MORE_EPOCHS)
        if (head := start) is None:
            head = HistoryHead(width, WIDTH)
            sample = read.features[:: -(-len(read) // STANDARDIZING_EVENTS)]
            head.standardize_on(sample.flatten(0, 1))
        optimizer = FlatAdam(head.parameters(), PEAK_RATE, weight_decay=WEIGHT_DECAY)

        @torch.no_grad()
        def validate() -> float | None:
            if protocol is None or held_out is None:
                return None
            pieces = held_out[:, :width].split(PAIRS_PER_PIECE)
            logits = torch.cat([head(piece.float())[:, PROBABILITY] for piece in pieces])
            return ranks.all_reduce_mean(protocol.validation_ap(logits.view(-1, 2).numpy()))

        return head, Loop(
            stage, optimizer, hooks, epochs, settings.patience if links.network else None
        ).run(lambda epoch: _run_epoch(head, optimizer, read, settings, epoch, epochs), validate)

    logs, to_beat = Logs(), None
    for stage, width in widths.items():
        with seeded(settings.seed):
            head, loop = fit(stage, width)
        logs[stage] = loop.log(len(examples))
        if links.network:
            logs[stage]["train_events_per_s"] = len(train) / seconds
        if history and to_beat is not None and loop.best_metric < to_beat + LEAST_GAIN:
            history.profiles = None
        else:
            links.head, to_beat = head, loop.best_metric
    return logs


def _run_epoch(
    head: HistoryHead,
    optimizer: FlatAdam,
    examples: Examples,
    settings: Settings,
    epoch: int,
    epochs: int,
) -> float:
    """One pass in random order, on a rate that rises and falls once over all epochs."""
    size = int(np.clip(len(examples) // LEAST_STEPS_PER_EPOCH // 16 * 16, 16, BATCH_EVENTS))
    peak = PEAK_RATE
    if settings.model == "history":  # Beside a network, these two settings are its own.
        size, peak = settings.batch_size or size, settings.learning_rate or peak
    order = np.random.default_rng([settings.seed, epoch, 1]).permutation(len(examples))
    batches = torch.from_numpy(order).split(size)
    total = torch.zeros(())
    for step, batch in enumerate(batches):
        done = (epoch + (step + 0.5) / len(batches)) / epochs
        optimizer.learning_rate = np.interp(done, [0, WARM_UP, 1], [0, peak, 0])
        loss = _summed_loss(head, examples, batch[ranks.share(len(batch))])
        optimizer.step(loss / len(batches[0]))
        total += loss.detach()
    return float(ranks.all_reduce(total)) / len(examples)


def _summed_loss(head: HistoryHead, examples: Examples, batch: Tensor) -> Tensor:
    features, weights, corrections = (
        rows.index_select(0, batch)
        for rows in (examples.features, examples.weights, examples.corrections)
    )
    outputs = head(features.flatten(0, 1).float()).view(len(batch), ROWS, 2).unbind(2)
    truth = torch.zeros_like(weights)
    truth[:, 0] = 1
    likelihood = (outputs[RANKING] + corrections).log_softmax(1)[:, 0].sum()
    entropy = binary_cross_entropy_with_logits(
        outputs[PROBABILITY], truth, weights, reduction="sum"
    )
    return entropy - RANKING_WEIGHT * likelihood
