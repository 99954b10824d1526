"""The calls of a model that was trained on labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.data.stream import Stream
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.labels.classifier import Inputs
from dgnn_fast.predictors.labels.model import LabelModel, ask
from dgnn_fast.predictors.labels.names import column_names, feature_names
from dgnn_fast.runtime.budget import trial_copy
from dgnn_fast.serving.query import QueryCalls, in_order_of_time
from dgnn_fast.serving.schema import encode_features
from dgnn_fast.serving.state import guarded


class Reason(NamedTuple):
    """`effect` is in log-odds of the decided class against the likeliest other."""

    input: str
    effect: float


class ClassifyCalls(QueryCalls):
    @property
    def classes(self) -> tuple[int | str, ...]:
        """The labels that the model tells apart, in the order of the columns of `classify`."""
        labels = self._predictor.labels
        return self.schema.node_classes if labels and labels.fixed else self.schema.classes

    @guarded
    def classify(
        self,
        src: Any,
        dst: Any = None,
        t: Any = None,
        features: Any = None,
        *,
        late: str | None = None,
    ) -> np.ndarray:
        """Predict labels, with a model trained with `task="edge"` or `task="node"`.

        Args:
            src: The sources' ids; or the nodes' ids, if each node has one fixed label.
            dst: The destinations' ids, needed where labels belong to events.
            t: The times; `now` by default.
            features: The events' raw features, as in `observe`.
            late: `"clamp"` answers a time before `last_time` as of `last_time`.

        Returns:
            Probabilities `[n, classes]`, in the order of `classes`.

        Examples:
            >>> table = events.to_frame().assign(label=lambda rows: rows.dst < "user010")
            >>> labelled = dgnn_fast.fit(table, task="edge", model="history", epochs=1)
            >>> chances = labelled.classify("user001", "user002")
            >>> chances.shape, labelled.decide(chances).shape
            ((1, 2), (1,))
        """
        labels = self.check_labelled()
        asked = self._asked(src, dst, t, features, late)
        return in_order_of_time(lambda r: labels.probabilities(ask(self._predictor, r)), asked)

    @guarded
    def explain(
        self,
        src: Any,
        dst: Any = None,
        t: Any = None,
        features: Any = None,
        *,
        top: int = 3,
        late: str | None = None,
    ) -> list[list[Reason]]:
        """Name the inputs that moved each answer of `classify` most.

        Args:
            src: As in `classify`.
            dst: As in `classify`.
            t: As in `classify`.
            features: As in `classify`.
            top: How many inputs to name.
            late: As in `classify`.

        Returns:
            For each row, a list of `(input, effect)`, largest first. An effect is in log-odds of
                the decided class against the likeliest other.
        """
        if not isinstance(top, int | np.integer) or top < 1:
            raise InputError(f"--top must be a whole number from 1, not {top!r}")
        asked = self._asked(src, dst, t, features, late)
        order = np.argsort(asked.time, kind="stable")
        _, reasons = self._answers(ask(self._predictor, asked[order]), top)
        return [reasons[place] for place in np.argsort(order)]

    def classify_events(self, events: Events) -> np.ndarray:
        """Predict the labels of many events, each after the earlier ones, as in a test.

        Their labels count once `label_delay` has passed. The model stays as it is.

        Args:
            events: From `read`.

        Returns:
            Probabilities `[n, classes]`.
        """
        return self.explain_events(events, top=0)[0]

    @guarded
    def explain_events(self, events: Events, top: int = 3) -> tuple[np.ndarray, list[list[Reason]]]:
        """Do as `classify_events`, and give the reasons too.

        Args:
            events: From `read`.
            top: How many inputs to name for each event.

        Returns:
            The probabilities `[n, classes]`, and the reasons as from `explain`.
        """
        if self.check_labelled().fixed:
            raise InputError("this run's labels belong to nodes; classify those, with --nodes")
        return self._answers(self._walk(events), top)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Turn probabilities into classes, by the threshold that was chosen on validation.

        Args:
            probabilities: `[n, classes]`, from `classify`.

        Returns:
            One of `classes` for each row.
        """
        chosen = self.check_labelled().classifier.decide(probabilities)
        return np.array(self.classes, dtype=object)[chosen]

    def check_labelled(self) -> LabelModel:
        if self._predictor.labels is None:
            raise InputError("this run was not trained on labels; use --task node or --task edge")
        return self._predictor.labels

    def _asked(self, src: Any, dst: Any, t: Any, features: Any, late: str | None) -> Stream:
        labels, encoder = self.check_labelled(), self._predictor.edge_encoder
        if labels.fixed:
            src, time = self._sources(src, t, late)
            dst = src
        elif dst is None:
            raise InputError("this run's labels belong to events; give dst as well")
        else:
            src, dst, time = self._numbered(src, dst, self.now if t is None else t, late)
        required = encoder.dim > 0 and not labels.fixed
        return Stream(src, dst, time, encode_features(encoder, features, len(time), required))

    def _walk(self, events: Events) -> Iterator[Inputs]:
        """On a copy of the state. The training data is replayed from its start."""
        predictor, rows = trial_copy(self._predictor), np.arange(len(events))
        if self._journal.seen_events.is_first_file(self._hashes(events)):
            predictor.reset()
            return predictor.walk_labelled(events, rows)
        events = self._in_model_time(events, self._query_time(events.time, None))
        return predictor.walk_labelled(events, rows, len(self.schema.ids))

    def _answers(self, blocks: Iterable[Inputs], top: int) -> tuple[np.ndarray, list[list[Reason]]]:
        classifier, answers, reasons = self.check_labelled().classifier, [], []
        for inputs in blocks:
            answers.append(classifier.probabilities(inputs))
            if top:
                reasons += self._reasons(inputs, answers[-1], top)
        return np.concatenate([np.empty((0, len(self.classes))), *answers]), reasons

    def _reasons(self, inputs: Inputs, probabilities: np.ndarray, top: int) -> list[list[Reason]]:
        labels, predictor, one_hot = (
            self.check_labelled(),
            self._predictor,
            np.eye(len(self.classes)),
        )
        decided = one_hot[labels.classifier.decide(probabilities)]
        rival = one_hot[(probabilities - 2 * decided).argmax(axis=1)]
        features = feature_names(predictor.edge_encoder)
        watched = [features[place] for place in labels.context.watched] if labels.context else []
        known = features, feature_names(predictor.node_encoder), watched
        columns = [
            name
            for part in labels.classifier.parts or inputs
            for name in column_names(part, inputs[part].shape[1], *known)
        ]
        names, places = np.unique(columns, return_inverse=True)
        effects = labels.classifier.effects(inputs, decided - rival) @ np.eye(len(names))[places]
        largest = np.argsort(-np.abs(effects), axis=1, kind="stable")[:, :top]
        rows = names[largest].tolist(), np.take_along_axis(effects, largest, axis=1).tolist()
        return [list(map(Reason, *row)) for row in zip(*rows, strict=True)]
