"""From events to a trained, tested predictor that has seen them all."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.splits import split_by_time
from dgnn_fast.tasks.hooks import Hooks, PrefixedHooks
from dgnn_fast.tasks.settings import LABEL_TASKS, Settings
from dgnn_fast.tasks.stream.edgebank import EdgeBank
from dgnn_fast.tasks.stream.history_scorer import HistoryScorer
from dgnn_fast.tasks.stream.history_training import new_pair_history, train_history
from dgnn_fast.tasks.stream.labels import LabelModel, check_labels, fit_labels
from dgnn_fast.tasks.stream.network_scorer import NetworkScorer
from dgnn_fast.tasks.stream.network_training import train_network
from dgnn_fast.tasks.stream.pipeline_memory import check_memory
from dgnn_fast.tasks.stream.predictor import StreamPredictor
from dgnn_fast.tasks.stream.protocol_replay import Replay
from dgnn_fast.tasks.stream.protocols import BATCH, Protocol
from dgnn_fast.tasks.stream.scorer import Queries, Stream

Logs = dict[str, dict[str, Any]]


@dataclass
class StreamRun:
    predictor: StreamPredictor
    edge_encoder: FeatureEncoder
    node_encoder: FeatureEncoder | None
    labels: LabelModel | None
    metrics: dict[str, Any]


def train_stream(events: Events, settings: Settings, hooks: Hooks | None = None) -> StreamRun:
    """Train on the first part of `events`, choose on the second, and test on the third."""
    hooks, started = hooks or Hooks(), time.perf_counter()
    check_labels(events, settings)
    split = split_by_time(events.time, settings.validation, settings.test)
    edge_encoder = FeatureEncoder.fit(events.features[split.train])
    check_memory(len(events), events.num_nodes, edge_encoder.dim, settings)
    stream = Stream(events.src, events.dst, events.time, edge_encoder.view(events.features))
    protocol = Protocol(
        stream, events.num_nodes, settings, undirected=events.undirected, split=split
    )
    node_encoder = node_features = None
    if events.node_features is not None:
        node_encoder = FeatureEncoder.fit(events.node_features[np.flatnonzero(protocol.known)])
        node_features = node_encoder.transform(events.node_features)

    job = _Job(events, protocol, node_features, settings, hooks)
    predictor, logs = job.train()
    labels, test = job.fit_labels(predictor)
    seconds = time.perf_counter() - started
    baselines: dict[str, Any] = {}
    if labels is None:
        hooks.progress("test", 0, 1)
        test, baselines = evaluate_links(predictor, protocol, settings), job.baselines()
        hooks.progress("test", 1, 1)
    metrics = _metrics(logs, labels, test, baselines)

    if settings.refit:
        started = time.perf_counter()
        del predictor
        predictor, labels = job.refit(logs)
        seconds += time.perf_counter() - started
    metrics["train_seconds"] = seconds
    return StreamRun(predictor, edge_encoder, node_encoder, labels, metrics)


def evaluate_links(
    predictor: StreamPredictor, protocol: Protocol, settings: Settings
) -> dict[str, Any]:
    """The test figures of a run. Under `dyglib`, EdgeBank learns once a batch, as published."""
    published = settings.model == "edgebank" and protocol.name == "dyglib"
    return protocol.test(predictor, batch=BATCH if published else None)


@dataclass
class _Job:
    events: Events
    protocol: Protocol
    node_features: np.ndarray | None
    settings: Settings
    hooks: Hooks

    def train(self) -> tuple[StreamPredictor, Logs]:
        if self.settings.model == "edgebank":
            return StreamPredictor(self._edgebank(), None), {}
        history, logs = self._train_history(self.protocol.train, self.protocol)
        if self.settings.model == "history":
            return StreamPredictor(history, None), logs

        network, logs["dgnn-mn"] = self._train_network(
            self.protocol.train, history, self.settings, self._validation(history)
        )
        return StreamPredictor(history, network), logs

    def refit(self, logs: Logs) -> tuple[StreamPredictor, LabelModel | None]:
        """Train anew on every event, for as long as validation chose."""
        stream = self.protocol.stream
        hooks = PrefixedHooks(self.hooks, "refit-")
        job = replace(self, hooks=hooks, settings=replace(self.settings, test=0))
        history, network = job._train_history(stream, None)[0], None
        if "dgnn-mn" in logs:
            log = logs["dgnn-mn"]
            # A correction that was turned down still gives the embeddings of its best epoch.
            epochs = max(log["curve"], key=lambda point: point["validation"])["epoch"]
            settings = replace(self.settings, epochs=epochs)
            network = job._train_network(stream, history, settings, None)[0]
            if not log["best_epoch"]:
                for parameter in (network.network.scorer.weight, network.network.scorer.bias):
                    parameter.data.zero_()
        predictor = StreamPredictor(history, network)
        job.protocol = Protocol(stream, self.events.num_nodes, job.settings)
        labels = job.fit_labels(predictor)[0]
        if labels is None:
            predictor.reset()
            Replay(predictor, stream).feed(len(stream))
        return predictor, labels

    def fit_labels(self, predictor: StreamPredictor) -> tuple[LabelModel | None, dict[str, Any]]:
        if self.settings.task not in LABEL_TASKS:
            return None, {}
        given = self.events, self.protocol.stream, self.protocol, self.settings, self.hooks
        return fit_labels(predictor, *given, self.node_features)

    def baselines(self) -> dict[str, dict[str, Any]]:
        """EdgeBank with history as fresh as the model's and, under `dyglib`, as published."""
        if not self.settings.test:
            return {}
        lags: dict[str, int | None] = {"edgebank": None}
        if self.protocol.name == "dyglib":
            lags["edgebank_batched"] = BATCH
        edgebank, baselines = self._edgebank(), {}
        for name, batch in lags.items():
            figures = self.protocol.test(edgebank, batch=batch)
            baselines[name] = {key: v for key, v in figures.items() if isinstance(v, float)}
        return baselines

    def _edgebank(self) -> EdgeBank:
        events = self.events
        times = self.protocol.train.time
        edgebank = EdgeBank(
            new_pair_history(times, events.num_nodes, events.undirected, self.settings)
        )
        edgebank.choose_window(self.protocol)
        return edgebank

    def _train_history(
        self, train: Stream, protocol: Protocol | None
    ) -> tuple[HistoryScorer | None, Logs]:
        if self.settings.preset == "paper":
            return None, {}
        given = train, self.events.num_nodes, self.events.undirected, self.settings, self.hooks
        history, log = train_history(*given, protocol)
        return history, {"history": log}

    def _train_network(
        self,
        train: Stream,
        history: HistoryScorer | None,
        settings: Settings,
        validate: Callable[[NetworkScorer], float] | None,
    ) -> tuple[NetworkScorer, dict[str, Any]]:
        offsets = None if history is None else _logits_of(history, train)
        given = train, self.events.num_nodes, self.node_features, settings, self.hooks
        return train_network(*given, validate, offsets)

    def _validation(self, history: HistoryScorer | None) -> Callable[[NetworkScorer], float]:
        protocol = self.protocol
        if history is None:
            return protocol.validate
        queries = protocol.validation_queries
        offsets = _logits_of(history, protocol.stream)(queries)

        def validate(network: NetworkScorer) -> float:
            replay = Replay(network, protocol.stream, protocol.split.train_end)
            return protocol.validation_figure(offsets + replay.ask(queries))

        return validate


def _logits_of(history: HistoryScorer, stream: Stream) -> Callable[[Queries], np.ndarray]:
    """Answers queries about `stream`, and replays it whenever they go back in time."""
    replay = Replay(history, stream, seen=len(stream) + 1)

    def logits(queries: Queries) -> np.ndarray:
        if len(queries) and replay.seen > np.searchsorted(stream.time, queries.time[0]):
            history.reset()
            replay.seen = 0
        return replay.ask(queries)

    return logits


def _metrics(
    logs: Logs,
    labels: LabelModel | None,
    test: dict[str, Any],
    baselines: dict[str, Any],
) -> dict[str, Any]:
    last = logs.get("dgnn-mn") or logs.get("history") or {}
    curves = {stage: log["curve"] for stage, log in logs.items()}
    if labels is not None:
        curves["labels"] = labels.curve
    metrics = {
        "epochs": last.get("epochs", 0),
        "best_epoch": last.get("best_epoch", 0),
        "train_events_per_s": last.get("train_events_per_s"),
        "precision_recall": test.pop("precision_recall", None),
        "test": test,
        "baselines": baselines,
        "curves": curves,
    }
    if len(logs) == 2:
        metrics["correction_kept"] = logs["dgnn-mn"]["best_epoch"] > 0
    return metrics
