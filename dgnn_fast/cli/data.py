"""`info` and `inspect`: facts about the installation, and about a file."""

import platform
from typing import Annotated, Any

import typer

from dgnn_fast import __version__
from dgnn_fast.cli.options import DataArgument, JsonOption, reading_options
from dgnn_fast.cli.output import print_json, print_table, say


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dgnn-fast {__version__}")
        raise typer.Exit


VersionOption = Annotated[
    bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
]


def info(as_json: JsonOption = False) -> None:
    """Show versions, compiled back ends, the vector level, the devices and each GPU's check."""
    import numpy as np
    import torch

    from dgnn_fast.ops import build_info
    from dgnn_fast.runtime.verdict import gpu_verdicts

    gpus = [f"cuda:{n} ({torch.cuda.get_device_name(n)})" for n in range(torch.cuda.device_count())]
    facts = {
        "version": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        **build_info(),
        "threads": torch.get_num_threads(),
        "devices": ["cpu", *gpus],
        "gpu_check": gpu_verdicts() or None,
    }
    if as_json:
        return print_json(facts)
    rows = [
        (name.replace("_", " "), ", ".join(map(str, value)) if isinstance(value, list) else value)
        for name, value in facts.items()
    ]
    print_table(("", ""), rows)


@reading_options
def inspect(data: DataArgument, reading: dict[str, Any], as_json: JsonOption = False) -> None:
    """Show how a file is read, and its statistics."""
    from dgnn_fast.data import read_events
    from dgnn_fast.report.profile import profile_events, profile_rows

    events = read_events(data, **reading)
    say(events.summary)
    profile = profile_events(events)
    if as_json:
        return print_json({**profile, "options": events.options})
    print_table(("", ""), profile_rows(profile))
