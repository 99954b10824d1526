"""The self-contained `report.html` of a run."""

from dgnn_fast.tasks.report.page import render_report
from dgnn_fast.tasks.report.plots import EmbeddingMap

__all__ = ["EmbeddingMap", "render_report"]
