"""Results go to standard output; progress and messages go to standard error."""

from __future__ import annotations

import functools
import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from dgnn_fast.jsonable import to_json
from dgnn_fast.report.metrics_table import metrics_notes, metrics_table
from dgnn_fast.report.stages import stage_named
from dgnn_fast.runtime.hooks import Hooks
from dgnn_fast.runtime.launch import launched_rank

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

SECONDS_BETWEEN_LOG_LINES = 5.0
READER = "dgnn_fast.data.read"

_said: list[str] = []


def speaks() -> bool:
    """Under torchrun, only the first process prints."""
    return launched_rank() == 0


def first_process_only(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that has no work to share under torchrun."""

    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        if speaks():
            command(**arguments)

    return guarded


def printable(text: Any) -> str:
    """Ids come from files, so their control characters must not reach a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def say(message: str) -> None:
    _said.append(message)
    if speaks():
        print(printable(message), file=sys.stderr, flush=True)


class _Notes(logging.Handler):
    """The reader's notes wait for the end, as most commands show them in the data's summary."""

    def __init__(self) -> None:
        super().__init__()
        self._waiting: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        show = self._waiting.append if record.name.startswith(READER) else say
        show(record.getMessage())

    def say_the_rest(self) -> None:
        for note in self._waiting:
            if not any(note.lower() in message.lower() for message in _said):
                say(note)


@contextmanager
def showing_notes() -> Iterator[None]:
    """Print what the package logs, once."""
    _said.clear()
    logger, handler = logging.getLogger("dgnn_fast"), _Notes()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        handler.say_the_rest()
        logger.removeHandler(handler)
        logger.setLevel(level)


def print_json(value: dict[str, Any]) -> None:
    if speaks():
        print(to_json(value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Floats get four decimals, and None a dash; give ids as text."""
    if not speaks():
        return
    table = Table(box=None, pad_edge=False, show_header=any(header))
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    console = Console(width=None if sys.stdout.isatty() else 1000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def print_metrics(metrics: dict[str, Any], model: str) -> None:
    header, rows = metrics_table(metrics, model)
    if rows:
        print_table(header, rows)
    for note in metrics_notes(metrics):
        say(note)


def id_column(values: Any) -> Any:
    """int64 where all fit, so that files hold numbers; objects otherwise."""
    import numpy as np

    values = np.array(values, dtype=object)
    fits = all(isinstance(value, int) and abs(value) < 2**63 for value in values)
    return values.astype(np.int64) if fits else values


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}"
    return "-" if value is None else printable(value)


class ConsoleHooks(Hooks):
    """A bar for each stage on a terminal, and an occasional line in a log. Use in a `with`."""

    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._logged: dict[str, float] = {}

    def __enter__(self) -> ConsoleHooks:
        if speaks() and sys.stderr.isatty():
            from rich import progress

            self._bars = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.fields[detail]}", markup=False),
                console=Console(stderr=True, soft_wrap=True),
                refresh_per_second=4,
                redirect_stdout=False,
                transient=True,
            )
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars is not None:
            self._bars.stop()

    def progress(self, stage: str, done: int, total: int, detail: str = "") -> None:
        described = stage_named(stage)
        detail = detail.replace("validation", f"validation {described.metric}")
        if self._bars is not None:
            if stage not in self._tasks:
                self._tasks[stage] = self._bars.add_task(described.title, detail="")
            self._bars.update(self._tasks[stage], completed=done, total=total, detail=detail)
            return
        now = time.monotonic()
        if stage not in self._logged or now - self._logged[stage] > SECONDS_BETWEEN_LOG_LINES:
            self._logged[stage] = now
            count = f"{done:,}/{total:,}" if done else "..."
            say(f"{described.title} {count} {detail}".rstrip())
