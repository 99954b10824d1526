"""From data and settings to a trained model, with checkpoints and a saved run if asked."""

from __future__ import annotations

import inspect
import logging
import os
from contextlib import nullcontext
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from dgnn_fast.data import Events, read_events
from dgnn_fast.data.read.options import ReadOptions
from dgnn_fast.errors import InputError
from dgnn_fast.evaluation.metrics import PLOTTED
from dgnn_fast.predictors.base import Predictor
from dgnn_fast.runs.checkpoints import CheckpointHooks, check_same_job
from dgnn_fast.runs.store import RunFolder
from dgnn_fast.runtime import ranks
from dgnn_fast.runtime.device import choose_device
from dgnn_fast.runtime.hooks import Hooks, PrefixedHooks
from dgnn_fast.serving.input_rows import place_of
from dgnn_fast.serving.model import Model
from dgnn_fast.serving.watermark import Watermark
from dgnn_fast.settings import Settings
from dgnn_fast.training.leaks import check_leaks
from dgnn_fast.training.snapshots.pipeline import train_snapshots
from dgnn_fast.training.stream.pipeline import train_stream

logger = logging.getLogger(__name__)

MAX_SEEDS = 100


def fit(
    data: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    seeds: int = 1,
    hooks: Hooks | None = None,
    **options: Any,
) -> Model:
    """Train a model on events, test it, and return it ready for use.

    Args:
        data: `Events`, or anything that `read_events` takes, such as a path or a DataFrame.
        out: A folder in which to save the run, and checkpoints while it trains.
        resume: Continue the interrupted run in `out`.
        overwrite: Replace the run in `out`.
        seeds: Train this many times, up to 100, for the mean and deviation of the test figures. The
            model returned is the first seed's.
        hooks: An object that is told of progress; see `dgnn_fast.runtime.hooks.Hooks`.
        **options: The fields of `Settings`, such as `model`, `task` and `epochs`. Unless `data` is
            `Events`, also the options of `read_events`.

    Returns:
        A model that has seen every event. Its test figures are in `metrics["test"]`.

    Raises:
        InputError: If the data or an option cannot be used.

    Examples:
        >>> trained = dgnn_fast.fit(events, epochs=1)
        >>> trained.metrics["test"]["ap"] > 0.5
        True
    """
    names = {item.name for item in fields(Settings)}
    settings = Settings(**{name: options.pop(name) for name in names & options.keys()})
    _check_request(settings, out, resume, overwrite, seeds)
    hooks, device = hooks or Hooks(), choose_device(settings.device, settings.has_network)
    folder = None if out is None else RunFolder(out)
    with ranks.session(device):
        writer = ranks.is_writer()
        claim = folder.claimed(resume=resume, overwrite=overwrite) if folder and writer else None
        with claim or nullcontext():
            events = _read(data, options)
            check_leaks(events, settings, _features_named(data, options))
            watermark = Watermark.after(
                events.time,
                events.clock,
                settings.max_gap,
                not settings.snapshots,
                partial(place_of, source=data, events=events, **options),
            )
            if folder is None:
                return _train(events, watermark, settings, seeds, hooks, {})

            job = {**settings.as_dict(), "seeds": seeds, "data": events.fingerprint()}
            del job["device"]
            if resume and folder.holds_run and not folder.unfinished:
                return _finished(folder, job, settings)
            job["processes"] = ranks.world_size()
            checkpoints = CheckpointHooks(folder, job, hooks, resume=resume, writer=writer)
            try:
                model = _train(events, watermark, settings, seeds, checkpoints, job)
            except InputError:
                checkpoints.discard_if_empty()
                raise
            if writer:
                model.save_in(folder, overwrite=True)
            return model


def _with_settings(signature: inspect.Signature) -> inspect.Signature:
    *named, rest = signature.parameters.values()
    options = inspect.signature(Settings).parameters.values()
    keywords = [option.replace(kind=option.KEYWORD_ONLY) for option in options]
    return signature.replace(parameters=[*named, *keywords, rest])


fit.__signature__ = _with_settings(inspect.signature(fit))  # type: ignore[attr-defined]


def _check_request(settings: Settings, out: Any, resume: bool, overwrite: bool, seeds: int) -> None:
    if (resume or overwrite) and out is None:
        raise InputError("resume and overwrite need out=, the run's folder")
    if resume and overwrite:
        raise InputError("--resume continues a run and --overwrite starts it again; give one")
    if not isinstance(seeds, int) or not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"--seeds must be a whole number from 1 to {MAX_SEEDS}, not {seeds!r}")
    if seeds > 1 and not settings.test:
        raise InputError("--seeds compares test figures, so it needs a --test share above 0")


def _read(data: Any, options: dict[str, Any]) -> Events:
    if not isinstance(data, Events):
        data = read_events(data, **options)
        logger.info(data.summary)
    elif options:
        raise InputError(
            f"{next(iter(options))!r} is not a setting; reading options go to read_events"
        )
    if len(data) < 2:
        raise InputError(f"training needs more events than {len(data)}")
    return data


def _features_named(data: Any, options: dict[str, Any]) -> bool:
    """Whether the user, and not the reader, chose the feature columns."""
    if isinstance(data, Events):
        return data.options.get("features_named", True)
    given = ReadOptions.from_keywords(options, None)
    return given.features is not None or "feature" in (given.columns or ())


def _finished(folder: RunFolder, job: dict[str, Any], settings: Settings) -> Model:
    run = folder.load()
    check_same_job(folder, run.state.get("provenance", {}).get("job", {}), job)
    logger.info(f"{folder.name} is already finished.")
    return Model.from_run(run, settings.device, settings.model, folder)


def _train(
    events: Events,
    watermark: Watermark,
    settings: Settings,
    seeds: int,
    hooks: Hooks,
    job: dict[str, Any],
) -> Model:
    # The first seed goes last, so that no other seed's model has to be kept.
    others = [_test_metrics(events, settings, settings.seed + n, hooks) for n in range(1, seeds)]
    predictor, metrics = _train_once(events, settings, hooks)
    if others:
        metrics |= _over_seeds([{"seed": settings.seed, "test": metrics["test"]}, *others])
    return Model.after_training(events, settings, watermark, predictor, metrics, job)


def _train_once(
    events: Events, settings: Settings, hooks: Hooks
) -> tuple[Predictor, dict[str, Any]]:
    train = train_snapshots if settings.snapshots else train_stream
    predictor, metrics = train(events, settings, hooks)
    test = metrics["test"]
    return predictor, metrics | {name: test.pop(name) for name in PLOTTED if name in test}


def _test_metrics(events: Events, settings: Settings, seed: int, hooks: Hooks) -> dict[str, Any]:
    hooks = PrefixedHooks(hooks, f"seed {seed}: ")
    if (result := hooks.load_checkpoint("figures")) is None:
        _, metrics = _train_once(events, replace(settings, seed=seed, refit=False), hooks)
        result = {"seed": seed, "test": metrics["test"]}
        hooks.save_checkpoint("figures", result)
    return result


def _over_seeds(results: list[dict[str, Any]]) -> dict[str, Any]:
    mean, deviation = dict(results[0]["test"]), {}
    for name in mean:
        values = [result["test"].get(name) for result in results]
        if all(isinstance(value, float) for value in values):
            mean[name], deviation[name] = float(np.mean(values)), float(np.std(values, ddof=1))
    return {"test": mean, "test_std": deviation, "seeds": results}
