"""The report's plots. No text from the data goes into one: the page sets that, escaped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dgnn_fast.data.clock import NANOSECONDS
from dgnn_fast.report.stages import Stage

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, RED, GREY = "#2563eb", "#d97706", "#dc2626", "#9ca3af"
CLASS_COLOURS = (
    *(BLUE, ORANGE, "#059669", RED, "#7c3aed", "#0891b2"),
    *("#db2777", "#65a30d", "#78350f", "#1e293b", "#eab308", "#f9a8d4"),
)
WIDE, HALF = (9.0, 2.6), (4.4, 3.1)


@dataclass(frozen=True)
class EmbeddingMap:
    """Vectors [n, width] to draw, with a class number for each (-1 for none) if there are any."""

    vectors: np.ndarray
    labels: np.ndarray | None = None
    classes: Sequence[Any] = ()


def activity(profile: dict[str, Any]) -> Figure:
    counts = profile["activity"]
    edges = np.linspace(float(profile["first_time"]), float(profile["last_time"]), len(counts) + 1)
    figure, axes = _canvas(WIDE, "", "events")
    unit = profile["unix_unit"]
    dated = unit is not None and edges[-1] > edges[0]
    x = (edges * (NANOSECONDS[unit] / 1e3)).astype("datetime64[us]") if dated else edges
    axes.fill_between(x, [*counts, counts[-1]], step="post", color=BLUE, linewidth=0)
    axes.set_ylim(bottom=0)
    axes.margins(x=0)
    if dated:
        from matplotlib.dates import ConciseDateFormatter

        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set_xlabel("date (UTC)" if dated else "time")
    return figure


def learning_curve(curve: Sequence[dict[str, Any]], stage: Stage) -> Figure:
    from matplotlib.ticker import MaxNLocator

    figure, axes = _canvas(HALF, "epoch", "training loss (lower is better)", right=0.8)
    epochs = [point["epoch"] for point in curve]
    axes.plot(epochs, column(curve, "loss"), ".-", color=BLUE)
    axes.yaxis.label.set_color(BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    validation = column(curve, "validation")
    if np.isfinite(validation).any():
        twin = axes.twinx()
        known = np.isfinite(validation)
        twin.plot(np.array(epochs)[known], validation[known], ".--", color=ORANGE)
        twin.locator_params(axis="y", nbins=5)
        twin.set_ylabel(f"validation {stage.metric} ({stage.direction})", color=ORANGE)
        twin.tick_params(labelsize=8)
        twin.ticklabel_format(axis="y", useOffset=False)
        twin.spines[["top", "left", "bottom"]].set_visible(False)
        twin.spines["right"].set_color(GREY)
    return figure


def precision_recall(points: dict[str, list[float]]) -> Figure:
    figure, axes = _canvas(HALF, "recall", "precision")
    axes.plot(points["recall"], points["precision"], color=BLUE)
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    return figure


def embedding_map(embedding: EmbeddingMap) -> Figure:
    """The first two principal components."""
    centred = embedding.vectors.astype(np.float64) - embedding.vectors.mean(axis=0)
    _, directions = np.linalg.eigh(centred.T @ centred)
    points = centred @ directions[:, [-1, -min(2, len(directions))]]
    colours: Any = BLUE
    if embedding.labels is not None:
        coloured = (embedding.labels >= 0) & (embedding.labels < len(CLASS_COLOURS))
        colours = np.array([*CLASS_COLOURS, GREY])[np.where(coloured, embedding.labels, -1)]
    figure, axes = _canvas(HALF, "first component", "second component")
    size = 16 if len(points) < 500 else 6
    axes.scatter(points[:, 0], points[:, 1], s=size, c=colours, alpha=0.75, linewidths=0)
    return figure


def column(rows: Sequence[dict[str, Any]], key: str) -> np.ndarray:
    return np.array([row.get(key) for row in rows], dtype=float)


def _canvas(size: tuple[float, float], x: str, y: str, right: float = 0.97) -> tuple[Figure, Axes]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, dpi=160)
    # Fixed margins: an automatic layout would draw everything twice.
    figure.subplots_adjust(left=0.72 / size[0], bottom=0.5 / size[1], right=right, top=0.95)
    return figure, restyle(figure.add_subplot(xlabel=x, ylabel=y))


def restyle(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(labelsize=8, color=GREY)
    return axes


def as_png(figure: Figure) -> bytes:
    from io import BytesIO

    image = BytesIO()
    figure.savefig(image, format="png")
    return image.getvalue()
