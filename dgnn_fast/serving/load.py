"""Opens a saved run as the object that made it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dgnn_fast.errors import InputError
from dgnn_fast.runs.store import MANIFEST, Run, RunFolder
from dgnn_fast.serving.model import Model


def load(path: str | os.PathLike[str], device: str = "auto", *, model: type | None = None) -> Model:
    """Open a saved model, with every event that it had seen.

    Args:
        path: The run's folder, from `Model.save` or `fit(out=...)`.
        device: Where to run it, whatever it was saved on: `"auto"`, `"cpu"`, `"cuda"` or
            `"cuda:N"`.
        model: The `StreamModel` class that it was trained with, if that was your own.

    Returns:
        The model.

    Examples:
        >>> model.save("runs/messages")
        >>> dgnn_fast.load("runs/messages").last_time == model.last_time
        True
    """
    folder = RunFolder(path)
    return _as_model(folder, folder.load(), device, model)


@contextmanager
def editing(path: str | os.PathLike[str], device: str = "auto") -> Iterator[Model]:
    """As `load`, with other writers kept waiting until the block ends."""
    folder = RunFolder(path)
    with folder.editing() as run:
        model = _as_model(folder, run, device)
        model._recovers = False  # Its caller saves it only if all goes well.
        yield model


def evaluate_run(
    path: str | os.PathLike[str],
    data: Any,
    protocol: str | None = None,
    device: str = "auto",
    **options: Any,
) -> dict[str, Any]:
    """`load(path).evaluate(data)` in half the memory, as the loaded state need not be kept."""
    return load(path, device)._evaluate(data, protocol, options, keep_state=False)


def _as_model(folder: RunFolder, run: Run, device: str, model: type | None = None) -> Model:
    if run.kind == "detector":
        raise InputError(
            f"{folder.name} holds a detector; use `dgnn-fast detect DATA --run`, or Detector.load"
        )
    try:
        return Model.from_run(run, device, model, folder)
    except (KeyError, TypeError) as error:  # The state has a checksum, but run.json can be edited.
        raise folder.damaged(f"{MANIFEST} does not fit the state ({error})") from error
