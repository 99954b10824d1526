"""A detector's report: what happened and when, and then how it was found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dgnn_fast.data.clock import NANOSECONDS, Clock
from dgnn_fast.report import markup, plots
from dgnn_fast.report.detector_plot import verdicts_over_time
from dgnn_fast.report.profile import data_name, profile_rows
from dgnn_fast.report.verdict_labels import moment_of, nanoseconds_in, severity_label, time_label

MAX_ALARMS_LISTED = 500
PERIODS = {NANOSECONDS[name[0]]: name for name in ("minutes", "hours", "days", "weeks")}


def detector_files(
    verdicts: Sequence[dict[str, Any]],
    training: dict[str, Any],
    settings: dict[str, Any],
    clock: Clock,
) -> dict[str, str | bytes]:
    """`report.html` and `scores.png`."""
    plot, profile = plots.as_png(verdicts_over_time(verdicts, clock)), training["profile"]
    alarms = [verdict for verdict in verdicts if verdict["anomalous"]]
    step = training["step"]
    periods = PERIODS.get(nanoseconds_in(clock, step), "snapshots")
    caption = (
        "The shaded band is what was expected, given the weeks before. Red marks an alarm, "
        "and grey a time with no events, as is usual then."
    )
    method = (
        f"The first {training['snapshots']:,} {periods} taught the detector what is normal. Each "
        "later one was judged from its past alone, on the number of events, repeated events, "
        "unexpected pairs, bursts from one node, and a model's forecast of the links. Severity is "
        "the largest departure, as a multiple of what was tolerated."
    )
    chosen = [(name, str(value)) for name, value in settings.items() if value is not None]
    sections = {
        "Over time": markup.picture(plot, caption) if verdicts else "",
        "What happened, newest first": _alarm_table(alarms, clock, step) if alarms else "",
        "How this was found": markup.notes([method], ""),
        "The first data that it was given": markup.notes(profile["summary"].splitlines())
        + markup.table((), profile_rows(profile)),
        "Settings": markup.table((), chosen),
    }
    title = f"Alarms in {len(alarms):,} of {len(verdicts):,} {periods} of {data_name(profile)}"
    page = markup.page(title, sections, markup.notes(_summary(verdicts, clock, step), ""))
    return {"report.html": page, "scores.png": plot}


def _summary(verdicts: Sequence[dict[str, Any]], clock: Clock, step: float) -> list[str]:
    if not verdicts:
        return ["Nothing has been judged yet."]
    first, last = (time_label(clock, verdicts[place]["time"], step) for place in (0, -1))
    zone = f" ({clock.timezone or 'UTC'})" if moment_of(clock, clock.origin) else ""
    state = "raised an alarm" if verdicts[-1]["anomalous"] else "was normal"
    lines = [f"From {first} to {last}{zone}. The latest {state}."]
    if (worst := max(verdicts, key=lambda verdict: verdict["severity"]))["anomalous"]:
        lines.append(
            f"The most severe was {time_label(clock, worst['time'], step)}: {worst['reasons'][0]}."
        )
    return lines


def _alarm_table(alarms: Sequence[dict[str, Any]], clock: Clock, step: float) -> str:
    rows = [
        (
            time_label(clock, alarm["time"], step),
            severity_label(alarm["severity"]),
            _sentences(alarm["reasons"]),
        )
        for alarm in alarms[::-1][:MAX_ALARMS_LISTED]
    ]
    unlisted = [f"Earlier alarms, not listed: {len(alarms) - len(rows):,}."] * (
        len(alarms) > len(rows)
    )
    return markup.table(("when", "severity", "what happened"), rows) + markup.notes(unlisted)


def _sentences(reasons: Sequence[str]) -> str:
    return "\n".join(f"{reason[0].upper()}{reason[1:]}." for reason in reasons)
