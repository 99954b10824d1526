"""A later file: which of its events are new, taking them in, and testing on them."""

from __future__ import annotations

import logging
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.metrics import PLOTTED
from dgnn_fast.predictors.loading import load_predictor
from dgnn_fast.runtime.budget import check_copy_fits, trial_copy
from dgnn_fast.serving.deduplication import REMEMBERED_EVENTS
from dgnn_fast.serving.state import LiveState, guarded
from dgnn_fast.serving.watermark import Watermark, apply_late_policy
from dgnn_fast.settings import LABEL_TASKS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Update:
    """What became of an input's rows. `added` includes the clamped ones."""

    added: int
    already_seen: int
    late_skipped: int
    late_clamped: int
    new_nodes: int
    summary: str
    labels_added: int = 0  # Labels of seen rows that were new, or differed from the ones held.


class FileCalls(LiveState):
    @guarded
    def update(
        self,
        data: Any,
        *,
        late: str | None = None,
        max_gap: Any = None,
        rewind: bool = False,
        **options: Any,
    ) -> Update:
        """Take in the events of a file or a table, less those that the model has already seen.

        So the same file twice changes nothing, and exports may overlap. The label of a seen row is
        taken in, if the model was trained with `label_delay`.

        Args:
            data: `Events`, or anything that `read_events` takes.
            late: `"error"`, `"skip"` or `"clamp"`, as in `observe`.
            max_gap: The longest believable pause for this call, such as `"30d"`.
            rewind: Go on from the first new event, even if it is before `last_time`.
            **options: Options of `read_events`. By default it is read as the training data was.

        Returns:
            A record with the counts `added`, `already_seen`, `late_skipped`, `late_clamped`,
                `new_nodes` and `labels_added`, and the reader's `summary`.

        Examples:
            >>> result = model.update(events)
            >>> result.added, result.already_seen == len(events)
            (0, True)
        """
        events, watermark = self.read(data, **options), replace(self._watermark)
        hashes, late = self._hashes(events), self._late_policy(late)
        seen, doubtful, numbers = self._journal.seen_events.match(
            events.time, hashes, events.event_ids
        )
        rows = np.flatnonzero(~seen & ~doubtful)
        if rewind := bool(rewind and len(rows) and events.time[rows[0]] < watermark.newest):
            watermark.rewind(float(events.time[rows[0]]))
        rows, time, overdue = apply_late_policy(late, rows, events.time, watermark.newest)
        advice = "--late skip leaves them out"
        if late != "skip":
            _refuse(events, doubtful, _TOO_OLD, f"start the file later; {advice}")
        if late == "error":
            advice += ", --late clamp takes them at that time, and --rewind sets the clock back"
            _refuse(events, ~seen & (events.time < watermark.newest), _before(watermark), advice)

        overdue += int(doubtful.sum())
        skipped, known = overdue * (late == "skip"), len(self.schema.ids)
        if len(rows):
            watermark.check_gaps(time, lambda _: "an event", max_gap)
        labelled = 0 if events.labels is None else self._relabel(numbers, events.labels, seen)
        if len(rows):
            if rewind:
                self._change(0, LiveState._rewind, watermark.newest)
            self._take_pieces(
                len(rows),
                LiveState._extend,
                lambda part: (
                    replace(events[rows[part]], time=time[part]),
                    events.time[rows[part]],
                ),
                extra=4 * events.num_nodes,  # The log keeps their ids.
            )
            whole = None if skipped else (int(hashes.sum()), events.event_ids)
            self._change(len(events), FileCalls._finish_file, late, overdue, whole)
        new_nodes, clamped = len(self.schema.ids) - known, overdue - skipped
        return Update(
            len(rows), int(seen.sum()), skipped, clamped, new_nodes, events.summary, labelled
        )

    def evaluate(self, data: Any, *, protocol: str | None = None, **options: Any) -> dict[str, Any]:
        """Test the model on newer events, or repeat its test. The model stays as it is.

        Args:
            data: Newer events or the training data, as `Events` or anything `read_events` takes.
            protocol: How links are tested; by default as in training. `"dyglib"` can be chosen only
                in training.
            **options: Options of `read_events`.

        Returns:
            A dict with the metrics under `"test"`, and what was tested under `"part"`.

        Examples:
            >>> model.evaluate(events)["part"]
            'the test part of the training data'
        """
        return self._evaluate(data, protocol, options, keep_state=True)

    @guarded
    def _evaluate(
        self, data: Any, protocol: str | None, options: dict[str, Any], keep_state: bool
    ) -> dict[str, Any]:
        """Without `keep_state` the model is used up, and one state is in memory at a time."""
        copy: Callable[[Any], Any] = trial_copy if keep_state else lambda predictor: predictor
        settings = replace(self.settings, protocol=protocol or self.settings.protocol)
        if settings != self.settings and settings.task in LABEL_TASKS:
            raise InputError("--protocol is about links, and this run is tested on its labels")
        if (settings.protocol == "dyglib") != (self.settings.protocol == "dyglib"):
            raise InputError("dyglib holds nodes out of training; choose --protocol when you train")
        if not len(events := self.read(data, **options)):
            raise InputError("the data holds no events to test on")
        hashes = self._hashes(events)
        if self._journal.seen_events.is_first_file(hashes):
            if not settings.test or (settings.refit and self.provenance.tested is None):
                why = "with --refit by release 0.1.0" if settings.test else "with --test 0"
                raise InputError(f"this run was trained {why}, so only newer events can test it")
            events = _without_later_nodes(events, self.provenance.profile["nodes"])
            part = "the test part of the training data"
            if (saved := self.provenance.tested) is None:
                result = copy(self._predictor.tested_part()).retest(events, settings)
            else:
                tested = load_predictor(deepcopy(saved), settings, self._predictor.device)
                if keep_state:
                    check_copy_fits(self._predictor)  # The test builds a state of this size again.
                else:
                    self._predictor = tested
                result = tested.retest(events, settings)
        else:
            newer = self._unseen(events, hashes)
            newer = self._in_model_time(newer, self._watermark.model_time(newer.time))
            part, known = f"{len(newer):,} newer events", len(self.schema.ids)
            destinations = self._journal.candidates.destinations()
            result = copy(self._predictor.tested_part()).test_later(
                newer, settings, known, destinations
            )
        result["test"] = {k: value for k, value in result["test"].items() if k not in PLOTTED}
        return {"part": part, **result, "model": settings.model_name, "summary": events.summary}

    def _finish_file(self, late: str, overdue: int, whole: tuple[int, Any] | None) -> None:
        self._count_late(late, overdue)
        if whole:
            self._journal.seen_events.add_file(*whole)

    def _unseen(self, events: Events, hashes: np.ndarray) -> Events:
        seen, doubtful, _ = self._journal.seen_events.match(events.time, hashes, events.event_ids)
        advice, watermark = "give the data of its training, or newer events", self._watermark
        _refuse(events, doubtful, _TOO_OLD, advice)
        _refuse(events, ~seen & (events.time < watermark.newest), _before(watermark), advice)
        if seen.all():
            raise InputError(f"the run has seen all of these events; {advice}")
        return events[np.flatnonzero(~seen)]

    def _relabel(self, numbers: np.ndarray, labels: np.ndarray, seen: np.ndarray) -> int:
        added, too_old = self._change(
            len(seen), LiveState._take_labels, numbers[seen], labels[seen]
        )
        if too_old:
            logger.warning(f"{too_old:,} labels are of events too old to be given one, and unused.")
        if (model := self._predictor.labels) and not model.earlier and (labels[seen] >= 0).any():
            logger.info("This run reads no earlier labels, as it was trained with no label delay.")
        return added


_TOO_OLD = (
    f"older than the run's latest {REMEMBERED_EVENTS:,} events, where only whole spans of time "
    "can be verified, and these spans differ"
)


def _before(watermark: Watermark) -> str:
    return (
        f"new to the run but older than its newest time, {watermark.clock.format(watermark.newest)}"
    )


def _refuse(events: Events, rows: np.ndarray, problem: str, advice: str) -> None:
    if count := int(rows.sum()):
        first = int(rows.argmax())
        src, dst = events.ids.names([events.src[first], events.dst[first]])
        raise InputError(
            f"{count:,} {'event is' if count == 1 else 'events are'} {problem} (the first: {src} "
            f"to {dst} at {events.clock.format(events.time[first])}); {advice}"
        )


def _without_later_nodes(events: Events, count: int) -> Events:
    """Nodes that joined since training must not enter its metrics."""
    events.ids.truncate(count)
    tables = {name: getattr(events, name) for name in ("node_labels", "node_features")}
    return replace(events, **{k: table[:count] for k, table in tables.items() if table is not None})
