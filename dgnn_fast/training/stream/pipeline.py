"""From events to a trained, tested predictor that has seen them all."""

from __future__ import annotations

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.splits import split_by_time
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.evaluation.protocol import BATCH, Protocol
from dgnn_fast.evaluation.replay import Replay
from dgnn_fast.evaluation.trending import Trending
from dgnn_fast.models.history_head import HistoryHead
from dgnn_fast.predictors.base import TESTED, as_stream
from dgnn_fast.predictors.stream.history import History
from dgnn_fast.predictors.stream.links import CERTAIN, LinkScorer
from dgnn_fast.predictors.stream.network import NetworkScorer
from dgnn_fast.predictors.stream.predictor import StreamPredictor
from dgnn_fast.predictors.stream.profiles import EdgeProfiles, fit_projection
from dgnn_fast.runtime.hooks import Hooks, PrefixedHooks
from dgnn_fast.settings import LABEL_TASKS, Settings
from dgnn_fast.training.labels import LabelTask
from dgnn_fast.training.stream.budget import check_memory
from dgnn_fast.training.stream.collector import Collector
from dgnn_fast.training.stream.examples import Examples
from dgnn_fast.training.stream.head import (
    FEATURE_STAGE,
    STAGE,
    Logs,
    new_pair_history,
    refit_head,
    train_head,
)
from dgnn_fast.training.stream.network import LEAST_GAIN, blueprint_for, new_network, train_network

EDGEBANK_WINDOWS = (1.0, 0.15)  # Its two published memories, as shares of the events so far.


def train_stream(
    events: Events, settings: Settings, hooks: Hooks | None = None
) -> tuple[StreamPredictor, dict[str, Any]]:
    """Train on the first part of `events`, choose on the second, and test on the third."""
    hooks, started = hooks or Hooks(), time.perf_counter()
    job = _Job.of(events, settings, hooks)
    # First, so that EdgeBank's history is gone before the model takes its memory.
    paused, baselines = time.perf_counter(), job.baselines()
    started += time.perf_counter() - paused
    predictor, logs = job.train()
    curves = {stage: log["curve"] for stage, log in logs.items()}
    if job.task:
        curves["labels"] = job.task.fit(predictor, hooks, job.task.seen_before_test)
    seconds = time.perf_counter() - started
    test = job.test(predictor)

    last = list(logs.values())[-1] if logs else {"epochs": 0}
    points = test.pop("precision_recall", None)
    metrics = {"test": test, "baselines": baselines, "precision_recall": points, "curves": curves}
    metrics |= {name: last.get(name) for name in ("epochs", "best_epoch", "train_events_per_s")}
    if FEATURE_STAGE in logs and predictor.history:
        metrics["edge_features_kept"] = predictor.history.profiles is not None
    if (
        predictor.history
        and settings.task == "link"
        and len(logs.keys() & {STAGE, settings.model_name}) == 2
    ):
        metrics["correction_kept"] = predictor.network_scores

    if settings.refit:
        started = time.perf_counter()
        if job.examples:
            metrics[TESTED] = predictor.copy_of_weights()
            refit_head(predictor, job.examples, settings, PrefixedHooks(hooks, "refit-"))
        else:
            metrics[TESTED] = predictor.weights_only()
            predictor = job.refit(metrics, predictor)
        seconds += time.perf_counter() - started
    return predictor, metrics | {"train_seconds": seconds}


@dataclass
class _Job:
    events: Events
    settings: Settings
    hooks: Hooks
    protocol: Protocol
    task: LabelTask | None
    edge_encoder: FeatureEncoder
    node_encoder: FeatureEncoder | None
    node_features: np.ndarray | None
    scaled_to: Stream  # Sets the time scales and the projection of edge features.
    seen: int = 0  # How many events the predictor has taken in when `train` ends.
    # Where only a head is fitted, the test's replay gathers what its refit needs.
    examples: Examples | None = None
    collector: Collector | None = None

    @classmethod
    def of(
        cls, events: Events, settings: Settings, hooks: Hooks, tested: _Job | None = None
    ) -> _Job:
        """A refit keeps the encoders of the `tested` job, unless later events bring categories."""
        task, split = (
            _label_task(events, settings),
            split_by_time(events.time, settings.validation, settings.test),
        )
        edge_encoder = FeatureEncoder.fit(events.features[slice(None) if tested else split.train])
        if tested and edge_encoder.dim == tested.edge_encoder.dim:
            edge_encoder = tested.edge_encoder
        stream = as_stream(events, edge_encoder)
        protocol = Protocol(
            stream,
            events.num_nodes,
            settings,
            undirected=events.undirected,
            split=split,
            clock=events.clock,
        )
        node_encoder = node_features = None
        if tested:
            node_encoder, node_features = tested.node_encoder, tested.node_features
        elif events.node_features is not None:
            node_encoder = FeatureEncoder.fit(events.node_features[np.flatnonzero(protocol.known)])
            node_features = node_encoder.transform(events.node_features)
        blueprint = blueprint_for(stream, node_features, settings) if settings.network else None
        check_memory(len(events), events.num_nodes, edge_encoder.dim, settings, blueprint)
        scaled_to = (
            tested.scaled_to if tested and edge_encoder is tested.edge_encoder else protocol.train
        )
        return cls(
            events,
            settings,
            hooks,
            protocol,
            task,
            edge_encoder,
            node_encoder,
            node_features,
            scaled_to,
        )

    def train(
        self, chosen: dict[str, Any] | None = None, head: HistoryHead | None = None
    ) -> tuple[StreamPredictor, Logs]:
        """Given the metrics of a validated run, train on every event as that run `chosen`.

        With its `head`, go on from there.
        """
        events, settings, protocol = self.events, self.settings, self.protocol
        train = protocol.stream if chosen else protocol.train
        links, logs = LinkScorer(head=deepcopy(head)), Logs()
        if settings.model == "edgebank":
            links = self._edgebank()
        else:
            network = settings.network and new_network(
                self.scaled_to, events.num_nodes, self.node_features, settings
            )
            if network and network.network.feature_names:
                links.network, network = network, None
            if links.network or settings.with_history:
                logs = self._add_head(links, train, chosen, alone=not network)
            if network:
                self._add_network(links, network, logs, train, chosen)
        for_labels = np.empty((events.num_nodes, 0), np.float32)
        if self.task and self.node_features is not None:
            for_labels = np.array(self.node_features, np.float32)
        encoders: dict[str, Any] = {
            "edge_encoder": self.edge_encoder,
            "node_encoder": self.node_encoder,
        }
        return StreamPredictor(**vars(links) | encoders, node_features=for_labels), logs

    def test(self, predictor: StreamPredictor) -> dict[str, Any]:
        """The predictor ends having seen every event."""
        if self.task and predictor.labels:
            return predictor.labels.test(
                predictor, self.events, self.task.seen_before_test, self.settings
            )
        self.hooks.progress("test", 0, 1)
        if predictor.network and not predictor.network_scores:
            Replay(predictor.network, self.protocol.stream).feed(len(self.events))
        if self.seen:
            metrics = self.protocol.test(self.collector or predictor, seen=self.seen)
        else:
            metrics = predictor.test_links(self.protocol)
        self.hooks.progress("test", 1, 1)
        return metrics

    def refit(self, chosen: dict[str, Any], tested: StreamPredictor) -> StreamPredictor:
        """Train on every event, with the parts and the epochs that validation chose."""
        hooks, settings = PrefixedHooks(self.hooks, "refit-"), replace(self.settings, test=0)
        job = _Job.of(self.events, replace(settings, protocol="default"), hooks, self)
        # The tested weights cannot read a category that only the later events have.
        same_inputs = job.edge_encoder is self.edge_encoder
        predictor, _ = job.train(chosen, tested.head if same_inputs else None)
        if job.task:
            job.task.fit(predictor, hooks, len(self.events), tested.labels if same_inputs else None)
        else:
            predictor.extend(self.events[job.seen :])
        return predictor

    def baselines(self) -> dict[str, dict[str, Any]]:
        """Trending destinations, and EdgeBank: fresh and, under `dyglib`, also as published."""
        if not self.settings.test or self.task:
            return {}
        self.hooks.progress("baselines", 0, 1)
        protocol, edgebank = self.protocol, self._edgebank()
        baselines = {"edgebank": protocol.test(edgebank, seen=protocol.split.validation_end)}
        if protocol.name == "dyglib":
            baselines["edgebank_batched"] = protocol.test(edgebank, batch=BATCH)
        trending = Trending(protocol.stream)
        trending.choose_window(protocol)
        baselines["trending"] = protocol.test(trending)
        self.hooks.progress("baselines", 1, 1)
        return {
            name: {key: value for key, value in metrics.items() if isinstance(value, float)}
            for name, metrics in baselines.items()
        }

    def _edgebank(self) -> LinkScorer:
        """With the memory that does best on validation, which it has then seen."""
        events, protocol = self.events, self.protocol
        pairs = new_pair_history(
            protocol.train.time, events.num_nodes, events.undirected, self.settings
        )
        edgebank, seen = (
            LinkScorer(History(pairs)),
            protocol.stream[: protocol.split.validation_end],
        )
        shares = edgebank.recency(seen, protocol.validation_queries)
        edgebank.window = max(
            EDGEBANK_WINDOWS,
            key=lambda window: protocol.validation_ap(CERTAIN * (shares <= window)),
        )
        return edgebank

    def _add_head(
        self, links: LinkScorer, train: Stream, chosen: dict[str, Any] | None, alone: bool
    ) -> Logs:
        events, settings = self.events, self.settings
        pairs = new_pair_history(self.scaled_to.time, events.num_nodes, events.undirected, settings)
        if settings.with_history:
            links.history = History(pairs)
            has_features = settings.network is not None and train.features.shape[1] > 0
            if chosen.get("edge_features_kept") if chosen else has_features:
                projection = fit_projection(self.scaled_to)
                links.history.profiles = EdgeProfiles(
                    pairs.num_nodes, projection, events.undirected
                )
        protocol = None if chosen else self.protocol
        one_pass = alone and not chosen and self._refit_keeps_the_state()
        whole = self.protocol.stream if one_pass else train
        logs, examples, collector = train_head(
            links, pairs, train, whole, settings, self.hooks, protocol, events.undirected
        )
        if one_pass:
            self.examples, self.collector = examples, collector
        # Under dyglib the test sees the events that training held out.
        if protocol and protocol.name == "dyglib":
            links.reset()
        else:
            self.seen = protocol.split.validation_end if protocol else len(train)
        return logs

    def _refit_keeps_the_state(self) -> bool:
        """Whether a replay of every event would only build again what the test leaves."""
        if not self.settings.refit or self.task or self.protocol.name == "dyglib":
            return False
        return FeatureEncoder.fit(self.events.features[:]).dim == self.edge_encoder.dim

    def _add_network(
        self,
        links: LinkScorer,
        network: NetworkScorer,
        logs: Logs,
        train: Stream,
        chosen: dict[str, Any] | None,
    ) -> None:
        """Beside history it learns a correction. For embeddings it learns links whole, which
        teaches them more, and leaves the scores to history.
        """
        settings, protocol, stage = self.settings, self.protocol, self.settings.model_name
        corrects = links.history is not None and settings.task == "link"
        validate: Callable[[NetworkScorer], float] | None = protocol.validate
        rates, to_beat = [], None
        if chosen:
            validate = None
            rates = [point["rate"] for point in chosen["curves"][stage][: chosen["best_epoch"]]]
        elif corrects:
            offsets = _logits_of(links, protocol.stream)(protocol.validation_queries)
            to_beat = protocol.validation_ap(offsets) + LEAST_GAIN
            validate = lambda network: protocol.validate(network, offsets)  # noqa: E731
        logits = _logits_of(links, train) if corrects else None
        log = train_network(network, train, settings, self.hooks, validate, logits, to_beat, rates)
        links.reset()
        self.seen = 0
        links.network, logs[stage] = network, log
        if chosen and corrects:
            links.network_scores = chosen["correction_kept"]
        elif to_beat is not None:
            links.network_scores = log["curve"][log["best_epoch"] - 1]["validation"] > to_beat
        else:
            links.network_scores = links.history is None


def _label_task(events: Events, settings: Settings) -> LabelTask | None:
    if settings.task not in LABEL_TASKS:
        return None
    split = split_by_time(events.time, settings.validation, settings.test)
    starts = [
        events.time[row] for row in (split.train_end, split.validation_end) if row < split.end
    ]
    return LabelTask(events, settings, split, starts)


def _logits_of(history: LinkScorer, stream: Stream) -> Callable[[Queries], np.ndarray]:
    """Answers queries about `stream`, by a replay from its start."""

    def logits(queries: Queries) -> np.ndarray:
        history.reset()
        return Replay(history, stream).ask(queries)

    return logits
