"""From events to a tested snapshot model: the encoder first, then heads on its frozen output."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.snapshots import Edges, Timeline
from dgnn_fast.data.splits import Split, split_by_time
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.clusters import mean_cosine
from dgnn_fast.predictors.labels.classifier import check_classes
from dgnn_fast.predictors.labels.targets import label_parts, labels_of, thin_common_classes
from dgnn_fast.predictors.snapshots.encoder import WINDOW, Encoder
from dgnn_fast.predictors.snapshots.inputs import NodeInputs
from dgnn_fast.predictors.snapshots.labels import Labelled, SnapshotLabels
from dgnn_fast.predictors.snapshots.link_ranking import Universe
from dgnn_fast.predictors.snapshots.run import SnapshotRun
from dgnn_fast.predictors.snapshots.state import Period, SnapshotState, cut_periods
from dgnn_fast.runtime.device import choose_device
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.settings import LABEL_TASKS, Settings
from dgnn_fast.training.snapshots.budget import check_memory
from dgnn_fast.training.snapshots.encoder import train_encoder
from dgnn_fast.training.snapshots.links import LinkExamples

logger = logging.getLogger(__name__)

LEAST_SNAPSHOTS = 4
LABELLED_CELLS = 50_000_000
USUAL_COLUMNS = 330  # Of a row's inputs, features aside.


def train_snapshots(events: Events, settings: Settings, hooks: Hooks | None = None) -> SnapshotRun:
    """Train and test. The run that is returned has seen every event."""
    hooks, started = hooks or Hooks(), time.perf_counter()
    least = max((settings.window or WINDOW) + 1, LEAST_SNAPSHOTS)
    timeline = Timeline.choose(events, settings.every, least)
    periods = cut_periods(timeline, Edges.of(events), events.snapshot_times)
    split = split_by_time(np.arange(len(periods)), settings.validation, settings.test)
    if split.train_end < 2:
        raise InputError("training needs two snapshots; lower --validation, --test or --every")
    sizes = np.diff([0, split.train_end, split.validation_end, split.end]).tolist()
    logger.info(
        f"{split.end:,} snapshots hold events: {sizes[0]:,} for training, {sizes[1]:,} for "
        f"validation and {sizes[2]:,} for the test."
    )
    if events.features.names and settings.task not in LABEL_TASKS:
        logger.info("Snapshot models read edge features only for labels, so these are unused.")
    job = _Job(events, timeline, periods, split, settings, hooks)
    run, log = job.fit(refit=False, epochs=settings.epochs)
    seconds = time.perf_counter() - started
    untested = periods[split.test] if not (run.labels and run.labels.fixed) else []
    report = run.test(events, untested, hooks)
    if settings.refit:
        started = time.perf_counter()
        del run
        run = job.fit(refit=True, epochs=log["epochs"] if settings.patience else settings.epochs)[0]
        seconds += time.perf_counter() - started

    history = run.state.everything()
    active = np.flatnonzero(history.nodes["stamp"])
    run.metrics = {
        **log,
        **report,
        "train_seconds": seconds,
        "snapshots": dict(zip(("train", "validation", "test"), sizes, strict=True)),
        "mean_cosine": mean_cosine(run.embed(active[:: len(active) // 100_000 + 1])),
    }
    return run


@dataclass
class _Job:
    events: Events
    timeline: Timeline
    periods: list[Period]
    split: Split
    settings: Settings
    hooks: Hooks

    def fit(self, refit: bool, epochs: int | None) -> tuple[SnapshotRun, dict[str, Any]]:
        """A run that has seen up to the test. To refit, it trains on everything."""
        events, settings, split = self.events, self.settings, self.split
        train_end, end = (split.end,) * 2 if refit else (split.train_end, split.validation_end)
        targets = self._label_targets(refit) if settings.task in LABEL_TASKS else None
        snapshots = [period.snapshot for period in self.periods[:end]]
        rows = slice(0, self.periods[train_end - 1].rows.stop)
        inputs = NodeInputs.fit(events, snapshots[:train_end], rows, settings.preset == "paper")
        encoder = Encoder.untrained(inputs, settings, choose_device(settings.device))
        check_memory(events, [period.snapshot for period in self.periods], encoder)
        stage, capped = "refit" if refit else "encoder", replace(settings, epochs=epochs)
        log = train_encoder(encoder, snapshots, train_end, capped, self.hooks, stage)
        curves = log["curves"] = {stage: log.pop("curve")}

        universe, state = Universe.of(events), SnapshotState(encoder, self.timeline)
        first_validation = end - (split.validation_end - split.train_end)
        examples = LinkExamples(snapshots, train_end, first_validation, universe, settings)
        labels = SnapshotLabels.untrained(events, rows, settings, inputs) if targets else None
        blocks = []
        for index, period in enumerate(state.walk(self.periods[:end])):
            examples.collect(index, state.history)
            if labels and targets and not labels.fixed:
                labels.observe(period, events.labels)
                blocks += labels.period_rows(state.history, events, period, targets.both)
            self.hooks.progress("history", index + 1, end)
        links, curves["links"] = examples.fit(encoder.width, self.hooks)
        del examples

        test_start = self.periods[end].start if end < split.end else None
        run = SnapshotRun(settings, state, links, labels, universe, test_start)
        if labels and targets:
            if labels.fixed:
                run.take(self.periods[end:], None)
                blocks.append(labels.node_rows(run.embed(targets.both), targets.both))
            curves["labels"] = labels.fit(
                *targets.parts(np.concatenate(blocks)),
                class_counts=targets.class_counts,
                seed=settings.seed,
                epochs=settings.epochs,
                hooks=self.hooks,
            )
        return run, log

    def _label_targets(self, refit: bool) -> _Targets:
        settings, (labels, num_classes) = self.settings, labels_of(self.events, self.settings)
        later = self.periods[self.split.train_end], *self.periods[self.split.test][:1]
        bounds = [*(period.rows.start for period in later), len(self.events)]
        rows = Split(bounds[0], bounds[1], len(self.events))
        starts = np.array([period.start for period in later])
        train, validation, test = label_parts(self.events, settings, rows, starts)
        if refit:  # The classifier is chosen on validation labels, so those stay apart.
            train = np.append(train, test)
        check_classes(labels[train], num_classes)
        counts = np.bincount(labels[train], minlength=num_classes)
        rng = np.random.default_rng(settings.seed)
        tables = self.events.features, self.events.node_features
        room = LABELLED_CELLS // (USUAL_COLUMNS + sum(len(t.names) for t in tables if t))
        validation = rng.permutation(validation)[: room // 3]
        train = thin_common_classes(train, labels[train], room, rng)
        return _Targets(labels, train, validation, np.union1d(train, validation), counts)


@dataclass(frozen=True)
class _Targets:
    """The labelled nodes, or rows, that the classifier learns from."""

    labels: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    both: np.ndarray
    class_counts: np.ndarray

    def parts(self, inputs: np.ndarray) -> tuple[Labelled, Labelled]:
        """Training and validation, from the inputs of `both`."""
        train, validation = (
            (inputs[np.searchsorted(self.both, rows)], self.labels[rows])
            for rows in (self.train, self.validation)
        )
        return train, validation
