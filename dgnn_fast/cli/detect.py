"""The `detect` command."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dgnn_fast.cli.options import (
    DataArgument,
    DeviceOption,
    JsonOption,
    OverwriteOption,
    option_group,
    reading_options,
)
from dgnn_fast.cli.output import ConsoleHooks, print_json, print_table, say
from dgnn_fast.errors import InputError

if TYPE_CHECKING:
    from dgnn_fast.detection.detector import Detection, Detector

ALARM_STATUS = 3

learning_options = option_group(
    "learning",
    "Learning a detector",
    {
        "train_snapshots": (int, "How many of the first snapshots show what is normal."),
        "every": (str, "A snapshot's width: 2h, 1d, or a number in the data's unit."),
        "model": (str, "dedgcn, gcn, gcn-gru or evolvegcn."),
        "preset": (str, "default or paper."),
        "window": (int, "Snapshots from which the next is predicted."),
        "width": (int, "The size of an embedding."),
        "epochs": (int, "Passes over the training snapshots."),
        "seed": (int, "The seed of every random choice."),
    },
)


@reading_options
@learning_options
def detect(
    data: DataArgument,
    learning: dict[str, Any],
    reading: dict[str, Any],
    out: Annotated[Path | None, typer.Option(help="The folder for a new detector.")] = None,
    run: Annotated[Path | None, typer.Option(help="A saved detector, to carry on.")] = None,
    sensitivity: Annotated[
        float | None, typer.Option(help="Above 1 for more alarms, below for fewer. It is saved.")
    ] = None,
    max_gap: Annotated[str | None, typer.Option(help="Allow a pause this long, as 90d.")] = None,
    fail_on_alarm: Annotated[
        bool, typer.Option("--fail-on-alarm", help="Exit with status 3 on an alarm.")
    ] = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Find abnormal snapshots. With --run, judge those not yet seen; quiet if all is normal."""
    judging = {"sensitivity": sensitivity, "max_gap": max_gap}
    judging = {name: value for name, value in judging.items() if value is not None}
    if run is None:
        detector = _learn(data, learning | judging, reading, out, overwrite, device)
        found = detector.everything()
    elif given := [*learning, *["out"] * (out is not None), *["overwrite"] * overwrite]:
        raise InputError(f"--{given[0].replace('_', '-')} is for a new detector, not for --run")
    else:
        detector, found = _carry_on(data, reading | judging, run, device)

    _report_gaps(detector, found)
    if as_json:
        print_json({**asdict(found), "alarm": found.alarm})
    elif found.alarm:
        _print_alarms(detector, found)
    if run is None:
        alarms = sum(verdict["anomalous"] for verdict in found.snapshots)
        saved = f" The report is {out / 'report.html'}." if out else ""
        say(f"{alarms:,} of {len(found.snapshots):,} snapshots raised an alarm.{saved}")
    if fail_on_alarm and found.alarm:
        raise typer.Exit(ALARM_STATUS)


def _learn(
    data: str,
    learning: dict[str, Any],
    reading: dict[str, Any],
    out: Path | None,
    overwrite: bool,
    device: str,
) -> Detector:
    if "train_snapshots" not in learning:
        raise InputError("give --train-snapshots N to learn a detector, or --run to use one")
    from dgnn_fast.data import read_events
    from dgnn_fast.detection.detector import Detector
    from dgnn_fast.runs.store import RunFolder

    if out:
        RunFolder(out).check_writable(overwrite=overwrite)
    events = read_events(data, **reading)
    say(events.summary)
    with ConsoleHooks() as hooks:
        detector = Detector.fit(events, hooks=hooks, device=device, **learning)
    if out:
        detector.save(out, overwrite)
    return detector


def _carry_on(
    data: str, options: dict[str, Any], run: Path, device: str
) -> tuple[Detector, Detection]:
    from dgnn_fast.detection.detector import Detector
    from dgnn_fast.runs.store import RunFolder

    folder = RunFolder(run)
    with folder.locked() if folder.holds_run else nullcontext():
        detector = Detector.load(folder, device)
        newest = detector.newest
        found = detector.update(data, **options)
        if detector.newest is not newest or not found.repeated or "sensitivity" in options:
            detector.save(run)
    return detector, found


def _when(detector: Detector, time: float | None) -> str:
    from dgnn_fast.report.verdict_labels import time_label

    clock, step = detector.schema.clock, detector.training["step"]
    return "an empty input" if time is None else time_label(clock, time, step)


def _report_gaps(detector: Detector, found: Detection) -> None:
    from dgnn_fast.data.features import list_names

    for times, what in (
        (found.missing, "Snapshots are missing"),
        (found.late, "Events came after a later snapshot, and were not judged"),
    ):
        if times:
            say(f"{what}: {list_names(_when(detector, time) for time in times)}.")


def _print_alarms(detector: Detector, found: Detection) -> None:
    from dgnn_fast.report.verdict_labels import severity_label

    print_table(
        ("alarm at snapshot", "time", "severity", "what happened"),
        (
            (
                verdict["index"],
                _when(detector, verdict["time"]),
                severity_label(verdict["severity"]),
                "\n".join(verdict["reasons"]),
            )
            for verdict in found.snapshots
            if verdict["anomalous"]
        ),
    )
