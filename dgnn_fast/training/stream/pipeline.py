"""From events to a trained, tested predictor that has seen them all."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.splits import split_by_time
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.evaluation.protocol import BATCH, Protocol
from dgnn_fast.evaluation.replay import Replay
from dgnn_fast.predictors.labels.stream import LabelModel, check_labels, fit_labels
from dgnn_fast.predictors.stream.edgebank import EdgeBank
from dgnn_fast.predictors.stream.history import HistoryScorer
from dgnn_fast.predictors.stream.network import NetworkScorer
from dgnn_fast.predictors.stream.predictor import StreamPredictor
from dgnn_fast.runtime.hooks import Hooks, PrefixedHooks
from dgnn_fast.settings import LABEL_TASKS, Settings
from dgnn_fast.training.stream.budget import check_memory
from dgnn_fast.training.stream.head import FEATURE_STAGE, new_pair_history, train_history
from dgnn_fast.training.stream.network import train_network
from dgnn_fast.training.stream.stage import STAGE as NETWORK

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
    # First, so that EdgeBank's history is gone before the model takes its memory.
    paused, baselines = time.perf_counter(), job.baselines()
    started += time.perf_counter() - paused
    predictor, logs = job.train()
    labels, test = job.fit_labels(predictor)
    seconds = time.perf_counter() - started
    if labels is None:
        hooks.progress("test", 0, 1)
        test = job.test_links(predictor)
        hooks.progress("test", 1, 1)
    kept = _kept(predictor, logs, settings)
    points = test.pop("precision_recall", None)
    metrics = {"test": test, "baselines": baselines, "precision_recall": points}
    metrics |= _summary(logs, labels) | kept

    if settings.refit:
        started = time.perf_counter()
        del predictor
        predictor, labels = job.refit(logs, kept)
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
        train, with_network = self.protocol.train, self.settings.model == "dgnn-mn"
        edge_features = with_network and train.features.shape[1] > 0
        history, logs = self._train_history(train, self.protocol, edge_features)
        network = None
        if with_network:
            network, logs[NETWORK] = self._train_network(train, history)
        return StreamPredictor(history, network), logs

    def refit(self, logs: Logs, kept: dict[str, bool]) -> tuple[StreamPredictor, LabelModel | None]:
        """Train anew on every event, with the parts and the epochs that validation chose."""
        stream, settings = self.protocol.stream, replace(self.settings, test=0)
        protocol = Protocol(stream, self.events.num_nodes, replace(settings, protocol="default"))
        hooks = PrefixedHooks(self.hooks, "refit-")
        job = replace(self, protocol=protocol, settings=settings, hooks=hooks)
        history, _ = job._train_history(stream, None, kept.get("edge_features_kept", False))
        network = None
        if NETWORK in logs:
            curve = logs[NETWORK]["curve"]
            best = max(curve, key=lambda point: point["validation"])
            rates = [point["rate"] for point in curve[: best["epoch"]]]
            network, _ = job._train_network(stream, history, rates)
            if kept.get("correction_kept") is False:
                network.silence()
        predictor = StreamPredictor(history, network)
        labels, _ = job.fit_labels(predictor)
        if labels is None:
            predictor.reset()
            Replay(predictor, stream).feed(len(stream))
        return predictor, labels

    def fit_labels(self, predictor: StreamPredictor) -> tuple[LabelModel | None, dict[str, Any]]:
        if self.settings.task not in LABEL_TASKS:
            return None, {}
        given = self.events, self.protocol.stream, self.protocol, self.settings, self.hooks
        return fit_labels(predictor, *given, self.node_features)

    def test_links(self, predictor: StreamPredictor) -> dict[str, Any]:
        """The predictor ends having seen every event."""
        scoring = predictor.for_links()
        if predictor.network and not scoring.network:
            Replay(predictor.network, self.protocol.stream).feed(len(self.protocol.stream))
        return evaluate_links(scoring, self.protocol, self.settings)

    def baselines(self) -> dict[str, dict[str, Any]]:
        """EdgeBank with history as fresh as the model's and, under `dyglib`, as published."""
        if not self.settings.test or self.settings.task in LABEL_TASKS:
            return {}
        self.hooks.progress("baselines", 0, 1)
        lags: dict[str, int | None] = {"edgebank": None}
        if self.protocol.name == "dyglib":
            lags["edgebank_batched"] = BATCH
        edgebank, baselines = self._edgebank(), {}
        for name, batch in lags.items():
            figures = self.protocol.test(edgebank, batch=batch)
            baselines[name] = {key: v for key, v in figures.items() if isinstance(v, float)}
        self.hooks.progress("baselines", 1, 1)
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
        self, train: Stream, protocol: Protocol | None, edge_features: bool
    ) -> tuple[HistoryScorer | None, Logs]:
        if self.settings.preset == "paper":
            return None, {}
        given = train, self.events.num_nodes, self.events.undirected, self.settings, self.hooks
        return train_history(*given, protocol, edge_features)

    def _train_network(
        self, train: Stream, history: HistoryScorer | None, rates: Sequence[float] = ()
    ) -> tuple[NetworkScorer, dict[str, Any]]:
        """With `rates`, it trains an epoch at each and is not validated."""
        settings = replace(self.settings, epochs=len(rates)) if rates else self.settings
        given = train, self.events.num_nodes, self.node_features, settings, self.hooks
        if history is not None and settings.task == "link":
            validate = _with_history(history, self.protocol) if not rates else None
            return train_network(*given, validate, _logits_of(history, train), rates)
        # Where embeddings are the aim they learn links whole, as a correction teaches them little.
        network, log = train_network(*given, None if rates else self.protocol.validate, None, rates)
        if history is not None:
            network.silence()
        return network, log


def _with_history(history: HistoryScorer, protocol: Protocol) -> Callable[[NetworkScorer], float]:
    """Validates a network as a correction to `history`."""
    queries = protocol.validation_queries
    offsets = _logits_of(history, protocol.stream)(queries)

    def validate(network: NetworkScorer) -> float:
        replay = Replay(network, protocol.stream, protocol.split.train_end)
        return protocol.validation_ap(offsets + replay.ask(queries))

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


def _kept(predictor: StreamPredictor, logs: Logs, settings: Settings) -> dict[str, bool]:
    """What validation made of the default model's optional parts."""
    kept = {}
    if predictor.history is not None and FEATURE_STAGE in logs:
        kept["edge_features_kept"] = predictor.history.profiles is not None
    if predictor.history is not None and NETWORK in logs and settings.task == "link":
        kept["correction_kept"] = logs[NETWORK]["best_epoch"] > 0
    return kept


def _summary(logs: Logs, labels: LabelModel | None) -> dict[str, Any]:
    last = list(logs.values())[-1] if logs else {"epochs": 0}
    curves = {stage: log["curve"] for stage, log in logs.items()}
    if labels is not None:
        curves["labels"] = labels.curve
    names = ("epochs", "best_epoch", "train_events_per_s")
    return {**{name: last.get(name) for name in names}, "curves": curves}
