"""From events to a tested snapshot model: the encoder first, then heads on its frozen output."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.snapshots import Edges, Timeline
from dgnn_fast.data.splits import Split, split_by_node, split_by_time
from dgnn_fast.errors import InputError
from dgnn_fast.tasks.classifier import check_classes, fit_classifier
from dgnn_fast.tasks.device import choose_device
from dgnn_fast.tasks.hooks import Hooks
from dgnn_fast.tasks.label_targets import label_kind, labels_of, thin_common_classes
from dgnn_fast.tasks.settings import LABEL_TASKS, Settings
from dgnn_fast.tasks.snapshots.clusters import mean_cosine
from dgnn_fast.tasks.snapshots.encoder import WINDOW, Encoder
from dgnn_fast.tasks.snapshots.inputs import NodeInputs
from dgnn_fast.tasks.snapshots.labels import SnapshotLabels
from dgnn_fast.tasks.snapshots.link_ranking import Universe
from dgnn_fast.tasks.snapshots.link_training import LinkExamples
from dgnn_fast.tasks.snapshots.run import SnapshotRun
from dgnn_fast.tasks.snapshots.state import Period, SnapshotState, cut_periods
from dgnn_fast.tasks.snapshots.training import train_encoder

LEAST_SNAPSHOTS = 4
LABELLED_ROWS = 150_000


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
    hooks.note(
        f"{split.end:,} snapshots hold events: {sizes[0]:,} for training, {sizes[1]:,} for "
        f"validation and {sizes[2]:,} for the test."
    )
    job = _Job(events, timeline, periods, split, settings, hooks)
    run, log = job.fit(refit=False)
    seconds = time.perf_counter() - started
    untested = periods[split.test] if not (run.labels and run.labels.fixed) else []
    report = run.test(events, untested, hooks)
    if settings.refit:
        started = time.perf_counter()
        del run
        run = job.fit(refit=True, epochs=log["epochs"])[0]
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

    def fit(self, refit: bool, epochs: int | None = None) -> tuple[SnapshotRun, dict[str, Any]]:
        """A run that has seen up to the test. To refit, it trains on everything."""
        events, settings, split = self.events, self.settings, self.split
        train_end, end = (split.end,) * 2 if refit else (split.train_end, split.validation_end)
        targets = self._label_targets(refit) if settings.task in LABEL_TASKS else None
        snapshots = [period.snapshot for period in self.periods[:end]]
        rows = slice(0, self.periods[train_end - 1].rows.stop)
        inputs = NodeInputs.fit(events, snapshots[:train_end], rows, settings.preset == "paper")
        encoder = Encoder.untrained(inputs, settings, choose_device(settings.device))
        stage = "refit" if refit else "encoder"
        capped = replace(settings, epochs=epochs) if refit else settings
        if refit and settings.epochs is None and settings.patience is None:
            capped = settings  # The same number of steps, where an epoch now has more.
        log = train_encoder(encoder, snapshots, train_end, capped, self.hooks, stage)
        log["curves"] = {stage: log.pop("curve")}

        labels = SnapshotLabels.untrained(events, rows, settings, inputs) if targets else None
        timed = np.union1d(*targets) if targets and labels and not labels.fixed else None
        first_validation = end - (split.validation_end - split.train_end)
        examples = LinkExamples(
            snapshots, train_end, first_validation, Universe.of(events), settings
        )
        state, blocks = SnapshotState(encoder, self.timeline), []
        for index, period in enumerate(state.walk(self.periods[:end])):
            examples.collect(index, state.history)
            if labels and timed is not None:
                labels.observe(period, events.labels)
                blocks += labels.period_rows(state.history, events, period, timed)
            self.hooks.progress("history", index + 1, end)
        links, log["curves"]["links"] = examples.fit(encoder.width, self.hooks)
        del examples

        test_start = self.periods[end].start if end < split.end else None
        run = SnapshotRun(settings, state, links, labels, Universe.of(events), test_start)
        if labels and targets:
            if timed is None:
                run.take(self.periods[end:], None)
                parts = [labels.node_rows(run.embed(nodes), nodes) for nodes in targets]
            else:
                table = np.concatenate(blocks)
                parts = [table[np.searchsorted(timed, rows)] for rows in targets]
            log["curves"]["labels"] = self._fit_labels(labels, parts, targets)
        return run, log

    def _label_targets(self, refit: bool) -> tuple[np.ndarray, np.ndarray]:
        """The labelled nodes, or rows, for training and for validation."""
        settings, (labels, num_classes) = self.settings, labels_of(self.events, self.settings)
        if label_kind(self.events, settings) == "fixed":
            if settings.label_delay is not None:
                raise InputError("fixed node labels are never inputs; leave out --label-delay")
            shares = settings.validation, settings.test
            train, validation, test = split_by_node(labels, *shares, settings.seed)
        else:
            parts = self.split.train, self.split.validation, self.split.test
            train, validation, test = (self._known_rows(labels, part) for part in parts)
        if refit:  # The classifier is chosen on validation labels, so those stay apart.
            train = np.append(train, test)
        check_classes(labels[train], num_classes)
        rng = np.random.default_rng(settings.seed)
        validation = np.sort(rng.permutation(validation)[: LABELLED_ROWS // 3])
        self.class_counts = np.bincount(labels[train], minlength=num_classes)
        return thin_common_classes(train, labels[train], LABELLED_ROWS, rng), validation

    def _known_rows(self, labels: np.ndarray, part: slice) -> np.ndarray:
        """The rows of these periods whose labels are known when the next period starts."""
        bounds = [*(period.rows.start for period in self.periods), len(labels)]
        first = bounds[part.start]
        rows = first + np.flatnonzero(labels[first : bounds[part.stop]] >= 0)
        cut = self.periods[part.stop].start if part.stop < self.split.end else np.inf
        delay = self.events.clock.duration(self.settings.label_delay or 0)
        return rows[self.events.time[rows] + delay < cut]

    def _fit_labels(
        self, model: SnapshotLabels, parts: list[np.ndarray], targets: tuple[np.ndarray, np.ndarray]
    ) -> list[dict[str, float]]:
        labels, num_classes = labels_of(self.events, self.settings)
        model.classifier, curve = fit_classifier(
            parts[0],
            labels[targets[0]],
            parts[1],
            labels[targets[1]],
            num_classes,
            class_counts=self.class_counts,
            seed=self.settings.seed,
            epochs=self.settings.epochs,
            hooks=self.hooks,
        )
        return curve
