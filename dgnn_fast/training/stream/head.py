"""Fits the history head to a stream."""

from __future__ import annotations

from functools import partial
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
from dgnn_fast.training.stream.collector import Collector
from dgnn_fast.training.stream.examples import ROWS, Examples, collect_examples
from dgnn_fast.training.stream.step import graphed_observe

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
    whole: Stream,
    settings: Settings,
    hooks: Hooks,
    protocol: Protocol | None,
    undirected: bool,
) -> tuple[Logs, Examples, Collector]:
    """Train the head of `links`, or a new one, and return the log of each that was trained.

    `links` ends having seen `train` and any validation part. Once the collector has taken in the
    rest of `whole`, the examples are ready for `refit_head`.

    Edge profiles are dropped unless a head that reads them gains on that part of `protocol`.
    """
    history, start, dim, stage = (
        links.history,
        links.head,
        links.feature_dim,
        _stage(links, settings),
    )
    widths = {stage: dim}
    if history and history.profiles and protocol:
        widths = {stage: dim - history.profiles.dim, FEATURE_STAGE: dim}
    hooks.progress(stage, 0, 1)
    # Link scores are not what a label task is for.
    most = sampling.MAX_EVENTS // (4 if settings.task in LABEL_TASKS else 1)
    started, held_out = perf_counter(), None
    with graphed_observe(links.network):
        examples, collector = collect_examples(
            links, pairs, train, whole, undirected, settings.seed, most
        )
        seconds = perf_counter() - started
        if protocol:
            replay = Replay(FeatureReader(collector), protocol.stream, protocol.split.train_end)
            held_out = torch.from_numpy(replay.ask(protocol.validation_queries)).flatten(0, 1)
            replay.feed(protocol.split.validation_end)

    @torch.no_grad()
    def validate(head: HistoryHead) -> float | None:
        if protocol is None or held_out is None:
            return None
        pieces = held_out[:, : len(head.mean)].split(PAIRS_PER_PIECE)
        logits = torch.cat([head(piece)[:, PROBABILITY] for piece in pieces])
        return ranks.all_reduce_mean(protocol.validation_ap(logits.view(-1, 2).numpy()))

    logs, to_beat, rows = Logs(), None, examples.for_training
    for stage, width in widths.items():
        if (head := start) is None:
            with seeded(settings.seed):
                head = HistoryHead(width, WIDTH)
            sample = examples.features[: len(rows) : -(-len(rows) // STANDARDIZING_EVENTS)]
            head.standardize_on(sample[..., :width].flatten(0, 1))
        epochs = min(settings.epochs or EPOCHS, EPOCHS if start is None else MORE_EPOCHS)
        optimizer = FlatAdam(head.parameters(), PEAK_RATE, weight_decay=WEIGHT_DECAY)
        loop = Loop(stage, optimizer, hooks, epochs, settings.patience if links.network else None)
        run_epoch = partial(_run_epoch, head, optimizer, examples, rows, settings, epochs)
        logs[stage] = loop.run(run_epoch, partial(validate, head)).log(len(rows))
        if links.network:
            logs[stage]["train_events_per_s"] = len(train) / seconds
        if history and to_beat is not None and loop.best_metric < to_beat + LEAST_GAIN:
            history.profiles = None
        else:
            links.head, to_beat = head, loop.best_metric
    collector.head = links.head
    return logs, examples, collector


def refit_head(links: LinkScorer, examples: Examples, settings: Settings, hooks: Hooks) -> None:
    """Train the tested head on, with examples from the whole stream."""
    head = links.head
    assert head is not None
    optimizer = FlatAdam(head.parameters(), PEAK_RATE, weight_decay=WEIGHT_DECAY)
    rows = examples.for_refit
    run_epoch = partial(_run_epoch, head, optimizer, examples, rows, settings, MORE_EPOCHS)
    Loop(_stage(links, settings), optimizer, hooks, MORE_EPOCHS).run(run_epoch, lambda: None)


def _stage(links: LinkScorer, settings: Settings) -> str:
    return settings.model_name if links.network else STAGE


def _run_epoch(
    head: HistoryHead,
    optimizer: FlatAdam,
    examples: Examples,
    rows: np.ndarray,
    settings: Settings,
    epochs: int,
    epoch: int,
) -> float:
    """One pass in random order, on a rate that rises and falls once over all epochs."""
    size = int(np.clip(len(rows) // LEAST_STEPS_PER_EPOCH // 16 * 16, 16, BATCH_EVENTS))
    peak = PEAK_RATE
    if settings.model == "history":  # Beside a network, these two settings are its own.
        size, peak = settings.batch_size or size, settings.learning_rate or peak
    order = np.random.default_rng([settings.seed, epoch, 1]).permutation(rows)
    batches = torch.from_numpy(order).split(size)
    total = torch.zeros(())
    for step, batch in enumerate(batches):
        done = (epoch + (step + 0.5) / len(batches)) / epochs
        optimizer.learning_rate = np.interp(done, [0, WARM_UP, 1], [0, peak, 0])
        loss = _summed_loss(head, examples, batch[ranks.share(len(batch))])
        optimizer.step(loss / len(batches[0]))
        total += loss.detach()
    return float(ranks.all_reduce(total)) / len(rows)


def _summed_loss(head: HistoryHead, examples: Examples, batch: Tensor) -> Tensor:
    features, weights, corrections = (
        rows.index_select(0, batch)
        for rows in (examples.features, examples.weights, examples.corrections)
    )
    outputs = head(features.flatten(0, 1)[:, : len(head.mean)]).view(len(batch), ROWS, 2).unbind(2)
    truth = torch.zeros_like(weights)
    truth[:, 0] = 1
    likelihood = (outputs[RANKING] + corrections).log_softmax(1)[:, 0].sum()
    entropy = binary_cross_entropy_with_logits(
        outputs[PROBABILITY], truth, weights, reduction="sum"
    )
    return entropy - RANKING_WEIGHT * likelihood
