"""Sets a run's facts and plots in one page. All text passes through `_text`, which escapes it."""

from __future__ import annotations

import html
from base64 import b64encode
from collections.abc import Iterable, Sequence
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

from dgnn_fast import __version__
from dgnn_fast.report import plots
from dgnn_fast.report.metrics_table import metrics_notes, metrics_table
from dgnn_fast.report.profile import profile_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ALARMS_LISTED = 200
TASKS = {"link": "links", "node": "node labels", "edge": "edge labels", "embed": "embeddings"}


def render_report(
    profile: dict[str, Any],
    settings: dict[str, Any],
    metrics: dict[str, Any],
    *,
    embedding: plots.EmbeddingMap | None = None,
    anomalies: Sequence[dict[str, Any]] | None = None,
) -> str:
    """The page for `profile_events`' facts, a run's settings and the JSON of its training."""
    model = settings.get("model", "dedgcn")
    task = "anomalies" if anomalies is not None else TASKS[settings.get("task", "link")]
    chosen = [(name, str(value)) for name, value in settings.items() if value is not None]
    sections = {
        "Metrics": _figures(metrics, model),
        "Anomalies": _anomalies(anomalies) if anomalies else "",
        "What the model learned": _grid(_task_plots(metrics, embedding)),
        "How the data was read": _notes(profile["summary"].splitlines(), "")
        + _table((), profile_rows(profile)),
        "Activity over time": _plot(plots.activity(profile), "Events in equal spans of time."),
        "Learning curves": _grid(
            _plot(plots.learning_curve(curve), f"Stage: {stage}")
            for stage, curve in (metrics.get("curves") or {}).items()
            if curve
        ),
        "Settings": _table((), chosen),
    }
    page = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return page.substitute(
        title=_text(f"{model}: {task}"),
        body="\n".join(f"<h2>{name}</h2>\n{body}" for name, body in sections.items() if body),
        version=__version__,
    )


def _figures(metrics: dict[str, Any], model: str) -> str:
    header, rows = metrics_table(metrics, model)
    notes = metrics_notes(metrics)
    if "train_seconds" in metrics:
        notes.append(f"training: {metrics.get('epochs')} epochs, {metrics['train_seconds']:.1f} s")
    return (_table(header, rows) if rows else "") + _notes(notes)


def _task_plots(metrics: dict[str, Any], embedding: plots.EmbeddingMap | None) -> Iterable[str]:
    if points := metrics.get("precision_recall"):
        yield _plot(plots.precision_recall(points), "Precision and recall on the test part.")
    if embedding is not None and len(embedding.vectors) > 1:
        keys = "".join(
            f'<span class="key"><span style="color:{colour}">●</span> {_text(str(name))}</span>'
            for name, colour in zip(embedding.classes, plots.CLASS_COLOURS, strict=False)
        )
        caption = f"The embeddings of {len(embedding.vectors):,} nodes, flattened by PCA."
        yield _plot(plots.embedding_map(embedding), caption, keys)


def _anomalies(snapshots: Sequence[dict[str, Any]]) -> str:
    alarms = [snapshot for snapshot in snapshots if snapshot["anomalous"]]
    caption = f"{len(alarms):,} of {len(snapshots):,} snapshots raised an alarm."
    if len(alarms) > MAX_ALARMS_LISTED:
        caption += f" The latest {MAX_ALARMS_LISTED} are listed."
    rows = [
        (alarm["index"], str(alarm["time"]), alarm["score"], ", ".join(map(str, alarm["nodes"])))
        for alarm in alarms[-MAX_ALARMS_LISTED:]
    ]
    header = ("snapshot", "time", "score", "nodes that changed most")
    return _plot(plots.anomaly_line(snapshots), caption) + (_table(header, rows) if rows else "")


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "–" if value is None else html.escape(str(value))


def _notes(lines: Iterable[str], style: str = "quiet") -> str:
    return "".join(f'<p class="{style}">{_text(line)}</p>' for line in lines)


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    lines = (line("th", header) if header else "") + "".join(line("td", row) for row in rows)
    return f'<div class="table"><table>\n{lines}</table></div>'


def _plot(figure: Figure, caption: str, keys: str = "") -> str:
    image = b64encode(plots.as_png(figure)).decode()
    return (
        f'<figure><img alt="{_text(caption)}" src="data:image/png;base64,{image}">'
        f"<figcaption>{_text(caption)}<br>{keys}</figcaption></figure>\n"
    )


def _grid(figures: Iterable[str]) -> str:
    body = "".join(figures)
    return body and f'<div class="plots">{body}</div>'
