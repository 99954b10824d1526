"""Fits the history head to a stream."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from dgnn_fast.models.history_head import PROBABILITY, RANKING, HistoryHead
from dgnn_fast.nn import PairHistory
from dgnn_fast.nn.pair_history import DEFAULT_MAX_PAIRS
from dgnn_fast.ops.pair_history import TIME_SCALES
from dgnn_fast.tasks import distributed
from dgnn_fast.tasks.hooks import Hooks
from dgnn_fast.tasks.optimizer import FlatAdam
from dgnn_fast.tasks.settings import Settings
from dgnn_fast.tasks.stream.history_examples import ROWS, Examples, collect_examples
from dgnn_fast.tasks.stream.history_scorer import HistoryScorer, seeded_head
from dgnn_fast.tasks.stream.protocols import Protocol
from dgnn_fast.tasks.stream.scorer import Stream

STAGE = "history"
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
        num_nodes, time_scales=scales.tolist(), max_pairs=max_pairs, undirected=undirected
    )


def train_history(
    train: Stream,
    num_nodes: int,
    undirected: bool,
    settings: Settings,
    hooks: Hooks,
    protocol: Protocol | None,
) -> tuple[HistoryScorer, dict[str, Any]]:
    """A scorer, reset, and its log. `protocol` only gives the log its validation figures."""
    head = seeded_head(settings.seed)
    # The spare node stands for destinations that nobody has met.
    scorer = HistoryScorer(new_pair_history(train.time, num_nodes + 1, undirected, settings), head)
    if checkpoint := hooks.load_checkpoint(STAGE):
        head.load_state_dict(checkpoint["head"])
        return scorer, checkpoint["log"]

    epochs = min(settings.epochs or EPOCHS, EPOCHS)
    hooks.progress(STAGE, 0, epochs)
    rng = np.random.default_rng(settings.seed)
    examples = collect_examples(scorer, train, undirected, rng)
    sample = examples.features[:: -(-len(examples) // STANDARDIZING_EVENTS)]
    head.standardize_on(sample.flatten(0, 1))
    if protocol is not None:
        scorer.reset()
        seen = protocol.stream[: protocol.split.validation_end]
        held_out = torch.from_numpy(scorer.features(seen, protocol.validation_queries))
    scorer.reset()

    optimizer = FlatAdam(head.parameters(), PEAK_RATE, weight_decay=WEIGHT_DECAY)
    curve: list[dict[str, Any]] = []
    seconds = []
    for epoch in range(epochs):
        started = time.perf_counter()
        loss = _run_epoch(head, optimizer, examples, rng, settings, epoch, epochs)
        seconds.append(time.perf_counter() - started)
        figure, detail = None, f"loss {loss:.4f}"
        if protocol is not None:
            with torch.no_grad():
                logits = torch.cat([head(rows) for rows in held_out.flatten(0, 1).split(4096)])
            figure = protocol.validation_figure(logits[:, PROBABILITY].view(-1, 2).numpy())
            detail += f", validation AP {figure:.4f}"
        curve.append({"epoch": epoch + 1, "loss": loss, "validation": figure})
        hooks.progress(STAGE, epoch + 1, epochs, detail)

    rate = len(examples) / float(np.median(seconds))
    log = {"epochs": epochs, "best_epoch": epochs, "train_events_per_s": rate, "curve": curve}
    hooks.save_checkpoint(STAGE, {"head": dict(head.state_dict()), "log": log})
    return scorer, log


def _run_epoch(
    head: HistoryHead,
    optimizer: FlatAdam,
    examples: Examples,
    rng: np.random.Generator,
    settings: Settings,
    epoch: int,
    epochs: int,
) -> float:
    """One pass in random order, on a rate that rises and falls once over all epochs."""
    size = int(np.clip(len(examples) // LEAST_STEPS_PER_EPOCH // 16 * 16, 16, BATCH_EVENTS))
    peak = PEAK_RATE
    if settings.model == "history":  # Beside DGNN-MN, these two settings are DGNN-MN's.
        size, peak = settings.batch_size or size, settings.learning_rate or peak
    batches = torch.from_numpy(rng.permutation(len(examples))).split(size)
    total = torch.zeros(())
    for step, batch in enumerate(batches):
        done = (epoch + (step + 0.5) / len(batches)) / epochs
        optimizer.learning_rate = peak * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        loss = _summed_loss(head, examples, batch[distributed.share(len(batch))])
        optimizer.step(loss / size)
        total += loss.detach()
    return float(distributed.sum_across(total)) / len(examples)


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
