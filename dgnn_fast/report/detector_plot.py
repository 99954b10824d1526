"""A detector's verdicts over time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from dgnn_fast.data.clock import Clock
from dgnn_fast.report.plots import BLUE, GREY, RED, column, restyle
from dgnn_fast.report.verdict_labels import moment_of

BAND = "#dbeafe"
LINEAR_RANGE = 4  # Counts that reach more times their median than this get a logarithmic axis.


def verdicts_over_time(verdicts: Sequence[dict[str, Any]], clock: Clock) -> Figure:
    """Severity, events and score. In each, a point outside the shaded band is an alarm."""
    figure = Figure(figsize=(9.0, 6.0), dpi=160)
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.08, top=0.94, hspace=0.32)
    panels = [restyle(axes) for axes in figure.subplots(3, sharex=True, height_ratios=(3, 4, 2))]
    times = np.array([moment_of(clock, v["time"]) or v["time"] for v in verdicts])
    severity, events = column(verdicts, "severity"), column(verdicts, "events")
    bands = [verdict["expected_events"] or (np.nan, np.nan) for verdict in verdicts]
    low, high = np.reshape(bands, (-1, 2)).T
    empty = column(verdicts, "edges") == 0
    score = np.where(empty, np.nan, column(verdicts, "score"))
    threshold = np.where(empty, np.nan, column(verdicts, "threshold"))

    _panel(panels[0], "Severity: above 1 is an alarm", times, severity, 0, 1)
    panels[0].set_ylim(0, 1.1 * severity.max(initial=1.5))

    # The line skips what is rightly empty, or every weekend would look like a plunge.
    closed = empty & (severity <= 1)
    _panel(panels[1], "Events", times, np.where(closed, np.nan, events), low, high)
    panels[1].plot(times[closed], events[closed], ".", color=GREY, markersize=3, clip_on=False)
    counted = events[events > 0] if (events > 0).any() else np.ones(1)
    if counted.max() > LINEAR_RANGE * np.median(counted):
        panels[1].set_yscale(
            "symlog", linthresh=10 ** max(int(np.log10(np.median(counted))) - 1, 0)
        )
        panels[1].yaxis.set_minor_locator(NullLocator())
    panels[1].set_ylim(0, 1.5 * counted.max())
    panels[1].yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))

    _panel(
        panels[2],
        "Score: how well the model foresaw the links; higher is better",
        times,
        score,
        threshold,
        1,
    )
    lowest = score[~empty].min(initial=1.0)
    panels[2].set_ylim(lowest - max(0.03, (1 - lowest) / 3), 1)

    panels[0].legend(
        frameon=False, fontsize=8, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.95)
    )
    axis = panels[2].xaxis
    if times.dtype == object:
        axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))
    else:
        axis.set_label_text("time")
    return figure


def _panel(
    axes: Axes, title: str, times: np.ndarray, values: np.ndarray, low: Any, high: Any
) -> None:
    axes.set_title(title, loc="left", fontsize=10)
    axes.fill_between(times, low, high, step="mid", color=BAND, linewidth=0, label="expected")
    axes.plot(times, values, ".-", color=BLUE, linewidth=0.7, markersize=2)
    outside = (values < low) | (values > high)
    axes.plot(
        times[outside], values[outside], "o", color=RED, markersize=4, label="alarm", clip_on=False
    )
    axes.margins(x=0.01)
