"""`embed` and `cluster`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dgnn_fast.cli.options import DeviceOption, JsonOption, OverwriteOption, RunArgument
from dgnn_fast.cli.output import print_json, print_table, say
from dgnn_fast.errors import InputError

if TYPE_CHECKING:
    from dgnn_fast.serving.model import Model

MEMBERS_LISTED = 8

_OUT = typer.Option(metavar="FILE", help="A .csv, .parquet or .npz file.")
SideOption = Annotated[
    str | None, typer.Option(help="src or dst: one side of a bipartite graph, in plain ids.")
]


def embed(
    run: RunArgument,
    out: Annotated[Path, _OUT],
    side: SideOption = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Write every node's embedding: a column of nodes, then the vector."""
    from dgnn_fast.cli.export import check_destination, write_table
    from dgnn_fast.serving.load import load

    check_destination(out)
    model = load(run, device)
    names, vectors = _names(model, side), model.embed(side=side)
    write_table(out, {"node": names, "embedding": vectors}, overwrite=overwrite)
    say(f"Wrote {len(names):,} embeddings of width {vectors.shape[1]} to {out}.")
    if as_json:
        print_json({"out": str(out), "nodes": len(names), "width": vectors.shape[1]})


def cluster(
    run: RunArgument,
    clusters: Annotated[int, typer.Option(min=1, metavar="K", help="How many clusters.")],
    out: Annotated[Path | None, _OUT] = None,
    side: SideOption = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The seed of k-means.")] = 0,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Group the nodes by k-means on their embeddings."""
    import numpy as np

    from dgnn_fast.cli.export import check_destination, write_table
    from dgnn_fast.data.features import list_names
    from dgnn_fast.serving.load import load

    if out is not None:
        check_destination(out)
    model = load(run, device)
    names, found = _names(model, side), model.cluster(clusters, side=side, seed=seed)
    if out is not None:
        write_table(out, {"node": names, "cluster": found}, overwrite=overwrite)
        say(f"Wrote {out}.")
    if as_json:
        return print_json({"clusters": dict(zip(names.tolist(), found.tolist(), strict=True))})
    groups = np.split(names[np.argsort(found, kind="stable")], np.bincount(found).cumsum()[:-1])
    rows = [(n, len(group), list_names(group, MEMBERS_LISTED)) for n, group in enumerate(groups)]
    print_table(("cluster", "nodes", "members"), rows)


def _names(model: Model, side: str | None) -> Any:
    """With both sides of a bipartite graph together, an id is written as src:7 or dst:7."""
    import numpy as np

    nodes, sides = model.nodes, model.sides
    if side not in (None, "src", "dst") or (side and sides is None):
        raise InputError("--side takes src or dst, and is for bipartite data only")
    if sides is None:
        return nodes
    if side is not None:
        return nodes[sides == side]
    return np.array([f"{s}:{node}" for s, node in zip(sides, nodes, strict=True)], dtype=object)
