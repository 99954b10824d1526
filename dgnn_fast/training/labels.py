"""The label task: fits a classifier on a frozen predictor, of a stream or of snapshots."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from dgnn_fast.data import Events, FeatureEncoder
from dgnn_fast.data.splits import Split, split_by_node
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.metrics import choose_cut, rarest_class
from dgnn_fast.predictors.base import Predictor
from dgnn_fast.predictors.labels.classifier import Classifier
from dgnn_fast.predictors.labels.context import Context
from dgnn_fast.predictors.labels.history import MAX_CLASSES, LabelHistory
from dgnn_fast.predictors.labels.model import LabelModel
from dgnn_fast.runtime.hooks import Hooks, PrefixedHooks
from dgnn_fast.settings import Settings
from dgnn_fast.training.classifier import EPOCHS, BlendTrainer, Curve
from dgnn_fast.training.label_examples import Examples, Layout, thin_common_classes
from dgnn_fast.training.perceptron import Labelled

logger = logging.getLogger(__name__)

TRAINING_BYTES = 256 << 20
MOST_ROWS = 64_000
AHEAD_SHARE = 4  # The blend for rows ahead of the state learns from this many times fewer rows.
# A refit weighs its members on some of the newest labels, and trains them on all others.
NEWEST_SHARE, HELD_OUT_SHARE = 0.3, 0.2
MAX_PAIR_SLOTS = 1 << 22
WATCHED_FEATURES = 8
# As shares of the training part's duration.
LABEL_TIME_SCALES = (0.001, 0.01, 0.1)
FEATURE_TIME_SCALES = (0.01, 0.1)


class LabelTask:
    """Made before any training, so that labels which cannot be learnt are refused at once.

    `starts` has the times at which validation and the test begin. A row counts only if its label is
    known when the next part does.
    """

    def __init__(
        self, events: Events, settings: Settings, split: Split, starts: list[float]
    ) -> None:
        self.events, self.settings, self.split = events, settings, split
        self.kind, self.delay = settings.task, events.clock.duration(settings.label_delay or 0)
        if settings.task == "node" and events.node_labels is not None:
            if settings.label_delay is not None:
                raise InputError("fixed node labels are never inputs; leave out --label-delay")
            self.kind, self.labels, self.classes = "fixed", events.node_labels, events.node_classes
            parts = split_by_node(self.labels, settings.validation, settings.test, settings.seed)
        elif events.labels is None:
            other = ", or give --node-labels FILE" if settings.task == "node" else ""
            raise InputError(f"--task {self.kind} needs labels: name a column with --label{other}")
        else:
            self.labels, self.classes = events.labels, events.classes
            cuts = [*starts, np.inf, np.inf]
            parts = tuple(map(self._known, (split.train, split.validation, split.test), cuts))  # type: ignore[assignment]
        self.train, self.validation, self.test = parts
        _check_classes(self.labels[self.train], len(self.classes))

    @property
    def seen_before_test(self) -> int:
        """Fixed labels are split by node, so their inputs may read every event."""
        return self.split.end if self.kind == "fixed" else self.split.validation_end

    def fit(
        self, predictor: Predictor, hooks: Hooks, end: int, tested: LabelModel | None = None
    ) -> Curve:
        """Give the predictor its labels, and return the curve. It ends having seen `end` rows.

        A refit learns from the newest labels too, by the choices made for `tested`. Without
        that it first makes them on validation.
        """
        rng, curve = np.random.default_rng(self.settings.seed), Curve()
        refit = tested or (self.settings.refit and np.isin(self.test, self.train).all())
        every = self._warm(np.flatnonzero(self.labels >= 0))
        predictor.labels = model = self._untrained(predictor, every if refit else self.train)
        layout = Layout.of(predictor, self.events, end, tested.classifier if tested else None)
        room = min(MOST_ROWS, TRAINING_BYTES // (6 * layout.widths[-1]))

        parts = {} if tested else {"chosen": (self._warm(self.train), self.validation)}
        if refit:
            newest = np.arange(len(every)) >= (1 - NEWEST_SHARE) * len(every)
            held_out = newest & (rng.random(len(every)) < HELD_OUT_SHARE)
            parts["refit"] = every[~held_out], every[held_out]
        samples, ahead = {}, {}
        for name, (train, validation) in parts.items():
            # A class that training lacks cannot be judged; with under two, training stands in.
            judged = validation[np.isin(self.labels[validation], self.labels[train])]
            judged = judged if len(np.unique(self.labels[judged])) > 1 else train
            judged = np.sort(rng.permutation(judged)[:room])
            samples[name] = thin_common_classes(train, self.labels, room, rng), judged
            if model.context:
                fewer = thin_common_classes(train, self.labels, room // AHEAD_SHARE, rng)
                ahead[name] = fewer, judged[:: -(-len(judged) * 2 // room)]
        examples = Examples(layout, self.labels, samples, ahead)
        examples.collect(predictor, self.events, end, hooks)

        if tested is None:
            classifier, curve = self._search(examples, hooks)
        else:
            classifier = tested.classifier
        if refit:
            fresh, stale = self._trainers(layout, every, PrefixedHooks(hooks, "all labels: "))
            classifier = replace(
                classifier,
                fresh=fresh.repeat(*examples.fresh("refit"), classifier.fresh),
                ahead=classifier.ahead and stale.repeat(*examples.ahead("refit"), classifier.ahead),
            )
        model.classifier = classifier
        return curve

    def _untrained(self, predictor: Predictor, rows: np.ndarray) -> LabelModel:
        events, earlier, context = self.events, None, None
        span = float(events.time[self.split.train_end - 1] - events.time[0]) or 1.0
        if self.settings.label_delay is not None:
            slots = min(MAX_PAIR_SLOTS, max(1 << 14, 2 * len(events)))
            scales = [span * share for share in LABEL_TIME_SCALES]
            earlier = LabelHistory.empty(len(self.classes), self.delay, scales, slots)
        if self.kind != "fixed" and self.settings.preset != "paper":
            watched = self._telling_features(predictor.edge_encoder, rows)
            scales = [span * share for share in FEATURE_TIME_SCALES]
            context = Context.empty(
                events.clock, events.undirected, predictor.edge_encoder, watched, scales
            )
        return LabelModel(self.kind, earlier, context)

    def _telling_features(self, encoder: FeatureEncoder, rows: np.ndarray) -> np.ndarray:
        """The few encoded columns whose size or spread differs most between the classes."""
        if encoder.dim <= WATCHED_FEATURES:
            return np.arange(encoder.dim)
        rng, room = np.random.default_rng(0), TRAINING_BYTES // (64 * encoder.dim)
        rows = thin_common_classes(rows, self.labels, min(room, MOST_ROWS), rng)
        x, y = encoder.transform(self.events.features[rows]), self.labels[rows]
        between = np.zeros(encoder.dim)
        for values in (x, np.abs(x)):
            values = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-6)
            between += sum(values[y == c].sum(axis=0) ** 2 / np.sum(y == c) for c in np.unique(y))
        return np.sort(np.argsort(-between, kind="stable")[:WATCHED_FEATURES])

    def _trainers(self, layout: Layout, rows: np.ndarray, hooks: Hooks) -> Iterable[BlendTrainer]:
        """For fresh rows, and for rows ahead of the state."""
        counts = np.bincount(self.labels[rows], minlength=len(self.classes))
        seed, epochs = self.settings.seed, self.settings.epochs or EPOCHS
        widths = layout.widths[-1:] if self.settings.preset == "paper" else layout.widths
        fresh = BlendTrainer(counts, np.ones_like(layout.ageing), widths, seed, epochs, hooks)
        return fresh, replace(fresh, usable=~layout.ageing, hooks=PrefixedHooks(hooks, "ahead: "))

    def _search(self, examples: Examples, hooks: Hooks) -> tuple[Classifier, Curve]:
        layout, (train, validation) = examples.layout, examples.fresh("chosen")
        for_fresh, for_ahead = self._trainers(layout, self._warm(self.train), hooks)
        (fresh, curve), ahead = for_fresh.search(train, validation), None
        if examples.has_ahead:
            ahead, _ = for_ahead.search(*examples.ahead("chosen"), fresh)
        parts = layout.parts_within(for_fresh.widths[fresh.recipe["inputs"]])
        cut = self._decision_bias(Labelled(fresh.logits(validation.x), validation.y))
        return Classifier(parts, fresh, ahead, examples.longest_pause, cut), curve

    def _decision_bias(self, validation: Labelled) -> np.ndarray:
        """Moves the rarest class's cut, from the logits of validation."""
        precision, recall = self.settings.min_precision, self.settings.min_recall
        bias, (logits, labels) = np.zeros(len(self.classes)), validation
        if len(bias) > 2 and precision is None and recall is None:
            return bias
        rare = rarest_class(self.labels[self.train])
        if not (truth := labels == rare).any():
            raise InputError(
                f"validation has no label {self.classes[rare]!r} to choose a cut on; "
                "raise --validation"
            )
        lead = logits[:, rare] - np.delete(logits, rare, axis=1).max(axis=1)
        cut = choose_cut(truth, lead, precision, recall)
        reached, found = truth[lead > cut].mean(), (lead > cut)[truth].mean()
        logger.info(
            f"On validation, the cut for class {self.classes[rare]} has a precision of "
            f"{reached:.1%} and a recall of {found:.1%}."
        )
        if reached < (precision or 0):
            logger.warning(f"No cut reaches the wanted precision of {precision:.1%}.")
        bias[rare] = -cut
        return bias

    def _warm(self, rows: np.ndarray) -> np.ndarray:
        """Less those from before any label was known, unless that halves a class.

        No later row is like them.
        """
        if self.kind == "fixed":
            return rows
        later = rows[self.events.time[rows] >= self.events.time[0] + self.delay]
        kept, had = (
            np.bincount(self.labels[r], minlength=len(self.classes)) for r in (later, rows)
        )
        return later if (2 * kept >= had).all() else rows

    def _known(self, part: slice, cut: float) -> np.ndarray:
        rows = part.start + np.flatnonzero(self.labels[part] >= 0)
        return rows[self.events.time[rows] + self.delay < cut]


def _check_classes(labels: np.ndarray, num_classes: int) -> None:
    if num_classes > MAX_CLASSES:
        raise InputError(
            f"the labels have {num_classes:,} classes and the limit is {MAX_CLASSES}; "
            "--label-threshold turns a number into two classes"
        )
    if (found := len(np.unique(labels))) < 2:
        raise InputError(
            f"the training part has {'labels of one class only' if found else 'no label'}, and a "
            "classifier needs two classes; check --label, --label-threshold and --label-delay"
        )
