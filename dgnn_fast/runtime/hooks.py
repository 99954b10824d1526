"""How a training loop reports progress and survives an interruption."""

from typing import Any


class Hooks:
    """Does nothing; the command line and saved runs supply subclasses."""

    def progress(self, stage: str, done: int, total: int, detail: str = "") -> None:
        """Report how far a stage has come."""

    def save_checkpoint(self, stage: str, state: dict[str, Any]) -> None:
        """Keep a stage's state: nested dicts and lists of tensors, arrays and JSON values."""

    def load_checkpoint(self, stage: str) -> dict[str, Any] | None:
        """Return what an interrupted run last kept for this stage."""
        return None


class PrefixedHooks(Hooks):
    """Keeps the stages of one of several trainings apart from the others'."""

    def __init__(self, inner: Hooks, prefix: str) -> None:
        self._inner, self._prefix = inner, prefix

    def progress(self, stage: str, done: int, total: int, detail: str = "") -> None:
        self._inner.progress(self._prefix + stage, done, total, detail)

    def save_checkpoint(self, stage: str, state: dict[str, Any]) -> None:
        self._inner.save_checkpoint(self._prefix + stage, state)

    def load_checkpoint(self, stage: str) -> dict[str, Any] | None:
        return self._inner.load_checkpoint(self._prefix + stage)
