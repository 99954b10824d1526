"""Draws the pictures of the tutorial: `python docs/pictures/draw.py CollegeMsg.txt`."""

import argparse
import re
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import DateFormatter
from matplotlib.figure import Figure

import dgnn_fast
from dgnn_fast.data.splits import split_by_time
from dgnn_fast.report.plots import BLUE, GREY, ORANGE, RED, restyle

HERE = Path(__file__).resolve().parent
PAST = 50_000


def parts(axes: Axes, events: dgnn_fast.Events) -> None:
    split = split_by_time(events.time[:PAST], 0.15, 0.15)
    days = events.times().astype("datetime64[s]").astype("datetime64[D]")
    calendar, below = np.arange(days[0], days[-1] + 1), 0
    for name, rows, colour in (
        ("training", split.train, BLUE),
        ("validation", split.validation, ORANGE),
        ("test", split.test, RED),
        ("arrives later", slice(PAST, None), GREY),
    ):
        counts = np.bincount((days[rows] - days[0]).astype(int), minlength=len(calendar))
        axes.bar(calendar, counts, 1, bottom=below, color=colour, label=name)
        below += counts
    axes.xaxis.set_major_formatter(DateFormatter("%b %Y"))
    axes.set_ylabel("messages a day")


def baselines(axes: Axes, metrics: dict[str, Any]) -> None:
    names = ("ap", "hits_at_10", "new_pair_hits_at_10")
    results = {"the model": metrics["test"], **metrics["baselines"]}
    for place, (model, colour) in enumerate(zip(results, (BLUE, ORANGE, GREY), strict=True)):
        values = [results[model][name] for name in names]
        bars = axes.bar(np.arange(3) + (place - 1) / 4, values, 0.23, color=colour, label=model)
        axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.set_xticks(range(3), names)
    axes.set(ylim=(0, 1.08), ylabel="higher is better")


def live(axes: Axes, scores: np.ndarray) -> None:
    labels = ["real recipient", "random recipient"]
    axes.hist(scores, np.linspace(0, 1, 21), color=[BLUE, GREY], label=labels)
    axes.set(xlabel="score", ylabel="messages")


def follow_the_tutorial(file: Path) -> tuple[dict[str, Any], np.ndarray]:
    """The metrics of its training, and the scores of its live loop."""
    (code,) = re.findall(
        r"^```python\n(.*?)^```", (HERE / "../tutorial.md").read_text(), re.M | re.S
    )
    with TemporaryDirectory() as folder, chdir(folder):
        lines = Path(shutil.copy(file, "CollegeMsg.txt")).read_text().splitlines(keepends=True)
        Path("past.txt").write_text("".join(lines[:PAST]))
        metrics = dgnn_fast.fit("past.txt", out="runs/uci").metrics
        names: dict[str, Any] = {}
        exec(code, names)
    return metrics, np.array(names["scores"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    file = parser.parse_args().file.resolve()
    metrics, scores = follow_the_tutorial(file)
    for draw, data in ((parts, dgnn_fast.read_events(file)), (baselines, metrics), (live, scores)):
        figure = Figure(figsize=(7, 2.5), dpi=150, layout="constrained")
        axes = restyle(figure.add_subplot())
        draw(axes, data)
        figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
        figure.savefig(HERE / f"{draw.__name__}.png")


if __name__ == "__main__":
    main()
