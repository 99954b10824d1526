"""The object that `fit` and `load` return."""

from __future__ import annotations

import copy
import os
import threading
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.ids import Side
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.clusters import cluster
from dgnn_fast.runs.store import Run, RunFolder
from dgnn_fast.runtime.device import choose_device
from dgnn_fast.serving import ingest, query
from dgnn_fast.serving.provenance import Provenance
from dgnn_fast.serving.schema import Schema
from dgnn_fast.serving.state import LiveState
from dgnn_fast.serving.update import Update, evaluate, update
from dgnn_fast.settings import LABEL_TASKS, Settings


class Model:
    """A trained model that answers in the user's own ids and times, and takes in new events.

    Each of `src`, `dst`, `t` and `nodes` is a scalar or a sequence. An answer for time t depends
    only on earlier events, and asking changes nothing. A call with a bad row raises a `ValueError`
    that names it and leaves the model as it was. Calls from several threads take turns.
    """

    def __init__(
        self, settings: Settings, metrics: dict[str, Any], provenance: Provenance, live: LiveState
    ) -> None:
        self.settings, self.metrics, self.provenance = settings, metrics, provenance
        self._live = live
        self._lock = threading.RLock()
        self._folders: dict[Path, RunFolder] = {}

    @classmethod
    def from_run(cls, run: Run, device: str = "auto", folder: RunFolder | None = None) -> Model:
        live = LiveState.from_state_dict(run.kind, run.state["live"], choose_device(device))
        model = cls(Settings(**run.settings), run.metrics, Provenance(**run.state["origin"]), live)
        if folder is not None:
            model._folders[folder.path] = folder
        return model

    def __repr__(self) -> str:
        size = f"{self.counts['events']:,} events, {len(self._live.schema.ids):,} nodes"
        return f"Model({self.settings.model}, task {self.settings.task}, {size})"

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return Model.from_run, (self._as_run(),)

    def __copy__(self) -> Model:
        return copy.deepcopy(self)  # Two models cannot share temporal state.

    def score(self, src: Any, dst: Any, t: Any) -> np.ndarray:
        """The probability [n] that each pair meets at `t`, as against a random destination."""
        with self._lock:
            return query.score(self._live, (src, dst, t))

    def observe(
        self,
        src: Any,
        dst: Any,
        t: Any,
        features: Any = None,
        *,
        labels: Any = None,
        weights: Any = None,
        late: str = "error",
        max_gap: Any = None,
    ) -> int:
        """Take in events, in any order within the call, and return how many were taken.

        `features` are raw: rows, a mapping of columns or a DataFrame. `late` is "error", "skip"
        or "clamp", for times before the newest. `max_gap` allows a longer pause than usual.
        """
        with self._lock:
            given = src, dst, t
            return ingest.observe(self._live, given, features, labels, weights, late, max_gap)

    def recommend(
        self,
        src: Any,
        t: Any = None,
        k: int = 10,
        *,
        exclude_seen: bool = False,
        exact: bool = False,
    ) -> Any:
        """The `k` likeliest destinations as (node, score), best first; a list for each of many.

        `exclude_seen` leaves out those that `src` has sent to. Among very many destinations only
        a shortlist is ranked, unless `exact`.
        """
        with self._lock:
            t = self.now if t is None else t
            answers = query.recommend(self._live, src, t, k, exclude_seen, exact)
        return answers[0] if len(answers) == 1 and np.ndim(src) == np.ndim(t) == 0 else answers

    def embed(self, nodes: Any = None, *, side: Any = None) -> np.ndarray:
        """float32 [n, width] after all events so far; by default for `self.nodes` or a `side`."""
        with self._lock:
            return self._live.engine.embed(self._embedded(nodes, side))

    def cluster(self, clusters: int, *, side: Any = None, seed: int = 0) -> np.ndarray:
        """A cluster number for each of `self.nodes`, by k-means on the embeddings."""
        return cluster(self.embed(side=side), clusters, seed)

    def classify(
        self, src: Any, dst: Any = None, t: Any = None, features: Any = None
    ) -> np.ndarray:
        """Probabilities [n, classes], in the order of `self.classes`."""
        self.check_labelled()
        with self._lock:
            if dst is None and not self._live.engine.fixed_labels:
                raise InputError("this run's labels belong to events; give dst as well")
            given = src, dst, self.now if t is None else t
            return query.classify(self._live, given, features)

    def classify_events(self, events: Events) -> np.ndarray:
        """`classify` for the result of `read`, each event from what the model has seen so far."""
        self.check_labelled()
        with self._lock:
            return query.classify_events(self._live, events)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The class for each row of `classify`; between two, by the cut of best validation F1."""
        self.check_labelled()
        return np.array(self.classes, dtype=object)[self._live.engine.decide(probabilities)]

    def update_nodes(
        self, nodes: Any, features: Any, t: Any = None, *, side: Side | None = None
    ) -> None:
        """A node event: these nodes have new raw features after `t`, by default the newest time."""
        with self._lock:
            ingest.update_nodes(self._live, nodes, features, t, self.schema.side(side))

    def delete_edges(self, src: Any, dst: Any, t: Any = None) -> None:
        """Forget that these pairs have met, up to `t`."""
        with self._lock:
            ingest.delete_edges(self._live, src, dst, t)

    def delete_nodes(self, nodes: Any, t: Any = None, *, side: Side | None = None) -> None:
        """Forget these nodes' links up to `t`, and stop recommending them."""
        with self._lock:
            ingest.delete_nodes(self._live, nodes, t, self.schema.side(side))

    def rewind(self, t: Any) -> None:
        """Accept times from `t` on again, after a wrong one was observed. No event is undone."""
        with self._lock:
            ingest.rewind(self._live, t)

    def read(self, data: Any, **options: Any) -> Events:
        """Read later input as the training data was read, in this model's node numbers."""
        with self._lock:
            return self._live.schema.read(data, **options)

    def update(
        self,
        data: Any,
        *,
        late: str = "error",
        max_gap: Any = None,
        rewind: bool = False,
        **options: Any,
    ) -> Update:
        """Take in a file or a frame, less the rows that the model has verifiably seen."""
        with self._lock:
            return update(self._live, self.read(data, **options), late, max_gap, rewind)

    def evaluate(self, data: Any, *, protocol: str | None = None, **options: Any) -> dict[str, Any]:
        """Test figures on the training data or on newer events. The model stays as it is."""
        return self._evaluate(data, protocol, options, in_place=False)

    def _evaluate(
        self, data: Any, protocol: str | None, options: dict[str, Any], in_place: bool
    ) -> dict[str, Any]:
        settings = replace(self.settings, protocol=protocol or self.settings.protocol)
        if settings != self.settings and settings.task in LABEL_TASKS:
            raise InputError("--protocol is about links, and this run is tested on its labels")
        if (settings.protocol == "dyglib") != (self.settings.protocol == "dyglib"):
            raise InputError("dyglib holds nodes out of training; choose --protocol when you train")
        with self._lock:
            events = self.read(data, **options)
            result = evaluate(
                self._live, events, settings, self.provenance.profile["nodes"], in_place
            )
        result["test"].pop("precision_recall", None)
        return {**result, "model": settings.model, "summary": events.summary}

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the run. Only `overwrite` replaces one that this model did not load or save."""
        with self._lock:
            folder = RunFolder(path)
            self.save_in(self._folders.get(folder.path, folder), overwrite=overwrite)

    def save_in(self, folder: RunFolder, *, overwrite: bool = False) -> None:
        with self._lock:
            folder.check_writable(overwrite=overwrite)
            report = self.provenance.render(self.settings, self.metrics)
            folder.save(self._as_run(), files={"report.html": report}, overwrite=overwrite)
            self._folders[folder.path] = folder

    @property
    def schema(self) -> Schema:
        """The run's reading options, ids and clock, for the readers' `like=`."""
        return self._live.schema

    @property
    def nodes(self) -> np.ndarray:
        """Every known id, in order of first appearance."""
        with self._lock:
            return self._live.schema.ids.names()

    @property
    def sides(self) -> np.ndarray | None:
        """For a bipartite graph, "src" or "dst" for each of `nodes`."""
        with self._lock:
            ids = self._live.schema.ids
            return np.where(ids.is_destination(), "dst", "src") if ids.bipartite else None

    @property
    def classes(self) -> tuple[int | str, ...]:
        schema = self._live.schema
        return schema.node_classes if self._live.engine.fixed_labels else schema.classes

    @property
    def last_time(self) -> int | float:
        """The newest time observed, as a number in the user's unit; dates as Unix seconds."""
        return self._live.schema.clock.number(self._live.watermark.newest)

    @property
    def now(self) -> int | float:
        """The first time at which a query sees every event: a tick or a snapshot further on."""
        with self._lock:
            return self._live.watermark.just_after(self._live.engine.horizon)

    @property
    def counts(self) -> dict[str, int]:
        """`events` taken in, training included, and the `late_skipped` and `late_clamped`."""
        return dict(self._live.counts)

    def _as_run(self) -> Run:
        state = {"origin": vars(self.provenance), "live": self._live.state_dict()}
        kind = "snapshots" if self.settings.snapshots else "stream"
        return Run(kind, asdict(self.settings), self.metrics, state)

    def _embedded(self, nodes: Any, side: Side | None) -> np.ndarray:
        if not self._live.engine.has_embeddings:
            raise InputError(f"--model {self.settings.model} has no embeddings; train dgnn-mn")
        schema = self._live.schema
        if nodes is not None:
            return schema.numbers(nodes, schema.side(side))
        if side is None or not schema.ids.bipartite:
            return np.arange(len(schema.ids))
        return np.flatnonzero(schema.ids.is_destination() == (schema.side(side) == "dst"))

    def check_labelled(self) -> None:
        if self.settings.task not in LABEL_TASKS:
            raise InputError("this run was not trained on labels; use --task node or --task edge")
