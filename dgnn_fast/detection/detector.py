"""Anomaly detection on snapshots, in the user's own ids and times, from one call to the next."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events, read_events
from dgnn_fast.data.snapshots import Timeline, utc_offset
from dgnn_fast.detection.monitor import Assessment, Monitor
from dgnn_fast.detection.pauses import Pauses
from dgnn_fast.detection.schedule import amended, given_periods, periods_since, skipped
from dgnn_fast.detection.season import Season
from dgnn_fast.detection.verdict import Verdict, checked_sensitivity, verdict_on
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.snapshots.encoder import WINDOW, Encoder
from dgnn_fast.predictors.snapshots.inputs import NodeInputs
from dgnn_fast.predictors.snapshots.state import Period
from dgnn_fast.report.profile import profile_events
from dgnn_fast.runs.store import Run, RunFolder
from dgnn_fast.runtime.device import choose_device
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.serving.schema import Schema
from dgnn_fast.settings import Settings
from dgnn_fast.training.snapshots.encoder import train_encoder

KIND = "detector"
OPTIONS = ("every", "model", "preset", "window", "width", "epochs", "seed", "device")
SAVED_AS_THEY_ARE = ("training", "snapshots", "starts", "calls", "missing", "empty_calls")
CALLS_COMPARED = 7


@dataclass(frozen=True)
class Detection:
    """What one call of a `Detector` found. Times are in the data's unit, and dates Unix seconds.

    Attributes:
        snapshots: A verdict for each snapshot, as `Detector` describes.
        missing: The starts of snapshots that were due, and never came.
        late: The starts of snapshots that came after a later one, and so were not judged.
        repeated: Whether nothing was new, so that these are the earlier verdicts.
    """

    snapshots: list[Verdict]
    missing: list[float] = field(default_factory=list)
    late: list[float] = field(default_factory=list)
    repeated: bool = False

    @property
    def alarm(self) -> bool:
        """Whether any of the snapshots is anomalous."""
        return any(verdict["anomalous"] for verdict in self.snapshots)


@dataclass(eq=False, repr=False)
class Detector:
    """Learns how a network usually changes, then raises an alarm at each unusual snapshot.

    Make one with `fit` or `load`. Each snapshot is judged from its past alone.

    Attributes:
        snapshots: Every verdict so far. A verdict is a dict with, among others, the snapshot's
            `index` and `time`, whether it is `anomalous`, its `severity` (above 1 is an alarm), the
            `reasons` in words, and the `nodes` that changed most.
        sensitivity: What every severity is multiplied by.

    Examples:
        >>> detector = dgnn_fast.Detector.fit(events[:400], train_snapshots=6, every="4h", epochs=1)
        >>> found = detector.update(events[400:])
        >>> reasons = [verdict["reasons"] for verdict in found.snapshots if verdict["anomalous"]]
    """

    settings: Settings
    schema: Schema
    timeline: Timeline
    monitor: Monitor
    newest: Period  # It joins the monitor's past only when a later one comes.
    training: dict[str, Any]
    sensitivity: float = 1.0
    snapshots: list[Verdict] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)  # The offset of each verdict's snapshot,
    calls: list[int] = field(default_factory=list)  # and the call that gave it.
    missing: list[float] = field(default_factory=list)
    empty_calls: int = 0  # Those since the newest snapshot that were rightly empty.
    folder: RunFolder | None = None
    _assessed: Assessment | None = None  # Of `newest`, to spare measuring it twice.

    @classmethod
    def fit(
        cls,
        data: Any,
        train_snapshots: int,
        *,
        sensitivity: float = 1.0,
        max_gap: str | float | None = None,
        hooks: Hooks | None = None,
        **options: Any,
    ) -> Detector:
        """Learn what is usual from the first snapshots, and judge the rest.

        Args:
            data: `Events`, or anything that `read_events` takes.
            train_snapshots: How many snapshots to learn from. At least 5 of them, and more than
                `window`, must hold events.
            sensitivity: Multiplies every severity, so 2 halves every tolerance.
            max_gap: The longest believable pause in `data`, such as `"90d"`.
            hooks: An object that is told of progress.
            **options: `every`, `model`, `preset`, `window`, `width`, `epochs`, `seed` and `device`,
                as in `Settings`. The model is `"dedgcn"` by default.

        Returns:
            A detector whose `snapshots` holds the verdicts on the rest.
        """
        if unknown := set(options) - set(OPTIONS):
            raise InputError(f"a detector has no option {min(unknown)}; use {', '.join(OPTIONS)}")
        settings, hooks = Settings(**{"model": "dedgcn", **options}), hooks or Hooks()
        sensitivity = checked_sensitivity(sensitivity)
        if not settings.snapshots:
            raise InputError("a detector needs --model dedgcn, gcn, gcn-gru or evolvegcn")
        events = data if isinstance(data, Events) else read_events(data)
        least = max((settings.window or WINDOW) + 1, 5)
        timeline = Timeline.choose(events, settings.every, least)
        given = given_periods(timeline, events)
        periods = periods_since(given[0].start, given, timeline, events)
        first = periods[: max(train_snapshots, 0)]
        learned = [period for period in first if len(period.edges)]
        if train_snapshots > len(periods) or len(learned) < least:
            raise InputError(
                f"--train-snapshots {train_snapshots} must cover at least {least} snapshots that "
                f"hold events, and at most the {len(periods):,} that there are; it covers "
                f"{len(learned):,} with events, from {events.clock.format(given[0].start)} on"
            )
        step = timeline.width or float(np.median(np.diff([period.start for period in first])))
        counts = [len(period.edges) for period in first]
        season = Season.of(events.clock, step, counts)
        Pauses(events.clock, step, season.day).check({}, given, max_gap)

        snapshots = [period.snapshot for period in learned]
        rows = slice(0, learned[-1].rows.stop)
        inputs = NodeInputs.fit(events, snapshots, rows, settings.preset == "paper")
        encoder = Encoder.untrained(inputs, settings, choose_device(settings.device))
        log = train_encoder(encoder, snapshots, len(snapshots), settings, hooks)
        training = {
            "snapshots": train_snapshots,
            "end": first[-1].start,
            "step": step,
            "events": counts,
            "profile": profile_events(events),
            "metrics": {"epochs": log["epochs"], "curves": {"encoder": log["curve"]}},
        }
        monitor, schema = Monitor(encoder, season, events.undirected), Schema.of(events)
        detector = cls(settings, schema, timeline, monitor, first[-1], training, sensitivity)
        for period in first[:-1]:
            monitor.accept(detector._assess(period))
        detector._take(periods[train_snapshots:], hooks)
        return detector

    def update(
        self,
        data: Any,
        *,
        sensitivity: float | None = None,
        max_gap: str | float | None = None,
        hooks: Hooks | None = None,
        **reading: Any,
    ) -> Detection:
        """Judge the snapshots that have not been seen. The weights do not change.

        Args:
            data: New events or the whole log, as `Events` or anything that `read_events` takes.
            sensitivity: A new sensitivity, which holds from now on.
            max_gap: The longest believable pause for this call.
            hooks: An object that is told of progress.
            **reading: Options of `read_events`.

        Returns:
            A record of the verdicts (`snapshots`), whether any is an `alarm`, and the `missing` and
                `late` snapshots. If nothing is new, `repeated` is true and the verdicts are those
                of the call that judged the last of them.
        """
        sensitivity = checked_sensitivity(self.sensitivity if sensitivity is None else sensitivity)
        if isinstance(data, Events):
            data, reading = data.to_frame(), {"src": "src", "dst": "dst", "time": "time", **reading}
        events = read_events(data, like=self.schema, **reading)
        given = given_periods(self.timeline, events)
        new = [period for period in given if period.start > self.newest.start]
        pauses = Pauses(events.clock, self.training["step"], self.monitor.season.day)
        pauses.check(self._latest_counts(), new, max_gap)
        self.sensitivity = sensitivity
        if not given:
            return self._nothing_came()
        self.schema.ids = events.ids
        self.monitor.encoder.inputs.take_features(events)
        periods = periods_since(self.newest.start, given, self.timeline, events)
        call = self._take(periods, hooks or Hooks())
        repeated = call not in self.calls[-1:]
        # A period between two inputs may just not have been sent: it is `missing`, and no more.
        covered = [k for k, s in enumerate(self.starts) if given[0].start <= s <= given[-1].start]
        if repeated:
            call = max((self.calls[place] for place in covered), default=-1)
        places = [place for place in covered if self.calls[place] == call]
        return self._detection(places, self._late(given), repeated)

    def everything(self) -> Detection:
        """All verdicts so far, and every snapshot that was missed."""
        return self._detection(list(range(len(self.snapshots))), [], repeated=False)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the detector to a folder, with `report.html` and the plot `scores.png`.

        Args:
            path: The folder.
            overwrite: Whether to replace a run there that this detector did not load or save.
        """
        from dgnn_fast.report.detector_page import detector_files

        folder = RunFolder(path)
        if self.folder and self.folder.path == folder.path:
            folder = self.folder
        settings = {name: getattr(self.settings, name) for name in OPTIONS}
        settings["sensitivity"] = self.sensitivity
        files = detector_files(self.snapshots, self.training, settings, self.schema.clock)
        state = {
            **{name: getattr(self, name) for name in SAVED_AS_THEY_ARE},
            "terms": self.schema.state_dict(),
            "timeline": asdict(self.timeline),
            "monitor": self.monitor.state_dict(),
            "newest": self.newest.state_dict(),
        }
        run = Run(KIND, settings, self.training["metrics"], state)
        folder.save(run, files=files, overwrite=overwrite)
        self.folder = folder

    @classmethod
    def load(cls, path: str | os.PathLike[str] | RunFolder, device: str = "auto") -> Detector:
        """Open a saved detector.

        Args:
            path: The folder.
            device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.

        Returns:
            The detector, with every verdict so far.
        """
        folder = path if isinstance(path, RunFolder) else RunFolder(path)
        run = folder.load()
        if run.kind != KIND:
            raise InputError(f"{folder.name} is not a detector; make one with `detect --out`")
        state, training = run.state, run.state["training"]
        schema = Schema.from_state_dict(state["terms"])
        season = Season.of(schema.clock, training["step"], training["events"])
        return cls(
            Settings(**{name: run.settings[name] for name in OPTIONS}),
            schema,
            Timeline(**state["timeline"]),
            Monitor.from_state_dict(
                state["monitor"], season, schema.undirected, choose_device(device)
            ),
            Period.from_state_dict(state["newest"]),
            sensitivity=run.settings["sensitivity"],
            folder=folder,
            **{name: state[name] for name in SAVED_AS_THEY_ARE},
        )

    def _take(self, periods: list[Period], hooks: Hooks) -> int:
        """Judge what is new, and return the number of this call."""
        call = self.calls[-1] + 1 if self.calls else 0
        for done, period in enumerate(periods, start=1):
            if period.start > self.newest.start:
                self.missing += skipped(self.newest.start, period.start, self.training["step"])
                index = self._next_index(period.start)
                self.monitor.accept(self._assessed or self._assess(self.newest))
                self.newest, self.empty_calls = period, 0
            elif changed := amended(self.newest, period):
                self.newest = changed
                if not self.starts:
                    continue
                index = self.snapshots.pop()["index"]
                del self.starts[-1], self.calls[-1]
            else:
                continue
            self._assessed = self._assess(self.newest)
            time = self.schema.clock.number(period.start)
            verdict = verdict_on(self._assessed, index, time, self.sensitivity, self.schema.ids)
            if period.width and not verdict["events"] and verdict["anomalous"]:
                self.missing.append(period.start)
            self.snapshots.append(verdict)
            self.starts.append(period.start)
            self.calls.append(call)
            hooks.progress("detect", done, len(periods))
        return call

    def _assess(self, period: Period, monitor: Monitor | None = None) -> Assessment:
        """People keep to the wall clock, so rows are counted on it when the clocks change."""
        clock, origin = self.schema.clock, self.timeline.origin
        elapsed = (
            period.start + utc_offset(clock, period.start) - origin - utc_offset(clock, origin)
        )
        return (monitor or self.monitor).assess(period, round(elapsed / self.training["step"]))

    def _next_index(self, start: float) -> int:
        if self.timeline.width:
            return round((start - self.timeline.origin) / self.timeline.width)
        return self.snapshots[-1]["index"] + 1 if self.snapshots else self.training["snapshots"]

    def _latest_counts(self) -> dict[float, float]:
        """The events of the latest snapshots that held any, and of the newest, by their starts."""
        history = self.monitor.history
        volumes = history.before(history.end, "volume")
        ago = np.flatnonzero(volumes >= 0)[::-1]
        starts = self.timeline.origin + (history.end - 1 - ago) * self.training["step"]
        counts = dict(zip(starts.tolist(), np.exp(volumes[ago]).tolist(), strict=True))
        return counts | {self.newest.start: len(self.newest.edges)}

    def _nothing_came(self) -> Detection:
        """An empty input names no time, so it stands for as long as a call usually covers.

        If that is usually busy, it is an alarm and leaves its place to the real input. If not, the
        next empty input stands for the time after it.
        """
        step = self.training["step"]
        ends = list(dict(zip(self.calls, self.starts, strict=True)).values())[-CALLS_COMPARED:]
        span = self.monitor.season.day
        if len(ends) > 1:
            span = max(round(np.quantile(np.diff(ends), 0.5, method="lower") / step), 1)
        starts = self.newest.start + step * (self.empty_calls * span + 1 + np.arange(span))
        nothing = replace(self.newest, edges=self.newest.edges[:0])
        recent = [self.newest.snapshot] if len(self.newest.edges) else self.monitor.recent
        monitor = replace(self.monitor, recent=recent)
        found = (self._assess(replace(nothing, start=start), monitor) for start in starts.tolist())
        worst = max(found, key=lambda assessment: assessment.readings["volume"].severity)
        index = self._next_index(worst.period.start)
        verdict = verdict_on(worst, index, None, self.sensitivity, self.schema.ids)
        self.empty_calls += not verdict["anomalous"]
        return Detection([verdict])

    def _late(self, periods: list[Period]) -> list[float]:
        """Closed snapshots that bring more pairs than were judged, and those before the first."""
        judged = {s: v["edges"] for s, v in zip(self.starts, self.snapshots, strict=True)}
        return [
            period.start
            for period in periods
            if not self.timeline.origin <= period.start <= self.training["end"]
            and period.start < self.newest.start
            and len(period.snapshot) > judged.get(period.start, 0)
        ]

    def _detection(self, places: list[int], late: list[float], repeated: bool) -> Detection:
        gaps = []
        if places:
            first = self.calls.index(self.calls[places[0]])
            after = self.starts[first - 1] if first else self.training["end"]
            gaps = [start for start in self.missing if after < start < self.starts[places[-1]]]
        missing, late = ([*map(self.schema.clock.number, starts)] for starts in (gaps, late))
        return Detection([self.snapshots[place] for place in places], missing, late, repeated)
