"""Anomaly detection on snapshots, in the user's own ids and times, from one call to the next."""

from __future__ import annotations

import os
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from dgnn_fast.data import Events, read_events
from dgnn_fast.data.snapshots import Snapshot, Timeline
from dgnn_fast.detection.monitor import Monitor
from dgnn_fast.detection.schedule import all_periods, amended, check_gap, skipped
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

Verdict = dict[str, Any]


@dataclass(frozen=True)
class Detection:
    """What one call found. Times are numbers in the data's unit; dates are Unix seconds."""

    snapshots: list[Verdict]
    missing: list[float] = field(default_factory=list)  # Snapshots that were due, and never came.
    late: list[float] = field(default_factory=list)  # Came after a later one, so were not scored.
    repeated: bool = False  # Nothing was new, and these are the earlier verdicts.

    @property
    def alarm(self) -> bool:
        return any(verdict["anomalous"] for verdict in self.snapshots)


@dataclass(eq=False, repr=False)
class Detector:
    """Learns how a network usually changes, then judges each later snapshot from its past.

    Make one with `fit` or `load`. `snapshots` holds every verdict so far.
    """

    settings: Settings
    schema: Schema
    timeline: Timeline
    monitor: Monitor
    newest: Period  # It joins the monitor's past only when a later one comes.
    training: dict[str, Any]
    snapshots: list[Verdict] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)  # The offset of each verdict's snapshot,
    calls: list[int] = field(default_factory=list)  # and the call that gave it.
    missing: list[float] = field(default_factory=list)
    folder: RunFolder | None = None

    @classmethod
    def fit(
        cls, data: Any, train_snapshots: int, *, hooks: Hooks | None = None, **options: Any
    ) -> Detector:
        """Learn on the first `train_snapshots` snapshots of `data`, and judge the rest.

        `options` are `every`, `model`, `preset`, `window`, `width`, `epochs`, `seed` and `device`.
        """
        if unknown := set(options) - set(OPTIONS):
            raise InputError(f"a detector has no option {min(unknown)}; use {', '.join(OPTIONS)}")
        settings, hooks = Settings(**{"model": "dedgcn", **options}), hooks or Hooks()
        if not settings.snapshots:
            raise InputError("a detector needs --model dedgcn, gcn, gcn-gru or evolvegcn")
        events = data if isinstance(data, Events) else read_events(data)
        least = max((settings.window or WINDOW) + 1, 5)
        timeline = Timeline.choose(events, settings.every, least)
        periods = all_periods(timeline, events)
        learned = [period for period in periods[: max(train_snapshots, 0)] if len(period.edges)]
        if train_snapshots > len(periods) or len(learned) < least:
            raise InputError(
                f"--train-snapshots {train_snapshots} must cover at least {least} snapshots that "
                f"hold events, and at most the {len(periods):,} that there are"
            )
        snapshots = [period.snapshot for period in learned]
        rows = slice(0, learned[-1].rows.stop)
        inputs = NodeInputs.fit(events, snapshots, rows, settings.preset == "paper")
        encoder = Encoder.untrained(inputs, settings, choose_device(settings.device))
        log = train_encoder(encoder, snapshots, len(snapshots), settings, hooks)
        empty_share = 1 - len(learned) / train_snapshots if timeline.width else 0.0
        monitor = Monitor.calibrated(encoder, snapshots, empty_share)
        newest = periods[train_snapshots - 1]
        if newest is not learned[-1]:
            monitor.accept(snapshots[-1], monitor.score(snapshots[-1]))
        starts = [period.start for period in periods[:train_snapshots]]
        training = {
            "snapshots": train_snapshots,
            "end": newest.start,
            "step": timeline.width or float(np.median(np.diff(starts))),
            "profile": profile_events(events),
            "metrics": {"epochs": log["epochs"], "curves": {"encoder": log["curve"]}},
        }
        detector = cls(settings, Schema.of(events), timeline, monitor, newest, training)
        detector._take(periods[train_snapshots:], hooks)
        return detector

    def update(self, data: Any, *, hooks: Hooks | None = None, **reading: Any) -> Detection:
        """Judge the snapshots of `data` that have not been seen.

        If none is new, give again what the call that judged the last of them gave.
        """
        if isinstance(data, Events):
            data, reading = data.to_frame(), {"src": "src", "dst": "dst", "time": "time", **reading}
        events = read_events(data, like=self.schema, **reading)
        if not (periods := all_periods(self.timeline, events)):
            return self._nothing_came()
        last = periods[-1].start
        check_gap((last - self.newest.start) / self.training["step"], events.clock.format(last))
        self.schema.ids = events.ids
        self.monitor.encoder.inputs.take_features(events)
        call = self._take(periods, hooks or Hooks())
        repeated = call not in self.calls[-1:]
        given = {period.start for period in periods}
        if repeated:
            call = max((self.calls[k] for k, s in enumerate(self.starts) if s in given), default=-1)
        places = [k for k, s in enumerate(self.starts) if self.calls[k] == call and s in given]
        return self._detection(places, self._late(periods), repeated)

    def everything(self) -> Detection:
        """All verdicts so far, and every snapshot that was missed."""
        return self._detection(list(range(len(self.snapshots))), [], repeated=False)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a run folder, with `report.html` and the plot `scores.png`."""
        from dgnn_fast.report import plots
        from dgnn_fast.report.page import render_report

        folder = RunFolder(path)
        if self.folder and self.folder.path == folder.path:
            folder = self.folder
        settings = {name: getattr(self.settings, name) for name in OPTIONS}
        profile, metrics = self.training["profile"], self.training["metrics"]
        files: dict[str, str | bytes] = {
            "report.html": render_report(profile, settings, metrics, anomalies=self.snapshots),
            "scores.png": plots.as_png(plots.anomaly_line(self.snapshots)),
        }
        state = {
            **{
                k: getattr(self, k) for k in ("training", "snapshots", "starts", "calls", "missing")
            },
            "terms": self.schema.state_dict(),
            "timeline": asdict(self.timeline),
            "monitor": self.monitor.state_dict(),
            "newest": self.newest.state_dict(),
        }
        folder.save(Run(KIND, settings, metrics, state), files=files, overwrite=overwrite)
        self.folder = folder

    @classmethod
    def load(cls, path: str | os.PathLike[str] | RunFolder, device: str = "auto") -> Detector:
        folder = path if isinstance(path, RunFolder) else RunFolder(path)
        run = folder.load()
        if run.kind != KIND:
            raise InputError(f"{folder.name} is not a detector; make one with `detect --out`")
        state: dict[str, Any] = run.state | {
            "schema": Schema.from_state_dict(run.state["terms"]),
            "timeline": Timeline(**run.state["timeline"]),
            "monitor": Monitor.from_state_dict(run.state["monitor"], choose_device(device)),
            "newest": Period.from_state_dict(run.state["newest"]),
        }
        del state["terms"]
        return cls(Settings(**run.settings), folder=folder, **state)

    def _take(self, periods: list[Period], hooks: Hooks) -> int:
        """Judge what is new, and return the number of this call."""
        call = self.calls[-1] + 1 if self.calls else 0
        periods = [period for period in periods if period.start >= self.newest.start]
        for done, period in enumerate(periods, start=1):
            if period.start > self.newest.start:
                self.missing += skipped(self.newest.start, period.start, self.training["step"])
                index, last = self._next_index(period.start), self.newest.snapshot
                score = self.snapshots[-1]["score"] if self.starts else self.monitor.score(last)
                self.monitor.accept(last, score)
                self.newest = period
            elif changed := amended(self.newest, period):
                self.newest = changed
                if not self.starts:
                    continue
                index = self.snapshots.pop()["index"]
                del self.starts[-1], self.calls[-1]
            else:
                continue
            time = self.schema.clock.number(period.start)
            self.snapshots.append(
                self._named(self.monitor.judge(self.newest.snapshot), index, time)
            )
            if period.width and not len(period.edges) and not self.monitor.empty_is_usual:
                self.missing.append(period.start)
            self.starts.append(period.start)
            self.calls.append(call)
            hooks.progress("detect", done, len(periods))
        return call

    def _next_index(self, start: float) -> int:
        if self.timeline.width:
            return round((start - self.timeline.origin) / self.timeline.width)
        return self.snapshots[-1]["index"] + 1 if self.snapshots else self.training["snapshots"]

    def _named(self, verdict: Verdict, index: int, time: float | None) -> Verdict:
        verdict = {"index": index, "time": time, **verdict}
        names = self.schema.ids.names
        return verdict | {key: names(verdict[key]).tolist() for key in ("nodes", "vanished")}

    def _nothing_came(self) -> Detection:
        """An empty input that names no time is an alarm, and leaves its place to the real one."""
        recent = [self.newest.snapshot] if len(self.newest.edges) else self.monitor.recent
        nothing = Snapshot.of(self.newest.edges[:0])
        verdict = replace(self.monitor, recent=recent, empty_is_usual=False).judge(nothing)
        index = self._next_index(self.newest.start + self.training["step"])
        return Detection([self._named(verdict, index, None)])

    def _late(self, periods: list[Period]) -> list[float]:
        """Closed snapshots that bring more pairs than were judged."""
        judged = {s: v["edges"] for s, v in zip(self.starts, self.snapshots, strict=True)}
        return [
            period.start
            for period in periods
            if self.training["end"] < period.start < self.newest.start
            and len(period.snapshot) > judged.get(period.start, 0)
        ]

    def _detection(self, places: list[int], late: list[float], repeated: bool) -> Detection:
        gaps = []
        if places:
            after = self.starts[places[0] - 1] if places[0] else self.training["end"]
            gaps = [start for start in self.missing if after < start < self.starts[places[-1]]]
        missing, late = ([*map(self.schema.clock.number, starts)] for starts in (gaps, late))
        return Detection([self.snapshots[place] for place in places], missing, late, repeated)
