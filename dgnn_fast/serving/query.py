"""The calls that read a model and change nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.stream import Queries, Stream
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.clusters import cluster
from dgnn_fast.predictors.base import as_stream
from dgnn_fast.predictors.labels.model import LabelModel
from dgnn_fast.serving.schema import broadcast, encode_features
from dgnn_fast.serving.state import LiveState

CANDIDATES_PER_CALL = 1 << 15


class Recommendation(NamedTuple):
    """`score` is the model's chance that this node is next, among those that it ranked."""

    node: int | str
    score: float


class QueryCalls(LiveState):
    def score(self, src: Any, dst: Any, t: Any) -> np.ndarray:
        """The probability [n] that each pair meets at `t`, as against a random destination."""
        with self._lock:
            src, dst, time = self._numbered(src, dst, t)
            if not len(time):
                return np.empty(0)
            logits = _in_order_of_time(self._predictor.logits, Queries(src, dst[:, None], time))
        return np.exp(-np.logaddexp(0.0, -logits[:, 0], dtype=np.float64))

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
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k must be a whole number of at least 1, not {k!r}")
        answers = []
        with self._lock:
            for source, time in zip(*self._sources(src, t), strict=True):
                nodes = self._journal.candidates.choose(
                    source, time, k, exclude_partners=exclude_seen, exact=exact
                )
                answers.append(self._best(source, time, nodes, k) if len(nodes) else [])
        return answers[0] if len(answers) == 1 and np.ndim(src) == np.ndim(t) == 0 else answers

    def embed(self, nodes: Any = None, *, side: Any = None) -> np.ndarray:
        """float32 [n, width] after all events so far; by default for `self.nodes` or a `side`."""
        if not self._predictor.has_embeddings:
            raise InputError(f"--model {self.settings.model_name} has no embeddings; train dgnn-mn")
        with self._lock:
            ids, numbers = self.schema.ids, np.arange(len(self.schema.ids))
            if nodes is not None:
                numbers = self.schema.numbers(nodes, self.schema.side(side))
            elif side is not None and ids.bipartite:
                numbers = numbers[ids.is_destination() == (self.schema.side(side) == "dst")]
            return self._predictor.embed(numbers)

    def cluster(self, clusters: int, *, side: Any = None, seed: int = 0) -> np.ndarray:
        """A cluster number for each of `self.nodes`, by k-means on the embeddings."""
        return cluster(self.embed(side=side), clusters, seed)

    @property
    def classes(self) -> tuple[int | str, ...]:
        labels = self._predictor.labels
        return self.schema.node_classes if labels and labels.fixed else self.schema.classes

    def classify(
        self, src: Any, dst: Any = None, t: Any = None, features: Any = None
    ) -> np.ndarray:
        """Probabilities [n, classes], in the order of `self.classes`."""
        labels, encoder = self.check_labelled(), self._predictor.edge_encoder
        with self._lock:
            if labels.fixed:
                src, time = self._sources(src, t)
                dst = src
            elif dst is None:
                raise InputError("this run's labels belong to events; give dst as well")
            else:
                src, dst, time = self._numbered(src, dst, self.now if t is None else t)
            required = encoder.dim > 0 and not labels.fixed
            asked = Stream(src, dst, time, encode_features(encoder, features, len(time), required))
            return _in_order_of_time(lambda rows: labels.classify(self._predictor, rows), asked)

    def classify_events(self, events: Events) -> np.ndarray:
        """`classify` for the result of `read`, each event from what the model has seen so far."""
        labels = self.check_labelled()
        with self._lock:
            self._watermark.check_not_past(events.time)
            src, dst = (events.ids.names(end).tolist() for end in (events.src, events.dst))
            features = as_stream(events, self._predictor.edge_encoder).features
            time = self._watermark.model_time(events.time)
            asked = Stream(*self.schema.pair_numbers(src, dst), time, features)
            return labels.classify(self._predictor, asked)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The class for each row of `classify`; between two, by the cut of best validation F1."""
        chosen = self.check_labelled().classifier.decide(probabilities)
        return np.array(self.classes, dtype=object)[chosen]

    def check_labelled(self) -> LabelModel:
        if self._predictor.labels is None:
            raise InputError("this run was not trained on labels; use --task node or --task edge")
        return self._predictor.labels

    def _best(self, source: int, time: float, nodes: np.ndarray, k: int) -> list[Recommendation]:
        pieces = np.array_split(nodes, -(-len(nodes) // CANDIDATES_PER_CALL))
        queries = (Queries(np.array([source]), piece[None], np.array([time])) for piece in pieces)
        logits = np.concatenate([self._predictor.logits(q, True)[0] for q in queries], dtype=float)
        best = np.argsort(-logits, kind="stable")[:k]
        shares = np.exp(logits - logits[best[0]])
        names = self.schema.ids.names(nodes[best]).tolist()
        return list(map(Recommendation, names, (shares[best] / shares.sum()).tolist()))

    def _sources(self, src: Any, t: Any) -> tuple[np.ndarray, np.ndarray]:
        t = self.now if t is None else t
        columns = self.schema.numbers(src, "src"), self.schema.clock.offsets(t)
        sources, time = broadcast(("src", "t"), (src, t), columns)
        self._watermark.check_not_past(time)
        return sources, self._watermark.model_time(time)

    def _numbered(self, src: Any, dst: Any, t: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        src, dst, time = self.schema.rows(src, dst, t)
        self._watermark.check_not_past(time)
        return *self.schema.pair_numbers(src, dst), self._watermark.model_time(time)


def _in_order_of_time(ask: Callable[[Any], np.ndarray], rows: Queries | Stream) -> np.ndarray:
    """`ask` gets the rows sorted; its answers come back in the caller's order."""
    if len(rows) <= 1:
        return ask(rows)
    order = np.argsort(rows.time, kind="stable")
    answers = ask(rows[order])
    restored = np.empty_like(answers)
    restored[order] = answers
    return restored
