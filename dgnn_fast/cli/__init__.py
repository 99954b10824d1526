"""The `dgnn-fast` command: arguments and display only. Each command imports its work late."""

import atexit
import gc
import sys
import time
from collections.abc import Sequence

import typer

from dgnn_fast.cli import data, demo, detect, embeddings, predict, runs, train
from dgnn_fast.cli.output import first_process_only, printable, showing_notes, speaks
from dgnn_fast.errors import InputError, command_line
from dgnn_fast.runtime.launch import launched_rank

# If the first process has met the same mistake, torchrun ends the others within this time.
SECONDS_LEFT_TO_FIRST_PROCESS = 10

app = typer.Typer(
    help="Fast learning on graphs that change over time. Start with: dgnn-fast demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command()(first_process_only(data.info))
app.command()(first_process_only(data.inspect))
app.command()(train.train)
app.command()(first_process_only(runs.evaluate))
app.command()(first_process_only(predict.predict))
app.command()(first_process_only(runs.update))
app.command()(first_process_only(embeddings.embed))
app.command()(first_process_only(embeddings.cluster))
app.command()(first_process_only(detect.detect))


@app.callback()
def _common(version: data.VersionOption = False) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with status 2 and one message if the user can put it right."""
    if arguments is None:  # As a program: torch's imports make a million objects that never die.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    with command_line(), showing_notes():
        _run(arguments)


def _run(arguments: Sequence[str] | None) -> None:
    try:
        app(arguments, prog_name="dgnn-fast")
    except (InputError, OSError) as error:
        if not speaks():
            time.sleep(SECONDS_LEFT_TO_FIRST_PROCESS)
        origin = "" if speaks() else f" in process {launched_rank()}"
        print(printable(f"Error{origin}: {error}"), file=sys.stderr)
        sys.exit(2)
