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
    from dgnn_fast.data.ids import Side
    from dgnn_fast.data.read.table import Column
    from dgnn_fast.serving.classify import Reason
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
    top: Annotated[
        int | None, typer.Option(min=1, metavar="K", help="How many partners (10) or reasons (3).")
    ] = None,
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
        str | None, typer.Option(metavar="TIME", help="When; the data's next step if unset.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Name the inputs that moved each class most.")
    ] = False,
    late: Annotated[
        str | None, typer.Option(help="clamp answers an older time as of the run's newest.")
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
    if not (events or nodes):
        refuse_unused({"explain": explain or None}, "needs --events or --nodes")
    if not (ranking := source or all_sources):
        unused = {
            "top": None if explain else top,
            "exclude_seen": exclude_seen or None,
            "among": among,
        }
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
    model, reasons = load(run, device), (top or 3) if explain else 0
    if late is not None:
        model.late = late
    if ranking:
        key = "recommendations"
        columns = recommendations(model, source, at, top or 10, exclude_seen, among)
    elif pairs is not None:
        key, columns = "pairs", _score(model, pairs, at, reading)
    elif events is not None:
        key, columns = "events", _classify_events(model, events, reasons, reading)
    else:
        key, columns = "nodes", _classify_nodes(model, at, reasons)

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
    src, dst = (_known_ids(model, *end) for end in ((pairs.src, "src"), (pairs.dst, "dst")))
    columns = {"src": id_column(src), "dst": id_column(dst)}
    if pairs.time is None:
        return columns | {"score": model.score(src, dst, at or model.now)}
    refuse_unused({"at": at}, f"does not go with {file}, which has its own times")
    scores = model.score(src, dst, pairs.time)
    return columns | {
        "time": _times(model, model.schema.clock.offsets(pairs.time)),
        "score": scores,
    }


def _known_ids(model: Model, ids: Any, side: Side) -> Any:
    """Say how many ids the run has not seen, once the apostrophes of our own CSV are taken off."""
    import numpy as np

    lookup, ids = model.schema.ids.lookup, ids.copy()
    for row in np.flatnonzero(lookup(ids, side) < 0).tolist():
        if str(ids[row]).startswith("'") and lookup(ids[row][1:], side)[0] >= 0:
            ids[row] = ids[row][1:]
    if len(unknown := ids[lookup(ids, side) < 0]):
        say(
            f"In {len(unknown):,} of {len(ids):,} rows the run has not seen the {side} (the first: "
            f"{unknown[0]}), and scores it as a node with no past."
        )
    return ids


def _classify_events(model: Model, file: str, top: int, reading: dict[str, Any]) -> Columns:
    from dgnn_fast.serving.input_rows import InputRows

    model.check_labelled()
    events = model.read(file, **reading)
    say(events.summary)
    verdicts = _verdicts(model, *model.explain_events(events, top))
    if not len(events) or (rows := InputRows.of(file, events, **reading)) is None:
        ends = {end: id_column(events.ids.names(getattr(events, end))) for end in ("src", "dst")}
        return {**ends, "time": _times(model, events.time), **verdicts}
    given: dict[str, Any] = {}
    for column in rows.columns:
        name = column.name
        while name in given or name in verdicts:
            name = f"given_{name}"
        given[name] = _as_written(column)
    return given | {name: values[rows.events] for name, values in verdicts.items()}


def _as_written(column: Column) -> Any:
    """Numbers with no gap as numbers, and all else as text."""
    import numpy as np
    import pyarrow as pa

    kind = column.data.type
    if not column.data.null_count and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return column.data.to_numpy()
    return np.array(["" if cell is None else str(cell) for cell in column.data.to_pylist()], object)


def _classify_nodes(model: Model, at: str | None, top: int) -> Columns:
    nodes = model.nodes if model.sides is None else model.nodes[model.sides == "src"]
    reasons = model.explain(nodes, t=at, top=top) if top else []
    return {"node": id_column(nodes), **_verdicts(model, model.classify(nodes, t=at), reasons)}


def _verdicts(model: Model, probabilities: Any, reasons: list[list[Reason]]) -> Columns:
    import numpy as np

    columns = {"label": id_column(model.decide(probabilities))}
    columns |= {f"p_{name}": probabilities[:, place] for place, name in enumerate(model.classes)}
    for rank, column in enumerate(zip(*reasons, strict=True), 1):
        columns[f"reason_{rank}"] = np.array([reason.input for reason in column], object)
        columns[f"effect_{rank}"] = np.round([reason.effect for reason in column], 3)
    return columns


def _times(model: Model, offsets: Any) -> Any:
    import numpy as np

    clock = model.schema.clock
    return (
        np.array(list(map(clock.format, offsets)), object) if clock.dates else clock.times(offsets)
    )
