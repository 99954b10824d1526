"""Fits the history head to a stream."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.protocol import Protocol
from dgnn_fast.evaluation.scorer import with_spare_nodes
from dgnn_fast.models.history_head import PROBABILITY, RANKING, HistoryHead
from dgnn_fast.nn import PairHistory
from dgnn_fast.nn.pair_history import DEFAULT_MAX_PAIRS
from dgnn_fast.ops.pair_history import TIME_SCALES
from dgnn_fast.predictors.stream.history import PAIRS_PER_PIECE, HistoryReader, HistoryScorer
from dgnn_fast.predictors.stream.profiles import EdgeProfiles, fit_projection
from dgnn_fast.runtime import ranks
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import Settings
from dgnn_fast.training.optimizer import FlatAdam
from dgnn_fast.training.stream.examples import ROWS, Examples, collect_examples

STAGE, FEATURE_STAGE = "history", "edge features"
LEAST_GAIN = 0.002  # In validation AP; less is within the noise between two trainings.
EPOCHS = 4
BATCH_EVENTS = 256
LEAST_STEPS_PER_EPOCH = 64  # A short stream gets smaller batches.
PEAK_RATE = 5e-3
WARM_UP = 0.15
WEIGHT_DECAY = 1.5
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


def train_history(
    train: Stream,
    num_nodes: int,
    undirected: bool,
    settings: Settings,
    hooks: Hooks,
    protocol: Protocol | None,
    edge_features: bool,
) -> tuple[HistoryScorer, dict[str, dict[str, Any]]]:
    """A scorer, reset, and the log of each head that was trained.

    With `edge_features` a head that also reads them is trained. It is kept if it gains on the
    validation part of `protocol`, or if there is no protocol.
    """
    pairs = new_pair_history(train.time, num_nodes, undirected, settings)
    scorers = {}
    if protocol or not edge_features:
        scorers[STAGE] = widest = HistoryScorer(pairs, seed=settings.seed)
    if edge_features:
        profiles = EdgeProfiles(pairs.num_nodes, fit_projection(train), undirected)
        scorers[FEATURE_STAGE] = widest = HistoryScorer(pairs, profiles, settings.seed)

    logs, lessons = {}, None
    for stage, scorer in scorers.items():
        if checkpoint := hooks.load_checkpoint(stage):
            scorer.head.load_state_dict(checkpoint["head"])
            logs[stage] = checkpoint["log"]
            continue
        hooks.progress(stage, 0, 1)
        lessons = lessons or _Lessons(widest, train, undirected, settings, protocol)
        logs[stage] = lessons.teach(scorer.head, partial(hooks.progress, stage))
        hooks.save_checkpoint(stage, {"head": dict(scorer.head.state_dict()), "log": logs[stage]})
    widest.reset()

    metrics = [log["curve"][-1]["validation"] for log in logs.values()]
    if len(metrics) == 2 and metrics[1] < metrics[0] + LEAST_GAIN:
        return scorers[STAGE], logs
    return widest, logs


class _Lessons:
    """Features for training and validation, worked out once. A narrower head reads the first."""

    def __init__(
        self,
        reader: HistoryReader,
        train: Stream,
        undirected: bool,
        settings: Settings,
        protocol: Protocol | None,
    ) -> None:
        self.settings, self.protocol = settings, protocol
        rng = np.random.default_rng(settings.seed)
        self.examples = collect_examples(reader, train, undirected, rng)
        if protocol is not None:
            reader.reset()
            seen = protocol.stream[: protocol.split.validation_end]
            held_out = reader.features(seen, protocol.validation_queries)
            self.held_out = torch.from_numpy(held_out).flatten(0, 1)

    def teach(self, head: HistoryHead, progress: Callable[[int, int, str], None]) -> dict[str, Any]:
        features = self.examples.features[..., : len(head.mean)]
        examples = replace(self.examples, features=features)
        head.standardize_on(features[:: -(-len(examples) // STANDARDIZING_EVENTS)].flatten(0, 1))
        optimizer = FlatAdam(head.parameters(), PEAK_RATE, weight_decay=WEIGHT_DECAY)
        epochs = min(self.settings.epochs or EPOCHS, EPOCHS)
        curve, seconds = [], []
        for epoch in range(epochs):
            started = time.perf_counter()
            loss = _run_epoch(head, optimizer, examples, self.settings, epoch, epochs)
            seconds.append(time.perf_counter() - started)
            if not np.isfinite(loss):
                raise InputError(f"training diverged in epoch {epoch + 1}; lower --learning-rate")
            figure = self._validate(head)
            curve.append({"epoch": epoch + 1, "loss": loss, "validation": figure})
            progress(epoch + 1, epochs, "" if figure is None else f"validation {figure:.4f}")
        rate = len(examples) / float(np.median(seconds))
        return {"epochs": epochs, "best_epoch": epochs, "train_events_per_s": rate, "curve": curve}

    @torch.no_grad()
    def _validate(self, head: HistoryHead) -> float | None:
        if self.protocol is None:
            return None
        pieces = self.held_out[:, : len(head.mean)].split(PAIRS_PER_PIECE)
        logits = torch.cat([head(piece)[:, PROBABILITY] for piece in pieces])
        return ranks.all_reduce_mean(self.protocol.validation_ap(logits.view(-1, 2).numpy()))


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
    if settings.model == "history":  # Beside DGNN-MN, these two settings are DGNN-MN's.
        size, peak = settings.batch_size or size, settings.learning_rate or peak
    order = np.random.default_rng([settings.seed, epoch, 1]).permutation(len(examples))
    batches = torch.from_numpy(order).split(size)
    total = torch.zeros(())
    for step, batch in enumerate(batches):
        done = (epoch + (step + 0.5) / len(batches)) / epochs
        optimizer.learning_rate = peak * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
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
