"""`evaluate` and `update`: a saved run meets data."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from dgnn_fast.cli.options import (
    DATA_HELP,
    DataArgument,
    DeviceOption,
    JsonOption,
    RunArgument,
    reading_options,
    refuse_unused,
)
from dgnn_fast.cli.output import print_json, print_metrics, say
from dgnn_fast.errors import InputError


@reading_options
def evaluate(
    run: RunArgument,
    reading: dict[str, Any],
    data: Annotated[str | None, typer.Argument(metavar="[DATA]", help=DATA_HELP)] = None,
    protocol: Annotated[str | None, typer.Option(help="default or tgb, for links.")] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Show a run's test figures, or test it on its training data again or on newer events."""
    if data is None:
        refuse_unused({**reading, "protocol": protocol}, "needs DATA")
        from dgnn_fast.runs.store import RunFolder

        saved = RunFolder(run).load()
        if saved.kind == "detector":
            raise InputError(f"{run} holds a detector, which has no test; see its report.html")
        result, name = saved.metrics, saved.settings.get("model", saved.kind)
        if not result.get("test") and "mean_cosine" not in result:
            raise InputError(f"{run} was not tested when it was trained; give newer events as DATA")
        say("The figures taken when the run was trained.")
    else:
        from dgnn_fast.serving.load import evaluate_run

        result = evaluate_run(run, data, protocol, device, **reading)
        name = result["model"]
        say(f"{result['summary']}\nTested on {result['part']}.")
    print_json(result) if as_json else print_metrics(result, name)


@reading_options
def update(
    run: RunArgument,
    data: DataArgument,
    reading: dict[str, Any],
    late: Annotated[
        str | None,
        typer.Option(help="For new events older than the run's newest: error, skip or clamp."),
    ] = None,
    max_gap: Annotated[str | None, typer.Option(help="Allow a pause this long, as 3000d.")] = None,
    rewind: Annotated[
        bool, typer.Option("--rewind", help="The run's newest time was wrong: go on from DATA's.")
    ] = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Take in newer events, and the labels of rows that the run has seen."""
    from dgnn_fast.serving.load import editing

    with editing(run, device) as model:
        result = model.update(data, late=late, max_gap=max_gap, rewind=rewind, **reading)
        if result.added or result.labels_added:
            model.save(run)
    counts = {
        "new nodes": result.new_nodes,
        "already seen": result.already_seen,
        "labels added": result.labels_added,
        "late and skipped": result.late_skipped,
        "late and clamped": result.late_clamped,
    }
    details = "".join(f"; {name}: {count:,}" for name, count in counts.items() if count)
    say(f"{result.summary}\nEvents added: {result.added:,}{details}.")
    if as_json:
        print_json(
            {**asdict(result), "events": model.counts["events"], "last_time": model.last_time}
        )
