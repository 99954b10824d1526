"""The calls of a model that was trained on labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.base import as_stream
from dgnn_fast.predictors.labels.model import LabelModel
from dgnn_fast.serving.query import QueryCalls, in_order_of_time
from dgnn_fast.serving.schema import encode_features


class ClassifyCalls(QueryCalls):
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
            return in_order_of_time(lambda rows: labels.classify(self._predictor, rows), asked)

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
