"""The object that `fit` and `load` return."""

from __future__ import annotations

import copy
import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from dgnn_fast.data import Events
from dgnn_fast.errors import InputError
from dgnn_fast.predictors.base import TESTED, Predictor, as_stream
from dgnn_fast.predictors.loading import load_predictor
from dgnn_fast.runs.store import Run, RunFolder
from dgnn_fast.runtime.device import choose_device, same_or_auto
from dgnn_fast.serving.classify import ClassifyCalls
from dgnn_fast.serving.ingest import IngestCalls
from dgnn_fast.serving.journal import Journal
from dgnn_fast.serving.provenance import Provenance
from dgnn_fast.serving.recommend import RecommendCalls
from dgnn_fast.serving.schema import Schema
from dgnn_fast.serving.state import guarded
from dgnn_fast.serving.update import FileCalls
from dgnn_fast.serving.watermark import Watermark
from dgnn_fast.settings import MODELS, Settings


@dataclass(eq=False, repr=False)
class Model(RecommendCalls, ClassifyCalls, IngestCalls, FileCalls):
    """A trained model that answers in your own ids and times, and takes in new events.

    Get one from `fit` or `load`. Each of `src`, `dst`, `t` and `nodes` is a scalar or a sequence,
    and a scalar stands for every row. Times are numbers in the data's unit, datetimes, or text for
    either. Rows may come in any order. An unknown id is treated as a node with no past.

    An answer for time t depends only on earlier events, and asking changes nothing. A call with a
    bad row raises a `ValueError` that names it, and leaves the model as it was. Calls from several
    threads take turns, and `copy.deepcopy` gives an independent model.

    Attributes:
        metrics: The figures from training. Those of the test part are under `"test"`.
        settings: The `Settings` that it was trained with.

    Examples:
        >>> chance = model.score("user001", "user002", model.now)
        >>> model.observe("user001", "user002", model.now)
        1
        >>> best, share = model.recommend("user001", k=3)[0]
    """

    metrics: dict[str, Any]
    _folders: dict[Path, RunFolder] = field(default_factory=dict)

    @classmethod
    def after_training(
        cls,
        events: Events,
        settings: Settings,
        watermark: Watermark,
        predictor: Predictor,
        metrics: dict[str, Any],
        job: dict[str, Any],
    ) -> Model:
        journal = Journal(events.undirected, predictor)
        journal.add(as_stream(events, predictor.edge_encoder), events.time, events.event_ids)
        journal.seen_events.add_file(journal.seen_events.total)
        journal.seen_events.add_file(journal.seen_events.total, events.event_ids)
        counts = {"events": len(events), "late_skipped": 0, "late_clamped": 0}
        schema, provenance = Schema.of(events), Provenance.of(job, events, settings, predictor)
        provenance.tested = metrics.pop(TESTED, None)
        return cls(settings, schema, watermark, journal, predictor, counts, provenance, metrics)

    @classmethod
    def from_run(
        cls, run: Run, device: str = "auto", model: Any = None, folder: RunFolder | None = None
    ) -> Model:
        """`model` is the user's own class, if the run was trained with one."""
        name, state = run.settings["model"], run.state
        if name not in MODELS and not isinstance(model, type):
            raise InputError(
                f"this run was trained with the class {name}, and a run imports no code; "
                f"open it in Python with `dgnn_fast.load(run, model={name})`"
            )
        if name in MODELS and model not in (None, name):
            raise InputError(f"this run was trained with our {name}; leave out --model")
        settings = Settings(**run.settings | {"model": model or name})
        place = choose_device(device, settings.has_network)
        predictor = load_predictor(state["predictor"], settings, place)
        schema = Schema.from_state_dict(state["schema"])
        return cls(
            settings,
            schema,
            Watermark(schema.clock, **state["watermark"]),
            Journal(schema.undirected, predictor, state["journal"]),
            predictor,
            dict(state["counts"]),
            Provenance(**state["provenance"]),
            run.metrics,
            {folder.path: folder} if folder else {},
        )

    def __repr__(self) -> str:
        size = f"{self.counts['events']:,} events, {len(self.schema.ids):,} nodes"
        return f"Model({self.settings.model_name}, task {self.settings.task}, {size})"

    @guarded
    def __reduce__(self) -> tuple[Any, ...]:
        # Pickled here, since the state may change as soon as this call's turn is over.
        run = pickle.dumps(self._as_run(), pickle.HIGHEST_PROTOCOL)
        return _unpickled, (run, self._predictor.device, self.settings.model)

    @guarded
    def __deepcopy__(self, _: object) -> Model:
        return self._restored(copy.deepcopy(self._as_run()))

    def __copy__(self) -> Model:
        return copy.deepcopy(self)  # Two models cannot share temporal state.

    @guarded
    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model and its report to a folder, for `load`.

        Args:
            path: The folder.
            overwrite: Whether to replace a run there that this model did not load or save.

        Examples:
            >>> model.save("runs/messages")
        """
        folder = RunFolder(path)
        self.save_in(self._folders.get(folder.path, folder), overwrite=overwrite)

    @guarded
    def save_in(self, folder: RunFolder, *, overwrite: bool = False) -> None:
        folder.check_writable(overwrite=overwrite)
        report = self.provenance.render(self.settings, self.metrics)
        folder.save(self._as_run(), files={"report.html": report}, overwrite=overwrite)
        self._folders[folder.path] = folder

    def _restored(self, run: Run) -> Model:
        return Model.from_run(run, str(self._predictor.device), self.settings.model)

    def _as_run(self) -> Run:
        state = {
            "provenance": vars(self.provenance),
            "schema": self.schema.state_dict(),
            "watermark": self._watermark.state_dict(),
            "journal": self._journal.state_dict(),
            "predictor": self._predictor.state_dict(),
            "counts": self._counts,
        }
        kind = "snapshots" if self.settings.snapshots else "stream"
        return Run(kind, self.settings.as_dict(), self.metrics, state)


def _unpickled(run: bytes, device: torch.device, model: Any) -> Model:
    return Model.from_run(pickle.loads(run), same_or_auto(device), model)
