"""What a run keeps about its training: enough for its report and for `--resume`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dgnn_fast.data import Events
from dgnn_fast.predictors.base import Predictor
from dgnn_fast.report.page import render_report
from dgnn_fast.report.plots import EmbeddingMap
from dgnn_fast.report.profile import profile_events
from dgnn_fast.settings import Settings

NODES_DRAWN = 3000


@dataclass
class Provenance:
    """The report is drawn at the first save and then kept, so that later saves are quick."""

    job: dict[str, Any]
    profile: dict[str, Any]
    embedding: dict[str, Any] | None = None
    report: str | None = None
    # Where the model was refitted: the predictor that was tested, without its temporal state.
    tested: dict[str, Any] | None = None

    @classmethod
    def of(
        cls, job: dict[str, Any], events: Events, settings: Settings, predictor: Predictor
    ) -> Provenance:
        embedding = None
        if predictor.has_embeddings and (settings.snapshots or settings.task != "link"):
            nodes = np.sort(np.random.default_rng(0).permutation(events.num_nodes)[:NODES_DRAWN])
            embedding = {
                "vectors": predictor.embed(nodes),
                "labels": None if events.node_labels is None else events.node_labels[nodes],
                "classes": events.node_classes,
            }
        return cls(job, profile_events(events), embedding)

    def render(self, settings: Settings, metrics: dict[str, Any]) -> str:
        if self.report is None:
            drawn = EmbeddingMap(**self.embedding) if self.embedding else None
            self.report = render_report(
                self.profile, settings.applicable(), metrics, embedding=drawn
            )
            self.embedding = None
        return self.report
