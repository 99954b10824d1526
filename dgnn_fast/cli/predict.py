"""`predict`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dgnn_fast.cli.options import (
    DeviceOption,
    JsonOption,
    OverwriteOption,
    RunArgument,
    reading_options,
    refuse_unused,
)
from dgnn_fast.cli.output import id_column, print_json, print_table, say
from dgnn_fast.errors import InputError

if TYPE_CHECKING:
    from dgnn_fast.cli.export import Columns
    from dgnn_fast.serving.model import Model


@reading_options
def predict(
    run: RunArgument,
    reading: dict[str, Any],
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Rank this node's next partners. May be repeated."),
    ] = None,
    all_sources: Annotated[
        bool, typer.Option("--all-sources", help="Rank them for every source.")
    ] = False,
    among: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rank only these ids, one a line.")
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="K", help="How many (10).")] = None,
    exclude_seen: Annotated[
        bool, typer.Option("--exclude-seen", help="Leave out its past partners.")
    ] = False,
    pairs: Annotated[
        str | None, typer.Option(metavar="FILE", help="Score these pairs; a time is optional.")
    ] = None,
    events: Annotated[
        str | None, typer.Option(metavar="FILE", help="Classify these, in a run trained on labels.")
    ] = None,
    nodes: Annotated[
        bool, typer.Option("--nodes", help="Classify every node, in a run with --node-labels.")
    ] = False,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="When; just after the newest event if unset.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .csv, .parquet or .npz file.")
    ] = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Recommend partners, score pairs, or classify events or nodes. The run stays as it is."""
    if sum(map(bool, (source, all_sources, pairs, events, nodes))) != 1:
        raise InputError(
            "give one of --source ID, --all-sources, --pairs FILE, --events FILE and --nodes"
        )
    if not (ranking := source or all_sources):
        unused = {"top": top, "exclude_seen": exclude_seen or None, "among": among}
        refuse_unused(unused, "needs --source or --all-sources")
    if pairs is None and events is None:
        refuse_unused(reading, "needs --pairs or --events")
    if events is not None:
        refuse_unused({"at": at}, "does not go with --events, which have their own times")

    from dgnn_fast.cli import export
    from dgnn_fast.cli.recommend import recommendations
    from dgnn_fast.serving.load import load

    if out is not None:
        export.check_destination(out)
    model = load(run, device)
    if ranking:
        key = "recommendations"
        columns = recommendations(model, source, at, top or 10, exclude_seen, among)
    elif pairs is not None:
        key, columns = "pairs", _score(model, pairs, at, reading)
    elif events is not None:
        key, columns = "events", _classify_events(model, events, reading)
    else:
        key, columns = "nodes", _classify_nodes(model, at)

    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    if out is not None:
        export.write_table(out, columns, overwrite=overwrite)
        say(f"Wrote {out}.")
    if as_json:
        print_json({key: [dict(zip(columns, row, strict=True)) for row in rows]})
    elif out is None and source:
        print_table(list(columns), rows)
    elif out is None:
        export.write_csv(sys.stdout.buffer, columns)


def _score(model: Model, file: str, at: str | None, reading: dict[str, Any]) -> Columns:
    from dgnn_fast.data import read_pairs

    pairs = read_pairs(file, model.schema, **reading)
    say(pairs.summary)
    columns = {"src": id_column(pairs.src), "dst": id_column(pairs.dst)}
    if pairs.time is None:
        return columns | {"score": model.score(pairs.src, pairs.dst, at or model.now)}
    refuse_unused({"at": at}, f"does not go with {file}, which has its own times")
    scores = model.score(pairs.src, pairs.dst, pairs.time)
    return columns | {
        "time": _times(model, model.schema.clock.offsets(pairs.time)),
        "score": scores,
    }


def _classify_events(model: Model, file: str, reading: dict[str, Any]) -> Columns:
    model.check_labelled()
    events = model.read(file, **reading)
    say(events.summary)
    ends = {
        "src": id_column(events.ids.names(events.src)),
        "dst": id_column(events.ids.names(events.dst)),
    }
    verdicts = _verdicts(model, model.classify_events(events))
    return {**ends, "time": _times(model, events.time), **verdicts}


def _classify_nodes(model: Model, at: str | None) -> Columns:
    nodes = model.nodes if model.sides is None else model.nodes[model.sides == "src"]
    return {"node": id_column(nodes), **_verdicts(model, model.classify(nodes, t=at))}


def _verdicts(model: Model, probabilities: Any) -> Columns:
    shares = {f"p_{name}": probabilities[:, place] for place, name in enumerate(model.classes)}
    return {"label": id_column(model.decide(probabilities)), **shares}


def _times(model: Model, offsets: Any) -> Any:
    import numpy as np

    clock = model.schema.clock
    return (
        np.array(list(map(clock.format, offsets)), object) if clock.dates else clock.times(offsets)
    )
