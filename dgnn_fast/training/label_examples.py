"""The classifier's inputs for chosen rows, gathered in one replay of the events."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.predictors.base import Predictor, as_stream
from dgnn_fast.predictors.labels.classifier import Classifier, Inputs, joined
from dgnn_fast.predictors.labels.context import PAUSE
from dgnn_fast.predictors.labels.model import EMBEDDINGS, after, ask
from dgnn_fast.predictors.labels.names import ageing
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.training.perceptron import Labelled

# The replay stops this often to ask about the rows up to its next stop, ahead of the state.
STOPS = 32
# A pause is unlike training's if it is twice as long as this quantile of those.
PAUSE_QUANTILE = 0.999

Samples = dict[str, tuple[np.ndarray, np.ndarray]]  # Rows to train on, and rows to judge by.


@dataclass
class Layout:
    """The parts of the joined inputs, with the embeddings last, and the columns of each."""

    columns: dict[str, int]
    first: Inputs  # Of the first event, which has no past.

    @classmethod
    def of(cls, predictor: Predictor, events: Events, end: int, like: Classifier | None) -> Layout:
        """Leaves the predictor at the start, or for fixed labels after row `end`."""
        assert predictor.labels is not None
        if like:  # So that embeddings which it does not read are not computed.
            predictor.labels.classifier = like
        predictor.reset()
        if predictor.labels.fixed:
            predictor.extend(events[:end])
            inputs = predictor.label_inputs(after(events, events.src[:1]))
        else:
            inputs = next(predictor.walk_labelled(events[:1], np.arange(1)))
            predictor.reset()
        parts = (like and like.parts) or sorted(inputs, key=lambda part: part in EMBEDDINGS)
        return cls({part: inputs[part].shape[1] for part in parts if part != PAUSE}, inputs)

    @property
    def widths(self) -> list[int]:
        """Without the embeddings, unless there is nothing else, and with them."""
        plain = sum(width for part, width in self.columns.items() if part not in EMBEDDINGS)
        return [plain or sum(self.columns.values()), sum(self.columns.values())]

    @property
    def ageing(self) -> np.ndarray:
        return np.array([mark for part in self.columns.items() for mark in ageing(*part)])

    def parts_within(self, width: int) -> list[str]:
        ends = np.cumsum(list(self.columns.values()))
        return [part for part, end in zip(self.columns, ends, strict=True) if end <= width]


class Examples:
    """Named samples of rows, as asked in their turn (`fresh`) and `ahead` of the state."""

    def __init__(
        self,
        layout: Layout,
        labels: np.ndarray,
        fresh: Samples,
        ahead: Samples,
    ) -> None:
        self.layout, self.has_ahead = layout, bool(ahead)
        self._fresh, self._ahead = _Table(layout, labels, fresh), _Table(layout, labels, ahead)
        self.fresh, self.ahead = self._fresh.sample, self._ahead.sample

    @property
    def longest_pause(self) -> float:
        pauses = self._fresh.pauses[np.isfinite(self._fresh.pauses)]
        return 2 * float(np.quantile(pauses, PAUSE_QUANTILE)) if len(pauses) else np.inf

    def collect(self, predictor: Predictor, events: Events, end: int, hooks: Hooks) -> None:
        """The predictor goes from where `Layout.of` left it to row `end`."""
        fresh, ahead = self._fresh, self._ahead
        if predictor.labels and predictor.labels.fixed:
            return fresh.fill(ask(predictor, after(events, fresh.rows)))
        # The first stop is after one event, as a snapshot model has no state to ask before that.
        stops = np.linspace(1, end, STOPS + 1).astype(int) if self.has_ahead else np.array([end])
        for start, stop in pairwise([0, *np.unique(stops).tolist()]):
            if len(rows := ahead.between(start, stop)):
                asked = as_stream(events[rows], predictor.edge_encoder)
                ahead.fill(ask(predictor, asked) if start else [self.layout.first])
            rows = fresh.between(start, stop)
            fresh.fill(predictor.walk_labelled(events[start:stop], rows - start))
            hooks.progress("label inputs", stop, end)


class _Table:
    def __init__(self, layout: Layout, labels: np.ndarray, samples: Samples) -> None:
        self._parts, self._labels, self._samples = list(layout.columns), labels, samples
        self.rows = np.unique(np.concatenate([np.empty(0, np.int64), *chain(*samples.values())]))
        self._x, self._filled = np.zeros((len(self.rows), layout.widths[-1]), np.float32), 0
        self.pauses = np.full(len(self.rows), np.inf)

    def between(self, start: int, stop: int) -> np.ndarray:
        return self.rows[slice(*self.rows.searchsorted([start, stop]))]

    def fill(self, blocks: Iterable[Inputs]) -> None:
        for inputs in blocks:
            block = joined(inputs, self._parts)
            rows = slice(self._filled, self._filled + len(block))
            self._x[rows], self._filled = block, rows.stop
            if PAUSE in inputs:
                self.pauses[rows] = inputs[PAUSE][:, 0]

    def sample(self, name: str) -> tuple[Labelled, Labelled]:
        train, validation = (
            Labelled(self._x[self.rows.searchsorted(rows)], self._labels[rows])
            for rows in self._samples[name]
        )
        return train, validation


def thin_common_classes(
    rows: np.ndarray, labels: np.ndarray, room: int, rng: np.random.Generator
) -> np.ndarray:
    """At most `room` of the rows, in order, taken from the classes in turn."""
    if len(rows) <= room:
        return np.sort(rows)
    counts, kept = np.bincount(labels[rows]), []
    for done, label in enumerate(np.argsort(counts)):
        share = min(counts[label], room // (len(counts) - done))
        kept.append(rng.choice(rows[labels[rows] == label], share, replace=False))
        room -= share
    return np.sort(np.concatenate(kept))
