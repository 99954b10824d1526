"""From events to a tested snapshot model: the encoder first, then heads on its frozen output."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.snapshots import Edges, Timeline
from dgnn_fast.data.splits import Split, split_by_time
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.clusters import mean_cosine
from dgnn_fast.predictors.base import TESTED
from dgnn_fast.predictors.snapshots.encoder import WINDOW, Encoder
from dgnn_fast.predictors.snapshots.inputs import NodeInputs
from dgnn_fast.predictors.snapshots.link_ranking import Universe
from dgnn_fast.predictors.snapshots.predictor import SnapshotPredictor
from dgnn_fast.predictors.snapshots.state import Period, SnapshotState, cut_periods
from dgnn_fast.runtime.device import choose_device
from dgnn_fast.runtime.hooks import Hooks, PrefixedHooks
from dgnn_fast.settings import LABEL_TASKS, Settings
from dgnn_fast.training.labels import LabelTask
from dgnn_fast.training.snapshots.budget import check_memory
from dgnn_fast.training.snapshots.encoder import train_encoder
from dgnn_fast.training.snapshots.links import LinkExamples

logger = logging.getLogger(__name__)

LEAST_SNAPSHOTS = 4


def train_snapshots(
    events: Events, settings: Settings, hooks: Hooks | None = None
) -> tuple[SnapshotPredictor, dict[str, Any]]:
    """Train and test. The predictor has seen every event."""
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
    job = _Job(events, timeline, periods, split, settings)
    predictor, log, seen = job.fit(hooks, settings.epochs)
    seconds = time.perf_counter() - started
    report = predictor.test(events, seen, settings, hooks)
    if settings.refit:
        started, epochs = (
            time.perf_counter(),
            log["best_epoch"] if settings.patience else settings.epochs,
        )
        predictor.reset()
        report[TESTED] = predictor.state_dict()
        del predictor
        predictor = job.fit(PrefixedHooks(hooks, "refit-"), epochs, refit=True)[0]
        seconds += time.perf_counter() - started

    active = np.flatnonzero(predictor.state.everything().nodes["stamp"])
    return predictor, {
        **log,
        **report,
        "train_seconds": seconds,
        "snapshots": dict(zip(("train", "validation", "test"), sizes, strict=True)),
        "mean_cosine": mean_cosine(predictor.embed(active[:: len(active) // 100_000 + 1])),
    }


@dataclass
class _Job:
    events: Events
    timeline: Timeline
    periods: list[Period]
    split: Split
    settings: Settings

    def fit(
        self, hooks: Hooks, epochs: int | None, refit: bool = False
    ) -> tuple[SnapshotPredictor, dict[str, Any], int]:
        """A predictor, its log, and the events that it has seen. A refit trains on everything."""
        events, settings, split = self.events, self.settings, self.split
        train_end, end = (split.end,) * 2 if refit else (split.train_end, split.validation_end)
        task = self._label_task(refit) if settings.task in LABEL_TASKS else None
        snapshots = [period.snapshot for period in self.periods[:end]]
        rows = slice(0, self.periods[train_end - 1].rows.stop)
        inputs = NodeInputs.fit(events, snapshots[:train_end], rows, settings.preset == "paper")
        encoder = Encoder.untrained(inputs, settings, choose_device(settings.device))
        check_memory(events, [period.snapshot for period in self.periods], encoder)
        log = train_encoder(encoder, snapshots, train_end, replace(settings, epochs=epochs), hooks)
        curves = log["curves"] = {"encoder": log.pop("curve")}

        universe, state = Universe.of(events), SnapshotState(encoder, self.timeline)
        first_validation = end - (split.validation_end - split.train_end)
        examples = LinkExamples(snapshots, train_end, first_validation, universe, settings)
        for index, _ in enumerate(state.walk(self.periods[:end])):
            examples.collect(index, state.history)
            hooks.progress("history", index + 1, end)
        links, curves["links"] = examples.fit(encoder.width, hooks)
        del examples

        test_start = self.periods[end].start if end < split.end else None
        edge_encoder = FeatureEncoder.fit(events.features[rows])
        predictor = SnapshotPredictor(state, links, universe, edge_encoder, test_start)
        seen = self.periods[end - 1].rows.stop
        if task:
            seen = max(seen, task.seen_before_test)
            curves["labels"] = task.fit(predictor, hooks, seen)
        return predictor, log, seen

    def _label_task(self, refit: bool) -> LabelTask:
        later = self.periods[self.split.train_end], *self.periods[self.split.test][:1]
        bounds = [*(period.rows.start for period in later), len(self.events)]
        rows = Split(bounds[0], bounds[1], len(self.events))
        task = LabelTask(self.events, self.settings, rows, [period.start for period in later])
        if refit:  # The classifier is chosen on validation labels, so those stay apart.
            task.train = np.append(task.train, task.test)
        return task
