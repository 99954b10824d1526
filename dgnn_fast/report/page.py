"""Sets a model's facts and plots in one page."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dgnn_fast.report import markup, plots
from dgnn_fast.report.labels import confusion_table
from dgnn_fast.report.metrics_table import metrics_notes, metrics_table
from dgnn_fast.report.profile import data_name, profile_rows
from dgnn_fast.report.stages import stage_named

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TASKS = {"link": "Links", "node": "Node labels", "edge": "Edge labels", "embed": "Embeddings"}


def render_report(
    profile: dict[str, Any],
    settings: dict[str, Any],
    metrics: dict[str, Any],
    *,
    embedding: plots.EmbeddingMap | None = None,
) -> str:
    """The page for `profile_events`' facts, a run's settings and the JSON of its training."""
    model = settings.get("model", "dedgcn")
    task = TASKS[settings.get("task", "link")]
    chosen = [(name, str(value)) for name, value in settings.items() if value is not None]
    sections = {
        "Test results": _figures(metrics, model),
        "Confusion matrix": markup.table(*confusion_table(metrics["confusion"]))
        if "confusion" in metrics
        else "",
        "What the model learned": markup.grid(_task_plots(metrics, embedding)),
        "How the data was read": markup.notes(profile["summary"].splitlines(), "")
        + markup.table((), profile_rows(profile)),
        "Activity over time": _plot(plots.activity(profile), "Events in equal spans of time."),
        "Learning curves": markup.grid(
            _learning_curve(stage, curve)
            for stage, curve in (metrics.get("curves") or {}).items()
            if curve
        ),
        "Settings": markup.table((), chosen),
    }
    size = f"{profile['events']:,} events among {profile['nodes']:,} nodes"
    lead = markup.notes([f"{size}, from {profile['period']}."], "")
    return markup.page(f"{task} in {data_name(profile)}, by {model}", sections, lead)


def _learning_curve(name: str, curve: list[dict[str, Any]]) -> str:
    stage = stage_named(name)
    caption = f"{stage.title[0].upper()}{stage.title[1:]}: the training loss"
    if any(point["validation"] is not None for point in curve):
        caption += f", and the validation {stage.metric} (dashed; {stage.direction})"
    return _plot(plots.learning_curve(curve, stage), f"{caption}.")


def _figures(metrics: dict[str, Any], model: str) -> str:
    header, rows = metrics_table(metrics, model)
    notes = metrics_notes(metrics)
    if "train_seconds" in metrics:
        notes.append(f"training: {metrics.get('epochs')} epochs, {metrics['train_seconds']:.1f} s")
    return (markup.table(header, rows) if rows else "") + markup.notes(notes)


def _task_plots(metrics: dict[str, Any], embedding: plots.EmbeddingMap | None) -> Iterable[str]:
    if points := metrics.get("precision_recall"):
        caption = "Precision and recall on the test part; nearer the top right is better."
        yield _plot(plots.precision_recall(points), caption)
    if embedding is not None and len(embedding.vectors) > 1:
        keys = "".join(
            f'<span class="key"><span style="color:{colour}">●</span> '
            f"{markup.text(str(name))}</span>"
            for name, colour in zip(embedding.classes, plots.CLASS_COLOURS, strict=False)
        )
        caption = f"The embeddings of {len(embedding.vectors):,} nodes, flattened by PCA."
        yield _plot(plots.embedding_map(embedding), caption, keys)


def _plot(figure: Figure, caption: str, keys: str = "") -> str:
    return markup.picture(plots.as_png(figure), caption, keys)
