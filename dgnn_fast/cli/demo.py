"""`demo`."""

from pathlib import Path
from typing import Annotated

import typer

from dgnn_fast.cli.options import DeviceOption, JsonOption, OverwriteOption
from dgnn_fast.cli.output import ConsoleHooks, print_json, print_metrics, print_table, say


def demo(
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="Save the run here.")] = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Train, evaluate and predict on a built-in generated stream."""
    from dgnn_fast.data.generate import demo_stream
    from dgnn_fast.training.fit import fit

    events = demo_stream()
    say(events.summary)
    with ConsoleHooks() as hooks:
        model = fit(events, out=out, overwrite=overwrite, hooks=hooks, device=device)
    source = events.ids.names(events.src[-1:]).tolist()[0]
    best = model.recommend(source, k=5)
    if as_json:
        found = [item._asdict() for item in best]
        return print_json({**model.metrics, "source": source, "recommendations": found})
    print_metrics(model.metrics, model.settings.model_name)
    say("")
    print_table((f"next partner of {source}", "score"), best)
    if out is not None:
        say(f"\nSaved the run in {out}; see {out / 'report.html'}.")
    say("\nOn your own data: dgnn-fast train events.csv --out runs/first")
